"""Naming the models and the data that a certificate is about."""

from typing import Any

from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.files import anchored
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.labels import Labels


def subjects(workspace: Workspace, task: Task) -> dict[str, Any]:
    """The fields of a certificate that say which models and data it is about."""
    graph, inputs, labels = workspace.graph, task.inputs, task.labels
    return {
        "reference": model_subject(task.reference.graph) if task.reference else None,
        "model": model_subject(graph),
        "input_set": set_subject(inputs),
        "labels": _data_subject(labels, len(labels.values), ({"labels": labels.values},)) if labels else None,
        "tokenizer": tokenizer_subject(inputs),
    }


def model_subject(graph: Graph) -> ModelSubject:
    graph.require_unchanged()
    return ModelSubject(graph.path and anchored(graph.path), graph.sha256, graph.external_sha256, graph.reading)


def set_subject(inputs: InputSet) -> DataSubject:
    return _data_subject(inputs, len(inputs), tuple(run.arrays for run in inputs.runs))


def tokenizer_subject(inputs: InputSet) -> FileSubject | None:
    return FileSubject(anchored(inputs.tokenizer[0]), inputs.tokenizer[1]) if inputs.tokenizer else None


def _data_subject(data: InputSet | Labels, count: int, values: tuple) -> DataSubject:
    if data.path is None:
        return DataSubject(None, None, data.values_sha256(), count, values)
    return DataSubject(anchored(data.path), data.file_sha256, data.values_sha256(), count)
