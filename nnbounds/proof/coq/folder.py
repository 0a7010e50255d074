"""The files that every export has: the library, and a Makefile that compiles the rest in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.coq import library
from nnbounds.proof.coq.notation import PREAMBLE
from nnbounds.proof.coq.translation import Translation

HINTS, SEGMENT = "hints", "segment"
"""The claims of files that are built side by side, in this order, between Weights.v and Evaluation.v."""

_MAKEFILE = """# `make` proves Theorems.v. It needs Coq, Flocq and Interval.
# `make -j` compiles large matrices, and the segments of a large run, side by side.
# `make LIBRARY=FOLDER` uses the theory/ that another export has compiled.

COQC ?= $(if $(shell command -v coqc),coqc,rocq compile)
LIBRARY = theory
COMPILE = $(COQC) -q -noglob -w -overriding-logical-loadpath -Q . Certificate -Q "$(LIBRARY)" NNBounds{path}

{own}
MATRICES = {matrices}
HINTS = {hints}
SEGMENTS = {segments}
Evaluation.vo: $(SEGMENTS)
$(SEGMENTS): Weights.vo $(HINTS)
Weights.vo: $(MATRICES)
ifeq ($(LIBRARY),theory)
Weights.vo $(HINTS): theory/{last}.vo
$(MATRICES): theory/Packed.vo
endif
{theory}

Evaluation.vo Assessment.vo $(SEGMENTS): private RUNTIME = OCAMLRUNPARAM={collector}

%.vo: %.v
\t$(RUNTIME) $(COMPILE) $<

.DELETE_ON_ERROR:
"""


def file(name: str, claim: str, imports: str, *parts: str) -> Obligation:
    """`imports` names earlier files of the export."""
    heading = PREAMBLE + (f"From Certificate Require Import {imports}.\n" if imports else "")
    return Obligation(f"{name}.v", "\n".join([heading, *parts]), claim)


def _failure(reason: str) -> str:
    """A goal that stops `make`. No part of the reason may come from the model."""
    return f'Goal False. fail "{reason}". Qed.\n'


def ending(theorems: Obligation, failures: Iterable[str], left_out: Mapping[str, str]) -> Obligation:
    """The last file, such that `make` stops at any failure, and else says what is left out."""
    notices = [f'Goal True. idtac "NOT PROVED: {claim}: {reason}". Abort.\n' for claim, reason in left_out.items()]
    text = "\n".join([theorems.text, *map(_failure, failures), *notices])
    return replace(theorems, text=text, left_out={**theorems.left_out, **left_out})


def folder(models: Sequence[Translation], files: Sequence[Obligation]) -> Iterator[Obligation]:
    """Each of `files` may need Network.v and those before it. The last is Theorems.v."""
    for module in library.MODULES:
        yield Obligation(f"theory/{module}.v", library.source(module), "library")
    matrices = {f"matrices/{matrix.module}.v": matrix.text for model in models for matrix in model.matrices}
    for name, text in matrices.items():
        yield Obligation(name, text, "model")
    own = [
        file("Weights", "model", "", *(model.weights for model in models)),
        file("Network", "model", "Weights", *(model.program for model in models)),
        *files,
    ]
    yield from own
    rules = {
        "matrices": " ".join(f"{name}o" for name in matrices),
        "path": " -Q matrices Matrices" if matrices else "",
        "own": _in_order([entry.file for entry in own if entry.claim not in (HINTS, SEGMENT)]),
        "hints": " ".join(f"{entry.file}o" for entry in own if entry.claim == HINTS),
        "segments": " ".join(f"{entry.file}o" for entry in own if entry.claim == SEGMENT),
        "theory": _in_order([f"theory/{module}.v" for module in library.MODULES]),
    }
    yield Obligation(
        "Makefile", _MAKEFILE.format(last=library.MODULES[-1], collector=library.COLLECTOR, **rules), "build"
    )
    yield Obligation("_CoqProject", f"-Q . Certificate\n-Q theory NNBounds{rules['path']}\n", "build")


def _in_order(sources: Sequence[str]) -> str:
    """The last comes first, so that it is the default target."""
    return "\n".join(f"{later}o: {earlier}o" for later, earlier in pairwise(reversed(sources)))
