(** Rounding to a format, with primitive floats. An answer is exact, and a hard case gets none. *)

From Coq Require Import Reals Lra Lia Bool Floats Uint63.
From Flocq Require Import Core BinarySingleNaN Pff2Flocq.
From Flocq Require Import IEEE754.PrimFloat.
From NNBounds Require Import Spec Double Pairs.
Local Open Scope R_scope.

(** Adding 1.5 × 2^(e+52) rounds a smaller number to a multiple of 2^e. *)
Lemma shifted_rounding x e (m := IZR (3 * 2 ^ 51) * two_to e) :
  (-1074 <= e)%Z -> Rabs x < two_to (e + 51) -> rnd (x + m) - m = IZR (ZnearestE (x * two_to (- e))) * two_to e.
Proof.
  intros E X%Rabs_lt_inv. pose proof (bpow_gt_0 radix2 e) as P. rewrite bpow_plus in X. simpl in X, m.
  assert (C : cexp radix2 (FLT_exp (-1074) 53) (x + m) = e).
  { unfold cexp, FLT_exp. rewrite (mag_unique_pos _ _ (e + 53)); [lia|].
    replace (e + 53 - 1)%Z with (e + 52)%Z by ring. rewrite !bpow_plus. unfold m. simpl. lra. }
  change rnd with (round radix2 (FLT_exp (-1074) 53) ZnearestE). unfold round, scaled_mantissa, F2R. rewrite C.
  cbn [Fnum Fexp]. unfold m at 1. rewrite Rmult_plus_distr_r, Rmult_assoc, <- bpow_plus, Z.add_opp_diag_r, Rmult_1_r.
  set (y := x * _). set (n := 6755399441055744%Z) in *.
  assert (Floor : forall y n, Zfloor (y + IZR n) = (Zfloor y + n)%Z).
  { intros z k. apply Zfloor_imp. rewrite !plus_IZR. pose proof (Zfloor_lb z). pose proof (Zfloor_ub z). lra. }
  replace (ZnearestE (y + IZR n)) with (ZnearestE y + n)%Z; [rewrite plus_IZR; unfold m; ring|].
  unfold Znearest, Zceil. rewrite Ropp_plus_distr, <- opp_IZR, !Floor, (plus_IZR (Zfloor y)), Z.even_add.
  replace (y + IZR n - _) with (y - IZR (Zfloor y)) by ring. change (Z.even n) with true.
  destruct Rcompare, (Z.even (Zfloor y)); simpl negb; cbv iota; lia.
Qed.

Lemma exponent_of x : real_of x <> 0 -> (to_Z (snd (frshiftexp x)) - shift)%Z = mag radix2 (real_of x).
Proof.
  intros N%is_finite_strict_B2R. pose proof (frshiftexp_equiv x) as E.
  pose proof (Bfrexp_correct _ _ Hprec _ N) as H. destruct frshiftexp. rewrite <- E in H. now apply H.
Qed.

Lemma ldshiftexp_back x k :
  fin (ldshiftexp x k) -> real_of (ldshiftexp x k) = rnd (real_of x * two_to (to_Z k - shift)).
Proof.
  unfold fin, real_of. rewrite ldshiftexp_equiv. intros F.
  pose proof (Bldexp_correct _ _ Hprec Hmax mode_NE (Prim2B x) (to_Z k - shift)) as H. in_range H F. apply H.
Qed.

Definition round_with (scale : double) (least : int) (x : double) : double :=
  let k := snd (frshiftexp x) in
  let m := ldshiftexp scale (if (k <? least)%uint63 then least else k) in (x + m - m)%float.

Lemma round_with_back f scale least x :
  (precision f <= 51)%Z -> (-1074 <= Spec.emin f)%Z -> (to_Z least - shift = Spec.emin f + precision f)%Z ->
  real_of scale = IZR (3 * 2 ^ 51) * two_to (- precision f) ->
  fin (round_with scale least x) -> fin x /\ real_of (round_with scale least x) = nearest f (real_of x).
Proof.
  intros P Emin Least Scale. unfold round_with. cbv zeta. set (k := if (_ <? _)%uint63 then _ else _).
  intros ((X & _ & Sum)%add_back & M%ldshiftexp_back & ->)%sub_back. split; [easy|]. rewrite Sum.
  destruct (Req_dec (real_of x) 0) as [->|N]; [now rewrite Rplus_0_l, rnd_real, Rminus_diag_eq, !nearest_0|].
  set (e := cexp radix2 (FLT_exp (Spec.emin f) (precision f)) (real_of x)).
  assert (E : (- precision f + (to_Z k - shift) = e /\ Spec.emin f <= e /\ mag radix2 (real_of x) <= e + 51)%Z).
  { pose proof (exponent_of _ N). unfold e, k, cexp, FLT_exp. destruct (ltbP (snd (frshiftexp x)) least); lia. }
  destruct E as (E & Low & High). rewrite M, Scale, Rmult_assoc, <- bpow_plus, E.
  rewrite (nearest_id _ (_ * two_to e)), shifted_rounding; try lia.
  - apply nearest_id, (representable_double f), (nearest_representable f).
  - eapply Rlt_le_trans; [apply (bpow_mag_gt radix2)|now apply bpow_le].
  - apply generic_format_FLT. exists (Float radix2 (3 * 2 ^ 51) e); try easy. change (-1074 <= e)%Z. lia.
