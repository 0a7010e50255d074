from itertools import count

import numpy as np
import pytest

import nnbounds
from tests.campaign import own_checks
from tests.campaign.families import Large, family_of
from tests.cross_checks import SHARES, checks_for, outcomes, shrunk

FOR_ANY_PROGRAM = [check for check in SHARES if check not in (own_checks.coq_checker, own_checks.large_products)]


def failures(seed, checks):
    return [(seed, check.__name__, text) for check, text in outcomes(seed, checks).items() if isinstance(text, str)]


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 400, 100))
def test_backends_profiles_and_checkers_agree(first):
    assert [failure for seed in range(first, first + 100) for failure in failures(seed, checks_for(seed))] == []


@pytest.mark.slow
@pytest.mark.parametrize("check", FOR_ANY_PROGRAM, ids=lambda check: check.__name__)
def test_every_check_soon_has_a_claim_to_test(check):
    assert any(outcomes(seed, [check])[check] is True for seed in range(100))


@pytest.mark.slow
def test_a_large_program_is_settled_in_fixed_point():
    seed = next(seed for seed in count() if family_of(seed) is Large)
    assert outcomes(seed, [own_checks.large_products], steps=[]) == {own_checks.large_products: True}


def test_an_enclosure_that_is_off_is_found_and_shrunk(monkeypatch):
    enclose = nnbounds.Model.enclose

    def shifted(model, feeds, backend="native", **options):
        moved = {name: x + np.float32(1) if name == "x" and backend == "native" else x for name, x in feeds.items()}
        return enclose(model, moved, backend=backend, **options)

    monkeypatch.setattr(nnbounds.Model, "enclose", shifted)
    assert failures(2, [own_checks.rational_enclosure])
    assert shrunk(2, own_checks.rational_enclosure) == []
