"""What the fuzzer damages. Each kind writes its files to the current folder, and gives the commands that read them."""

import gzip
import hashlib
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import nnbounds
from nnbounds.certificate.encoding import Document
from tests import decoders
from tests.inputs.test_input_files import FORMS, TOKENIZER, X, polygraphy, saved
from tests.onnx_models import ModelBuilder
from tests.thorough.fuzz import damage, model_cases
from tests.thorough.fuzz.arguments import AT_ONCE, ONE_CORE, shown

IDS = np.array([[1, 2, 0], [2, 2, 1]])
TOKENS = {"input_ids": IDS, "attention_mask": np.array([[1, 1, 0], [1, 1, 1]])}
TOKEN_FORMS = {
    "ids.npz": saved(np.savez, **TOKENS),
    "ids.npy": saved(np.save, IDS),
    "ids.json": '{"input_ids": [[1, 2], [2]], "attention_mask": [[1, 0], [1]]}',
    "ids.csv": "1,2,0\n2,1\n",
}
LABEL_FORMS = {
    "y.npy": saved(np.save, np.array([1, 0])),
    "y.npz": saved(np.savez, labels=np.array([1, 0]), x=X),
    "y.pb": numpy_helper.from_array(np.array([1, 0])).SerializeToString(),
    "y.json": '{"labels": [1, 0]}',
    "y.csv": "id;label\na;1\nb;0\n",
}
PROFILE = """base = "gpu"\nname = "mine"\nsum_depth = 32\naccumulate = "float32"\noperands = "tf32"\nflush = false
variance = "one-pass"\n[functions]\nexp = { ulps = 2, normals = 1.5 }\ntanh = { ulps = 5.5, units = 4 }\n"""
BOX = """; a box\n(declare-const X_0 Real)\n(assert (and (<= X_0 2) (>= X_0 (- 1.5))))\n(assert (= X_1 0.25))
(assert (or (and (<= 1e-3 X_2) (<= X_2 4) (<= Y_0 Y_1))))\n"""
NETWORK = "(vnnlib-version <2.0>) (declare-network f (declare-input X Real [1,3]) (declare-output Y Real [1,2]))"


def prepare():
    """The sound files that the damaged ones go with."""
    weights = np.float32([[1, -0.3], [0.7, 2], [1e4, 0.1]])
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Tanh", m.node("MatMul", m.input("x", ["n", 3]), weights), name="y")), "dense.onnx")
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Mul", m.input("x", ["n", 3]), weights[:, 0], name="y")), "scale.onnx")
    m = ModelBuilder()
    ids, mask = (m.input(name, ["n", "length"], np.int64) for name in TOKENS)
    kept = m.node("Cast", m.node("Unsqueeze", mask, [2]), to=onnx.TensorProto.FLOAT)
    onnx.save(m.finish(m.node("Mul", m.node("Gather", weights, ids), kept, name="y")), "tokens.onnx")
    m = ModelBuilder(20)
    scaled = m.node("Div", m.node("MatMul", m.input("x", ["n", 3]), m.node("Transpose", weights.T.copy())), 3.0)
    onnx.save(m.finish(m.node("Mul", scaled, m.node("Sigmoid", scaled), name="y")), "fusable.onnx")
    m = ModelBuilder()
    x = m.input("x", [1, 3])
    size = m.node("Sub", m.node("Abs", x), m.node("Add", m.node("Relu", x), m.node("Relu", m.node("Neg", x))))
    onnx.save(m.finish(m.node("Add", size, [0.3, 0.0, -1.0], name="y")), "kinked.onnx")
    np.save("recorded.npy", X * weights[:, 0])
    Path("decoder").mkdir(exist_ok=True)
    onnx.save(decoders.bigram(decoders.NEAR_TIE), "decoder/model.onnx")
    np.save("x.npy", X)
    np.save("labels.npy", [1, 0])
    Path("tokenizer.json").write_text(json.dumps(TOKENIZER))
    Path("sound.vnnlib").write_text(BOX.replace("Y_1", "(- 1e3)"))
    Path("text.txt").write_text("a b b\nb\n")
    _issued.cache_clear()


