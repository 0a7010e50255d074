(** The reflective checker, and its soundness theorem. *)

From Coq Require Import NArith Reals List Bool Floats.
From NNBounds Require Import Spec Lifting Numbers Arithmetic Efforts Results Judging.
Import ListNotations.

(** * Checking one input *)

(** A verdict for each claim, how many labels each meaning gets right, and what the input gives, if that was asked. *)
Record report :=
  Report { verdicts : list (option bool); float_hits : option N; real_hits : option N; summary : option result }.
Definition no_report := Report [None] None None None.

Definition hits {A} (M : arithmetic A) (c : case) (results : list (tensor A)) : option N :=
  match labels c with [] => None | _ => ks <- classes M results ;; Some (matches (labels c) ks) end.

Definition correct_in (M : arithmetic value) (p : program) (c : case) : option N :=
  results <- run M p (input c) ;; ks <- classes M results ;; Some (matches (labels c) ks).

Definition truthful (wanted : list claim) (p : sides) (c : case) (r : report) : Prop :=
  (forallb is_true (verdicts r) = true ->
   run pinned (float_side p) (input c) <> None /\ Forall (satisfies p (input c)) wanted) /\
  (forall k claim, nth_error wanted k = Some claim -> nth_error (verdicts r) k = Some (Some false) ->
                   satisfies p (input c) (Not claim)) /\
  refines eq (float_hits r) (correct_in pinned (float_side p) c) /\
  refines eq (real_hits r) (correct_in real (real_side p) c) /\
  (forall s, summary r = Some s -> gives p (input c) s).

Lemma no_report_truthful wanted p c : truthful wanted p c no_report.
Proof. split; [discriminate|]. repeat split; try easy. now intros [|[|k]]. Qed.

(** The first effort is made for every input, and each later one while a claim is undecided. No plan is unsound. *)
Record plan := Plan { first_effort : effort; later_efforts : list effort; summing_up : bool }.

Definition report_at (summing_up : bool) lv wanted c floats (exacts : option (list (tensor (extended number)))) : report
  :=
  match exacts with
  | Some exacts => Report (map (judge lv floats exacts) wanted) (hits replayed c floats) (hits (enclosed lv) c exacts)
                          (if summing_up then summed_up lv wanted floats exacts else None)
  | None => no_report
  end.

Lemma hits_refines M S p c results values : approximates contains M S ->
  run S p (input c) = Some values -> Outputs results values -> refines eq (hits M c results) (correct_in S p c).
Proof.
  unfold correct_in, hits. intros H -> K. destruct (labels c); [exact I|].
  eapply refines_bind; [apply (refines_classes _ _ _ H _ _ K)|]. intros ks ? <-. now apply refines_some.
Qed.

Lemma report_at_truthful summing_up lv wanted p c floats exacts :
  refines Outputs (Some floats) (run pinned (float_side p) (input c)) ->
  refines Outputs exacts (run real (real_side p) (input c)) ->
  truthful wanted p c (report_at summing_up lv wanted c floats exacts).
Proof.
  intros (x & X & A). destruct exacts as [exacts|]; [intros (y & Y & B)|intros _; apply no_report_truthful].
  pose proof (fun c => judge_judges lv _ _ _ _ c A B) as J.
  split; [|split; [|split; [|split]]]; cbn [report_at verdicts float_hits real_hits summary].
  - rewrite forallb_forall, Forall_forall. intros All. split; [now rewrite X|].
    intros claim In%(in_map (judge lv floats exacts))%All. exists x, y. specialize (J claim).
    now destruct judge as [[]|].
  - intros k claim K. rewrite (map_nth_error _ _ _ K). intros [= Refuted]. exists x, y.
    specialize (J claim). now rewrite Refuted in J.
  - exact (hits_refines _ _ _ _ _ _ replayed_approximates X A).
  - exact (hits_refines _ _ _ _ _ _ (enclosed_approximates lv) Y B).
  - destruct summing_up; [|discriminate]. intros s S%(summed_up_describes _ _ _ _ _ _ _ A B). now exists x, y.
Qed.

(** More precision would add nothing to this report. *)
Definition settled (c : case) (r : report) : bool :=
  existsb is_false (verdicts r) ||
  forallb is_true (verdicts r) && match labels c, real_hits r with _ :: _, None => false | _, _ => true end.

Fixpoint until_settled (c : case) (attempt : effort -> report) (r : report) (later : list effort) : report :=
  match later with
  | e :: later => if settled c r then r else until_settled c attempt (attempt e) later
  | [] => r
  end.

(** [common] claims are made of every input. The constants of the first runs are computed once. *)
Definition check_group (how : plan) (common : list claim) (g : group) : list report :=
  let float_run := replay (float_side (model g)) in
  let first_run := enclose (first_effort how) (real_side (model g)) in
  map (fun c =>
    match float_run (input c) with
    | None => no_report
    | Some floats =>
        let reporting e := report_at (summing_up how) (level_of e) (common ++ claims c) c floats in
        until_settled c (fun e => reporting e (enclose e (real_side (model g)) (input c)))
                      (reporting (first_effort how) (first_run (input c))) (later_efforts how)
    end) (cases g).

Theorem check_group_sound how common g :
  Forall2 (fun r c => truthful (common ++ claims c) (model g) c r) (check_group how common g) (cases g).
Proof.
  unfold check_group. cbv zeta. induction (cases g) as [|c cs]; constructor; [|assumption].
  generalize (replay_refines (float_side (model g)) (input c)). destruct replay; intros F; [|apply no_report_truthful].
  clear IHcs. generalize (first_effort how).
  induction (later_efforts how) as [|e later Rest]; intros first; cbn [until_settled];
    [|destruct settled; [|exact (Rest e)]]; exact (report_at_truthful _ _ _ _ _ _ _ F (enclose_refines _ _ _)).
