"""Integers that leave their type, in every backend and checker. Python's integers say what is true."""

import math
from dataclasses import replace
from itertools import accumulate, product

import numpy as np
import pytest
from onnx import helper

import nnbounds
from nnbounds.proof.smt import solver
from tests.campaign.trial import REMEMBERING_Z3
from tests.edited_certificates import without_bounds
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.onnxruntime_runs import by_onnxruntime

TYPES = [np.uint8, np.int32, np.int64, np.uint64]
TRUE = {
    "Add": lambda a, b: [a + b],
    "Sub": lambda a, b: [a - b],
    "Mul": lambda a, b: [a * b],
    "Div": lambda a, b: [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)],
    "Mod": lambda a, b: [a % b],
    "Pow": lambda a, b: [a**b],
    "Neg": lambda a, b: [-a, -b],
    "Abs": lambda a, b: [abs(a), abs(b)],
    "ReduceSum": lambda a, b: [a + b],
    "CumSum": lambda a, b: list(accumulate([a, b])),
    "MatMul": lambda a, b: [3 * a + 2 * b],
    "ReduceMin": lambda a, b: [min(a, b)],
    "Sign": lambda a, b: [(a > 0) - (a < 0), (b > 0) - (b < 0)],
}


@pytest.fixture(autouse=True)
def remembered_lemmas(monkeypatch):
    monkeypatch.setattr(solver, "_run", REMEMBERING_Z3)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def on_pairs(op, dtype):
    m = ModelBuilder()
    x = m.input("x", [1, 2], dtype)
    others = {"CumSum": [np.int64(1)], "MatMul": [np.array([[3], [2]], dtype)]}
    binary = op in ("Add", "Sub", "Mul", "Div", "Mod", "Pow")
    operands = m.node("Split", x, axis=1, num_outputs=2, outputs=2) if binary else [x, *others.get(op, [])]
    return m.finish(m.node(op, *operands, name="it"))