def _damaged(forms, rng):
    name = rng.choice(list(forms))
    content = forms[name].encode() if isinstance(forms[name], str) else forms[name]
    Path(f"damaged-{name}").write_bytes(damage.in_file(name, content, rng))
    return f"damaged-{name}"


def inputs(rng):
    model, forms = rng.choice([("dense.onnx", FORMS), ("dense.onnx", FORMS), ("tokens.onnx", TOKEN_FORMS)])
    path = _damaged(forms, rng)
    if path.endswith(".pb") and rng.random() < 0.5:
        Path("damaged/test_data_set_0").mkdir(parents=True, exist_ok=True)
        path = str(Path(path).replace("damaged/test_data_set_0/input_0.pb").parent.parent)
    return [["certify", model, path, *ONE_CORE, *shown(rng)]]


def text(rng):
    files = {"text.txt": "text.txt", "tokenizer.json": "tokenizer.json"}
    name = rng.choice(list(files))
    files[name] = _damaged({name: Path(name).read_bytes()}, rng)
    return [["certify", "tokens.onnx", files["text.txt"], "--tokenizer", files["tokenizer.json"], *ONE_CORE]]


def prompts(rng):
    """Or the file that names their stop tokens."""
    config, path = b'{"model": {"eos_token_id": [0, 2]}}', "text.txt"
    if rng.random() < 0.5:
        config = damage.in_file("config.json", config, rng)
    else:
        path = _damaged({"texts.json": '["a b", "b"]', "texts.jsonl": '{"prompt": "a\\nb"}\n"b"\n'}, rng)
    Path("decoder/config.json").write_bytes(config)
    given = ["decoder", path, "--tokenizer", "tokenizer.json", "--max-new-tokens", "3"]
    return [["generate", *given, *ONE_CORE, *shown(rng)]]


def labels(rng):
    return [["certify", "dense.onnx", "x.npy", "--labels", _damaged(LABEL_FORMS, rng), *ONE_CORE, *shown(rng)]]


def outputs(rng):
    y = X * np.float32([1, 0.7, 1e4])
    runs = [{"outputs": {"y": {"values": polygraphy(row[None]), "polygraphy_class": "LazyArray"}}} for row in y]
    forms = {
        "out.npz": saved(np.savez, y=y, x=X),
        "out.npy": saved(np.save, y),
        "out.pb": numpy_helper.from_array(y, "y").SerializeToString(),
        "out.json": json.dumps({"y": y.tolist()}),
        "out.csv": saved(lambda stream: np.savetxt(stream, y, "%.6g", ",")),
        "results.json": json.dumps({"lst": [["trt", runs]], "polygraphy_class": "RunResults"}),
    }
    return [["compare", "scale.onnx", "x.npy", "--outputs", _damaged(forms, rng), *ONE_CORE, *shown(rng)]]


def profiles(rng):
    about = rng.choice([["x.npy", *ONE_CORE], ["--range", "x=-1:1", *AT_ONCE]])
    profile = _damaged({"profile.toml": PROFILE}, rng)
    issue = ["certify", "dense.onnx", *about, "--profile", profile, "-o", "damaged.json"]
    return [issue, ["export", "damaged.json", "--to", "smtlib", "-o", "exported"]]


def vnnlib(rng):
    return [["certify", "dense.onnx", "--vnnlib", _damaged({"box.vnnlib": BOX}, rng), *AT_ONCE, *shown(rng)]]


