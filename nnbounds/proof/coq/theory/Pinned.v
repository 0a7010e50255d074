(** No family is empty: the pinned run is a member of each, with its fault if it has one. *)

From Coq Require Import Reals Lra Lia List Permutation Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Double Rounding Family Outcomes.
Import ListNotations.
Local Open Scope R_scope.

Lemma then_has {A B} (m : possible A) (k : A -> possible B) first f :
  m first -> (forall a, k a (f a)) -> (a <~ m ;; k a) (a <- first ;; f a).
Proof. intros M K. exists first. now destruct first. Qed.

Lemma each_has {A B} (m : A -> possible B) f xs : (forall x, m x (f x)) -> each m xs (traverse f xs).
Proof. intros H. induction xs; [easy|]. cbn [each traverse]. now do 2 (apply then_has; [easy|intros]). Qed.

Lemma each2_has {A B C} (m : A -> B -> possible C) f :
  (forall x y, m x y (f x y)) -> forall xs ys, each2 m xs ys (traverse2 f xs ys).
Proof.
  intros H. induction xs; intros []; try easy. cbn [each2 traverse2]. now do 2 (apply then_has; [easy|intros]).
Qed.

Definition to_nearest (f : format) (x : R) : option R := if in_range f (nearest f x) then Some (nearest f x) else None.

Lemma rounded_nearest f x : rounded (Nearest f) x = (y <- to_nearest f x ;; Some (Finite y)).
Proof. unfold rounded, to_nearest. now destruct in_range. Qed.

Lemma roundings_has P f x : roundings P f x (to_nearest f x).
Proof. unfold to_nearest. destruct in_range eqn:E; simpl; auto. Qed.

Lemma nearest_opp f x : nearest f (- x) = - nearest f x.
Proof. apply round_NE_opp. Qed.

Lemma nearest_abs f x : nearest f (Rabs x) = Rabs (nearest f x).
Proof. apply round_NE_abs. auto with typeclass_instances. Qed.

Lemma largest_representable f : representable f (largest f).
Proof.
  apply generic_format_FLT.
  exists (Float radix2 (2 ^ precision f - 1) (Spec.emax f - precision f)); [|now destruct f..].
  unfold largest, F2R. cbn [Fnum Fexp]. rewrite minus_IZR, (IZR_Zpower radix2) by now destruct f.
  rewrite Rmult_minus_distr_r, <- bpow_plus, Zplus_minus. ring.
Qed.

Lemma nearest_in_range f x : Rabs x <= largest f -> in_range f (nearest f x) = true.
Proof.
  intros H%(nearest_le f). rewrite nearest_abs, (nearest_id _ _ (largest_representable f)) in H.
  apply Rlt_bool_true. pose proof (bpow_gt_0 radix2 (Spec.emax f - precision f)). unfold largest in H. lra.
Qed.

Lemma rounded_clamped f x : rounded (Clamped f) x = rounded (Nearest f) (clamp f x).
Proof.
  assert (Least : nearest f (two_to (Spec.emin f)) = two_to (Spec.emin f)).
  { apply nearest_id, generic_format_FLT_bpow; [apply precision_positive|lia]. }
  assert (Order : 0 < two_to (Spec.emin f) <= largest f).
  { split; [apply bpow_gt_0|]. apply Rle_trans with 1; [now apply (bpow_le radix2 _ 0); destruct f|].
    unfold largest. destruct f; simpl; lra. }
  unfold rounded at 2. rewrite nearest_in_range.
  - unfold rounded, clamp. do 2 f_equal. destruct Req_bool; [now rewrite nearest_0|].
    replace (Rmin (Rmax (Rabs (nearest f x)) _) _)
      with (nearest f (Rmin (Rmax (Rabs x) (two_to (Spec.emin f))) (largest f))).
    { destruct Rlt_bool; now rewrite ?nearest_opp. }
    rewrite <- nearest_abs. rewrite <- Least at 2. rewrite <- (nearest_id _ _ (largest_representable f)) at 2.
    assert (Max : forall a b, nearest f (Rmax a b) = Rmax (nearest f a) (nearest f b)).
    { intros a b. destruct (Rle_or_lt a b); [rewrite !Rmax_right|rewrite !Rmax_left]; auto using nearest_le, Rlt_le. }
    rewrite <- Max. generalize (Rmax (Rabs x) (two_to (Spec.emin f))). intros a.
    destruct (Rle_or_lt a (largest f)); [rewrite !Rmin_left|rewrite !Rmin_right]; auto using nearest_le, Rlt_le.
  - unfold clamp. pose proof (Rmax_r (Rabs x) (two_to (Spec.emin f))). apply Rabs_le. unfold Rmin.
    destruct Req_bool; [lra|]. destruct Rlt_bool; destruct Rle_dec; lra.
Qed.

Lemma finished_has P r op xs x : finished P r op xs x (rounded r x).
Proof.
  destruct r as [|f|f|f]; unfold finished; [easy| | |].
  - rewrite rounded_nearest. apply then_has; [left; apply roundings_has|easy].
  - unfold rounded. destruct in_range eqn:E; [|easy]. exists (Some (nearest f x)). split; [now left|easy].
  - rewrite rounded_clamped, rounded_nearest. apply then_has; [apply roundings_has|easy].
Qed.

Lemma compute_finite r op args xs :
  traverse finite args = Some xs -> compute pinned r op args = (x <- on_reals (unmasked op) xs ;; rounded r x).
Proof. intros E. cbn [compute pinned reals_with]. unfold extend. rewrite E. now destruct op. Qed.

Lemma results_has P r op args : results P r op args (compute pinned r op args).
Proof.
  unfold results. destruct traverse eqn:E; [|easy]. rewrite (compute_finite _ _ _ _ E).
  apply then_has; [easy|apply finished_has].