def pairs(op, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    root = math.isqrt(most)
    edges = sorted({n for n in (least, -2, -1, 0, 1, root, root + 1, most) if n >= least})
    if op == "Pow":
        return [
            (a, b) for a in edges for b in (0, 1, 2, most.bit_length() - 1, most.bit_length()) if abs(a) < 3 or b < 3
        ]
    return [(a, b) for a, b in product(edges, edges) if b or op not in ("Div", "Mod")]


def fits(values, dtype):
    return all(np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in values)


def wrapped(n, dtype):
    return (n - np.iinfo(dtype).min) % 2 ** np.iinfo(dtype).bits + np.iinfo(dtype).min


def as_finite(certificate):
    inputs = tuple(replace(result, verdict="finite", first_fault=None) for result in certificate.inputs)
    return replace(certificate, inputs=inputs, status="proved", reason=None)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("op", TRUE)
def test_a_step_overflows_just_where_the_true_integer_does_not_fit(op, dtype):
    model, rows = nnbounds.load(on_pairs(op, dtype)), pairs(op, dtype)
    truths = [TRUE[op](*row) for row in rows]
    verdicts = ["finite" if fits(truth, dtype) else "overflow" for truth in truths]
    errors = [max(abs(n - wrapped(n, dtype)) for n in truth) for truth in truths]
    for options in ({"profile": "portable"}, {"backend": "rational"}, {}):
        certificate = nnbounds.certify(model, np.array(rows, dtype), jobs=1, **options)
        assert [result.verdict for result in certificate.inputs] == verdicts
        for result, error in zip(certificate.inputs, errors, strict=True):
            if "profile" in options:
                assert result.max_error is None or error <= result.max_error
            else:
                assert error <= result.max_error <= 1.01 * error
    assert nnbounds.check(certificate, "arb", model=model, jobs=1).status == "proved"


CASTS = [
    (np.float32, np.uint8, [-0.99, 0, 255.99], [-1, 256, 260.1, 1e30]),
    (np.float16, np.int8, [-128.9, 127.9], [-129, 128]),
    (np.float32, np.int32, [-(2.0**31), 2.0**31 - 128], [2.0**31, -(2.0**31) - 256]),
    (np.float64, np.int32, [-(2.0**31) - 0.5, 2.0**31 - 0.5], [2.0**31, -(2.0**31) - 1]),
    (np.float64, np.int64, [-(2.0**63), 2.0**63 - 1024], [2.0**63, -(2.0**63) - 2048, 1e200]),
    (np.float64, np.uint64, [2.0**64 - 2048], [2.0**64, -1]),
    (np.int64, np.int32, [-(2**31), 2**31 - 1], [2**31, -(2**31) - 1]),
    (np.int64, np.uint64, [0, 2**63 - 1], [-1]),
    (np.uint64, np.int64, [2**63 - 1], [2**63]),
    (np.int8, np.uint8, [127], [-1]),
]


@pytest.mark.parametrize("checker", ["arb", pytest.param("z3", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("source", "target", "inside", "beyond"), CASTS)
def test_a_cast_overflows_just_where_the_whole_part_does_not_fit(source, target, inside, beyond, checker):
    model = nnbounds.load(single_node("Cast", Fed(np.zeros((1, 1), source)), to=code(target))[0])
    rows = np.array([*inside, *beyond], source)[:, None]
    for options in ({"profile": "portable"}, {"backend": "rational"}, {}):
        certificate = nnbounds.certify(model, rows, jobs=1, **options)
        assert [result.verdict for result in certificate.inputs] == ["finite"] * len(inside) + ["overflow"] * len(
            beyond
        )
    assert nnbounds.check(certificate, checker, model=model, jobs=1).status == "proved"
    assert nnbounds.check(as_finite(certificate), checker, model=model, jobs=1).status == "refuted"
    for row in rows:
        lower, upper = model.enclose({"x0": row[None]})["it"].exact()
        assert lower.item() == upper.item() == math.trunc(row.item())


@pytest.mark.parametrize("stored", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("backend", [pytest.param("native", marks=pytest.mark.slow), "rational"])
def test_no_integer_holds_an_infinity_or_a_nan(stored, backend):
    m = ModelBuilder()
    model = m.finish(m.node("Cast", m.node("Gather", [1.0, stored], m.input("i", [1], np.int64)), to=6, name="it"))
    certificate = nnbounds.certify(model, np.int64([0, 1]), backend=backend, max_bits=256)
    assert [(r.verdict, r.first_fault, r.max_error) for r in certificate.inputs] == [
        ("finite", None, 0),
        ("overflow", "it", None),
    ]
    assert certificate.inputs[1].reason.startswith("the real value is undefined")
    assert nnbounds.check(certificate, "z3" if backend == "native" else "arb", model=model, jobs=1).status == "proved"
    assert nnbounds.certify(model, ranges={"i": (0, 1)}).status == "refuted"


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Sub", "Div", "Mod", "Pow", "Abs", "CumSum", "MatMul"])
def test_z3_and_the_profile_checker_confirm_an_overflow_and_reject_its_denial(op):
    model = on_pairs(op, np.int32)
    rows = np.int32([[-(2**31), 2 if op == "Pow" else -1], [-2, 31], [2**31 - 1, 1], [-(2**31), 1]])
    for checker, options in (("z3", {}), ("arb", {}), (None, {"profile": "portable"})):
        certificate = nnbounds.certify(model, rows[op == "Mod" :], jobs=1, **options)
        assert nnbounds.check(certificate, checker, model=model, jobs=1).status == "proved"
        denial = nnbounds.check(as_finite(certificate), checker, model=model, jobs=1)
        assert denial.status == ("proved" if op == "Mod" else "refuted")


def test_the_error_is_the_distance_from_onnxruntime_to_the_true_value():
    m = ModelBuilder()
    x = m.input("x", [1, 1], np.int32)
    model = m.finish(m.node("Cast", m.node("Div", m.node("Mul", x, x, name="square"), np.int32(1000)), to=11))
    feeds = {"x": np.int32([[100_000]])}
    (theirs,) = by_onnxruntime(model, feeds)
    certificate = nnbounds.certify(model, feeds["x"])
    assert certificate.max_error == pytest.approx(10**7 - theirs.item(), rel=0.01)
    (fault,) = certificate.diagnosis.faults
    assert (fault.node, fault.format, fault.limit) == ("square", "int32", 2**31 - 1)
    assert (fault.operands, fault.real_value) == (("100000", "100000"), "10000000000")
    assert "int32 holds -2147483648 to 2147483647" in str(certificate).replace("\n", " ")
    assert "absorbed" not in str(certificate)


def test_a_cast_that_only_rounding_takes_out_of_range_is_told_so():
    m = ModelBuilder()
    model = m.finish(m.node("Cast", m.node("Add", m.input("x", [1, 1]), [255.0]), to=2))
    x = np.float32([[1 - 2.0**-16]])
    assert nnbounds.certify(model, x).status == "proved"
    (fault,) = nnbounds.certify(model, x, format="float16").diagnosis.faults
    assert (fault.real_value, "rounding is the cause" in fault.advice) == ("255", True)


def test_a_member_may_overflow_where_the_pinned_run_does_not():
    m = ModelBuilder()
    model = m.finish(m.node("Cast", m.node("Mul", m.node("Tanh", m.input("x", [1, 1])), [256.0]), to=2))
    x = np.float32([[8]])
    assert nnbounds.certify(model, x).status == "proved"
    certificate = nnbounds.certify(model, x, profile="portable")
    assert certificate.inputs[0].verdict == "unknown"
    assert nnbounds.check(as_finite(certificate), model=model).status == "unknown"


def test_structure_wraps_in_both_meanings_and_is_no_fault():
    m = ModelBuilder()
    table = m.node("Mul", np.full(2000, 16, np.uint8), np.uint8(17))
    model = m.finish(m.node("Add", m.input("x", [1, 1], np.uint8), m.node("Slice", table, [0], [1])))
    for checker, options in (("arb", {}), ("z3", {"backend": "rational"}), (None, {"profile": "portable"})):
        certificate = nnbounds.certify(model, np.uint8([[1]]), **options)
        assert (certificate.status, certificate.max_error) == ("proved", 0)
        assert nnbounds.check(certificate, checker, model=model).status == "proved"


@pytest.mark.slow
@pytest.mark.parametrize("use", ["Gather", "Div"])
def test_an_index_or_divisor_that_only_the_true_integer_spoils_is_still_an_overflow(use):
    m = ModelBuilder()
    byte = m.node("Cast", m.node("Cast", m.input("x", [1], np.int32), to=2, name="it"), to=7)
    operands = (np.arange(256.0), byte) if use == "Gather" else ([1], m.node("Sub", byte, [300]))
    model = m.finish(m.node(use, *operands))
    for backend, checker in (("native", "arb"), ("rational", "z3")):
        certificate = nnbounds.certify(model, np.int32([7, 300]), backend=backend, max_bits=128)
        assert [(r.first_fault, r.max_error is None) for r in certificate.inputs] == [(None, False), ("it", True)]
        assert nnbounds.check(certificate, checker, model=model, jobs=1).status == "proved"


def test_a_bad_index_names_the_overflow_before_it():
    m = ModelBuilder()
    model = m.finish(m.node("Gather", [1.0, 2.0], m.node("Mul", m.input("x", [1], np.int32), np.int32(3), name="it")))
    with pytest.raises(nnbounds.InputError, match=r"out of range.*'it' \(Mul\) overflows int32"):
        nnbounds.certify(model, np.int32([2**30]))


def test_a_tower_of_powers_is_not_followed():
    m = ModelBuilder()
    x = m.input("x", [1], np.int64)
    model = m.finish(m.node("Pow", x, x, name="it"))
    certificate = nnbounds.certify(model, np.int64([2**62 + 1]), max_bits=128)
    assert (certificate.inputs[0].first_fault, certificate.max_error) == ("it", None)
    assert nnbounds.check(certificate, "z3", model=model).status == "proved"


REGIONS = [
    ("Add", np.int32, (-(2**30), 2**30 - 1), (0, 2**30)),
    ("Add", np.int64, (-(2**61), 2**61), (0, 2**62)),
    ("Mul", np.int32, (-46340, 46340), (-46341, 46340)),
    ("Div", np.int32, (1 - 2**31, -1), (-(2**31), -1)),
    ("Pow", np.int32, (-1290, 1290), (-1291, 1290)),
    ("Neg", np.int32, (1 - 2**31, 2**31 - 1), (-(2**31), 0)),
    ("Abs", np.int32, (1 - 2**31, 2**31 - 1), (-(2**31), 0)),
    ("ReduceSum", np.uint32, (0, 2**31 - 1), (0, 2**31)),
    ("CumSum", np.int32, (-(2**30), 2**30 - 1), (0, 2**30)),
    ("MatMul", np.int32, (0, 2**31 // 5), (0, 2**31 // 5 + 1)),
    ("Cast", np.float32, (-0.5, 65535.5), (0, 65536)),
    ("Cast", np.int32, (0, 65535), (-1, 65535)),
]


@pytest.mark.parametrize(("op", "dtype", "safe", "unsafe"), REGIONS)
def test_a_region_is_proved_up_to_the_end_of_the_type_and_refuted_past_it(op, dtype, safe, unsafe):
    x = Fed(np.zeros((1, 2), dtype))
    unary = {"Cast": single_node("Cast", x, to=code(np.uint16)), "Pow": single_node("Pow", x, dtype(3))}
    model = unary[op][0] if op in unary else on_pairs(op, dtype)
    name = model.graph.input[0].name
    proved, refuted = (nnbounds.certify(model, ranges={name: ends}, jobs=1) for ends in (safe, unsafe))
    assert (proved.status, refuted.status) == ("proved", "refuted")
    assert refuted.witness.verdict == "overflow"
    assert nnbounds.check(without_bounds(proved), model=model, jobs=1).status == "proved"
    assert nnbounds.check(refuted, "arb", model=model, jobs=1).status == "proved"


def test_the_range_checker_takes_no_whole_type_for_a_step_that_may_wrap():
    model = on_pairs("Add", np.int32)
    proved = without_bounds(nnbounds.certify(model, ranges={"x": (0, 2**30 - 1)}))
    (proof,) = proved.proofs
    steps = tuple(replace(x, lower=x.lower * 0 - 2.0**31, upper=x.upper * 0 + 2.0**31 - 1) for x in proof.steps)
    loose = replace(proved, proofs=(replace(proof, steps=steps),))
    assert nnbounds.check(loose, model=model).status == "proved"
    assert nnbounds.check(replace(loose, ranges={"x": (0, 2**30)}), model=model).status != "proved"


@pytest.mark.parametrize(("op", "dtype"), [("Mod", np.int32), ("ReduceMin", np.uint64), ("ArgMin", np.int64)])
def test_a_result_that_always_fits_never_overflows_on_a_region(op, dtype):
    certificate = nnbounds.certify(on_pairs(op, dtype), ranges={"x": (1, np.iinfo(dtype).max)})
    assert certificate.status == "proved"


def test_a_sum_of_many_small_integers_overflows():
    model, feeds = single_node("ReduceSum", Fed(np.full((1, 64), 2**25, np.int32)))
    assert nnbounds.certify(model, feeds).inputs[0].verdict == "overflow"


def test_counting_after_a_decision_on_which_members_differ_is_no_fault():
    m = ModelBuilder()
    model = m.finish(m.node("Add", m.node("ArgMax", m.node("Tanh", m.input("x", [1, 2])), axis=1), 1))
    assert nnbounds.certify(model, np.float32([[1, 1]]), profile="portable").inputs[0].verdict == "finite"


def test_positions_counted_from_a_mask_fit_at_every_length():
    """As RoBERTa and OPT number their tokens, and CLIP finds its last one."""
    m = ModelBuilder()
    ids = m.input("input_ids", [1, "length"], np.int64)
    mask = m.node("Cast", m.node("Not", m.node("Equal", ids, 1)), to=6)
    counted = m.node("Add", m.node("Cast", m.node("Mul", m.node("CumSum", mask, np.int64(1)), mask), to=7), 1)
    last = m.node("Add", m.node("ArgMax", m.node("Cast", ids, to=6), axis=1), 1)
    model = m.finish(*(m.node("Gather", np.arange(66, dtype=np.float32), index) for index in (counted, last)))
    certificate = nnbounds.certify(model, ranges={"input_ids": (0, 50000)}, dims={"length": (2, 64)}, jobs=1)
    assert (certificate.status, len(certificate.proofs)) == ("proved", 1)
    assert nnbounds.check(without_bounds(certificate), model=model, jobs=1).status == "proved"
