from fractions import Fraction

import flint
import ml_dtypes
import numpy as np
import pytest

import nnbounds
from tests.onnx_models import Fed, single_node

SMALL = [0, 1e-30, 1e-10, 3e-5, 0.01, 0.4, 0.75, 0.999]
LARGE = [1, 1.5, 2, 7, 88]
FUNCTIONS = {
    "Tan": [*SMALL, *LARGE],
    "Sinh": [*SMALL, *LARGE, 89.3],
    "Cosh": [*SMALL, *LARGE, 89.3],
    "Asinh": [*SMALL, *LARGE, 3e38],
    "Atanh": SMALL,
    "Expm1": [*SMALL, *LARGE],
}
POINTS = {name: [*points, *(-x for x in points)] for name, points in FUNCTIONS.items()} | {
    "Acosh": [1 + 2**-23, 1.001, *LARGE, 3e38],
    "Log1p": [*SMALL, *LARGE, 3e38, *(-x for x in SMALL)],
}


def loaded(op, *operands, **options):
    model, feeds = single_node(op, *map(Fed, operands), opset=29, **options)
    return nnbounds.load(model), feeds


@pytest.mark.parametrize("op", POINTS)
def test_a_function_is_accurate_and_its_real_meaning_is_arbs(op):
    x = np.float32(POINTS[op])
    model, feeds = loaded(op, x)
    floats, real = model.run(feeds)["it"], model.enclose(feeds)["it"]
    for at, point in enumerate(x.tolist()):
        with flint.ctx.workprec(200):
            exact = getattr(flint.arb(point), op.lower())()
            assert not (exact < real.lower[at] or exact > real.upper[at])
        assert floats[at] == pytest.approx(float(exact), rel=5e-7, abs=0)
    assert nnbounds.certify(model, [feeds]).status == "proved"


@pytest.mark.parametrize("op", POINTS)
def test_special_values_give_what_numpy_gives(op):
    x = np.float32([np.inf, -np.inf, np.nan, 1, -1, -2, 0, 200, -200])
    model, feeds = loaded(op, x)
    with np.errstate(all="ignore"):
        expected = getattr(np, op.lower().replace("a", "arc", op.startswith("A")))(x)
    np.testing.assert_allclose(model.run(feeds)["it"], expected, rtol=1e-6)


def assert_same_bits(ours, expected):
    np.testing.assert_array_equal(ours, expected, strict=True)
    assert np.all((np.signbit(ours) == np.signbit(expected)) | np.isnan(expected))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_round_is_exact_round_every_half_and_every_power_of_two(dtype):
    info = ml_dtypes.finfo(dtype)
    powers = 2.0 ** np.arange(-3, info.nmant + 4)
    centres = np.concatenate([np.arange(0, 9, 0.5), powers, powers - 0.5, powers + 0.5]).astype(dtype)
    bits = centres.view(f"u{centres.itemsize}")
    near = np.concatenate([bits[1:] - 1, bits, bits + 1, bits + 3]).view(dtype)
    x = np.concatenate([near, np.array([info.max, np.inf, np.nan], dtype)])
    x = np.concatenate([x, -x])
    model, feeds = loaded("Round", x)
    assert_same_bits(model.run(feeds)["it"].astype(np.float64), np.rint(x.astype(np.float64)))
    small = np.clip(np.nan_to_num(x.astype(np.float64)), -9, 9)
    np.testing.assert_allclose(model.enclose({"x0": small.astype(dtype)})["it"].lower, np.rint(small), atol=1e-9)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_remainder_of_floats_is_numpys_however_large_the_quotient(dtype, fmod):
    rng, widest = np.random.default_rng(0), min(np.finfo(dtype).maxexp - 3, 500)
    x, y = (rng.standard_normal((2, 300)) * 2.0 ** rng.integers(-widest, widest, (2, 300))).astype(dtype)
    special = np.array([0, -0.0, 3, -3, 6, 0.1, np.inf, -np.inf, np.nan], dtype)
    x, y = np.concatenate([x, special.repeat(9)]), np.concatenate([y, np.tile(special, 9)])
    model, feeds = loaded("Mod", x, y, fmod=fmod)
    with np.errstate(all="ignore"):
        assert_same_bits(model.run(feeds)["it"], (np.fmod if fmod else np.mod)(x, y))


def test_the_real_remainder_is_exact_and_the_checker_agrees():
    x, y = np.float32([7.3, -7.3, 6, 1e20, 0]), np.float32([2.1, 2.1, 3, -0.3, 5])
    model, feeds = loaded("Mod", x, y)
    real = model.enclose(feeds)["it"]
    for at, (a, b) in enumerate(zip(x.tolist(), y.tolist(), strict=True)):
        assert real.lower[at] <= Fraction(a) % Fraction(b) <= real.upper[at] < real.lower[at] + 1e-9
    certificate = nnbounds.certify(model, [feeds])
    assert nnbounds.check(certificate, model=model, inputs=[feeds]).status == "proved"
