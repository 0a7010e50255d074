import json

import numpy as np
import onnx

from nnbounds.cli.main import main
from tests.onnx_models import ModelBuilder


def test_inspect_lists_the_constants_that_a_format_cannot_hold(tmp_path, capsys):
    m = ModelBuilder()
    x = m.input("x", ["batch", 4])
    x = m.node("Add", x, m.weight(np.float32([1e-6, 1e-9, 0, 1]), "small"), name="shift")
    x = m.node("Mul", x, m.weight(np.float32([65519, -np.inf, 2.0**-14, 1]), "fine"))
    spread = m.node("Expand", m.weight(np.float32(-65520), "mask"), m.node("Shape", x))
    onnx.save(m.finish(m.node("Add", x, spread, name="masked")), tmp_path / "m.onnx")

    def listed(*options):
        assert main(["inspect", str(tmp_path / "m.onnx"), "--json", *options]) == 0
        keys = ("constant", "reader", "overflow", "vanish", "subnormal")
        return [tuple(map(entry.get, keys)) for entry in json.loads(capsys.readouterr().out)["constants"]]

    assert listed("--format", "float16") == [("mask", "masked", 1, 0, 0), ("small", "shift", 0, 1, 1)]
    assert listed("--format", "bfloat16") == []
    assert listed("--format", "float16", "--keep-float32", "masked|shift") == []
    main(["inspect", str(tmp_path / "m.onnx"), "--format", "float16"])
    assert "mask (size 65520), read by masked: of 1 in float16, 1 overflow" in capsys.readouterr().out
