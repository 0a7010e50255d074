"""A lowered program as a `program` of theory/Spec.v. This file is trusted."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.proof.coq import family
from nnbounds.proof.coq.listing import Listing, Operand, WeightNames
from nnbounds.proof.coq.matrices import Matrix
from nnbounds.proof.coq.notation import listed
from nnbounds.proof.coq.rules import RULES, Fed, Translator
from nnbounds.semantics.profiles import Profile

_FUNCTION_COST = 200
"""An elementary function takes about as long as this many multiply-adds."""


@dataclass(frozen=True)
class Signature:
    """What both programs of a theorem take and give. Coq knows inputs and outputs only by their places in it."""

    inputs: tuple[tuple[str, np.dtype, tuple[int, ...]], ...]
    """Each name, with the type and the shape that its values are given in. A program need not read them all."""
    outputs: tuple[str, ...]
    padded: tuple[str, ...] = ()
    """Outputs that are replaced by 0 wherever their mask is 0. The masks follow the inputs."""
    ragged: bool = False
    """Whether the first output's padding lies along its last axis. It is then replaced by −∞, which is no argmax, and
    an infinity in any other place of any output is a fault."""

    @staticmethod
    def of(program: Program) -> Signature:
        inputs = tuple((name, var.dtype, var.sizes) for name, var in program.inputs.items())
        return Signature(inputs, tuple(program.outputs))


@dataclass(frozen=True)
class Step:
    """A tensor of a program. By default, an input."""

    text: str = ""
    operands: tuple[int, ...] = ()
    varying: bool = True
    size: int = 0
    binding: Binding | None = None
    """The first whose value has just its rows."""

    @property
    def cost(self) -> int:
        return _cost(self.binding) if self.binding and self.varying else 0

    @property
    def is_product(self) -> bool:
        """Of matrices, and not of constants."""
        return bool(self.varying and self.binding and self.binding.op == "matmul")


@dataclass(frozen=True, eq=False)
class Translation:
    name: str
    weights: str
    program: str
    cost: int
    """Roughly, in multiply-adds for each input."""
    cells: int
    biases: str
    matrices: tuple[Matrix, ...] = ()
    """The files that `weights` needs."""
    notes: tuple[str, ...] = ()
    """For each tensor, its operator and its node, with a space between them."""
    names: Mapping[str, int] = field(default_factory=dict)
    """The numbers of the model's tensors, but for constants and those that only move another."""
    steps: tuple[Step, ...] = ()
    outputs: tuple[int, ...] = ()

    def against(self, real: Translation) -> str:
        """The `sides` of Spec.v, with this as the float side."""
        return f"(Sides {self.name} {real.name})"

    def network(self, real: Translation) -> str:
        """The same as a `network` of Family.v."""
        return f"(Network {self.against(real)} {self.biases})"


def translate(
    program: Program,
    name: str,
    signature: Signature | None = None,
    profile: Profile | None = None,
    also: Sequence[Var] = (),
    written: WeightNames | None = None,
    in_use: Mapping[Var, np.ndarray] | None = None,
    never_flushed: Collection[Var] = (),
) -> Translation:
    """The signature is by default the program's own. `also` are further outputs.

    `written` is shared by programs that go into one file, in that order, so that each weight is written once.
    `in_use` is as `tables.indices_in_use` gives it. `never_flushed` are exact results that no member flushes alone.
    """
    signature = signature or Signature.of(program)
    listing = Listing(name, {} if written is None else written, of_one_run=profile is None)
    translator = Translator(program, listing, bool(profile and profile.flush), in_use or {})
    translator.never_flushed = never_flushed
    fed = {}
    for input_name, dtype, shape in signature.inputs:
        listing.note = f"input {input_name}"
        fed[input_name] = Fed(listing.input(shape), dtype)
    values: dict[Var, Operand] = {}
    rules = dict.fromkeys(RULES, translator.apply)
    outputs = evaluate(program, rules, fed, lambda binding, operands, value: values.update({binding.var: value}))
    for place, output in enumerate(signature.outputs):
        listing.note = f"output {output}"
        if output in signature.padded:
            filler = -math.inf if signature.ragged and not place else 0.0
            outputs[output] = translator.unpadded(outputs[output], listing.input(outputs[output].array.shape), filler)
        elif signature.ragged:
            outputs[output] = translator.finite(outputs[output])
    listing.note = "an output"
    results = [listing.arranged(outputs[output]) for output in signature.outputs]
    results += [listing.arranged(values[var]) for var in also]
    biases = _biases(program, listing, values) if profile else "[]"
    number, cost = listing.numbers(), sum(map(_cost, program.bindings))
    owners = {var: tensor for var, value in values.items() if (tensor := listing.owner(value))}
    names = {own: number[owners[var]] for own, var in program.tensors.items() if var in owners}
    notes = tuple(tensor.note for tensor in number)
    bindings = {owners[x.var]: x for x in reversed(program.bindings) if x.var in owners}
    steps = tuple(
        Step(x.expression(number), tuple(number[y] for y in x.operands), x.varying, x.height * x.width, bindings.get(x))
        for x in number
    )
    texts, matrices, places = listing.texts(results), tuple(listing.matrices), tuple(number[x] for x in results)
    return Translation(name, *texts, cost, listing.cells, biases, matrices, notes, names, steps, places)


def nothing(name: str, inputs: int) -> Translation:
    """The real side of a theorem that speaks only of the float run."""
    text = f"Definition {name} : program := {{| setup := []; body := []; outputs := [] |}}.\n"
    return Translation(name, "", text, 0, 0, "[]", steps=(Step(),) * inputs)


def _biases(program: Program, listing: Listing, values: Mapping[Var, Operand]) -> str:
    listing.note = "a bias"
    pairs = [
        (listing.arranged(values[product]), listing.arranged(values[bias.constant]))
        for bias in family.biases(program)
        if (product := bias.path[0].var) in program.varying
    ]
    number = listing.numbers()
    return listed(f"({number[product]}, {number[bias]})" for product, bias in pairs)


def _cost(binding: Binding) -> int:
    primitive = binding.primitive
    if primitive.movement or primitive.source:
        return 0
    return math.prod(binding.var.sizes) * (_FUNCTION_COST if primitive.library else max(binding.terms, 3))
