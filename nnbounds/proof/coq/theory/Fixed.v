(** Balls in fixed point: at the scale s, the big integers m and r stand for (m ± r) / 2^s. *)

From Coq Require Import ZArith Reals Lra Lia.
From Bignums Require Import BigZ.
From Flocq Require Import Core.
From Interval Require Import Xreal Interval.
From NNBounds Require Import Spec Double Intervals Limbs.
Local Open Scope R_scope.

Notation big n := (IZR (z_of n)).

(** Unlike [injection], this does not unfold the arithmetic. *)
Lemma some_equal {A} (x y : A) : Some x = Some y -> x = y. Proof. congruence. Qed.

Definition near (s : bigZ) (ball : bigZ * bigZ) (x : R) : Prop :=
  Rabs (x * two_to (z_of s) - big (fst ball)) <= big (snd ball).

Lemma shiftl_floor m k : let n := big (BigZ.shiftl m k) in n <= big m * two_to (z_of k) < n + 1.
Proof.
  cbv zeta. rewrite BigZ.spec_shiftl. generalize (z_of m) (z_of k). clear. intros m k.
  replace (Z.shiftl m k) with (Zfloor (IZR m * two_to k)); [split; [apply Zfloor_lb|apply Zfloor_ub]|].
  destruct (Z_le_gt_dec 0 k).
  - now rewrite Z.shiftl_mul_pow2, <- IZR_Zpower, <- mult_IZR, Zfloor_IZR.
  - rewrite Z.shiftl_div_pow2, <- Zfloor_div, (IZR_Zpower radix2), bpow_opp by (try apply Z.pow_nonzero; lia).
    unfold Rdiv. now rewrite Rinv_inv.
Qed.

Definition ball_of (s : bigZ) (i : I.type) : option (bigZ * bigZ) :=
  match i with
  | Float.Ibnd (Specific_ops.Float a j) (Specific_ops.Float b k) =>
      let low := BigZ.shiftl a (j + (s - 1)) in let high := (- BigZ.shiftl (- b) (k + (s - 1)))%bigZ in
      Some (low + high, high - low)%bigZ
  | _ => None
  end.

Lemma ball_of_near s i x ball : inside i x -> ball_of s i = Some ball -> near s ball x.
Proof.
  destruct i as [|[|a j] [|b k]]; try discriminate. intros H%bounded_inside [= <-]. unfold near. cbn [fst snd].
  generalize (shiftl_floor a (j + (s - 1))) (shiftl_floor (- b) (k + (s - 1))). cbv zeta.
  rewrite !BigZ.spec_add, !BigZ.spec_sub, !BigZ.spec_opp, !plus_IZR, !minus_IZR, !opp_IZR, !bpow_plus.
  replace (two_to (z_of s)) with (2 * two_to (z_of s - z_of 1))
    by (change 2 with (two_to 1); rewrite <- bpow_plus; f_equal; change (z_of 1) with 1%Z; ring).
  pose proof (bpow_gt_0 radix2 (z_of s - z_of 1)). intros. apply Rabs_le. nra.
Qed.

Definition of_ball (s : bigZ) (ball : bigZ * bigZ) : I.type :=
  let (m, r) := ball in Float.Ibnd (Specific_ops.Float (m - r) (- s))%bigZ (Specific_ops.Float (m + r) (- s))%bigZ.

Lemma of_ball_inside s ball x : near s ball x -> inside (of_ball s ball) x.
Proof.
  destruct ball as [m r]. intros H%Rabs_le_inv. cbn [fst snd] in H. apply bounded_inside.
  rewrite BigZ.spec_add, BigZ.spec_sub, BigZ.spec_opp, plus_IZR, minus_IZR, bpow_opp.
  pose proof (bpow_gt_0 radix2 (z_of s)) as P. replace x with (x * two_to (z_of s) * / two_to (z_of s)) by (field; lra).
  apply Rinv_0_lt_compat in P. split; apply Rmult_le_compat_r; lra.
Qed.
