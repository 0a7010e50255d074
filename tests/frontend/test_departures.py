"""Nodes on which ONNX's words, its reference and onnxruntime differ, or that are easily read as another function."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import nnbounds
from tests.frontend.differential.opinions import by_onnxruntime, with_body_inlined
from tests.frontend.numpy_meaning import assert_refused, floats
from tests.onnx_models import Fed, single_node

LOWEST = np.finfo(np.float32).min


def result(model, feeds, **options):
    return nnbounds.load(model).run(feeds, **options)["it"]


def certified(model, feeds, **options):
    return nnbounds.certify(model, [feeds], **options)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"softcap": 1.7, "scale": 0.3}, {"softmax_precision": TensorProto.FLOAT16}, {"softmax_precision": 11}],
)
def test_attention_has_the_bits_of_its_function_body(dtype, attributes):
    operands = [floats(1, 2, 5, 6, seed=seed, dtype=dtype) for seed in range(3)]
    node = single_node("Attention", *operands, floats(5, 5, dtype=dtype), opset=23, **attributes)
    assert result(*node).tobytes() == result(with_body_inlined(node[0]), node[1]).tobytes()


def test_scores_that_half_precision_cannot_hold_overflow():
    q = Fed(np.full((1, 1, 2, 64), 100, np.float32))
    node = single_node("Attention", q, q, floats(1, 1, 2, 64), opset=23)
    assert certified(*node, format="float16").inputs[0].verdict == "overflow"
    assert certified(*node, format="float16", keep_float32="Attention").status == "proved"


def test_a_softmax_precision_outlasts_the_accumulator():
    operands = [floats(1, 1, 40, 1, seed=seed, dtype=np.float16) for seed in range(3)]
    plain, wide = (
        nnbounds.load(model).run(feeds, accumulate="float16")["it"]
        for model, feeds in (
            single_node("Attention", *operands, opset=23, **given) for given in ({}, {"softmax_precision": 1})
        )
    )
    assert not np.array_equal(plain, wide)


def test_only_a_row_that_the_lowest_number_hides_whole_gets_a_warning():
    x = floats(1, 1, 2, 4)
    for row, differs in (([0, LOWEST], False), ([-np.inf, -np.inf], False), ([LOWEST, LOWEST], True)):
        model, feeds = single_node("Attention", x, x, x, Fed(np.float32([[0, 0], row])), opset=23)
        theirs = by_onnxruntime(model, feeds)
        assert any("onnxruntime gives zeros" in text for text in certified(model, feeds).warnings) == differs
        assert differs or theirs is None or np.allclose(result(model, feeds), theirs[0], atol=1e-6)


def test_onnxruntimes_own_attention_has_no_guard():
    operands = floats(1, 3, 4), floats(4, 12), floats(12), Fed(np.zeros((1, 3), np.int32))
    node = single_node("Attention", *operands, domain="com.microsoft", num_heads=2, mask_filter_value=-np.inf)
    assert np.isnan(by_onnxruntime(*node)[0]).all() and np.isnan(result(*node)).all()


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization"])
def test_a_norm_scales_in_the_type_of_its_input(op_type):
    x, scale, bias = (floats(*shape, seed=len(shape), dtype=np.float16).value for shape in ((9, 8), (8,), (1, 8)))
    affine = (scale, bias) if op_type == "LayerNormalization" else (scale,)
    normalized = result(*single_node(op_type, Fed(x.astype(np.float32)), np.ones(8, np.float32), opset=23))
    expected = normalized.astype(np.float16) * scale + (bias if len(affine) > 1 else np.float16(0))
    assert np.array_equal(result(*single_node(op_type, Fed(x), *affine, opset=23)), expected)


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization"])
def test_the_stash_type_holds_for_float64(op_type):
    x = Fed([[1e30, -1e30]])
    narrow = certified(*single_node(op_type, x, np.ones(2), opset=23))
    assert narrow.inputs[0].verdict == "overflow" and "stash_type" in narrow.warnings[0]
    wide = certified(*single_node(op_type, x, np.ones(2), opset=23, stash_type=TensorProto.DOUBLE))
    assert wide.status == "proved" and not wide.warnings


@pytest.mark.parametrize(("format", "lowest"), [(None, LOWEST), ("float16", -65504), ("float64", LOWEST)])
def test_a_limit_that_clip_leaves_out_is_finite_in_every_format(format, lowest):
    node = single_node("Clip", np.float32([-np.inf, 1, 9]), None, Fed(np.float32(5)))
    assert result(*node, format=format).tolist() == [lowest, 1, 5]
    (warning,) = certified(*node, format=format).warnings
    assert "reference keeps the infinity" in warning


def test_an_ordinary_clip_is_exact_and_has_no_warning():
    model, feeds = single_node("Clip", Fed(np.float32([-1, 2])), np.float32(0))
    for checker, certificate in (
        ("z3", certified(model, feeds, format="float16")),
        ("arb", certified(model, feeds)),
        (None, certified(model, feeds, format="float16", profile="portable")),
        (None, nnbounds.certify(model, ranges={"x0": (-1, 2)}, format="float16", budget=0.1)),
    ):
        assert certificate.max_error < 1e-2 and not certificate.warnings
        assert nnbounds.check(certificate, checker, model=model).status != "refuted"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_range_of_floats_has_onnxruntimes_length(dtype):
    for tenths in range(1, 30):
        node = single_node("Range", dtype(0), dtype(3 * tenths / 10), dtype(tenths / 10))
        assert result(*node).shape == by_onnxruntime(*node)[0].shape


def test_a_float64_exponent_is_not_narrowed():
    assert np.isnan(result(*single_node("Pow", Fed(np.float32(-2)), Fed(2 + 2.0**-40))))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "expected"),
    [
        ("Slice", ([3], [2**63 - 1], [2], [-1]), {}, []),
        ("Squeeze", ([],), {}, [0, 1, 2, 3, 4, 5]),
        ("MaxPool", (), {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}, [2, 4]),
        ("MaxPool", (), {"kernel_shape": [1], "strides": [6], "auto_pad": "SAME_UPPER"}, [0]),
        ("MaxPool", (), {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"}, [1, 2, 3, 4, 5, 4]),
        ("Conv", ([[[1.0]]],), {"strides": [6], "auto_pad": "SAME_UPPER"}, [0]),
    ],
)
def test_where_onnxruntime_departs_the_spec_is_followed_with_a_warning(op_type, operands, attributes, expected):
    node = single_node(op_type, Fed(np.arange(6, dtype=np.float32).reshape(1, 1, 6)), *operands, **attributes)
    assert result(*node).tolist() == [[expected]]
    (warning,) = certified(*node).warnings
    assert warning.startswith(f"node 'it' ({op_type}): ")


@pytest.mark.parametrize(("value", "to", "warned"), [(-1.0, 2, True), (255.9, 2, False), (-np.inf, 7, False)])
def test_a_constant_that_is_cast_out_of_range_gets_a_warning(value, to, warned):
    assert bool(certified(*single_node("Cast", np.float32(value), to=to)).warnings) == warned


def test_what_runtimes_read_in_different_ways_may_be_refused():
    assert_refused("must be 0 or 1", "ReduceMax", floats(2), keepdims=2)
    assert_refused("uint32 cannot hold alpha", "Gemm", *[np.ones((1, 1), np.uint32)] * 2, alpha=-1.0)


def with_function(domain, name, body, opset=18):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2,2,2] x) => (float[2,2,2] it) { it = Neg(x) }'
        f'<domain: "d", opset_import: ["": {opset}]> f(x) => (y) {{ y = {body} }}'
    )
    model.opset_import.add(domain=domain, version=1)
    model.graph.node[0].domain = model.functions[0].domain = domain
    model.graph.node[0].op_type = model.functions[0].name = name
    return model, {"x": floats(2, 2, 2).value}


def test_a_dot_in_a_functions_name_does_not_make_it_onnxruntimes_operator():
    model, feeds = with_function("com", "microsoft.Gelu", "Neg(x)")
    assert np.array_equal(result(model, feeds), -feeds["x"])


def test_a_function_that_an_operator_hides_gets_a_warning():
    assert "has a function of this name" in certified(*with_function("com.microsoft", "Gelu", "Neg(x)")).warnings[0]


def test_a_functions_opset_must_not_conflict_with_the_models():
    assert not certified(*with_function("my", "f", "Softmax(x)", opset=13)).warnings
    assert "opset 12 and the model opset 18" in certified(*with_function("my", "f", "Neg(x)", opset=12)).warnings[0]
    with pytest.raises(nnbounds.ModelError, match="define Softmax differently"):
        nnbounds.load(with_function("my", "f", "Softmax(x)", opset=12)[0])


@pytest.mark.parametrize(
    ("op", "small", "large", "exact"),
    [
        ("Pow", [[3], [33]], [[3], [39]], 3**39),
        ("ReduceProd", [[3**20, -(3**13)]], [[3**20, -(3**19)]], -(3**39)),
        ("ReduceSumSquare", [[3**16]], [[3**19]], 3**38),
        ("ReduceSum", [[2**51, 1]], [[2**53, 1]], 2**53 + 1),
        ("ReduceL1", [[2**51, -1]], [[-(2**52), 2**52 + 1]], 2**53 + 1),
        ("ReduceMean", [[2**51, 2]], [[2**54, 2]], 2**53 + 1),
    ],
)
def test_an_integer_that_onnxruntime_rounds_to_float64_gets_a_warning(op, small, large, exact):
    assert not certified(*single_node(op, *(Fed(np.int64(x)) for x in small))).warnings
    model, feeds = single_node(op, *(Fed(np.int64(x)) for x in large))
    assert result(model, feeds).item() == exact != int(float(exact))
    assert "beyond 2^53" in certified(model, feeds).warnings[0]


def test_terms_that_onnxruntime_rounds_get_a_warning_though_they_cancel():
    model, feeds = single_node("ReduceSum", Fed(np.int64([[2**53 + 1, -(2**53)]])))
    assert result(model, feeds).item() == 1 and "beyond 2^53" in certified(model, feeds).warnings[0]


def test_a_mean_of_integers_does_not_overflow_with_its_sum():
    model, feeds = single_node("ReduceMean", Fed(np.int32([[2**31 - 1, 2**31 - 3]])))
    assert result(model, feeds).item() == 2**31 - 2 and certified(model, feeds).status == "proved"
