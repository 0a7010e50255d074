"""A true certificate of each kind, and for each field of the schemas an edit that makes it false.

A new field needs a line in `EDITS`, or in `NO_CLAIM`. A new kind of claim needs a line in `KINDS`, and its name beside
the edits that apply to it. A field's path has `[]` for the entries of a list, and `*` for the names of a mapping.
"""

import base64
import hashlib
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

import nnbounds
from nnbounds.certificate.kernels import StoredKernels
from nnbounds.semantics.kernels import NAMED_KERNELS, PINNED
from nnbounds.semantics.profiles import PORTABLE
from tests import decoders
from tests.onnx_models import ModelBuilder

W = np.float32([[0.1, 0.7, -0.3], [0.9, 0.2, 0.4]])
X = np.float32([[[0.3, 1.7], [210.1, -60.7]]])
MASK = np.array([[1, 0]])
GROWING = decoders.COUNTING * np.float32([[1], [2], [3], [4]])
NO_HASH = "0" * 64


def layer(gain=1.0, tokens=False, masked=True):
    """Saves a product, with external data, and a comparison of constants as its structure. Gives the file's name."""
    m = ModelBuilder()
    x = m.node("Gather", X[0], m.input("x", [1, "length"], np.int64)) if tokens else m.input("x", [1, "length", 2])
    if masked:
        m.input("attention_mask", [1, "length"], np.int64)
    one = m.node("Cast", m.node("Less", m.node("Mul", [0.5], [0.5]), [1.0]), to=onnx.TensorProto.FLOAT)
    product = m.node("MatMul", m.node("Mul", x, one, name="chosen"), W * np.float32(gain), name="y")
    name = f"layer-{gain}-{tokens}-{masked}.onnx"
    if not Path(name).exists():  # saving again would add to the data
        onnx.save(m.finish(product), name, save_as_external_data=True, location=f"{name}.data", size_threshold=20)
    return name


def of_a_set(gain=1.0, in_a_file=True, **options):
    feeds = {"x": X, "attention_mask": MASK}
    np.savez("x.npz", **feeds)
    return nnbounds.certify(layer(gain), "x.npz" if in_a_file else feeds, jobs=1, **options)


def with_labels_in_a_file():
    np.save("labels.npy", np.array([[0, 1]]))
    return of_a_set(labels="labels.npy")


def stopped_early():
    feeds = {"x": np.concatenate([X] * 3), "attention_mask": np.concatenate([MASK] * 3)}
    return nnbounds.certify(layer(1000.0), feeds, format="float16", fail_fast=True, jobs=1)


def of_text():
    for name in ("text.onnx", "tokenizer.json", "lines.txt"):
        shutil.copy(Path(__file__).parents[1] / "release" / "files" / name, name)
    return nnbounds.certify("text.onnx", "lines.txt", tokenizer="tokenizer.json", jobs=1)


def of_recorded_outputs(in_a_file):
    outputs = {"y": X @ W}
    np.savez("y.npz", **outputs)
    feeds = {"x": X, "attention_mask": MASK}
    nnbounds.compare(layer(), feeds, "y.npz" if in_a_file else outputs, atol=1e-3, output="c.json", jobs=1)
    return nnbounds.Certificate.load("c.json")


def of_generated_text(table=decoders.NEAR_TIE, then="Identity", reference=None, **options):
    """Of a prompt in a file, or with a reference of one in the certificate."""
    onnx.save(decoders.bigram(table, then), "decoder.onnx")
    if reference is not None:
        onnx.save(reference, "reference.onnx")
        return nnbounds.generate("decoder.onnx", np.array([[0]]), max_new_tokens=4, reference="reference.onnx")
    Path("prompt.txt").write_text("zero")
    options |= {"tokenizer": decoders.tokenizer(Path()), "max_new_tokens": 3, "jobs": 1}
    return nnbounds.generate("decoder.onnx", "prompt.txt", **options)


def of_a_region(gain=1.0, ends=(1, 2), tokens=False, **options):
    options = {"dims": {"length": 1}, "budget": 0, "jobs": 1} | options
    return nnbounds.certify(layer(gain, tokens, masked=False), ranges={"x": ends}, **options)


def of_each_token(reference=None, **options):
    """`reference` is its gain."""
    original = reference and layer(reference, tokens=True, masked=False)
    return of_a_region(ends=(0, 1), tokens=True, reference=original, **options)


def of_ranges(**options):
    return replace(of_a_region(**options), max_error=None, output_errors={"y": None})


