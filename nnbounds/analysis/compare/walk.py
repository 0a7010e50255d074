"""Judging every span of a shard, in the model's order."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from nnbounds.analysis.compare.judge import UNDECIDED, UNEXPLAINED, Judge, Judgement, span_to
from nnbounds.analysis.compare.observed import judgeable
from nnbounds.analysis.compare.structure import Structures
from nnbounds.certificate.claims import MASKED_BELOW
from nnbounds.engine.parallel.local import stop_if_abandoned
from nnbounds.ir.patterns import bypassed, free_of_data
from nnbounds.proof.common.deadline import OutOfTime

_MOST_MERGED_NODES = 6


def walk(judge: Judge, structures: Structures, notes: list[str]) -> list[Judgement]:
    """Every supplied tensor is judged, but some are poor places to start from, and later spans run through them.

    Those are masks, which widening would ruin, and the ends of short spans that have no useful bound, such as the
    mean of a centred row. Unless they refute, a later span that covers them speaks for them.
    If that span is undecided too, it may still be refuted from them.
    """
    program, tensors = judge.model, judge.recorded.tensors
    exact = free_of_data(program)
    done, cuts, merged = list[Judgement](), list[str](), list[str]()
    passed: dict[str, Judgement] = {}
    for name in filter(tensors.__contains__, judgeable(program)):
        try:
            judgement = _with_any_freedom(judge, structures, name, cuts, notes)
            if judgement.findings.max() == UNDECIDED and any(key in judgement.span.program.tensors for key in merged):
                shortest = _with_any_freedom(judge, structures, name, cuts + merged, notes)
                judgement = shortest if UNEXPLAINED in shortest.findings else judgement
        except OutOfTime:
            return [*done, judge.out_of_time(span_to(program, name, cuts))]
        passed = {key: earlier for key, earlier in passed.items() if key not in judgement.span.program.tensors}
        finding, inner = judgement.findings.max(), name not in program.outputs
        merge = inner and finding == UNDECIDED and len(judgement.span.nodes) < _MOST_MERGED_NODES
        ordinary = (np.isfinite(tensors[name]) & (tensors[name] > MASKED_BELOW)).all()
        if ordinary and program.tensors[name] not in exact:
            (merged if merge else cuts).append(name)
        if inner and name not in cuts and finding != UNEXPLAINED and (judgement.faults == "").all():
            passed[name] = judgement
        else:
            done.append(judgement)
    return [*done, *passed.values()]


def _with_any_freedom(
    judge: Judge, structures: Structures, name: str, cuts: Collection[str], notes: list[str]
) -> Judgement:
    """The judgement from the nearest cuts and with the listed structure, unless that refutes.

    A refutation must not start from a tensor that a member may bypass, and other structure must not do better.
    """
    stop_if_abandoned()
    listed = judge(span_to(judge.model, name, cuts))
    if UNEXPLAINED in listed.findings:
        inner = bypassed(judge.model, judge.shard.claims.family)
        cuts = [cut for cut in cuts if judge.model.tensors[cut] not in inner]
        longer = span_to(judge.model, name, cuts)
        listed = listed if longer.program.inputs == listed.span.program.inputs else judge(longer)
    if UNEXPLAINED not in listed.findings or not structures.read_by(listed.span.program):
        return listed
    best = listed
    for variant in structures.variants:
        other = judge(span_to(variant, name, cuts))
        best = min(best, other, key=lambda one: (one.findings.max(), one.findings.sum()))
        if not best.findings.any():
            break
    nodes = ", ".join(map(repr, structures.fragile))
    if UNEXPLAINED not in best.findings:
        notes.append(f"{name!r} does not fit the listed structure, but may if the runtime rounds otherwise at {nodes}")
    elif not structures.exhaustive:
        reason = f"it does not fit the listed structure, and the other ways to round at {nodes} are too many to try"
        report = replace(best.reports[UNEXPLAINED], finding="undecided", reason=reason)
        return replace(best, findings=np.minimum(best.findings, UNDECIDED), reports={UNDECIDED: report})
    return best
