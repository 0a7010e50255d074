(** The pinned meaning agrees with Flocq's IEEE 754 operations on finite floats.

    Either both give the same finite value, or the pinned meaning has a fault and Flocq overflows. *)

From Coq Require Import Reals List.
From Flocq Require Import Core BinarySingleNaN.
From NNBounds Require Import Spec Double.
Import ListNotations.

Section Format.
  Variable f : format.
  Notation float := (binary_float (precision f) (emax f)).

  Definition agrees (op : operator) (args : list float) (result : float) : Prop :=
    compute pinned (Nearest f) op (map (fun x => Finite (B2R x)) args)
    = if is_finite result then Some (Finite (B2R result)) else None.

  Lemma by_rounding v (result : float) sign (More : Prop) :
    (if in_range f (nearest f v) then B2R result = nearest f v /\ is_finite result = true /\ More
     else B2SF result = binary_overflow (precision f) (emax f) mode_NE sign) ->
    rounded (Nearest f) v = if is_finite result then Some (Finite (B2R result)) else None.
  Proof. unfold rounded. destruct in_range; [now intros (-> & -> & _)|now destruct result]. Qed.

  Variables x y z : float.
  Hypotheses (X : is_finite x = true) (Y : is_finite y = true) (Z : is_finite z = true).

  Lemma without_extra (b : bool) (P Q R : Prop) : (if b then P else Q /\ R) -> if b then P else Q.
  Proof. now destruct b. Qed.

  Theorem add_agrees : agrees Add [x; y] (Bplus mode_NE x y).
  Proof. eapply by_rounding, without_extra, (Bplus_correct _ _ _ _ mode_NE x y X Y). Qed.

  Theorem sub_agrees : agrees Sub [x; y] (Bminus mode_NE x y).
  Proof. eapply by_rounding, without_extra, (Bminus_correct _ _ _ _ mode_NE x y X Y). Qed.

  Theorem mul_agrees : agrees Mul [x; y] (Bmult mode_NE x y).
  Proof. pose proof (Bmult_correct _ _ _ _ mode_NE x y) as H. rewrite X, Y in H. eapply by_rounding, H. Qed.

  Theorem fma_agrees : agrees Fma [x; y; z] (Bfma mode_NE x y z).
  Proof. eapply by_rounding, (Bfma_correct _ _ _ _ mode_NE x y z X Y Z). Qed.

  Theorem div_agrees : B2R y <> 0%R -> agrees Div [x; y] (Bdiv mode_NE x y).
  Proof.
    intros N. pose proof (Bdiv_correct _ _ _ _ mode_NE x y N) as H. rewrite X in H. unfold agrees.
    cbn -[rounded]. rewrite Req_bool_false by easy. eapply by_rounding, H.
  Qed.
End Format.