def of_a_property(unsafe="(> (* 2 Y_0) 1)", gain=1.0, lower=-1, **options):
    """With the gain 1, y is 0 up to rounding, which takes a split at 0 to show. The model has structure."""
    m = ModelBuilder()
    one = m.node("Cast", m.node("Less", m.node("Mul", [0.5], [0.5]), [1.0]), to=onnx.TensorProto.FLOAT)
    x = m.node("Mul", m.input("x", [1, 1]), one)
    hinges = m.node("Relu", m.node("MatMul", x, np.float32([[gain, 1]])), name="h")
    y = m.node("Relu", m.node("MatMul", hinges, np.float32([[2, 0], [-2, 0]])), name="y")
    onnx.save(m.finish(y), "m.onnx")
    Path("p.vnnlib").write_text(f"(assert (<= {lower} X_0 1)) (assert {unsafe})")
    return nnbounds.verify("m.onnx", "p.vnnlib", jobs=1, **options)


def of_a_lead(tokens=False, gain=1.0, **options):
    ranges = {"x": (0, 1) if tokens else ([1, 2], [1.1, 3])}
    return nnbounds.verify(layer(gain, tokens, masked=False), ranges=ranges, dims={"length": 1}, jobs=1, **options)


def of_masks():
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Softmax", m.node("Add", m.input("x", [2]), [-np.inf, 0.0]), name="y")), "m.onnx")
    certificate = nnbounds.certify("m.onnx", ranges={"x": (-1, 1)}, budget=0)
    return replace(certificate, max_error=None, output_errors={"y": None})


def of_a_softmax():
    """Its proof has a radius, and ends that differ from entry to entry."""
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Softmax", m.node("MatMul", m.input("x", [1, 2]), W), name="y")), "m.onnx")
    certificate = nnbounds.certify("m.onnx", ranges={"x": (1, 2)}, budget=0)
    return replace(certificate, max_error=None, output_errors={"y": None})


def of_a_discarded_overflow(limit=0.0, **options):
    """Above the limit, the exponential is not used."""
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    chosen = m.node("Where", m.node("Less", x, limit), m.node("Div", x, m.node("Exp", x)), x, name="y")
    onnx.save(m.finish(chosen), "m.onnx")
    return nnbounds.certify("m.onnx", np.float32([[-1, 11.5]]) / 1.01, format="float16", allow_absorbed=True, **options)


def custom_profile():
    Path("own.toml").write_text('base = "portable"\nflush = false\n')
    return "own.toml"


ONE_RUN = ("arb", "z3", "coq", "smtlib", "make")
NO_COQ = ("arb", "z3", "smtlib")
FAMILY = ("affine", "smtlib", "make")
RANGES = ("z3", "coq", "smtlib", "make")

