"""What a certificate claims, in plain words, for `show` and `check`.

Every word comes from a field that checkers hold it to, and none from its reasons or its diagnosis.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import singledispatch
from typing import Any

from nnbounds.certificate.claims import Claims, InputResult, Tolerance
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.certificate.status import unmet
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.proof.common.set_claims import float_side_problems
from nnbounds.proof.common.subject import STORED_GRAPH
from nnbounds.proof.result import CheckResult
from nnbounds.report.certificate import described, with_scope
from nnbounds.report.gates import gates_missed, proved_claim, tolerance_in_words
from nnbounds.report.generated import decoding_words, generation_claim, text_rows
from nnbounds.report.kernels import INSTRUCTION_ONLY
from nnbounds.report.properties import property_headline, property_rows
from nnbounds.report.recorded import NOT_COVERED, recorded_claim, recorded_outputs, whereabouts
from nnbounds.report.region import PROPERTY_NOTE, leaves_property, region_claim, region_parts, with_limits_of
from nnbounds.report.sizes import large_error
from nnbounds.report.summary import Row, Summary, under
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import NAMED_PROFILES, RELEASED_PROFILES, Profile
from nnbounds.wording import counted, first_few

_SHOWN = 4
_LONG_KEYS = ("inputs", "tensors", "proofs", "subdivisions", "structure", "diagnosis")
_NO_REALS = "the size of the error, and all else about the exact result"
_RUNTIME_NOT_RUN = "whether onnxruntime runs that graph and gives those bits, since no checker runs it"


@singledispatch
def claim_summary(certificate: Any) -> Summary:
    """Its headline is the main claim, and its labels are distinct. A kind of certificate registers its own."""
    return _summary(certificate, f"its status is {certificate.status}", [("Model", _model(certificate.model))])


def with_claims(result: CheckResult, certificate: Any) -> CheckResult:
    summary, caveat = claim_summary(certificate), PROPERTY_NOTE if leaves_property(certificate) else None
    claim = summary.headline + (f"; but {result.caveat}" if result and result.caveat else "")
    caveats = "; ".join(filter(None, (caveat, result.caveat)))
    return replace(result, claim=claim, claimed=tuple(summary.rows), caveat=caveats or None)


def shown_summary(certificate: Any) -> Summary:
    """Nothing has been checked, so it never has the colour of a proof."""
    summary = claim_summary(certificate)
    rows = [*summary.rows, *under("Note", certificate.warnings), ("Checked", "no: `nnbounds check` does that")]
    return replace(summary, status="refuted" if summary.status == "refuted" else "unknown", rows=rows)


def shown_json(certificate: Any) -> dict[str, Any]:
    """The words, and the certificate's own keys but for its long lists and its embedded values."""
    summary = claim_summary(certificate)
    data = {key: value for key, value in certificate.to_json().items() if key not in _LONG_KEYS}
    for value in data.values():
        if isinstance(value, dict) and "values_sha256" in value:
            value.pop("values", None)
    return data | {"kind": "nnbounds-claims", "claim": summary.headline, "claimed": dict(summary.rows)}


def _summary(certificate: Any, headline: str, rows: Sequence[Row]) -> Summary:
    verdict = {"proved": "Claims", "refuted": "Claims a refutation", "unknown": "Undecided"}[certificate.status]
    if getattr(certificate, "kernels", PINNED).runtime:
        headline += f"; {STORED_GRAPH}"
    return Summary(certificate.status, verdict, headline, [row for row in rows if row[1]], separator=": ")


@claim_summary.register
def _of_a_set(certificate: Certificate) -> Summary:
    data = certificate.input_set
    rows = [
        ("Model", _model(certificate.model)),
        ("Real side", _model(certificate.reference) if certificate.reference else ""),
        ("Inputs", f"{data.count:,} {whereabouts(data)}"),
        ("Outputs", recorded_outputs(certificate))
        if certificate.recorded
        else ("Arithmetic", _arithmetic(certificate)),
        ("Tolerance", _tolerance(certificate.tolerance)),
        ("Bound", _set_bound(certificate)),
        ("Also", "; ".join(_other_claims(certificate))),
        ("No claim", large_error(certificate.diagnosis.sizes or ()) or ""),
        ("Left out", "; ".join(_left_out_of_a_set(certificate))),
    ]
    return _summary(certificate, with_scope(_set_headline(certificate), certificate), rows)


