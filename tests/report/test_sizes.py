import numpy as np
import onnx
import pytest

import nnbounds

UNIT = "q = Mul(x, x)  s = ReduceSum(q, last)  r = Sqrt(s)  d = Max(r, eps)  y = Div(x, d)"
CANCELLING = "a = Add(x, big)  y = Sub(a, big)"
"""In float16, anything from -1 to 2 comes out as 0."""
CONSTANTS = "<int64[1] last = {-1}, float eps = {1e-7}, float big = {4096}>"


def model(body, output="y", width=2):
    signature = f"(float[N,{width}] x) => (float[N,{width}] {output})"
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {signature} {CONSTANTS} {{ {body} }}')


def lines(certificate):
    return str(certificate).splitlines()


def test_ruined_unit_vectors_do_not_stand_under_proved():
    x = np.float32([[3, 4], [6e-5, 8e-5]])  # the squares of the second underflow
    certificate = nnbounds.certify(model(UNIT), x, format="float16")
    wrong = np.float16(8e-5) / np.float16(1e-7)
    assert certificate.status == "proved"
    assert lines(certificate)[0].startswith("LARGE ERROR")
    assert f"for input 1: 'y'[0, 1] is {wrong:.3g}, and 0.8 in the reals" in lines(certificate)[0]
    assert "there 'y' is typically 0.7 in size" in str(certificate)


def test_a_tolerance_that_is_met_stays_proved_and_still_names_the_error():
    headline = lines(nnbounds.certify(model(UNIT), np.float32([[6e-5, 8e-5]]), format="float16", atol=1e4))[0]
    assert headline.startswith("PROVED") and "far off" in headline


def test_a_large_element_may_have_a_large_error():
    x = np.float32([[1e-3, 300.3]])
    assert lines(nnbounds.certify(model("y = Mul(x, big)"), x, format="bfloat16"))[0].endswith("for 1 input")


def test_a_fault_that_ruins_the_outputs_is_not_called_absorbed():
    ruined = str(nnbounds.certify(model(UNIT), np.float32([[300, 400]]), format="float16"))
    assert "absorbed" not in ruined and "finite, but wrong: 'y'[0, 1] is 0, and 0.8 in the reals" in ruined
    harmless = nnbounds.certify(model("q = Mul(x, x)  y = Tanh(q)"), np.float32([[300, 400]]), format="float16")
    assert "absorbed" in str(harmless)


def test_a_profiles_bound_as_large_as_the_outputs_is_no_good_news():
    certificate = nnbounds.certify(model(CANCELLING), np.float32([[4.1, 4.1]]), format="float16", profile="portable")
    assert lines(certificate)[0].startswith("NO FAULT") and "says little" in lines(certificate)[0]


@pytest.mark.parametrize(("output", "shown"), [("logits", True), ("last_hidden_state", False)])
def test_lines_that_tell_nothing_are_dropped(output, shown):
    text = str(nnbounds.certify(model(f"{output} = Mul(x, x)", output), np.float32([[1, 2]])))
    assert ("Argmax" in text, "Headroom" in text) == (shown, False)


def test_a_limit_is_not_set_beside_zero_times_infinity():
    body = "a = Mul(big, big)  z = Sub(x, x)  y = Mul(z, a)"
    text = str(nnbounds.certify(model(body), np.float32([[1, 2]]), format="float16"))
    assert "Real value" in text and ("the largest float16" in text) == ("overflow" in text)


@pytest.mark.parametrize("beside", [[3e4], [-65504], [-1e4] * 5, [-65504, 2048]])
def test_outliers_and_masks_do_not_hide_a_large_error(beside):
    x = np.float32([[0.5, 0.75, 0.25, *beside]])
    certificate = nnbounds.certify(model(CANCELLING, width=x.size), x, format="float16")
    assert lines(certificate)[0].startswith("LARGE ERROR") and "'y'[0, 1] is 0, and 0.75" in lines(certificate)[0]
    assert certificate.diagnosis.sizes[0].typical == 0.5


def test_the_tail_of_a_softmax_may_vanish():
    x = np.float32([[0, -20, -21, -22, -23]])
    certificate = nnbounds.certify(model("y = Softmax(x)", width=5), x, format="float16")
    assert lines(certificate)[0].startswith("PROVED") and certificate.diagnosis.sizes[0].typical == 0.2


def test_outputs_that_are_all_far_below_zero_are_no_masks():
    certificate = nnbounds.certify(model("y = Neg(x)", width=3), np.float32([[2e4, 3e4, 4e4]]))
    assert certificate.diagnosis.sizes[0].typical == 3e4


@pytest.mark.parametrize(("others", "verdict"), [([8, 12, 16], "PROVED"), ([0.5, 0.25], "LARGE ERROR")])
def test_a_scalar_near_zero_is_set_beside_those_of_the_other_inputs(others, verdict):
    x = np.float32([0.5, *others])[:, None]
    assert lines(nnbounds.certify(model(CANCELLING, width=1), x, format="float16"))[0].startswith(verdict)


def test_a_resumed_run_sets_scalars_beside_the_inputs_of_its_journal(tmp_path):
    x = np.float32([[0.5], [8], [12], [16]])
    options = {"format": "float16", "resume": tmp_path / "journal"}
    fresh = nnbounds.certify(model(CANCELLING, width=1), x, **options)
    assert "scalar_sizes" in options["resume"].read_text()
    resumed = nnbounds.certify(model(CANCELLING, width=1), x, **options)
    assert resumed.diagnosis.sizes == fresh.diagnosis.sizes and fresh.diagnosis.sizes[0].typical == 12
