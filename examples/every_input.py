"""Prove that no pair of tokens makes a NaN or overflows, on any runtime of the portable profile."""

import sys
from pathlib import Path

import nnbounds

model = Path(__file__).parent / "max_of_two.onnx"
certificate = nnbounds.certify(model, ranges={"tokens": (0, 63)}, profile="portable")
print(certificate)
sys.exit(0 if certificate.status == "proved" else 1)
