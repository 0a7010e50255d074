"""Turning a model into the programs that backends run, once for each shape and choice of formats."""

from __future__ import annotations

import copy
import hashlib
import math
import threading
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from operator import getitem
from pathlib import Path
from typing import Generic, Literal, TypeVar

import numpy as np
from onnx import ModelProto

from nnbounds.arith import floats
from nnbounds.arith.floats import all_finite
from nnbounds.backends import pinned
from nnbounds.certificate.claims import Structure
from nnbounds.constant_cache import owner
from nnbounds.engine.footprint import Costs, Footprint, coarsest, footprint
from nnbounds.engine.lengths import Lengths
from nnbounds.engine.node_warnings import NodeWarnings, true_somewhere
from nnbounds.errors import UsageError
from nnbounds.frontend.flags import Signature
from nnbounds.frontend.fusions import fused_graph, reading_fusions
from nnbounds.frontend.graph import Graph, hash_proto
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.cut import Piece, cut
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.lower import lower
from nnbounds.ir.patterns import FaultRules, fault_rules
from nnbounds.ir.program import Binding, Program, ProgramPair, Var
from nnbounds.ir.recording import decide, follow
from nnbounds.ir.shortcuts import with_shortcuts
from nnbounds.ir.stack import stack
from nnbounds.ir.structure import structure, with_constants
from nnbounds.memory import piece_bytes
from nnbounds.semantics.formats import FORMATS, Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels

T = TypeVar("T")
Cutting = Literal["whole", "joined", "streamed"]
"""Whether a run needs every tensor whole, or only its outputs, or not even those."""
Lowered = tuple[Program, tuple[Structure, ...], NodeWarnings]

_STACKED_ELEMENTS = 1 << 18
_KNOWN_ELEMENTS = 1 << 16
_FIXED_POINT_WORK = 1 << 22


@dataclass(frozen=True, eq=False)
class Runnable:
    """A program stacked for `count` inputs, with what the analyses derive from it."""

    program: Program
    count: int
    pieces: Mapping[Var, Piece] = field(default_factory=dict)
    streamed: Mapping[Var, str] = field(default_factory=dict)
    """If it is the cut form of another, as in `Cut`."""
    _cuts: dict[tuple[int, bool], Runnable | None] = field(default_factory=dict)
    _footprints: dict[Hashable, Footprint] = field(default_factory=dict)

    def piece(self, binding: Binding) -> Piece | None:
        """What a step computes of the uncut program. None for one that only takes a tensor apart, or joins one."""
        return self.pieces.get(binding.var) if self.pieces else Piece(binding)

    @cached_property
    def fault_rules(self) -> FaultRules:
        return fault_rules(self.program)

    @cached_property
    def pinned_constants(self) -> Mapping[Var, np.ndarray | None]:
        """The native pinned values that no input affects, as `evaluate` takes them.

        Large results are left out unless they are views of the weights, since there is a program for each shape.
        """
        program = self.program
        read = {arg for var in program.varying for arg in program.definition[var].args} - program.varying
        stored = {id(owner(step.params["value"])) for step in program.bindings if step.op == "constant"}
        known: dict[Var, np.ndarray] = {}

        def keep(binding: Binding, operands: object, x: np.ndarray) -> None:
            if binding.var in read and (x.size <= _KNOWN_ELEMENTS or id(owner(x)) in stored):
                known[binding.var] = x

        needed = program.ancestors(read)
        evaluate(
            Program(tuple(step for step in program.bindings if step.var in needed), {}, {}), pinned.PINNED, {}, keep
        )
        return dict.fromkeys(program.definition.keys() - with_constants(program, known).definition.keys()) | known

    @cached_property
    def stored_views(self) -> Mapping[Var, np.ndarray]:
        """Finite constants and their reshapes, which are half of a transformer's steps. In the native backends each is
        a view of the stored floats, and shows an observer no fault. Mapped weights are left unread, and out."""
        program, views = self.program, dict[Var, np.ndarray]()
        for step in program.bindings:
            if (
                step.var in program.mapped
                or step.var in self.streamed
                or step.var.dtype not in (np.float32, np.float64)
            ):
                continue
            if step.op == "reshape" and step.args[0] in views:
                views[step.var] = views[step.args[0]].reshape(step.var.sizes)
            elif step.op == "constant" and (value := step.params["value"]).flags.c_contiguous and all_finite(value):
                views[step.var] = value
        return views

    def fitted(
        self, key: Hashable, costs: Callable[[Runnable], Costs], cutting: Cutting, besides: int = 0
    ) -> tuple[Runnable, Footprint]:
        """The same run, cut as far as memory asks, and the most that it takes. `key` stands for `costs`."""

        def cut_to(most: int | None) -> tuple[Runnable, Footprint]:
            runnable = self if most is None else self._cut(most, cutting == "streamed")
            if (own := (key, piece_bytes())) not in runnable._footprints:
                runnable._footprints[own] = footprint(runnable.program, costs(runnable), runnable.streamed)
            return runnable, runnable._footprints[own]

        return cut_to(None) if cutting == "whole" else coarsest(cut_to, besides)

    def _cut(self, most: int, stream: bool) -> Runnable:
        if (most, stream) not in self._cuts:
            found = cut(self.program, most, stream)
            own = Runnable(found.program, self.count, found.pieces, found.streamed) if found.pieces else None
            self._cuts[most, stream] = own
        return self._cuts[most, stream] or self

    @cached_property
    def positions(self) -> Mapping[Var, int]:
        return {binding.var: at for at, binding in enumerate(self.program.bindings)}

    @cached_property
    def suits_fixed_point(self) -> bool:
        """Whether it has products large enough to repay a try."""
        return self.program.multiply_adds >= _FIXED_POINT_WORK

    @cached_property
    def expected_loss(self) -> Mapping[Var, float]:
        """A guess at how many bits a ball's radius grows by from each variable to the outputs.

        A dot product of length n adds n radii, while its value grows only as √n.
        """
        loss = dict.fromkeys(self.program.definition, 0.0)
        for binding in reversed(self.program.bindings):
            own = math.log2(max(binding.multiply_adds, 1)) / 2
            for arg in binding.args:
                loss[arg] = max(loss[arg], loss[binding.var] + own)
        return loss


