"""The calls whose results are frozen. They run in a copy of `files/`."""

import nnbounds

SET = "small.onnx x.npy"
BOX = "small.onnx --range x=-1:1 --budget 0.05"

CERTIFICATES = {
    "pinned": f"{SET} --atol 1e-5 --rtol 1e-6",
    "labels": f"{SET} --labels labels.npy --top-k 2",
    "options": f"{SET} --format bfloat16 --accumulate float64 --keep-float32 Tanh --constants clamp",
    "reference": "nearby.onnx x.npy --reference small.onnx",
    "external": "external.onnx x.npy",
    "padding": "text.onnx padded.npz --ignore-padding",
    "tokenizer": "text.onnx lines.txt --tokenizer tokenizer.json",
    "overflow": "small.onnx large.npy --format float16",
    "nan": "root.onnx x.npy",
    "intolerable": f"{SET} --format float16 --atol 1e-9",
    "portable": f"{SET} --profile portable --labels labels.npy --atol 1e-3",
    "gpu": f"{SET} --profile gpu --format float16",
    "profile_file": f"{SET} --profile profile.toml",
    "undecided": f"{SET} --profile portable --atol 3e-7",
    "region_ranges": "text.onnx --range input_ids=0:3 --range attention_mask=0:1 --dim length=11:12 --profile portable",
    "region_enumeration": "text.onnx --range input_ids=0:1 --range attention_mask=1 --dim length=1 --atol 1e-5",
    "region_witness": "small.onnx --range x=0:60000 --format float16",
    "region_subdivision": f"{BOX} --atol 1e-4",
    "region_vnnlib": "small.onnx --vnnlib box.vnnlib --budget 0.05 --profile profile.toml",
}
"""The arguments of `certify` that wrote each NAME.cert.json. There is also `values`, which holds its own inputs."""

JOURNALS = {
    "pinned": {"atol": 1e-5, "top_k": 2, "ignore_padding": True},
    "half": {"format": "float16", "keep_float32": "Tanh", "constants": "clamp", "reference": "text.onnx"},
    "portable": {"profile": "portable"},
    "profile_file": {"profile": "profile.toml"},
}
"""The keywords that wrote each NAME.resume, for text.onnx on lengths.jsonl. It was cut after two inputs of three."""

COMMANDS = [
    "--version",
    "inspect text.onnx --json",
    "inspect text.onnx --dim length=3 --format fp16 --json",
    f"run {SET} -o out.npz --backend rational --json",
    "run small.onnx large.npy --format float16 -o out.npz --json",
    *(f"certify {arguments} --json" for arguments in CERTIFICATES.values()),
    f"certify {SET} --format float16,bf16 --json",
    f"certify {SET} --labels labels.npy --confidence 0.9 --check --max-bits 256 --jobs 1 --json",
    f"certify {SET} --report r.html --report r.md --report r.xml --report r.csv -o new.json",
    "check pinned.cert.json --with arb --jobs 1 --json",
    "check pinned.cert.json --with z3 --sample 1 --jobs 1 --json",
    "check false.cert.json --with arb --jobs 1 --json",
    "check pinned.cert.json --model nearby.onnx",
    "export pinned.cert.json --to smtlib --sample 1 -o smtlib --json",
    "export pinned.cert.json --to coq --sample 1 -o coq --json",
    "export region_ranges.cert.json --to smtlib -o ranges --json",
    "export linear.cert.json --to gappa -o gappa --json",
    "export linear.cert.json --to fpcore -o fpcore --json",
    f"compare {SET} --outputs right.npz --json",
    f"compare {SET} --outputs right.npz --outputs wrong.npz --json",
    f"compare {SET} --with onnxruntime --json",
    "fix small.onnx large.npy -o mixed.onnx --certificate mixed.json --json",
    "fix text.onnx padded.npz -o mixed.onnx --atol 1e-2 --json",
    "fix root.onnx x.npy -o mixed.onnx --json",
    "fix small.onnx --range x=-1:1 --budget 0.05 -o mixed.onnx --json",
    "probe --with onnxruntime --format float16 --jobs 1 --json",
    "certify missing.onnx x.npy",
    "certify small.onnx lines.txt",
    f"certify {SET} --format float17",
    f"certify {SET} --no-such-flag",
    "check x.npy",
]

RESULTS = {
    "certify": lambda: nnbounds.certify("text.onnx", "lines.txt", tokenizer="tokenizer.json", ignore_padding=True),
    "certify a region": lambda: nnbounds.certify("small.onnx", ranges={"x": (-1, 1)}, budget=0.05),
    "check": lambda: nnbounds.check("false.cert.json", "arb", jobs=1),
    "compare": lambda: nnbounds.compare("small.onnx", "x.npy", "right.npz", "wrong.npz"),
    "fix": lambda: nnbounds.fix("small.onnx", "large.npy", "mixed.onnx"),
}

OBJECTS = {
    "Model": lambda: nnbounds.load("small.onnx"),
    "Enclosure": lambda: nnbounds.load("small.onnx").enclose({"x": [[1.0, 2.0, 3.0]]})["y"],
    "Certificate": lambda: nnbounds.Certificate.load("labels.cert.json"),
    "RegionCertificate": lambda: nnbounds.RegionCertificate.load("region_witness.cert.json"),
    "CheckResult": RESULTS["check"],
    "Comparison": RESULTS["compare"],
    "FixResult": RESULTS["fix"],
    "generalisation": lambda: OBJECTS["Certificate"]().generalisation(),
    "obligation": lambda: next(nnbounds.obligations("pinned.cert.json")),
}


def load_certificate(name):
    kind = nnbounds.RegionCertificate if name.startswith("region") else nnbounds.Certificate
    return kind.load(f"{name}.cert.json")