KINDS = {
    "pinned": (lambda: of_a_set(atol=1e-3), ONE_RUN),
    "relative": (lambda: of_a_set(rtol=1e-3), ONE_RUN),
    "kept": (lambda: of_a_set(format="float16", keep_float32="."), NO_COQ),
    "clamped": (lambda: of_a_set(1e-9, format="float16", constants="clamp"), NO_COQ),
    "labels": (with_labels_in_a_file, ONE_RUN),
    "values": (lambda: of_a_set(in_a_file=False, labels=[[0, 1]]), NO_COQ),
    "text": (of_text, ("arb",)),
    "reference": (lambda: of_a_set(reference=layer(1.001)), ONE_RUN),
    "padding": (lambda: of_a_set(ignore_padding=True), ONE_RUN),
    "top_k": (lambda: of_a_set(top_k=2), ONE_RUN),
    "faults only": (lambda: of_a_set(faults_only=True), ONE_RUN),
    "stopped": (stopped_early, ("arb", "smtlib")),
    "gated": (lambda: of_a_set(top_k=2, require="argmax,top-k", min_cosine=0.99, format="bfloat16"), NO_COQ),
    "gate missed": (lambda: of_a_set(min_cosine=1 - 1e-9, format="bfloat16"), NO_COQ),
    "gated profile": (lambda: of_a_set(profile="portable", top_k=2, require="top-k", min_cosine=0.99), FAMILY[:2]),
    "absorbed": (of_a_discarded_overflow, NO_COQ),
    "harmful": (lambda: of_a_discarded_overflow(20.0, atol=1e-6), NO_COQ),
    "or wider": (lambda: of_a_set(accumulate="bfloat16+"), ("arb",)),
    "refuted": (lambda: of_a_set(1000.0, format="float16"), ONE_RUN),
    "intolerable": (lambda: of_a_set(atol=1e-12), ONE_RUN),
    "profile": (lambda: of_a_set(profile="portable", atol=1e-2, labels=[[0, 1]]), FAMILY),
    "profile and reference": (lambda: of_a_set(profile="portable", reference=layer(1.001), atol=1.0), FAMILY[:2]),
    "profile faults only": (lambda: of_a_set(1000.0, profile="portable", faults_only=True), FAMILY),
    "own profile": (lambda: of_a_set(profile=custom_profile()), FAMILY),
    "onnxruntime": (lambda: of_a_set(kernels="onnxruntime-1.24-avx2"), ONE_RUN),
    "tensor cores": (lambda: of_a_set(kernels="h100"), ("arb",)),
    "recorded": (lambda: of_recorded_outputs(in_a_file=True), ONE_RUN),
    "recorded values": (lambda: of_recorded_outputs(in_a_file=False), ("arb",)),
    "ranges": (of_ranges, (*RANGES, "gappa")),
    "ranges kept": (lambda: of_ranges(gain=1e5, format="float16", keep_float32="."), ("z3",)),
    "ranges or wider": (lambda: of_ranges(gain=1e5, accumulate="float16+"), ("z3",)),
    "ranges clamped": (lambda: of_ranges(gain=1e5, ends=(0, 0.1), format="float16", constants="clamp"), ("z3",)),
    "ranges by profile": (lambda: of_ranges(profile="portable", dims={"length": (1, 2)}), RANGES),
    "masks": (of_masks, RANGES),
    "softmax": (of_a_softmax, RANGES),
    "bounded": (lambda: of_a_region(atol=1e-5), ("z3", "make", "gappa")),
    "enumerated": (lambda: of_each_token(rtol=1e-3), RANGES),
    "region gated": (lambda: of_each_token(1.001, top_k=2, min_cosine=0.99, format="bfloat16"), ("z3", "smtlib")),
    "region flipped": (lambda: of_each_token(-1.0, top_k=1), RANGES),
    "region gate missed": (lambda: of_each_token(-1.0, require="argmax"), ("z3",)),
    "region faults only": (lambda: of_a_region(1e5, faults_only=True), ("z3",)),
    "region on tensor cores": (lambda: of_each_token(kernels="h100"), ("arb",)),
    "tokens": (lambda: of_generated_text(format="bfloat16", keep_float32="."), ("arb",)),
    "diverging": (lambda: of_generated_text(format="bfloat16"), ("arb",)),
    "faulty step": (lambda: of_generated_text(decoders.COUNTING * 12, "Exp", format="float16"), ("arb",)),
    "summed": (lambda: of_generated_text(decoders.NEAR_TIE * 9, "Softmax"), ("arb",)),
    "clamped table": (
        lambda: of_generated_text(decoders.COUNTING * 1e5, format="float16", constants="clamp"),
        ("arb",),
    ),
    "prefixes": (lambda: of_generated_text(decoders.COUNTING, reference=decoders.averaging(GROWING)), ("arb",)),
    "property": (of_a_property, ("z3", "smtlib")),
    "property on onnxruntime": (lambda: of_a_lead(label=0, kernels="onnxruntime-1.24-avx2"), ("arb", "smtlib")),
    "real property": (lambda: of_a_property("(> Y_0 1e-9)", profile="real"), ("arb",)),
    "hinge": (lambda: of_a_property("(> Y_0 0.5)", lower=-0.2), ("arb",)),
    "tie": (lambda: of_a_property("(< Y_1 0)", profile="real"), ("arb",)),
    "violation": (lambda: of_a_property("(>= Y_0 2)", gain=2.0), ("arb", "smtlib")),
    "lead": (lambda: of_a_lead(margin=0.05, profile="portable"), ("arb",)),
    "lead kept": (lambda: of_a_lead(gain=1e5, label=0, format="float16", keep_float32="."), ("arb",)),
    "lead or wider": (lambda: of_a_lead(gain=1e5, label=0, accumulate="float16+"), ("arb",)),
    "lead of tokens": (lambda: of_a_lead(tokens=True, margin=0.5), ("arb",)),
    "lead on tensor cores": (lambda: of_a_lead(tokens=True, margin=0.5, kernels="h100"), ("arb",)),
    "witness": (lambda: of_a_region(ends=(0, 65000), gain=2.0, format="float16"), ("arb", "z3")),
}
"""How to make each in the current folder, and judges that accept it. `make` is the export to Coq.

A kind that is there only for a field which all judges read through the same code has the quicker ones alone.
"""

UNDECIDED_BY = {"tensor cores": ("z3",), "profile": ("coq",), "bounded": ("coq",)}
"""Judges that cannot confirm a true certificate of a kind. They must accept no false one either."""

NO_CLAIM = {
    "reason": "an explanation",
    "inputs[].reason": "an explanation",
    "warnings": "notes",
    "diagnosis": "explanations, and the estimates of --explain: departures, modules, layers and quantised",
    "witness.values": "an explanation",
    "subdivisions[]": "where to cut the region: any tree covers it, and the bound is checked on each leaf",
    "tensors[].headroom": "an explanation",
    "model.reading": "which reading of ONNX the claims are about",
    "reference.reading": "which reading of ONNX the claims are about",
}
"""Everything under these is no claim either."""

