"""Exporting a PyTorch module, and recording what its submodules take and give."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from nnbounds.errors import ModelError, UsageError


@dataclass(frozen=True, eq=False)
class Call:
    """A module, and the arguments of its `forward`."""

    module: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @staticmethod
    def of(module: Any, args: Any) -> "Call":
        """`args` is a tuple of positional arguments, a mapping of keywords, or the only argument."""
        if not isinstance(module, _imported("torch").nn.Module):
            raise UsageError(f"expected a torch.nn.Module, not {type(module).__name__}")
        if isinstance(args, Mapping):
            return Call(module, (), dict(args))
        return Call(module, args if isinstance(args, tuple) else (args,), {})


@dataclass(frozen=True, eq=False)
class Passed:
    """A copy of a float tensor, as it entered or left a submodule."""

    module: str
    leaving: bool
    tensor: Any


def _imported(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UsageError(f"this needs the package {name}: pip install 'nnbounds[torch]'") from None


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Each submodule gets its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def exported(call: Call, options: Mapping[str, Any]) -> Any:
    """PyTorch's `ONNXProgram`. `options` are keywords of `torch.onnx.export`."""
    onnx = _imported("torch").onnx
    _imported("onnxscript")
    if options.get("dynamo") is False or "f" in options:
        raise UsageError("from_torch uses PyTorch's dynamo exporter, and writes a file only if `output` names one")
    with _evaluating(call.module):
        try:
            return onnx.export(call.module, call.args, kwargs=call.kwargs, **{"verbose": False, **options})
        except onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ModelError(f"PyTorch cannot export the module: {cause}") from error


def tensors_in(value: Any) -> list[Any]:
    """In the order in which an export lists them. A container is opened if PyTorch knows how."""
    torch = _imported("torch")
    return [leaf for leaf in _imported("torch.utils._pytree").tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def recorded(call: Call) -> tuple[Any, list[Passed]]:
    """The module's result, and all that passed, in order. It runs on copies, as a step in place changes its operand."""
    torch, passed = _imported("torch"), list[Passed]()

    def keep(name: str, leaving: bool, _: Any, *values: Any) -> None:
        tensors = tensors_in(values[-1] if leaving else values)
        passed.extend(Passed(name, leaving, x.to("cpu", copy=True)) for x in tensors if x.is_floating_point())

    given = _imported("torch.utils._pytree").tree_map_only(torch.Tensor, torch.clone, (call.args, call.kwargs))
    with ExitStack() as hooks, _evaluating(call.module), torch.no_grad():
        for name, part in call.module.named_modules():
            hooks.enter_context(part.register_forward_pre_hook(partial(keep, name, False), with_kwargs=True))
            hooks.enter_context(part.register_forward_hook(partial(keep, name, True)))
        return call.module(*given[0], **given[1]), passed
