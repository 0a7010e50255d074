"""The checker's linear bounds hold every member's run, and are as tight as the engine's."""

import numpy as np
import pytest

from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds import LinearBounds
from nnbounds.certificate.claims import Claims
from nnbounds.certificate.splits import SplitTree
from nnbounds.frontend.graph import read_model
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.subject import lowered, with_fixed_integers
from nnbounds.proof.linear.bounds import Bounds
from nnbounds.proof.linear.ends import Ends
from nnbounds.proof.linear.integers import QUICK, WIDE, Integers
from nnbounds.proof.linear.lemmas import LEMMAS
from nnbounds.proof.linear.statements import Script
from nnbounds.proof.linear.trees import Subdivision
from nnbounds.proof.ranges.terms import real
from nnbounds.proof.smt.solver import proves, satisfiable
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.onnx_models import ModelBuilder
from tests.profile_members import hostile_members, real_outputs
from tests.region_models import points_of

COARSE = Integers(20, 8)
"""Its own rounding is so large that any which is not paid for shows."""


def piecewise(seed):
    """Random steps on an input of shape [2, 3], with a box for it. Some boxes are narrower than the rounding."""
    m, random = ModelBuilder(), np.random.default_rng(seed)

    def weight(*shape):
        return random.normal(size=shape).astype(np.float32)

    steps = [
        lambda x, y: m.node("Relu", m.node("Add", m.node("MatMul", x, weight(3, 3)), weight(3))),
        lambda x, y: m.node("Sub", m.node("MatMul", weight(2, 2), x), y),
        lambda x, y: m.node("Min", m.node("Abs", x), m.node("Neg", y)),
        lambda x, y: m.node("Max", x, m.node("Mul", y, weight(3))),
        lambda x, y: m.node("Mul", x, m.node("Add", y, weight(2, 1))),
        lambda x, y: m.node("Div", x, m.node("Add", m.node("Abs", y), 1.5)),
        lambda x, y: m.node("MatMul", m.node("MatMul", x, m.node("Transpose", y)), x),
        lambda x, y: m.node("Add", x, m.node("ReduceMax", y, [1])),
        lambda x, y: m.node("Add", m.node("Floor", x), m.node("ReduceSum", y, [0])),
        lambda x, y: m.node("Where", m.node("Less", x, weight(3)), x, y),
        lambda x, y: m.node("Gather", m.node("Concat", x, weight(2, 1), y, axis=1), [0, 3, 0], axis=1),
    ]
    tensors = [m.input("x", [2, 3])]
    for at in (seed % len(steps), 0, random.integers(len(steps))):
        tensors.append(steps[at](tensors[-1], tensors[random.integers(len(tensors))]))
    program = with_fixed_integers(lowered(read_model(m.finish(tensors[-1])), {"x": (2, 3)}, Claims())[0])
    centre, radius = weight(2, 3), np.abs(weight(2, 3)) * np.float32((1, 0.1, 1e-7)[seed % 3])
    return program, centre - radius, centre + radius


def bounded(program, lower, upper, profile, integers=QUICK, recording=False):
    """Of each output element and its negative."""
    relaxed = Bounds(program, profile, Deadline(), recording).over(
        {"x": Ends(*np.float64([[lower], [upper]]))}, None, None, integers
    )
    (output,) = program.outputs.values()
    return relaxed.forms.above([(output, np.vstack([np.eye(6), -np.eye(6)])[None])])[0], relaxed