Qed.

(** The exponent has no upper limit here: the caller tests for overflow. *)
Definition round_double (f : format) (x : double) : double :=
  match f with
  | Float16 => round_with 0x1.8p41 2088 x
  | BFloat16 => round_with 0x1.8p44 1976 x
  | Float32 => round_with 0x1.8p28 1976 x
  | Float64 => x
  end.

Lemma round_double_back f x : fin (round_double f x) -> fin x /\ real_of (round_double f x) = nearest f (real_of x).
Proof. destruct f; [apply round_with_back; try easy; literal; lra..|]. simpl. now rewrite rnd_real. Qed.

(** An answer is [v] rounded to the format. *)
Definition rounds_to (f : format) (v : R) (answer : option double) : Prop :=
  match answer with Some h => fin h /\ real_of h = nearest f v | None => True end.

Definition if_finite (x : double) := if is_fin x then Some x else None.
Definition agreed (x y : double) := if (x =? y)%float then if_finite y else None.

Lemma if_finite_rounds f v x : (fin x -> real_of x = nearest f v) -> rounds_to f v (if_finite x).
Proof. unfold if_finite. destruct is_fin eqn:F; [|easy]. apply is_fin_spec in F. simpl. auto. Qed.

Lemma agreed_rounds f v x y : below x (nearest f v) -> above y (nearest f v) -> rounds_to f v (agreed x y).
Proof.
  intros L U. unfold agreed. destruct (x =? y)%float eqn:E; [|easy]. apply if_finite_rounds. intros Y.
  destruct (eqb_back _ _ E Y) as [X%L K]. apply U in Y. lra.
Qed.

(** Rounding is monotone, so if both bounds round alike then so does all between them. *)
Definition squeeze (f : format) (low high : double) := agreed (round_double f low) (round_double f high).

Lemma squeeze_rounds f v low high : below low v -> above high v -> rounds_to f v (squeeze f low high).
Proof. intros L U. apply agreed_rounds; intros [F ->]%round_double_back; apply nearest_le; auto. Qed.

(** From the double that is nearest to a real. *)
Definition reround (f : format) (x : double) :=
  match f with Float64 => if_finite x | _ => squeeze f (down x) (up x) end.

Lemma reround_rounds f v x : rounds x v -> rounds_to f v (reround f x).
Proof. intros H. destruct f; [apply squeeze_rounds; auto using up_above, down_below..|now apply if_finite_rounds]. Qed.

Definition round_pair (f : format) (p : pair) : option double :=
  let (h, l, r) := p in
  match f with
  | Float64 => if (r =? 0)%float then if_finite (h + l) else agreed (h + down (l + - r)) (h + up (l + r))
  | _ => if ((r =? 0)%float && (l =? 0)%float)%bool then if_finite (round_double f h) else squeeze f (lower p) (upper p)
  end.

Lemma zero_back x : (x =? 0)%float = true -> fin x /\ real_of x = 0.
Proof. intros E. rewrite <- real_0. now apply eqb_back. Qed.

Lemma round_pair_rounds f p v : holds p v -> rounds_to f v (round_pair f p).
Proof.
  intros H. pose proof (squeeze_rounds f _ _ _ (lower_below _ _ H) (upper_above _ _ H)) as Squeeze.
  destruct p as [h l r]. pose proof (fun A B C => Rabs_le_inv _ _ (H A B C)) as K.
  assert (Short : rounds_to f v (if ((r =? 0)%float && (l =? 0)%float)%bool then if_finite (round_double f h)
                                 else squeeze f (lower (Pair h l r)) (upper (Pair h l r)))).
  { destruct andb eqn:E; [|easy]. apply andb_prop in E as [[C Zr]%zero_back [B Zl]%zero_back].
    apply if_finite_rounds. intros [A ->]%round_double_back. specialize (K A B C). f_equal. lra. }
  destruct f; try exact Short. clear Short Squeeze. unfold round_pair. destruct (r =? 0)%float eqn:E.
  - apply zero_back in E as [C Z]. apply if_finite_rounds. intros (A & B & ->)%add_back.
    specialize (K A B C). f_equal. lra.
  - apply agreed_rounds; intros (A & F & ->)%add_back; apply nearest_le.
    + pose proof (down_below _ _ (rounds_add _ _) F) as L. rewrite real_opp in L.
      apply down_back, proj1, add_back in F as (B & C%opp_back & _). specialize (K A B C). lra.
    + pose proof (up_above _ _ (rounds_add _ _) F).
      apply up_back, proj1, add_back in F as (B & C & _). specialize (K A B C). lra.
