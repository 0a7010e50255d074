"""Each primitive's goals hold for the right witnesses, and fail for wrong ones."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.ir.primitives import FUNCTIONS, LITERALS
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.replay import REPLAY
from nnbounds.proof.smt import functions, witnesses
from nnbounds.proof.smt.floats import FLOAT_STEPS, float_step
from nnbounds.proof.smt.integers import VALUES, integer_goal
from nnbounds.proof.smt.layout import operands_by_element
from nnbounds.proof.smt.reals import real_source, real_step
from nnbounds.proof.smt.solver import proves
from nnbounds.proof.smt.statement import Statement
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import ANYTHING, FINITE, UNDEFINED, Enclosure, float_literal
from nnbounds.semantics.formats import COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64, FORMATS
from nnbounds.semantics.order import Order
from tests.primitive_calls import binding_of
from tests.proof.common.test_replay import ORDERS, cancelling

BINARY = ("add", "sub", "mul", "div", "pow", "max", "min", "less", "equal")
ALONG_ROWS = ("sum", "cumsum", "reduce_max", "argmax")
FLOAT_OPS = (*sorted(FUNCTIONS), "neg", "abs", "floor", "is_nan", *BINARY, *ALONG_ROWS, "matmul", "select", "fma")
INTEGER_OPS = ("neg", "abs", *BINARY, *ALONG_ROWS, "matmul", "select")
BOOLEAN_OPS = ("not", "and", "or", "equal")
each_format = pytest.mark.parametrize("format", COMPUTING_FORMATS, ids=lambda format: format.name)


def holds(tape):
    return all(proves(statement, Deadline()) for statement in tape.statements("test", "test"))


def each_fails(goals, tape):
    """That every one of the goals is false."""
    denials = tuple(f"(not {goal})" for goal in goals)
    return bool(denials) and proves(Statement("test", "test", denials, tuple(tape.definitions().values())), Deadline())


def edge_values(format):
    values = [0.0, -0.0, 1, -1, 0.5, 2, -3, 0.3, -7.7, format.smallest_subnormal, -format.largest]
    return np.array([*values, math.inf, -math.inf, math.nan]).astype(format.dtype).astype(np.float64)


def call(op, values, dtype):
    """A binding, and operands that hold every pair of the values."""
    pairs = np.stack(np.meshgrid(values, values), -1).reshape(-1, 2)
    if op == "matmul":
        operands = [pairs[::11], pairs[::13].T]
    elif op in ALONG_ROWS:
        operands = [pairs]
    elif op == "fma":
        operands = [*pairs.T, np.resize(values[1:], len(pairs))]
    elif op == "select":
        operands = [np.arange(len(values)) % 2 == 0, values, values[::-1]]
    else:
        operands = list(pairs.T) if op in (*BINARY, "and", "or") else [values]
    return binding_of(op, [(bool if x.dtype == bool else dtype, x.shape) for x in operands]), operands


def wrong(result, dtype):
    """A neighbour of every element."""
    if dtype not in FORMATS:
        return result ^ np.ones((), result.dtype)
    with np.errstate(all="ignore"):
        flipped = (result.astype(dtype).view(f"u{dtype.itemsize}") ^ 1).view(dtype).astype(np.float64)
    return np.where(np.isnan(result), 0, flipped)


def assert_only_the_result_holds(binding, operands):
    result = REPLAY[binding.op](binding, *operands)
    right, other = Tape(Deadline()), Tape(Deadline())
    float_step(right, binding, operands, result)
    assert holds(right)
    other.names.update(right.names)
    float_step(other, binding, operands, wrong(result, binding.var.dtype))
    assert each_fails(other.goals.keys() - right.goals.keys(), other)


def test_every_primitive_is_tested_here():
    assert {*FLOAT_OPS, "cast", "literal"} == FLOAT_STEPS.keys()
    assert {*INTEGER_OPS, *BOOLEAN_OPS, "cast"} == VALUES.keys()


@pytest.mark.parametrize("op", FLOAT_OPS)
@pytest.mark.parametrize(
    "format",
    [pytest.param(format, marks=[] if format == FLOAT16 else [pytest.mark.slow]) for format in COMPUTING_FORMATS],
    ids=lambda format: format.name,
)
def test_a_float_step_holds_for_its_result_and_for_no_neighbour(op, format):
    assert_only_the_result_holds(*call(op, edge_values(format), format.dtype))


@each_format
def test_casts_and_literals_hold_for_their_result_and_for_no_neighbour(format):
    for source in (FLOAT64, FLOAT32):
        x = np.array([*edge_values(source), 65519, 65520, 2.0**-25, 1 + 2.0**-11])
        for clamp in (False, True):
            cast = binding_of("cast", [(source.dtype, x.shape)], dtype=format.dtype, clamp=clamp)
            assert_only_the_result_holds(cast, [x])
    x, n = edge_values(format), np.array([0, -1, 2049, 2**24 + 1, -(2**63), 2**63 - 1])
    for dtype in map(np.dtype, (bool, np.uint8, np.int64)):
        assert_only_the_result_holds(binding_of("cast", [(format.dtype, x.shape)], dtype=dtype), [x])
    assert_only_the_result_holds(binding_of("cast", [(np.int64, n.shape)], dtype=format.dtype), [n])
    for name in LITERALS:
        assert_only_the_result_holds(binding_of("literal", [], name=name, dtype=format.dtype), [])


@pytest.mark.parametrize("order", ORDERS)
def test_a_sum_holds_in_its_own_order_and_not_in_the_chain(order):
    x = cancelling((6, 23), FLOAT32)
    for op, operands in (("matmul", [x[:3], x[3:].T]), ("sum", [x])):
        types = [(FLOAT32.dtype, x.shape) for x in operands]
        binding, chain = binding_of(op, types, order=order), Tape(Deadline())
        assert_only_the_result_holds(binding, operands)
        float_step(chain, binding, operands, REPLAY[op](binding_of(op, types), *operands))
        assert holds(chain) == (op == "sum" and order == Order(fused=False))


@pytest.mark.parametrize(
    ("op", "values"),
    [
        *((op, np.array([1, -1, 2, -7, 127, -128], np.int8)) for op in INTEGER_OPS),
        *((op, np.array([False, True])) for op in BOOLEAN_OPS),
    ],
)
def test_an_integer_step_holds_for_its_result_and_for_no_neighbour(op, values):
    binding, operands = call(op, values, values.dtype)
    results = list(zip(operands_by_element(binding, operands), REPLAY[op](binding, *operands).flat, strict=True))
    tape = Tape(Deadline())
    for read, n in results:
        tape.require(integer_goal(binding, read, int(n)))
    assert holds(tape)
    assert each_fails([integer_goal(binding, read, int(n) ^ 1) for read, n in results], tape)


def real_result(tape, binding, operands):
    sources = [real_source(tape, arg.dtype, x) for arg, x in zip(binding.args, operands, strict=True)]
    return real_step(tape, binding, sources)


@pytest.mark.parametrize("op", FLOAT_OPS)
def test_a_real_step_holds_and_agrees_with_float64_at_every_kind_of_value(op):
    values = np.array([0, 1, -1, 0.5, 2, -3, 0.3, -7.7, math.inf, -math.inf, math.nan])
    binding, operands = call(op, values, FLOAT64.dtype)
    tape = Tape(Deadline(), 128)
    found, expected = real_result(tape, binding, operands), REPLAY[op](binding, *operands)
    assert holds(tape)
    if op == "div":  # the reals have no poles
        expected = np.where(operands[1] == 0, math.nan, expected)
    if op == "pow":
        expected = np.where((operands[0] == 0) & (operands[1] < 0) & np.isfinite(operands[1]), math.nan, expected)
    for x, y in zip(found.flat, expected.flat, strict=True):
        if not isinstance(x, Enclosure):
            assert x == y
        elif math.isfinite(y):
            assert x.kind == FINITE
            assert [x.lo / tape.scale, x.hi / tape.scale] == pytest.approx([y, y], abs=1e-13)
        else:
            assert x.kind == (UNDEFINED if math.isnan(y) else np.sign(y))


IN_ARB = {
    **{name: getattr(arb, name) for name in ("exp", "log", "erf", "tanh", "sin", "cos")},
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "pow": lambda x: x ** arb(-2.25),
}


@pytest.mark.parametrize("name", IN_ARB)
def test_functions_enclose_the_value_that_arb_gives(name):
    random, tape = np.random.default_rng(0), Tape(Deadline(), 128)
    points = [*random.normal(0, 3, 12), 1e-9, 11.2, 11.4, -130.0, 1e22 if name in ("sin", "cos") else 40.0]
    for point in map(abs, points) if name in ("log", "pow") else points:
        lo = int(Fraction(point) * tape.scale)
        exponent = [Enclosure(FINITE, *[-9 * tape.scale // 4] * 2)] if name == "pow" else []
        y = functions.FUNCTIONS[name](tape, Enclosure(FINITE, lo, lo + 1000), *exponent)
        assert y.kind == FINITE
        assert y.hi - y.lo < max(y.hi, tape.scale) >> 64
        with ctx.workprec(40_000 if name == "erf" and abs(point) > 20 else 1000):
            for end in (lo, lo + 1000):
                assert y.lo <= IN_ARB[name](arb(end) / tape.scale) * tape.scale <= y.hi


def test_a_series_that_stops_at_its_first_term_still_holds_that_term():
    tape = Tape(Deadline(), 32)
    y = functions.FUNCTIONS["log"](tape, Enclosure(FINITE, tape.scale + 6, tape.scale + 6))
    with ctx.workprec(200):
        assert y.lo <= (1 + arb(6) / tape.scale).log() * tape.scale <= y.hi


@pytest.mark.parametrize("below", [1.0, 1 + 2.0**-10])
def test_an_enclosure_across_a_tie_rounds_to_neither_neighbour(below):
    tape = Tape(Deadline(), 32)
    tie = int((below + 2.0**-11) * tape.scale)
    neighbours = (float_literal(x, FLOAT16) for x in (below, below + 2.0**-10))
    goals = [f"(rounds-to.float16 {tape.scale_term} {Enclosure(FINITE, tie - 1, tie + 1)} {y})" for y in neighbours]
    assert each_fails(goals, tape)


def exercise(tape):
    """Every rule for enclosures, on operands that leave no slack."""
    a, b = (tape.read(x, f"((_ to_fp 11 53) RNE {x})", FLOAT64) for x in (0.3, 1.7))
    tape.floor(tape.blur(tape.hull(tape.max(a, b), tape.sqrt(tape.times(a, 1, 3))), tape.div(tape.mul(a, b), b)))
    tape.sub(a, b)
    real_result(tape, binding_of("matmul", [(float, (1, 2)), (float, (2, 1))]), [np.full((1, 2), 0.3), np.ones((2, 1))])


@pytest.mark.parametrize("rule", witnesses.ENCLOSURES)
@pytest.mark.parametrize("change", [(0, 1, 0), (0, 0, -1), (1, 0, 0)], ids=["lower", "upper", "kind"])
def test_an_enclosure_that_is_off_by_one_unit_is_caught(monkeypatch, rule, change):
    honest, corrupt, propose = Tape(Deadline(), 16), Tape(Deadline(), 16), witnesses.ENCLOSURES[rule]
    exercise(honest)
    assert holds(honest)
    monkeypatch.setitem(witnesses.ENCLOSURES, rule, lambda *args: Enclosure(*np.add(propose(*args), change).tolist()))
    exercise(corrupt)
    assert each_fails([next(goal for goal in corrupt.goals if goal not in honest.goals)], corrupt)


@pytest.mark.parametrize(
    ("proposer", "op", "lie"),
    [
        ("less", "less", False),
        ("equal", "equal", True),
        ("argmax", "argmax", 0),
        ("truncated", "cast", 2),
        ("extent", "matmul", (0, 10**9)),
        ("extent", "matmul", (10**9, 0)),
    ],
)
def test_a_wrong_decision_or_summary_is_caught(monkeypatch, proposer, op, lie):
    x = np.array([[0.3, 0.7]])
    operands = {"less": [x, x + 1], "equal": [x, x + 1], "matmul": [x, x.T]}.get(op, [x])
    params = {"dtype": np.dtype(np.int32)} if op == "cast" else {}
    binding = binding_of(op, [(float, y.shape) for y in operands], **params)
    honest, corrupt = Tape(Deadline(), 16), Tape(Deadline(), 16)
    real_result(honest, binding, operands)
    monkeypatch.setattr(witnesses, proposer, lambda *args: lie)
    real_result(corrupt, binding, operands)
    assert holds(honest)
    assert not holds(corrupt)


def test_an_undecided_comparison_covers_both_branches():
    tape = Tape(Deadline(), 16)
    x, y = (real_source(tape, FLOAT64.dtype, np.array([value])) for value in (0.3, 5.0))
    test = real_step(tape, binding_of("less", [(float, (1,))] * 2), [x, x])
    chosen = real_step(tape, binding_of("select", [(bool, (1,)), *[(float, (1,))] * 2]), [test, x, y])
    taken = real_step(tape, binding_of("gather", [(float, (1,)), (int, (1,))], axis=0, batch=0), [x, test])
    assert (test[0], chosen[0], taken[0].kind) == (None, (FINITE, x[0].lo, y[0].hi), ANYTHING)
    assert holds(tape)
