"""Which checks one random program gets, and shrinking a program that fails one."""

import traceback
from contextlib import nullcontext
from unittest import mock

import numpy as np

from nnbounds.arith.balls import functions
from nnbounds.arith.native import instruction_sets
from nnbounds.proof.smt import solver
from tests.campaign import outside_checks as outside
from tests.campaign import own_checks as own
from tests.campaign import region_checks as regions
from tests.campaign.families import Large, Quantised, family_of
from tests.campaign.trial import REMEMBERING_Z3, Trial
from tests.instruction_sets import instruction_set
from tests.random_programs import MOST_STEPS

SHARES = {
    outside.exact_nodes: 0.02,
    outside.onnxruntime_bits: 0,
    outside.onnxruntime_member: 0.05,
    outside.onnxruntime_certificate: 0.01,
    outside.recorded_outputs: 0.003,
    own.pinned_bits: 0.02,
    own.arb_checker: 0.02,
    own.rational_enclosure: 0.005,
    own.fixed_point: 0.03,
    own.large_products: 0,
    own.tensor_cores: 0.012,
    own.profile_members: 0.005,
    own.faults_only: 0.005,
    own.reference_model: 0.004,
    own.gates: 0.006,
    own.absorbed_faults: 0.005,
    own.compare_members: 0.001,
    own.profile_checker: 0.001,
    own.z3_checker: 0.0005,
    own.coq_checker: 0.00005,
    regions.region_points: 0.004,
    regions.range_checker: 0.0003,
    regions.linear_bounds: 0.01,
    regions.false_property: 0.006,
    regions.true_property: 0.003,
    regions.subdivided_error: 0.0015,
}
"""Of the programs that each check is tried on. The slower it is, the fewer."""


def checks_for(seed):
    """A program that draws none gets one of the two quickest."""
    if (family := family_of(seed)) is Large:
        return [own.large_products, outside.onnxruntime_bits]
    draws = np.random.default_rng([seed, 0, 1]).random(len(SHARES))
    drawn = [check for (check, share), draw in zip(SHARES.items(), draws, strict=True) if draw < share]
    return drawn or [outside.exact_nodes if family is Quantised else outside.onnxruntime_bits]


def outcomes(seed, checks, steps=range(MOST_STEPS)):
    """For each check, whether it tested a claim, or else the traceback of its failure."""
    sets, found = instruction_sets(), {}
    # Real models take exp and erf from tables, which tensors as small as these would not reach.
    tables = mock.patch.object(functions, "MIN_TABLE_SIZE", 0) if seed % 5 else nullcontext()
    with instruction_set(sets[seed % len(sets)]), tables, mock.patch.object(solver, "_run", REMEMBERING_Z3):
        trial = Trial(seed, steps)
        for check in checks:
            trial.rng = np.random.default_rng([seed, 0, 3])  # so that a check repeats itself when it runs alone
            try:
                found[check] = check(trial)
            except Exception:
                found[check] = traceback.format_exc(-3)
    return found


def shrunk(seed, check):
    """The fewest steps, found one removal at a time, with which the check still fails."""
    steps = list(range(MOST_STEPS))
    for step in reversed(range(MOST_STEPS)):
        fewer = [other for other in steps if other != step]
        if isinstance(outcomes(seed, [check], fewer)[check], str):
            steps = fewer
    return steps
