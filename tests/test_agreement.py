"""Every backend and the Arb checker against each other, on a small export of each family."""

import numpy as np
import pytest

import nnbounds
from tests.frontend.test_exports import FAMILIES, feeds_for, stored

pytestmark = pytest.mark.slow
EXPORTS = [f"{family}.{('torchscript', 'dynamo')[at % 2]}" for at, family in enumerate(FAMILIES)] + ["llama.dynamo"]


def one_input(name):
    """The model, and a left-padded row."""
    proto = stored(name)
    return nnbounds.load(proto), {key: x[:1] for key, x in feeds_for(proto, length=3, past=0, left=1).items()}


@pytest.mark.parametrize("name", EXPORTS)
def test_arb_accepts_the_certificates(name):
    model, feeds = one_input(name)
    for options in ({}, {"format": "float16"}):
        result = nnbounds.check(nnbounds.certify(model, [feeds], jobs=1, **options), "arb", model=model, jobs=1)
        assert result, result.reason


@pytest.mark.parametrize("name", EXPORTS)
def test_the_rational_backend_gives_the_same_bits_and_meets_the_enclosure(name):
    model, feeds = one_input(name)
    output = model.output_names[0]
    assert model.run(feeds, backend="rational")[output].tobytes() == model.run(feeds)[output].tobytes()
    fast, slow = (model.enclose(feeds, backend=backend)[output] for backend in ("native", "rational"))
    assert fast.tight and slow.tight
    assert (np.maximum(fast.lower, slow.lower) <= np.minimum(fast.upper, slow.upper)).all()


@pytest.mark.parametrize("name", EXPORTS)
def test_the_portable_profile_holds_the_pinned_run(name):
    model, feeds = one_input(name)
    output = model.output_names[0]
    real, floats = model.enclose(feeds)[output], model.run(feeds)[output]
    at_least = np.maximum(real.lower - floats, floats - real.upper)
    bound = model.roundoff(feeds, profile="portable")[output]
    assert (at_least <= bound).all() and np.isfinite(bound).all()
    assert nnbounds.certify(model, [feeds], profile="portable", jobs=1).status == "proved"
