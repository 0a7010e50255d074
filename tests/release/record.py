"""Writes `files/` and `recorded/`. They stand for release 0.1.0, so run this only with that release's package:

git worktree add ../release 5bb2d65, build it, copy this folder into its tests/, and there
python -m tests.release.record
"""

import dataclasses
import inspect
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx

import nnbounds
import nnbounds.testing
from tests.onnx_models import ModelBuilder
from tests.release import bits, calls
from tests.release.interface import FILES, RECORDED, as_attributes, command, flags, outline, parameters

COMMANDS = ("inspect", "run", "certify", "check", "export", "compare", "fix", "probe")
UNDOCUMENTED = {"CheckResult.rows", "CheckResult.conclusion"}
WEIGHTS = np.array([[0.7, -1.3, 0.2], [1.9, 0.4, -0.6], [-0.1, 0.8, 1.1], [0.3, 0.9, -1.7]], np.float32)
PROFILE = """base = "portable"
sum_depth = 32

[functions.tanh]
ulps = 16
units = 0
"""
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2, "c": 3}, "unk_token": "?"},
}


def small(weights, last="Tanh"):
    m = ModelBuilder()
    return m.finish(m.node(last, m.node("MatMul", m.input("x", ["batch", 3]), weights), outputs=["y"]))


def text():
    """It has a mask too large for float16, and a Floor of constants that is structure."""
    m = ModelBuilder()
    tokens, mask = (m.input(name, ["batch", "length"], np.int64) for name in ("input_ids", "attention_mask"))
    rows = m.node("Tanh", m.node("Gather", WEIGHTS, tokens))
    hidden = m.node("Mul", m.node("Sub", 1.0, m.node("Cast", mask, to=onnx.TensorProto.FLOAT)), -1e9)
    scores = m.node(
        "Add", m.node("MatMul", rows, m.node("Transpose", rows, perm=[0, 2, 1])), m.node("Unsqueeze", hidden, [1])
    )
    mixed = m.node("MatMul", m.node("Softmax", scores), rows)
    columns = m.node("Cast", m.node("Floor", m.node("Mul", [0.5, 1.5, 0.9], 1.5)), to=onnx.TensorProto.INT64)
    return m.finish(m.node("Gather", mixed, columns, axis=2, outputs=["y"]))


def write_subjects():
    onnx.save(small(WEIGHTS[:3]), "small.onnx")
    onnx.save(small(WEIGHTS[:3].astype(np.float16).astype(np.float32)), "nearby.onnx")
    onnx.save(small(WEIGHTS[:3], "Sqrt"), "root.onnx")
    onnx.save(small(WEIGHTS[:3], "Identity"), "linear.onnx")
    onnx.save(
        small(WEIGHTS[:3]), "external.onnx", save_as_external_data=True, location="external.data", size_threshold=0
    )
    onnx.save(text(), "text.onnx")
    x = np.array([[0.5, -0.25, 0.1], [0.3, 0.9, 0.7]], np.float32)
    np.save("x.npy", x)
    np.save("large.npy", np.array([[1, 2, 3], [3e4, 3e4, 0]], np.float32))
    np.save("labels.npy", np.array([2, 1]))
    np.savez("padded.npz", input_ids=[[1, 2, 0], [3, 1, 2]], attention_mask=[[1, 1, 0], [1, 1, 1]])
    y = nnbounds.load("small.onnx").run({"x": x})["y"]
    np.savez("right.npz", y=y)
    np.savez("wrong.npz", y=y + np.float32(0.01))
    lengths = [{"input_ids": [[1, 3, 2][:n]], "attention_mask": [[1, 1, 0][:n]]} for n in (1, 2, 3)]
    Path("lengths.jsonl").write_text("".join(f"{json.dumps(feeds)}\n" for feeds in lengths))
    Path("lines.txt").write_text("a b c\nb a\n")
    Path("tokenizer.json").write_text(json.dumps(TOKENIZER))
    Path("profile.toml").write_text(PROFILE)
    bounds = (f"(declare-const X_{i} Real)\n(assert (>= X_{i} {i}))\n(assert (<= X_{i} {i}.5))\n" for i in range(3))
    Path("box.vnnlib").write_text("".join(bounds))


def write_certificates():
    for name, arguments in calls.CERTIFICATES.items():
        command(f"certify {arguments} -o {name}.cert.json")
    command("certify linear.onnx --range x=-1:1 --budget 0.05 -o linear.cert.json")
    nnbounds.certify("small.onnx", {"x": np.load("x.npy")}, labels=[2, 1]).save("values.cert.json")
    false = json.loads(Path("pinned.cert.json").read_text())
    false["inputs"][0] |= {"max_error": 0.0, "output_errors": {"y": 0.0}}
    Path("false.cert.json").write_text(json.dumps(false))


def write_journals():
    for name, keywords in calls.JOURNALS.items():
        journal = Path(f"{name}.resume")
        nnbounds.certify("text.onnx", "lengths.jsonl", resume=journal, jobs=1, **keywords)
        journal.write_bytes(journal.read_bytes()[:-40])


def functions():
    for module in (nnbounds, nnbounds.testing):
        for name in module.__all__:
            public = getattr(module, name)
            if inspect.isclass(public):
                methods = [key for key, _ in inspect.getmembers(public, inspect.isroutine) if key in members(public)]
                yield from (f"nnbounds.{name}.{key}" for key in methods if not issubclass(public, Exception))
            else:
                yield f"{module.__name__}.{name}"
    yield "nnbounds.Model"


def members(thing):
    kind = thing if inspect.isclass(thing) else type(thing)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {name for name in (*dir(thing), *fields) if not name.startswith("_") or name == "_repr_html_"}
    return sorted(name for name in names if f"{kind.__name__}.{name}" not in UNDOCUMENTED)


def shortest(lines):
    """Without the lines that others imply."""
    implied = {line[:at] for line in lines for at, sign in enumerate(line) if sign in ".[: "}
    return sorted(lines - implied)


def outcome(line):
    status, printed = command(line)
    return {"exit": status, "json": shortest(outline(json.loads(printed))) if "--json" in line else []}


def attributes(result):
    return shortest(outline(as_attributes(result, result.to_json())))


def certificate(name):
    loaded = calls.load_certificate(name)
    return {"check": nnbounds.check(loaded, jobs=1).status, "attributes": attributes(loaded)}


def store(name, data):
    """One line for each entry."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in data.items())
    (RECORDED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def observe():
    store("names", {module.__name__: module.__all__ for module in (nnbounds, nnbounds.testing)})
    store("parameters", {name: parameters(name) for name in functions()})
    store("members", {name: members(make()) for name, make in calls.OBJECTS.items()})
    store("attributes", {name: attributes(make()) for name, make in calls.RESULTS.items()})
    store("flags", {name: flags(name) for name in COMMANDS})
    store("commands", {line: outcome(line) for line in calls.COMMANDS})
    store("certificates", {name: certificate(name) for name in (*calls.CERTIFICATES, "values")})
    store("primitives", {format: bits.primitive_hashes(format) for format in bits.FORMATS})
    store("exports", {path.stem: bits.export_hashes(path.stem) for path in sorted(bits.EXPORTS.iterdir())})


def main():
    for folder in (FILES, RECORDED):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    os.chdir(FILES)
    write_subjects()
    write_certificates()
    write_journals()
    with tempfile.TemporaryDirectory() as copy:
        os.chdir(shutil.copytree(FILES, copy, dirs_exist_ok=True))
        observe()


if __name__ == "__main__":
    main()
