"""A program that is replayed for new sizes is, binding for binding, the one that importing and lowering would give."""

import random
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from nnbounds.engine import prepared
from nnbounds.engine.lengths import Lengths
from nnbounds.engine.prepared import Workspace, lowered_graph
from nnbounds.errors import ModelError
from nnbounds.frontend.flags import Signature
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.feeds import completed
from nnbounds.ir.program import Var
from nnbounds.ir.recording import record
from nnbounds.ir.stack import stack
from nnbounds.semantics.formats import FLOAT16, Arithmetic
from nnbounds.semantics.kernels import PINNED
from tests.frontend.differential.judging import drawn
from tests.frontend.differential.schemas import SUPPORTED, versions

FOLDER = Path(__file__).parents[1] / "exports"
EXPORTS = sorted(path.stem for path in FOLDER.glob("*.onnx"))
QUICK = ("bert.torchscript", "t5.dynamo", "llama.builder")
SIZES = [(1, 1, 5), (1, 1, 1), (2, 2, 2), (2, 4, 8), (2, 16, 0), (3, 33, 2), (2, 600, 1)]
"""The batch, the length and the past."""
slow = partial(pytest.param, marks=pytest.mark.slow)


def spelled_out(x, numbers):
    """Plain data that is equal only if everything is, types included. Variables are numbered as they come."""
    if type(x) is Var:
        if x in numbers:
            return numbers[x]
        numbers[x] = len(numbers)
    if type(x) is np.ndarray:
        return x.dtype, x.shape, x.tobytes()
    if type(x) in (tuple, list, dict):
        return type(x), *(spelled_out(part, numbers) for part in (x.items() if type(x) is dict else x))
    if is_dataclass(x):
        return type(x), *(spelled_out(getattr(x, field.name), numbers) for field in fields(x))
    return type(x), repr(x)


def outcome(build, shapes):
    try:
        return spelled_out(build(shapes), {})
    except ModelError as error:
        return str(error)


def signature(graph, batch, length, past):
    def size(name, axis, declared):
        if isinstance(declared, int):
            return declared
        if "past" in name and axis == 3:
            return completed(graph, {"input_ids": np.zeros((1, 1), np.int64)})[0][name].shape[3]
        if "past" in name:
            return batch if axis == 0 else past
        has_past = name == "attention_mask" and any("past" in other for other in graph.inputs)
        return batch if axis == 0 else length + past * has_past

    inputs = graph.inputs.items()
    return Signature({name: tuple(size(name, *axis) for axis in enumerate(x.shape)) for name, x in inputs}, {})


@pytest.mark.parametrize("name", [name if name in QUICK else slow(name) for name in EXPORTS])
def test_each_length_of_an_export_has_the_program_of_a_fresh_import(name):
    """The lengths meet 1, the batch, the heads and the widths, the limit of folding, and the end of the positions."""
    graph, built = read_model(FOLDER / f"{name}.onnx"), []
    build = partial(lowered_graph, graph, Arithmetic(FLOAT16 if "dynamo" in name else None), PINNED, None)
    lengths = Lengths(lambda shapes: built.append(shapes) or build(shapes))
    lengths(signature(graph, 5, 6, 9))
    lengths(signature(graph, 3, 5, 7))
    usual = signature(graph, 6, 7, 10)
    assert outcome(lengths, usual) == outcome(build, usual) and len(built) == 2
    for shapes in dict.fromkeys(signature(graph, *sizes) for sizes in SIZES):
        assert outcome(lengths, shapes) == outcome(build, shapes)


def test_a_workspace_imports_nothing_for_the_later_steps_of_a_decoder(monkeypatch):
    workspace = Workspace(graph := read_model(FOLDER / "gpt2.torchscript.onnx"))
    for length, past in ((4, 0), (1, 4)):
        workspace.prepare(signature(graph, 1, length, past), Arithmetic())
    monkeypatch.setattr(prepared, "import_program", None)
    for past in range(5, 20):
        program = workspace.prepare(signature(graph, 1, 1, past), Arithmetic()).program
        assert program.outputs["present.0.key"].shape[2] == past + 1


def replays_of_drawn_node(name, seed):
    """How many replays were held to an import. Equal sizes mostly change together, so that the node stays valid."""
    draw, generator = drawn(name, seed), random.Random(seed)
    try:
        graph = read_model(draw.model())
    except ModelError:
        return 0

    def build(sizes):
        each = iter(sizes)
        shapes = {name: tuple(islice(each, x.ndim)) for name, x in draw.feeds.items()}
        return lowered_graph(graph, Arithmetic(), PINNED, None, Signature(shapes, {}))

    sizes, count = [size for x in draw.feeds.values() for size in x.shape], 0
    if made := record(build, sizes):
        assert spelled_out(made[0], {}) == outcome(build, sizes)
        for _ in range(4):
            new = {size: generator.randint(0, 6) for size in sizes if generator.random() < 0.4}
            other = [new.get(size, size) + (generator.random() < 0.05) for size in sizes]
            if other != sizes and (replayed := made[1].replayed(other)) is not None:
                assert spelled_out(replayed, {}) == outcome(build, other), f"seed {seed}, sizes {other}: {draw}"
                count += 1
    return count


@pytest.mark.slow
def test_every_operator_is_replayed_as_it_is_imported():
    assert sum(replays_of_drawn_node(name, 0) for name in filter(versions, SUPPORTED)) > 50


@pytest.mark.parametrize("name", ["llama.builder", "t5.dynamo"])
def test_a_stacked_program_is_well_typed(name):
    graph = read_model(FOLDER / f"{name}.onnx")
    program = lowered_graph(graph, Arithmetic(), PINNED, None, signature(graph, 2, 3, 4))[0]
    for step in stack(program, 5).bindings:
        assert repr(step.primitive.typing(*step.args, **step.params)) == repr(step.var)