def properties(rng):
    """A VNN-LIB file of either version."""
    newer = re.sub(r"([XY])_(\d)", r"\1[0,\2]", BOX.replace("(declare-const X_0 Real)", NETWORK))
    forms = {"old.vnnlib": BOX, "new.vnnlib": newer, "old.vnnlib.gz": gzip.compress(BOX.encode(), mtime=0)}
    return [["verify", "dense.onnx", _damaged(forms, rng), *AT_ONCE, "--result", "result.txt", *shown(rng)]]


def flags(rng):
    """`--range` and `--dim`. No argument can hold a NUL."""
    model, given = rng.choice(
        [
            ("dense.onnx", ["--range=x=-1.5:2", "--dim=n=1:2"]),
            ("tokens.onnx", ["--range=input_ids=0:2", "--range=attention_mask=1", "--dim=length=1:2"]),
        ]
    )
    at = rng.randrange(len(given))
    flag, _, value = given[at].partition("=")
    given[at] = f"{flag}={damage.in_words(value, rng)}".replace("\0", "")
    if flag == "--dim" and rng.random() < 0.3:
        return [["inspect", model, given[at].replace("1:", "")]]
    return [["certify", model, *given, *AT_ONCE, *shown(rng)]]


ISSUED = {
    "set": [
        ("scale.onnx", {"inputs": "x.npy", "labels": "labels.npy", "atol": 1e-2}),
        ("scale.onnx", {"inputs": {"x": X * 9}, "labels": [1, 0], "format": "float16", "keep_float32": "none"}),
        ("scale.onnx", {"inputs": "x.npy", "top_k": 2, "reference": "scale.onnx"}),
        ("tokens.onnx", {"inputs": "text.txt", "tokenizer": "tokenizer.json", "ignore_padding": True}),
        ("dense.onnx", {"inputs": "x.npy", "top_k": 1, "require": "argmax,top-k", "min_cosine": 0.99}),
        ("dense.onnx", {"inputs": {"x": X * 9}, "format": "float16", "allow_absorbed": True}),
        ("scale.onnx", {"inputs": {"x": X[::-1] * 9}, "format": "float16", "faults_only": True, "fail_fast": True}),
    ],
    "kernels": [
        ("fusable.onnx", {"inputs": "x.npy", "kernels": "onnxruntime"}),
        ("dense.onnx", {"inputs": "x.npy", "kernels": "h100"}),
    ],
    "recorded": [
        ("scale.onnx", {"inputs": "x.npy", "outputs": "recorded.npy", "atol": 1e-2}),
        ("scale.onnx", {"inputs": "x.npy", "outputs": {"y": X}, "top_k": 2, "min_cosine": 0.9}),
    ],
    "property": [
        ("kinked.onnx", {"ranges": {"x": (-1, 1)}, "label": 0}),
        ("kinked.onnx", {"ranges": {"x": (-1, 1)}, "margin": 0.1, "profile": "portable"}),
        ("kinked.onnx", {"around": "x.npy", "epsilon": 0.1, "profile": "real"}),
        ("kinked.onnx", {"ranges": {"x": (-1, 1)}, "label": 1}),
        ("dense.onnx", {"property": "sound.vnnlib"}),
    ],
    "profile": [
        ("dense.onnx", {"inputs": "x.npy", "labels": "labels.npy", "profile": "portable", "atol": 1.0}),
        ("scale.onnx", {"inputs": {"x": X * 9}, "profile": "gpu", "format": "float16"}),
    ],
    "generated": [
        ("decoder", {"inputs": "text.txt", "tokenizer": "tokenizer.json", "format": "bfloat16"}),
        ("decoder", {"inputs": IDS, "reference": "decoder"}),
    ],
    "region": [
        ("scale.onnx", {"ranges": {"x": ([-1, 0, 1], 2)}, "atol": 1.0}),
        ("scale.onnx", {"ranges": {"x": (0, 99)}, "format": "float16", "budget": 60}),
        ("dense.onnx", {"ranges": {"x": (-1, 1)}, "dims": {"n": (1, 2)}, "profile": "portable"}),
        ("kinked.onnx", {"ranges": {"x": (-1, 1)}, "atol": 1e-5, "budget": 1}),
        ("tokens.onnx", {"ranges": {"input_ids": (0, 2), "attention_mask": 1}, "dims": {"length": 1}}),
    ],
}


