from itertools import chain
from types import SimpleNamespace

import pytest

from nnbounds.certificate.claims import Claims
from nnbounds.proof.table import TABLE, NotCovered, checkers_for, exporter_for, imported
from nnbounds.semantics.profiles import PORTABLE


def certificate(reference=None, proofs=(), **claims):
    claims = Claims(**claims)
    stored = {"reference": reference, "proofs": proofs, "subdivisions": None}
    return SimpleNamespace(claims=claims, profile=claims.float_side.name, **stored)


def test_every_function_that_the_table_names_exists():
    for row in chain(*TABLE.values()):
        checkers = row.checkers.values()
        names = [*row.exporters.values(), *(x.function for x in checkers), *(x.affordable for x in checkers)]
        assert all(callable(imported(name)) for name in names if name)


@pytest.mark.parametrize(
    ("kind", "asked", "used"),
    [
        ({}, None, ["z3", "arb"]),
        ({"reference": "other"}, "coq", ["coq"]),
        ({"top_k": 2}, None, ["z3", "arb"]),
        ({"float_side": PORTABLE}, None, ["affine"]),
        ({"float_side": PORTABLE}, "coq", ["coq"]),
        ({"float_side": PORTABLE, "top_k": 2}, None, ["affine"]),
    ],
)
def test_the_kind_of_claim_picks_the_checker(kind, asked, used):
    assert [checker.name for checker in checkers_for(certificate(**kind), "inputs", asked)] == used


@pytest.mark.parametrize(
    ("pick", "kind", "part", "tool", "reason"),
    [
        (checkers_for, {"float_side": PORTABLE, "top_k": 2}, "inputs", "coq", "with a top k"),
        (checkers_for, {"float_side": PORTABLE, "reference": "other"}, "inputs", "coq", "only for one run"),
        (checkers_for, {}, "ranges", "arb", "only z3 and coq"),
        (checkers_for, {}, "subdivision", None, "no checker repeats"),
        (exporter_for, {}, "inputs", "gappa", "gappa does not cover"),
        (exporter_for, {}, "ranges", "smtlib", "no range proof"),
        (exporter_for, {"float_side": PORTABLE}, "ranges", "fpcore", "fpcore describes one way"),
    ],
)
def test_a_tool_that_does_not_take_a_claim_says_why(pick, kind, part, tool, reason):
    with pytest.raises(NotCovered, match=reason):
        pick(certificate(**kind), part, tool)
