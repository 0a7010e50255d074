(** The tactics of an export for a profile or a region. The kernel checks what they do, so none of this is trusted. *)

From Coq Require Import List NArith.
From NNBounds Require Import Spec Tactics Family Ends Members Regions.
Import ListNotations.

Fixpoint first_unanswered (place : N) (found : list (option assessment)) : option N :=
  match found with [] => None | None :: _ => Some place | _ :: found => first_unanswered (N.succ place) found end.

Tactic Notation "by_assessment" string(group) string(progress) :=
  lazymatch goal with |- ?unanswered = None =>
    lazymatch eval vm_compute in unanswered with
    | None => idtac progress; by_computation
    | Some ?place =>
        fail "For input" place "of" group "the checker cannot rule out a fault in some member, or finds no bound"
    end
  end.

Definition first_unconfirmed (r : region) (verdicts : list (bool * option ends)) :=
  option_map (fun pair =>
    (fst pair, snd (snd pair))) (find (fun pair => negb (fst (snd pair))) (combine (ranges r) verdicts)).

Ltac by_survey :=
  lazymatch goal with |- all_confirmed (survey ?P ?r) = true =>
    lazymatch eval vm_compute in (option_map (first_unconfirmed r) (survey P r)) with
    | Some None => by_computation
    | Some (Some (?claimed, ?own)) => fail "This range is false or undecided:" claimed "The checker's own is" own
    | None => fail "The checker cannot rule out a fault in" r
    end
  end.