@pytest.mark.parametrize("seed", [*range(11), *(pytest.param(x, marks=pytest.mark.slow) for x in range(11, 22))])
def test_no_run_leaves_the_bounds_and_the_engines_are_no_tighter(seed):
    (program, lower, upper), profile = piecewise(seed), (None, PORTABLE, PORTABLE, GPU)[seed % 4]
    (name,) = program.outputs
    found = [bounded(program, lower, upper, profile, own)[0] for own in (QUICK, COARSE, *[WIDE] * (seed < 2))]
    for at, feeds in enumerate(points_of({"x": (lower, upper)}, 12, seed)):
        members = hostile_members(profile, program, feeds, name, 1) if profile and at < 2 else ()
        for outputs in (real_outputs(program, feeds), *(member.run(program, feeds) for member in members)):
            y = np.float64(outputs[name]).ravel()
            assert (np.concatenate([y, -y]) <= np.min(found, 0) + 1e-14).all()
    box = Interval(np.float64(lower).reshape(1, -1), np.float64(upper).reshape(1, -1))
    engine = LinearBounds(program, profile).over(box).above(np.vstack([np.eye(6), -np.eye(6)])).bound[0]
    assert (found[0] <= engine + 1e-5 * (engine[:6] + engine[6:]).max() + 1e-11).all()


@pytest.mark.parametrize(("slope", "weight"), [(1 + 2.0**-20, 1.0), (1.0, 1 + 2.0**-20)])
def test_weights_that_are_cut_short_are_paid_for(slope, weight):
    """The true greatest value is slope × weight, and one of them has more bits than these integers keep."""
    m = ModelBuilder()
    x = m.input("x", [1], np.float64)
    program = lowered(
        read_model(m.finish(m.node("Identity", x) if slope == 1 else m.node("Mul", x, np.float64([slope])))),
        {"x": (1,)},
        Claims(),
    )[0]
    integers = Integers(53, 12 if slope == 1 else 40)
    relaxed = Bounds(program, None, Deadline()).over(
        {"x": Ends(-np.ones((1, 1)), np.ones((1, 1)))}, None, None, integers
    )
    assert relaxed.forms.above([(*program.outputs.values(), np.full((1, 1, 1), weight))]) >= slope * weight


@pytest.mark.parametrize("seed", [0, 3, 6, 7, 10])
def test_z3_finds_the_same_bound_from_the_exported_lines_and_no_false_one(seed):
    program, lower, upper = piecewise(seed)
    bounds, relaxed = bounded(program, lower, upper, PORTABLE, recording=True)
    script, (name,) = Script(relaxed, 0), program.outputs
    first, reached = script.elements(program.outputs[name])[0, 0], real_outputs(program, {"x": lower})[name][0, 0]
    assert not satisfiable(script.text("true", f"(<= {first} {real(bounds[0])})"), Deadline())
    assert satisfiable(script.text("false", f"(< {first} {real(float(reached) - 1e-9)})"), Deadline())


@pytest.mark.slow
def test_z3_proves_the_lemmas():
    assert [lemma.title for lemma in LEMMAS if not proves(lemma, Deadline())] == []


@pytest.mark.parametrize("profile", [None, PORTABLE])
def test_the_leaves_of_any_tree_cover_the_root(profile):
    (program, lower, upper), random = piecewise(0), np.random.default_rng(0)
    open_nodes, parents = [0], []
    for split in range(30):
        parents.append(open_nodes.pop(random.integers(len(open_nodes))))
        open_nodes += [2 * split + 1, 2 * split + 2]
    axes = random.integers(0, 6, 30)
    cuts = np.float32(random.uniform(lower, upper, (30, 2, 3))).reshape(30, 6)[np.arange(30), axes].astype(np.float64)
    tree, root = SplitTree(1, np.array(parents), axes, cuts), Ends(*np.float64([lower, upper]).reshape(2, 1, 6))
    leaves = Subdivision(Bounds(program, profile, Deadline()), program.inputs, root, tree, None).boxes(tree.leaves)["x"]
    for axis, cut in zip(axes, cuts if profile is None else np.float32(cuts), strict=True):
        for value in (cut, np.nextafter(cut, np.float32(9))):
            point = np.float64(np.float32(random.uniform(lower, upper)))
            point.flat[axis] = value
            assert ((leaves.lower <= point) & (point <= leaves.upper)).all((1, 2)).any()


@pytest.mark.parametrize("parents", [[1], [0, 0], [0, 3]])
def test_splits_that_make_no_tree_are_refused(parents):
    with pytest.raises(ValueError, match="exists and is not yet cut"):
        SplitTree(1, np.array(parents), np.zeros(len(parents), int), np.zeros(len(parents)))