class _InEachThread(threading.local, Generic[T]):
    def __init__(self, compute: Callable[..., T], size: int) -> None:
        self.get = lru_cache(size)(compute)


def _recent(compute: Callable[..., T], size: int) -> Callable[..., T]:
    """A cache that threads share, and in which each keeps its own latest results whatever the others ask for.

    An analysis that asks twice for a program must get the same one, since variables are told apart by identity.
    """
    cache = _InEachThread(lru_cache(size)(compute), size)
    return lambda *key: cache.get(*key)


@dataclass
class PrecisionHint:
    """What the real runs of one model pass on to the next. It affects only speed."""

    extra_bits: int = 0
    """Beyond the expected loss, as earlier inputs have needed."""
    fixed_point_bits: int | None = None
    """The same for a run in fixed point, where it may be negative. None until one has succeeded."""
    fixed_point_failures: int = 0
    """How many times in a row fixed point has been of no use."""


class Prepared:
    """A float program and a real one, for inputs of one shape. They are the same but in the result of `against`."""

    def __init__(
        self,
        program: Program,
        structure: tuple[Structure, ...] = (),
        hint: PrecisionHint | None = None,
        warnings: NodeWarnings | None = None,
    ) -> None:
        self.pair = ProgramPair.of(program)
        self.structure = structure
        self.warnings = warnings or NodeWarnings()
        self.hint = hint or PrecisionHint()
        self.stacked = self.stacked_real = stacked = _recent(lambda count: Runnable(stack(program, count), count), 4)
        shortened = cache(partial(with_shortcuts, program))
        self.stacked_shortened = _recent(
            lambda count: stacked(count) if shortened() is program else Runnable(stack(shortened(), count), count), 4
        )
        """The quickest program with the real outputs. Its inner steps need not be the model's."""

    def against(self, reference: Prepared) -> Prepared:
        """This float program, with the reference's real one."""
        paired = copy.copy(self)
        paired.pair = ProgramPair(self.pair.float, reference.pair.real)
        paired.hint, paired.stacked_real = reference.hint, reference.stacked_real
        paired.stacked_shortened = reference.stacked_shortened
        paired.warnings = self.warnings.joined(reference.warnings)
        return paired

    @property
    def program(self) -> Program:
        """The float program."""
        return self.pair.float

    def fed(self, inputs: Stacked) -> Stacked:
        """The real program's inputs, rounded to the types that the float program takes."""
        if self.pair.is_one_program:
            return inputs
        arrays = dict(inputs.arrays)
        for name, var in self.program.inputs.items():
            if arrays[name].dtype != var.dtype:
                wide = arrays[name].astype(np.float64)
                arrays[name] = floats.unary("round", FORMATS[var.dtype], wide).astype(var.dtype)
        return Stacked(inputs.count, arrays)

    @cached_property
    def inputs_at_once(self) -> int:
        """Enough to make the kernels' calls long, and few enough to keep their tensors in cache."""
        largest = max((math.prod(var.sizes) for var in self.program.varying), default=1)
        return max(1, min(_STACKED_ELEMENTS // max(largest, 1), 4096))


class Workspace:
    """A model, and what is worth keeping between calls on it."""

    def __init__(self, graph: Graph, proto: ModelProto | None = None) -> None:
        self.graph, self._proto = graph, proto
        lengths = lru_cache(8)(partial(_lengths, graph))
        self._prepare = _recent(partial(_prepare, graph, PrecisionHint(), lengths), 64)

    def __reduce__(self) -> tuple[type[Workspace], tuple[Graph]]:
        """Only the model goes to another machine."""
        return Workspace, (self.graph,)

    def stored(self) -> Path | ModelProto:
        """The model as a runtime reads it."""
        if self.graph.path:
            return self.graph.path
        if self._proto is None or hash_proto(self._proto) != self.graph.sha256:
            raise UsageError("the ModelProto has changed since it was loaded: load it again")
        return self._proto

    def prepare(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        arithmetic: Arithmetic,
        tensors: Sequence[str] | None = None,
        kernels: Kernels = PINNED,
    ) -> Prepared:
        """The program that computes `tensors`, or else the outputs."""
        signature = Signature.of(shapes).read_by(self.graph)
        return self._prepare(signature, arithmetic, kernels, None if tensors is None else tuple(tensors))


def _prepare(
    graph: Graph,
    hint: PrecisionHint,
    lengths: Callable[..., Lengths[Lowered]],
    shapes: Signature,
    arithmetic: Arithmetic,
    kernels: Kernels,
    tensors: tuple[str, ...] | None,
) -> Prepared:
    if kernels.runtime is None:
        ranks = frozenset((name, len(shape)) for name, shape in shapes.items())
        program, listed, warnings = lengths(arithmetic, kernels, tensors, ranks, frozenset(shapes.flags.items()))(
            shapes
        )
        graph.require_unchanged()
        return Prepared(program, listed, hint, warnings)
    written = _prepare(graph, hint, lengths, shapes, arithmetic, PINNED, tensors)
    with reading_fusions():  # a runtime's steps change with the length, so these are not recorded
        running = fused_graph(graph, kernels.runtime.fusions)
        program = lowered_graph(running, arithmetic, kernels, tensors, shapes, "onnxruntime's fused graph")[0]
    paired = Prepared(program).against(written)
    paired.structure, paired.warnings = written.structure, written.warnings
    return paired


def _lengths(
    graph: Graph, arithmetic: Arithmetic, kernels: Kernels, tensors: tuple[str, ...] | None, *alike: Hashable
) -> Lengths[Lowered]:
    """`alike` is what its signatures have in common."""
    return Lengths(partial(lowered_graph, graph, arithmetic, kernels, tensors))


def lowered_graph(
    graph: Graph,
    arithmetic: Arithmetic,
    kernels: Kernels,
    tensors: tuple[str, ...] | None,
    shapes: Signature,
    title: str = "the model",
) -> Lowered:
    program = imported = import_program(graph, shapes)
    for name in tensors or ():
        if name not in program.tensors:
            raise UsageError(f"{title} has no tensor {name!r}")
    program = program.returning(
        program.outputs if tensors is None else {name: program.tensors[name] for name in tensors}
    )
    return *lower_with_structure(program, arithmetic, kernels), NodeWarnings.of(imported, program, arithmetic)


def lower_with_structure(
    program: Program, arithmetic: Arithmetic, kernels: Kernels = PINNED, moving: Container[Var] = ()
) -> tuple[Program, tuple[Structure, ...]]:
    """The lowered program with its structure as constants, and the list of that. Nothing `moving` is structure."""

    def summed_up(part: Program) -> dict[str, np.ndarray]:
        met = decide(true_somewhere, lower(part, arithmetic, kernels))
        return {name: np.array(name in met) for name in part.outputs}

    bindings = [binding for binding in structure(program, summed_up) if binding.var not in moving]
    if not bindings:
        return lower(program, arithmetic, kernels), ()
    as_stored = lower(program.returning({str(i): b.var for i, b in enumerate(bindings)}), Arithmetic())
    values = follow(_outputs, as_stored)
    program = with_constants(program, {b.var: follow(getitem, values, at) for at, b in enumerate(bindings)})
    return lower(program, arithmetic, kernels), follow(_listed, [b.source.node for b in bindings], values)


def _outputs(program: Program) -> list[np.ndarray]:
    return [np.array(value, order="C") for value in evaluate(program, pinned.PINNED, {}).values()]


def _listed(nodes: Sequence[str], values: Sequence[np.ndarray]) -> tuple[Structure, ...]:
    each = zip(nodes, values, strict=True)
    return tuple(Structure(node, x.shape, hashlib.sha256(x.tobytes()).hexdigest()) for node, x in each)
