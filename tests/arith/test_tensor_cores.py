"""The native kernel, its rational twin and the checker's replay are three writings of one rule."""

import numpy as np
import pytest

from nnbounds import _kernels
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rounded import ROUNDED
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.operand_rounding import rounded_operand
from nnbounds.proof.common.replay import REPLAY
from nnbounds.semantics.formats import FLOAT32, TF32
from nnbounds.semantics.tensor_cores import GPUS, TensorCore
from tests.instruction_sets import instruction_set
from tests.primitive_calls import binding_of

(V100,), (A100_TF32, A100, A100_BFLOAT), (_, H100, H100_BFLOAT) = GPUS["v100"], GPUS["a100"], GPUS["h100"]
CORES = [V100, *GPUS["a100"], *GPUS["h100"], TensorCore("tf32", "even", 7, 40), TensorCore("float16", "away", 64, 0)]
INF, NAN, MAX = np.inf, np.nan, FLOAT32.largest


def product(rules, core, a, b):
    binding = binding_of("matmul", [(np.float32, a.shape), (np.float32, b.shape)], tensor_core=core)
    carrier = np.float64 if rules is REPLAY else np.float32
    result = rules["matmul"](binding, a.astype(carrier), b.astype(carrier)).astype(np.float32)
    return np.where(np.isnan(result), np.float32(NAN), result) if rules is REPLAY else result


BY_HAND = {
    "a V100 truncates each term at 23 bits": (V100, [1, 2**-12, 2**-12], [1, 2**-12, 2**-12], 1),
    "an A100 keeps one more": (A100, [1, 2**-12, 2**-12], [1, 2**-12, 2**-12], 1 + 2**-23),
    "and no more": (A100, [1] + [2**-12] * 4, [1] + [2**-13] * 4, 1),
    "an H100 keeps two more": (H100, [1] + [2**-12] * 4, [1] + [2**-13] * 4, 1 + 2**-23),
    "terms go toward zero": (V100, [1, -(2**-12)], [1, 1.5 * 2**-12], 1),
    "and so does the sum": (H100, [-1, -(2**-12)], [1, 1.5 * 2**-12], -1),
    "a product is not normalised": (V100, [1.5, 2**-12, 2**-12], [1.5, 2**-11, 2**-11], 2.25 + 2**-22),
    "a subnormal has the least exponent": (V100, [2**-24, 2**-12], [2**10, 2**-16], 2**-14),
    "a zero product has no exponent": (V100, [0, 2**-14], [2**15, 2**-14], 2**-28),
    "cancellation loses the small term": (V100, [2**12, -(2**12), 1], [2**12, 2**12, 1], 0),
    "but not in the next block": (V100, [2**12, -(2**12), 0, 0, 1], [2**12, 2**12, 0, 0, 1], 1),
    "the total is aligned too": (V100, [1, 0, 0, 0, 2**12, -(2**12)], [1, 0, 0, 0, 2**12, 2**12], 0),
    "TF32 ties go away": (A100_TF32, [1 + 2**-11], [-1], -1 - 2**-10),
    "half ties go to even": (A100, [1 + 2**-11], [1], 1),
    "an operand overflows": (A100_TF32, [MAX], [2**-10], INF),
    "a product does not": (A100_BFLOAT, [2**100, -(2**100)], [2**100, 2**100], 0),
    "a total does, for good": (A100_TF32, [2**127, 0, 0, 0, -(2**127)], [2, 0, 0, 0, 2], INF),
    "only from 2^128": (H100_BFLOAT, [2**127, 2**127, -(2**102)], [1, 1, 1], MAX),
    "results are subnormal": (A100_BFLOAT, [1.75 * 2**-74], [2**-74], 3 * 2**-149),
    "or +0": (A100_BFLOAT, [-(2**-75)], [2**-75], 0),
    "infinity times zero": (A100, [INF, 1], [0, 1], NAN),
    "opposite infinities": (A100_TF32, [INF, 0, 0, 0, INF], [1, 0, 0, 0, -1], NAN),
    "infinity beside huge terms": (A100_BFLOAT, [-INF, 2**127], [2**-133, 2**127], -INF),
    "a NaN": (H100, [1, NAN], [1, 0], NAN),
    "no terms": (H100, [], [], 0),
}


@pytest.mark.parametrize("case", BY_HAND)
def test_a_dot_product_worked_by_hand(case):
    core, row, column, expected = BY_HAND[case]
    for rules in (PINNED, ROUNDED, REPLAY):
        result = product(rules, core, np.float32([row]), np.float32([column]).T)
        assert result.tobytes() == np.float32(expected).tobytes(), result


def drawn(rng, shape, exponent):
    """Of nearby sizes, with zeros and ties."""
    digits = rng.integers(-(2**13), 2**13, shape) * (rng.random(shape) < 0.9)
    with np.errstate(over="ignore"):
        return np.ldexp(digits, exponent - 13 + rng.integers(-6, 2, shape)).astype(np.float32)


@pytest.mark.parametrize("core", CORES, ids=str)
def test_the_three_agree_from_underflow_to_overflow(core):
    rng, least, most = np.random.default_rng(0), core.format.min_exponent, core.format.max_exponent
    for left, right in ((0, 0), (least, most), (least, least), (least, -8), (most, 1), (most // 2, most // 2 + 2)):
        a, b = drawn(rng, (2, 1, 5, 71), left), drawn(rng, (3, 71, 35), right)[None]
        a[0, 0, 1, 3], b[0, 1, 70, 0], b[0, 2, 9, 1] = INF, -INF, NAN
        expected = product(REPLAY, core, a, b)
        assert product(ROUNDED, core, a[0, 0, :2], b[0, 1, :, :2]).tobytes() == expected[0, 1, :2, :2].tobytes()
        for name in _kernels.instruction_sets():
            with instruction_set(name):
                for x, y in ((a, b), (np.asfortranarray(a), np.asfortranarray(b))):
                    assert product(PINNED, core, x, y).tobytes() == expected.tobytes(), (name, left, right)


def test_many_rows_against_one_matrix():
    rng = np.random.default_rng(1)
    a, b = drawn(rng, (2, 251, 9), 0), drawn(rng, (1, 9, 3), 0)
    assert product(PINNED, A100_TF32, a, b).tobytes() == product(REPLAY, A100_TF32, a, b).tobytes()


def test_tf32_operands_are_those_that_compare_tries():
    x = np.random.default_rng(2).integers(0, 2**32, (4000, 1), np.uint32).view(np.float32)
    x = np.where(np.isnan(x), np.float32(NAN), x)
    b = Builder()
    program = b.finish({"y": rounded_operand(b, b.input("x", np.float32, x.shape), TF32, "nearest-away")})
    ones = np.ones((1, 1), np.float32)
    assert np.array_equal(product(PINNED, A100_TF32, x, ones), evaluate(program, PINNED, {"x": x})["y"], equal_nan=True)
