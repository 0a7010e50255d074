"""Tensors of multi-precision balls round finite reals.

Inclusion rule, for the whole package: a result contains the exact result for every choice of reals in the
operands at which the operation is defined. Where nothing useful is known it is the ball of all reals.
Precision only ever decides how narrow a result is.
"""