def _set_headline(certificate: Certificate) -> str:
    results = certificate.inputs
    if certificate.recorded:
        return recorded_claim(certificate)
    if certificate.status == "proved":
        return f"{proved_claim(certificate.claims, results)}, for {counted(len(results), 'input')}"
    if certificate.status == "refuted":
        faulty = [result for result in results if result.verdict in ("overflow", "nan") and not result.absorbed]
        first = f", first {faulty[0].verdict} at {faulty[0].first_fault!r}" if faulty else ""
        facts = {
            "NaN or overflow for {}": faulty,
            "the error exceeds the tolerance for {}": [x for x in results if x.within_tolerance is False],
        }
    else:
        first = ""
        undecided = [x for x in results if x.within_tolerance is None] if certificate.tolerance else []
        facts = {
            "NaN and overflow are not ruled out for {}": [x for x in results if x.verdict == "unknown"],
            "faults are not proved harmless for {}": [x for x in results if x.first_fault and not x.absorbed],
            "the tolerance is not decided for {}": undecided,
        }
    parts = [words.format(_share(len(some), results)) for words, some in facts.items() if some]
    parts[:1] = [part + first for part in parts[:1]]
    missed = gates_missed(certificate.claims, results, False if certificate.status == "refuted" else None)
    parts += (f"{words} for {_share(count, results)}" for words, count in missed)
    return " and ".join(parts) if parts else f"its status is {certificate.status}"


def _share(count: int, results: Sequence[InputResult]) -> str:
    return f"{count:,} of {counted(len(results), 'input')}"


def _set_bound(certificate: Certificate) -> str:
    if certificate.max_error is not None:
        return f"|float - real| <= {certificate.max_error!r}" + (", which is tight" if certificate.tight else "")
    bounds = [result.max_error for result in certificate.inputs if result.max_error is not None]
    if not bounds:
        return "none"
    return f"|float - real| <= {max(bounds)!r} for {_share(len(bounds), certificate.inputs)}, and none for the set"


def _other_claims(certificate: Certificate) -> Iterator[str]:
    results = certificate.inputs
    asked = {
        "the argmax": [result.argmax_stable for result in results],
        f"the top {certificate.top_k}": [result.top_k_stable for result in results],
    }
    for name, answers in asked.items():
        if differing := answers.count(False):
            yield f"{name} differs from the real one for {_share(differing, results)}"
        elif same := answers.count(True):
            yield f"{name} is the real one for {_share(same, results)}"
    if cosines := [result.cosine for result in results if result.cosine]:
        yield f"every row's cosine is at least {min(cosines)!r} for {_share(len(cosines), results)}"
    if absorbed := [f"{result.verdict} at {result.first_fault!r}" for result in results if result.absorbed]:
        faults = first_few([*dict.fromkeys(absorbed)], _SHOWN)
        yield f"faults are absorbed for {_share(len(absorbed), results)}: first {faults}"
    if accuracy := certificate.accuracy:
        yield f"{accuracy.correct:,} of {counted(accuracy.total, 'label')} are right"


def _left_out_of_a_set(certificate: Certificate) -> Iterator[str]:
    if certificate.faults_only:
        yield _NO_REALS
    if certificate.not_run:
        yield f"the last {counted(certificate.not_run, 'input')} of the set"
    if (padding := certificate.padding) and padding.axes:
        outputs = first_few([f"{name} (axis {axis})" for name, axis in padding.axes.items()], _SHOWN)
        yield f"padding, where {padding.mask} is 0, in {outputs}"
    if certificate.claims.kernels.runtime:
        yield _RUNTIME_NOT_RUN
    yield NOT_COVERED if certificate.recorded else f"any other input, and {_other_runtimes(certificate.claims)}"


@claim_summary.register
def _of_generated_text(certificate: GenerationCertificate) -> Summary:
    data, texts = certificate.input_set, certificate.inputs
    passes = "one pass over each text" if all(text.one_pass for text in texts) else "passes over each text's prefixes"
    left_out = [f"any other prompt, sampling, and {_other_runtimes(certificate.claims)}"]
    if certificate.kernels.runtime:
        left_out.insert(0, _RUNTIME_NOT_RUN)
    rows = [
        ("Model", _model(certificate.model)),
        ("Real side", f"{_model(certificate.reference) if certificate.reference else 'the model'}, in {passes}"),
        ("Prompts", f"{data.count:,} {whereabouts(data)}"),
        ("Decoding", decoding_words(certificate)),
        ("Arithmetic", _arithmetic(certificate)),
        *text_rows(certificate),
        ("Left out", "; ".join(left_out)),
    ]
    return _summary(certificate, generation_claim(certificate), rows)


