"""The pinned kernels, bit for bit against exact rational arithmetic rounded after each step."""

import ml_dtypes
import numpy as np
import pytest

from nnbounds.arith import correct_rounding, floats
from nnbounds.arith.native import computing, instruction_sets
from nnbounds.arith.rational import ieee
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rounded import ROUNDED
from nnbounds.ir.primitives import FUNCTIONS, LITERALS
from nnbounds.semantics.formats import BFLOAT16, COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64, Format
from nnbounds.semantics.order import CHAIN, Order
from tests.float_modes import ENVIRONMENTS, environment
from tests.instruction_sets import instruction_set
from tests.primitive_calls import MOVEMENTS, binding_of

every_format = pytest.mark.parametrize("format", COMPUTING_FORMATS, ids=lambda format: format.name)
UNARY = ["neg", "abs", "floor", "is_nan", *sorted(FUNCTIONS)]
BINARY = ["add", "sub", "mul", "div", "max", "min", "less", "equal", "pow"]
REDUCTIONS = ["sum", "cumsum", "reduce_max", "argmax"]
INTEGERS = [np.dtype(name) for name in ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64")]


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def held(format, values):
    with np.errstate(all="ignore"):
        carried = np.asarray(values).astype(format.dtype).astype(floats.carrier(format))
    carried[np.isnan(carried)] = np.nan
    return carried


def landmarks(format):
    tiny, normal, u = format.smallest_subnormal, format.smallest_normal, format.unit_roundoff
    sizes = np.array([0, tiny, 3 * tiny, normal - tiny, normal, u, 0.5, 1 - u, 1, 1 + 2 * u, 2, 3, format.largest])
    return held(format, [*sizes, *-sizes, np.inf, -np.inf, np.nan])


def patterns(rng, format, count):
    """Any bits at all, signalling NaNs included."""
    return np.frombuffer(rng.bytes(count * format.dtype.itemsize), format.dtype).copy()


def moderate(rng, format, shape):
    """Half have short significands, so that sums and products often cancel or are ties."""
    short = rng.integers(-(2 ** (format.precision // 2 + 1)), 2 ** (format.precision // 2 + 1), shape)
    values = np.where(rng.random(shape) < 0.5, short / 2 ** (format.precision // 2), rng.normal(size=shape))
    return held(format, values * 2.0 ** rng.integers(-3, 3, shape))


def mixed(rng, format, shape, rare=0.1):
    return np.where(rng.random(shape) < rare, rng.choice(landmarks(format), shape), moderate(rng, format, shape))


def bound(op, format, operands, **params):
    return binding_of(op, [(format.dtype if x.dtype.kind == "f" else x.dtype, x.shape) for x in operands], **params)


def assert_same_bits(found, expected):
    assert isinstance(found, np.ndarray)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    bits = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits), expected.view(bits))


def check_binding(binding, *operands):
    expected = ROUNDED[binding.op](binding, *operands)
    for name in instruction_sets():
        with instruction_set(name), computing(1):
            assert_same_bits(PINNED[binding.op](binding, *operands), expected)


def check(op, format, *operands, **params):
    check_binding(bound(op, format, operands, **params), *operands)


@every_format
@pytest.mark.parametrize("op", UNARY)
def test_unary_operations(rng, op, format):
    ends = np.log([format.largest, format.smallest_normal, format.smallest_subnormal]) + rng.normal(size=(6, 1))
    parts = [landmarks(format), patterns(rng, format, 30), moderate(rng, format, 60), ends.ravel()]
    check(op, format, np.concatenate([held(format, part) for part in parts]))


@every_format
@pytest.mark.parametrize("op", BINARY)
def test_binary_operations(rng, op, format):
    marks = landmarks(format)
    check(op, format, marks[:, None], marks[None, :])
    count = 40 if op == "pow" else 200
    a, b = moderate(rng, format, (2, count))
    check(op, format, a, b)
    check(op, format, a, held(format, a * (1 + 2 * format.unit_roundoff * rng.integers(-2, 3, count))))
    check(op, format, held(format, a * format.smallest_normal), b)
    check(op, format, *held(format, patterns(rng, format, 2 * count)).reshape(2, -1))


@every_format
@pytest.mark.parametrize("exponent", [-3, -1, 0, 0.5, 1, 2, 3, 64])
def test_powers_with_one_exponent(rng, exponent, format):
    check("pow", format, mixed(rng, format, 40, rare=0.4), held(format, [exponent]))


@every_format
@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions(rng, op, format):
    for shape in [(1,), (0, 3), (9, 2), (2, 3, 37)]:
        check(op, format, mixed(rng, format, shape, rare=0.03))
    check(op, format, rng.choice(landmarks(format), (3, 60)).T)
    check(op, format, held(format, [[-0.0, -0.0], [-0.0, 0.0], [0.0, -0.0], [-np.inf, -np.inf]]))
    if op in ("sum", "cumsum"):
        check(op, format, held(format, np.zeros((2, 0))))


@every_format
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9, 5), (5, 19)),
        ((1, 2), (2, 131)),
        ((2, 131), (131, 3)),
        ((243, 2), (2, 1)),
        ((2, 1, 3, 4), (1, 3, 4, 2)),
        ((2, 3, 4), (1, 4, 2)),
        ((2, 0), (0, 3)),
        ((2, 2, 0), (1, 0, 3)),
        ((0, 2), (2, 3)),
        ((0, 2, 2), (1, 2, 3)),
        ((2, 2), (2, 0)),
    ],
)
def test_matrix_products(rng, left, right, format):
    check("matmul", format, mixed(rng, format, left, rare=0.003), mixed(rng, format, right, rare=0.003))


