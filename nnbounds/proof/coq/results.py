"""The theorems of an export that other proofs build on: what each input gives, every point of a box, and names."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.coq import notation
from nnbounds.proof.coq.folder import file
from nnbounds.proof.coq.notation import as_rows, listed
from nnbounds.proof.coq.statements import Group, Statement, translations
from nnbounds.semantics.formats import is_float

_MOST_OUTPUTS, _LONGEST_LIST = 2_000_000, 5_000
"""Coq stores about 200 bytes for each element of a table, and its stack limits the length of a list."""

_TABLE = """(** [table] has the [result] of each input, in the order of Inputs.v. theory/Results.v defines the terms. *)
Definition table : list result := concat {tables}.
Theorem each_result : forall n p input, item (each_input inputs) n = Some (p, input) ->
  exists r, item table n = Some r /\\ gives p input r.
Proof. exact (by_place ({proof})). Qed.
"""
_BOX = """(** The inputs of {network} are every point of a box. The numbers that vary in it are: *)
{legend}
Definition feed{n} ({names} : Z) : list (tensor double) := {feed}.
Definition both_sides{n} : sides := {sides}.
Definition box{n} : list (Z * Z) := {box}.
Definition all_points{n} := points box{n}.
Definition points_table{n} := concat {tables}.
Definition result_for{n} ({names} : Z) : result := found_at {point} all_points{n} points_table{n}.

Lemma same_model{n} : Forall (fun g => model g = both_sides{n}) {groups}.
Proof. repeat (apply Forall_cons; [reflexivity|]). apply Forall_nil. Qed.
Lemma complete{n} : flat_map (fun g => map input (cases g)) {groups} = map {feed_of} (points box{n}).
Proof. by_computation. Qed.
"""
_OF_EVERY_POINT = """Theorem {name}{n} : forall {names}, {bounds} -> {claim}.
Proof.
  intros. apply ({lemma} _ _ {feed_of} _ same_model{n} complete{n} {proof} {point}).
  repeat (apply Forall2_cons; [assumption|]). apply Forall2_nil.
