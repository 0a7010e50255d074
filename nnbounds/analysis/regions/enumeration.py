"""When a region is small enough to take input by input."""

import math

from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.regions import Region
from nnbounds.ir.program import Program

MOST_WORK = 1 << 33
"""In multiply-adds, for all the inputs that are run one by one."""


def work(program: Program) -> int:
    """An elementwise step costs about as much as 100 multiply-adds."""
    steps = [b for b in program.bindings if b.var in program.varying and not b.primitive.movement]
    return 1 + sum(math.prod(b.var.sizes) * (100 + b.multiply_adds) for b in steps)


def affordable_points(region: Region, greatest: Program) -> InputSet | None:
    """Every input of the region, unless they are too many. The program is that for its greatest sizes."""
    points = region.points()
    return points if points and (len(points) == 1 or len(points) * work(greatest) <= MOST_WORK) else None
