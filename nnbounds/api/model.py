"""`nnbounds.load`, and the model that it gives."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any, Literal

import numpy as np
import onnx

from nnbounds.analysis.gradient import gradients
from nnbounds.api.tasks import claims_named, claims_or_reals, region_task
from nnbounds.arith.enclosure import Enclosure
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Claims
from nnbounds.combinations import INNER_RANGE, require_combinable
from nnbounds.engine.options import MAX_BITS, Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import require_reproduced, with_runtime
from nnbounds.engine.tensors import Query
from nnbounds.engine.work import error_bounds
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.cutting import cut_at
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.feeds import completed
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.region_reading import Dims, Ranges
from nnbounds.ir.dims import NeedsSizes
from nnbounds.semantics.formats import Arithmetic

Feeds = Mapping[str, Any]
Constants = Literal["cast", "clamp"]

_RANGES_BUDGET = 30.0


class Model:
    """A loaded model: see `load`. Several threads may share one.

    Its methods take feeds as onnxruntime does, and `tensors` to ask for any ONNX tensors in place of the outputs.
    """

    def __init__(self, source: StrPath | onnx.ModelProto) -> None:
        if not isinstance(source, str | os.PathLike | onnx.ModelProto):
            raise UsageError(f"a model is a path or a ModelProto, not {type(source).__name__}")
        with computing(1):
            graph = read_model(source)
            with suppress(NeedsSizes):  # what the declared shapes leave open is checked with the first feeds
                import_program(graph)
        self._workspace = Workspace(graph, source if isinstance(source, onnx.ModelProto) else None)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._workspace.graph.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._workspace.graph.outputs

    @computing(1)
    def run(
        self,
        feeds: Feeds,
        format: str | None = None,
        *,
        tensors: Sequence[str] | None = None,
        kernels: str = "pinned",
        accumulate: str | None = None,
        keep_float32: str | None = None,
        constants: Constants = "cast",
        backend: str = "native",
        jobs: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The run of these kernels. The pinned ones give the same bits on every machine."""
        claims = claims_named("pinned", Arithmetic.named(format, accumulate, keep_float32, constants), kernels=kernels)
        with self._query(feeds, claims, tensors, Effort.using(backend, jobs)) as query:
            return query.values()

    @computing(1)
    def enclose(
        self,
        feeds: Feeds,
        *,
        tensors: Sequence[str] | None = None,
        width: float | None = None,
        backend: str = "native",
        jobs: int | None = None,
        max_bits: int = MAX_BITS,
    ) -> dict[str, Enclosure]:
        """The real values, to 2^-40 of each tensor's largest magnitude, or to an absolute `width`."""
        if width is not None and not (isinstance(width, Real) and 0 < float(width) < math.inf):
            raise UsageError(f"width must be a positive number, not {width!r}")
        with self._query(feeds, Claims(), tensors, Effort.using(backend, jobs, max_bits)) as query:
            return query.enclosures(width)

    @computing(1)
    def roundoff(
        self,
        feeds: Feeds,
        format: str | None = None,
        profile: StrPath = "pinned",
        *,
        tensors: Sequence[str] | None = None,
        kernels: str = "pinned",
        accumulate: str | None = None,
        keep_float32: str | None = None,
        constants: Constants = "cast",
        backend: str = "native",
        jobs: int | None = None,
        max_bits: int = MAX_BITS,
    ) -> dict[str, np.ndarray]:
        """A bound on |float − real| for each element, as float64, and inf where there is none.

        It holds for the run of the kernels, or for every runtime in the profile: "portable", "gpu" or a TOML file.
        """
        claims = claims_named(profile, Arithmetic.named(format, accumulate, keep_float32, constants), kernels=kernels)
        with self._query(feeds, claims, tensors, Effort.using(backend, jobs, max_bits)) as query:
            return error_bounds(query, claims.profile or claims.kernels)

    @computing(1)
    def gradient(
        self,
        feeds: Feeds,
        of: str | None = None,
        weights: Any = None,
        *,
        tensors: Sequence[str] | None = None,
        jobs: int | None = None,
        max_bits: int = MAX_BITS,
    ) -> dict[str, Enclosure]:
        """The real derivatives of Σ weights × `of` (by default, the sum of the first output) by each float input,
        or by each of `tensors`, weights included. At a kink they hold every subgradient, and are not `tight`.
        Indices and steps (Floor, ArgMax) are held fixed. Where the chain rule fails, the ends are −inf and inf."""
        effort = Effort.using("native", jobs, max_bits)
        with computing(effort.jobs):
            return gradients(self._workspace, self._stacked(feeds), of, weights, _names(tensors), effort)

    @computing(1)
    def ranges(
        self,
        ranges: Ranges | None,
        dims: Dims | None = None,
        tensors: Sequence[str] | None = None,
        profile: StrPath = "pinned",
        *,
        vnnlib: StrPath | None = None,
        budget: float | None = None,
        format: str | None = None,
        kernels: str = "pinned",
        accumulate: str | None = None,
        keep_float32: str | None = None,
        constants: Constants = "cast",
        jobs: int | None = None,
    ) -> dict[str, Enclosure]:
        """A range for each element over a whole region, which `ranges`, `dims` and `vnnlib` describe as for `certify`.

        It holds for the kernels' run, for every runtime in the profile, or with "real" for the exact meaning.
        A name in `ranges` may be an inner tensor, which is then taken as an input.
        """
        from nnbounds.analysis.regions.enclose import RangeTask, enclose  # slow to import, and seldom needed

        arithmetic, names = Arithmetic.named(format, accumulate, keep_float32, constants), _names(tensors)
        (claims, real), effort = claims_or_reals(profile, arithmetic, kernels), Effort.using("native", jobs)
        graph = cut_at(self._workspace.graph, ranges if isinstance(ranges, Mapping) else (), names)
        workspace = self._workspace
        if graph is not workspace.graph:
            require_combinable(INNER_RANGE, *claims.asked())
            workspace = Workspace(graph)
        whole = region_task(workspace, claims, ranges, dims, vnnlib, _RANGES_BUDGET if budget is None else budget)
        task = RangeTask(whole.region, names, whole.claims, real, whole.budget)
        with computing(effort.jobs):
            return enclose(workspace, task, effort)

    def _stacked(self, feeds: Feeds) -> Stacked:
        return Stacked.of([completed(self._workspace.graph, feeds)[0]])

    @contextmanager
    def _query(self, feeds: Feeds, claims: Claims, tensors: Sequence[str] | None, effort: Effort) -> Iterator[Query]:
        with computing(effort.jobs):
            stacked, names = self._stacked(feeds), _names(tensors)
            claims = with_runtime(self._workspace, claims)
            require_reproduced(self._workspace, claims.kernels, stacked, effort)
            prepared = self._workspace.prepare(stacked.shapes, claims.arithmetic, names, claims.kernels)
            yield Query(prepared, stacked, effort)

    def __repr__(self) -> str:
        return f"<nnbounds.Model: {', '.join(self.input_names)} -> {', '.join(self.output_names)}>"


AnyModel = Model | StrPath | onnx.ModelProto


def _names(tensors: Sequence[str] | None) -> Sequence[str] | None:
    return [tensors] if isinstance(tensors, str) else tensors


def load(source: StrPath | onnx.ModelProto) -> Model:
    """Read an ONNX model from a path or a ModelProto, and check its operators, types and shapes."""
    return Model(source)


def workspace_of(model: AnyModel) -> Workspace:
    return (model if isinstance(model, Model) else load(model))._workspace
