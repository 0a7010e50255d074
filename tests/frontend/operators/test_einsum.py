import numpy as np
import pytest

from tests.frontend.numpy_meaning import assert_refused, floats, integers, run
from tests.onnx_models import single_node


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqhd,hdo->obq", [(2, 3, 4, 5), (4, 5, 6)]),
        ("i , j -> ij", [(2,), (3,)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,ij->j", [(2, 3)] * 3),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("bA", [(2, 3)]),
        ("ab,c->", [(2, 3), (4,)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    operands = [integers(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    (result,) = run(*single_node("Einsum", *operands, equation=equation))
    np.testing.assert_array_equal(result, np.einsum(equation, *(x.value for x in operands)), strict=True)


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "i->i", "ij->k", "ij->ii", "ii", "i1", "i..j"])
def test_an_equation_that_does_not_fit_is_refused(equation):
    assert_refused("equation|fit the ranks|label", "Einsum", floats(2, 3), equation=equation)
