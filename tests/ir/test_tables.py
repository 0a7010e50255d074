"""Every table that is keyed by primitive has an entry for each primitive in its scope, and for nothing else."""

import re
from collections.abc import Mapping
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name, walk_packages

import pytest

import nnbounds
from nnbounds.ir import primitives
from nnbounds.ir.primitives import FUNCTIONS, MOVEMENT, PRIMITIVES, primitives_with

EVERY = set(PRIMITIVES)
ON_FLOATS, ON_INTEGERS, SOURCES = (set(primitives_with(trait)) for trait in ("on_floats", "on_integers", "source"))
BINARY_ON_BALLS, UNARY_ON_BALLS = {"add", "sub", "mul", "max", "min"}, {*FUNCTIONS, "neg", "abs", "floor", "reciprocal"}
TO_FLOATS = EVERY.difference(*map(primitives_with, ("source", "movement", "comparing", "logical")))

# (where the table is, its scope[, the arguments to call it with if a function makes it])
TABLES = [
    ("nnbounds.backends.pinned:PINNED", EVERY),
    ("nnbounds.backends.pinned:_FLOAT", ON_FLOATS - MOVEMENT),
    ("nnbounds.backends.rounded:ROUNDED", EVERY),
    ("nnbounds.backends.rounded:_FLOAT", ON_FLOATS - MOVEMENT),
    ("nnbounds.backends.real:real_rules", EVERY, (None,)),
    ("nnbounds.backends.real:ON_FLOATS", ON_FLOATS),
    ("nnbounds.backends.fixed_point:fixed_point_rules", EVERY, (64,)),
    ("nnbounds.backends.rational:rational_rules", EVERY, (64,)),
    ("nnbounds.backends.rational:_float_rules", ON_FLOATS, (64,)),
    ("nnbounds.backends.discrete:DISCRETE", ON_INTEGERS - MOVEMENT),
    ("nnbounds.backends.decided:DECIDED", ON_INTEGERS),
    ("nnbounds.backends.decided:_SPREAD", ON_INTEGERS - MOVEMENT - SOURCES),
    ("nnbounds.frontend.static_values:ON_INTEGERS", ON_INTEGERS),
    ("nnbounds.frontend.static_values:_STORED", ON_FLOATS),
    ("nnbounds.frontend.static_values:_EXACT", ON_FLOATS),
    ("nnbounds.analysis.regions.witness:_GOALS", primitives_with("singular")),
    ("nnbounds.arith.balls.functions:FUNCTIONS", FUNCTIONS),
    ("nnbounds.arith.rational.functions:ENCLOSURES", FUNCTIONS),
    ("nnbounds.arith.reals:_UNARY", UNARY_ON_BALLS),
    ("nnbounds.arith.kinds:UNARY", UNARY_ON_BALLS),
    ("nnbounds.arith.reals:_BINARY", BINARY_ON_BALLS),
    ("nnbounds.arith.kinds:_BINARY", BINARY_ON_BALLS),
    ("nnbounds.backends.linearised.elementwise:TAYLOR", TO_FLOATS & set(primitives_with("elementwise")) - {"select"}),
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
    ("nnbounds.backends.linear_bounds.elementwise:LINES", TO_FLOATS & set(primitives_with("elementwise"))),
    ("nnbounds.backends.linear_bounds.rows:ROW_LINES", TO_FLOATS & set(primitives_with("row_wise"))),
    ("nnbounds.backends.ranges.run:RULES", EVERY),
    (
        "nnbounds.backends.ranges.elementwise:ELEMENTWISE",
        {*primitives_with("elementwise"), "literal"} - {"select"},
    ),
    ("nnbounds.backends.ranges.kinds:KINDS", set(primitives_with("may_fault")) - SOURCES),
    ("nnbounds.analysis.regions.box_errors:INJECTED", SOURCES.union(primitives_with("elementwise")) - {"iota"}),
    ("nnbounds.analysis.regions.slopes:SLOPES", TO_FLOATS & set(primitives_with("elementwise"))),
    ("nnbounds.analysis.first_order:_IN_FLOAT64", TO_FLOATS),
    ("nnbounds.proof.common.exact:INTEGER", ON_INTEGERS),
    ("nnbounds.proof.common.exact:_OPERATIONS", ON_INTEGERS - MOVEMENT - {"constant", "iota"}),
    ("nnbounds.proof.common.exact:MOVES", MOVEMENT),
    ("nnbounds.proof.common.faults:ALL_READ", primitives_with("row_wise")),
    ("nnbounds.proof.common.functions:ON_BALLS", FUNCTIONS),
    ("nnbounds.proof.common.functions:LIMITS", FUNCTIONS),
    ("nnbounds.proof.common.replay:REPLAY", EVERY),
    ("nnbounds.proof.common.replay:REPLAY_IN_PLACE", EVERY),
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
    (
        "nnbounds.proof.linear.relaxations:RELAXATIONS",
        EVERY - SOURCES - MOVEMENT - {*primitives_with("library"), "matmul", "cumsum"},
    ),
    ("nnbounds.proof.linear.functions:FUNCTIONS", FUNCTIONS),
    ("nnbounds.proof.linear.differences:SLOPES", TO_FLOATS & set(primitives_with("elementwise")) - {"floor"}),
    ("nnbounds.proof.profiles.curves:CURVES", FUNCTIONS),
    ("nnbounds.proof.profiles.rules:RULES", ON_FLOATS),
    ("nnbounds.proof.ranges.elementwise:FACTS", {"literal", *primitives_with("elementwise")} - {"select"}),
    ("nnbounds.proof.ranges.known:FLAGS", set(primitives_with("on_floats", "may_fault")) - SOURCES),
    ("nnbounds.proof.ranges.steps:ROW_ENDS", primitives_with("row_wise")),
    ("nnbounds.proof.scalar.fpcore:TERMS", TO_FLOATS & set(primitives_with("elementwise", "may_fault"))),
    ("nnbounds.proof.scalar.gappa:FORMULAS", TO_FLOATS & set(primitives_with("elementwise", "may_fault"))),
    ("nnbounds.proof.coq.rules:RULES", EVERY),
]

