"""Round-off bounds for eleven FPBench problems, in pinned float64: python benchmarks/fpbench.py

The problems are from the FPBench suite. The published bounds are from Table 1 of Appel and Kellison's paper on
VCFloat2. Some of those tools also round inputs and constants, which nnbounds takes as exact.
"""

from __future__ import annotations

import ast
import time
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nnbounds

TOOLS = ("Gappa", "FPTaylor", "PRECiSA", "VCFloat2")
OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.USub: "Neg"}


@dataclass(frozen=True)
class Problem:
    ranges: dict[str, tuple[float, float]]
    steps: str
    """Assignments in Python's syntax. The result is y."""
    published: tuple[float, float, float, float]


KEPLER = {f"x{index}": (4, 6.36) for index in range(1, 7)}
DOPPLER = "t = 331.4 + 0.6*T; y = (-t * v) / ((t + u) * (t + u))"
TURBINE = {"v": (-4.5, -0.3), "w": (0.4, 0.9), "r": (3.8, 7.8)}
PROBLEMS = {
    "carbonGas": Problem(
        {"v": (0.1, 0.5)},
        "n = 1000; y = (3.5e7 + 0.401 * (n/v) * (n/v)) * (v - n*42.7e-6) - 1.3806503e-23*n*300",
        (2.7e-8, 9.2e-9, 7.2e-9, 2.5e-8),
    ),
    "doppler1": Problem(
        {"u": (-100, 100), "v": (20, 20000), "T": (-30, 50)}, DOPPLER, (2.1e-13, 1.6e-13, 2e-13, 4.5e-13)
    ),
    "doppler2": Problem(
        {"u": (-125, 125), "v": (15, 25000), "T": (-40, 60)}, DOPPLER, (4e-13, 2.9e-13, 3.8e-13, 1.2e-12)
    ),
    "himmilbeau": Problem(
        {"x1": (-5, 5), "x2": (-5, 5)},
        "a = x1*x1 + x2 - 11; b = x1 + x2*x2 - 7; y = a*a + b*b",
        (1.1e-12, 1.4e-12, 1e-12, 2.3e-12),
    ),
    "jetEngine": Problem(
        {"x1": (-5, 5), "x2": (-20, 5)},
        "d = x1*x1 + 1; s = (3*x1*x1 + 2*x2 - x1) / d; s2 = (3*x1*x1 - 2*x2 - x1) / d;"
        "y = x1 + ((2*x1*s*(s - 3) + x1*x1*(4*s - 6)) * d + 3*x1*x1*s + x1*x1*x1 + x1 + 3*s2)",
        (8.3e6, 1.4e-11, 1.6e-11, 2.1e3),
    ),
    "kepler0": Problem(
        KEPLER,
        "y = x2*x5 + x3*x6 - x2*x3 - x5*x6 + x1*(-x1 + x2 + x3 - x4 + x5 + x6)",
        (1.3e-13, 9.5e-14, 1.1e-13, 2.2e-13),
    ),
    "kepler2": Problem(
        KEPLER,
        "y = (x1*x4*(-x1 + x2 + x3 - x4 + x5 + x6) + x2*x5*(x1 - x2 + x3 + x4 - x5 + x6)"
        " + x3*x6*(x1 + x2 - x3 + x4 + x5 - x6) - x2*x3*x4 - x1*x3*x5 - x1*x2*x6 - x4*x5*x6)",
        (2.9e-12, 2e-12, 1.5e-12, 6.2e-12),
    ),
    "rigidBody1": Problem(
        dict.fromkeys(("x1", "x2", "x3"), (-15, 15)),
        "y = -(x1*x2) - 2*x2*x3 - x1 - x3",
        (3e-13, 3.9e-13, 3e-13, 3.1e-13),
    ),
    "turbine1": Problem(
        TURBINE, "y = 3 + 2/(r*r) - 0.125*(3 - 2*v)*(w*w*r*r)/(1 - v) - 4.5", (8.4e-14, 2.4e-14, 2.3e-14, 7.9e-14)
    ),
    "turbine2": Problem(TURBINE, "y = 6*v - 0.5*v*(w*w*r*r)/(1 - v) - 2.5", (1.3e-13, 2.6e-14, 3.1e-14, 1.2e-13)),
    "verhulst": Problem({"x": (0.1, 0.3)}, "y = 4*x / (1 + x/1.11)", (4.2e-16, 3.3e-16, 2.9e-16, 2.3e-16)),
}


def model_of(problem: Problem) -> onnx.ModelProto:
    """One node for each operator, as written."""
    nodes, constants = [], []
    names = {name: name for name in problem.ranges}

    def tensor(term: ast.expr) -> str:
        if isinstance(term, ast.Name):
            return names[term.id]
        if isinstance(term, ast.Constant):
            constants.append(numpy_helper.from_array(np.array(term.value, np.float64), f"constant_{len(constants)}"))
            return constants[-1].name
        operands = [tensor(x) for x in ([term.operand] if isinstance(term, ast.UnaryOp) else [term.left, term.right])]
        name = f"step_{len(nodes)}"
        nodes.append(helper.make_node(OPERATORS[type(term.op)], operands, [name], name))
        return name

    for step in ast.parse(problem.steps).body:
        names[step.targets[0].id] = tensor(step.value)
    *inputs, output = (
        helper.make_tensor_value_info(x, onnx.TensorProto.DOUBLE, []) for x in (*problem.ranges, names["y"])
    )
    graph = helper.make_graph(nodes, "fpbench", inputs, [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def main() -> None:
    print(f"| Problem | nnbounds | CPU seconds | {' | '.join(TOOLS)} |\n{'|---' * 7}|")
    for name, problem in PROBLEMS.items():
        start = time.process_time()
        bound = nnbounds.certify(model_of(problem), ranges=problem.ranges, jobs=1).max_error
        published = " | ".join(f"{figure:.1e}" for figure in problem.published)
        print(f"| {name} | {bound:.3e} | {time.process_time() - start:.1f} | {published} |")


if __name__ == "__main__":
    main()
