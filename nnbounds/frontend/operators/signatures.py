"""What a node may carry, read from its operator's signature. The `onnx` package has no schemas for onnxruntime's."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack, get_args, get_origin

from onnx.defs import OpSchema

from nnbounds.frontend.operators.windows import Sizes

Floats = tuple[float, ...]
_ATTRIBUTE_TYPES = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    bytes: OpSchema.AttrType.STRING,
    Sizes: OpSchema.AttrType.INTS,
    Floats: OpSchema.AttrType.FLOATS,
}


def keywords_of(operator: Callable[..., Any]) -> dict[str, Any]:
    """The type of each parameter that is only a keyword, with those that `**name: Unpack[...]` stands for."""
    found = {}
    for parameter in inspect.signature(operator).parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY:
            found[parameter.name] = parameter.annotation
        elif get_origin(parameter.annotation) is Unpack:
            found |= get_args(parameter.annotation)[0].__annotations__
    return found


def schema_of(op_type: str, operator: Callable[..., Any], outputs: int) -> OpSchema:
    """Positional parameters are inputs, optional if they have a default. Keywords are attributes."""
    needed, optional = OpSchema.FormalParameterOption.Single, OpSchema.FormalParameterOption.Optional
    _, *parameters = inspect.signature(operator).parameters.values()
    inputs = [(p.name, optional if p.default is None else needed) for p in parameters if p.kind < p.VAR_POSITIONAL]
    inputs += [(p.name, OpSchema.FormalParameterOption.Variadic) for p in parameters if p.kind == p.VAR_POSITIONAL]
    results = [(f"output {at}", optional if at else needed) for at in range(outputs)]
    attributes = {
        name: _ATTRIBUTE_TYPES[hint] for name, hint in keywords_of(operator).items() if name != "output_count"
    }
    return OpSchema(
        op_type,
        "com.microsoft",
        1,
        inputs=[OpSchema.FormalParameter(name, "T", param_option=option) for name, option in inputs],
        outputs=[OpSchema.FormalParameter(name, "T", param_option=option) for name, option in results],
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=[OpSchema.Attribute(name, kind, required=False) for name, kind in attributes.items()],
    )
