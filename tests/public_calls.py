"""A call of each public entry, on values that any other floating-point mode would disturb.

Each call gives something that compares equal only if the results have the same bits, and computes no float itself.
"""

from fractions import Fraction

import numpy as np

import nnbounds
from tests.edited_certificates import without_bounds
from tests.onnx_models import ModelBuilder


def floats(*patterns):
    return np.array(patterns, np.uint32).view(np.float32)


X = floats(0x3DCCCCCD, 0x00000123, 0xBF9E0419, 0x00345679).reshape(2, 2)
"""0.1 and −1.23, each with a subnormal."""
FEEDS = {"x": X[:1]}
REGION = {"ranges": {"x": (0, 1)}, "budget": 0}
TENTH, SUBNORMAL = Fraction(1, 10), floats(0x00000007)[0]


def model():
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    mixed = m.node("MatMul", x, floats(0x3E99999A, 0x00000000, 0x3F333333, 0x3E4CCCCD).reshape(2, 2))
    return m.finish(m.node("Tanh", mixed, name="y"), m.node("Mul", mixed, floats(0x3F19999A), name="z"))


def bits(arrays):
    return {name: x.tobytes() for name, x in arrays.items()}


def ends(enclosures):
    return {name: (x.lower.tobytes(), x.upper.tobytes(), str(x.exact())) for name, x in enclosures.items()}


def certified(**options):
    return nnbounds.certify(model(), X, **options)


def certified_region(**options):
    return nnbounds.certify(model(), **REGION, **options)


def checked(certificate, checker=None, **options):
    result = nnbounds.check(certificate, checker, model=model(), jobs=1, **options)
    assert result, result
    return result.to_json()


def obligations(certificate, to):
    return [obligation.text for obligation in nnbounds.obligations(certificate, to, model=model())]


def exported(folder):
    index = nnbounds.export(certified(atol=TENTH), folder / "export", model=model())
    return [(folder / "export" / entry["file"]).read_text() for entry in index["obligations"]]


def reported(folder):
    certified(report=folder / "report.html")
    return (folder / "report.html").read_text()


def under_a_file(folder):
    (folder / "profile.toml").write_text('base = "portable"\nsum_depth = 32\n')
    return bits(nnbounds.load(model()).roundoff(FEEDS, profile=folder / "profile.toml"))


def compared():
    comparison = nnbounds.compare(model(), X, runtime="onnxruntime")
    return comparison.to_json(), str(comparison)


def fixed(folder):
    result = nnbounds.fix(model(), X, folder / "mixed.onnx", atol=TENTH)
    return result.to_json(), str(result), (folder / "mixed.onnx").read_bytes()


def asserted():
    from nnbounds.testing import assert_close, assert_finite

    outputs = nnbounds.load(model()).run(FEEDS, tensors=["MatMul_0", "y", "z"])
    assert_finite(model(), FEEDS, format="bfloat16")
    assert_close(model(), FEEDS, outputs, profile="pinned")
    try:
        assert_close(model(), FEEDS, outputs, atol=SUBNORMAL)
    except AssertionError as error:
        return str(error)
    raise AssertionError("the outputs are not so close")


CALLS = {
    "run": lambda folder: bits(nnbounds.load(model()).run(FEEDS, "bfloat16")),
    "enclose": lambda folder: ends(nnbounds.load(model()).enclose(FEEDS)),
    "enclose to a width": lambda folder: ends(nnbounds.load(model()).enclose(FEEDS, width=SUBNORMAL)),
    "roundoff": lambda folder: bits(nnbounds.load(model()).roundoff(FEEDS)),
    "roundoff under a profile": under_a_file,
    "gradient": lambda folder: ends(nnbounds.load(model()).gradient(FEEDS)),
    "certify": lambda folder: certified(atol=SUBNORMAL, rtol=TENTH).to_json(),
    "certify with rationals": lambda folder: certified(backend="rational").to_json(),
    "certify under a profile": lambda folder: certified(profile="gpu").to_json(),
    "certify a region": lambda folder: certified_region(atol=TENTH).to_json(),
    "verify": lambda folder: nnbounds.verify(model(), around=FEEDS, epsilon=SUBNORMAL, budget=0).to_json(),
    "report": reported,
    "compare": lambda folder: compared(),
    "check with arb": lambda folder: checked(certified(), "arb"),
    "obligations for coq": lambda folder: obligations(certified(), "coq"),
    "obligations of a region": lambda folder: obligations(certified_region(), "smtlib"),
    "export": exported,
    "fix": fixed,
    "testing": lambda folder: asserted(),
}
SLOW_CALLS = {
    "check with z3": lambda folder: checked(certified(), "z3"),
    "check a profile": lambda folder: checked(certified(profile="portable")),
    "check a region": lambda folder: checked(without_bounds(certified_region())),
}
