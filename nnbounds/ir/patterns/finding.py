"""The pattern that ends at each step of a program."""

from collections.abc import Callable

from nnbounds.ir.patterns.norms import Normalised, normalised
from nnbounds.ir.patterns.products import Product, matrix_product
from nnbounds.ir.patterns.softmax import GuardedRowMax, Shifted, SoftmaxSum, guarded_row_max, shifted, softmax_sum
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float

Pattern = Shifted | GuardedRowMax | SoftmaxSum | Normalised | Product


def patterns(program: Program, stored: frozenset[Var]) -> dict[Var, Pattern]:
    """The caller must check the values that a pattern reads, such as that an exponent is 2 or an epsilon positive."""
    found: dict[Var, Pattern] = {}
    ending_in: dict[str, Callable[[Binding], Pattern | None]] = {
        "sub": lambda step: shifted(program, step),
        "reduce_max": lambda step: guarded_row_max(program, step),
        "sum": lambda step: softmax_sum(program, step),
        "div": lambda step: normalised(program, stored, step),
        "mul": lambda step: normalised(program, stored, step),
        "matmul": lambda step: matrix_product(program, stored, found, step),
    }
    for binding in program.bindings:
        if binding.op in ending_in and is_float(binding.var.dtype) and (pattern := ending_in[binding.op](binding)):
            found[binding.var] = pattern
    return found
