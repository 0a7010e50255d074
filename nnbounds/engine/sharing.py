"""One pass over the weights for several shards, whatever their shapes.

Reading a matrix of weights, and cutting it up for an exact product, costs as much as multiplying about ten rows by it.
So shards of few rows run in lockstep, and their rows go through each such product together. Nothing is padded, and each
row of a product depends on that row of its first operand alone. The rows are joined and parted by the backend's own
rules, so the floats have the same bits, and an enclosure is sound as it is for inputs that are stacked.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from nnbounds import memory
from nnbounds.constant_cache import is_constant
from nnbounds.engine.parallel.lockstep import is_in_lockstep, together
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.program import Binding, Program, Var

Rules = Mapping[str, Rule]

_LEAST_MATRIX = 1 << 16
_LEAST_WEIGHTS = 1 << 22
"""In all. With fewer, a pass costs too little beside the rest of a run."""
_FEW_ROWS, _ENOUGH_ROWS = 64, 192
_MOST_SHARDS = 12
_FOR_A_THREAD = 2**27
"""Address space for its stack and its heap."""


def rows_in_a_pass(program: Program) -> float:
    """By how many rows a weight is multiplied, on average. Infinite if there are too few weights for it to matter."""
    products = [step for step in program.bindings if step.multiply_adds and step.args[1] not in program.varying]
    shared = [step for step in products if _is_large_matrix(step.args[1])]
    weights = sum(math.prod(step.args[1].sizes) for step in shared)
    work = sum(math.prod(step.var.sizes) * step.multiply_adds for step in shared)
    return work / weights if weights >= _LEAST_WEIGHTS else math.inf


def cohorts(rows: Sequence[float], lanes: int, each_bytes: int) -> list[list[int]]:
    """The numbers of the shards that are to run in lockstep, given the rows of each, and about its memory.

    `lanes` cohorts run side by side, so those of several shards come in equal sets of so many.
    """
    few = sorted((at for at, own in enumerate(rows) if own < _FEW_ROWS), key=lambda at: -rows[at])
    most = int(min(memory.room() / lanes / (1.5 * each_bytes + _FOR_A_THREAD), _MOST_SHARDS))
    if most < 2:
        return [[at] for at in range(len(rows))]
    count = lanes * math.ceil(max(sum(rows[at] for at in few) / _ENOUGH_ROWS, len(few) / most) / lanes)
    found: list[list[int]] = [[] for _ in range(count)]
    for turn, at in enumerate(few):  # dealt to and fro
        place = turn % (2 * count)
        found[min(place, 2 * count - 1 - place)].append(at)
    return [[at] for at, own in enumerate(rows) if own >= _FEW_ROWS] + [cohort for cohort in found if cohort]


def common_bits(bits: int) -> int:
    """The most that any shard of the cohort wants for its next real run, once all other runs have ended.

    Rows that are joined have the precision of the least precise.
    """
    return together("bits", bits, lambda each: [max(each)] * len(each), last=True)


def sharing(rules: Rules, kind: Hashable) -> Rules:
    """The same rules, shared with the runs of the same `kind`, which says what backend it is, at what precision."""
    if not is_in_lockstep():
        return rules

    def products(each: Sequence[tuple[Binding, Any, np.ndarray]]) -> list[Any]:
        return _joint_product(rules, each) if len(each) > 1 else [rules["matmul"](*each[0])]

    def matmul(binding: Binding, x: Any, weights: Any) -> Any:
        key = _key(kind, binding, weights) if 0 not in binding.var.shape else None
        return together(key, (binding, x, weights), products) if key else rules["matmul"](binding, x, weights)

    def cast(binding: Binding, x: Any) -> Any:
        key, own = _key(kind, binding, x), partial(rules["cast"], binding, x)
        return together((key, x.shape), None, lambda each: [own()] * len(each)) if key else own()

    return {**rules, "matmul": matmul, "cast": cast}


def _is_large_matrix(var: Var) -> bool:
    return math.prod(var.sizes[-2:]) == math.prod(var.sizes) >= _LEAST_MATRIX


def _key(kind: Hashable, binding: Binding, weights: Any) -> Hashable | None:
    """Equal only for the same step on the same weights, while they are in use. None if its last operand is none."""
    if not (isinstance(weights, np.ndarray) and _is_large_matrix(binding.args[-1]) and is_constant(weights)):
        return None
    matrix = weights.ctypes.data, weights.dtype, weights.shape[-2:], weights.strides[-2:]
    return kind, binding.op, binding.var.dtype, binding.args[-1].dtype, tuple(binding.params.items()), matrix


def _joint_product(rules: Rules, each: Sequence[tuple[Binding, Any, np.ndarray]]) -> list[Any]:
    b, (first, _, weights) = Builder(), each[0]
    values: dict[Var, Any] = {first.args[1]: weights}

    def step(op: str, *args: Var, **params: Any) -> Var:
        var = b.bind(op, *args, **params)
        values[var] = rules[op](b.bindings[-1], *(values[arg] for arg in args))
        return var

    b.source, axis, parts = first.source, first.var.rank - 2, []
    for binding, x, _ in each:
        values[own := Var(binding.args[0].dtype, binding.args[0].shape)] = x
        parts.append(step("reshape", own, shape=(*(1,) * axis, math.prod(own.sizes[:-1]), own.sizes[-1])))
    product = step("matmul", step("concat", *parts, axis=axis), first.args[1], **first.params)
    counts = [part.sizes[axis] for part in parts]
    return [
        values[
            step("reshape", step("slice", product, axis=axis, start=end - size, step=1, size=size), shape=own.var.shape)
        ]
        for (own, _, _), size, end in zip(each, counts, accumulate(counts), strict=True)
    ]
