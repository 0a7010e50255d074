"""The certificate for a set of inputs. Its fields are its JSON: see certificate.schema.json."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from nnbounds.certificate.claims import Accuracy, Cosine, Gate, InputResult, Padding, Status, Structure, Tolerance
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.encoding import ASSUMED, Document
from nnbounds.certificate.generalisation import Generalisation, generalisation
from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject
from nnbounds.errors import UsageError
from nnbounds.records import Key, Magnitude, Positive
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile

ANSWERS = {"top_k_stable": "top_k", "cosine_met": "min_cosine", "cosine": "min_cosine", "absorbed": "allow_absorbed"}
"""The keys of an input's result that are there only with a claim that asks for them."""


@dataclass(frozen=True)
class Certificate(Document):
    _about = "a set of inputs"
    _own_key = None
    _long_keys = ("inputs",)

    status: Status
    reason: str | None
    """Why the status is not `proved`."""
    max_error: Magnitude | None
    tight: bool
    inputs: tuple[InputResult, ...] = field(repr=False)
    accuracy: Annotated[Accuracy | None, Key.OMITTED_IF_NONE]
    tolerance: Tolerance | None
    profile: str
    arithmetic: Annotated[Arithmetic, ASSUMED] = field(repr=False)
    structure: tuple[Structure, ...] = field(repr=False)
    warnings: tuple[str, ...]
    model: ModelSubject = field(repr=False)
    input_set: DataSubject = field(repr=False)
    labels: Annotated[DataSubject | None, Key.OMITTED_IF_NONE] = field(repr=False)
    padding: Padding | None = None
    top_k: Annotated[Positive | None, Key.OMITTED_IF_NONE] = None
    tokenizer: Annotated[FileSubject | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    family: Annotated[Profile | None, ASSUMED] = field(default=None, repr=False)
    """The profile in full, unless it is the pinned one."""
    reference: Annotated[ModelSubject | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    """The model that gives the real meaning, if it is another."""
    diagnosis: Annotated[Diagnosis, Key.OPTIONAL] = field(default_factory=Diagnosis, repr=False)
    kernels: Annotated[Kernels, ASSUMED] = field(default=PINNED, repr=False)
    recorded: Annotated[bool, ASSUMED] = field(default=False, repr=False)
    """Whether the float side is `outputs`. Nothing is then assumed of the arithmetic, and no verdict is claimed."""
    outputs: Annotated[DataSubject | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    faults_only: Annotated[bool | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    not_run: Annotated[Positive | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    """How many inputs of the set come after the refuted one at which the work stopped. They have no result."""
    require: Annotated[tuple[Gate, ...] | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    min_cosine: Annotated[Cosine | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    allow_absorbed: Annotated[bool | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)

    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
        data = super().to_json(folder)
        for key in (key for key, claim in ANSWERS.items() if not getattr(self, claim)):
            for result in data["inputs"]:
                del result[key]
        return data

    def _require_consistent(self) -> None:
        if self.profile != self.claims.float_side.name:
            raise ValueError(f"its arithmetic is not that of the profile {self.profile!r}")
        if self.recorded != (self.outputs is not None):
            raise ValueError("it must have outputs exactly if they are its float side")
        for key in ("faults_only", "allow_absorbed"):
            if getattr(self, key) is False:
                raise ValueError(f"{key} must be true, or left out")
        if self.allow_absorbed and (self.family or self.recorded):
            raise ValueError("only the faults of one run of some kernels can be absorbed")
        if self.faults_only and self._speaks_of_the_reals():
            raise ValueError("it is for faults only, and yet claims something of the real meaning")
        if self.not_run and (self.status != "refuted" or self.max_error is not None or self.tight or self.labels):
            raise ValueError("a set with inputs that were not run must be refuted, and has no bound or labels")

    def _speaks_of_the_reals(self) -> bool:
        if self.claims.beyond("faults_only") or self.recorded or self.reference or self.labels:
            return True
        for one in self.inputs:
            answers = one.max_error, one.argmax_stable, one.within_tolerance, one.top_k_stable
            if one.tight or any(answer is not None for answer in (*answers, *one.output_errors.values())):
                return True
        return self.tight or self.max_error is not None or self.accuracy is not None

    def generalisation(self, confidence: float = 0.95) -> Generalisation:
        """Lower bounds on the accuracy over unseen inputs. They rest on assumptions, and are not stored."""
        if self.accuracy is None or self.accuracy.total != len(self.inputs):
            raise UsageError(
                "a bound on unseen inputs needs labels, one for each input, since samples must be independent"
            )
        correct = self.accuracy.correct
        if self.family:  # every runtime agrees with the reals where the argmax is proved stable
            doubtful = sum(result.argmax_stable is not True for result in self.inputs)
            correct = max(0, self.accuracy.correct_real[0] - doubtful)
        return generalisation(correct, self.accuracy.total, confidence, self.model.size_in_bits())


class UnwrittenReport(UsageError):
    """A report could not be written after the work was done. The work is not lost: it is here."""

    def __init__(self, message: str, certificate: Document) -> None:
        super().__init__(message)
        self.certificate = certificate
