"""Every attribute, optional input and optional output, in every version of every operator, is used or refused.

To be used is to change the imported program or its warnings, for some drawn node.
"""

import copy

import numpy as np
import pytest

from nnbounds.errors import ModelError
from nnbounds.frontend import nodes
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.frontend.operators.table import OPERATORS
from tests.frontend.differential.judging import drawn
from tests.frontend.differential.schemas import SUPPORTED, versions

WITHOUT_EFFECT = {
    ("BatchNormalization", "momentum"): "only training reads it, and that is refused",
    ("Dropout", "seed"): "the same",
    ("Dropout", "ratio"): "the same",
    **{(name, "saturate"): "it is for 8-bit floats, which are not drawn" for name in ("Cast", "CastLike")},
    ("QuantizeLinear", "saturate"): "the same",
    **{(name, "round_mode"): "it is for float8e8m0, to which nothing is cast" for name in ("Cast", "CastLike")},
    ("com.microsoft.EmbedLayerNormalization", "mask_index_type"): "only onnxruntime's shape inference reads it",
}
_DRAWS = 150
_ANY = {"INT": 3, "FLOAT": 3.0, "STRING": "other", "INTS": [3], "FLOATS": [3.0], "STRINGS": ["other"]}


def meaning(draw):
    """The program, in a form that can be compared, or None if the node is refused."""
    try:
        imported = import_program(read_model(draw.model()), {name: x.shape for name, x in draw.feeds.items()})
    except ModelError:
        return None
    program = imported.returning(imported.outputs)
    places = {binding.var: at for at, binding in enumerate(program.bindings)}
    with np.printoptions(threshold=10**6):
        steps = [(b.op, repr(b.var), [places[x] for x in b.args], repr(b.params)) for b in program.bindings]
    return steps, [places[var] for var in program.outputs.values()], [str(warning) for warning in imported.warnings]


def toggled(draw, kind, key):
    """The same node with this part left out, or put in if the recipe has not given it."""
    other = copy.copy(draw)
    other.attributes, other.operands = dict(draw.attributes), dict(draw.operands)
    if kind == "attribute":
        if other.attributes.pop(key, None) is None:
            other.attributes[key] = _ANY.get(draw.schema.attributes[key], np.float32([3]))
    elif kind == "input":
        if other.operands.pop(key, None) is None:
            other.operands[key] = np.ones(1, (*draw.schema.inputs[key].dtypes, np.float32)[0])
    else:
        names = [f"y{at}" for at in range(draw.outputs)] if isinstance(draw.outputs, int) else list(draw.outputs)
        names += [""] * (key + 1 - len(names))
        names[key] = "" if names[key] else f"y{key}"
        other.outputs = names
    return other


def ignored(schema):
    parts = {("attribute", name): name for name in schema.attributes}
    for kind, formals in (("input", schema.inputs), ("output", schema.outputs)):
        parts |= {(kind, at): formal.name for at, formal in enumerate(formals) if formal.optional}
    parts = {part: name for part, name in parts.items() if (schema.name, name) not in WITHOUT_EFFECT}
    for seed in range(_DRAWS):
        if parts and (plain := meaning(draw := drawn(schema.name, seed, schema))):
            parts = {part: name for part, name in parts.items() if meaning(toggled(draw, *part)) == plain}
    return sorted(parts.values())


@pytest.mark.parametrize("name", [*filter(versions, SUPPORTED)])
def test_nothing_that_a_node_may_carry_is_ignored(name):
    assert not {schema.opsets[0]: found for schema in versions(name) if (found := ignored(schema))}


def test_an_attribute_that_is_taken_and_dropped_is_found(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Elu", {7: lambda b, x, *, alpha=1.0: b.bind("neg", x)})
    nodes._definition.cache_clear()
    try:
        assert ignored(versions("Elu")[-1]) == ["alpha"]
    finally:
        nodes._definition.cache_clear()
