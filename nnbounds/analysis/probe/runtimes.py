"""Running a trial in each runtime that can be probed."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from nnbounds.analysis.probe.trials import Trial
from nnbounds.engine.runtimes import onnxruntime
from nnbounds.errors import ModelError, UsageError

_SAME_NAMES: tuple[str, ...] = ("Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Sin", "Cos", "Add", "Sub", "Mul")
_SAME_NAMES += ("Div", "Reciprocal", "Tan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Expm1", "Log1p")


@dataclass(frozen=True)
class Prober:
    title: Callable[[], str]
    run: Callable[[Trial, int], np.ndarray | None]
    """On so many threads, the result for each of a trial's inputs. None if the runtime has no such kernel."""


def _in_onnxruntime(trial: Trial, jobs: int) -> np.ndarray | None:
    try:
        session = onnxruntime.Session(trial.model(), jobs)
        return np.stack([session.run(["y"], feeds)["y"] for feeds in trial.inputs.values()])
    except ModelError:
        return None


def _torch() -> Any:
    try:
        return import_module("torch")
    except ImportError as error:
        raise UsageError(f"PyTorch cannot be imported ({error}): install it with `pip install torch`") from None


def _in_pytorch(trial: Trial, jobs: int) -> np.ndarray | None:
    torch = _torch()
    call = _pytorch_calls(torch, torch.nn.functional).get(trial.op)
    if call is None or "softcap" in trial.attributes:
        return None
    torch.set_num_threads(jobs)

    def tensor(x: np.ndarray) -> Any:
        """By way of float64, since PyTorch takes no bfloat16 array."""
        return torch.tensor(x if x.dtype.kind == "i" else x.astype(np.float64)).to(getattr(torch, x.dtype.name))

    results = []
    for feeds in trial.inputs.values():
        operands = [feeds[x] if isinstance(x, str) else x for x in trial.operands if x is not None]
        result = call(*map(tensor, operands), **trial.attributes)
        results.append(result.double().numpy().astype(operands[0].dtype))
    return np.stack(results)


def _pytorch_calls(torch: Any, nn: Any) -> dict[str, Callable[..., Any]]:
    """What PyTorch's exporter would turn into each node, with ONNX's defaults."""

    def reduction(reduce: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return lambda x, axes: reduce(x, dim=axes.item(), keepdim=True, **options)

    def attention(q: Any, k: Any, v: Any, mask: Any = None, is_causal: int = 0) -> Any:
        return nn.scaled_dot_product_attention(q, k, v, mask, is_causal=bool(is_causal))

    def resize(x: Any, sizes: Any, mode: str) -> Any:
        return nn.interpolate(x, sizes[2:].tolist(), mode=f"bi{mode}")

    def gemm(x: Any, y: Any, addend: Any = None, alpha: float = 1, beta: float = 1) -> Any:
        addend = x.new_zeros(()) if addend is None else addend
        return torch.addmm(addend, x, y, alpha=float(np.float32(alpha)), beta=float(np.float32(beta)))

    epsilon = float(np.float32(1e-5))
    return {
        **{op: getattr(torch, op.lower()) for op in _SAME_NAMES},
        **{op: getattr(nn, op.lower()) for op in ("Gelu", "Elu", "HardSwish", "Softsign", "Mish", "PRelu")},
        "MatMul": torch.matmul,
        "Mod": lambda x, y, fmod: torch.fmod(x, y),
        "Celu": lambda x, alpha: nn.celu(x, float(np.float32(alpha))),
        "Resize": resize,
        "ConvTranspose": nn.conv_transpose2d,
        "Pow": lambda x, y: x ** (y if y.ndim else y.item()),
        "Swish": nn.silu,
        "Softplus": nn.softplus,
        "LeakyRelu": lambda x: nn.leaky_relu(x, float(np.float32(0.01))),
        "Softmax": lambda x, axis=-1: x.softmax(axis),
        "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
        "ReduceSum": reduction(torch.sum),
        "ReduceMean": reduction(torch.mean),
        "ReduceProd": reduction(torch.prod),
        "ReduceL1": reduction(torch.linalg.vector_norm, ord=1),
        "ReduceL2": reduction(torch.linalg.vector_norm),
        "CumSum": lambda x, axis: x.cumsum(axis.item()),
        "AveragePool": lambda x, kernel_shape, pads: nn.avg_pool2d(x, kernel_shape, 1, pads[:2], False, False),
        "GlobalAveragePool": lambda x: nn.adaptive_avg_pool2d(x, 1),
        "Range": lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype),
        "Gemm": gemm,
        "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
        "Conv": lambda x, w, bias, pads=(0, 0): nn.conv2d(x, w, bias, padding=tuple(pads[:2])),
        "LayerNormalization": lambda x, scale, bias=None: nn.layer_norm(x, scale.shape, scale, bias, epsilon),
        "RMSNormalization": lambda x, scale: nn.rms_norm(x, scale.shape, scale, epsilon),
        "BatchNormalization": lambda x, scale, bias, *stored: nn.batch_norm(x, *stored, scale, bias, eps=epsilon),
        "InstanceNormalization": lambda x, scale, bias: nn.instance_norm(x, weight=scale, bias=bias, eps=epsilon),
        "GroupNormalization": lambda x, scale, bias, num_groups: nn.group_norm(x, num_groups, scale, bias, epsilon),
        "Attention": attention,
    }


RUNTIMES = {
    "onnxruntime": Prober(onnxruntime.title, _in_onnxruntime),
    "pytorch": Prober(lambda: f"PyTorch {_torch().__version__}", _in_pytorch),
}
