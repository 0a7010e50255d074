"""The family of Family.v has the profile's freedoms, and loses each with the setting that gives it."""

import re
from dataclasses import replace

import numpy as np
import pytest

from nnbounds.ir.builder import Builder
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.coq import family, library, notation
from nnbounds.proof.coq.translation import translate
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.order import Order
from nnbounds.semantics.profiles import GPU, PORTABLE, FunctionError, FunctionErrors

F32 = np.dtype(np.float32)
STRICT = replace(PORTABLE, flush=False, reciprocal=False, functions=FunctionErrors(exp=FunctionError(1)))
TINY = 2.0**-129


def program(size, body):
    b = Builder()
    return b.finish({"y": body(b, b.input("x", F32, (1, size)))})


def constant(b, rows):
    return b.constant(np.float32(rows), F32)


def biased(b, x, twice=False, bias=(2**25,)):
    product = b.bind("matmul", x, constant(b, [[1], [1]]))
    result = b.bind("add", product, constant(b, [bias]))
    return b.bind("add", result, product) if twice else result


def in_lanes(b, x):
    return b.bind("sum", x, order=Order(lanes=(2,)))


STEPS = {
    "sum": ([2**24, 1, -(2**24)], lambda b, x: b.bind("sum", x)),
    "rounding": ([2**24], lambda b, x: b.bind("add", x, constant(b, [[1]]))),
    "subnormal input": ([TINY], lambda b, x: b.bind("neg", x)),
    "subnormal constant": ([2**100], lambda b, x: b.bind("mul", x, constant(b, [[TINY]]))),
    "subnormal result": ([2**-100], lambda b, x: b.bind("mul", x, constant(b, [[2**-29]]))),
    "quotient": ([TINY], lambda b, x: b.bind("div", x, x)),
    "function": ([0], lambda b, x: b.bind("exp", x)),
    "fma": ([1 + 2**-12], lambda b, x: b.bind("fma", x, x, constant(b, [[-1]]))),
    "subnormal fma": ([2**-100], lambda b, x: b.bind("fma", x, constant(b, [[2**-29]]), constant(b, [[0]]))),
    "bias": ([1.5, 1.5], biased),
}
PROFILES = {
    "portable": PORTABLE,
    "pinned": PINNED.family,
    "strict": STRICT,
    "reciprocal": replace(STRICT, reciprocal=True),
}


@pytest.fixture(scope="module")
def reach(compiled):
    """By step and profile, the ends of every run's result on one input, or None if a fault is not ruled out."""
    texts = [family.IMPORT, "From NNBounds Require Import Ends Regions."]
    keys = [(step, profile) for step in STEPS for profile in PROFILES]
    for n, (step, name) in enumerate(keys):
        (values, body), profile = STEPS[step], PROFILES[name]
        model = translate(program(len(values), body), "network", profile=None if profile.rounds_as_written else profile)
        box = notation.listed(f"Floats ({x}) ({x})" for x in map(notation.double, map(float, values)))
        region = f"Region {model.network(model)} [[{box}]]%float [Range 0 0 0 false]"
        texts += [f"Module M{n}.", family.definition(profile), model.weights, model.program]
        texts += [f"Eval vm_compute in survey family ({region}).", f"End M{n}."]
    lines = [line for line in library.answers(texts, compiled, Deadline()) if line.lstrip().startswith("=")]
    ends = (re.search(r"Ends \(?([^ )]+)\)? \(?([^ )]+)", line) for line in lines)
    return {key: found and tuple(map(float, found.groups())) for key, found in zip(keys, ends, strict=True)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "value", "without"),
    [
        ("rounding", 2**24 + 1, "pinned"),
        ("subnormal input", 0, "strict"),
        ("subnormal constant", 0, "strict"),
        ("subnormal result", 0, "strict"),
        ("subnormal fma", 0, "strict"),
        ("function", 1 + 4 * 2**-23, "strict"),
        ("bias", 2**25, "pinned"),
    ],
)
def test_a_result_that_needs_a_freedom_is_covered_only_with_it(reach, step, value, without):
    (least, most), (lower, upper) = reach[step, "portable"], reach[step, without]
    assert least <= value <= most
    assert not lower <= value <= upper


@pytest.mark.slow
def test_every_order_of_a_sum_is_covered(reach):
    least, most = reach["sum", "strict"]
    assert least <= 0 and 1 <= most < 8


@pytest.mark.slow
def test_every_member_rounds_an_fma_once(reach):
    exact = 2**-11 + 2**-24
    assert reach["fma", "pinned"] == reach["fma", "portable"] == (exact, exact)


@pytest.mark.slow
def test_a_reciprocal_may_overflow(reach):
    assert reach["quotient", "strict"] == (1, 1)
    assert reach["quotient", "reciprocal"] is None


def test_the_freedoms_that_coq_lacks_are_named():
    once, twice = program(2, biased), program(2, lambda b, x: biased(b, x, twice=True))
    constants = program(2, lambda b, x: b.bind("mul", b.bind("sum", x), biased(b, constant(b, [[1, 2]]))))
    stretched = program(2, lambda b, x: biased(b, x, bias=[1, 2]))
    assert family.lacking(PORTABLE, once) is None
    assert family.lacking(replace(PORTABLE, sum_depth=2), once) is None
    assert family.lacking(PINNED.family, twice) is None
    assert family.lacking(PORTABLE, twice) == "a bias inside a product that has another reader"
    assert family.lacking(PORTABLE, constants) == "a bias inside a product of constants"
    assert family.lacking(PORTABLE, stretched) == "a bias inside a product that has another reader"
    assert family.lacking(PORTABLE, program(4, in_lanes)) == "any order of a sum that the program takes in parts"
    assert family.lacking(GPU, once) == "narrower operands, truncated sums, an online softmax, an exp whose error grows"
    assert family.lacking(replace(PORTABLE, variance="one-pass"), once) == "a one-pass variance"
