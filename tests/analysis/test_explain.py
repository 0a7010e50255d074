import csv
import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import nnbounds
from nnbounds.cli.main import main
from tests.example_files import MODEL
from tests.onnx_models import ModelBuilder

WIDTH = 16
INPUTS = {"x": np.random.default_rng(1).normal(size=(4, 6, WIDTH)).astype(np.float32)}


def layers(change=lambda layer, weight: weight, activation="Tanh", prefix=""):
    rng, m = np.random.default_rng(0), ModelBuilder()
    x = m.input("x", [6, WIDTH])
    for layer in range(3):
        weight = change(layer, rng.normal(size=(WIDTH, WIDTH)).astype(np.float32) / 4)
        product = m.node("MatMul", x, m.weight(weight, f"w{layer}"), name=f"/layer.{layer}/dense/MatMul")
        active = m.node(activation, product, name=f"/layer.{layer}/{activation}")
        x = m.node("Add", x, active, name=f"/layer.{layer}/Add")
    model = m.finish(x)
    inner = {name for node in model.graph.node for name in node.output} - {model.graph.output[0].name}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [prefix + name if name in inner else name for name in names]
    return model


def transposing(which):
    return lambda layer, weight: weight.T.copy() if layer == which else weight


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("format", [None, "float16"])
def test_a_transposed_weight_is_named_first(which, format):
    certificate = nnbounds.certify(layers(transposing(which)), INPUTS, reference=layers(), format=format, explain=True)
    first, *others = certificate.diagnosis.departures
    assert first.node == f"/layer.{which}/dense/MatMul" and first.change > 1
    assert all(abs(one.share) < 1e-2 and one.change < 1e-2 for one in others)
    assert certificate.diagnosis.layers[0].module == f"layer.{which}"
    assert certificate.diagnosis.modules[0].module == f"layer.{which}.dense"
    assert certificate.diagnosis.explained_input == max(certificate.inputs, key=lambda r: r.max_error).index
    assert str(certificate).index("Unexplained") < str(certificate).index(first.node, str(certificate).index("Error"))


def test_shares_are_those_of_changing_one_layer_at_a_time():
    noise = np.random.default_rng(2).normal(size=(3, WIDTH, WIDTH)).astype(np.float32)
    feeds, sizes = {"x": INPUTS["x"][0]}, (0.002, 0.008, 0.004)

    def changed(*which):
        return layers(lambda layer, weight: weight + sizes[layer] * noise[layer] if layer in which else weight)

    def moved(*which):
        (after,), (before,) = (nnbounds.load(model).run(feeds).values() for model in (changed(*which), layers()))
        return (after - before).ravel()

    diagnosis = nnbounds.certify(changed(0, 1, 2), [feeds], reference=layers(), explain=True).diagnosis
    whole = moved(0, 1, 2)
    expected = {f"layer.{layer}": moved(layer) @ whole / (whole @ whole) for layer in range(3)}
    assert {one.module: one.share for one in diagnosis.layers} == pytest.approx(expected, abs=0.01)
    assert abs(diagnosis.unexplained) < 1e-3


def test_a_report_with_a_reference_blames_the_changed_node_unasked(tmp_path):
    paths = [tmp_path / f"report.{suffix}" for suffix in ("md", "csv", "html")]
    certificate = nnbounds.certify(layers(transposing(1)), INPUTS, reference=layers(), report=paths)
    assert "departures" not in certificate.to_json()["diagnosis"]
    for path in (paths[0], paths[2]):
        after = path.read_text("utf-8").partition("Unexplained")[2]
        assert after.partition("Node or weight")[2].partition("/layer.")[2].startswith("1/dense/MatMul")
    table = list(csv.DictReader(paths[1].read_text("utf-8").splitlines()))
    assert next(row["node"] for row in table if float(row["max_error"]) > 1e-3) == "/layer.1/dense/MatMul"
    assert float(table[-1]["max_error"]) == pytest.approx(certificate.max_error, rel=0.02)


def test_the_rational_backend_explains_and_reports_too(tmp_path):
    report = tmp_path / "report.md"
    model, inputs = layers(transposing(1), "Relu"), {"x": INPUTS["x"][:1]}
    nnbounds.certify(
        model, inputs, reference=layers(activation="Relu"), backend="rational", explain=True, report=report
    )
    assert "% at /layer.1/dense/MatMul" in report.read_text("utf-8")


def test_with_no_inner_tensor_in_common_all_enters_at_the_output(tmp_path):
    model, report = layers(transposing(0), prefix="other"), tmp_path / "report.csv"
    diagnosis = nnbounds.certify(model, INPUTS, reference=layers(), explain=True, report=report).diagnosis
    assert [(one.node, one.share) for one in diagnosis.departures] == [("/layer.2/Add", pytest.approx(1))]
    table = list(csv.DictReader(report.read_text("utf-8").splitlines()))
    assert [bool(row["max_error"]) for row in table] == [True, *[False] * 8, True]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": x} for x in INPUTS["x"])

    def get_next(self):
        return next(self.feeds, None)


