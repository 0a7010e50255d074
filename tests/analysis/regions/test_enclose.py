"""`model.ranges`, and the command of that name."""

import itertools
import json

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from tests.onnx_models import ModelBuilder
from tests.region_models import attention, points_of

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.normal(size=shape).astype(np.float32) / 4 for shape in ((12, 16), (16, 16), (16, 3))]


def network():
    m = ModelBuilder()
    x = m.input("x", ["batch", 12])
    for layer, weight in enumerate(WEIGHTS[:-1]):
        x = m.node("Relu", m.node("MatMul", x, weight), name=f"hidden{layer}")
    return m.finish(m.node("MatMul", x, WEIGHTS[-1], name="y"))


def plain_intervals(lower, upper, weights):
    for weight in weights:
        middle, radius = (lower + upper) / 2 @ weight, (upper - lower) / 2 @ np.abs(weight)
        ends = middle - radius, middle + radius
        lower, upper = (np.maximum(end, 0) for end in ends)
    return ends


@pytest.mark.parametrize("profile", ["pinned", "portable", "real"])
def test_ranges_hold_every_point_and_are_inside_plain_intervals(profile):
    model, centre = nnbounds.load(network()), RANDOM.normal(size=(1, 12)).astype(np.float32)
    box = centre - np.float32(0.1), centre + np.float32(0.1)
    found = model.ranges({"x": box}, profile=profile)["y"]
    lower, upper = plain_intervals(*box, WEIGHTS)
    assert np.all((lower < found.lower) & (found.upper < upper) & (found.upper - found.lower < 0.6 * (upper - lower)))
    points = {"x": np.concatenate([feeds["x"] for feeds in points_of({"x": box}, 200)])}
    values = model.enclose(points)["y"].lower if profile == "real" else model.run(points)["y"]
    assert np.all((found.lower <= values) & (values <= found.upper))
    assert not found.tight


def test_an_enumerated_region_has_its_exact_ends():
    model, ranges = nnbounds.load(attention()), {"ids": (2, 5), "mask": 1}
    ids = np.array(list(itertools.product(range(2, 6), repeat=2)))
    feeds = {"ids": ids, "mask": np.ones_like(ids)}
    pinned, real, portable = (
        model.ranges(ranges, {"length": 2}, ["context"], profile)["context"]
        for profile in ("pinned", "real", "portable")
    )
    values, exact = model.run(feeds)["context"], model.enclose(feeds)["context"]
    assert np.array_equal(pinned.lower[0], values.min(0)) and np.array_equal(pinned.upper[0], values.max(0))
    assert np.allclose(real.lower[0], exact.lower.min(0), 0, 1e-10) and np.all(real.upper[0] >= exact.lower.max(0))
    assert (pinned.tight, real.tight, portable.tight) == (True, True, False)
    assert np.all(
        (portable.lower < pinned.lower) & (pinned.upper < portable.upper) & (portable.upper < pinned.upper + 0.1)
    )


def test_a_range_may_be_put_on_an_inner_tensor():
    found = nnbounds.load(network()).ranges({"hidden1": (0, 1)}, profile="real")["y"]
    assert np.allclose(found.upper, np.maximum(WEIGHTS[-1], 0).sum(0))
    assert np.allclose(found.lower, np.minimum(WEIGHTS[-1], 0).sum(0))


def test_an_input_that_is_still_read_behind_an_inner_range_needs_its_own():
    with pytest.raises(nnbounds.InputError, match="'ids' has no range"):
        nnbounds.load(attention()).ranges({"softmax": (0, 1)}, {"length": 2})


def test_a_norm_keeps_its_ball_where_linear_bounds_say_nothing():
    m = ModelBuilder()
    model = m.finish(m.node("LayerNormalization", m.input("x", [1, 16]), np.ones(16, np.float32), name="y"))
    for profile in ("portable", "real"):
        assert 15**0.5 < nnbounds.load(model).ranges({"x": (-1e6, 1e6)}, profile=profile)["y"].upper.max() < 4.001


def test_a_possible_fault_leaves_earlier_tensors_their_ranges(tmp_path, capsys):
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Log", m.node("Neg", m.input("x", [2]), name="a"), name="y")), tmp_path / "m.onnx")
    command = ["ranges", str(tmp_path / "m.onnx"), "--range", "x=-1:2", "--tensor", "a"]
    assert main([*command, "--tensor", "y", "--json"]) == 3
    a, y = json.loads(capsys.readouterr().out)["tensors"]
    assert (a["lower"], a["upper"], y["upper"]) == ([-2, -2], [1, 1], [None, None])
    assert main([*command, "-o", str(tmp_path / "out.npz")]) == 0
    assert "-2 to 1" in capsys.readouterr().out
    assert np.load(tmp_path / "out.npz")["a/upper"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"batch": (1, 2)}}, "needs one shape"),
        ({"tensors": ["nothing"]}, "no tensor 'nothing'"),
        ({"profile": "real", "format": "float16"}, "has no formats"),
        ({"budget": -1}, "budget must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(nnbounds.UsageError, match=message):
        nnbounds.load(network()).ranges({"x": (0, 1)}, **options)
