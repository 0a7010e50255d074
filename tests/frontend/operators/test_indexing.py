import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats
from tests.onnx_models import Fed, single_node


@pytest.mark.parametrize("given", [Fed, np.array])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_agree_with_onnxruntime_at_stored_and_fed_indices(given, reduction):
    assert_agrees("ScatterND", floats(3, 4, 2), given([[0, 1], [2, -1], [0, 1]]), floats(3, 2), reduction=reduction)
    indices = given([[3, -1], [0, 2]])
    assert_agrees("ScatterElements", floats(3, 4), indices, floats(2, 2), axis=1, reduction=reduction)


def test_a_large_scatter_at_stored_indices_is_not_quadratic():
    order = np.random.default_rng(0).permutation(100_000)
    assert_agrees("ScatterND", floats(100_000), order[:, None], floats(100_000, seed=1))


@pytest.mark.parametrize(("op", "indices"), [("GatherND", [[0, 4]]), ("GatherElements", [[3]])])
def test_an_index_cannot_reach_into_the_next_row(op, indices):
    assert_refused("out of range", op, floats(3, 4), indices)
    model, feeds = single_node(op, floats(3, 4), Fed(indices))
    with pytest.raises(nnbounds.InputError, match="out of range"):
        nnbounds.load(model).run(feeds)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_a_negative_pad_removes_entries(mode):
    assert_agrees("Pad", floats(4, 6), [1, -2, -1, 2], mode=mode)
