"""Coq's pinned meaning gives the bits of the kernels, and its real meaning holds the engine's enclosure.

`replayed` is proved to give the values of the pinned meaning, so it stands for it here.
"""

import re
from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from nnbounds.arith.rational import ieee
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rational import rational_rules
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import softmax
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.primitives import FUNCTIONS, LITERALS
from nnbounds.ir.program import BOOL, INT64
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.coq import notation
from nnbounds.proof.coq.translation import translate
from nnbounds.semantics.formats import BFLOAT16, COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64
from nnbounds.semantics.order import Order
from tests.example_files import MODEL, some_tokens
from tests.primitive_calls import MOVEMENTS

SETTINGS = """From NNBounds Require Import Pairs Numbers Arithmetic.
Set Printing Depth 10000000.
Definition shown (v : extended number) : list double :=
  match v with
  | Finite n => let (h, l, r) := pair_of n in [h; l; r]
  | Infinite s => [if s then neg_infinity else infinity; 0; 0]%float
  end.
Definition flat M p x := option_map (fun ts => flat_map shown (concat (concat ts))) (run M p x).
"""


class Sample(Builder):
    """A program with its feeds, whose outputs are the variables given to `keep`."""

    def __init__(self):
        super().__init__()
        self.feeds, self.kept = {}, {}

    def fed(self, values, dtype):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(values).astype(dtype)
        return self.input(name, dtype, self.feeds[name].shape)

    def keep(self, op, *args, **params):
        var = self.kept[f"{op} {len(self.kept)}"] = self.bind(op, *args, **params)
        return var

    def run(self):
        return self.finish(self.kept), self.feeds


def in_coq(coq, runs, arithmetic="replayed"):
    """For each run, None or the (high, low, radius) of every element of the outputs."""
    text = [notation.PREAMBLE, SETTINGS]
    for n, (program, feeds) in enumerate(runs):
        model = translate(program, f"p{n}")
        fed = notation.listed(notation.tensor(feeds[name]) for name in program.inputs)
        text += [model.weights, model.program, f"Eval vm_compute in flat {arithmetic} p{n} {fed}."]
    answers = re.findall(r"= (None|Some\s+\[[^]]*\])", coq("\n".join(text)))
    assert len(answers) == len(runs)
    return [None if answer == "None" else numbers_in(answer) for answer in answers]


def numbers_in(answer):
    words = re.findall(r"-?\d[\d.e+-]*|-?infinity|nan", answer.replace("neg_", "-"))
    return np.array([float(word) for word in words]).reshape(-1, 3)


def assert_same_as_the_kernels(coq, *runs):
    """Equal values of one format have equal bits, but for the sign of zero."""
    for (program, feeds), found in zip(runs, in_coq(coq, runs), strict=True):
        assert found is not None
        assert not found[:, 1:].any()
        for name, expected in evaluate(program, PINNED, feeds).items():
            own, found = np.split(found, [expected.size])
            np.testing.assert_array_equal(own[:, 0], expected.ravel().astype(np.float64), name)
        assert not len(found)


