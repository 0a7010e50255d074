"""Where the graph itself expects an infinity or a NaN, so that meeting one is no fault, and where integers must fit."""

from dataclasses import dataclass

from nnbounds.ir.patterns.masks import masking, through_quantisers
from nnbounds.ir.patterns.tracing import behind, only_carries
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.semantics.formats import integer_limits, is_float

_NEVER_OVERFLOWING = frozenset({"Mod", "ReduceMin", "ArgMin", "ArgMax"})
"""Their results always fit. A remainder is right even if a step on the way wraps round, and the others only reverse an
order, which float64 ranges are too coarse to show at the ends of a 64-bit type."""


@dataclass(frozen=True, eq=False)
class FaultRules:
    """Each set names the bindings of a lowered program by their variables."""

    stored: frozenset[Var]
    """Constants, moved and converted. One that rounds to infinity is a mask and a warning, not a fault."""
    masking: frozenset[Var]
    """May read an infinity: they move, select or compare it, or add it on its way to a softmax."""
    to_softmax: frozenset[Var]
    """Reach a softmax by such steps, quantised on the way or not. Headroom leaves out the masks in them."""
    guarded: frozenset[Var]
    """May give a NaN: it goes only to the graph's own test for NaN and to the select that replaces it."""
    fitting: frozenset[Var]
    """Depend on the inputs, and `must_fit`: a true integer that their type cannot hold is an overflow."""


def fault_rules(program: Program) -> FaultRules:
    stored: set[Var] = set()
    for binding in program.bindings:
        if binding.op == "constant" or (only_carries(binding) and stored.issuperset(binding.args)):
            stored.add(binding.var)
    fitting = frozenset(b.var for b in program.bindings if b.var in program.varying and must_fit(b))
    steps, to_softmax = masking(program)
    return FaultRules(frozenset(stored), steps, through_quantisers(program, to_softmax), _guarded(program), fitting)


def must_fit(binding: Binding) -> bool:
    """Whether the step gives integers that could leave their type, and would then make its node's result wrong."""
    dtype = binding.var.dtype
    if (
        not binding.primitive.wrapping
        or is_float(dtype)
        or dtype == BOOL
        or binding.source.op_type in _NEVER_OVERFLOWING
    ):
        return False
    if binding.op != "cast" or is_float(binding.args[0].dtype):
        return True
    (least, most), (lowest, highest) = integer_limits(dtype), integer_limits(binding.args[0].dtype)
    return lowest < least or highest > most


def _guarded(program: Program) -> frozenset[Var]:
    outputs = set(program.outputs.values())
    guarded: set[Var] = set()
    for binding in reversed(program.bindings):
        var = binding.var
        uses = [use for use in program.uses[var] if use.op != "is_nan"]
        if (
            is_float(var.dtype)
            and var not in outputs
            and all(
                _replacing_test(program, use, var)
                or (use.var in guarded and (use.source == binding.source or only_carries(use)))
                for use in uses
            )
        ):
            guarded.add(var)
    return frozenset(guarded)


def guard_tests(program: Program) -> set[Var]:
    """The tests for NaN on which a guard of a computed tensor rests. The program need not be lowered."""
    rules = fault_rules(program)
    uses = ((use, var) for var in rules.guarded - rules.stored for use in program.uses[var])
    return {test for use, var in uses if (test := _replacing_test(program, use, var))}


def _replacing_test(program: Program, use: Binding, var: Var) -> Var | None:
    """The is_nan(var), if `use` is select(is_nan(var), other, var), or the same with the test negated."""
    if use.op != "select":
        return None
    test, kept, other = program.definition[use.args[0]], use.args[2], use.args[1]
    while test.op == "not" or (test.op == "cast" and test.args[0].dtype == BOOL):
        kept, other = (other, kept) if test.op == "not" else (kept, other)
        test = program.definition[test.args[0]]
    tested = test.op == "is_nan" and _unconverted(program, test.args[0]) is _unconverted(program, var)
    return test.var if tested and kept is var and other is not var else None


def _unconverted(program: Program, var: Var) -> Var:
    return behind(program, var, lambda step: step.op == "cast")[0].var
