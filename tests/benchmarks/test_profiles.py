import numpy as np
import pytest

from benchmarks.profiles import minilm_layers


@pytest.mark.slow
def test_two_minilm_layers_have_useful_portable_bounds():
    for layer, limit in zip(minilm_layers("portable", 2), (2e-2, 1e-1), strict=True):
        assert layer.bound.shape == (1, 9, 384)
        assert np.median(layer.bound) <= limit
        assert (layer.onnxruntime_error <= layer.bound).all()
