(** The checker of ranges, for every member and every input of a region. *)

From Coq Require Import Reals Lra List Bool Floats.
From NNBounds Require Import Spec Lifting Double Numbers Family Outcomes Pinned Ends Cells Ranges Members.
Import ListNotations.
Local Open Scope R_scope.

Definition least_choice (c : choice) := match c with Floats least _ | Integers least _ => least end.
Definition least_corner (r : region) := map (map (map least_choice)) (box r).

(** There is no cell for a choice that does not offer its own least value, so no theorem is about an empty region. *)
Definition choice_cell (c : choice) : option cell :=
  let '(Floats least most | Integers least most) := c in
  i <- from_to least most ;;
  if (most <? least)%float then None
  else match c with
       | Floats _ _ => Some (plain i)
       | Integers _ _ => if surely_integer (Span (Ends least least) false) then Some (Finite (Span i true)) else None
       end.

Definition stands_for_choice (cell : cell) (c : choice) :=
  offers c (least_choice c) /\ forall x, offers c x -> holds_input cell x.

Lemma choice_cell_spec c : given (choice_cell c) (fun cell => stands_for_choice cell c).
Proof.
  destruct c as [least most|least most]; unfold choice_cell; step_by Spans.from_to_some;
    intros ? (-> & L & M); (compared; [easy|]).
  - split; [split; [now apply value_of_finite|simpl; lra]|]. intros x [E X].
    eexists. split; [exact E|now apply plain_covers].
  - destruct surely_integer eqn:Whole; [|easy].
    apply (surely_integer_spec _ (real_of least)) in Whole; [|split; [now apply between_point|easy]].
    split; [split; [now apply value_of_finite|simpl; split; [lra|easy]]|].
    intros x (E & X & K). eexists. split; [exact E|now constructor].
Qed.

Definition keeps_to (r : range) (c : cell) : bool :=
  match c with
  | Finite s => is_fin (from r) && is_fin (up_to r) && negb (low (ends_of s) <? from r)%float
      && negb (up_to r <? high (ends_of s))%float
  | Infinite _ => masked r
  end.

Definition confirms_range (cs : list (tensor cell)) (r : range) : bool :=
  match item cs (output r) with Some t => forallb (forallb (keeps_to r)) t | None => false end.

Lemma confirms_range_spec cs floats r : Outputs covers cs floats -> confirms_range cs r = true -> in_its_range floats r.
Proof.
  intros H%(refines_item _ _ _ (output r)). unfold confirms_range, in_its_range, tensor in *.
  destruct (item cs _) as [t|]; [|easy].
  destruct H as (vs & -> & H). intros K. exists vs. split; [easy|]. revert t vs H K. do 2 apply forallb_spec.
  intros ? ? [s x [(L & U & X) _]|]; [|easy]. cbn [keeps_to].
  rewrite !andb_true_iff, !is_fin_spec. intros [[[A B] C] D].
  revert C D. compared; try easy. lra.
Qed.

(** For each range, whether it is confirmed, and the checker's own ends. There is no answer if a fault is not
    ruled out. *)
Definition survey (P : profile) (r : region) : option (list (bool * option ends)) :=
  input <- traverse (traverse (traverse choice_cell)) (box r) ;; cs <- enclose_runs P true (region_network r) input ;;
  Some (map (fun claim => (confirms_range cs claim, t <- item cs (output claim) ;; hull (concat t))) (ranges r)).

Definition surveyed (P : profile) (r : region) (answer : option (list (bool * option ends))) : Prop :=
  given answer (fun verdicts =>
    in_box r (least_corner r) /\
    forall input, in_box r input ->
      always (runs P (region_network r) input) (fun floats =>
        Forall2 (fun verdict claim => fst verdict = true -> in_its_range floats claim) verdicts (ranges r))).

Lemma related_through {A B C} (R : A -> B -> Prop) (S : B -> C -> Prop) (T : A -> C -> Prop) :
  (forall a b c, R a b -> S b c -> T a c) -> forall xs ys zs, Forall2 R xs ys -> Forall2 S ys zs -> Forall2 T xs zs.
Proof. intros H xs ys zs K. revert zs. induction K; inversion 1; eauto. Qed.

Lemma related_image {A B C} (R : A -> B -> Prop) (S : B -> C -> Prop) f :
  (forall a b, R a b -> S b (f b)) -> forall xs ys, Forall2 R xs ys -> Forall2 S ys (map f ys).
Proof. intros H. induction 1; simpl; eauto. Qed.

Theorem survey_sound P r answer : survey P r = answer -> surveyed P r answer.
Proof.
  intros <-. apply given_bind with (R := fun cells => Outputs stands_for_choice cells (box r)).
  { apply traverse_given, traverse_given, traverse_given, choice_cell_spec. }
  intros cells H. destruct enclose_runs as [cs|] eqn:E; [|easy]. split.
  - unfold in_box, least_corner. revert H. generalize cells (box r). do 3 apply related_image. now intros ? ? [].
  - intros input Input. assert (Held : Outputs holds_input cells input).
    { revert H Input. unfold in_box. generalize cells (box r) input.
      do 3 apply related_through. now intros ? ? ? [_ K] ?%K. }
    apply (always_weaken _ _ _ (given_some _ _ _ (enclose_runs_bounds P true _ _ _ Held) E)). intros floats _ K.
    induction (ranges r); constructor; [now apply confirms_range_spec|assumption].
Qed.

(** * The forms in which an export states its theorems *)

Definition all_confirmed (answer : option (list (bool * option ends))) :=
  match answer with Some verdicts => forallb fst verdicts | None => false end.

Section Corollaries.
  Context {P : profile} {regions : list region} (H : Forall (fun r => all_confirmed (survey P r) = true) regions).

  Corollary ranges_sound r input :
    In r regions -> in_box r input ->
    always (runs P (region_network r) input) (fun floats => Forall (in_its_range floats) (ranges r)).
  Proof.
    intros All%(proj1 (Forall_forall _ _) H) Input. generalize (survey_sound P r _ eq_refl). destruct survey; [|easy].
    intros [_ K]. apply (always_weaken _ _ _ (K _ Input)). intros floats _ Each.
    revert Each All. apply forallb_spec. auto.
  Qed.

  Corollary never_faults r input : In r regions -> in_box r input -> ~ runs P (region_network r) input None.
  Proof. intros R Input Fault. now destruct (ranges_sound _ _ R Input _ Fault) as (? & ? & _). Qed.

  Corollary pinned_ranges_sound r input :
    In r regions -> in_box r input ->
    exists floats, run pinned (code (region_network r)) input = Some floats /\ Forall (in_its_range floats) (ranges r).
  Proof. intros R Input. apply (ranges_sound _ _ R Input), pinned_is_member. Qed.

  Corollary inhabited_boxes r : In r regions -> exists input, in_box r input.
  Proof.
    intros All%(proj1 (Forall_forall _ _) H). generalize (survey_sound P r _ eq_refl).
    destruct survey; [|easy]. intros [K _]. eauto.
  Qed.
End Corollaries.
