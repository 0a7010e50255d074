import pytest

from tests.random_programs import smallest_failure


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 120, 30))
def test_backends_profiles_and_the_arb_checker_agree(first):
    assert [failure for seed in range(first, first + 30) if (failure := smallest_failure(seed))] == []
