"""The words that differ for a certificate about recorded outputs."""

from nnbounds.certificate.document import Certificate
from nnbounds.certificate.subjects import DataSubject
from nnbounds.report.gates import gates_met, gates_missed
from nnbounds.wording import counted

NOT_COVERED = "how the runtime computed them, any fault inside it, and any other run"


def recorded_claim(certificate: Certificate) -> str:
    results, inputs = certificate.inputs, counted(len(certificate.inputs), "input")
    claims = certificate.claims
    if certificate.status == "proved" and (met := gates_met(claims)):
        within = "are within the tolerance, and " * bool(certificate.tolerance)
        return f"the recorded outputs {within}have {', and '.join(met)}, for {inputs}"
    if missed := next(gates_missed(claims, results, False if certificate.status == "refuted" else None), None):
        return f"in the recorded outputs {missed[0]}, for {missed[1]:,} of {inputs}"
    if certificate.status == "proved":
        limit = "the tolerance" if certificate.tolerance else "the bound" if certificate.max_error is None else None
        return f"the recorded outputs are within {limit or repr(certificate.max_error)} of the real value, for {inputs}"
    if certificate.status == "refuted":
        count = sum(result.within_tolerance is False for result in results)
        return f"the recorded outputs exceed the tolerance for {count:,} of {inputs}"
    answers = [result.within_tolerance if certificate.tolerance else result.max_error for result in results]
    outcome = "are not proved within the tolerance" if certificate.tolerance else "have no bound"
    return f"the recorded outputs {outcome} for {answers.count(None):,} of {inputs}"


def recorded_outputs(certificate: Certificate) -> str:
    data = certificate.outputs
    assert data is not None
    names = ", ".join(dict.fromkeys(repr(name) for result in certificate.inputs[:1] for name in result.output_errors))
    return f"{names}, as recorded {whereabouts(data)}"


def whereabouts(data: DataSubject) -> str:
    place = f"in {data.path}" if data.path else "held in the certificate"
    return f"{place} (SHA-256 of the values {data.values_sha256[:12]})"