Qed.

(** * A chain from 0 is one of the trees *)

Fixpoint chain (f : format) (sum : option R) (terms : list R) : option R :=
  match terms with [] => sum | x :: terms => chain f (s <- sum ;; to_nearest f (s + x)) terms end.

Lemma chain_fault f terms : chain f None terms = None.
Proof. now induction terms. Qed.

Lemma sums_has P f terms : sums P f terms (chain f (Some 0) terms).
Proof.
  assert (Grow : forall xs t o, added P f t o -> exists u, leaves u = leaves t ++ xs /\ added P f u (chain f o xs)).
  { induction xs as [|x xs Rest]; intros t o H; [exists t; now rewrite app_nil_r|].
    change (x :: xs) with ([x] ++ xs) at 1. rewrite app_assoc. apply (Rest (Node t (Leaf x))).
    apply then_has; [easy|]. intros s. exists (Some x). split; [now left|apply roundings_has]. }
  destruct terms as [|x xs]; [now left|right]. cbn [chain]. rewrite Rplus_0_l.
  destruct (Grow xs (Leaf x) (to_nearest f x)) as (t & E & H); [right; apply roundings_has|].
  exists t. now rewrite E.
Qed.

Lemma fold_chain f row : forall s,
  fold pinned (Nearest f) Add (Finite s) row
  = (terms <- traverse finite row ;; y <- chain f (Some s) terms ;; Some (Finite y)).
Proof.
  induction row as [|[x|] row Rest]; intros s; try easy. cbn [fold traverse finite].
  change (compute _ _ _ _) with (rounded (Nearest f) (s + x)). rewrite rounded_nearest.
  destruct to_nearest eqn:E; rewrite ?Rest; destruct traverse; cbn [chain]; now rewrite ?E, ?chain_fault.
Qed.

Lemma dot_chain f xs : forall ys s,
  dot pinned (Nearest f) (Finite s) xs ys
  = (terms <- traverse2 product xs ys ;; y <- chain f (Some s) terms ;; Some (Finite y)).
Proof.
  induction xs as [|[x|] xs Rest]; intros [|[y|] ys] s; try easy. cbn [dot traverse2 product finite].
  change (compute _ _ _ _) with (rounded (Nearest f) (x * y + s)). rewrite rounded_nearest, Rplus_comm.
  destruct to_nearest eqn:E; rewrite ?Rest; destruct traverse2; cbn [chain]; now rewrite ?E, ?chain_fault.
Qed.

Lemma row_sums_has P f row : row_sums P f row (fold pinned (Nearest f) Add (Finite 0) row).
Proof. rewrite fold_chain. apply then_has; [easy|intros]. apply then_has; [apply sums_has|easy]. Qed.

Lemma scan_prefixes {A} (M : arithmetic A) r op xs :
  forall s, scan M r op s xs = traverse (fold M r op s) (prefixes xs).
Proof.
  induction xs as [|x xs Rest]; intros s; [easy|]. cbn [scan prefixes map traverse fold].
  destruct compute as [t|] eqn:E; [|easy]. rewrite Rest.
  replace (traverse _ (map _ _)) with (traverse (fold M r op t) (prefixes xs)); [easy|].
  clear Rest. induction (prefixes xs) as [|p ps Same]; [easy|]. cbn [map traverse fold]. now rewrite E, Same.
Qed.

Lemma value_of_finite x : fin x -> value_of x = Some (Finite (real_of x)).
Proof. unfold fin, value_of. now destruct PrimFloat.Prim2B. Qed.

Lemma load_zero x : (x =? 0)%float = true -> load pinned x = Some (Finite 0).
Proof. intros [F <-]%zero_back. now apply value_of_finite. Qed.

Lemma member_step_has P pairs env e : member_step P pairs env e (step pinned env e).
Proof.
  destruct e as [|r op|r op x|r op x y|r op x y z| | | |[|f| |] [] start x|[|f| |] [] start x|[|f| |] x y width rows];
    try reflexivity; unfold member_step; cbv zeta.
  - apply then_has; [apply results_has|easy].
  - apply then_has; [easy|intros]. do 2 (apply each_has; intros). apply results_has.
  - do 2 (apply then_has; [easy|intros]). do 2 (apply each2_has; intros). apply results_has.
  - do 4 (apply then_has; [easy|intros]). do 2 (apply each2_has; intros). apply results_has.
  - destruct PrimFloat.eqb eqn:Z; [|easy]. cbn [step]. rewrite (load_zero _ Z).
    apply then_has; [easy|intros]. apply each_has. intros row. apply (each_has _ _ [row] (row_sums_has P f)).
  - destruct PrimFloat.eqb eqn:Z; [|easy]. cbn [step]. rewrite (load_zero _ Z).
    apply then_has; [easy|intros]. apply each_has. intros row. rewrite scan_prefixes. apply each_has, row_sums_has.
  - destruct bias_of; [|now left]. cbn [step]. rewrite load_zero by easy.
    do 2 (apply then_has; [easy|intros]). apply each_has. intros.
    apply then_has; [easy|intros]. apply each_has. intros. rewrite dot_chain.
    apply then_has; [easy|intros]. apply then_has; [left; apply sums_has|easy].
Qed.

Theorem pinned_is_member P n input : runs P n input (run pinned (code n) input).
Proof.
  assert (Steps : forall es env, member_steps P (biases n) env es (steps pinned env es)).
  { induction es; intros; [easy|]. cbn [member_steps steps].
    apply then_has; [apply member_step_has|intros; apply IHes]. }
  unfold runs, run. now do 2 (apply then_has; [apply Steps|intros]).
Qed.
