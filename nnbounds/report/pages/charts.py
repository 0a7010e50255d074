"""The geometry of the page's charts: nodes from left to right, and a logarithmic axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnbounds.analysis.survey import NodeFigures

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 260, 56, 12, 28
_MOST_POINTS = 900


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    bad: bool


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    ticks: list[tuple[float, str]]
    limit: str
    """An SVG path."""


def range_chart(nodes: Sequence[NodeFigures]) -> Chart:
    """A limit far above every value would flatten the rest, so it is left out."""
    sizes = [node.largest if node.finite else math.inf for node in nodes]
    highest = max((node.largest for node in nodes), default=0)
    limits = [node.limit if node.limit <= highest * 1e8 or not node.finite else None for node in nodes]
    return _chart(nodes, sizes, limits, "reaches", "is not finite")


def error_chart(nodes: Sequence[NodeFigures]) -> Chart:
    errors = [math.inf if node.error is None else node.error for node in nodes]
    return _chart(nodes, errors, [None] * len(nodes), "error at most", "has no bound")


def _chart(nodes: Sequence[NodeFigures], values: list[float], limits: list[float | None], verb: str, bad: str) -> Chart:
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
        points.append(Point(across(at + 0.5), height(value), label, value == math.inf))
        if own := limits[at]:
            limit += f"M{across(start)} {height(own)}H{across(min(start + step, len(nodes)))}"
    ticks = [
        (height(10.0**power), f"1e{power}") for power in range(min(top, 308), low - 1, -math.ceil((top - low) / 6))
    ]
    return Chart(points, ticks, limit)