@claim_summary.register
def _of_a_region(certificate: RegionCertificate) -> Summary:
    ranges = f"no NaN or overflow, and the ranges of {counted(len(certificate.tensors), 'tensor')}"
    top_k = f"the top {certificate.top_k} is the real one for every input"
    also = [*[ranges] * bool(certificate.tensors), *[top_k] * bool(certificate.top_k_stable)]
    left_out = [
        *["the VNN-LIB property"] * leaves_property(certificate),
        *[_NO_REALS] * bool(certificate.faults_only),
        *[_RUNTIME_NOT_RUN] * bool(certificate.kernels.runtime),
        f"inputs outside the region, and {_other_runtimes(certificate.claims)}",
    ]
    trees = certificate.subdivisions
    rows = [
        ("Model", _model(certificate.model)),
        ("Real side", _model(certificate.reference) if certificate.reference else ""),
        ("Region", "; ".join(region_parts(certificate))),
        ("Arithmetic", _arithmetic(certificate)),
        ("Tolerance", _tolerance(certificate.tolerance)),
        ("Bound", "none" if certificate.max_error is None else f"|float - real| <= {certificate.max_error!r}"),
        ("Found in", counted(sum(len(tree.leaves) for tree in trees), "part") + " of the region" if trees else ""),
        ("Also", "; ".join(also)),
        ("No claim", large_error(certificate.diagnosis.sizes or (), numbered=False) or ""),
        ("Left out", "; ".join(left_out)),
    ]
    return _summary(certificate, with_limits_of(_region_headline(certificate), certificate), rows)


def _region_headline(certificate: RegionCertificate) -> str:
    witness = certificate.witness
    if certificate.status == "proved":
        return region_claim(certificate)
    if certificate.status == "unknown":
        limits = "the gates are" if certificate.require or certificate.min_cosine else "the tolerance is"
        return f"{limits} not decided" if certificate.proofs else "NaN and overflow are not ruled out"
    if witness and witness.verdict != "finite":
        return f"{witness.verdict} at {witness.first_fault!r}, for an input of the region"
    return f"{unmet((witness and witness.missed) or 'tolerance', certificate.claims)}, for an input of the region"


@claim_summary.register
def _of_a_property(certificate: PropertyCertificate) -> Summary:
    in_floats = "every run in floats" if certificate.real else _other_runtimes(certificate.claims)
    proved = certificate.status == "proved"
    left_out = [_RUNTIME_NOT_RUN] * bool(certificate.kernels.runtime)
    left_out += [f"inputs outside the region, and {in_floats}"] * proved
    rows = [
        ("Model", _model(certificate.model)),
        *property_rows(certificate),
        ("Arithmetic", "exact" if certificate.real else _arithmetic(certificate)),
        ("Also", "no NaN or overflow" if proved and not certificate.real else ""),
        ("Left out", "; ".join(left_out)),
    ]
    return _summary(certificate, property_headline(certificate), rows)


def _model(model: ModelSubject) -> str:
    return f"{model.path or 'one that was given in memory'} (SHA-256 {model.sha256[:12]})"


def _tolerance(tolerance: Tolerance | None) -> str:
    return tolerance_in_words(tolerance) if tolerance else "none, so any error is allowed"


def _arithmetic(certificate: Certificate | GenerationCertificate | PropertyCertificate | RegionCertificate) -> str:
    claims = certificate.claims
    if problem := next(float_side_problems(certificate), None):
        side = f"but {problem.reason}"
    elif claims.profile:
        side = f"on every runtime in the profile {_profile(claims.profile)}"
    elif runtime := claims.kernels.runtime:
        variant = f"onnxruntime {runtime.variant.version} with {runtime.variant.instructions.upper()}"
        side = f"on the kernels of {variant} as nnbounds models them, and the optimised graph in the certificate"
    elif claims.kernels.tensor_cores:
        side = f"with products on {claims.kernels.name}'s tensor cores: {INSTRUCTION_ONLY}"
    else:
        side = f"on the {claims.float_side.name} kernels"
    return f"{described(claims.arithmetic)}, {side}"


def _other_runtimes(claims: Claims) -> str:
    return "runtimes outside the profile" if claims.profile else "any other runtime"


def _profile(profile: Profile) -> str:
    """A name tells nothing unless it is a built-in's, so any other is set against the nearest of those."""
    if profile in NAMED_PROFILES.values():
        return profile.name
    if profile in RELEASED_PROFILES:
        return f"{profile.name} as release 0.1.0 defined it, which holds fewer runtimes than today's"
    own = dict(_settings(asdict(profile)))
    changes = {
        name: [f"{key} = {own[key]}" for key, value in _settings(asdict(base)) if own[key] != value]
        for name, base in NAMED_PROFILES.items()
    }
    nearest = min(changes, key=lambda name: len(changes[name]))
    return f"{profile.name!r} (today's {nearest} with {first_few(changes[nearest], _SHOWN) or 'no change'})"


def _settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _settings(value, f"{prefix}{key}.")
        elif prefix + key != "name":
            yield prefix + key, value
