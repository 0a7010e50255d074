"""Whatever the undecided elements really are, the elements marked as decided are right."""

import numpy as np
import pytest

from nnbounds.backends.decided import DECIDED, Decided
from nnbounds.backends.discrete import DISCRETE
from nnbounds.backends.movement import MOVES
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import BadOperand

PLAIN = DISCRETE | MOVES
MATRIX, FLAGS = (np.int64, (3, 4)), (bool, (3, 4))
CASES = [
    *((op, [MATRIX], {}) for op in ("neg", "abs", "sum", "cumsum", "reduce_max", "argmax")),
    *((op, [MATRIX, (np.int64, (1, 4))], {}) for op in ("add", "sub", "mul", "div", "pow", "max", "min")),
    *((op, [MATRIX, MATRIX], {}) for op in ("less", "equal")),
    *((op, [FLAGS, (bool, (3, 1))], {}) for op in ("and", "or")),
    ("not", [FLAGS], {}),
    ("select", [(bool, (3, 1)), MATRIX, MATRIX], {}),
    ("cast", [FLAGS], {"dtype": np.dtype(np.int32)}),
    ("matmul", [(np.int64, (1, 3, 4)), (np.int64, (2, 4, 2))], {}),
    ("reshape", [MATRIX], {"shape": (2, 6)}),
    ("transpose", [MATRIX], {"perm": (1, 0)}),
    ("broadcast", [(bool, (3, 1))], {"shape": (3, 5)}),
    ("slice", [MATRIX], {"axis": 1, "start": 3, "step": -2, "size": 2}),
    ("concat", [MATRIX, MATRIX], {"axis": 0}),
    ("gather", [MATRIX, (np.int64, ())], {"axis": 1, "batch": 0}),
    ("gather", [(np.int64, (2, 3, 4, 2)), (np.int64, (2, 5))], {"axis": 2, "batch": 1}),
    ("gather", [(np.int64, (1, 4, 2)), (np.int64, (3, 2))], {"axis": 1, "batch": 1}),
]


def bound(op, types, **params):
    b = Builder()
    b.bind(op, *(b.input("x", dtype, shape) for dtype, shape in types), **params)
    return b.bindings[-1]


def test_every_discrete_rule_is_lifted_and_tried():
    assert DECIDED.keys() == PLAIN.keys() == {op for op, _, _ in CASES} | {"input", "constant", "iota"}


@pytest.mark.parametrize(("op", "types", "params"), CASES)
def test_decided_elements_do_not_depend_on_undecided_ones(op, types, params):
    rng = np.random.default_rng(0)
    binding, decided = bound(op, types, **params), 0
    for _ in range(40):
        truth = [np.asarray(rng.choice([False, True] if t is bool else [-2, 1, 3], s)) for t, s in types]
        masks = [rng.random(x.shape) < 0.15 for x in truth]
        # Zeros and large numbers would be refused as divisors and indices, if they were believed.
        guesses = [np.asarray(rng.choice([0, 99], x.shape)).astype(x.dtype) for x in truth]
        operands = [Decided(np.where(m, g, x), m) for m, g, x in zip(masks, guesses, truth, strict=True)]
        result = DECIDED[op](binding, *operands)
        assert (result.values.shape, result.values.dtype) == (binding.var.shape, binding.var.dtype)
        assert np.all(result.mask | (result.values == PLAIN[op](binding, *truth)))
        decided += np.mean(~result.mask) / 40
    assert decided > 0.15


def test_a_decided_operand_can_settle_the_result():
    flags = (bool, (2,))
    open_, known = Decided(np.ones(2, bool), np.ones(2, bool)), Decided(np.array([False, True]))
    assert DECIDED["and"](bound("and", [flags] * 2), open_, known).mask.tolist() == [False, True]
    assert DECIDED["or"](bound("or", [flags] * 2), open_, known).mask.tolist() == [True, False]
    assert DECIDED["select"](bound("select", [flags] * 3), open_, known, known).undecided is None


def test_a_decided_zero_divisor_is_still_refused():
    divisor = Decided(np.array([0, 5]), np.array([False, True]))
    with pytest.raises(BadOperand, match="divided by zero"):
        DECIDED["div"](bound("div", [(np.int64, (2,))] * 2), divisor, divisor)
