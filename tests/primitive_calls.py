"""One primitive at a time, for comparing backends."""

import numpy as np

from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.ir.program import Binding, Source, Var


def binding_of(op, types, **params):
    """`types` has the dtype and shape of each operand."""
    args = tuple(Var(np.dtype(dtype), tuple(shape)) for dtype, shape in types)
    return Binding(PRIMITIVES[op].typing(*args, **params), op, args, params, Source("test", op))


MOVEMENTS = [
    ("reshape", [(2, 3, 4)], {"shape": (4, 6)}),
    ("reshape", [(1, 1)], {"shape": ()}),
    ("transpose", [(2, 3, 4)], {"perm": (2, 0, 1)}),
    ("broadcast", [(2, 1, 4)], {"shape": (2, 3, 4)}),
    ("slice", [(3, 7)], {"axis": 1, "start": 5, "step": -2, "size": 3}),
    ("concat", [(2, 3), (2, 0), (2, 2)], {"axis": 1}),
]
