"""Each setting holds the formula that it names, which is outside the profile without it. NumPy runs the formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nnbounds
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.profiles.forms import NoAffineForm
from nnbounds.proof.profiles.members import Members
from nnbounds.semantics.profiles import GPU, GPU_STRICT, PORTABLE, Profile
from tests.backends.test_linear_bounds import relaxed
from tests.campaign.trial import least_error
from tests.onnx_models import Fed, ModelBuilder, single_node

F, H = np.float32, np.float16
EPSILON = F(1e-5)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(F)


def chain(terms):
    return np.cumsum(terms, -1, terms.dtype)[..., -1:]


def batch_norm():
    x, (scale, bias), mean, variance = 300 + normal(1, 4, 8), normal(2, 4, seed=1), F([300] * 4), F([0.5, 1, 2, 3])
    k = scale / np.sqrt(variance + EPSILON)
    return single_node("BatchNormalization", Fed(x), scale, bias, mean, variance), x * k[:, None] + (bias - mean * k)[
        :, None
    ]


def folded_underflow():
    """The factor is about 7 of the least subnormal, and is rounded to 7."""
    x, scale, zero, variance = F([[[1e30]]]), F([1e-30]), F([0]), F([1e28])
    return single_node("BatchNormalization", Fed(x), scale, zero, zero, variance), x * (scale / np.sqrt(variance))


def one_pass_norm():
    x = 100 + normal(4, 8)
    mean = chain(x) / F(8)
    y = (x - mean) / np.sqrt(chain(x * x) / F(8) - mean * mean + EPSILON)
    return single_node("LayerNormalization", Fed(x), np.ones(8, F)), y


def one_pass_sum(x, computed):
    m = ModelBuilder()
    fed = m.input("x", list(x.shape))
    centred = m.node("Sub", fed, m.node("ReduceMean", fed, [1]))
    return (
        m.finish(m.node("Div", m.node("ReduceSum", m.node("Mul", centred, centred), [1]), 0.125)),
        {"x": x},
    ), computed * 8


def one_pass_off_centre():
    x = 100 + normal(8, 64)
    return one_pass_sum(x, chain(x * x) - chain(x) * chain(x) / F(64))


def running_window():
    """The first square absorbs part of the second, and that is missing once it leaves the window."""
    x = F([64, 0.1, 0.1]).reshape(1, 3, 1, 1)
    squares = (x * x).ravel()
    totals = np.cumsum(F([1, squares[0], squares[1], -squares[0], squares[2], -squares[1]]), dtype=F)[1::2]
    return single_node("LRN", Fed(x), size=1, alpha=1.0, beta=1.0), x / totals.reshape(x.shape)


def addend():
    x, w, c = np.full((1, 64), 0.75, F), np.ones((64, 1), F), F([[2**24]])
    return single_node("Gemm", Fed(x), w, Fed(c)), chain(np.concatenate([c, x], 1))


def attention(q, k, v, result, **attributes):
    q, k, v = (np.asarray(x)[None, None] for x in (q, k, v))
    return single_node("Attention", Fed(q), Fed(k), Fed(v), opset=23, **attributes), np.full(q.shape, result, q.dtype)


def rough_exp():
    """Two equal scores, whose exponentials are 19 ulp off in opposite directions."""
    return attention(F([[0]]), F([[0], [0]]), F([[1], [-1]]), 38 * 2.0**-24)


def half_exponentials():
    """Both round to 1, so the values cancel."""
    operands = (Fed(H([rows])) for rows in ([[1]], [[0], [-2.2e-4]], [[1], [-1]]))
    return single_node("MultiHeadAttention", *operands, num_heads=1, domain="com.microsoft"), H([[[0]]])


ROUGH = replace(PORTABLE.functions, exp=replace(PORTABLE.functions.exp, ulps=100))


def rescaled_blocks():
    """Equal scores in 32 blocks. Each later block rescales the first by an exp(0) that is 100 ulp too large."""
    weights = np.repeat((1 + 100 * 2.0**-23) ** np.arange(31, -1, -1), 16)
    values = F([1] * 16 + [0] * 480 + [-1] * 16)
    return attention(F([[0]]), np.zeros((512, 1), F), values[:, None], weights @ values / weights.sum())


def stepped_range():
    m = ModelBuilder()
    model = m.finish(m.node("Mul", m.node("Range", F(0.1), F(20.05), F(0.1)), m.input("x", [1])))
    return (model, {"x": F([1])}), np.cumsum(np.full(200, 0.1, F), dtype=F)


def split_sum():
    """Each part but the first is absorbed in float16."""
    x = H([[2048] + [0] * 7 + [0.125] * 56])
    return single_node("MatMul", Fed(x), np.ones((64, 1), H)), chain(x.reshape(1, 8, 8).sum(-1))


def fast_exp():
    x = F([-80, 60])
    return single_node("Exp", Fed(x)), np.exp(x.astype(np.float64)) * (1 + 1.17 * np.abs(x) * 2.0**-23)


def fast_softmax():
    weights = np.exp([[0, -60]]) * [1, 1 + 1.17 * 60 * 2.0**-23]
    return single_node("Softmax", Fed(F([[0, -60]]))), weights / weights.sum()


def masked_start():
    m = ModelBuilder()
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", [1, 2]), F([-np.inf, 0]))))
    return (model, {"x": F([[1, 2]])}), F([[np.nan] * 2])


def half_softsign():
    x = normal(64).astype(H)
    return single_node("Softsign", Fed(x)), x / (1 + np.abs(x))


def half_gelu():
    """1 + erf cancels, after erf has been rounded."""
    x = H([-3])
    erf = H(math.erf(x[0] / H(math.sqrt(2))))
    return single_node("Gelu", Fed(x), opset=20), x * (1 + erf) / 2


def half_softmax():
    """In bfloat16, where the allowance for underflow is too small to hide it."""
    x = normal(2, 64).astype(bfloat16)
    powers = np.exp(x.astype(F) - x.astype(F).max(0)).astype(bfloat16).astype(F)
    return single_node("Softmax", Fed(x), axis=0), (powers / powers.sum(0)).astype(bfloat16).astype(F)


def hard_swish():
    x = 4 + np.abs(normal(32))
    return single_node("HardSwish", Fed(x)), x * F(6) / F(6)


def flushed_negation():
    m = ModelBuilder()
    x = m.input("x", [1])
    model = m.finish(m.node("Add", m.node("Mul", m.node("Neg", x), F(1e38)), m.node("Mul", x, F(1e38))))
    return (model, {"x": F([1e-38])}), F([1e-38]) * F(1e38)


LARGE = np.full((2, 64), 3e18, F)
FORMULAS = {
    "a folded norm": ({"folded_norms": ["BatchNormalization"]}, batch_norm),
    "a folded factor that underflows": ({"folded_norms": ["BatchNormalization"]}, folded_underflow),
    "a one-pass norm": ({"one_pass_norms": ["LayerNormalization"]}, one_pass_norm),
    "a one-pass sum with another divisor": ({"variance": "one-pass"}, one_pass_off_centre),
    "squares that overflow": ({"variance": "one-pass"}, lambda: one_pass_sum(F([[2**64] * 2]), F([[np.nan]]))),
    "an addend that is fed": ({"any_addend": True}, addend),
    "scores scaled last": ({"late_scale": True}, lambda: attention(LARGE, LARGE, normal(2, 64), np.nan)),
    "a GELU halved last": ({"late_scale": True}, lambda: (single_node("Gelu", Fed(F([2e38])), opset=20), F([np.inf]))),
    "a HardSwish divided last": ({"late_scale": True}, hard_swish),
    "weights divided last": (
        {"flash_attention": True},
        lambda: attention(F([[0]]), F([[0]] * 4), F([[1e38]] * 4), np.inf),
    ),
    "a rough exp": ({"flash_attention": True}, rough_exp),
    "rescaled blocks": ({"flash_attention": True, "functions": ROUGH}, rescaled_blocks),
    "exponentials that are equal in float16": ({"flash_attention": True}, half_exponentials),
    "a finite mask": (
        {"finite_masks": True},
        lambda: attention(H([[200], [200]]), H([[-200], [200]]), H([[0], [1]]), 1, is_causal=1),
    ),
    "a plain softplus": ({"plain_log_sums": True}, lambda: (single_node("Softplus", Fed(H([100]))), H([np.inf]))),
    "a plain sum that underflows": (
        {"plain_log_sums": True},
        lambda: (single_node("ReduceLogSumExp", Fed(H([-200, -201])), [0]), H([-np.inf])),
    ),
    "a running window": ({"running_window": True}, running_window),
    "a stepped range": ({"stepped_range": True}, stepped_range),
    "operands from the right": (
        {"any_order": ["Sum"]},
        lambda: (single_node("Sum", Fed(F([2**25])), Fed(F([-(2**25)])), Fed(F([1]))), F([0])),
    ),
    "factors in another order": (
        {"any_order": ["ReduceProd"]},
        lambda: (single_node("ReduceProd", Fed(F([1e30, 1e-30, 1e30])), [0]), F([np.inf])),
    ),
    "steps in float16": ({"half_steps": ["Softsign"]}, half_softsign),
    "an erf in float16": ({"half_steps": ["Gelu"]}, half_gelu),
    "exponentials in bfloat16": ({"half_steps": ["Softmax"]}, half_softmax),
    "a split sum": ({"split_sums": 8}, split_sum),
    "a part that overflows": (
        {"split_sums": 2},
        lambda: (single_node("MatMul", Fed(H([[100] * 16])), H([[100]] * 8 + [[-100]] * 8)), H([[np.nan]])),
    ),
    "an exp whose error grows": ({"exp_growth": 1.173}, fast_exp),
    "that exp in a softmax": ({"exp_growth": 1.173}, fast_softmax),
    "a masked start": ({"online_softmax": True, "masked_start": True}, masked_start),
    "a flushed negation": ({"flush": True}, flushed_negation),
}
WITHOUT = Profile("without", flush=False)


def bound_and_error(model, feeds, profile, result):
    loaded = nnbounds.load(model)
    (bound,), (real,) = loaded.roundoff(feeds, profile=profile).values(), loaded.enclose(feeds).values()
    result = result.astype(np.float64)
    return bound, np.where(np.isfinite(result), least_error(np.nan_to_num(result), real), np.inf)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_setting_holds_its_formula(name):
    settings, build = FORMULAS[name]
    (model, feeds), result = build()
    bound, error = bound_and_error(model, feeds, WITHOUT, result)
    assert (error > bound).any()
    bound, error = bound_and_error(model, feeds, replace(WITHOUT, **settings), result)
    assert (error <= bound).all()
    assert np.isfinite(bound).all() or not np.isfinite(result).all() or name == "a finite mask"


@pytest.mark.parametrize("name", FORMULAS)
def test_the_affine_checker_holds_it_too(name):
    settings, build = FORMULAS[name]
    (model, feeds), result = build()
    program = open_subject(nnbounds.certify(model, [feeds], jobs=1), Sources(model)).cases[0].programs.float
    members = Members(program, replace(WITHOUT, **settings), Deadline())
    if np.isfinite(result).all() and name != "a finite mask":
        ((lower, upper),) = members.ends(feeds).values()
        assert ((lower <= result) & (result <= upper)).all()
    else:
        with pytest.raises(NoAffineForm):
            members.ends(feeds)


def test_the_linear_bounds_hold_an_allowance():
    (model, feeds), result = batch_norm()
    box = {name: (x, x) for name, x in feeds.items()}
    for folded in ([], ["BatchNormalization"]):
        run, _ = relaxed(model, box, replace(WITHOUT, folded_norms=folded))
        ends = run.range(*run.program.outputs.values())[0]
        assert ((ends.lower <= result) & (result <= ends.upper)).all() == bool(folded)


def test_a_one_pass_sum_allows_the_underflow_that_its_rule_states():
    """No formula is known to need it all, so this holds the rule to its own words: 16 normals for each term."""
    (model, feeds), result = one_pass_sum(np.zeros((1, 4), F), F([[0]]))
    bound, _ = bound_and_error(model, feeds, replace(WITHOUT, variance="one-pass"), result)
    assert bound >= 8 * 4 * 16 * 2.0**-126


def test_a_plain_sum_may_flush_all_but_its_largest_term():
    model, feeds = single_node("ReduceLogSumExp", Fed(H([-84.5, -87.375])), [0])
    for plain in (False, True):
        bound, error = bound_and_error(model, feeds, Profile("own", flush=True, plain_log_sums=plain), H([-84.5]))
        assert (error <= bound < np.inf) == plain


def test_a_range_of_whole_numbers_costs_nothing_more():
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("Mul", m.node("Range", F(0), F(64), F(2)), m.input("x", [1]))))
    (bound,) = model.roundoff({"x": F([1])}, profile=PORTABLE).values()
    assert not bound.any()


def region(model, profile, **described):
    certificate = nnbounds.certify(model, profile=profile, budget=0.01, jobs=1, **described)
    return certificate, replace(certificate, max_error=None, output_errors=dict.fromkeys(certificate.output_errors))


def masked_softmax(mask):
    m = ModelBuilder()
    return m.finish(m.node("Softmax", m.node("Add", m.input("x", [3, 3]), np.where(mask, F(0), F(-np.inf)))))


def test_only_a_row_that_starts_with_a_mask_is_doubted_in_a_region():
    causal, ranges = np.tril(np.ones((3, 3), bool)), {"x": (-9, 9)}
    assert region(masked_softmax(causal), GPU, ranges=ranges)[0].status == "proved"
    assert region(masked_softmax(causal.T), GPU, ranges=ranges)[0].status == "unknown"
    lenient = region(masked_softmax(causal.T), replace(GPU_STRICT, name="own"), ranges=ranges)[1]
    assert lenient.status == "proved"
    forged = replace(lenient, family=replace(lenient.family, masked_start=True))
    assert nnbounds.check(forged, model=masked_softmax(causal.T)).status != "proved"


def test_the_ranges_of_split_sums_are_checked():
    model = single_node("Gemm", Fed(np.zeros((1, 64), H)), normal(64, 2).astype(H), H([1, 2]))[0]
    split, whole = (region(model, Profile("own", split_sums=parts), ranges={"x0": (-1, 1)})[1] for parts in (8, 1))
    assert nnbounds.check(split, model=model).status == "proved"
    assert nnbounds.check(replace(whole, family=split.family), model=model).status != "proved"


def test_one_proof_with_allowances_covers_every_length():
    m = ModelBuilder(23)
    x = m.input("x", [1, 1, "length", 4])
    model = m.finish(m.node("Attention", x, x, x))
    certificate = region(model, PORTABLE, ranges={"x": (-9, 9)}, dims={"length": (2, 40)})[1]
    assert len(certificate.proofs) == 1 and math.isclose(certificate.tensors[-1].upper, 9, rel_tol=0.01)
    assert nnbounds.check(certificate, model=model).status == "proved"