def arithmetic(format, random):
    """Short significands make ties, and the small values underflow."""
    s, dtype = Sample(), format.dtype
    ties = random.integers(1, 2 ** (format.precision // 2 + 2), (3, 3, 12)) / 2 ** (format.precision // 2)
    small = random.standard_normal((3, 3, 12)) * np.sqrt(format.smallest_normal) / 4
    subnormal = random.integers(1, 40, (3, 3, 12)) * format.smallest_subnormal
    for values in (random.standard_normal((3, 3, 12)), ties, small, subnormal):
        x, y, z = (s.fed(part, dtype) for part in values)
        for op in ("add", "sub", "mul", "div", "max", "min", "less", "equal"):
            s.keep(op, x, y)
        s.keep("div", x, s.constant([[2]], dtype))
        s.keep("sub", x, x)
        s.keep("matmul", x, s.transpose(z, (1, 0)))
        for op in ("neg", "abs", "floor", "sum", "cumsum", "reduce_max", "argmax", "is_nan"):
            s.keep(op, x)
    return s.run()


def functions(format, random):
    s, dtype = Sample(), format.dtype
    x = s.fed([*random.standard_normal(8) * 3, 0, 1, -1, 1e-3, -10, 10.5, -90, -700, -6e4], dtype)
    positive = s.fed([*np.exp(random.standard_normal(6)), 1, 4, format.smallest_subnormal], dtype)
    for op in sorted(FUNCTIONS):
        s.keep(op, positive if op in ("sqrt", "log") else x)
    for exponent in (0, 2, 3, 0.5, 1.7):
        s.keep("pow", positive, s.constant([exponent], dtype))
    s.keep("pow", s.fed([-1.5, -3, 0, 0, 0, 7], dtype), s.fed([3, -2, 2, 0, 0.5, -1], dtype))
    for name in sorted(LITERALS):
        s.keep("literal", name=name, dtype=dtype)
    return s.run()


@pytest.mark.slow
@pytest.mark.parametrize("format", COMPUTING_FORMATS, ids=lambda format: format.name)
def test_every_float_primitive_gives_the_bits_of_the_kernels(coq, format):
    random = np.random.default_rng(format.precision)
    assert_same_as_the_kernels(coq, arithmetic(format, random), functions(format, random))


@pytest.mark.slow
def test_a_multiply_add_is_rounded_once(coq):
    """In float64, c + a b rounds to a midpoint of float32, and the tie would then go the wrong way."""
    s = Sample()
    a, b, c = 1 + 2.0**-23, (1 - 2.0**-23) * 2.0**-24, 1 + 2.0**-23
    s.keep("matmul", s.fed([[c, a]], np.float32), s.fed([[1], [b]], np.float32))
    (fused,) = evaluate(s.run()[0], PINNED, s.feeds).values()
    assert fused.item() != np.float32(a * b + c)
    assert_same_as_the_kernels(coq, s.run())


@pytest.mark.slow
def test_fma_is_the_exact_result_rounded_once(coq):
    """The third operand cancels the rounded product, or is so small that it only breaks a tie."""
    runs, expected = [], []
    for format in COMPUTING_FORMATS:
        s, random = Sample(), np.random.default_rng(format.precision)
        ties = random.integers(1, 2 ** (format.precision // 2 + 2), (2, 40)) / 2 ** (format.precision // 2)
        small = random.standard_normal((2, 20)) * np.sqrt(format.smallest_normal) / 4
        a, b = np.hstack([random.standard_normal((2, 20)), ties, small]).astype(format.dtype)
        c = np.array([-(a * b), np.full_like(a, format.smallest_subnormal), b], format.dtype)
        s.keep("fma", s.fed([a], format.dtype), s.constant([b], format.dtype), s.fed(c, format.dtype))
        runs.append(s.run())
        operands = np.stack(np.broadcast_arrays(a, b, c), -1).astype(np.float64).reshape(-1, 3).tolist()
        expected.append([ieee.fused_multiply_add(format, *row) for row in operands])
        assert expected[-1] != (a * b + c).astype(np.float64).ravel().tolist()
    assert [found[:, 0].tolist() for found in in_coq(coq, runs)] == expected


ORDERS = [
    Order(block=8),
    Order(fused=False),
    Order(groups=(4, 2, 1), fused=False),
    Order(groups=(4,)),
    Order(lanes=(8,)),
    Order(lanes=(8, 4, 1), fold="halves"),
    Order(block=13, groups=(3, 1), lanes=(2, 1)),
]


@pytest.mark.slow
@pytest.mark.parametrize("format", [FLOAT16, FLOAT32, FLOAT64], ids=lambda format: format.name)
def test_sums_and_products_follow_their_order(coq, format):
    s, random, dtype = Sample(), np.random.default_rng(format.precision), format.dtype
    for terms in (0, 1, 3, 31):
        x, w = s.fed(random.standard_normal((2, 3, terms)), dtype), random.standard_normal((1, terms, 4))
        for order in ORDERS:
            s.keep("sum", x, order=order)
            s.keep("matmul", x, s.constant(w, dtype), order=order)
            s.keep("matmul", s.constant(w.swapaxes(1, 2), dtype), s.transpose(x, (0, 2, 1)), order=order)
    longest = list(evaluate(s.run()[0], PINNED, s.feeds).values())[-3 * len(ORDERS) :]
    assert len({product.tobytes() for product in longest[1::3]}) == len(ORDERS)
    assert_same_as_the_kernels(coq, s.run())


@pytest.mark.slow
def test_an_overflow_depends_on_the_order(coq):
    runs = []
    for order in (Order(), Order(lanes=(2,))):
        s = Sample()
        s.keep("sum", s.fed([6e4, -6e4, 6e4, -6e4], np.float16), order=order)
        runs.append(s.run())
    chain, lanes = in_coq(coq, runs)
    assert not chain.any() and lanes is None


@pytest.mark.slow
def test_casts_and_masks_give_the_bits_of_the_kernels(coq):
    s = Sample()
    x = s.fed([0, 1 + 2.0**-11, 1 + 2.0**-8, 1 + 2.0**-24, -2.7, 2.0**-25, 3 * 2.0**-25, 1e-44, 99.9], np.float64)
    stored = s.constant([-3e38, 1e39, 65519, 65520, 1e-50, -1e-9, 0, 0.1, -np.inf], np.float64)
    for format in (FLOAT16, BFLOAT16, FLOAT32):
        s.keep("cast", s.keep("cast", x, dtype=format.dtype), dtype=FLOAT64.dtype)
        s.keep("cast", stored, dtype=format.dtype)
        s.keep("cast", stored, dtype=format.dtype, clamp=True)
        s.keep("cast", s.fed([2049, -2051, 257], np.int64), dtype=format.dtype)
    for dtype in (BOOL, INT64, np.dtype(np.int8)):
        s.keep("cast", s.keep("cast", x, dtype=dtype), dtype=FLOAT32.dtype)
    mask = s.constant([0, -np.inf, 1, 0, -np.inf, 0, 0, 0, 0], np.float64)
    s.keep("neg", softmax(s, s.bind("add", x, mask)))
    for op in ("max", "min", "less", "equal"):
        for pair in ((x, stored), (stored, x), (mask, stored), (mask, mask), (x, s.constant([np.inf], np.float64))):
            s.keep(op, *pair)
    s.keep("argmax", mask)
    s.keep("is_nan", s.constant([np.nan, 1]))
    assert_same_as_the_kernels(coq, s.run())


@pytest.mark.slow
def test_movement_integers_and_booleans_mean_the_same(coq):
    s, random = Sample(), np.random.default_rng(0)
    for op, shapes, params in MOVEMENTS:
        s.keep(op, *(s.fed(random.standard_normal(shape), np.float32) for shape in shapes), **params)
        s.keep(op, *(s.constant(random.standard_normal(shape), np.float32) for shape in shapes), **params)
    table = random.standard_normal((2, 3, 4, 2)).astype(np.float32)
    for source in (s.fed(table, np.float32), s.constant(table)):
        for axis, batch, shape in ((0, 0, ()), (2, 0, (2, 3)), (3, 0, (5,)), (2, 1, (2, 2)), (2, 2, (1, 3, 2))):
            indices = random.integers(-2, 2, shape)
            s.keep("gather", source, s.fed(indices, np.int64), axis=axis, batch=batch)
            s.keep("gather", source, s.constant(indices), axis=axis, batch=batch)
    s.keep("concat", s.constant(table), s.fed(table, np.float32), axis=3)
    s.keep("matmul", s.fed(table[:1], np.float32), s.constant(table[:, :1].swapaxes(2, 3)))
    s.keep("matmul", s.fed(np.ones((2, 0)), np.float32), s.fed(np.ones((0, 3)), np.float32))
    m, n = s.fed([[7, -7], [-1, 3]], np.int64), s.fed([[2, 3], [-3, 3]], np.int64)
    for op in ("add", "sub", "mul", "div", "pow", "max", "min", "matmul"):
        s.keep(op, m, n)
    for op in ("neg", "abs", "sum", "cumsum", "reduce_max", "argmax"):
        s.keep(op, n)
    less, equal = s.keep("less", m, n), s.keep("equal", m, n)
    s.keep("select", s.keep("and", s.keep("not", less), s.keep("or", less, equal)), m, n)
    s.keep("iota", size=3)
    assert_same_as_the_kernels(coq, s.run())


@pytest.mark.slow
def test_a_trained_model_gives_the_bits_of_the_kernels(coq):
    runs = []
    for options in ({"format": "float32"}, {"format": "float16", "accumulate": "float16"}, {"format": "float64"}):
        certificate = nnbounds.certify(MODEL, {"tokens": some_tokens(1, len(runs))}, jobs=1, **options)
        runs += [(case.programs.float, case.float_feeds) for case in open_subject(certificate).cases]
    assert_same_as_the_kernels(coq, *runs)


@pytest.mark.slow
def test_a_fault_or_a_wrapped_integer_has_no_meaning(coq):
    runs = []
    for op, dtype, *operands in [
        ("add", np.float16, [65504], [16]),
        ("mul", np.float64, [1e200], [1e200]),
        ("fma", np.float16, [256], [255], [240]),
        ("sum", np.float16, [6e4, 6e4, -6e4]),
        ("matmul", np.float16, [[300, -300]], [[300], [300]]),
        ("exp", np.float32, [89]),
        ("div", np.float32, [0], [0]),
        ("log", np.float32, [0]),
        ("sqrt", np.float32, [-1]),
        ("pow", np.float32, [-2], [0.5]),
        ("max", np.float32, [np.inf], [0]),
        ("neg", np.float32, [np.nan]),
        ("add", np.int8, [127], [1]),
    ]:
        s = Sample()
        s.keep(op, *(s.fed(values, dtype) for values in operands))
        runs.append(s.run())
    misused, outside = Sample(), Sample()
    misused.keep("add", misused.fed([1], np.float32), misused.constant([-np.inf], np.float32))
    outside.keep("gather", outside.constant([1.0, 2.0]), outside.fed([2], np.int64), axis=0, batch=0)
    runs += [misused.run(), outside.run()]
    assert in_coq(coq, runs) == [None] * len(runs)


@pytest.mark.slow
def test_the_real_meaning_of_each_function_is_the_engines(coq):
    program, feeds = functions(FLOAT32, np.random.default_rng(0))
    (found,) = in_coq(coq, [(program, feeds)], "(enclosed Fast)")
    expected = [x for output in evaluate(program, rational_rules(200), feeds).values() for x in output.ravel()]
    for (high, low, radius), exact in zip(found.tolist(), expected, strict=True):
        centre = Fraction(high) + Fraction(low)
        assert exact.lower - Fraction(radius) <= centre <= exact.upper + Fraction(radius)
        assert radius <= 1e-20 * max(1, abs(high))