Qed.

(** * Fused multiply-add *)

(** a b + c as three doubles, unless the product may underflow. A tie gets a radius of 0. *)
Definition exact_fma (a b c : double) : pair :=
  let p := (a * b)%float in
  if ((0x1p-969 <? abs p)%float || (a =? 0)%float || (b =? 0)%float)%bool then
    let s := (p + c)%float in
    let e := product_error a b p in let t := sum_error p c s in let w := (t + e)%float in
    Pair s w (abs (sum_error t e w))
  else anything.

Lemma exact_fma_holds a b c : holds (exact_fma a b c) (real_of a * real_of b + real_of c).
Proof.
  unfold exact_fma. cbv zeta. destruct orb eqn:Safe; [|apply anything_holds].
  intros _ ((_ & T)%sum_error_exact & (P & E & _)%product_error_exact & _)%add_back (_ & W)%abs_back%sum_error_exact.
  rewrite real_abs, E; [apply Req_le; f_equal; lra|]. clear E T W.
  apply orb_prop in Safe as [[Large|[_ ->]%zero_back]%orb_prop|[_ ->]%zero_back]; [right|left; ring..].
  rewrite ltb_real in Large by now rewrite ?fin_abs. revert Large. case Rlt_bool_spec; [intros Large _|easy].
  rewrite (rounds_abs _ _ (rounds_mul a b)) in Large by now rewrite fin_abs.
  replace (two_to (-969)) with (real_of 0x1p-969) by (literal; lra).
  apply Rnot_lt_le. intros K%Rlt_le%(nearest_le Float64). rewrite rnd_real in K. lra.
Qed.

(** Veltkamp's splitting rounds to fewer bits, with no regard for the format's exponents. *)
Definition shortened (factor x : double) : double := (let p := x * factor in x - p + p)%float.
Register Inline shortened.
Notation short f := (round radix2 (FLT_exp (-1074) (precision f)) ZnearestE).

Lemma shortened_back f factor x :
  f <> Float64 -> real_of factor = two_to (53 - precision f) + 1 ->
  fin (shortened factor x) -> fin x /\ real_of (shortened factor x) = short f (real_of x).
Proof.
  unfold shortened. cbv zeta. intros Narrow Factor F. unround. split; [easy|]. rewrite Factor.
  assert (Bits : (2 <= 53 - precision f <= 53 - 2)%Z) by (destruct f; cbn; (lia || congruence)).
  etransitivity; [apply (Veltkamp_Even radix2 (-1074) 53); try lia; [apply real_representable|reflexivity]|].
  now replace (53 - (53 - precision f))%Z with (precision f) by ring.
Qed.

Lemma short_nearest f v : two_to (Spec.emin f + precision f - 1) < Rabs (short f v) -> short f v = nearest f v.
Proof.
  intros Large. assert (Normal : two_to (Spec.emin f + precision f - 1) <= Rabs v).
  { apply Rnot_lt_le. intros K%Rlt_le.
    apply (Rlt_not_le _ _ Large), abs_round_le_generic; auto with typeclass_instances.
    apply generic_format_bpow. now destruct f. }
  unfold nearest. rewrite !round_FLT_FLX; [easy..|]. eapply Rle_trans; [apply bpow_le|exact Normal]. now destruct f.
Qed.

Lemma between_back low x high : fin low -> fin high -> (low <? abs x)%float = true -> (abs x <? high)%float = true ->
  fin x /\ real_of low < Rabs (real_of x) < real_of high.
Proof.
  intros L H Above Below. assert (X : fin x).
  { revert Below H. unfold fin. rewrite ltb_equiv, abs_equiv. now destruct (Prim2B x), (Prim2B high). }
  rewrite ltb_real, real_abs in Above, Below by now rewrite ?fin_abs. revert Above Below. now do 2 case Rlt_bool_spec.
Qed.

(** There is an answer if the error of plain doubles makes no difference, and its size is between [least] and [most]. *)
Definition by_splitting (factor least most a b c : double) : option double :=
  (let p := a * b in let s := p + c in let slack := fma_slack p s in
   let h := shortened factor (s + slack) in let size := abs h in
   if shortened factor (s - slack) =? h then if least <? size then if size <? most then Some h else None else None
   else None)%float.

Register Inline by_splitting.

