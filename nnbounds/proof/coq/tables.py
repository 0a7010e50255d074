"""Which rows of a large table, such as a vocabulary's embeddings, some inputs look up.

Nothing here is trusted: in Coq it is a fault to look up a row that was left out.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from nnbounds.ir.program import Program, Var
from nnbounds.proof.common.replay import replay

_LARGEST_WHOLE = 2**16
"""A table of up to so many elements is written in full."""


def indices_in_use(program: Program, each_feeds: Iterable[Mapping[str, np.ndarray]]) -> dict[Var, np.ndarray]:
    """By the result of each lookup."""
    lookups = {
        f"indices {n}": binding
        for n, binding in enumerate(program.bindings)
        if binding.op == "gather"
        and binding.args[1] in program.varying
        and binding.args[0] not in program.varying
        and math.prod(binding.args[0].sizes) > _LARGEST_WHOLE
    }
    if not lookups:
        return {}
    part = program.returning({name: binding.args[1] for name, binding in lookups.items()})
    found = [replay(part, feeds) for feeds in each_feeds]
    return {binding.var: np.unique([own[name] for own in found]) for name, binding in lookups.items()}
