import numpy as np

from tests.frontend.numpy_meaning import assert_agrees, assert_model_agrees, floats, integers
from tests.onnx_models import ModelBuilder


def test_an_old_hardmax_takes_all_the_later_axes_as_one_row():
    assert_agrees("Hardmax", floats(2, 3, 4), opset=11)
    assert_agrees("Hardmax", floats(2, 3, 4), axis=0, opset=7)


def test_an_old_export_counts_with_non_zero():
    m = ModelBuilder(9)
    ones = m.node("ConstantOfShape", m.node("Shape", m.input("x", ["n"], np.int64)), value=np.int64([1]))
    assert_model_agrees(m.finish(m.node("Add", m.node("NonZero", ones), "x")), {"x": integers(2000).value})
