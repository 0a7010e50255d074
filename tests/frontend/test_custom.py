import numpy as np
import pytest
from flint import arb
from onnx import helper

import nnbounds
from nnbounds.frontend import custom
from tests.onnx_models import ModelBuilder

X = np.float32([[-1.5, 0.25, 3]])


@pytest.fixture(autouse=True)
def nothing_stays_registered():
    yield
    custom.CUSTOM.clear()


def model(**attributes):
    m = ModelBuilder()
    proto = m.finish(m.node("Snake", m.input("x", ["batch", 3]), name="y", domain="acme", **attributes))
    proto.opset_import.append(helper.make_opsetid("acme", 1))
    return proto


def snake(ops, x, alpha=1.0):
    return x + ops.sin(alpha * x) ** 2 / alpha


def test_a_body_gives_every_backend_a_derivative_and_a_checker():
    with pytest.raises(nnbounds.ModelError, match=r"acme\.Snake"):
        nnbounds.load(model())
    nnbounds.register_operator("acme", "Snake")(snake)
    loaded, feeds = nnbounds.load(model(alpha=0.5)), {"x": X}
    real, slope = loaded.enclose(feeds)["y"], loaded.gradient(feeds)["x"]
    for at, x in enumerate(map(arb, X[0].tolist())):
        assert abs(x + 2 * (x / 2).sin() ** 2 - real.lower[0, at]) < 1e-12
        assert abs(1 + x.sin() - slope.lower[0, at]) < 1e-12
    assert loaded.run(feeds)["y"].tobytes() == loaded.run(feeds, backend="rational")["y"].tobytes()
    assert (loaded.roundoff(feeds)["y"] <= loaded.roundoff(feeds, profile="portable")["y"]).all()
    assert nnbounds.certify(loaded, ranges={"x": (-9, 9)}, budget=0).status == "proved"
    assert nnbounds.check(nnbounds.certify(loaded, feeds, atol=1e-6), "arb", model=loaded, jobs=1)


def test_a_body_may_round_a_product_and_a_sum_once():
    nnbounds.register_operator("acme", "Snake")(lambda ops, x: ops.fma(x, x, -1))
    loaded, feeds = nnbounds.load(model()), {"x": np.float32([[1 + 2**-13, 2, 3]])}
    assert loaded.run(feeds)["y"].tolist() == [[2**-12 + 2**-26, 3, 8]]
    assert (loaded.roundoff(feeds)["y"] == 0).all()


def test_the_inside_runs_in_the_accumulator():
    nnbounds.register_operator("acme", "Snake")(lambda ops, x: x * 1e5 / 1e5)
    assert nnbounds.certify(model(), X, format="float16").status == "proved"
    assert nnbounds.certify(model(), X, format="float16", accumulate="float16").inputs[0].first_fault == "y"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (lambda ops, x: ops.gamma(x), "no primitive 'gamma'"),
        (lambda ops, x, y: x, "does not fit"),
        (lambda ops, x: x if x > 0 else -x, "use select"),
        (lambda ops, x: 1, "must return one tensor"),
        (lambda ops, x: x @ x, "cannot multiply"),
    ],
)
def test_a_bad_body_is_named_with_its_node(body, named):
    nnbounds.register_operator("acme", "Snake")(body)
    with pytest.raises(nnbounds.ModelError, match=f"'y'.*{named}"):
        nnbounds.load(model()).run({"x": X})


def test_the_standard_operators_cannot_be_replaced():
    with pytest.raises(nnbounds.UsageError):
        nnbounds.register_operator("", "Add")
