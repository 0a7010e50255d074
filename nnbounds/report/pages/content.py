"""What every kind of report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnbounds.analysis.attribution import Attribution
from nnbounds.analysis.compare.results import ComparedInput
from nnbounds.analysis.survey import Survey
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.report.summary import Summary

_LONGEST_TEXT = 200


@dataclass(frozen=True)
class Content:
    model: ModelSubject
    summary: Summary
    survey: Survey
    """Of the first input with a fault, or else the one with the largest error, or of a whole region."""
    run: str
    """Whose values the survey has, such as "the pinned run"."""
    inputs: Sequence[InputResult | ComparedInput] = ()
    texts: Sequence[str] = ()
    """For each input, if they were text."""
    attribution: Attribution | None = None
    """For the survey's input."""
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    has_reference: bool = False

    def text(self, index: int) -> str:
        whole = self.texts[index] if self.texts else ""
        return whole if len(whole) <= _LONGEST_TEXT else whole[: _LONGEST_TEXT - 1] + "…"

    @property
    def subject(self) -> str:
        index = self.survey.input
        if index is None:
            return self.run
        return f"{self.run} of input {index}" + (f", “{self.text(index)}”" if self.texts else "")