# Pieces and faster routes, each with the table above that has to be whole.
PARTS = {
    "nnbounds.backends.fixed_point:_IN_FIXED_POINT": "nnbounds.backends.real:ON_FLOATS",
    "nnbounds.arith.fixed.functions:FUNCTIONS": "nnbounds.arith.balls.functions:FUNCTIONS",
    "nnbounds.arith.floats:NATIVE_FUNCTIONS": "nnbounds.arith.balls.functions:FUNCTIONS",
    "nnbounds.frontend.static_values:_ALIKE": "nnbounds.frontend.static_values:_EXACT",
    "nnbounds.backends.linearised.elementwise:_EXACT_REMAINDERS": "nnbounds.backends.linearised.elementwise:TAYLOR",
    "nnbounds.proof.profiles.rules:TAKING_MASKS": "nnbounds.proof.profiles.rules:RULES",
}
TAPE_STEPS = "nnbounds.proof.smt.witnesses:ENCLOSURES"
"""Not primitives, though some have the same names."""


@pytest.mark.parametrize("entry", TABLES, ids=lambda entry: entry[0])
def test_a_table_has_exactly_the_primitives_of_its_scope(entry):
    place, scope, *call = entry
    table = resolve_name(place)(*call[0]) if call else resolve_name(place)
    assert set(table) == set(scope)


@pytest.mark.parametrize(("part", "whole"), PARTS.items())
def test_a_part_has_only_primitives_of_its_table(part, whole):
    assert whole in [entry[0] for entry in TABLES]
    assert set(resolve_name(part)) <= set(resolve_name(whole))


def test_no_table_or_set_of_primitives_is_left_off_the_list():
    """A set of names should be a trait instead."""
    places = [*(entry[0] for entry in TABLES), *PARTS, TAPE_STEPS]
    listed = set(map(id, [*map(resolve_name, places), *vars(primitives).values()]))
    modules = [found.name for found in walk_packages(nnbounds.__path__, "nnbounds.") if "__main__" not in found.name]
    unlisted = {
        id(value): f"{module}:{name}"
        for module in modules
        for name, value in vars(import_module(module)).items()
        if isinstance(value, Mapping | set | frozenset) and not name.startswith("__") and id(value) not in listed
        if len(EVERY.intersection(value)) > max(len(value) / 2, 1)
    }
    assert not unlisted, "\n".join(unlisted.values())


def test_no_table_is_filled_by_default():
    sources = Path(nnbounds.__file__).parent.rglob("*.py")
    filling = re.compile(r"fromkeys\(PRIMITIVES\b|for op in PRIMITIVES\b")
    assert [path for path in sources if filling.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("op", PRIMITIVES)
def test_a_primitive_is_wired_in_exactly_one_way(op):
    assert sum(attrgetter("source", "movement", "elementwise", "row_wise")(PRIMITIVES[op])) == 1
