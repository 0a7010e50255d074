"""The two programs that a claim compares."""

from __future__ import annotations

from dataclasses import dataclass

from nnbounds.ir.program import Program


@dataclass(frozen=True, eq=False)
class ProgramPair:
    """Both are lowered, with structure as constants, and have inputs and outputs of the same names and shapes.

    Inputs come in the types of `real`. Where `float` takes another float type, it reads them rounded to nearest.
    """

    float: Program
    """Its run in floats is the float side."""
    real: Program
    """Its exact meaning is the real side: the model's own, or a reference model's."""

    @staticmethod
    def of(program: Program) -> ProgramPair:
        return ProgramPair(program, program)

    @property
    def is_one_program(self) -> bool:
        """Whether the two sides can be followed together, binding by binding."""
        return self.float is self.real
