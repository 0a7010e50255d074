(** The Interval library's intervals of big floats, and conversions from and to doubles. *)

From Coq Require Import Reals Lra Floats.
From Bignums Require Import BigZ.
From Flocq Require Import Core.
From Interval Require Import Xreal Basic Interval Specific_bigint Specific_ops Float_full.
From NNBounds Require Import Spec Double Pairs Rounding.
Local Open Scope R_scope.

Module F := SpecificFloat BigIntRadix2.
Module I := FloatIntervalFull F.
Module J := IntervalExt I.

Definition inside (i : I.type) (x : R) : Prop := contains (I.convert i) (Xreal x).

Lemma bounded_inside a j b k x :
  inside (Float.Ibnd (Specific_ops.Float a j) (Specific_ops.Float b k)) x <->
  IZR (BigZ.to_Z a) * two_to (BigZ.to_Z j) <= x <= IZR (BigZ.to_Z b) * two_to (BigZ.to_Z k).
Proof.
  assert (E : forall m e, F.toX (Specific_ops.Float m e) = Xreal (IZR (BigZ.to_Z m) * two_to (BigZ.to_Z e))).
  { intros m e. unfold F.toX, F.toF. pose proof (BigIntRadix2.mantissa_sign_correct m) as H.
    unfold BigIntRadix2.MtoZ, BigIntRadix2.EtoZ in *.
    destruct BigIntRadix2.mantissa_sign as [|s p]; [now rewrite H, Rmult_0_l|].
    destruct H as [-> _]. unfold FtoX. rewrite FtoR_split. now destruct s. }
  change (inside _ x) with
    (contains (Ibnd (F.toX (Specific_ops.Float a j)) (F.toX (Specific_ops.Float b k))) (Xreal x)).
  now rewrite !E.
Qed.

Definition dyadic (m e : Z) : I.type :=
  let x := Specific_ops.Float (BigZ.of_Z m) (BigZ.of_Z e) in Float.Ibnd x x.

Lemma dyadic_inside m e : inside (dyadic m e) (F2R (Defs.Float radix2 m e)).
Proof. apply bounded_inside. rewrite !BigZ.spec_of_Z. split; apply Rle_refl. Qed.

Lemma whole_inside n : inside (dyadic n 0) (IZR n).
Proof. rewrite <- (Rmult_1_r (IZR n)). apply (dyadic_inside n 0). Qed.

Definition lift (x : double) : I.type :=
  match Prim2SF x with
  | S754_finite s m e => dyadic (cond_Zopp s (Zpos m)) e
  | _ => dyadic 0 0
  end.

Lemma lift_inside x : inside (lift x) (real_of x).
Proof. unfold lift. rewrite real_SF. destruct Prim2SF; try apply (whole_inside 0). apply dyadic_inside. Qed.

(** Every real that is no larger in magnitude than some member. *)
Definition around (i : I.type) : I.type := I.join (I.neg (I.abs i)) (I.abs i).

Lemma around_inside i x y : inside i x -> Rabs y <= Rabs x -> inside (around i) y.
Proof.
  intros H%J.abs_correct K%Rabs_le_inv. apply (contains_connected _ (- Rabs x) (Rabs x)); [| |easy].
  - apply I.join_correct. left. now apply J.neg_correct.
  - apply I.join_correct. now right.
Qed.

Definition is_zero (i : I.type) := match I.sign_strict i with Xeq => true | _ => false end.

Lemma is_zero_spec i x : inside i x -> is_zero i = true -> x = 0.
Proof.
  unfold is_zero. intros H. pose proof (I.sign_strict_correct i) as S. destruct I.sign_strict; try easy.
  now injection (S _ H).
Qed.

Definition is_negative (i : I.type) : option bool :=
  match I.sign_strict i, I.sign_large i with
  | Xlt, _ => Some true
  | _, (Xeq | Xgt) => Some false
  | _, _ => None
  end.

Lemma is_negative_spec i x b : inside i x -> is_negative i = Some b -> Rlt_bool x 0 = b.
Proof.
  unfold is_negative. intros H. pose proof (I.sign_strict_correct i) as S. pose proof (I.sign_large_correct i) as L.
  destruct I.sign_strict; [|intros [= <-]; apply Rlt_bool_true, (S _ H)| |];
    (destruct I.sign_large; try easy; intros [= <-]; apply Rlt_bool_false; [injection (L _ H); lra|apply (L _ H)]).
Qed.

Definition widen (p : F.precision) (a : pair) : I.type :=
  let (h, l, r) := a in
  if (is_fin h && is_fin l && is_fin r)%bool then I.add p (I.add p (lift h) (lift l)) (around (lift r)) else I.nai.

Lemma widen_inside p a x : holds a x -> inside (widen p a) x.
Proof.
  destruct a as [h l r]. unfold widen. intros H. destruct andb eqn:E; [|exact I].
  apply andb_prop in E as [[A%is_fin_spec B%is_fin_spec]%andb_prop C%is_fin_spec].
  replace x with (real_of h + real_of l + (x - (real_of h + real_of l))) by ring.
  repeat apply J.add_correct; try apply lift_inside.
  apply (around_inside _ _ _ (lift_inside r)). eapply Rle_trans; [now apply H|apply Rle_abs].
Qed.

Definition round_end (f : format) (x : F.type) : option double :=
  match F.toF x with
  | Basic.Fnan => None
  | Fzero => Some 0%float
  | Basic.Float s m e => round_dyadic f (cond_Zopp s (Zpos m)) e
  end.

Lemma round_end_rounds f x h :
  round_end f x = Some h -> exists v, F.toX x = Xreal v /\ real_of h = nearest f v.
Proof.
  unfold round_end, F.toX. destruct F.toF as [| |s m e]; [easy| |].
  - intros [= <-]. exists 0. now rewrite nearest_0, real_0.
  - intros E. pose proof (round_dyadic_rounds f (cond_Zopp s (Zpos m)) e) as H. rewrite E in H.
    eexists. split; [reflexivity|]. rewrite FtoR_split. apply H.
Qed.

Definition round_interval (f : format) (i : I.type) : option double :=
  match i with
  | Float.Ibnd l u => low <- round_end f l ;; high <- round_end f u ;; agreed low high
  | Float.Inan => None
  end.

Lemma round_interval_rounds f i x : inside i x -> rounds_to f x (round_interval f i).
Proof.
  destruct i as [|l u]; [easy|]. intros H. change (contains (Ibnd (F.toX l) (F.toX u)) (Xreal x)) in H.
  unfold round_interval. destruct (round_end f l) eqn:L; [|easy]. destruct (round_end f u) eqn:U; [|easy].
  apply round_end_rounds in L as (a & A & L), U as (b & B & U). rewrite A, B in H.
  apply agreed_rounds; intros _; [rewrite L|rewrite U]; apply nearest_le, H.
Qed.

(** Guesses, about which nothing is proved. *)
Definition guess_double (x : F.type) : double :=
  match F.toF x with
  | Basic.Float s m e =>
      let excess := Z.max 0 (Z.log2 (Zpos m) - 61) in
      let size := Z.ldexp (of_uint63 (Uint63.of_Z (Z.shiftr (Zpos m) excess))) (e + excess) in
      if s then (- size)%float else size
  | _ => 0%float
  end.
Definition guess_integer (x : F.type) : Z :=
  match F.toF x with Basic.Float s m e => Z.shiftl (cond_Zopp s (Zpos m)) e | _ => 0%Z end.

Definition pair_precision := F.PtoP 120.

(** A pair with the given high part. *)
Definition narrow (h : double) (i : I.type) : pair :=
  let rest := I.sub pair_precision i (lift h) in
  let l := guess_double (I.lower rest) in
  let distance := I.abs (I.sub pair_precision rest (lift l)) in
  let r := up (guess_double (I.upper distance)) in
  match is_negative (I.sub pair_precision (lift r) distance) with Some false => Pair h l r | _ => anything end.

Lemma narrow_holds h i x : inside i x -> holds (narrow h i) x.
Proof.
  intros H. unfold narrow. cbv zeta. set (l := guess_double (I.lower _)). set (r := up _). clearbody r. clearbody l.
  destruct is_negative as [[]|] eqn:E; try apply anything_holds. intros _ _ _.
  apply (is_negative_spec _ (real_of r - Rabs (x - real_of h - real_of l))) in E.
  - revert E. case Rlt_bool_spec; [easy|]. replace (x - (_ + _)) with (x - real_of h - real_of l) by ring. lra.
  - apply J.sub_correct; [apply lift_inside|]. apply J.abs_correct. repeat apply J.sub_correct; auto; apply lift_inside.
Qed.
