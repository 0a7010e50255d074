"""The limits on a model and on the arrays that go with it. Each is checked before anything is allocated for it."""

import math

from nnbounds.errors import InputError
from nnbounds.ir.dims import Shape
from nnbounds.ir.program import Binding, Program
from nnbounds.memory import require_memory
from nnbounds.semantics.formats import is_float

MOST_NODES = 1_000_000
"""A function's nodes count once for each call, and both branches of an If count."""

DEEPEST_NESTING = 32
"""Of function calls and branches."""

MOST_ELEMENTS = 2**31
"""In one tensor, whether stored, fed or computed."""

LARGEST_RANK = 30
"""Parts of NumPy stop at 32 axes, and running a program adds some."""

LARGEST_SAVED_RANK = 32
"""In a file, where a tensor may have axes for the inputs and the batch as well."""

LONGEST_UNROLLED = 1024
"""Terms of a ReduceProd, or updates of a reducing scatter: each becomes a step of its own."""


def size_problem(shape: Shape) -> str | None:
    """Why no tensor may have this shape, if so. An empty or symbolic axis counts as 1."""
    if len(shape) > LARGEST_RANK:
        return f"a tensor has {len(shape)} axes, and the limit is {LARGEST_RANK}"
    if math.prod(size for size in shape if isinstance(size, int) and size > 0) > MOST_ELEMENTS:
        return f"a tensor of shape {list(shape)} is over the limit of {MOST_ELEMENTS:,} elements"
    return None


def require_size(owner: str, shape: tuple[int, ...]) -> None:
    """For an array in a file. An axis of length 0 counts as 1, or an empty one could stand for any number of inputs."""
    if any(size < 0 for size in shape):
        raise InputError(f"{owner} declares a negative size in the shape {list(shape)}")
    if len(shape) > LARGEST_SAVED_RANK or math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise InputError(f"{owner} declares the shape {list(shape)}, over the limit of 2^31 elements and 32 axes")


def require_room(program: Program, float_bytes: int = 0) -> None:
    """Refuse a program whose live tensors would not fit in memory at some step.

    A computed float takes `float_bytes`, if that is more than its type's size. Symbolic axes count as 1.
    """
    results = set(program.outputs.values())
    live = peak = 0
    fullest = None
    for binding in program.bindings:
        live += _bytes(program, binding, float_bytes)
        if live > peak:
            peak, fullest = live, binding.source
        for var in {binding.var, *binding.args} - results:
            if not program.uses[var] or program.uses[var][-1] is binding:
                live -= _bytes(program, program.definition[var], float_bytes)
    require_memory(peak, f"the tensors in use at {fullest} do not fit")


def _bytes(program: Program, binding: Binding, float_bytes: int) -> int:
    var = binding.var
    if var not in program.varying and (binding.op == "constant" or binding.primitive.movement):
        return 0  # a weight is in memory already, or mapped
    computed = float_bytes and is_float(var.dtype) and var in program.varying
    each = max(var.dtype.itemsize, float_bytes if computed else 0)
    return each * math.prod(size for size in var.shape if isinstance(size, int))