SETTINGS = {
    "arithmetic.family": ("profile", "ranges by profile"),
    "arithmetic.kernels": ("onnxruntime", "tensor cores"),
}
"""Tables that each count as one field. In these kinds one has a built-in's name, and each entry is changed in turn."""


@dataclass(frozen=True)
class Edit:
    field: str
    change: Callable[[dict], object]
    kinds: tuple[str, ...]
    passed_by: tuple[str, ...] = ()
    """The judges that say that they leave it out."""
    first: Callable[[dict], object] = lambda data: None
    """A change that comes before, and leaves the certificate true."""


def put(field, value, *kinds, also=None, **options):
    """Sets a field in the first entry of each list and mapping. A function gets the old value."""

    def change(data):
        *path, last = field.replace("[]", ".0").split(".")
        holder = data
        for key in path:
            holder = holder[_key(holder, key)]
        key = _key(holder, last)
        holder[key] = value(holder[key]) if callable(value) else value
        if also:
            also(data)

    return Edit(field, change, kinds, **options)


def _key(holder, key):
    return next(iter(holder)) if key == "*" else int(key) if isinstance(holder, list) else key


def status(value):
    return lambda data: data.update(status=value)


def not_tight(data):
    data["tight"] = False
    for result in data["inputs"]:
        result["tight"] = False


def loosened(data):
    not_tight(data)
    data["max_error"] = 1e3
    data["inputs"][0].update(max_error=1e3, output_errors={"y": 1e3})


def other_model(key, gain):
    """With its true hashes."""

    def change(data):
        name = layer(gain, masked="input_set" in data)
        hashes = [hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in (name, f"{name}.data")]
        data[key].update(path=name, sha256=hashes[0], external_data={f"{name}.data": hashes[1]})

    return change


def other_data(key, **options):
    """With its true hashes."""

    def change(data):
        feeds = {"x": X * np.float32(1000.1), "attention_mask": MASK}
        data[key] = nnbounds.certify(layer(), feeds, jobs=1, **options).to_json()[key]

    return change


def zeroed(text):
    return base64.b64encode(bytes(len(base64.b64decode(text)))).decode()


def data_edits(key, in_a_file, other_type, embedded="values"):
    return [
        put(f"{key}.path", "true.json", in_a_file),
        put(f"{key}.sha256", NO_HASH, in_a_file),
        put(f"{key}.values_sha256", NO_HASH, in_a_file, embedded),
        put(f"{key}.count", 7, in_a_file, embedded),
        put(f"{key}.values[].*.dtype", other_type, embedded),
        put(f"{key}.values[].*.shape", lambda shape: [*shape, 2], embedded),
        put(f"{key}.values[].*.base64", zeroed, embedded),
    ]


def model_edits(key, *kinds):
    return [
        put(f"{key}.path", lambda _: layer(7.0), *kinds),
        put(f"{key}.sha256", NO_HASH, *kinds),
        put(f"{key}.external_data.*", NO_HASH, *kinds),
        Edit(f"{key}.sha256", other_model(key, 1000.1), kinds),
    ]


def in_step(field, value, kind="ranges", having="op"):
    """In the last step that has this key. Coq finds ranges of its own, and does not read the evidence."""

    def change(data):
        step = [step for step in data["proofs"][0]["steps"] if having in step][-1]
        step[field] = value(step[field]) if callable(value) else value

    return Edit(f"proofs[].steps[].{field}", change, (kind,), ("coq", "make"))


def in_tensor(field, value, *kinds, at=-1):
    def change(data):
        data["tensors"][at][field] = value

    return Edit(f"tensors[].{field}", change, kinds)


def hide_the_fault(data):
    data["status"] = "proved"
    data["inputs"][0].update(verdict="finite", first_fault=None)


def under_the_name_portable(data):
    data["profile"] = "portable"
    data["arithmetic"]["family"].update(name="portable", flush=False)


def with_kernels(kernels):
    def change(data):
        rules = ("rounding", "dot_products", "sums", "functions")
        data["arithmetic"] = {key: value for key, value in data["arithmetic"].items() if key not in rules}
        data["arithmetic"]["kernels"], data["profile"] = StoredKernels.of(kernels).to_json(), kernels.name

    return change


with_other_kernels = with_kernels(replace(PINNED, matmul_order=replace(PINNED.matmul_order, fused=False)))
"""They do not fuse, and pass for the pinned ones."""


def added(key, value, *kinds):
    return Edit(key, lambda data: data.update({key: value}), kinds)


def with_a_reference(data):
    """With its true hashes."""
    data["reference"] = {"reading": data["model"]["reading"]}
    other_model("reference", 1000.1)(data)


