import json
import re
from fractions import Fraction

import numpy as np
import onnx
import pytest

import nnbounds
from benchmarks.fpbench import PROBLEMS, model_of
from nnbounds.certificate.region import RegionCertificate
from nnbounds.cli.main import main
from nnbounds.engine.prepared import Workspace
from nnbounds.frontend.graph import read_model
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests.onnx_models import ModelBuilder
from tests.profile_members import hostile_members, real_outputs
from tests.region_models import TOKENS, attention, points_of, random_model


def single(op, *operands, shape=(1,), dtype=np.float32):
    m = ModelBuilder()
    return m.finish(m.node(op, m.input("x", shape, dtype), *operands, name="it"))


@pytest.mark.parametrize(("format", "profile"), [(None, "pinned"), ("fp16", "pinned"), ("fp16", "portable")])
def test_no_point_of_a_random_model_exceeds_its_bound(format, profile):
    bounded = 0
    for seed in range(16):
        proto, ranges = random_model(seed)
        model = nnbounds.load(proto)
        bound = nnbounds.certify(model, ranges=ranges, format=format, profile=profile, budget=0.01).max_error
        if bound is None:
            continue
        bounded += 1
        points = points_of(ranges, 8)
        # The stored bounds of single inputs have slack, so these are compared as enclosures.
        for feeds in points[:3]:
            ((name, real),) = model.enclose(feeds).items()
            computed = model.run(feeds, format)[name].astype(np.float64)
            assert np.maximum(computed - real.upper, real.lower - computed).max() <= bound
        if profile == "portable":
            arithmetic = Arithmetic.named(format, None, None, "cast")
            program = Workspace(read_model(proto)).prepare({"x": (2, 3)}, arithmetic).program
            truth = real_outputs(program, points[3])[name]
            for member in hostile_members(PORTABLE, program, points[3], name, 1):
                assert np.abs(member.run(program, points[3])[name] - truth).max() <= bound
    assert bounded > 5


@pytest.mark.parametrize("name", PROBLEMS)
def test_fpbench_bounds_hold_in_rationals(name):
    problem = PROBLEMS[name]
    bound = nnbounds.certify(model_of(problem), ranges=problem.ranges, budget=0.05).max_error
    box = {x: tuple(np.array(end, np.float64) for end in ends) for x, ends in problem.ranges.items()}
    steps = compile(problem.steps, name, "exec")
    exact_steps = compile(re.sub(r"(?<![\w.])(\d[\d.]*(?:e-?\d+)?)", r"F(\1)", problem.steps), name, "exec")
    worst = 0
    for point in points_of(box, 100):
        floats, exact = {x: float(v) for x, v in point.items()}, {x: Fraction(float(v)) for x, v in point.items()}
        exec(steps, floats)
        exec(exact_steps, {"F": Fraction}, exact)
        worst = max(worst, abs(Fraction(floats["y"]) - exact["y"]))
    assert 0 < worst <= bound


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_fpbench_bounds_are_under_the_best_published(name):
    problem = PROBLEMS[name]
    assert nnbounds.certify(model_of(problem), ranges=problem.ranges, budget=15).max_error <= min(problem.published)


def test_one_proof_covers_every_length():
    certificate = nnbounds.certify(attention(), ranges=TOKENS, dims={"length": (1, 300)}, profile="portable")
    assert (certificate.status, len(certificate.proofs), certificate.max_error) == ("proved", 1, None)
    assert all(tensor.headroom >= 1 for tensor in certificate.tensors if tensor.name in ("scores", "context"))


def test_a_fault_at_one_short_length_is_found():
    m = ModelBuilder()
    x = m.input("x", [1, "n"])
    size = m.node("Cast", m.node("Sub", m.node("Shape", x, start=1), 3), to=onnx.TensorProto.FLOAT)
    certificate = nnbounds.certify(m.finish(m.node("Div", x, size)), ranges={"x": (1, 2)}, dims={"n": (1, 9)})
    assert certificate.status == "refuted"
    assert certificate.witness.feeds["x"].shape == (1, 3)


def test_a_small_region_gets_the_bound_of_its_worst_input():
    ranges = {"ids": (0, 5), "mask": 1}
    certificate = nnbounds.certify(attention(), ranges=ranges, dims={"length": 2})
    feeds = [{"ids": [[a, b]], "mask": [[1, 1]]} for a in range(6) for b in range(6)]
    assert certificate.enumerated == 36
    assert certificate.max_error == nnbounds.certify(attention(), feeds).max_error