def with_outlier(layer, weight):
    """One large weight makes the grid of layer 1 coarse."""
    if layer == 1:
        weight[0, 0] = -12
    return weight


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_onnxruntimes_quantisers_are_followed_to_the_layer_that_hurts(kind, tmp_path):
    original, quantised = tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    onnx.save(layers(with_outlier, "Relu"), original)
    if kind == "dynamic":
        quantization.quantize_dynamic(original, quantised)
    else:
        quantization.quantize_static(original, quantised, Calibration())
    report = tmp_path / "report.html"
    diagnosis = nnbounds.certify(quantised, INPUTS, reference=original, explain=True, report=report).diagnosis
    assert diagnosis.layers[0].module == "layer.1" and abs(diagnosis.unexplained) < 0.1
    assert all(one.share > -0.2 for one in diagnosis.departures)
    assert {one.node for one in diagnosis.departures} <= {"x", *(node.name for node in onnx.load(original).graph.node)}
    assert "x" in {one.tensor for one in diagnosis.quantised} and "Quantised tensors" in report.read_text("utf-8")


def on_a_grid():
    m = ModelBuilder()
    scale, zero = m.weight(np.float32(0.5), "scale"), m.weight(np.array(0, np.int8), "zero")
    steps = m.node("QuantizeLinear", m.input("x", [4]), scale, zero, name="in")
    return m.finish(m.node("DequantizeLinear", steps, scale, zero, name="out"))


def test_clipped_and_zeroed_elements_are_counted_over_all_inputs():
    x = np.array([[0, 0.25, -0.1, 0.26], [63.5, -64, 64, 0.2]], np.float32)
    certificate = nnbounds.certify(on_a_grid(), {"x": x}, explain=True)
    (tensor,) = certificate.diagnosis.quantised
    assert (tensor.node, tensor.tensor, tensor.clipped, tensor.rounded_to_zero) == ("in", "x", 1 / 8, 3 / 8)
    assert "12.5% of x" in str(certificate) and "37.5% of x" in str(certificate)
    first = certificate.diagnosis.departures[0]
    assert (first.node, first.share) == ("in", pytest.approx(1))


def test_clipping_is_a_departure_from_the_reference():
    m = ModelBuilder()
    reference, model = m.finish(m.node("Abs", m.input("x", [4]), name="abs")), on_a_grid()
    reference.graph.node[0].output[0] = reference.graph.output[0].name = model.graph.output[0].name
    x = np.array([[1, 2, 3, 100]], np.float32)
    (only,) = nnbounds.certify(model, {"x": x}, reference=reference, explain=True).diagnosis.departures
    assert (only.share, only.change) == pytest.approx((1, 36.5 / np.linalg.norm(x)))


def test_a_changed_decision_is_unexplained_and_the_most_changed_node_is_named():
    def stepped(weight):
        m = ModelBuilder()
        product = m.node("Mul", m.input("x", [6, WIDTH]), m.weight([weight], "w"), name="scaling")
        return m.finish(m.node("Floor", product))

    certificate = nnbounds.certify(stepped(3.0), INPUTS, reference=stepped(2.0), explain=True)
    assert certificate.diagnosis.unexplained == 1 and certificate.diagnosis.departures[0].node == "scaling"
    assert any("Most changed" in row and "scaling" in row for row in str(certificate).splitlines())


@pytest.mark.parametrize(("second", "unexplained"), [(1.0001, 1), (2, 0)])
def test_an_integer_output_that_differs_is_unexplained(second, unexplained):
    m = ModelBuilder()
    model = m.finish(m.node("ArgMax", m.input("x", [2])))
    certificate = nnbounds.certify(model, {"x": np.array([[1, second]], np.float32)}, format="float16", explain=True)
    assert certificate.diagnosis.unexplained == unexplained


def test_outputs_that_are_not_finite_leave_everything_unexplained():
    certificate = nnbounds.certify(layers(), {"x": INPUTS["x"] * 1e6}, format="float16", explain=True)
    assert certificate.diagnosis.departures == () and "everything" in str(certificate)


def test_a_region_has_nothing_to_explain():
    with pytest.raises(nnbounds.UsageError, match="--explain does not go with a region"):
        nnbounds.certify(layers(), ranges={"x": (0, 1)}, explain=True)


@pytest.mark.parametrize("flags", [["--format", "float16"], ["--format", "float64"], ["--profile", "portable"]])
def test_the_command_explains_round_off_in_a_certificate_that_opens(flags, tmp_path, capsys):
    np.savez(tmp_path / "in.npz", tokens=np.array([[[3, 41]], [[17, 5]]]))
    path = tmp_path / "c.json"
    assert main(["certify", str(MODEL), str(tmp_path / "in.npz"), "--explain", "--json", "-o", str(path), *flags]) == 0
    diagnosis = json.loads(capsys.readouterr().out)["diagnosis"]
    sizes = [abs(one["share"]) for one in diagnosis["departures"]]
    assert sizes == sorted(sizes, reverse=True) and abs(diagnosis["unexplained"]) < 0.02
    assert nnbounds.Certificate.load(path).to_json()["diagnosis"] == diagnosis
