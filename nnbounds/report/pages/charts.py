"""The geometry of the page's charts: nodes from left to right, and a logarithmic axis."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

from nnbounds.analysis.explain import layer_of
from nnbounds.analysis.survey import Survey

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 260, 56, 38, 28
_LETTER = 6.4
"""About the width of one in a label."""
_MOST_POINTS = 900


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    bad: bool


@dataclass(frozen=True)
class Band:
    """The nodes of one layer."""

    x: float
    width: float
    layer: str
    label: str
    """As much of its name as fits."""


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    ticks: list[tuple[float, str]]
    limit: str
    """An SVG path."""
    bands: list[Band]
    fault: tuple[float, str] | None
    """Where the first fault is, and its node."""


def range_chart(survey: Survey) -> Chart:
    """A limit far above every value would flatten the rest, so it is left out."""
    nodes = survey.nodes
    sizes = [node.largest if node.finite else math.inf for node in nodes]
    highest = max((node.largest for node in nodes), default=0)
    limits = [node.limit if node.limit <= highest * 1e8 or not node.finite else None for node in nodes]
    return _chart(survey, sizes, limits, "reaches", "is not finite")


def error_charts(survey: Survey) -> tuple[Chart, Chart] | None:
    """Absolute and relative, at the nodes that have a real side. A bound beside values that are all 0 is left out."""
    matched = replace(survey, nodes=tuple(node for node in survey.nodes if node.counterpart))
    if not matched.nodes:
        return None
    errors = [math.inf if node.error is None else node.error for node in matched.nodes]
    shares = [math.inf if node.error is None else node.relative_error or 0 for node in matched.nodes]
    none = [None] * len(errors)
    return (
        _chart(matched, errors, none, "error at most", "has no bound"),
        _chart(matched, shares, none, "relative error about", "has no bound"),
    )


def _bands(survey: Survey, across: Callable[[float], float]) -> Iterator[Band]:
    """A node of no module, or of one that holds the layers, stays with the layer before it."""
    own = [layer_of(node.source.module) for node in survey.nodes]
    outer = {layer[:at] for layer in set(own) for at in range(len(layer)) if not at or layer[at] == "."}
    layers: Iterator[str] = accumulate(own, lambda before, layer: before if layer in outer else layer)
    start = 0
    for layer, run in groupby(layers):
        end = start + len(list(run))
        width, parts = across(end) - across(start), layer.split(".")
        endings = (".".join(parts[at:]) for at in range(len(parts)))
        label = next((text for text in endings if len(text) * _LETTER <= width), "")
        yield Band(across(start), round(width, 1), layer, label)
        start = end


def _chart(survey: Survey, values: list[float], limits: Sequence[float | None], verb: str, bad: str) -> Chart:
    nodes = survey.nodes
    logs = [math.log10(x) for x in (*values, *limits) if x and x < math.inf] or [0.0]
    top = math.floor(max(logs)) + 1
    low = max(math.floor(min(logs)), top - 24)

    def height(value: float) -> float:
        share = (top - min(max(math.log10(value), low), top)) / (top - low) if value else 1
        return round(TOP + share * (HEIGHT - TOP - BOTTOM), 1)

    def across(place: float) -> float:
        return round(LEFT + place / len(nodes) * (WIDTH - LEFT - 8), 1)

    step = math.ceil(len(nodes) / _MOST_POINTS) or 1
    points, limit = [], ""
    for start in range(0, len(nodes), step):  # in a long model, each point is the highest of its neighbours
        at = max(range(start, min(start + step, len(nodes))), key=values.__getitem__)
        node, value = nodes[at], values[at]
        figure = bad if value == math.inf else f"{verb} {value:.4g}"
        label = f"{node.source.node} ({node.source.op_type}, {node.format}): {figure}"
        is_bad = value == math.inf
        points.append(Point(across(at + 0.5), TOP - 14 if is_bad else height(value), label, is_bad))
        if own := limits[at]:
            limit += f"M{across(start)} {height(own)}H{across(min(start + step, len(nodes)))}"
    ticks = [
        (height(10.0**power), f"1e{power}") for power in range(min(top, 308), low - 1, -math.ceil((top - low) / 6))
    ]
    places = {node.source: at for at, node in reversed(list(enumerate(nodes)))}
    reached = (places[source] for source in survey.fault_path if source in places)
    fault = next(((across(at + 0.5), survey.fault_path[0].node) for at in reached), None)
    return Chart(points, ticks, limit, [*_bands(survey, across)], fault)
