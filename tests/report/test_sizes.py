import numpy as np
import onnx
import pytest

import nnbounds

UNIT = "q = Mul(x, x)  s = ReduceSum(q, last)  r = Sqrt(s)  d = Max(r, eps)  y = Div(x, d)"
CONSTANTS = "<int64[1] last = {-1}, float eps = {1e-7}, float big = {4096}>"


def model(body, output="y"):
    signature = f"(float[N,2] x) => (float[N,2] {output})"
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
    cancelling = model("a = Add(x, big)  y = Sub(a, big)")
    certificate = nnbounds.certify(cancelling, np.float32([[4.1, 4.1]]), format="float16", profile="portable")
    assert lines(certificate)[0].startswith("NO FAULT") and "says little" in lines(certificate)[0]


@pytest.mark.parametrize(("output", "shown"), [("logits", True), ("last_hidden_state", False)])
def test_lines_that_tell_nothing_are_dropped(output, shown):
    text = str(nnbounds.certify(model(f"{output} = Mul(x, x)", output), np.float32([[1, 2]])))
    assert ("Argmax" in text, "Headroom" in text) == (shown, False)


def test_a_limit_is_not_set_beside_zero_times_infinity():
    body = "a = Mul(big, big)  z = Sub(x, x)  y = Mul(z, a)"
    text = str(nnbounds.certify(model(body), np.float32([[1, 2]]), format="float16"))
    assert "Real value" in text and ("the largest float16" in text) == ("overflow" in text)
