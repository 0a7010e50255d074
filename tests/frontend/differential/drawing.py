"""Drawing a model of one node. A recipe fills in a `Draw`, in the names of the operator's schema."""

import random

import ml_dtypes
import numpy as np

from nnbounds.semantics.formats import is_float
from tests.frontend.differential.schemas import versions
from tests.onnx_models import ModelBuilder

_MAY_BE_FED = ("min", "max", "values", "constant_value", "k")
_BY_TYPE = {"INT": (0, 1), "FLOAT": (0.0, 1.0, -1.0, 0.25, 2.0, -0.5, 3.0)}


class Draw:
    def __init__(self, name, seed, schema=None):
        self.random = random.Random(f"{name} {seed}")
        self.schema = schema or self.pick(*versions(name), versions(name)[-1])
        self.opset = self.pick(*self.schema.opsets)
        self.operands, self.attributes = {}, {}
        self.fed = set()
        """The positions of the operands that are graph inputs. The others are stored."""
        self.types = {}
        """By type parameter. A recipe may set one before it is drawn."""
        required = sum(not formal.optional for formal in self.schema.outputs)
        self.outputs = self.integer(required, len(self.schema.outputs))
        self.symbolic = self.chance(0.3)

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def integer(self, least, most):
        return self.random.randint(least, most)

    def integers(self, count, least, most):
        return [self.integer(least, most) for _ in range(count)]

    def shape(self, least_rank=0, most_rank=4, empty=0.04):
        """Each size is 0 with the probability `empty`."""
        return [0 if self.chance(empty) else self.integer(1, 4) for _ in range(self.integer(least_rank, most_rank))]

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        return [1 if self.chance(0.3) else size for size in shape[self.pick(0, self.integer(0, len(shape))) :]]

    def axis(self, rank):
        """Negative axes came with opset 11."""
        return self.integer(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=0):
        chosen = self.random.sample(range(rank), self.integer(min(least, rank), rank))
        return [axis - rank * (self.opset >= 11 and self.chance()) for axis in chosen]

    def dtype(self, position):
        """Of an input. float32 is favoured, since every runtime has it."""
        formal = self.schema.inputs[min(position, len(self.schema.inputs) - 1)]
        if formal.parameter not in self.types:
            usual = np.float32 in formal.dtypes and self.chance(0.4)
            self.types[formal.parameter] = np.dtype(np.float32) if usual else self.pick(*formal.dtypes)
        return np.dtype(self.types[formal.parameter])

    def data(self, position, shape, among=None, edges=False):
        """An operand that may be fed. Its values are `among` these, or small ones with many ties.

        With `edges`, some draws also have the ends of the type, and the values that are no numbers.
        """
        dtype = self.dtype(position)
        pool = list(_plain(dtype) if among is None else among)
        if edges and self.chance():
            pool = self.random.choices(pool, k=4) + self.random.choices(_edges(dtype), k=2)
        values = np.array(self.random.choices(pool, k=int(np.prod(shape))), dtype).reshape(shape)
        self.operands[position] = values
        if self.chance(0.7):
            self.fed.add(position)
        return values

    def has(self, name):
        return name in self.schema.attributes or any(formal.name == name for formal in self.schema.inputs)

    def give(self, **values):
        """Each is an attribute or an input, whichever this version has. One that it lacks is left out."""
        positions = {formal.name: at for at, formal in enumerate(self.schema.inputs)}
        for name, value in values.items():
            if name in positions:
                self.operands[positions[name]] = np.array(value, self.dtype(positions[name]))
                if name in _MAY_BE_FED and self.chance():
                    self.fed.add(positions[name])
            elif name in self.schema.attributes and not (isinstance(value, list) and not value):
                self.attributes[name] = value

    def maybe(self, **values):
        self.give(**{name: value for name, value in values.items() if self.chance(0.6)})

    def any_of(self, *names):
        """These attributes may be given: an integer as a flag, a float as a small number."""
        kinds = self.schema.attributes
        self.maybe(**{name: self.pick(*_BY_TYPE[kinds[name]]) for name in names if kinds.get(name) in _BY_TYPE})

    @property
    def feeds(self):
        return {f"x{at}": value for at, value in self.operands.items() if at in self.fed}

    def model(self):
        """Its node is named "it"."""
        m, operands = ModelBuilder(self.opset), []
        for at in range(max(self.operands, default=-1) + 1):
            value = self.operands.get(at)
            if value is not None and at in self.fed:
                shape = [f"x{at}_{axis}" for axis in range(value.ndim)] if self.symbolic else value.shape
                value = m.input(f"x{at}", shape, value.dtype)
            operands.append(value)
        domain, _, op_type = self.schema.name.rpartition(".")
        outputs = [f"y{at}" for at in range(self.outputs)] if isinstance(self.outputs, int) else self.outputs
        m.node(op_type, *operands, name="it", outputs=outputs, domain=domain, **self.attributes)
        return m.finish(*filter(None, outputs))

    def __str__(self):
        operands = ", ".join(
            f"{at}: {x.dtype}{list(x.shape)}" + (f" {x.ravel().tolist()}" if x.size <= 8 else "")
            for at, x in sorted(self.operands.items())
        )
        return f"opset {self.opset}, {self.attributes}, {operands}"


def _plain(dtype):
    if dtype.kind == "b":
        return [False, True]
    if is_float(dtype):
        return [quarters / 4 for quarters in range(-12, 13)]
    return range(8) if dtype.kind == "u" else range(-5, 6)


def _edges(dtype):
    if dtype.kind == "b":
        return [False, True]
    if not is_float(dtype):
        info = ml_dtypes.iinfo(dtype)
        return [info.min, info.min + 1, info.max, info.max - 1, info.max // 2 + 1]
    info = ml_dtypes.finfo(dtype)
    sizes = [0.0, np.inf, *map(float, (info.max, info.smallest_normal, info.smallest_subnormal, info.eps)), 100.0]
    return [np.nan, *sizes, *(-size for size in sizes)]
