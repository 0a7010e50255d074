"""Certify a few inputs, and have Z3 verify the certificate from the weights to the claims."""

import sys
from pathlib import Path

import nnbounds

here = Path(__file__).parent
certificate = nnbounds.certify(here / "max_of_two.onnx", {"tokens": [[3, 41], [63, 62]]}, atol=1e-4, labels=[41, 63])
print(certificate, end="\n\n")

result = nnbounds.check(certificate, "z3", jobs=1)
print("Z3:", result.status)
sys.exit(0 if result else 1)
