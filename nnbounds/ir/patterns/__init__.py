"""Recognisers of softmax, norms, biases and masks, from the wiring of a lowered program. They hold no arithmetic.

Some say where a profile gives a runtime a freedom (`biases_of`, `rearranged`): to be sound they must miss
no case. The others give the analysis a fact (`Normalised`, `rms_norm_at`, `softmax_at`, `GuardedRowMax`):
they must find no false one.
"""

# ruff: noqa: F401
from nnbounds.ir.patterns.fault_rules import FaultRules, fault_rules, guard_tests, must_fit
from nnbounds.ir.patterns.finding import patterns
from nnbounds.ir.patterns.freedoms import bypassed, rearranged, without_rule
from nnbounds.ir.patterns.grids import Quantisation, quantisations
from nnbounds.ir.patterns.masks import free_of_data, possible_masks
from nnbounds.ir.patterns.norms import Normalised, RmsNorm, rms_norm_at
from nnbounds.ir.patterns.products import Bias, Product, biases_first, biases_of
from nnbounds.ir.patterns.softmax import GuardedRowMax, Shifted, SoftmaxSum, softmax_at, subtracted_maxima
from nnbounds.ir.patterns.tracing import Path, Step, is_self_product, may_round, only_carries, origins, uniform_value
from nnbounds.ir.patterns.variance import variance_at
