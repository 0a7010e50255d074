"""Recognisers of softmax, norms, biases and masks, from the wiring of a lowered program. They hold no arithmetic."""

from nnbounds.ir.patterns.fault_rules import FaultRules, fault_rules, only_carries
from nnbounds.ir.patterns.finding import (
    GuardedRowMax,
    Normalised,
    Path,
    Product,
    Shifted,
    SoftmaxSum,
    Step,
    Variance,
    biases_first,
    patterns,
)
from nnbounds.ir.patterns.freedoms import Bias, biases_of, bypassed, softmax_at, variance_at, without_rule

__all__ = [
    "Bias",
    "FaultRules",
    "GuardedRowMax",
    "Normalised",
    "Path",
    "Product",
    "Shifted",
    "SoftmaxSum",
    "Step",
    "Variance",
    "biases_first",
    "biases_of",
    "bypassed",
    "fault_rules",
    "only_carries",
    "patterns",
    "softmax_at",
    "variance_at",
    "without_rule",
]
