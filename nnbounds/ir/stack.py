"""Run a program on several inputs at once, without assuming that the model keeps batch rows apart."""

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Binding, Program, Var


def stack(program: Program, count: int) -> Program:
    """A lowered program in which every tensor has a new first axis, with one entry for each input.

    That axis has size 1 where a tensor does not depend on the inputs.
    """
    b = Builder()
    new: dict[Var, Var] = {}
    for binding in program.bindings:
        b.source = binding.source
        new[binding.var] = _stacked(b, binding, [new[arg] for arg in binding.args], count)
    return b.finish(
        {name: new[var] for name, var in program.outputs.items()},
        {name: new[var] for name, var in program.tensors.items()},
    )


def _stacked(b: Builder, binding: Binding, args: list[Var], count: int) -> Var:
    params = dict(binding.params)
    entries = count if binding.op == "input" or any(arg.shape[0] != 1 for arg in args) else 1
    if binding.op in ("literal", "iota"):
        return b.reshape(b.copy(binding), (1, *binding.var.shape))
    if binding.op == "constant":
        params["value"] = params["value"][None, ...]
    if binding.op == "concat":
        args = [b.broadcast(arg, (entries, *arg.shape[1:])) for arg in args]
    if "shape" in params:
        params["shape"] = (entries, *params["shape"])
    if "perm" in params:
        params["perm"] = (0, *(axis + 1 for axis in params["perm"]))
    for key in params.keys() & {"axis", "batch"}:
        params[key] += 1
    var = Var(binding.var.dtype, (entries, *binding.var.shape))  # as typing it again would give, in half the time
    b.bindings.append(Binding(var, binding.op, tuple(args), params, binding.source))
    return var
