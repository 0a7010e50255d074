"""Whether a checker accepts a certificate, or all the files of an export hold. Work that repeats is done once."""

import re
import subprocess
from functools import cache

import nnbounds
from nnbounds.proof.coq import library
from nnbounds.proof.coq.notation import PREAMBLE
from nnbounds.proof.smt import solver

_NOT_A_CLAIM = re.compile(r"theory/|Makefile|_CoqProject|README")
_EVERYTHING = f"From NNBounds Require {' '.join(library.MODULES)}.\n"

REALS = {
    "ClassicalDedekindReals.sig_forall_dec",
    "ClassicalDedekindReals.sig_not_dec",
    "Classical_Prop.classic",
    "FunctionalExtensionality.functional_extensionality_dep",
}
"""The axioms on which the standard library builds its real numbers."""
_PRIMITIVE_MODULES = {"PrimFloat", "FloatAxioms", "PrimInt63", "Uint63"}

z3_output = cache(solver._run)


def axioms(printed):
    """Those that `Print Assumptions` has listed, but for the standard library's primitive floats and integers."""
    names = re.findall(r"^\S+", printed, re.MULTILINE)
    return {name for name in names if name != "Axioms:" and name.rpartition(".")[0] not in _PRIMITIVE_MODULES}


class CoqSession:
    """One Coq for many texts, since loading the library takes far longer than any of them."""

    def __init__(self, compiled, folder):
        self.file = folder / "Text.v"
        command = ["coqtop", "-q", "-Q", compiled, "NNBounds"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, text=True, **pipes)
        self._lines(_EVERYTHING + PREAMBLE)

    def close(self):
        self.process.communicate()

    def stand_in(self, monkeypatch):
        """The checker then asks this Coq."""
        monkeypatch.setattr(library, "compiled", lambda deadline: None)
        monkeypatch.setattr(library, "answers", self.answers)

    def output(self, text):
        """The lines that Coq prints, without its prompts. Nothing is remembered."""
        return self._lines(text, "Definition beginning := tt.\n", "Reset beginning.\n")

    def answers(self, texts, *_):
        """In place of `library.answers`."""
        lines = self.output("\n".join([PREAMBLE + library._SETTINGS, *texts]))
        assert not any(line.startswith("Error") for line in lines), lines
        yield from lines

    def _lines(self, text, before="", after=""):
        """`Load` stops at the first error, as `coqc` does."""
        self.file.write_text(text)
        self.process.stdin.write(f'{before}Load "{self.file}".\n{after}Locate the_end.\n')
        self.process.stdin.flush()
        lines = []
        while "basename the_end" not in (line := self.process.stdout.readline()):
            assert line, lines[-10:]
            lines.append(re.sub(r"^(\w+ < )+", "", line))
        return lines


def holds(to, files, session=None):
    files = [file for file in files if not _NOT_A_CLAIM.match(file.file)]
    assert files
    if to == "smtlib":
        return all(z3_output(file.text) == file.expected for file in files)
    if to == "gappa":
        runs = (subprocess.run("gappa", input=file.text, text=True, capture_output=True, timeout=120) for file in files)
        return not any(run.returncode for run in runs)
    return not any(line.startswith("Error") for line in printed_by(files, session))


def printed_by(files, session):
    """By the files of an export to Coq, up to the first error."""
    modules = (
        f"Module {x.file[:-2]}.\n{x.text}\nEnd {x.file[:-2]}.\n" for x in files if not _NOT_A_CLAIM.match(x.file)
    )
    return session.output("".join(modules).replace("From Certificate Require Import", "Import"))


def accepts(judge, path, session=None):
    try:
        if judge in ("smtlib", "make", "gappa"):
            to = "coq" if judge == "make" else judge
            return holds(to, nnbounds.obligations(path, to), session)
        return bool(nnbounds.check(path, judge, jobs=1))
    except nnbounds.NNBoundsError:
        return False
