"""A few drawn nodes of each operator. `python -m tests.thorough.operators` draws many."""

import pytest

from nnbounds.frontend import nodes
from nnbounds.frontend.operators.table import OPERATORS
from tests.frontend.differential.judging import drawn, judged
from tests.frontend.differential.schemas import SUPPORTED, versions

_LEAST, _MOST = 8, 60


@pytest.mark.parametrize("name", [*filter(versions, SUPPORTED)])
def test_drawn_nodes_agree_with_the_other_opinions(name):
    agreed = False
    for seed in range(_MOST):
        draw = drawn(name, seed)
        verdict = judged(draw)
        assert verdict.outcome != "wrong", f"seed {seed}: {verdict.detail}\n{draw}"
        agreed |= verdict.outcome == "agreed"
        if agreed and seed + 1 >= _LEAST:
            return
    pytest.fail(f"no drawn {name} was confirmed: give it a recipe in tests/frontend/differential/recipes.py")


def test_an_operator_that_is_read_wrongly_is_found(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Ceil", OPERATORS["Floor"])
    nodes._definition.cache_clear()
    try:
        assert "wrong" in {judged(drawn("Ceil", seed)).outcome for seed in range(_LEAST)}
    finally:
        nodes._definition.cache_clear()