@cache
def _issued(kind, number):
    model, options = ISSUED[kind][number]
    more = {"region": {"budget": 0}, "generated": {"max_new_tokens": 3, "stop_tokens": [0]}}.get(kind, {})
    options = more | options | {"jobs": 1}
    if kind == "recorded":
        nnbounds.compare(model, options.pop("inputs"), options.pop("outputs"), output="issued.json", **options)
    else:
        issue = {"generated": nnbounds.generate, "property": nnbounds.verify}.get(kind, nnbounds.certify)
        issue(model, **options).save("issued.json")
    return Path("issued.json").read_bytes()


def _is_refused(path):
    try:
        Document.load(path)
    except Exception as error:  # the command will meet any other again
        return isinstance(error, nnbounds.CertificateError)
    return False


def _certificate(kind, checkers, languages, rng):
    """Most are damaged afresh until they meet the schema."""
    original = {"certificate.json": _issued(kind, rng.randrange(len(ISSUED[kind])))}
    for _ in range(rng.choice((1, 20, 20))):
        if not _is_refused(path := _damaged(original, rng)):
            break
    check = ["check", path, *rng.choice(checkers), *ONE_CORE, *shown(rng)]
    return [["show", path], rng.choice([check, ["export", path, "--to", rng.choice(languages), "-o", "exported"]])]


def set_certificates(rng):
    return _certificate("set", [["--with", "arb"]] * 5 + [["--with", "z3"]], ["smtlib", "coq"], rng)


def profile_certificates(rng):
    return _certificate("profile", [[]], ["smtlib"], rng)


def generated_certificates(rng):
    return _certificate("generated", [[]], ["smtlib"], rng)


def kernel_certificates(rng):
    """onnxruntime's fused graph and a GPU's figures are stored in them."""
    return _certificate("kernels", [["--with", "arb"]], ["smtlib"], rng)


def recorded_certificates(rng):
    return _certificate("recorded", [["--with", "arb"]], ["smtlib", "coq"], rng)


def property_certificates(rng):
    return _certificate("property", [[]], ["smtlib"], rng)


def region_certificates(rng):
    return _certificate("region", [["--with", "arb"]] * 9 + [[]], ["smtlib", "smtlib", "gappa", "fpcore"], rng)


def journals(rng):
    """Most damaged records get a checksum that fits, or they would only be passed over."""
    journal = Path("damaged.json.resume")
    journal.unlink(missing_ok=True)
    nnbounds.certify("dense.onnx", "x.npy", labels="labels.npy", resume=journal, jobs=1)
    header, line = filter(None, journal.read_bytes().split(b"\n"))
    if rng.random() < 0.2:
        header = damage.in_file("header.json", header, rng)
    else:
        record = damage.in_file("record.json", line.partition(b" ")[2], rng)
        line = hashlib.sha256(record).hexdigest().encode() + b" " + record
    journal.write_bytes(header + b"\n" + (damage.in_bytes(line, rng) if rng.random() < 0.1 else line) + b"\n")
    issue = ["certify", "dense.onnx", "x.npy", "--labels", "labels.npy", "-o", "damaged.json", "--resume", *ONE_CORE]
    return [[*issue, *shown(rng)]]


KINDS = {
    kind.__name__: kind
    for kind in (
        *(inputs, text, prompts, labels, outputs, profiles, vnnlib, properties, flags, journals),
        *(set_certificates, generated_certificates, profile_certificates, region_certificates),
        *(kernel_certificates, recorded_certificates, property_certificates),
        *(model_cases.models, model_cases.quantised_models, model_cases.decoders, model_cases.data_files),
        model_cases.operators,
    )
}