Lemma by_splitting_spec f factor least most a b c h :
  f <> Float64 -> fin least -> fin most -> real_of factor = two_to (53 - precision f) + 1 ->
  real_of least = two_to (Spec.emin f + precision f - 1) -> real_of most = two_to (Spec.emax f) ->
  by_splitting factor least most a b c = Some h ->
  fin h /\ real_of h = nearest f (real_of a * real_of b + real_of c) /\ in_range f (real_of h) = true.
Proof.
  intros Narrow L M Factor Least Most. unfold by_splitting. pose proof (fma_slack_spec a b c) as Slack. cbv zeta in *.
  set (slack := fma_slack _ _) in *. set (s := (a * b + c)%float) in *. set (v := real_of a * _ + _) in *.
  clearbody slack s v. destruct (_ =? _)%float eqn:Same; [|easy]. destruct (least <? _)%float eqn:Above; [|easy].
  destruct (_ <? most)%float eqn:Below; [|easy]. intros [= <-].
  destruct (between_back _ _ _ L M Above Below) as (High & Normal & Small). rewrite Least in Normal.
  split; [easy|]. split; [|apply Rlt_bool_true; now rewrite <- Most].
  destruct (eqb_back _ _ Same High) as [Low Equal]. clear Same Above Below Small.
  apply (shortened_back f _ _ Narrow Factor) in Low as [(_ & _ & Low%rnd_facts)%sub_back Under],
                                               High as [(_ & [Positive Error]%Slack & High%rnd_facts)%add_back Over].
  assert (real_of (s - slack)%float <= v <= real_of (s + slack)%float) as [A B].
  { pose proof (Rabs_triang (real_of s) (real_of slack)) as A.
    pose proof (Rabs_triang (real_of s) (- real_of slack)) as B.
    rewrite Rabs_Ropp in B. rewrite (Rabs_pos_eq (real_of slack)) in A, B by easy.
    pose proof (Rabs_le_inv _ _ (Rle_refl (Rabs (v - real_of s)))). unfold Rminus in *. lra. }
  apply (round_le radix2 (FLT_exp (-1074) (precision f)) ZnearestE) in A, B.
  replace (real_of (shortened factor (s + slack))) with (short f v) in * by lra. now apply short_nearest.
Qed.

(** An answer is no overflow. Ties, zeros and subnormals get none. *)
Definition quick_fma (f : format) (a b c : double) : option double :=
  match f with
  | Float16 => by_splitting 0x40000000001 0x1p-14 0x1p16 a b c
  | BFloat16 => by_splitting 0x200000000001 0x1p-126 0x1p128 a b c
  | Float32 => by_splitting 0x20000001 0x1p-126 0x1p128 a b c
  | Float64 => None
  end.

Lemma quick_fma_spec f a b c h : quick_fma f a b c = Some h ->
  fin h /\ real_of h = nearest f (real_of a * real_of b + real_of c) /\ in_range f (real_of h) = true.
Proof. destruct f; [apply by_splitting_spec; try easy; literal; lra..|easy]. Qed.

Definition round_fma (f : format) (a b c : double) : option double :=
  match quick_fma f a b c with None => round_pair f (exact_fma a b c) | answer => answer end.

Lemma round_fma_rounds f a b c : rounds_to f (real_of a * real_of b + real_of c) (round_fma f a b c).
Proof.
  unfold round_fma. destruct quick_fma eqn:E; [now apply quick_fma_spec in E|apply round_pair_rounds, exact_fma_holds].
Qed.

(** * Any dyadic number, by Flocq's own rounding. It is slow, and fails only on overflow. *)

Definition round_dyadic (f : format) (m e : Z) : option double :=
  match binary_normalize (precision f) (Spec.emax f) _ _ mode_NE m e false with
  | B754_zero _ => Some 0%float
  | B754_finite s m e _ => if_finite (B2Prim (binary_normalize _ _ Hprec Hmax mode_NE (cond_Zopp s (Zpos m)) e false))
  | _ => None
  end.

Lemma round_dyadic_rounds f m e : rounds_to f (F2R (Float radix2 m e)) (round_dyadic f m e).
Proof.
  unfold round_dyadic.
  pose proof (binary_normalize_correct (precision f) (Spec.emax f) _ _ mode_NE m e false) as H. cbv zeta in H.
  revert H. case Rlt_bool; [intros [H _]|now destruct binary_normalize].
  change (round _ _ _ ?x) with (nearest f x) in H.
  destruct (binary_normalize (precision f)) as [| | |s n k ?]; [split; [easy|now rewrite real_0]|easy|easy|].
  apply if_finite_rounds. unfold fin, real_of. rewrite Prim2B_B2Prim. intros F.
  pose proof (binary_normalize_correct _ _ Hprec Hmax mode_NE (cond_Zopp s (Zpos n)) k false) as K. cbv zeta in K.
  in_range K F. destruct K as [-> _]. cbn [B2R] in H. rewrite H.
  apply (nearest_id Float64), (representable_double f), nearest_representable.
Qed.
