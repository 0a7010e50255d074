"""The limits on a model and on the arrays that go with it. Each is checked before anything is allocated for it."""

import math

from nnbounds.errors import InputError
from nnbounds.ir.dims import Shape
from nnbounds.ir.program import Program
from nnbounds.ir.recording import decide
from nnbounds.memory import require_memory

MOST_NODES = 1_000_000
"""A function's nodes count once for each call, and both branches of an If count."""

DEEPEST_NESTING = 32
"""Of function calls and branches."""

MOST_ELEMENTS = 2**31
"""In one tensor, whether stored, fed or computed."""

LARGEST_RANK = 30
"""Parts of NumPy stop at 32 axes, and running a program adds some."""

LARGEST_SAVED_RANK = 32
"""In a file, where a tensor may have axes for the inputs and the batch as well."""

LONGEST_UNROLLED = 1024
"""Terms of a ReduceProd, or updates of a reducing scatter: each becomes a step of its own."""


def size_problem(shape: Shape) -> str | None:
    """Why no tensor may have this shape, if so. An empty or symbolic axis counts as 1."""
    if len(shape) > LARGEST_RANK:
        return f"a tensor has {len(shape)} axes, and the limit is {LARGEST_RANK}"
    if math.prod(size for size in shape if isinstance(size, int) and size > 0) > MOST_ELEMENTS:
        return f"a tensor of shape {list(shape)} is over the limit of {MOST_ELEMENTS:,} elements"
    return None


def require_size(owner: str, shape: tuple[int, ...]) -> None:
    """For an array in a file. An axis of length 0 counts as 1, or an empty one could stand for any number of inputs."""
    if any(size < 0 for size in shape):
        raise InputError(f"{owner} declares a negative size in the shape {list(shape)}")
    if len(shape) > LARGEST_SAVED_RANK or math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise InputError(f"{owner} declares the shape {list(shape)}, over the limit of 2^31 elements and 32 axes")


def require_room(program: Program) -> None:
    """Refuse a program whose outputs alone would not fit in memory. Symbolic axes count as 1.

    Its other tensors may be cut into pieces, so they are weighed when it is run.
    """
    sizes = {
        var: var.dtype.itemsize * math.prod(size for size in var.shape if isinstance(size, int))
        for var in program.outputs.values()
        if program.definition[var].op != "constant"
    }
    if sizes:
        source = program.definition[max(sizes, key=sizes.__getitem__)].source
        decide(require_memory, sum(sizes.values()), f"the outputs do not fit, of which {source} gives the largest")
