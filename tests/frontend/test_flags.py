"""An If on a fed flag: each input takes its own branch, in every command."""

import gzip
import json

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from nnbounds.frontend.flags import Signature, flags_of
from nnbounds.frontend.graph import read_model

HEADER = '<ir_version: 10, opset_import: ["": 18, "my": 1]>\n'
BRANCHES = """If(chosen) <
    then_branch = t () => (float[1, 2] a) { [grow] a = Exp(x) }, else_branch = e () => (float[1, 2] b) { b = Neg(x) }
>"""
X = np.float32([[20, 1]])


def branching(flag="bool[1]", condition="chosen = Identity(flag)", body=BRANCHES, more=""):
    text = f"g (float[1, 2] x, {flag} flag) => (float[1, 2] y) {{ {condition} y = {body} }}"
    return onnx.parser.parse_model(HEADER + text + more)


def inputs(*flags, x=X):
    return [{"x": x, "flag": np.array([flag])} for flag in flags]


def verdicts(certificate):
    return [result.verdict for result in certificate.inputs]


def test_one_model_runs_both_branches():
    model = nnbounds.load(branching())
    for feeds in inputs(False, True, False):
        np.testing.assert_allclose(model.run(feeds)["y"], np.exp(X) if feeds["flag"] else -X, rtol=1e-6)


@pytest.mark.parametrize("checker", ["arb", "z3"])
@pytest.mark.slow
def test_inputs_of_one_array_take_different_branches_and_only_the_taken_one_can_fault(checker):
    model, arrays = branching(), {"x": X.repeat(4, 0), "flag": np.array([False, True, True, False])}
    certificate = nnbounds.certify(model, arrays, format="float16")
    assert verdicts(certificate) == ["finite", "overflow", "overflow", "finite"]
    assert certificate.inputs[1].first_fault == "grow"
    assert nnbounds.check(certificate, checker, model=model, inputs=arrays).status == "proved"


def test_the_checker_rejects_the_other_branchs_result(tmp_path):
    model, given = branching(), inputs(False, True)
    nnbounds.certify(model, given).save(tmp_path / "c.json")
    data = json.loads((tmp_path / "c.json").read_text())
    data["inputs"][1] = data["inputs"][0] | {"index": 1}
    data["max_error"] = data["inputs"][0]["max_error"]
    (tmp_path / "c.json").write_text(json.dumps(data))
    assert nnbounds.check(tmp_path / "c.json", model=model, inputs=given).status == "refuted"


def test_a_reference_need_not_have_the_branch():
    model, reference, given = branching(), branching(body="Neg(x)"), inputs(False, True, x=X / 20)
    for own, other in ((model, reference), (reference, model)):
        certificate = nnbounds.certify(own, given, reference=other)
        assert [result.max_error > 1 for result in certificate.inputs] == [False, True]
        assert nnbounds.check(certificate, model=own, inputs=given, reference=other).status == "proved"


def test_a_flag_may_be_an_integer_and_pass_through_a_function():
    function = f'<domain: "my", opset_import: ["": 18]> f(x, chosen) => (y) {{ y = {BRANCHES} }}'
    model = branching("int64[1]", "two = Constant<value_int = 2>() big = Greater(flag, two)", "my.f(x, big)", function)
    assert flags_of(read_model(model)) == {"flag"}
    assert verdicts(nnbounds.certify(model, inputs(2, 3, 0), format="float16")) == ["finite", "overflow", "finite"]


def test_a_condition_that_overflows_is_refused():
    model = branching("int8[1]", "square = Mul(flag, flag) chosen = Less(square, flag)")
    with pytest.raises(nnbounds.ModelError, match="an integer overflows in the condition"):
        nnbounds.certify(model, inputs(12))


@pytest.mark.parametrize(("flag", "step"), [("float[1]", "Identity"), ("int64[3]", "ReduceMax")])
def test_a_condition_on_data_is_refused_with_a_next_step(flag, step):
    with pytest.raises(nnbounds.ModelError, match=r"reads the input 'flag'.*choose with Where"):
        nnbounds.load(branching(flag, f"one = {step}(flag) chosen = Cast<to = 9>(one)"))


@pytest.mark.slow
def test_a_region_takes_one_value_of_a_flag():
    model, box = branching(), {"x": (0, 100)}
    for flag, status in ((0, "proved"), (1, "refuted")):
        certificate = nnbounds.certify(model, ranges=box | {"flag": flag}, budget=0.2)
        assert certificate.status == status
        assert nnbounds.check(certificate, model=model).status != "refuted"  # a bound by subdivision may stay open
    with pytest.raises(nnbounds.ModelError, match="reads the input 'flag': give that one value at a time"):
        nnbounds.certify(model, ranges=box | {"flag": (0, 1)})


@pytest.mark.slow
def test_fix_repairs_the_branch_that_overflows(tmp_path):
    given = inputs(False, True)
    nnbounds.fix(branching(), given, output=tmp_path / "fixed.onnx", format="float16")
    assert verdicts(nnbounds.certify(tmp_path / "fixed.onnx", given)) == ["finite", "finite"]


def test_compare_judges_each_branch():
    assert nnbounds.compare(branching(), inputs(False, True), runtime="onnxruntime").status == "proved"


def test_inspect_takes_a_flags_value(tmp_path, capsys):
    onnx.save(branching(), tmp_path / "m.onnx")
    assert main(["inspect", str(tmp_path / "m.onnx")]) == 2
    assert "the value of 'flag'" in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / "m.onnx"), "--dim", "flag=1"]) == 0
    assert "exp" in capsys.readouterr().out


def test_a_value_that_no_choice_reads_does_not_make_another_program():
    graph, shapes = read_model(branching(body="Neg(x)")), {"x": (1, 2), "flag": (1,)}
    zero, one = (Signature(shapes, {"flag": value}) for value in (0, 1))
    assert zero != one
    assert zero.read_by(graph) == one.read_by(graph)


@pytest.mark.slow
def test_a_gzipped_model_is_the_same_model_in_every_command(tmp_path):
    path, given = tmp_path / "m.onnx.gz", inputs(False, True)
    path.write_bytes(gzip.compress(branching().SerializeToString()))
    certificate = nnbounds.certify(path, given)
    assert certificate.inputs == nnbounds.certify(branching(), given).inputs
    assert nnbounds.check(certificate, inputs=given).status == "proved"
    assert nnbounds.compare(path, given, runtime="onnxruntime").status == "proved"
    nnbounds.fix(path, given, output=tmp_path / "fixed.onnx", format="float16")
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(nnbounds.ModelError, match="gzip, but is truncated or damaged"):
        nnbounds.load(path)
