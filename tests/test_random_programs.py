import numpy as np
import pytest

import nnbounds
from tests import cross_checks
from tests.cross_checks import SHARES, checks_for, outcomes, shrunk

WITHOUT_COQ = [check for check in SHARES if check is not cross_checks.coq_checker]


def failures(seed, checks):
    return [(seed, check.__name__, text) for check, text in outcomes(seed, checks).items() if isinstance(text, str)]


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 400, 100))
def test_backends_profiles_and_checkers_agree(first):
    assert [failure for seed in range(first, first + 100) for failure in failures(seed, checks_for(seed))] == []


@pytest.mark.slow
@pytest.mark.parametrize("check", WITHOUT_COQ, ids=lambda check: check.__name__)
def test_every_check_soon_has_a_claim_to_test(check):
    assert any(outcomes(seed, [check])[check] is True for seed in range(0, 40, 4))


def test_an_enclosure_that_is_off_is_found_and_shrunk(monkeypatch):
    enclose = nnbounds.Model.enclose

    def shifted(model, feeds, backend="native", **options):
        moved = {name: x + np.float32(1) if name == "x" and backend == "native" else x for name, x in feeds.items()}
        return enclose(model, moved, backend=backend, **options)

    monkeypatch.setattr(nnbounds.Model, "enclose", shifted)
    assert failures(2, [cross_checks.rational_enclosure])
    assert shrunk(2, cross_checks.rational_enclosure) == []
