"""Issue this folder's certificates again: a proof in float32, and a refutation of the same tolerance in float16."""

from pathlib import Path

import nnbounds

FOLDER = Path(__file__).parent
MODEL = FOLDER.parent / "examples" / "max_of_two.onnx"

for format in ("float32", "float16"):
    certificate = nnbounds.certify(MODEL, {"tokens": [[3, 41], [63, 62]]}, labels=[41, 63], atol=1e-4, format=format)
    certificate.save(FOLDER / f"max_of_two.{format}.cert.json")