def with_another_graph(data):
    nodes = data["arithmetic"]["kernels"]["runtime"]["nodes"]
    (output,), nodes[-1]["output"] = nodes[-1]["output"], ["before"]
    nodes.append({"op_type": "Neg", "name": nodes[-1]["name"], "input": ["before"], "output": [output]})


def without_the_argmax(data):
    del data["require"]
    data["inputs"][0]["argmax_stable"] = None


def with_shorter_blocks(data):
    data["arithmetic"]["kernels"]["tensor_cores"][0]["block"] = 4


def pad_by_x(data):
    data["padding"] = {"mask": "x", "axes": {"y": 1}}


def hide_the_divergence(data):
    data["status"] = "proved"
    data["inputs"][0].update(proved_tokens=3, first_divergence=None, least_margin=None)


def in_the_divergence(**values):
    return lambda data: data["inputs"][0]["first_divergence"].update(values)


def diverge_at_once(data):
    data["inputs"][0].update(proved_tokens=0, least_margin=None)
    in_the_divergence(position=0, float_token=1, float_text="one", real_token=None, real_text=None, margin=None)(data)


def repacked(key, dtype, *values, kind="property"):
    """Both fields of an array in a proof. A solver needs no weights, and finds a leaf's bounds in its own way."""

    def filled(text):
        count = len(zlib.decompress(base64.b64decode(text))) // np.dtype(dtype).itemsize
        return base64.b64encode(zlib.compress(np.resize(np.array(values, dtype), count).tobytes())).decode()

    yield put(f"proofs[].{key}.shape", lambda shape: [*shape, 1], kind)
    yield put(f"proofs[].{key}.packed", filled, kind, passed_by=("smtlib",) if key in ("weights", "slopes") else ())


def in_the_inequality(key, value, kind="property"):
    def change(data):
        data["property"]["boxes"][0]["unsafe"][0][0][key] = value

    return Edit("property.boxes[].unsafe", change, (kind,))


def halved(bound):
    return bound / 2


BOTH = ("pinned", "ranges")
PROFILES = ("profile", "ranges by profile")
STRUCTURED = ("pinned", "profile", "ranges", "enumerated", "witness")
BOUNDED = ("pinned", "reference", "padding", "top_k", "intolerable", "recorded", "onnxruntime", "tensor cores")

