import inspect

import pytest
from onnx import defs, helper

from nnbounds.frontend.operators.table import NEWEST_OPSET, OPERATORS
from nnbounds.frontend.operators.windows import WINDOW_DEFAULTS

REFUSED = {"sparse_value", "value_string", "value_strings"}


@pytest.mark.parametrize("op_type", OPERATORS)
def test_attributes_have_onnx_names_and_defaults_in_every_opset(op_type):
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    opsets = [opset for opset in range(min(OPERATORS[op_type]), newest + 1) if defs.has(op_type, opset)]
    assert opsets
    for opset in opsets:
        operator = OPERATORS[op_type][max(since for since in OPERATORS[op_type] if since <= opset)]
        defaults = {name: p.default for name, p in inspect.signature(operator).parameters.items()}
        defaults |= WINDOW_DEFAULTS if "window" in defaults else {}
        attributes = defs.get_schema(op_type, opset).attributes
        assert attributes.keys() - REFUSED <= defaults.keys(), opset
        for name, attribute in attributes.items():
            if attribute.default_value.type:
                default = helper.get_attribute_value(attribute.default_value)
                assert defaults[name] == (tuple(default) if isinstance(default, list) else default), (opset, name)
