"""Every table that is keyed by primitive has an entry for each primitive in its scope, and for nothing else."""

from operator import attrgetter
from pkgutil import resolve_name

import pytest

from nnbounds.ir.primitives import FUNCTIONS, MOVEMENT, PRIMITIVES, primitives_with

EVERY = set(PRIMITIVES)
ON_FLOATS, ON_INTEGERS, SOURCES = (set(primitives_with(trait)) for trait in ("on_floats", "on_integers", "source"))
NOT_YET = {"fma"}
TO_FLOATS = EVERY.difference(*map(primitives_with, ("source", "movement", "comparing", "logical")))

# (where the table is, its scope[, the arguments to call it with if a function makes it])
TABLES = [
    ("nnbounds.backends.pinned:PINNED", EVERY),
    ("nnbounds.backends.pinned:_FLOAT", ON_FLOATS - MOVEMENT),
    ("nnbounds.backends.rounded:ROUNDED", EVERY),
    ("nnbounds.backends.rounded:_FLOAT", ON_FLOATS - MOVEMENT),
    ("nnbounds.backends.real:real_rules", EVERY, (None,)),
    ("nnbounds.backends.real:_FLOAT", ON_FLOATS),
    ("nnbounds.backends.rational:rational_rules", EVERY, (64,)),
    ("nnbounds.backends.rational:_float_rules", ON_FLOATS, (64,)),
    ("nnbounds.backends.discrete:DISCRETE", ON_INTEGERS - MOVEMENT),
    ("nnbounds.backends.decided:DECIDED", ON_INTEGERS),
    ("nnbounds.backends.decided:_SPREAD", ON_INTEGERS - MOVEMENT - SOURCES),
    ("nnbounds.frontend.static_values:ON_INTEGERS", ON_INTEGERS),
    ("nnbounds.frontend.static_values:_STORED", ON_FLOATS),
    ("nnbounds.frontend.static_values:_EXACT", ON_FLOATS),
    ("nnbounds.analysis.regions.witness:_GOALS", primitives_with("singular")),
    ("nnbounds.backends.movement:MOVES", primitives_with("movement")),
    ("nnbounds.ir.derivatives:DERIVATIVES", set(primitives_with("elementwise"))),
    (
        "nnbounds.ir.differentiate:ADJOINTS",
        EVERY - {*primitives_with("source"), *primitives_with("stepwise")},
    ),
    ("nnbounds.backends.slopes:OVER_INTERVALS", TO_FLOATS & set(primitives_with("elementwise"))),
    ("nnbounds.backends.local_error:LIBRARY", primitives_with("library")),
    ("nnbounds.backends.local_error:ELEMENT_ERRORS", set(primitives_with("elementwise"))),
    ("nnbounds.arith.intervals:_IMAGES", set(primitives_with("library")) - {"pow"}),
    ("nnbounds.backends.linearised.propagate:RULES", ON_FLOATS),
    ("nnbounds.backends.linearised.moves:SHORTCUTS", MOVEMENT),
    ("nnbounds.backends.ranges.run:RULES", EVERY),
    (
        "nnbounds.backends.ranges.elementwise:ELEMENTWISE",
        {*primitives_with("elementwise"), "literal"} - {"select"},
    ),
    ("nnbounds.backends.ranges.kinds:KINDS", set(primitives_with("may_fault")) - SOURCES),
    ("nnbounds.analysis.regions.box_errors:INJECTED", EVERY - MOVEMENT - {"iota"}),
    ("nnbounds.analysis.regions.slopes:SLOPES", TO_FLOATS),
    ("nnbounds.analysis.first_order:_IN_FLOAT64", TO_FLOATS),
    ("nnbounds.proof.common.exact:INTEGER", ON_INTEGERS),
    ("nnbounds.proof.common.exact:_OPERATIONS", ON_INTEGERS - MOVEMENT - {"constant", "iota"}),
    ("nnbounds.proof.common.exact:MOVES", MOVEMENT),
    ("nnbounds.proof.common.faults:ALL_READ", primitives_with("row_wise")),
    ("nnbounds.proof.common.functions:ON_BALLS", FUNCTIONS),
    ("nnbounds.proof.common.functions:LIMITS", FUNCTIONS),
    ("nnbounds.proof.common.replay:REPLAY", EVERY),
    ("nnbounds.proof.common.replay:_FLOAT", ON_FLOATS),
    ("nnbounds.proof.arb.tensors:ENCLOSE", EVERY),
    ("nnbounds.proof.arb.tensors:_FLOAT", ON_FLOATS),
    ("nnbounds.proof.arb.tensors:UNDECIDED", MOVEMENT.union(primitives_with("logical"))),
    ("nnbounds.proof.smt.cost:FOR_EACH_TERM", EVERY - MOVEMENT),
    ("nnbounds.proof.smt.floats:FLOAT_STEPS", ON_FLOATS - MOVEMENT - set(primitives_with("source", "exact"))),
    ("nnbounds.proof.smt.functions:FUNCTIONS", primitives_with("library")),
    ("nnbounds.proof.smt.functions:TO_ROUND", primitives_with("library")),
    ("nnbounds.proof.smt.integers:VALUES", ON_INTEGERS - MOVEMENT - SOURCES),
    ("nnbounds.proof.smt.layout:ROWS_READ", primitives_with("row_wise")),
    ("nnbounds.proof.smt.reals:REAL_STEPS", ON_FLOATS - set(primitives_with("source", "exact"))),
    ("nnbounds.proof.profiles.curves:CURVES", FUNCTIONS),
    ("nnbounds.proof.profiles.rules:RULES", ON_FLOATS),
    ("nnbounds.proof.ranges.elementwise:FACTS", {"literal", *primitives_with("elementwise")} - {"select"}),
    ("nnbounds.proof.ranges.known:FLAGS", set(primitives_with("on_floats", "may_fault")) - SOURCES),
    ("nnbounds.proof.ranges.steps:ROW_ENDS", primitives_with("row_wise")),
    ("nnbounds.proof.scalar.fpcore:TERMS", TO_FLOATS & set(primitives_with("elementwise", "may_fault"))),
    ("nnbounds.proof.scalar.gappa:FORMULAS", TO_FLOATS & set(primitives_with("elementwise", "may_fault"))),
    ("nnbounds.proof.coq.rules:RULES", EVERY),
]


@pytest.mark.parametrize("entry", TABLES, ids=lambda entry: entry[0])
def test_a_table_has_exactly_the_primitives_of_its_scope(entry):
    place, scope, *call = entry
    table = resolve_name(place)(*call[0]) if call else resolve_name(place)
    assert set(table) == set(scope)


@pytest.mark.parametrize("op", PRIMITIVES)
def test_a_primitive_is_wired_in_exactly_one_way(op):
    assert sum(attrgetter("source", "movement", "elementwise", "row_wise")(PRIMITIVES[op])) == 1
