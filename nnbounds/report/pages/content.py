"""What every kind of report is made from."""

from dataclasses import dataclass

from nnbounds.analysis.attribution import Attribution
from nnbounds.analysis.survey import Survey
from nnbounds.certificate.document import Certificate


@dataclass(frozen=True)
class Content:
    certificate: Certificate
    survey: Survey
    """Of the first input with a fault, or else the one with the largest error."""
    attribution: Attribution | None
    """For the same input."""

    @property
    def title(self) -> str:
        path = self.certificate.model.path
        return path.name if path else "model"
