import numpy as np
import onnx
import pytest

from tests.frontend.numpy_meaning import (
    arithmetic_steps,
    assert_agrees,
    assert_refused,
    floats,
    integers,
    run,
)
from tests.onnx_models import Fed, single_node


@pytest.mark.parametrize("left", [(4,), (3, 4), (1, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("right", [(4,), (4, 5), (4, 1), (6, 4, 5)])
def test_matmul_follows_numpy(left, right):
    assert_agrees("MatMul", floats(*left), floats(*right))


def test_matmul_of_integers():
    assert_agrees("MatMul", integers(2, 3), integers(3, 2))


@pytest.mark.parametrize("shapes", [((2, 3), (4, 2)), ((3,), (4,)), ((), (1, 1)), ((2, 1), (3, 2))])
def test_matmul_needs_equal_inner_sizes(shapes):
    assert_refused("cannot multiply", "MatMul", floats(*shapes[0]), floats(*shapes[1]))


@pytest.mark.parametrize("bias", [None, floats(), floats(5), floats(3, 1), floats(3, 5)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0)])
def test_gemm(bias, trans_a, trans_b):
    x, y = floats(4, 3) if trans_a else floats(3, 4), floats(5, 4) if trans_b else floats(4, 5)
    assert_agrees("Gemm", x, y, bias, alpha=0.3, beta=-2.0, transA=trans_a, transB=trans_b)


def test_gemm_rounds_to_its_format_only_after_the_bias():
    operands = Fed(np.float16([[1, 1]])), np.float16([[2048], [1]]), np.float16([-2048])
    assert arithmetic_steps("Gemm", *operands) == ["gemm"]
    assert run(*single_node("Gemm", *operands))[0] == 1


def test_gemm_does_not_read_a_bias_with_zero_beta():
    assert_agrees("Gemm", floats(3, 4), floats(4, 1), np.float32([np.nan]), beta=0.0)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx package has no opset 29")
@pytest.mark.parametrize("shape", [(4,), (2, 3, 4)])
def test_gemm_takes_other_ranks_from_opset_29(shape):
    x, y, bias = floats(*shape), floats(4, 5), floats(5)
    (result,) = run(*single_node("Gemm", x, y, bias, opset=29))
    np.testing.assert_allclose(result, x.value @ y.value + bias.value, atol=1e-5, strict=True)
    assert_refused("must be a matrix", "Gemm", x, y, bias, opset=28)


def test_the_bias_of_gemm_may_not_stretch_the_product():
    assert_refused("cannot broadcast", "Gemm", floats(1, 4), floats(4, 5), floats(3, 5))


def test_gemm_does_not_truncate_its_scale_for_integers():
    assert_refused("fractional", "Gemm", integers(2, 2), integers(2, 2), alpha=0.5)
