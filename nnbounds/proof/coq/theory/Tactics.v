(** The tactics of an export. The kernel checks what they do, so none of this is trusted. *)

From Coq Require Import List NArith.
From NNBounds Require Import Spec Judging Checker.
Import ListNotations.

(** The place in its group of the first input that did not pass, with its verdicts. *)
Fixpoint first_failure (place : N) (rs : list report) : option (N * list (option bool)) :=
  match rs with
  | [] => None
  | r :: rs => if forallb is_true (verdicts r) then first_failure (N.succ place) rs else Some (place, verdicts r)
  end.

Ltac by_computation := lazymatch goal with |- _ = ?expected => vm_cast_no_check (eq_refl expected) end.

Tactic Notation "by_checking" string(group) string(progress) :=
  lazymatch goal with |- passed ?result = true =>
    lazymatch eval vm_compute in (first_failure 0 (reports result)) with
    | None => idtac progress; by_computation
    | Some (?place, [None]) =>
        fail "Input" place "of" group "meets a fault, or a step that the checker cannot decide"
    | Some (?place, ?verdicts) =>
        fail "A claim about input" place "of" group "is false or undecided."
             "The verdicts, common claims first, are" verdicts
    end
  end.

Ltac by_faults :=
  lazymatch goal with |- ?all = true =>
    lazymatch eval vm_compute in all with
    | true => by_computation
    | false => fail "An input that is said to have a fault has none that Coq can prove"
    end
  end.

Ltac by_counting :=
  lazymatch goal with |- ?count = ?claimed =>
    lazymatch eval vm_compute in count with
    | claimed => by_computation
    | ?found => fail "The count is" found "and not" claimed
    end
  end.
