(** Primitive floats as real numbers.

    The lemmas run backwards: if a result is finite then so were the operands, and it is their rounded
    sum or product. So a long formula needs one test, at its end. *)

From Coq Require Import Reals Lra Lia Floats.
From Flocq Require Import Core BinarySingleNaN Relative Pff2Flocq.
From Flocq Require Import IEEE754.PrimFloat.
From NNBounds Require Import Spec.
Local Open Scope R_scope.

Definition fin (x : double) : Prop := BinarySingleNaN.is_finite (Prim2B x) = true.
Notation rnd := (nearest Float64).
Notation representable f := (generic_format radix2 (FLT_exp (Spec.emin f) (precision f))).
Notation two_to := (bpow radix2).

Global Instance precision_positive f : Prec_gt_0 (precision f).
Proof. now destruct f. Qed.
Global Instance precision_below_emax f : Prec_lt_emax (precision f) (Spec.emax f).
Proof. now destruct f. Qed.

Lemma nearest_le f x y : x <= y -> nearest f x <= nearest f y.
Proof. apply round_le; auto with typeclass_instances. Qed.
Lemma nearest_id f x : representable f x -> nearest f x = x.
Proof. apply round_generic; auto with typeclass_instances. Qed.
Lemma nearest_0 f : nearest f 0 = 0.
Proof. apply round_0; auto with typeclass_instances. Qed.
Lemma nearest_representable f x : representable f (nearest f x).
Proof. apply generic_format_round; auto with typeclass_instances. Qed.
Lemma real_representable x : representable Float64 (real_of x).
Proof. apply (generic_format_B2R 53 1024). Qed.
Lemma rnd_real x : rnd (real_of x) = real_of x.
Proof. apply nearest_id, real_representable. Qed.

Lemma representable_double f x : representable f x -> representable Float64 x.
Proof. apply generic_inclusion_mag. intros _. unfold FLT_exp, Spec.emin. destruct f; cbn [precision Spec.emax]; lia.
  Qed.

Lemma real_SF x : real_of x = SF2R radix2 (Prim2SF x).
Proof. apply B2R_SF2B. Qed.

(** The value of a literal, as a fraction. *)
Ltac literal :=
  rewrite real_SF;
  match goal with |- context [Prim2SF ?x] => let v := eval vm_compute in (Prim2SF x) in change (Prim2SF x) with v end;
  unfold SF2R, F2R; simpl.

Lemma real_0 : real_of 0%float = 0. Proof. now literal. Qed.
Lemma real_1 : real_of 1%float = 1. Proof. literal. lra. Qed.
Lemma fin_0 : fin 0%float. Proof. reflexivity. Qed.
Lemma fin_1 : fin 1%float. Proof. reflexivity. Qed.

Definition is_fin (x : double) : bool := (abs x <? infinity)%float.

Lemma is_fin_spec x : is_fin x = true <-> fin x.
Proof.
  unfold is_fin, fin. rewrite ltb_equiv, abs_equiv, infinity_equiv, Prim2B_B2Prim. now destruct (Prim2B x).
Qed.

Lemma not_overflow (x : binary_float prec FloatOps.emax) s :
  BinarySingleNaN.is_finite x = true -> B2SF x <> binary_overflow prec FloatOps.emax mode_NE s.
Proof. now destruct x. Qed.

Lemma fin_opp x : fin (- x)%float <-> fin x.
Proof. unfold fin. now rewrite opp_equiv, is_finite_Bopp. Qed.
Lemma real_opp x : real_of (- x)%float = - real_of x.
Proof. unfold real_of. now rewrite opp_equiv, B2R_Bopp. Qed.
Lemma fin_abs x : fin (abs x) <-> fin x.
Proof. unfold fin. now rewrite abs_equiv, is_finite_Babs. Qed.
Lemma real_abs x : real_of (abs x) = Rabs (real_of x).
Proof. unfold real_of. now rewrite abs_equiv, B2R_Babs. Qed.

Lemma opp_back x : fin (- x)%float -> fin x. Proof. apply fin_opp. Qed.
Lemma abs_back x : fin (abs x) -> fin x. Proof. apply fin_abs. Qed.

Ltac in_range H F :=
  revert H; case Rlt_bool; intros H; [|exfalso; eapply not_overflow; [exact F|apply H]].

Lemma add_back x y : fin (x + y)%float -> fin x /\ fin y /\ real_of (x + y)%float = rnd (real_of x + real_of y).
Proof.
  unfold fin, real_of. rewrite add_equiv. generalize (Prim2B x) (Prim2B y). intros a b F.
  assert (K : BinarySingleNaN.is_finite a = true /\ BinarySingleNaN.is_finite b = true)
    by now destruct a as [|[]| |], b as [|[]| |].
  destruct K as [A B]. pose proof (Bplus_correct _ _ Hprec Hmax mode_NE a b A B) as H. in_range H F. now repeat split.
Qed.