@every_format
def test_matrix_products_of_landmarks_and_subnormals(rng, format):
    check("matmul", format, *(rng.choice(landmarks(format), shape) for shape in [(20, 2), (2, 20)]))
    a, b = moderate(rng, format, (2, 7, 7))
    check("matmul", format, held(format, a * format.smallest_normal / 16).T, b[::-1, ::-1].T)


@every_format
def test_a_multiply_add_rounds_once(format):
    """The product is a tie, and a far smaller term breaks it."""
    tiny, odd = format.smallest_subnormal, 1 + 2 * format.unit_roundoff * np.arange(1, 9, 2)
    a = held(format, [[nudge, sign * 96] for nudge in (tiny, 0, -tiny) for sign in (1, -1)])
    check("matmul", format, a, held(format, [np.ones(4), odd]))


@every_format
def test_fma(rng, format):
    marks = landmarks(format)[::2]
    check("fma", format, marks[:, None, None], -marks[None, :, None], landmarks(format)[None, None, 1::2])
    a, b, c = moderate(rng, format, (3, 600))
    check("fma", format, a, b, c)
    check("fma", format, a[:99], b[:99], held(format, -a[:99] * b[:99]))
    check("fma", format, *held(format, patterns(rng, format, 300)).reshape(-1, 3).T)
    for shape in [(), (2, 0)]:
        check("fma", format, *(held(format, moderate(rng, format, shape)) for _ in range(3)))


@every_format
def test_fma_is_not_rounded_twice_through_a_wider_type(format):
    """96 × (1 + 2u) is a tie, which a term far below the product's last place in float64 must break."""
    tiny, u = format.smallest_subnormal, format.unit_roundoff
    operands = held(format, [96]), held(format, [1 + 2 * u]), held(format, [tiny, -tiny])
    assert floats.fma(format, *operands).tolist() == [96 + 256 * u, 96 + 128 * u]


ORDERS = [
    Order(block=1),
    Order(block=8),
    Order(fused=False),
    Order(groups=(4, 2, 1), fused=False),
    Order(lanes=(8,)),
    Order(lanes=(8, 4, 1), fold="halves"),
    Order(block=13, groups=(3,), lanes=(2, 1)),
]


@every_format
@pytest.mark.parametrize("order", ORDERS)
def test_every_order_of_summation(rng, order, format):
    for left, right in [((2, 1, 31), (2, 31, 2)), ((2, 2, 5), (1, 5, 3)), ((2, 0), (0, 3)), ((0, 9), (9, 2))]:
        check("matmul", format, mixed(rng, format, left, rare=0.01), mixed(rng, format, right, rare=0.01), order=order)
    tiny = held(format, moderate(rng, format, (3, 11)) * format.smallest_subnormal)
    check("matmul", format, tiny, held(format, moderate(rng, format, (2, 11)) / 8).T, order=order)
    for shape in [(3, 29), (2, 9, 3), (7,), (2, 0), (0, 3)]:
        check("sum", format, mixed(rng, format, shape, rare=0.02), order=order)


def test_orders_give_different_sums_and_ignore_threads_and_neighbours(rng):
    a, b = rng.normal(size=(5, 70)).astype(np.float32), rng.normal(size=(70, 600)).astype(np.float32)
    found = set()
    for order in [CHAIN, *ORDERS[1:]]:
        with computing(3):
            whole = floats.matmul(FLOAT32, a, b, order)
            assert_same_bits(floats.matmul(FLOAT32, a, np.asfortranarray(b), order), whole)
        assert_same_bits(floats.matmul(FLOAT32, a[4:], b[:, -3:], order), whole[4:, -3:])
        found.add(whole.tobytes())
    assert len(found) == len(ORDERS)


def test_the_deepest_order_runs(rng):
    check("sum", FLOAT32, moderate(rng, FLOAT32, 4100), order=Order(block=2050, groups=(2,), lanes=(1024,)))


