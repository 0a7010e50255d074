(** The real analysis behind the enclosures of exp and erf.

    Let K(d, y, n) be the integral of s^n exp(y (1 - s^d)) over [0, 1]. By parts,
    (n + 1) K(n) = 1 + d y K(n + d), which is Horner's rule, and |K| <= exp |y| ends it. *)

From Coq Require Import Reals Lra.
Set Warnings "-ambiguous-paths".
From Coquelicot Require Import Coquelicot.
From NNBounds Require Spec.
Local Open Scope R_scope.

Definition integrand (d : nat) (y : R) (n : nat) (s : R) := s ^ n * exp (y * (1 - s ^ d)).
Definition tail (d : nat) (y : R) (n : nat) : R := RInt (integrand d y n) 0 1.

Lemma integrable (f : R -> R) a b : (forall x, ex_derive f x) -> ex_RInt f a b.
Proof. intros H. apply (ex_RInt_continuous f). intros. now apply (ex_derive_continuous f). Qed.

Lemma integral (f g : R -> R) a b :
  (forall x, is_derive f x (g x)) -> (forall x, ex_derive g x) -> RInt g a b = f b - f a.
Proof.
  intros D C. apply is_RInt_unique, (is_RInt_derive f g); intros; [easy|now apply (ex_derive_continuous g)].
Qed.

Lemma tail_integrable d y n : ex_RInt (integrand d y n) 0 1.
Proof. apply integrable. intros. unfold integrand. now auto_derive. Qed.

Lemma exp_monotone x y : x <= y -> exp x <= exp y.
Proof. intros [H| ->]; [now apply Rlt_le, exp_increasing|lra]. Qed.

Lemma tail_step d y n : tail (S d) y n = (INR (S d) * y * tail (S d) y (n + S d) + 1) / (INR n + 1).
Proof.
  set (g s := (INR n + 1) * integrand (S d) y n s - INR (S d) * y * integrand (S d) y (n + S d) s).
  assert (Linear : RInt g 0 1 = (INR n + 1) * tail (S d) y n - INR (S d) * y * tail (S d) y (n + S d)).
  { apply is_RInt_unique, @is_RInt_minus; apply @is_RInt_scal, @RInt_correct, tail_integrable. }
  rewrite (integral (integrand (S d) y (S n))) in Linear.
  - unfold integrand in Linear.
    rewrite !pow1, Rminus_eq_0, Rmult_0_r, exp_0, (pow_i (S n)) in Linear by auto with arith.
    pose proof (pos_INR n). apply (Rmult_eq_reg_l (INR n + 1)); [|lra]. field_simplify; lra.
  - intros s. unfold g, integrand. rewrite <- (S_INR n), pow_add.
    auto_derive; [easy|]. cbn [pow pred INR]. unfold Rminus. ring.
  - intros s. unfold g, integrand. now auto_derive.
Qed.

Lemma tail_bound d y n : Rabs (tail d y n) <= exp (Rabs y).
Proof.
  replace (exp _) with ((1 - 0) * exp (Rabs y)) by ring. apply abs_RInt_le_const; [lra|apply tail_integrable|].
  intros s H. assert (P : forall k, 0 <= s ^ k <= 1) by (induction k; simpl; nra).
  assert (E : exp (y * (1 - s ^ d)) <= exp (Rabs y)).
  { apply exp_monotone. specialize (P d). pose proof (Rle_abs y). pose proof (Rabs_pos y). nra. }
  unfold integrand. specialize (P n). pose proof (exp_pos (y * (1 - s ^ d))). rewrite Rabs_pos_eq; nra.
Qed.

Lemma exp_series y : exp y = y * tail 1 y 0 + 1.
Proof.
  assert (H : RInt (fun s => y * integrand 1 y 0 s) 0 1 = y * tail 1 y 0)
    by apply (RInt_scal (integrand 1 y 0)), tail_integrable.
  rewrite <- H, (integral (fun s => - exp (y * (1 - s)))).
  - rewrite Rminus_eq_0, Rmult_0_r, Rminus_0_r, Rmult_1_r, exp_0. ring.
  - intros s. unfold integrand. auto_derive; [easy|]. rewrite pow_1. unfold Rminus. ring.
  - intros s. unfold integrand. now auto_derive.
Qed.

Definition gauss (t : R) := exp (- (t * t)).

Lemma gauss_integrable a b : ex_RInt gauss a b.
Proof. apply integrable. intros. unfold gauss. now auto_derive. Qed.

Lemma erf_series x : Spec.erf x = 2 / sqrt PI * (x / exp (x * x) * tail 2 (x * x) 0).
Proof.
  unfold Spec.erf. f_equal. fold gauss. transitivity (RInt gauss (x * 0 + 0) (x * 1 + 0)); [f_equal; ring|].
  rewrite <- RInt_comp_lin by apply gauss_integrable.
  etransitivity; [|apply (RInt_scal (integrand 2 (x * x) 0)), tail_integrable].
  apply RInt_ext. intros s _. change (x * gauss (x * s + 0) = x / exp (x * x) * integrand 2 (x * x) 0 s).
  unfold gauss, integrand, Rdiv. rewrite <- exp_Ropp, pow_O, Rmult_1_l, Rmult_assoc, <- exp_plus. do 2 f_equal. ring.
Qed.

Lemma erf_odd x : Spec.erf x = - Spec.erf (- x).
Proof. rewrite !erf_series. replace (- x * - x) with (x * x) by ring. unfold Rdiv. ring. Qed.

(** Beyond c the integrand is at most 2 t exp(-t^2), which has an antiderivative. *)
Lemma erf_saturates c x : 1 <= c <= x -> Rabs (Spec.erf x - Spec.erf c) <= 2 * exp (- (c * c)).
Proof.
  intros H. unfold Spec.erf. fold gauss. rewrite <- (RInt_Chasles gauss 0 c x) by apply gauss_integrable.
  assert (Low : 0 <= RInt gauss c x).
  { apply RInt_ge_0; [easy|apply gauss_integrable|]. intros. apply Rlt_le, exp_pos. }
  assert (High : RInt gauss c x <= RInt (fun t => 2 * t * gauss t) c x).
  { apply RInt_le; [easy|apply gauss_integrable|apply integrable; intros; unfold gauss; now auto_derive|].
    intros t T. assert (0 < gauss t) by apply exp_pos. nra. }
  rewrite (integral (fun t => - gauss t) (fun t => 2 * t * gauss t)) in High
    by (intros; unfold gauss; auto_derive; try easy; ring).
  assert (0 < gauss x) by apply exp_pos. fold (gauss c).
  assert (Root : 1 <= sqrt PI) by (rewrite <- sqrt_1; apply sqrt_le_1_alt; pose proof PI2_1; lra).
  assert (0 < / sqrt PI <= 1) by (split; [apply Rinv_0_lt_compat|rewrite <- Rinv_1; apply Rinv_le_contravar]; lra).
  change (plus ?a ?b) with (a + b). apply Rabs_le. unfold Rdiv. nra.
Qed.

Lemma tanh_sigmoid x : tanh x = 2 * (1 / (1 + exp (- (2 * x)))) + - 1.
Proof.
  unfold tanh, sinh, cosh. replace (2 * x) with (x + x) by ring. rewrite !exp_Ropp, exp_plus.
  pose proof (exp_pos x). field. nra.
Qed.

Lemma sigmoid_mirrored x : 1 / (1 + exp (- x)) = exp x / (1 + exp x).
Proof. rewrite exp_Ropp. pose proof (exp_pos x). field. lra. Qed.

Lemma exp_tiny x : x < -1500 -> Rabs (exp x) <= / 2 ^ 1500.
Proof.
  intros H. rewrite Rabs_pos_eq by apply Rlt_le, exp_pos. rewrite <- Rpower_pow by lra. unfold Rpower.
  rewrite <- exp_Ropp. apply exp_monotone. rewrite INR_IZR_INZ. change (Z.of_nat 1500) with 1500%Z.
  assert (ln 2 < 1); [|lra]. rewrite <- (ln_exp 1). apply ln_increasing; [lra|]. apply (exp_ineq1 1). lra.
Qed.

(** * Taylor's theorem, with Cauchy's remainder. [a k t] is the k-th coefficient at t. *)

Section Taylor.
  Variables (a : nat -> R -> R) (derivative : forall k t, is_derive (a k) t (INR (S k) * a (S k) t)).

  Fixpoint polynomial (c d : R) (k terms : nat) : R :=
    match terms with O => 0 | S terms => a k c + d * polynomial c d (S k) terms end.

  Lemma polynomial_derivative x t terms : forall k, let part k := INR k * a k t * (x - t) ^ pred k in
    is_derive (fun t => (x - t) ^ k * polynomial t (x - t) k terms) t (part (k + terms)%nat - part k).
  Proof.
    induction terms as [|terms Rest]; intros k part.
    - rewrite Nat.add_0_r. cbn [polynomial]. auto_derive; [easy|ring].
    - apply (is_derive_ext (fun t => (x - t) ^ k * a k t + (x - t) ^ S k * polynomial t (x - t) (S k) terms));
        [intros; simpl; ring|].
      replace (part _ - part k) with (part (S k) - part k + (part (S k + terms)%nat - part (S k)))
        by (rewrite Nat.add_succ_comm; ring).
      apply (is_derive_plus (fun t => (x - t) ^ k * a k t)); [|apply Rest].
      auto_derive; [eexists; apply derivative|]. rewrite (is_derive_unique (fun x : R => a k x) _ _ (derivative k t)).
      unfold part, Rminus. cbn [pred]. ring.
  Qed.

  Theorem taylor c x n : exists t, Rmin c x <= t <= Rmax c x /\
    a 0 x = polynomial c (x - c) 0 (S n) + INR (S n) * a (S n) t * (x - t) ^ n * (x - c).
  Proof.
    pose proof (fun t => polynomial_derivative x t (S n) 0) as D. cbv beta zeta in D.
    edestruct (MVT_gen (fun t => (x - t) ^ 0 * polynomial t (x - t) 0 (S n)) c x) as (t & T & E).
    - intros t _. apply D.
    - intros t _. apply continuity_pt_filterlim.
      apply (ex_derive_continuous (fun t : R => (x - t) ^ 0 * polynomial t (x - t) 0 (S n))).
      eexists. apply D.
    - exists t. split; [exact T|]. revert E. cbn [polynomial Nat.add pred pow]. change (INR 0) with 0. lra.
  Qed.
End Taylor.

(** The coefficients of erf's derivative, each with the one before it, by Hermite's recurrence. *)
Fixpoint hermite (k : nat) (t : R) : R * R :=
  match k with
  | O => (2 / sqrt PI * gauss t, 0)
  | S k => let h := hermite k t in (- (2 * (t * fst h + snd h)) / (INR k + 1), fst h)
  end.

Definition erf_coefficient (k : nat) (t : R) : R :=
  match k with O => Spec.erf t | S k => fst (hermite k t) / (INR k + 1) end.

Lemma hermite_derivative k t :
  is_derive (fun t => fst (hermite k t)) t ((INR k + 1) * fst (hermite (S k) t)) /\
  is_derive (fun t => snd (hermite k t)) t (INR k * fst (hermite k t)).
Proof.
  induction k as [|k [A B]].
  - cbn [hermite fst snd INR]. unfold gauss. generalize (2 / sqrt PI). intros K. split; (auto_derive; [easy|field]).
  - rewrite S_INR. split; [|exact A]. pose proof (pos_INR k). revert A B. cbn [hermite fst snd]. rewrite S_INR.
    set (f t := fst (hermite k t)). set (g t := snd (hermite k t)). fold (f t) (g t). intros A B.
    change (is_derive f t ((INR k + 1) * (- (2 * (t * f t + g t)) / (INR k + 1)))) in A.
    change (is_derive g t (INR k * f t)) in B.
    apply (is_derive_ext (fun t => - (2 * (t * f t + g t)) / (INR k + 1))); [easy|]. clearbody f g.
    auto_derive; [repeat split; eexists; eassumption|].
    rewrite (is_derive_unique (fun x : R => f x) _ _ A), (is_derive_unique (fun x : R => g x) _ _ B). field. lra.
Qed.

Lemma erf_coefficient_derivative k t : is_derive (erf_coefficient k) t (INR (S k) * erf_coefficient (S k) t).
Proof.
  destruct k as [|k].
  - replace (INR 1 * _) with (2 / sqrt PI * gauss t) by (simpl; lra). apply (is_derive_scal (RInt gauss 0)).
    apply (is_derive_RInt gauss _ 0); [apply filter_forall; intros; apply @RInt_correct, gauss_integrable|].
    apply (ex_derive_continuous gauss). unfold gauss. now auto_derive.
  - pose proof (pos_INR k).
    apply (is_derive_ext (fun t => / (INR k + 1) * fst (hermite k t))); [intros; apply Rmult_comm|].
    replace (INR _ * _) with (/ (INR k + 1) * ((INR k + 1) * fst (hermite (S k) t)))
      by (cbn [erf_coefficient]; rewrite !S_INR; field; lra).
    apply is_derive_scal, hermite_derivative.
Qed.
