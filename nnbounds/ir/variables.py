"""The typed tensors that a program's bindings make and read."""

from dataclasses import dataclass

import numpy as np

from nnbounds.ir.dims import Shape

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A typed tensor. Two variables are the same only if they are the same object."""

    dtype: np.dtype
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of a variable that has no symbolic dimension."""
        return tuple(map(int, self.shape))

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