@pytest.mark.parametrize(
    "format",
    [
        Format("e4m3fn", np.dtype(ml_dtypes.float8_e4m3fn), 4, -6, 448.0, "nan"),
        Format("e5m2", np.dtype(ml_dtypes.float8_e5m2), 3, -14, 57344.0),
        Format("e2m1", np.dtype(ml_dtypes.float4_e2m1fn), 2, 0, 6.0, "saturate"),
    ],
    ids=lambda format: format.name,
)
def test_rounding_heeds_a_formats_own_limits_and_overflow_rule(format):
    x = np.arange(0, 2**16, 16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)].astype(np.float32)
    expected = held(format, x)
    assert_same_bits(floats.unary("round", format, x), expected)
    assert_same_bits(held(FLOAT32, [ieee.convert(format, value) for value in x.tolist()]), expected)


@every_format
@pytest.mark.parametrize("op", UNARY + BINARY)
def test_scalars_empty_tensors_and_odd_strides(rng, op, format):
    arity = 1 if op in UNARY else 2
    for shape in [(), (0,), (2, 0, 3)]:
        check(op, format, *(held(format, moderate(rng, format, shape)) for _ in range(arity)))
    x = mixed(rng, format, (4, 7))
    check(op, format, *[x[::-2, ::3].T, np.broadcast_to(x[:1, :2], (3, 2))][:arity])


@every_format
@pytest.mark.parametrize("source", COMPUTING_FORMATS, ids=lambda format: format.name)
@pytest.mark.parametrize("clamp", [False, True])
def test_casts_between_floats(rng, source, format, clamp):
    marks = landmarks(format).astype(np.float64)
    with np.errstate(all="ignore"):
        ties = np.concatenate([marks * (1 + format.unit_roundoff), marks / 2, marks * (1 + format.unit_roundoff / 2)])
        near = [ties * (1 + step * source.unit_roundoff) for step in (-2, 0, 2)]
    x = np.concatenate([held(source, part) for part in (*near, landmarks(source), patterns(rng, source, 50))])
    check("cast", source, x, dtype=format.dtype, clamp=clamp)
    check("cast", source, held(source, 0.1), dtype=format.dtype, clamp=clamp)


@every_format
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_casts_to_and_from_integers(dtype, format):
    ties = [(1 << top) + (k << top >> format.precision) for top in (0, 7, 15, 30, 31, 53, 62, 63) for k in (0, 1, 3)]
    whole = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    integers = np.array([n % 2**64 for n in whole], np.uint64).astype(dtype)
    check("cast", format, integers, dtype=format.dtype)
    check("cast", format, integers[-1, ...], dtype=format.dtype)
    x = np.concatenate([landmarks(format), held(format, np.array(whole, float))])
    check("cast", format, x, dtype=dtype)
    check("cast", format, held(format, -2.5), dtype=dtype)


@every_format
def test_sources(rng, format):
    with np.errstate(invalid="ignore"):
        infinity = np.array([np.inf, -np.inf], format.dtype)
        signalling = (infinity.view(f"u{infinity.itemsize}") + 1).view(format.dtype)
    for stored in (patterns(rng, format, 300), signalling, np.array(1.5, format.dtype)):
        stored.flags.writeable = False
        check_binding(binding_of("constant", [], value=stored))
        check_binding(binding_of("input", [], name="x", dtype=format.dtype, shape=stored.shape), stored)
    for name in LITERALS:
        check_binding(binding_of("literal", [], name=name, dtype=format.dtype))


@every_format
def test_movement_and_selection(rng, format):
    for op, shapes, params in MOVEMENTS:
        check(op, format, *(mixed(rng, format, shape) for shape in shapes), **params)
    x = mixed(rng, format, (4, 5), rare=0.5)
    check("gather", format, x, np.array([[0, -1], [2, 2]]), axis=1, batch=0)
    check("select", format, rng.random((4, 1)) < 0.5, x, x[:1])


def test_integers_and_booleans(rng):
    a, b = rng.integers(1, 9, (2, 3, 3))
    for op in (*BINARY, "matmul"):
        check(op, FLOAT32, a, b)
    for op in ("and", "or"):
        check(op, FLOAT32, a < 5, b < 5)
    check("not", FLOAT32, a < 5)
    check("iota", FLOAT32, size=4)


# Correct rounding beyond the first try.


@pytest.fixture
def settled_by_rationals(monkeypatch):
    calls, original = [], correct_rounding.correctly_rounded

    def recording(*arguments):
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(correct_rounding, "correctly_rounded", recording)
    return calls


