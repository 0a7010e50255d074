"""Issue this folder's certificates again: a proof and a refutation of one tolerance, a profile's and a region's."""

from pathlib import Path

import nnbounds

FOLDER = Path(__file__).parent
MODEL = FOLDER.parent / "examples" / "max_of_two.onnx"
INPUTS = {"tokens": [[3, 41], [63, 62]]}

for format in ("float32", "float16"):
    certificate = nnbounds.certify(MODEL, INPUTS, labels=[41, 63], atol=1e-4, format=format)
    certificate.save(FOLDER / f"max_of_two.{format}.cert.json")
nnbounds.certify(MODEL, INPUTS, atol=1e-2, profile="portable").save(FOLDER / "max_of_two.portable.cert.json")
nnbounds.certify(MODEL, ranges={"tokens": (3, 4)}).save(FOLDER / "max_of_two.region.cert.json")
