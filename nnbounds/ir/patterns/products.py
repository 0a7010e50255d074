"""Matrix products: their biases, and the normalised rows that they read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nnbounds.ir.patterns.norms import Normalised, beside_stored
from nnbounds.ir.patterns.tracing import Path, Step, keeps_order
from nnbounds.ir.program import Binding, Program, Var


@dataclass(frozen=True, eq=False)
class Bias:
    """A tensor that no input affects, and that is added to a matrix product with only casts and reshapes between."""

    constant: Var
    path: tuple[Binding, ...]
    """From the product to the operand of the addition."""
    addition: Binding
    exclusive: bool
    """Whether no other step reads the product's elements, and each meets one element of the constant."""


@dataclass(frozen=True)
class Product:
    """A matrix product. If there is a `source`, the left rows are its rows × `scale` + `shift`, or zeros."""

    biases: tuple[Var, ...]
    source: Var | None = None
    path: Path = ()
    scale: Var | None = None
    shift: Var | None = None


def biases_of(program: Program, product: Binding) -> list[Bias]:
    """If the factors are constants, a bias may be computed from the product, or be the product itself."""

    def after(path: tuple[Binding, ...]) -> Iterator[Bias]:
        var = path[-1].var
        for use in program.uses[var]:
            if keeps_order(use):
                yield from after((*path, use))
            elif (
                use.op == "add" and (other := use.args[1] if use.args[0] is var else use.args[0]) not in program.varying
            ):
                private = other is not var and all(len(program.uses[step.var]) == 1 for step in path)
                yield Bias(other, path, use, private and use.var.shape == var.shape)

    return list(after((product,)))


def matrix_product(
    program: Program, stored: frozenset[Var], earlier: Mapping[Var, object], product: Binding
) -> Product:
    """`earlier` has the patterns of the steps before it."""
    biases = tuple(bias.constant for bias in biases_of(program, product))
    path: list[Step] = []
    scale = shift = None
    at = program.definition[product.args[0]]
    while not isinstance(earlier.get(at.var), Normalised):
        inner, other = beside_stored(stored, at)
        if inner is None or inner.shape[-1:] != at.var.shape[-1:]:
            return Product(biases)
        if at.op == "add" and scale is None and shift is None:
            shift = other
        elif at.op == "mul" and scale is None:
            scale = other
        elif at.op != "select" and not keeps_order(at):
            return Product(biases)
        if at.op != "reshape":
            path.append(Step(at, other))
        at = program.definition[inner]
    return Product(biases, at.var, tuple(path), scale, shift)


def biases_first(program: Program, found: Mapping[Var, object], stored: frozenset[Var]) -> list[Binding]:
    """The bindings in order, except that a bias that is computed, as by Gemm's beta, comes before its product."""
    ordered: dict[Binding, None] = {}
    for binding in program.bindings:
        pattern = found.get(binding.var)
        if isinstance(pattern, Product) and not stored.issuperset(pattern.biases):
            needed = program.ancestors(pattern.biases)
            ordered |= dict.fromkeys(b for b in program.bindings if b.var in needed)
        ordered[binding] = None
    return list(ordered)