@pytest.mark.parametrize("op", sorted(floats.NATIVE_FUNCTIONS))
def test_values_that_the_first_try_leaves_open(op, settled_by_rationals):
    start = np.float32(2.0**-24 if op == "exp" else 2.0**-8).view(np.uint32)
    x = np.arange(start, start + 2**21, dtype=np.uint32).view(np.float32)
    x = np.concatenate([x, x * 4, x * 16, x * 256])
    hard = x[np.isnan(floats.try_function(op, FLOAT32, x)[0])][:12]
    assert len(hard)
    check(op, FLOAT32, np.concatenate([np.tile(hard, 9), np.float32([1, np.nan])]))
    assert not settled_by_rationals
    check(op, FLOAT32, hard[:1])
    assert settled_by_rationals


@pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=lambda format: format.name)
def test_powers_that_are_ties_go_to_the_rationals(format, settled_by_rationals):
    """(n²)^1.5 = n³, which is odd and one bit too long."""
    odd = (int(2 ** (format.precision / 3)) + 2 | 1) + 2 * np.arange(12.0)
    check("pow", format, held(format, odd**2), held(format, [1.5]))
    assert len(settled_by_rationals) == 12 * len(instruction_sets())


@pytest.mark.parametrize("op", ["exp", "erf", "tanh", "sigmoid"])
def test_float64_functions_through_tables(rng, op):
    near_ties = 2.0**-53 * np.arange(-20, 20)
    check(op, FLOAT64, np.concatenate([rng.normal(size=480) * 3, near_ties, [-745.1, -745.2, 709.7, 709.8, 1e-300]]))


@pytest.mark.parametrize("format", [FLOAT16, BFLOAT16, FLOAT32], ids=lambda format: format.name)
@pytest.mark.parametrize("op", sorted(floats.NATIVE_FUNCTIONS))
def test_the_first_try_agrees_with_balls_on_many_values(rng, op, format):
    x = np.concatenate([held(format, rng.uniform(-limit, limit, 5000)) for limit in (0.01, 1, 4.5, 12)])
    x = x[x != 0]
    with computing(1):
        assert_same_bits(correct_rounding.function(op, format, x), correct_rounding._settled(op, format, x))


# The same bits however the work is done.


def large_cases(rng, format):
    x, y = mixed(rng, format, (2, 3, 130, 259), rare=0.0005)
    yield from ((op, (x,)) for op in ("sqrt", "floor", "sum", "cumsum", "reduce_max"))
    yield from ((op, (x, y[:, :, :1])) for op in ("add", "max"))
    yield "div", (x.swapaxes(1, 2), y.swapaxes(1, 2)[:, :1])
    yield from ((op, (moderate(rng, format, (3, 2100)),)) for op in ("exp", "erf", "tanh", "sigmoid"))
    yield "matmul", (x[:, :50], y.swapaxes(1, 2)[..., :70])
    yield "matmul", (x[..., :130], y[:1, :, :67])


@every_format
def test_threads_instruction_sets_and_batching_change_no_bit(rng, format):
    for op, operands in large_cases(rng, format):

        def run(*operands, op=op):
            return PINNED[op](bound(op, format, operands), *operands)

        with computing(1):
            singly = np.concatenate([run(*(x[i % len(x)][None] for x in operands)) for i in range(3)])
        for name, threads in zip(instruction_sets() * 3, (2, 3, 7), strict=False):
            with instruction_set(name), computing(threads):
                assert_same_bits(run(*operands), singly)


@pytest.mark.parametrize("format", [FLOAT32, FLOAT64, BFLOAT16], ids=lambda format: format.name)
@pytest.mark.parametrize("mode", ENVIRONMENTS)
def test_the_callers_environment_changes_no_bit(rng, mode, format):
    y = moderate(rng, format, (6, 6))
    x = np.concatenate([y, held(format, y * format.smallest_normal / 8)], axis=1)
    cases = [(op, (x, x[::-1] / 4 if op == "less" else y[:, :1])) for op in ("add", "mul", "div", "less")]
    cases += [(op, (x,)) for op in ("sqrt", "tanh", "log", "cumsum")] + [("matmul", (y, x))]
    for op, operands in cases:
        binding = bound(op, format, operands)
        expected = ROUNDED[op](binding, *operands)
        with environment(ENVIRONMENTS[mode]), computing(2):
            found = PINNED[op](binding, *operands)
        assert_same_bits(found, expected)


@pytest.mark.parametrize("mode", ENVIRONMENTS)
def test_kernels_set_the_environment_themselves(rng, mode):
    x, y = moderate(rng, FLOAT32, (2, 1000))
    x *= np.float32(2.0**-126)
    expected = x * y
    with environment(ENVIRONMENTS[mode]):
        disturbed, found = x * y, floats.binary("mul", FLOAT32, x, y)
    assert (disturbed != expected).any()
    assert_same_bits(found, expected)