Qed.
"""


def has_table(parts: Sequence[Group]) -> bool:
    """Whether the outputs of all the inputs are few enough to be stated."""
    cases = [entry.case for part in parts for entry in part.statements]
    shapes = [var.sizes for case in cases for var in case.programs.float.outputs.values()]
    longest = max((max(math.prod(shape[:-1]), *shape[-1:], 0) for shape in shapes), default=0)
    small = sum(map(math.prod, shapes)) <= _MOST_OUTPUTS and longest <= _LONGEST_LIST
    return small and bool(cases) and not cases[0].claims.faults_only


def table_lemma(n: int) -> str:
    """It follows the definition of `result_n`."""
    return (
        f"Definition table_{n} := Eval vm_compute in table_of result_{n}.\n"
        f"Lemma tabled_{n} : tabled group_{n} table_{n}.\n"
        f"Proof. apply (table_sound result_{n}). by_computation. Qed.\n"
    )


def _all_tabled(numbers: Sequence[int]) -> str:
    return "".join(f"Forall2_cons _ _ tabled_{n} (" for n in numbers) + "Forall2_nil _" + ")" * len(numbers)


def table(count: int) -> str:
    return _TABLE.format(tables=listed(f"table_{n}" for n in range(count)), proof=_all_tabled(range(count)))


@dataclass(frozen=True)
class _Varying:
    """An element of an input."""

    tensor: int
    element: int
    least: int
    most: int


def _box(entries: Sequence[Statement]) -> list[_Varying]:
    """What varies, if the inputs are each point of a box of integers, once and in order. Else nothing."""
    box, columns = [], []
    for place in range(len(entries[0].arrays)):
        values = np.stack([entry.arrays[place].ravel() for entry in entries])
        varying = np.flatnonzero((values != values[0]).any(0)).tolist()
        if varying and is_float(values.dtype):
            return []
        columns += [values[:, at].astype(np.int64).tolist() for at in varying]
        box += [_Varying(place, at, int(values[:, at].min()), int(values[:, at].max())) for at in varying]
    if math.prod(x.most - x.least + 1 for x in box) != len(entries):
        return []
    points = itertools.product(*(range(x.least, x.most + 1) for x in box))
    return box if list(points) == list(zip(*columns, strict=True)) else []


def _feed(entry: Statement, box: Sequence[_Varying]) -> str:
    tensors = [np.array([[f"({x})%float" for x in row] for row in notation.doubles(x)], object) for x in entry.arrays]
    for k, x in enumerate(box):
        tensors[x.tensor].flat[x.element] = f"double_of x{k}"
    return listed(
        listed(map(listed, rows.reshape(as_rows(x).shape))) for rows, x in zip(tensors, entry.arrays, strict=True)
    )


def boxes(parts: Sequence[Group], common: Sequence[tuple[str, str]], tabled: bool) -> Iterator[str]:
    """For each pair of programs whose inputs fill a box, the theorems again with `forall` over its integers."""
    found = 0
    for (float_side, real_side), run in itertools.groupby(range(len(parts)), lambda n: (parts[n].float, parts[n].real)):
        numbers = list(run)
        entries = [entry for n in numbers for entry in parts[n].statements]
        if not (box := _box(entries)):
            continue
        n, found = f"_{found}" if found else "", found + 1
        inputs = [name for name, _, _ in entries[0].signature.inputs] + list(entries[0].signature.padded)
        names = [f"x{k}" for k in range(len(box))]
        words = {
            "n": n,
            "names": " ".join(names),
            "point": listed(names),
            "feed_of": f"(fun xs => feed{n} {' '.join(f'(nth {k} xs 0%Z)' for k in range(len(box)))})",
            "bounds": " -> ".join(f"({x.least} <= x{k} <= {x.most})%Z" for k, x in enumerate(box)),
        }
        yield _BOX.format(
            **words,
            network=float_side.name,
            legend="\n".join(
                notation.comment(f"x{k}: element {x.element} of {inputs[x.tensor]}") for k, x in enumerate(box)
            ),
            feed=_feed(entries[0], box),
            sides=float_side.against(real_side),
            box=listed(f"({x.least}, {x.most})" for x in box) + "%Z",
            groups=listed(f"group_{n}" for n in numbers),
            tables=listed(f"table_{n}" for n in numbers) if tabled else "(@nil (list result))",
        )
        fed = f"both_sides{n} (feed{n} {words['names']})"
        for name, claim in common:
            proof = f"(fun p x => satisfies p x ({claim})) (every_among {numbers[0]} {len(numbers)} {name})"
            yield _OF_EVERY_POINT.format(
                **words, name=f"{name}_everywhere", claim=f"satisfies {fed} ({claim})", lemma="every_point", proof=proof
            )
        if tabled:
            claim, proof = f"gives {fed} (result_for{n} {words['names']})", f"_ ({_all_tabled(numbers)})"
            yield _OF_EVERY_POINT.format(
                **words, name="result_everywhere", claim=claim, lemma="every_result", proof=proof
            )


def names(parts: Sequence[Group]) -> Obligation:
    def definition(name: str, numbers: Sequence[tuple[str, int]]) -> str:
        entries = listed((f"\n  ({notation.string(own)}, {number})" for own, number in numbers), ";")
        return f"Definition {name} : list (string * N) := {entries}.\n"

    signature = parts[0].statements[0].signature
    return file(
        "Names",
        "model",
        "",
        "From Coq Require Import String.\nImport List.\n",
        "(** For [named] of theory/Results.v: the places of the inputs and the outputs, and each program's tensors. *)",
        definition("input_names", [(name, place) for place, (name, _, _) in enumerate(signature.inputs)]),
        definition("output_names", [(name, place) for place, name in enumerate(signature.outputs)]),
        *(definition(f"{side.name}_names", list(side.names.items())) for side in translations(parts)),
    )
