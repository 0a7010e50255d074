(** How far a member's result can be from the exact one: for a rounding, a function, a quotient and a sum. *)

From Coq Require Import Reals Lra Lia List Permutation Floats.
From Flocq Require Import Core Relative.
From NNBounds Require Import Spec Double Numbers Family Outcomes Pinned.
Import ListNotations.
Local Open Scope R_scope.

Definition roundoff_of (f : format) : double :=
  match f with Float16 => 0x1p-11 | BFloat16 => 0x1p-8 | Float32 => 0x1p-24 | Float64 => 0x1p-53 end.
Definition normal_of (f : format) : double :=
  match f with Float16 => 0x1p-14 | Float64 => 0x1p-1022 | _ => 0x1p-126 end.

(** The most that underflow moves one result. *)
Definition underflow_of (P : profile) (f : format) : double :=
  if flush P then normal_of f
  else match f with Float16 => 0x1p-25 | BFloat16 => 0x1p-134 | Float32 => 0x1p-150 | Float64 => 0x1p-1074 end.
Notation underflow P f := (real_of (underflow_of P f)).

Lemma roundoff_encloses f : encloses (Point (roundoff_of f)) (roundoff f).
Proof. unfold roundoff. destruct f; (split; [easy|literal; lra]). Qed.
Lemma normal_encloses f : encloses (Point (normal_of f)) (least_normal f).
Proof. unfold least_normal. destruct f; (split; [easy|literal; lra]). Qed.
Lemma underflow_encloses P f : encloses (Point (underflow_of P f)) (underflow P f).
Proof. unfold underflow_of. now destruct flush, f. Qed.
Global Hint Resolve roundoff_encloses normal_encloses underflow_encloses : enclose.

Lemma roundoff_small f : 0 < roundoff f <= / 256.
Proof. split; [apply bpow_gt_0|]. apply (bpow_le radix2 _ (-8)). now destruct f. Qed.

Lemma underflow_covers P f :
  0 < / 2 * two_to (Spec.emin f) <= underflow P f /\ (flush P = true -> least_normal f <= underflow P f).
Proof.
  pose proof (bpow_gt_0 radix2 (Spec.emin f)). unfold underflow_of. destruct flush.
  - destruct (normal_encloses f) as [_ <-].
    assert (two_to (Spec.emin f) <= least_normal f) by now apply bpow_le; destruct f.
    lra.
  - repeat split; [lra| |easy]. destruct f; literal; lra.
Qed.

Lemma spacing_at_most f x : spacing f x <= Rmax (2 * roundoff f * Rabs x) (two_to (Spec.emin f)).
Proof.
  unfold spacing. destruct (Rle_or_lt (least_normal f) (Rabs x)) as [H|H].
  - eapply Rle_trans; [|apply Rmax_l]. eapply Rle_trans; [now apply ulp_FLT_le|].
    unfold Z.sub, roundoff. rewrite bpow_plus. simpl (two_to 1). lra.
  - rewrite ulp_FLT_small; [apply Rmax_r|apply precision_positive|].
    eapply Rlt_le_trans; [exact H|]. apply bpow_le. lia.
Qed.

Lemma nearest_is_nearest f x y : Rabs (nearest f x - x) <= Rabs (nearest f y - x).
Proof. apply (round_N_pt radix2 (FLT_exp (Spec.emin f) (precision f))), nearest_representable. Qed.

Definition near (relative absolute exact y : R) : Prop := Rabs (y - exact) <= relative * Rabs exact + absolute.

Section Rules.
  Variables (P : profile) (f : format).
  Notation u := (roundoff f).
  Notation lost := (underflow P f).

  Lemma roundings_near x y : roundings P f x (Some y) -> near u lost x y.
  Proof.
    destruct (underflow_covers P f) as [Tiny Flush]. pose proof (roundoff_small f). pose proof (Rabs_pos x).
    assert (Rabs (nearest f x - x) <= u * Rabs x + lost).
    { eapply Rle_trans; [apply error_le_half_ulp; auto with typeclass_instances|].
      pose proof (spacing_at_most f x) as [S|S]%Rmax_Rle; unfold spacing in S; nra. }
    unfold near. intros [[-> _]|[[_ K]|[[F%Flush K] ->]]]; [easy|lra|]. rewrite Rminus_0_l, Rabs_Ropp. nra.
  Qed.

  Lemma roundings_sign x y : roundings P f x (Some y) -> (0 <= x -> 0 <= y) /\ (x <= 0 -> y <= 0).
  Proof.
    intros H. assert (K : Rabs (y - x) <= Rabs (0 - x)).
    { pose proof (nearest_is_nearest f x 0) as N. rewrite nearest_0 in N. destruct H as [[-> _]|[[_ K]|[_ ->]]]; lra. }
    revert K. unfold Rabs. do 2 destruct Rcase_abs; lra.
  Qed.

  Lemma roundings_safe x : Rabs x <= largest f -> always (roundings P f x) (near u lost x).
  Proof. intros H%nearest_in_range [y|] K; [eauto using roundings_near|simpl in K; congruence]. Qed.

  (** * Functions *)

  Definition relative_of (a : allowance) := real_of (ulps a) * (2 * u).
  Definition absolute_of (a : allowance) :=
    real_of (ulps a) * two_to (Spec.emin f) + real_of (units a) * u + real_of (normals a) * least_normal f + lost.
  Definition sensible (a : allowance) := / 2 <= real_of (ulps a) /\ 0 <= real_of (units a) /\ 0 <= real_of (normals a).

  Lemma allowance_covers a : sensible a -> u <= relative_of a /\ lost <= absolute_of a.
  Proof.
    intros (A & B & C). pose proof (roundoff_small f). pose proof (bpow_gt_0 radix2 (Spec.emin f)).
    assert (0 < least_normal f) by apply bpow_gt_0. unfold relative_of, absolute_of. split; nra.
  Qed.

  Lemma approximations_near a op args x o :
    allowed P op = Some a -> sensible a -> approximations P f op args x o ->
    exists y, near (relative_of a) (absolute_of a) x y /\ (never_negative op args -> 0 <= y) /\
              (o = Some y \/ largest f < Rabs y /\ o = None).
  Proof.
    intros E (Half & _) (b & y & E' & H & Sign & Cases). replace b with a in * by congruence.
    destruct (underflow_covers P f) as [Tiny Flush]. pose proof (roundoff_small f). pose proof (Rabs_pos x).
    assert (K : Rabs (y - x) <= relative_of a * Rabs x + absolute_of a - lost).
    { assert (spacing f x <= 2 * u * Rabs x + two_to (Spec.emin f))
        by (pose proof (spacing_at_most f x) as [S|S]%Rmax_Rle; nra).
      unfold relative_of, absolute_of. nra. }
    unfold near. destruct Cases as [->|[[[F%Flush Small] ->]|[Large ->]]]; [exists y|exists 0|exists y];
      repeat split; auto using Rle_refl; try lra.
    apply Rabs_le. apply Rabs_le_inv in K. apply Rabs_lt_inv in Small. lra.
  Qed.

  Lemma approximations_some a op args x y :
    allowed P op = Some a -> sensible a -> approximations P f op args x (Some y) ->
    near (relative_of a) (absolute_of a) x y.
  Proof. now intros E S (z & Z & _ & [[= ->]|[_ [=]]])%(approximations_near _ _ _ _ _ E S). Qed.

  (** * Quotients, with a divisor of magnitude at most [d] *)

  Lemma by_reciprocal_near x y z d :
    y <> 0 -> Rabs y <= d -> (r <~ roundings P f (1 / y) ;; roundings P f (x * r)) (Some z) ->
    near (u + (1 + u) * (u + lost * d)) lost (x / y) z.
  Proof.
    intros N D (r & First%roundings_near & Second%roundings_near)%then_some. unfold near in *.
    destruct (underflow_covers P f) as [Tiny _]. pose proof (roundoff_small f). pose proof (Rabs_pos (x / y)).
    assert (K : Rabs (x * r - x / y) <= (u + lost * d) * Rabs (x / y)).
    { replace (x * r - x / y) with (x * (r - 1 / y)) by now field. rewrite Rabs_mult.
      assert (A : Rabs x * Rabs (1 / y) = Rabs (x / y)) by (rewrite <- Rabs_mult; f_equal; now field).
      assert (B : Rabs x = Rabs (x / y) * Rabs y) by (rewrite <- Rabs_mult; f_equal; now field).
      assert (Rabs x <= Rabs (x / y) * d) by nra. pose proof (Rabs_pos x).
      apply Rle_trans with (u * (Rabs x * Rabs (1 / y)) + lost * Rabs x); [nra|rewrite A; nra]. }
    pose proof (Rabs_triang_inv (x * r) (x / y)). pose proof (Rabs_triang (z - x * r) (x * r - x / y)) as T.
    replace (z - x * r + _) with (z - x / y) in T by ring. nra.
  Qed.

  (** * Sums *)

  Definition sum_of (xs : list R) := fold_right Rplus 0 xs.
  Definition mass (xs : list R) := fold_right (fun x s => Rabs x + s) 0 xs.

  (** The greater of the sum of the positive terms and that of the negative ones. It bounds every partial sum. *)
  Definition reach (xs : list R) := (mass xs + Rabs (sum_of xs)) / 2.

  Lemma sum_within_mass xs : Rabs (sum_of xs) <= mass xs.
  Proof. induction xs; simpl; [rewrite Rabs_R0; lra|]. eapply Rle_trans; [apply Rabs_triang|lra]. Qed.
  Lemma mass_not_negative xs : 0 <= mass xs.
  Proof. eapply Rle_trans; [apply Rabs_pos|apply sum_within_mass]. Qed.
  Lemma sum_of_app xs ys : sum_of (xs ++ ys) = sum_of xs + sum_of ys.
  Proof. induction xs; simpl; lra. Qed.
  Lemma mass_app xs ys : mass (xs ++ ys) = mass xs + mass ys.
  Proof. induction xs; simpl; lra. Qed.

  Lemma reach_app xs ys : reach xs <= reach (xs ++ ys) /\ reach ys <= reach (xs ++ ys).
  Proof.
    unfold reach. rewrite sum_of_app, mass_app. generalize (sum_within_mass xs) (sum_within_mass ys).
    unfold Rabs. do 3 destruct Rcase_abs; lra.
  Qed.

  Fixpoint additions (t : tree) : R := match t with Leaf _ => 0 | Node l r => additions l + additions r + 1 end.

  Lemma additions_count t : 0 <= additions t /\ additions t + 1 = INR (length (leaves t)).
  Proof. induction t; cbn [additions leaves]; [simpl|rewrite app_length, plus_INR]; lra. Qed.

  (** Each of [k] additions loses u × the reach [m], each term u × its size, and each of them may underflow.
      Dividing this by 1 − k u covers the errors that later roundings make of earlier ones. *)
  Definition first_order (k m s : R) := k * u * m + u * s + (2 * k + 1) * lost.

  Lemma added_near m e k t :
    0 <= e -> k * u < 1 -> m + e <= largest f ->
    additions t <= k -> reach (leaves t) <= m -> first_order (additions t) m (mass (leaves t)) <= e * (1 - k * u) ->
    always (added P f t) (fun y =>
      Rabs (y - sum_of (leaves t)) * (1 - additions t * u) <= first_order (additions t) m (mass (leaves t))).
  Proof.
    intros E K Room. pose proof (roundoff_small f) as U. destruct (underflow_covers P f) as [Tiny _].
    induction t as [x|l Left r Right]; intros Count Reach Budget; cbn [added additions leaves] in *.
    - unfold reach, first_order in *. simpl in *. rewrite !Rplus_0_r in *. pose proof (Rabs_pos x). apply always_either.
      + apply always_only. rewrite Rminus_diag_eq, Rabs_R0 by easy. nra.
      + eapply always_weaken; [apply roundings_safe; lra|]. unfold near. intros. lra.
    - destruct (reach_app (leaves l) (leaves r)) as [Rl Rr].
      pose proof (sum_within_mass (leaves l ++ leaves r)) as Sum. unfold reach at 1 in Reach.
      assert (Exact : Rabs (sum_of (leaves l ++ leaves r)) <= m) by lra. fold (reach (leaves l ++ leaves r)) in Reach.
      rewrite sum_of_app, mass_app in *. pose proof (Rabs_pos (sum_of (leaves l) + sum_of (leaves r))).
      destruct (additions_count l) as [Al _], (additions_count r) as [Ar _].
      assert (Split : first_order (additions l + additions r + 1) m (mass (leaves l) + mass (leaves r))
                      = first_order (additions l) m (mass (leaves l)) + first_order (additions r) m (mass (leaves r))
                        + (u * m + lost)) by (unfold first_order; ring).
      assert (Um : 0 <= u * m) by nra.
      assert (Positive : forall n xs, 0 <= n -> 0 <= first_order n m (mass xs)).
      { intros n xs N. pose proof (mass_not_negative xs). unfold first_order. nra. }
      pose proof (Positive _ (leaves l) Al). pose proof (Positive _ (leaves r) Ar). rewrite Split in *.
      eapply always_then; [apply Left; lra|]. intros a A. eapply always_then; [apply Right; lra|]. intros b B.
      clear Left Right Split Positive Sum Rl Rr Reach. cbv beta in *.
      set (n := additions l + additions r + 1) in *. set (s := sum_of (leaves l) + sum_of (leaves r)) in *.
      set (d := Rabs (a + b - s)). assert (D : 0 <= d) by apply Rabs_pos.
      set (both := first_order (additions l) m (mass (leaves l)) + first_order (additions r) m (mass (leaves r))) in *.
      assert (Nk : 0 < n * u <= k * u) by (unfold n in *; nra).
      assert (Carried : d * (1 - (n - 1) * u) <= both).
      { pose proof (Rabs_triang (a - sum_of (leaves l)) (b - sum_of (leaves r))) as T.
        replace (a - _ + _) with (a + b - s) in T by (unfold s; ring). fold d in T.
        assert (0 <= Rabs (a - sum_of (leaves l)) * (additions r * u)) by (apply Rmult_le_pos; [apply Rabs_pos|nra]).
        assert (0 <= Rabs (b - sum_of (leaves r)) * (additions l * u)) by (apply Rmult_le_pos; [apply Rabs_pos|nra]).
        eapply Rle_trans; [apply Rmult_le_compat_r; [lra|exact T]|]. unfold both, n. lra. }
      assert (Size : Rabs (a + b) <= m + d) by (pose proof (Rabs_triang_inv (a + b) s); unfold d; lra).
      assert (d <= e) by (apply (Rmult_le_reg_r (1 - k * u)); [lra|clear - Carried Budget D Nk U Um Tiny; nra]).
      eapply always_weaken; [apply roundings_safe; lra|]. unfold near. intros y _ Y.
      pose proof (Rabs_triang (y - (a + b)) (a + b - s)) as T.
      replace (y - _ + _) with (y - s) in T by ring. fold d in T.
      assert (Whole : Rabs (y - s) <= (1 + u) * d + (u * m + lost)) by (clear - T Y Size U; nra).
      eapply Rle_trans; [apply Rmult_le_compat_r; [lra|exact Whole]|].
      assert (0 <= d * u * (n * u)) by (apply Rmult_le_pos; [apply Rmult_le_pos|]; lra).
      assert (0 <= (u * m + lost) * (n * u)) by (apply Rmult_le_pos; lra). lra.
  Qed.

  Lemma permuted_sums xs ys : Permutation xs ys -> sum_of xs = sum_of ys /\ mass xs = mass ys.
  Proof. induction 1; simpl; lra. Qed.

  Definition sum_slack (k m s : R) := first_order k m s / (1 - k * u).

  (** [k] is at least the number of additions. *)
  Theorem sums_near terms k m s :
    INR (length (tl terms)) <= k -> k * u < 1 -> reach terms <= m -> mass terms <= s ->
    forall o, sums P f terms o -> m + sum_slack k m s <= largest f ->
    exists y, o = Some y /\ Rabs (y - sum_of terms) <= sum_slack k m s.
  Proof.
    intros Count K Reach Mass o H Room. pose proof (roundoff_small f). destruct (underflow_covers P f) as [Tiny _].
    pose proof (pos_INR (length (tl terms))). pose proof (mass_not_negative terms).
    assert (Um : 0 <= u * m) by (pose proof (Rabs_pos (sum_of terms)); unfold reach in Reach; nra).
    assert (Budget : sum_slack k m s * (1 - k * u) = first_order k m s) by (unfold sum_slack; field; lra).
    assert (E : 0 <= sum_slack k m s) by (apply Rle_mult_inv_pos; [unfold first_order; nra|lra]).
    destruct H as [[-> ->]|(t & Order & H)]; [exists 0; simpl; now rewrite Rminus_0_r, Rabs_R0|].
    destruct (permuted_sums _ _ Order) as [Same Same']. destruct (additions_count t) as [A Length].
    assert (N : additions t <= k).
    { rewrite (Permutation_length Order) in Length. destruct terms; [simpl in Length; lra|].
      cbn [length tl] in *. rewrite S_INR in Length. lra. }
    assert (Less : first_order (additions t) m (mass (leaves t)) <= first_order k m s).
    { rewrite Same'. unfold first_order. clear - N Um Tiny Mass H0. nra. }
    destruct (added_near m _ k t E K Room N) with (3 :=
      H) as (y & -> & Y); [unfold reach in *; now rewrite Same, Same'|lra|].
    exists y. split; [easy|]. rewrite Same in Y. apply (Rmult_le_reg_r (1 - k * u)); [lra|].
    assert (0 <= Rabs (y - sum_of terms) * ((k - additions t) * u)) by (apply Rmult_le_pos; [apply Rabs_pos|nra]). lra.
  Qed.

  Lemma sums_not_negative terms y : Forall (Rle 0) terms -> sums P f terms (Some y) -> 0 <= y.
  Proof.
    intros All [[_ [= ->]]|(t & Order & H)]; [lra|]. rewrite <- Order in All. clear Order. revert y H.
    induction t as [x|l Left r Right]; intros y.
    - apply Forall_inv in All. now intros [[= <-]|[H _]%roundings_sign]; auto.
    - apply Forall_app in All as [L R].
      intros (a & A%(Left L) & (b & B%(Right R) & [H _]%roundings_sign)%then_some)%then_some. lra.
  Qed.
End Rules.