Lemma sub_back x y : fin (x - y)%float -> fin x /\ fin y /\ real_of (x - y)%float = rnd (real_of x - real_of y).
Proof.
  unfold fin, real_of. rewrite sub_equiv. generalize (Prim2B x) (Prim2B y). intros a b F.
  assert (K : BinarySingleNaN.is_finite a = true /\ BinarySingleNaN.is_finite b = true)
    by now destruct a as [|[]| |], b as [|[]| |].
  destruct K as [A B]. pose proof (Bminus_correct _ _ Hprec Hmax mode_NE a b A B) as H. in_range H F. now repeat split.
Qed.

Lemma mul_back x y : fin (x * y)%float -> fin x /\ fin y /\ real_of (x * y)%float = rnd (real_of x * real_of y).
Proof.
  unfold fin, real_of. rewrite mul_equiv. generalize (Prim2B x) (Prim2B y). intros a b F.
  pose proof (Bmult_correct _ _ Hprec Hmax mode_NE a b) as H. in_range H F.
  destruct H as (E & G & _). rewrite G in F. apply andb_prop in F. now repeat split.
Qed.

Lemma div_back x y :
  fin (x / y)%float -> fin y -> fin x /\ real_of y <> 0 /\ real_of (x / y)%float = rnd (real_of x / real_of y).
Proof.
  unfold fin, real_of. rewrite div_equiv. generalize (Prim2B x) (Prim2B y). intros a b F B.
  assert (N : B2R b <> 0).
  { destruct b as [| | |s m e ?]; try easy; [now destruct a|]. apply F2R_neq_0. now destruct s. }
  pose proof (Bdiv_correct _ _ Hprec Hmax mode_NE a b N) as H. in_range H F.
  destruct H as (E & G & _). rewrite G in F. now repeat split.
Qed.

Lemma sqrt_back x :
  fin (PrimFloat.sqrt x) -> 0 <= real_of x /\ real_of (PrimFloat.sqrt x) = rnd (R_sqrt.sqrt (real_of x)).
Proof.
  unfold fin, real_of. rewrite sqrt_equiv. generalize (Prim2B x). intros a F.
  destruct (Bsqrt_correct _ _ Hprec Hmax mode_NE a) as (E & G & _). split; [|exact E].
  rewrite G in F. destruct a as [| | |[]]; try easy; first [apply Rle_refl|now apply F2R_ge_0].
Qed.

Lemma ltb_real x y : fin x -> fin y -> (x <? y)%float = Rlt_bool (real_of x) (real_of y).
Proof. intros. rewrite ltb_equiv. now apply Bltb_correct. Qed.
Lemma eqb_real x y : fin x -> fin y -> (x =? y)%float = Req_bool (real_of x) (real_of y).
Proof. intros. rewrite eqb_equiv. now apply Beqb_correct. Qed.

Lemma eqb_back x y : (x =? y)%float = true -> fin y -> fin x /\ real_of x = real_of y.
Proof.
  intros E Y. assert (X : fin x).
  { revert E Y. unfold fin. rewrite eqb_equiv. now destruct (Prim2B x) as [|[]| |], (Prim2B y) as [| | |[]]. }
  split; [easy|]. revert E. rewrite eqb_real by easy. now case Req_bool_spec.
Qed.

(** [x] is a lower or an upper bound on [v], if it is finite. *)
Definition below (x : double) (v : R) := fin x -> real_of x <= v.
Definition above (x : double) (v : R) := fin x -> v <= real_of x.

(** [x] is [v] rounded to a double, if it is finite. *)
Definition rounds (x : double) (v : R) := fin x -> real_of x = rnd v.

Lemma rounds_add x y : rounds (x + y)%float (real_of x + real_of y).
Proof. now intros F%add_back. Qed.
Lemma rounds_mul x y : rounds (x * y)%float (real_of x * real_of y).
Proof. now intros F%mul_back. Qed.

(** The neighbours of a double. Those of an infinity are not finite either. *)
Definition up (x : double) := next_up (x + (x - x))%float.
Definition down (x : double) := (- up (- x))%float.