EDITS = [
    put("kind", "other", *BOTH),
    put("version", 2, *BOTH),
    *(put(f"arithmetic.{rule}", "any", *BOTH) for rule in ("rounding", "dot_products", "sums", "functions")),
    *model_edits("model", *BOTH),
    put("status", "refuted", "pinned", "profile", "ranges", "enumerated"),
    put("status", "unknown", "pinned", "refuted", "enumerated", "witness"),
    put("status", "proved", "refuted", "intolerable", "witness"),
    put("profile", "portable", *BOTH),
    put("profile", "gpu", *PROFILES),
    Edit("arithmetic.family", under_the_name_portable, ("own profile", "ranges by profile")),
    Edit("arithmetic.kernels", with_other_kernels, BOTH),
    Edit("arithmetic.kernels", with_another_graph, ("onnxruntime",)),
    Edit("arithmetic.kernels", with_shorter_blocks, ("tensor cores",)),
    put("arithmetic.format", "float16", "onnxruntime", "tensor cores"),
    put("arithmetic.format", "float16", "pinned", "profile", "enumerated", "ranges"),
    put("arithmetic.format", "float32", "refuted", "witness"),
    put("arithmetic.accumulate", "float16", "pinned", "profile", "enumerated"),
    put("arithmetic.keep_float32", "nothing", "kept", "ranges kept"),
    put("arithmetic.constants", "cast", "clamped", "ranges clamped"),
    put("structure[].node", "y", *STRUCTURED),
    put("structure[].shape", [2], *STRUCTURED),
    put("structure[].sha256", NO_HASH, *STRUCTURED),
    put("tolerance.atol", 1e-12, "pinned", "profile", "recorded", "bounded"),
    put("tolerance.atol", 1.0, "intolerable"),
    put("tolerance.rtol", 1e-12, "relative", "enumerated"),
    put("max_error", halved, *BOUNDED, first=not_tight),
    put("max_error", halved, "enumerated"),
    put("max_error", 1e-12, "profile", "bounded", "ranges", "witness"),
    # A set of inputs
    put("inputs[].index", 1, "pinned"),
    put("inputs[].verdict", "nan", "pinned", "profile", "refuted", also=status("refuted")),
    Edit("inputs[].verdict", hide_the_fault, ("refuted",)),
    put("inputs[].first_fault", "chosen", "pinned", "profile", "refuted"),
    put("inputs[].outputs_finite", lambda finite: not finite, "pinned", "refuted"),
    put("inputs[].max_error", halved, "pinned", first=not_tight),
    put("inputs[].max_error", 1e-12, "profile", "refuted", first=not_tight),
    put("inputs[].output_errors.*", halved, "pinned", "reference", "padding", first=not_tight),
    put("inputs[].output_errors.*", 1e-12, "profile"),
    put("tight", True, "pinned", "padding", "profile", first=loosened),
    put("inputs[].tight", True, "pinned", "reference", "profile", first=loosened),
    put("inputs[].argmax_stable", False, "pinned", "profile", "padding", "recorded"),
    put("inputs[].within_tolerance", False, "pinned", "profile", also=status("refuted")),
    put("inputs[].within_tolerance", True, "intolerable", "kept", also=status("proved")),
    put("inputs[].top_k_stable", False, "top_k"),
    put("inputs[].top_k_stable", True, "pinned"),
    put("top_k", 3, "top_k", "gated profile"),
    put("inputs[].top_k_stable", False, "gated profile", also=status("refuted")),
    Edit("require", lambda data: data.update(require=["argmax"]), ("gated",), first=without_the_argmax),
    put("min_cosine", 1 - 1e-15, "gated", "gated profile"),
    put("min_cosine", 0.5, "gate missed"),
    put("inputs[].cosine_met", False, "gated", "gated profile", also=status("refuted")),
    put("inputs[].cosine_met", True, "gate missed", also=status("proved")),
    put("inputs[].cosine", lambda cosine: 1 - (1 - (cosine or 1)) / 1.1, "gated", "gate missed", "gated profile"),
    Edit("allow_absorbed", lambda data: data.pop("allow_absorbed"), ("absorbed",)),
    put("inputs[].absorbed", False, "absorbed", also=status("refuted")),
    put("inputs[].absorbed", True, "harmful"),
    Edit("arithmetic.or_wider", lambda data: data["arithmetic"].pop("or_wider"), ("or wider", "ranges or wider")),
    put("faults_only", False, "faults only"),
    added("faults_only", True, "pinned"),
    put("max_error", 1e3, "faults only", "stopped"),
    put("inputs[].outputs_finite", False, "faults only"),
    put("not_run", 1, "stopped"),
    Edit("inputs[].verdict", hide_the_fault, ("stopped",)),
    put("accuracy.correct", lambda correct: correct + 1, "labels", "profile"),
    put("accuracy.correct_real", [0, 0], "labels", "profile"),
    put("accuracy.total", 3, "labels", "profile"),
    *data_edits("input_set", "pinned", "int32"),
    Edit("input_set.values_sha256", other_data("input_set"), ("values",)),
    *data_edits("labels", "labels", "float64"),
    Edit("labels.values_sha256", other_data("labels", labels=[[2, 2]]), ("values",)),
    *data_edits("outputs", "recorded", "int32", "recorded values"),
    put("arithmetic.recorded", False, "recorded"),
    Edit("arithmetic.recorded", lambda data: data["arithmetic"].update(recorded=True), BOTH),
    put("inputs[].verdict", "finite", "recorded"),
    *model_edits("reference", "reference"),
    put("max_error", halved, "profile and reference"),
    put("tolerance.atol", 0.1, "profile and reference"),
    Edit("reference.sha256", other_model("reference", 1000.1), ("profile and reference",)),
    put("arithmetic.format", "float16", "profile faults only", "region faults only"),
    put("max_error", 1e9, "profile faults only", "region faults only"),
    put("tokenizer.path", "lines.txt", "text"),
    put("tokenizer.sha256", NO_HASH, "text"),
    Edit("padding.mask", pad_by_x, ("pinned", "profile", "padding")),
    put("padding.axes.*", 2, "padding"),
    Edit("padding.axes.*", lambda data: data.update(padding=None), ("padding",)),
    # Generated text
    put("kind", "other", "tokens"),
    put("version", 2, "tokens"),
    *(put(f"arithmetic.{rule}", "any", "tokens") for rule in ("rounding", "dot_products", "sums", "functions")),
    put("status", "refuted", "tokens"),
    put("status", "proved", "diverging", "faulty step"),
    put("profile", "portable", "tokens"),
    Edit("arithmetic.family", lambda data: data["arithmetic"].update(family=PORTABLE.to_json()), ("tokens",)),
    Edit("arithmetic.kernels", with_other_kernels, ("tokens",)),
    Edit("arithmetic.recorded", lambda data: data["arithmetic"].update(recorded=True), ("tokens",)),
    put("arithmetic.format", "float32", "diverging", "faulty step"),
    put("arithmetic.accumulate", "bfloat16", "summed"),
    Edit("arithmetic.or_wider", lambda data: data["arithmetic"].update(or_wider=True), ("summed",)),
    put("arithmetic.keep_float32", "nothing", "tokens"),
    put("arithmetic.constants", "cast", "clamped table"),
    *(put(f"{key}.path", lambda _: layer(7.0), "prefixes") for key in ("model", "reference")),
    *(put(f"{key}.sha256", NO_HASH, "prefixes") for key in ("model", "reference")),
    Edit("model.external_data.*", lambda data: data["model"]["external_data"].update(x=NO_HASH), ("prefixes",)),
    Edit("reference.external_data.*", lambda data: data["reference"]["external_data"].update(x=NO_HASH), ("prefixes",)),
    *data_edits("input_set", "tokens", "int32", "prefixes")[:-1],
    put("input_set.values[].*.base64", base64.b64encode(np.ones(1, np.int64).tobytes()).decode(), "prefixes"),
    put("tokenizer.path", "prompt.txt", "tokens"),
    put("tokenizer.sha256", NO_HASH, "tokens"),
    put("max_new_tokens", 4, "tokens"),
    put("max_new_tokens", 2, "tokens"),
    put("stop_tokens", [1], "tokens"),
    put("cached", True, "tokens"),
    put("inputs[].index", 1, "tokens"),
    put("inputs[].prompt", "one", "tokens"),
    put("inputs[].text", "one two three", "tokens"),
    put("inputs[].tokens", [1, 2, 3, 1], "prefixes"),
    put("inputs[].verdict", "nan", "faulty step"),
    put("inputs[].verdict", "unknown", "tokens", also=status("unknown")),
    put("inputs[].first_fault", "other", "tokens", "faulty step"),
    put("inputs[].fault_position", 1, "tokens", "faulty step"),
    put("inputs[].proved_tokens", 4, "tokens"),
    Edit("inputs[].proved_tokens", hide_the_divergence, ("diverging",)),
    put("inputs[].least_margin", lambda margin: 1.01 * margin, "tokens", "diverging", "prefixes"),
    put("inputs[].max_error", halved, "diverging", "summed", "prefixes"),
    put("inputs[].one_pass", True, "prefixes"),
    Edit("inputs[].first_divergence.position", diverge_at_once, ("diverging",)),
    put("inputs[].first_divergence.position", 2, "diverging"),
    put("inputs[].first_divergence.float_token", 0, "diverging", also=in_the_divergence(float_text="zero")),
    put("inputs[].first_divergence.real_token", 0, "diverging", also=in_the_divergence(real_text="zero")),
    put("inputs[].first_divergence.margin", lambda margin: 1.01 * margin, "diverging"),
    put("inputs[].first_divergence.margin", lambda margin: 0.99 * margin, "diverging"),
    put("inputs[].first_divergence.max_error", halved, "diverging"),
    put("inputs[].first_divergence.float_text", "three", "diverging"),
    put("inputs[].first_divergence.real_text", "two", "diverging"),
    # A property
    put("kind", "other", "property"),
    put("version", 2, "property"),
    *(put(f"arithmetic.{rule}", "any", "property") for rule in ("rounding", "dot_products", "sums", "functions")),
    put("model.path", lambda _: layer(7.0), "lead"),
    put("model.sha256", NO_HASH, "lead"),
    Edit("model.sha256", other_model("model", -1.0), ("lead",)),
    put("model.external_data.*", NO_HASH, "lead"),
    put("status", "refuted", "property", "lead of tokens"),
    put("status", "unknown", "property", "violation"),
    put("status", "proved", "violation"),
    put("profile", "portable", "property", "real property"),
    put("real", False, "real property", also=lambda data: data.update(profile="pinned")),
    Edit("arithmetic.family", lambda data: data["arithmetic"]["family"].update(flush=False), ("lead",)),
    Edit("arithmetic.kernels", with_other_kernels, ("property",)),
    Edit("arithmetic.recorded", lambda data: data["arithmetic"].update(recorded=True), ("property",)),
    put("arithmetic.format", "float16", "real property"),
    put(
        "arithmetic.accumulate", "float16", "lead kept", also=lambda data: data["arithmetic"].update(keep_float32=None)
    ),
    Edit("arithmetic.or_wider", lambda data: data["arithmetic"].pop("or_wider"), ("lead or wider",)),
    put("arithmetic.keep_float32", "nothing", "lead kept"),
    put("arithmetic.constants", "clamp", "real property"),
    put("structure[].node", "y", "property"),
    put("structure[].shape", [2], "property"),
    put("structure[].sha256", NO_HASH, "property"),
    put("enumerated", 3, "property", "lead of tokens", "violation"),
    put("property.shapes.*", [1, 2], "property"),
    put("property.watched", ["h"], "property"),
    put("property.boxes[].lower", ["-100", "-100"], "lead"),
    put("property.boxes[].upper", ["0.5"], "violation"),
    put("property.boxes[].upper", ["2"], "lead of tokens"),
    put("property.boxes[].open_lower", [0], "lead of tokens"),
    put("property.boxes[].open_upper", [0], "violation"),
    put("property.boxes[].lead.label", 2, "lead kept", "lead of tokens"),
    put("property.boxes[].lead.margin", "0.75", "lead"),
    put("property.boxes[].lead.margin", "100", "lead of tokens"),
    in_the_inequality("elements", [1], "violation"),
    in_the_inequality("factors", ["2000000000"]),
    in_the_inequality("bound", "0.00000001"),
    in_the_inequality("strict", False, "tie"),
    in_the_inequality("strict", True, "violation"),
    put("proofs[].tree.roots", 2, "property"),
    *repacked("tree.parents", "<u4", 1),
    *repacked("tree.axes", "<u4", 1),
    *repacked("tree.cuts", "<f8", 1.0),
    *repacked("slopes", "u1", 0, kind="hinge"),
    *repacked("weights", "<u2", 0),
    *repacked("leaders", "<u4", 2, kind="lead"),
    Edit("arithmetic.kernels", with_kernels(NAMED_KERNELS["a100"]), ("property",)),
    Edit("arithmetic.kernels", with_shorter_blocks, ("lead on tensor cores", "region on tensor cores")),
    put("property.boxes[].lead.margin", "100", "lead on tensor cores"),
    Edit("arithmetic.kernels", with_another_graph, ("property on onnxruntime",)),
    put("witness.box", 1, "violation"),
    put("witness.feeds.*.dtype", "float64", "violation"),
    put("witness.feeds.*.shape", [1], "violation"),
    put("witness.feeds.*.values", [0.75], "violation"),
    put("witness.feeds.*.values", [2.0], "violation"),
    # A region
    put("output_errors.*", halved, "enumerated"),
    put("output_errors.*", 1e-12, "bounded"),
    put("enumerated", 3, "enumerated", "ranges", "witness"),
    put("region.ranges.*.lower", -100, "ranges", "ranges by profile", "enumerated"),
    put("region.ranges.*.upper", 100, "ranges", "ranges by profile", "enumerated", "witness"),
    put("region.dims.*", [2, 2], "enumerated", "witness"),
    put("witness.feeds.*.dtype", "int64", "witness"),
    put("witness.feeds.*.shape", [1, 2, 1], "witness"),
    put("witness.feeds.*.values", [1.0, 1.0], "witness"),
    put("witness.verdict", "nan", "witness"),
    put("witness.missed", "cosine", "region gate missed"),
    Edit("reference.sha256", lambda data: data.pop("reference"), ("region gate missed",)),
    Edit("reference.sha256", with_a_reference, ("bounded",)),
    put("reference.path", lambda _: layer(7.0), "region gated"),
    put("reference.sha256", NO_HASH, "region gated"),
    put("reference.external_data.*", NO_HASH, "region gated"),
    put("max_error", halved, "region flipped", "region on tensor cores"),
    Edit("arithmetic.kernels", with_kernels(NAMED_KERNELS["a100"]), ("ranges", "bounded", "enumerated")),
    put("min_cosine", 1 - 1e-12, "region gated"),
    Edit("top_k", lambda data: data.pop("top_k"), ("region gated",)),
    added("top_k_stable", True, "region flipped", "ranges"),
    added("require", ["argmax"], "region flipped", "ranges"),
    added("require", ["top-k"], "region flipped"),
    added("min_cosine", 0.5, "region flipped", "ranges"),
    added("faults_only", True, "enumerated"),
    put("witness.first_fault", "chosen", "witness"),
    put("witness.outputs_finite", True, "witness"),
    put("tensors[].name", "other", "ranges"),
    put("tensors[].format", "float16", "ranges"),
    put("tensors[].upper", 1.5, "ranges", "ranges by profile"),
    in_tensor("lower", 1.0, "ranges", "enumerated"),
    in_tensor("masked", False, "masks", at=1),
    put("proofs[].dims.*", 5, "ranges", passed_by=("coq", "make")),
    put("proofs[].coarse", False, "ranges by profile", passed_by=("coq", "make")),
    in_step("node", "other"),
    in_step("op", "add"),
    in_step("lower", 1.0, "ranges by profile", "lower"),
    in_step("upper", 1.0, "ranges by profile", "upper"),
    in_step("shape", lambda shape: shape[::-1], "softmax", "shape"),
    in_step("ends", base64.b64encode(zlib.compress(bytes(48))).decode(), "softmax", "ends"),
    in_step("radius", 0.5, "softmax", "radius"),
]
