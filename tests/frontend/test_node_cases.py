"""ONNX's node tests pass, and docs/operators.md says what is true."""

import re
from pathlib import Path

import onnx
import pytest

from nnbounds.frontend import limits
from nnbounds.frontend.operators.table import FUSED, NEWEST_OPSET, OLDEST_OPSET
from tests.frontend.node_cases import SUPPORTED, outcomes, row

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (\w+) \| (\d+) \|", PAGE.partition("## ONNX's node tests")[2], re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", SUPPORTED)
def test_the_node_tests_pass(op_type):
    counts = outcomes(op_type)
    assert counts["passed"]
    if f"onnx {onnx.__version__}" in PAGE:  # other releases define other cases
        assert row(op_type, counts) in PAGE.splitlines()


def test_the_page_lists_exactly_the_supported_operators():
    assert [name for name, _ in ROWS] == SUPPORTED
    assert f"{sum(int(passed) for _, passed in ROWS):,} pass" in PAGE
    assert f"opsets {OLDEST_OPSET} to {NEWEST_OPSET}" in PAGE
    fusions = PAGE.partition("## onnxruntime's fusions")[2].split("\n\n")[1]
    assert set(re.findall(r"`(\w+)`", fusions)) == {name.removeprefix("com.microsoft.") for name in FUSED}


@pytest.mark.parametrize(
    ("title", "limit"),
    [
        ("Nodes in a model", limits.MOST_NODES),
        ("Nesting of calls and branches", limits.DEEPEST_NESTING),
        ("Elements in a tensor", limits.MOST_ELEMENTS),
        ("Axes of a tensor", limits.LARGEST_RANK),
        ("Terms of a ReduceProd, or of a reducing scatter", limits.LONGEST_UNROLLED),
    ],
)
def test_the_page_states_the_limits(title, limit):
    assert f"| {title} | {limit:,} |" in PAGE
