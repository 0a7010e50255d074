"""Generated text, against onnxruntime's own decoding and against models whose logits are known by hand."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import nnbounds
from benchmarks.generate import decoded_by_onnxruntime
from nnbounds.certificate.generation import Divergence
from nnbounds.cli.main import main
from nnbounds.inputs.decoders import Decoder
from nnbounds.inputs.feeds import completed
from tests.decoders import COUNTING, NEAR_TIE, WORDS, averaging, bigram, tokenizer
from tests.onnx_models import ModelBuilder

EXPORTS = Path(__file__).parents[1] / "exports"
PROMPT = [3, 9, 4]
slow = pytest.mark.slow


def generated(model, prompt=PROMPT, count=4, **options):
    feeds = prompt if isinstance(prompt, dict) else {"input_ids": [prompt]}
    return nnbounds.generate(model, [feeds], max_new_tokens=count, jobs=1, **options)


def text_of(*arguments, **options):
    """Of a certificate that the checker accepts."""
    certificate = generated(*arguments, **options)
    models = {"model": arguments[0], "reference": options.get("reference")}
    assert (result := nnbounds.check(certificate, **models)), result.reason
    return certificate.inputs[0]


@pytest.mark.parametrize(
    "name",
    [
        "llama.builder",
        "gpt2.torchscript",
        *(pytest.param(name, marks=slow) for name in ("gpt2.optimised", "llama.dynamo", "mixtral.dynamo")),
        pytest.param("gpt-oss.builder", marks=slow),
    ],
)
def test_an_export_gives_onnxruntimes_tokens_with_a_proof(name):
    path = EXPORTS / f"{name}.onnx"
    certificate = generated(path, count=6)
    (text,) = certificate.inputs
    assert (certificate.status, certificate.cached, text.proved_tokens, text.one_pass) == ("proved", True, 6, True)
    assert text.max_error < 2e-6 < text.least_margin
    if name != "gpt-oss.builder":  # its sliding cache needs room that the plain loop does not make
        assert list(text.tokens) == decoded_by_onnxruntime(path, PROMPT, 6)[0]


@pytest.mark.parametrize("format", ["float32", pytest.param("bfloat16", marks=slow)])
@pytest.mark.parametrize("name", ["llama.builder", pytest.param("gpt2.dynamo", marks=slow)])
def test_pinned_steps_have_the_bits_of_one_pass(name, format):
    model = nnbounds.load(EXPORTS / f"{name}.onnx")
    decoder, new = Decoder(model._workspace.graph), [7, 1, 30]
    prompt = completed(decoder.graph, {"input_ids": [[0, *PROMPT]], "attention_mask": [[1, 1, 1, 1]]})[0]
    whole, step = model.run(decoder.whole(prompt, new).feeds, format)["logits"], decoder.whole(prompt, [])
    for count in range(len(new) + 1):
        outputs = model.run(step.feeds, format)
        assert outputs["logits"][0, -1].tobytes() == whole[0, 3 + count].tobytes()
        step = decoder.following(prompt, [*new, 0][: count + 1], step, outputs)
        assert step.feeds["input_ids"].shape == (1, 1)


@slow
@pytest.mark.parametrize("kind", ["onnxruntime", "dynamic"])
def test_the_claims_are_of_the_cached_run_where_its_bits_are_its_own(kind, tmp_path):
    """One-row products and a dynamic scale both make a step differ from that row of one pass."""
    path = original = EXPORTS / "llama.torchscript.onnx"
    options = {"kernels": "onnxruntime"} if kind == "onnxruntime" else {"reference": original}
    if kind == "dynamic":
        quantize_dynamic(
            original, path := tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"], weight_type=QuantType.QUInt8
        )
    text = text_of(path, count=3, **options)
    feeds = {"input_ids": [[*PROMPT, *text.tokens[:-1]]]}
    real = nnbounds.load(original).enclose(feeds)["logits"].lower[0, 2:]
    uncached = nnbounds.load(path).run(feeds, kernels=options.get("kernels", "pinned"))["logits"][0, 2:]
    tokens, cached = decoded_by_onnxruntime(path, PROMPT, 3)
    assert list(text.tokens) == tokens and not np.array_equal(cached, uncached)
    assert text.max_error == pytest.approx(np.abs(cached - real).max(), rel=0.02)


@slow
def test_a_divergence_in_bfloat16_is_where_onnxruntime_goes_another_way():
    path, prompt = EXPORTS / "llama.builder.onnx", [28, 9]
    text = text_of(path, prompt, 4, format="bfloat16")
    tokens, logits = decoded_by_onnxruntime(path, prompt, 4)
    found, at = text.first_divergence, next(at for at in range(4) if tokens[at] != text.tokens[at])
    assert (found.position, found.float_token, found.real_token) == (at, text.tokens[at], tokens[at])
    assert found.margin == pytest.approx(logits[at].max() - logits[at, found.float_token], rel=0.01)


def test_a_divergence_has_its_tokens_margin_and_error(tmp_path):
    options = {"max_new_tokens": 4, "tokenizer": tokenizer(tmp_path), "jobs": 1}
    assert nnbounds.generate(bigram(NEAR_TIE), ["zero"], **options).inputs[0].text == "one three zero one"
    certificate = nnbounds.generate(bigram(NEAR_TIE), ["zero"], format="bfloat16", **options)
    (text,) = certificate.inputs
    assert (certificate.status, text.text, text.proved_tokens) == ("refuted", "one two three zero", 1)
    assert replace(text.first_divergence, max_error=None) == Divergence(1, 2, 3, 0.0009766, None, "two", "three")
    assert 2**-10 <= text.first_divergence.max_error < 1.01 * 2**-10
    assert str(certificate).startswith(
        "DIVERGES  at position 1 floats pick 'two' (2), and exact arithmetic picks 'three'"
    )
    assert nnbounds.check(certificate, model=bigram(NEAR_TIE))


def test_a_token_that_no_tokenizer_can_hold_is_rejected(tmp_path):
    certificate = nnbounds.generate(bigram(NEAR_TIE), ["zero"], max_new_tokens=1, tokenizer=tokenizer(tmp_path), jobs=1)
    forged = replace(certificate, inputs=(replace(certificate.inputs[0], tokens=(2**32,)),))
    assert nnbounds.check(forged, model=bigram(NEAR_TIE), jobs=1).status == "refuted"


def test_a_false_token_is_rejected():
    """The first is the float run's, and not exact. The second is exact, and not the float run's."""
    certificate = generated(bigram(NEAR_TIE), [1], 1, format="bfloat16")
    passed_off = replace(certificate.inputs[0], proved_tokens=1, first_divergence=None)
    for text, claim in ((passed_off, "proved_tokens"), (replace(passed_off, tokens=(3,)), "tokens")):
        result = nnbounds.check(replace(certificate, status="proved", inputs=(text,)), model=bigram(NEAR_TIE))
        assert (result.status, result.problems[0].claim) == ("refuted", claim)


def test_a_merged_decoder_takes_the_branch_with_the_cache_after_its_first_step():
    """The cache holds each token's row, and the logits are their sums so far."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        g (int64[1,n] input_ids, float[1,p,4] past_0, bool[1] use_cache_branch)
        => (float[1,n,4] logits, float[1,t,4] present_0)
        <float[4,4] table = {0,1,0,0, 0,0,2,0, 0,0,0,3, 4,0,0,0}, int64 one = {1}, int64[1] axes = {1}> {
            rows = Gather(table, input_ids)
            logits, present_0 = If(use_cache_branch) <
                then_branch = a () => (x, y) { y = Concat<axis=1>(past_0, rows)  x = ReduceSum(y, axes) },
                else_branch = b () => (v, w) { w = Identity(rows)  v = CumSum(rows, one) }>
        }""")
    text = text_of(model, [0], 6)
    assert (text.tokens, text.proved_tokens, text.one_pass) == ((1, 2, 3, 0, 0, 0), 6, True)
    assert text.max_error < 1e-9


def test_a_reference_gives_the_real_logits_and_may_have_other_inputs():
    text = text_of(averaging(COUNTING * 0), [0], reference=bigram(COUNTING))
    assert (text.tokens, text.first_divergence.real_token, text.first_divergence.margin) == ((0,) * 4, 1, 1.0)
    with pytest.raises(nnbounds.ModelError, match="4 logits, but its reference has 5"):
        generated(bigram(COUNTING), [0], reference=bigram(np.eye(5)))


def test_an_exact_tie_goes_to_the_first_and_a_tie_of_balls_is_undecided():
    tie = np.float32([[0, 1, 1, 0]] * 4)
    text = text_of(bigram(tie), [0])
    assert (text.tokens, text.proved_tokens, text.least_margin) == ((1,) * 4, 4, 0)
    certificate = generated(bigram(tie, then="Tanh"), [0])
    assert (certificate.status, certificate.inputs[0].proved_tokens) == ("unknown", 0)
    assert "too near a tie" in certificate.reason and "not decided" in str(certificate)
    assert nnbounds.check(certificate, model=bigram(tie, then="Tanh")).certificate_status == "unknown"


def test_a_fault_is_placed_and_only_a_nan_ends_the_text():
    large = COUNTING * np.float32([[1], [12], [1], [1]])
    text = text_of(bigram(large, then="Exp"), [0], format="float16")
    assert (text.tokens, text.proved_tokens, text.max_error) == ((1, 2, 3, 0), 4, None)
    assert (text.verdict, text.first_fault, text.fault_position) == ("overflow", "logits", 1)
    for at, tokens in ((0, ()), (2, (1, 2))):
        negative = COUNTING.copy()
        negative[at, 0] = -1
        text = text_of(bigram(negative, then="Sqrt"), [0])
        assert (text.tokens, text.verdict, text.fault_position) == (tokens, "nan", at)
    assert generated(bigram(large, then="Exp"), [0], format="float16").status == "refuted"


def test_undefined_real_logits_are_no_divergence():
    negative = COUNTING - np.float32([[0], [1], [0], [0]])
    certificate = generated(bigram(COUNTING), [0], reference=bigram(negative, then="Sqrt"))
    assert (certificate.status, certificate.reason) == (
        "unknown",
        "input 0: at position 1 the real logits are undefined",
    )


def test_a_text_ends_with_a_stop_token(tmp_path):
    onnx.save(bigram(COUNTING), path := tmp_path / "m.onnx")
    assert text_of(path, [0], stop_tokens=[2]).tokens == (1, 2)
    assert "no end-of-text token is known" in generated(path, [0]).warnings[0]
    words = tokenizer(tmp_path, [*WORDS[:3], "</s>"])
    assert nnbounds.generate(path, ["zero"], max_new_tokens=9, tokenizer=words).inputs[0].text == "one two </s>"
    (tmp_path / "genai_config.json").write_text('{"model": {"eos_token_id": [1, 3]}}')
    assert (generated(path, [0]).stop_tokens, len(generated(path, [0], stop_tokens=[]).inputs[0].tokens)) == ((1, 3), 4)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": "</s>"}')
    with pytest.raises(nnbounds.InputError, match=r"eos_token_id of .*generation_config\.json"):
        generated(path, [0])


def test_a_model_that_reads_later_tokens_gets_a_pass_for_each_prefix():
    """Each row of its one pass is the mean over the whole text, which picks other tokens than the prefixes do."""
    certificate = generated(averaging(COUNTING * np.float32([[1], [2], [3], [4]])), [0])
    assert (certificate.status, certificate.inputs[0].tokens) == ("proved", (1, 2, 3, 0))
    assert not certificate.inputs[0].one_pass and "depend on later tokens" in certificate.warnings[0]
    assert "causal" not in str(certificate)


def test_what_one_pass_assumes_is_said_wherever_the_claim_is():
    """Floats lose the 5 that the prompt adds to logit 0, and in one pass the next token takes it away again."""
    m = ModelBuilder()
    tokens, hidden = m.input("input_ids", [1, "length"], np.int64), np.outer([5, -5, 0, 0], [1, 0, 0, 0])
    total = m.node("ReduceSum", m.node("Gather", np.float32(hidden), tokens), [1])
    lost = m.node("Sub", m.node("Add", total, [2.0**30]), [2.0**30])
    model = m.finish(m.node("Add", m.node("Gather", COUNTING, tokens), lost, name="logits"))
    assert generated(model, [0], count=1).inputs[0].first_divergence.real_token == 0
    certificate = generated(model, [0], count=2)
    for said in map(str, (certificate, nnbounds.check(certificate, model=model))):
        assert said.splitlines()[0].endswith(", if the model is causal") and "Assumed" in said


def test_a_model_may_give_only_its_last_row():
    text = text_of(bigram(NEAR_TIE, last_only=True), [2, 0], format="bfloat16")
    assert (text.one_pass, text.first_divergence.position, text.first_divergence.real_token) == (False, 1, 3)


def test_padding_is_no_part_of_a_prompt():
    path = EXPORTS / "gpt2.dynamo.onnx"
    wanted = decoded_by_onnxruntime(path, [5, 20], 3)[0]
    for ids, mask in (([5, 20, 9], [1, 1, 0]), ([9, 5, 20], [0, 1, 1])):
        (text,) = generated(path, {"input_ids": [ids], "attention_mask": [mask]}, 3).inputs
        assert (list(text.tokens), text.proved_tokens) == (wanted, 3) and text.max_error < 2e-6


def test_a_fixed_length_is_filled_up():
    feeds = {"input_ids": [[0, 3, 3, 3]], "attention_mask": [[1, 0, 0, 0]]}
    assert text_of(bigram(COUNTING, length=4), feeds, reference=bigram(COUNTING)).proved_tokens == 4
    with pytest.raises(nnbounds.InputError, match="room for 4 new ones"):
        generated(bigram(COUNTING, length=4), feeds, 5)


def test_an_encoders_input_stays_as_it_is():
    m = ModelBuilder()
    source = m.node("Gather", COUNTING * 2, m.input("input_ids", [1, 1], np.int64))
    own = m.node("Gather", COUNTING * 3, m.input("decoder_input_ids", [1, "n"], np.int64))
    model = m.finish(m.node("Sub", own, m.node("Mul", source, [2.0]), name="logits"))
    assert text_of(model, {"input_ids": [[1]], "decoder_input_ids": [[0]]}).tokens == (1, 0, 1, 0)


@pytest.mark.parametrize(
    ("name", "message"), [("bert.dynamo", "no logits for its 32 tokens"), ("cnn.dynamo", "takes token ids")]
)
def test_a_model_that_is_no_language_model_is_refused(name, message):
    with pytest.raises(nnbounds.ModelError, match=message):
        generated(EXPORTS / f"{name}.onnx")


def test_a_classifiers_logits_are_no_tokens():
    with pytest.raises(nnbounds.ModelError, match="no logits for its 4 tokens"):
        generated(bigram(COUNTING[:, :2], last_only=True), [0])


def test_a_runtime_without_a_rule_claims_nothing():
    certificate = generated(bigram(COUNTING, then="Asinh"), [0], kernels="onnxruntime")
    assert (certificate.status, certificate.inputs[0].tokens) == ("unknown", ()) and "no rule" in str(certificate)
    assert nnbounds.check(certificate, model=bigram(COUNTING, then="Asinh")).status == "unknown"


def test_the_command_writes_a_certificate_that_is_shown_and_checked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(bigram(NEAR_TIE), "m.onnx")
    Path("prompts.txt").write_text("two\nthree zero\n")
    start = ["generate", "m.onnx", "prompts.txt", "--tokenizer", str(tokenizer(tmp_path)), "--max-new-tokens", "2"]
    assert main([*start, "--stop-tokens", "none"]) == 0
    assert capsys.readouterr().out.startswith("PROVED  all 4 new tokens are those that exact arithmetic picks, for 2")
    assert main([*start, "--format", "bfloat16", "-o", "c.json", "--json"]) == 1
    first, second = json.loads(capsys.readouterr().out)["inputs"]
    assert (first["tokens"], first["first_divergence"], second["first_divergence"]["position"]) == ([3, 0], None, 1)
    for command, status in (("show", 0), ("check", 0), ("check --sample 1", 3), ("check --with z3", 3)):
        assert main([*command.split(), "c.json"]) == status
        assert "first for input 1: at position 1 floats pick 'two'" in capsys.readouterr().out
    assert main(["export", "c.json", "--to", "coq", "-o", "out"]) == main([*start, "-o", "m.onnx"]) == 2
    assert main([*start[:-1], "0"]) == main([*start, "--max-memory", "1MB"]) == 2