def test_the_gradient_finds_the_one_corner_that_overflows():
    m, signs = ModelBuilder(), np.random.default_rng(0).choice([-1, 1], (200, 1)).astype(np.float32)
    model = m.finish(m.node("Exp", m.node("MatMul", m.input("x", [1, 200]), signs), name="it"))
    certificate = nnbounds.certify(model, ranges={"x": (-0.445, 0.445)}, budget=60)
    assert certificate.reason == "overflow at 'it'"
    assert nnbounds.certify(model, ranges={"x": (-0.44, 0.44)}, budget=0).status == "proved"


def test_without_a_witness_the_answer_is_unknown_and_names_the_node():
    m = ModelBuilder()
    x = m.input("x", [1])
    model = m.finish(m.node("Sqrt", m.node("Sub", m.node("Abs", x), x), name="root"))
    certificate = nnbounds.certify(model, ranges={"x": (-1, 1)}, budget=0.05)
    assert (certificate.status, certificate.witness) == ("unknown", None)
    assert "'root'" in certificate.reason and "[-1, 2]" in certificate.reason


def test_the_pinned_run_is_no_witness_for_a_profile_that_does_not_hold_it():
    model = single("ReduceSum", shape=(64,))
    options = {"ranges": {"x": (0, 1e38)}, "budget": 0}
    assert nnbounds.certify(model, profile="portable", **options).status == "refuted"
    assert nnbounds.certify(model, profile=Profile("shallow", sum_depth=8), **options).status == "unknown"


@pytest.mark.parametrize(
    ("tolerance", "status"), [({"atol": 1e-6}, "proved"), ({"rtol": 1e-7}, "proved"), ({"atol": 1e-9}, "refuted")]
)
def test_a_tolerance_is_proved_or_refuted(tolerance, status):
    assert nnbounds.certify(single("Div", 3.0), ranges={"x": (1, 20)}, **tolerance).status == status


def test_a_decision_that_a_rounding_may_change_has_no_bound():
    m = ModelBuilder()
    model = m.finish(m.node("Floor", m.node("Mul", m.input("x", [1]), 0.7)))
    assert nnbounds.certify(model, ranges={"x": (9, 11)}, budget=0.02).max_error is None
    assert nnbounds.certify(model, ranges={"x": (9, 9.5)}).max_error == 0


def test_tokens_beyond_the_table_are_an_error():
    with pytest.raises(nnbounds.NNBoundsError, match="out of range"):
        nnbounds.certify(attention(), ranges=TOKENS | {"ids": (0, 20)}, dims={"length": 9})


def test_the_command_saves_a_witness_that_replays(tmp_path, capsys):
    model, cert = str(tmp_path / "m.onnx"), str(tmp_path / "m.cert.json")
    onnx.save(attention(mask="infinite"), model)
    region = ["--range", "ids=0:19", "--range", "mask=0:1", "--dim", "length=1:40"]
    assert main(["certify", model, *region, "-o", cert, "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert "inputs" not in printed
    assert printed["witness"] == RegionCertificate.load(cert).witness.to_json()
    assert main(["certify", model, str(tmp_path / "m.witness.npz"), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["inputs"][0]["first_fault"] == printed["witness"]["first_fault"]
    assert main(["certify", model, *region[:2], "--range", "mask=1", *region[4:]]) == 0
    assert "every input of the region" in capsys.readouterr().out
    assert main(["certify", model, "--range", "ids=0:1:2"]) == 2


@pytest.mark.slow
def test_minilm_in_float16_has_no_fault_for_any_tokens():
    """benchmarks/regions.py takes every length up to 512, and has Z3 check it."""
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ranges = {"input_ids": (0, 30521), "attention_mask": 1, "token_type_ids": (0, 1)}
    options = {"format": "float16", "constants": "clamp", "keep_float32": "LayerNorm"}
    certificate = nnbounds.certify(path, ranges=ranges, dims={"sequence_length": 16}, profile="portable", **options)
    assert certificate.status == "proved"


def test_a_product_with_no_elements_has_no_error():
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.input("x", [2, 3]), m.input("y", [3, 0])))
    certificate = nnbounds.certify(model, ranges={"x": (0, 1), "y": (0, 1)}, format="float16", budget=0)
    assert (certificate.status, certificate.max_error) == ("proved", 0)


def test_names_stay_text_in_a_notebook():
    m = ModelBuilder()
    model = m.finish(m.node("Neg", m.input("<b>$x$", [1])))
    page = nnbounds.certify(model, ranges={"<b>$x$": (0, 1)}, budget=0)._repr_html_()
    assert "&lt;b&gt;$x$" in page and "mathjax_ignore" in page
