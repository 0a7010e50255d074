"""Every table that is keyed by primitive has an entry for each primitive in its scope, and for nothing else."""

from operator import attrgetter
from pkgutil import resolve_name

import pytest

from nnbounds.ir.primitives import PRIMITIVES, primitives_with

EVERY = set(PRIMITIVES)
NOT_YET = {"fma"}

# (where the table is, its scope[, the arguments to call it with if a function makes it])
TABLES = [
    ("nnbounds.backends.pinned:PINNED", EVERY - NOT_YET),
    ("nnbounds.backends.rounded:ROUNDED", EVERY - NOT_YET),
    ("nnbounds.backends.real:real_rules", EVERY - NOT_YET, (None,)),
    ("nnbounds.backends.rational:rational_rules", EVERY - NOT_YET, (64,)),
    ("nnbounds.backends.movement:MOVES", primitives_with("movement")),
    ("nnbounds.proof.coq.rules:RULES", EVERY - NOT_YET),
]


@pytest.mark.parametrize("entry", TABLES, ids=lambda entry: entry[0])
def test_a_table_has_exactly_the_primitives_of_its_scope(entry):
    place, scope, *call = entry
    table = resolve_name(place)(*call[0]) if call else resolve_name(place)
    assert set(table) == set(scope)


@pytest.mark.parametrize("op", PRIMITIVES)
def test_a_primitive_is_wired_in_exactly_one_way(op):
    assert sum(attrgetter("source", "movement", "elementwise", "row_wise")(PRIMITIVES[op])) == 1
