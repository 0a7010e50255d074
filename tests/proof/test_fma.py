"""No ONNX operator lowers to `fma`, so the checkers' rules for it are tried on a program that is built by hand."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from flint import fmpq

from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.program import Source
from nnbounds.proof.arb.tensors import ENCLOSE
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.replay import replay
from nnbounds.proof.profiles.members import Members
from nnbounds.proof.ranges.elementwise import Elementwise
from nnbounds.proof.ranges.known import Known
from nnbounds.proof.ranges.steps import goals
from nnbounds.proof.smt.solver import satisfiable
from nnbounds.semantics.profiles import PORTABLE

FEEDS = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32), strict=True))
A, B, C = (np.frompyfunc(Fraction, 1, 1)(x.astype(float)) for x in FEEDS.values())
EXACT = A * B + C


@pytest.fixture(scope="module")
def program():
    b = Builder()
    b.source = Source("y", "Fma")
    operands = [b.bind("input", name=name, dtype=x.dtype, shape=x.shape) for name, x in FEEDS.items()]
    return b.finish({"y": b.bind("fma", *operands)}, {})


def test_arb_gives_the_exact_value(program):
    with working_precision(200):
        found = evaluate(program, ENCLOSE, FEEDS)["y"]
        assert all(x == fmpq(y.numerator, y.denominator) for x, y in zip(found, EXACT, strict=True))


def test_the_members_range_holds_one_rounding_and_no_more(program):
    ends = Members(program, PORTABLE, Deadline()).ends(FEEDS)["y"]
    lower, upper = (np.array([Fraction(*x.as_integer_ratio()) for x in end]) for end in ends)
    for value in (EXACT, replay(program, FEEDS)["y"]):
        assert ((lower <= value) & (value <= upper)).all()
    assert (upper - lower <= 2.01 * 2.0**-24 * abs(EXACT)).all()


def test_a_range_follows_exactly_if_it_holds_every_corner(program):
    boxes = [(-2.0, 3.0), (-5.0, 7.0), (0.5, 1.5)]
    corners = [a * b + c for a, b, c in product(*boxes)]

    def follows(*claimed):
        *operands, claim = (Known.finite(np.array([lo]), np.array([hi])) for lo, hi in (*boxes, claimed))
        (goal,) = goals("y", "fma", Elementwise(program.bindings[-1], PORTABLE).facts(operands, claim))
        return not satisfiable(goal.script, Deadline())

    assert follows(min(corners), max(corners))
    assert not follows(min(corners) + 2.0**-20, max(corners))
    assert not follows(min(corners), max(corners) - 2.0**-19)