Lemma up_back x : fin (up x) -> fin x /\ real_of x < real_of (up x).
Proof.
  unfold up. set (y := (x + (x - x))%float). intros F.
  assert (Y : fin y).
  { revert F. unfold fin, y. rewrite next_up_equiv, add_equiv, sub_equiv.
    destruct (Prim2B x) as [[]|[]| |s m e H] eqn:E; try easy. intros _. rewrite <- E.
    assert (X : BinarySingleNaN.is_finite (Prim2B x) = true) by now rewrite E.
    pose proof (Bminus_correct _ _ Hprec Hmax mode_NE _ _ X X) as K.
    rewrite Rminus_diag_eq, round_0, Rabs_R0, Rlt_bool_true in K by auto using bpow_gt_0 with typeclass_instances.
    destruct K as (K & Z & _). pose proof (Bplus_correct _ _ Hprec Hmax mode_NE _ _ X Z) as L.
    rewrite K, Rplus_0_r, round_generic, Rlt_bool_true in L
      by auto using abs_B2R_lt_emax, generic_format_B2R with typeclass_instances.
    apply L. }
  destruct (add_back _ _ Y) as (X & (_ & _ & Z)%sub_back & E). fold y in E.
  rewrite Z, Rminus_diag_eq, nearest_0, Rplus_0_r, rnd_real in E by easy. split; [easy|]. rewrite <- E.
  revert F. unfold fin, real_of. rewrite next_up_equiv. intros F.
  pose proof (Bsucc_correct _ _ Hprec Hmax _ Y) as H. revert H. case Rlt_bool.
  - intros [-> _]. destruct (Req_dec (B2R (Prim2B y)) 0) as [->|N]; [|now apply succ_gt_id].
    rewrite succ_0. change (0 < Ulp.ulp radix2 (FLT_exp (-1074) 53) 0). rewrite ulp_FLT_0 by easy. apply bpow_gt_0.
  - now destruct Bsucc.
Qed.

Lemma down_back x : fin (down x) -> fin x /\ real_of (down x) < real_of x.
Proof. unfold down. rewrite fin_opp. intros [X H]%up_back. rewrite fin_opp, !real_opp in *. split; [easy|lra]. Qed.

Lemma up_above x v : rounds x v -> above (up x) v.
Proof.
  intros E [X H]%up_back. apply Rnot_lt_le. intros K%Rlt_le%(nearest_le Float64).
  rewrite rnd_real, <- E in K by easy. lra.
Qed.

Lemma down_below x v : rounds x v -> below (down x) v.
Proof.
  intros E [X H]%down_back. apply Rnot_lt_le. intros K%Rlt_le%(nearest_le Float64).
  rewrite rnd_real, <- E in K by easy. lra.
Qed.

Lemma above_add x y u v : above x u -> above y v -> above (up (x + y)) (u + v).
Proof.
  intros A B F. pose proof (up_above _ _ (rounds_add x y) F). apply up_back, proj1, add_back in F as (X & Y & _).
  specialize (A X). specialize (B Y). lra.
Qed.

Lemma below_add x y u v : below x u -> below y v -> below (down (x + y)) (u + v).
Proof.
  intros A B F. pose proof (down_below _ _ (rounds_add x y) F). apply down_back, proj1, add_back in F as (X & Y & _).
  specialize (A X). specialize (B Y). lra.
Qed.

Lemma above_self x : above x (real_of x). Proof. intros _. lra. Qed.
Lemma below_self x : below x (real_of x). Proof. intros _. lra. Qed.

(** * Exact errors of a sum (Knuth) and of a product (Dekker) *)

Definition sum_error (x y s : double) : double := (let z := s - x in (x - (s - z)) + (y - z))%float.

Definition product_error (x y p : double) : double :=
  (let px := x * 134217729 in let hx := (x - px) + px in let tx := x - hx in
   let py := y * 134217729 in let hy := (y - py) + py in let ty := y - hy in
   - p + hx * hy + hx * ty + tx * hy + tx * ty)%float.

(** Rewrite each finite float operation in the goal as a rounded real one. *)
Ltac unround :=
  repeat match goal with
  | H : fin (_ + _)%float |- _ => apply add_back in H as (? & ? & H); rewrite ?H; clear H
  | H : fin (_ - _)%float |- _ => apply sub_back in H as (? & ? & H); rewrite ?H; clear H
  | H : fin (_ * _)%float |- _ => apply mul_back in H as (? & ? & H); rewrite ?H; clear H
  | H : fin (- _)%float |- _ => apply -> fin_opp in H; rewrite ?real_opp
  end.

Lemma sum_error_exact x y (s := (x + y)%float) :
  fin (sum_error x y s) -> fin s /\ real_of s + real_of (sum_error x y s) = real_of x + real_of y.
Proof.
  unfold sum_error. cbv zeta. intros F. split; [clearbody s; now unround|]. subst s. unround.
  apply (TwoSum_correct (-1074) 53); try easy; try apply real_representable.
  intros n. rewrite Z.even_opp, Z.even_add. now destruct (Z.even n).
Qed.

Lemma product_error_exact x y (p := (x * y)%float) (v := real_of x * real_of y) :
  fin (product_error x y p) ->
  fin p /\ (v = 0 \/ two_to (-969) <= Rabs v -> v = real_of p + real_of (product_error x y p)) /\
  Rabs (v - (real_of p + real_of (product_error x y p))) <= 7 / 2 * two_to (-1074).
Proof.
  unfold product_error. cbv zeta. intros F. split; [clearbody p; now unround|]. subst p. unround.
  replace (real_of 134217729) with (two_to (53 - Z.div2 53) + 1) by (literal; lra).
  apply (Dekker radix2 (-1074) 53); [discriminate|reflexivity|apply real_representable..|now left].
Qed.