Qed.

(** * Checking a set

    Coq's virtual machine evaluates a global constant once. So an export names each group's [checked],
    and several theorems then share one evaluation. *)

Definition reported common g (rs : list report) : Prop :=
  Forall2 (fun r c => truthful (common ++ claims c) (model g) c r) rs (cases g).

Record checked (common : list claim) :=
  { subject : group; reports : list report; evidence : reported common subject reports }.
Arguments subject {common}. Arguments reports {common}.

Definition check how common g : checked common :=
  {| subject := g; reports := check_group how common g; evidence := check_group_sound how common g |}.

Theorem reports_sound {common} (result : checked common) rs :
  reports result = rs -> reported common (subject result) rs.
Proof. intros <-. apply evidence. Qed.

Definition passed {common} (result : checked common) : bool :=
  forallb (fun r => forallb is_true (verdicts r)) (reports result).

Lemma passed_sound common (results : list (checked common)) :
  forallb passed results = true ->
  every (map subject results) (fun p c => run pinned (float_side p) (input c) <> None /\
                                          Forall (satisfies p (input c)) (common ++ claims c)).
Proof.
  rewrite forallb_forall. intros All g c ([h rs Reported] & <- & Passed%All)%in_map_iff. clear All.
  unfold passed in Passed. cbn [subject reports] in *.
  induction Reported as [|r d ? ? T]; [easy|].
  apply andb_prop in Passed as [Head Rest]. intros [<-|In]; [now apply T|auto].
Qed.

Theorem runs_sound common (results : list (checked common)) :
  forallb passed results = true -> every (map subject results) (fun p c => run pinned (float_side p) (input c) <> None).
Proof. intros H g c G C. apply (passed_sound _ _ H g c G C). Qed.

Theorem claims_sound common (results : list (checked common)) :
  forallb passed results = true ->
  every (map subject results) (fun p c => Forall (satisfies p (input c)) (common ++ claims c)).
Proof. intros H g c G C. apply (passed_sound _ _ H g c G C). Qed.

Theorem table_sound {common} (outcome : checked common) table :
  map summary (reports outcome) = map Some table -> tabled (subject outcome) table.
Proof.
  destruct outcome as [g rs Reported]. unfold tabled. cbn [subject reports]. revert table.
  induction Reported as [|r c ? ? T]; intros [|s table] [=]; constructor; [now apply T|auto].
Qed.

Definition table_of {common} (outcome : checked common) : list result :=
  flat_map (fun r => match summary r with Some s => [s] | None => [] end) (reports outcome).

Definition tally {common} (count : report -> option N) : list (checked common) -> option N :=
  total (fun result => total count (reports result)).

Lemma total_refines {A B} (R : A -> B -> Prop) f g xs ys :
  Forall2 R xs ys -> (forall x y, R x y -> refines eq (f x) (g y)) -> refines eq (total f xs) (total g ys).
Proof.
  intros H K. eapply refines_bind; [eapply refines_traverse; eassumption|].
  intros a b E. apply refines_some. induction E; simpl; congruence.
Qed.

Lemma tally_sound common count M side (results : list (checked common)) n :
  (forall wanted p c r, truthful wanted p c r -> refines eq (count r) (correct_in M (side p) c)) ->
  tally count results = Some n -> correct M side (map subject results) = Some n.
Proof.
  intros H E. assert (K : refines eq (tally count results) (correct M side (map subject results))).
  { apply (total_refines (fun result g => g = subject result)); [clear; induction results; now constructor|].
    intros [g rs Reported] ? ->. eapply total_refines; [exact Reported|]. intros r c. apply H. }
  rewrite E in K. now destruct K as (? & -> & ->).
Qed.

Theorem float_accuracy_sound common (results : list (checked common)) n :
  tally float_hits results = Some n -> correct pinned float_side (map subject results) = Some n.
Proof. apply tally_sound. now intros ? ? ? ? (_ & _ & H & _). Qed.

Theorem real_accuracy_sound common (results : list (checked common)) n :
  tally real_hits results = Some n -> correct real real_side (map subject results) = Some n.
Proof. apply tally_sound. now intros ? ? ? ? (_ & _ & _ & H & _). Qed.

Theorem real_range_sound common (results : list (checked common)) least most :
  option_map (fun n => (least <=? n)%N && (n <=? most)%N) (tally real_hits results) = Some true ->
  exists n, correct real real_side (map subject results) = Some n /\ (least <= n <= most)%N.
Proof.
  destruct tally as [n|] eqn:E; [|easy]. intros [= [L%N.leb_le M%N.leb_le]%andb_prop].
  exists n. now apply real_accuracy_sound in E.
Qed.

(** * The forms in which an export states its theorems *)

Section Corollaries.
  Context {common set} (H : every set (fun p c => Forall (satisfies p (input c)) (common ++ claims c))).

  Corollary own_claims : every set (fun p c => Forall (satisfies p (input c)) (claims c)).
  Proof. intros g c G C. now destruct (proj1 (Forall_app _ _ _) (H g c G C)). Qed.

  Corollary common_claim k claim :
    nth_error common k = Some claim -> every set (fun p c => satisfies p (input c) claim).
  Proof.
    intros K%nth_error_In g c G C. apply (proj1 (Forall_forall _ _) (H g c G C)), in_or_app. now left.
  Qed.
End Corollaries.
