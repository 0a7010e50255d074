"""The node tests that the onnx package defines, run through the public API.

python -m tests.frontend.node_cases    # prints the table of docs/operators.md
"""

import re
import warnings
from collections import Counter, defaultdict
from functools import cache

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import nnbounds
from nnbounds.frontend.operators.table import OLDEST_OPSET, OPERATORS
from nnbounds.semantics.formats import SUB_BYTE_INTEGERS, integer_limits, is_float, is_narrow
from tests.onnxruntime_runs import by_onnxruntime

SUPPORTED = sorted([*OPERATORS, "If"])

REFUSALS = {
    "other types": r"unsupported element type|a cast to \w+ is not|not declared as a tensor|Sequence|Optional",
    "training": r"training mode is not supported",
}
"""The stated limits, and the message that each gives. Any other refusal fails its test."""

DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""It counts places beyond the padding, which onnxruntime does not. It is checked against onnxruntime."""


@cache
def cases_by_operator():
    """Those of one node. The `_expanded` ones test how ONNX spells an operator out."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    found = defaultdict(list)
    for case in cases:
        nodes = case.model.graph.node
        if len(nodes) == 1 and "_expanded" not in case.name and nodes[0].domain == "":
            found[nodes[0].op_type].append(case)
    return found


def outcomes(op_type):
    """How many cases pass, and how many each stated limit refuses. Any other outcome raises."""
    counts = Counter()
    for case in cases_by_operator()[op_type]:
        try:
            for inputs, outputs in case.data_sets:
                _check(case, inputs, _by_onnxruntime(case.model, inputs) if case.name == DISPUTED else outputs)
            counts["disputed" if case.name == DISPUTED else "passed"] += 1
        except Exception as error:
            limits = [name for name, message in REFUSALS.items() if re.search(message, str(error))]
            if not (isinstance(error, nnbounds.ModelError) and limits):
                error.add_note(f"in {case.name}")
                raise
            counts[limits[0]] += 1
    return counts


def row(op_type, counts):
    refused = ", ".join(f"{counts[name]} {name}" for name in (*REFUSALS, "disputed") if counts[name])
    return f"| {op_type} | {counts['passed']} | {refused} |".replace("|  |", "| |")


def _by_onnxruntime(model, inputs):
    feeds = dict(zip((value.name for value in model.graph.input), inputs, strict=True))
    return by_onnxruntime(model, feeds)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _loaded(proto, inputs):
    """The cases feed shapes, axes and the like, which a real model stores. Those are stored, from the last back."""
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    # A case names the opset of its operator's last change, so it holds for every later one.
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    feeds = dict(zip((value.name for value in model.graph.input), inputs, strict=True))
    while True:
        try:
            return nnbounds.load(model), {name: _array(value) for name, value in feeds.items()}
        except nnbounds.ModelError as error:
            if "must be computed from shapes" not in str(error):
                raise
            name, value = feeds.popitem()
            model.graph.initializer.append(numpy_helper.from_array(_array(value), name))


def _check(case, inputs, outputs):
    model, feeds = _loaded(case.model, inputs)
    floats, reals, bounds = model.run(feeds, jobs=1), model.enclose(feeds, jobs=1), model.roundoff(feeds, jobs=1)
    for name, expected in zip(model.output_names, map(_array, outputs), strict=True):
        ours, real = floats[name], reals[name]
        assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
        if (
            expected.dtype in SUB_BYTE_INTEGERS
            or is_narrow(expected.dtype)
            or re.search("quantizelinear|qlinear", case.name)
        ):
            defined = _within_range(_array(inputs[0]), expected.dtype) if "cast" in case.name else True
            _check_quantised(ours, np.where(defined, expected, ours), real, bounds[name])
            continue
        if not is_float(expected.dtype):
            np.testing.assert_array_equal(ours, expected)
            assert np.all((real.lower <= expected) & (expected <= real.upper))
            continue
        tolerance = _tolerance(case, expected)
        ours, expected = ours.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(ours, expected, **tolerance)
        finite = np.isfinite(expected)  # where a float overflows, the real value does not
        tolerance["atol"] += 2**-40 * np.abs(expected[finite]).max(initial=0)  # the width of an enclosure
        for end in (real.lower, real.upper):
            np.testing.assert_allclose(end[finite], expected[finite], **tolerance)
        reach = bounds[name][finite]
        assert np.isfinite(reach).all()
        assert np.all((real.lower[finite] <= ours[finite] + reach) & (ours[finite] - reach <= real.upper[finite]))


def _within_range(x, dtype):
    """ONNX leaves a cast to integers undefined out of range. Its cases have such elements all the same."""
    if is_float(dtype):
        return True
    least, most = integer_limits(dtype)
    return (least <= x.astype(np.float64)) & (x.astype(np.float64) <= most)


def _check_quantised(ours, expected, real, reach):
    """The real value is not on the grid, so only the bound ties it to the expected one."""
    ours, expected = ours.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(ours, expected)
    known = np.isfinite(expected) & np.isfinite(real.lower)
    assert np.isfinite(reach[known]).all()
    assert np.all((real.lower[known] <= ours[known] + reach[known]) & (ours[known] - reach[known] <= real.upper[known]))


def _tolerance(case, expected):
    """The case's own. Its half-precision results round at every step, so they get 2 ulp of the largest."""
    if expected.itemsize > 2:
        return {"rtol": case.rtol, "atol": case.atol}
    wide = expected.astype(np.float64)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    return {"rtol": case.rtol, "atol": max(case.atol, 2 * float(ml_dtypes.finfo(expected.dtype).eps) * largest)}


if __name__ == "__main__":
    for op_type in SUPPORTED:
        print(row(op_type, outcomes(op_type)))
