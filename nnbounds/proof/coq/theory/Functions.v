(** Enclosures of the elementary functions. *)

From Coq Require Import ZArith Reals Lra Lia Floats.
From Flocq Require Import Core.
From Interval Require Xreal Basic.
From NNBounds Require Import Spec Lifting Double Pairs Intervals Series Numbers.
Local Open Scope R_scope.

Ltac point := split; [reflexivity|literal; lra].

(** Apply a function of the Interval library. *)
Definition through (f : F.precision -> I.type -> I.type) lv n := settle lv (f (bits_of lv) (interval_of n)).

Lemma through_encloses f lv n x y :
  encloses n x -> (forall p i, inside i x -> inside (f p i) y) -> encloses (through f lv n) y.
Proof. intros H K. now apply settle_encloses, K, interval_of_inside. Qed.

Definition root (lv : level) (n : number) : number :=
  match lv, pair_sqrt (pair_of n) with Fast, Some p => Paired p | _, _ => through I.sqrt lv n end.

Lemma root_encloses lv n x : encloses n x -> encloses (root lv n) (R_sqrt.sqrt x).
Proof.
  intros H. assert (K : encloses (through I.sqrt lv n) (R_sqrt.sqrt x)).
  { apply (through_encloses _ _ _ _ _ H). intros p i. apply J.sqrt_correct. }
  unfold root. destruct lv; [|exact K]. destruct pair_sqrt eqn:E; [|exact K].
  exact (pair_sqrt_holds _ _ _ (pair_of_holds _ _ H) E).
Qed.

Definition logarithm := through I.ln.
Lemma logarithm_encloses lv n x : encloses n x -> 0 < x -> encloses (logarithm lv n) (ln x).
Proof.
  intros H P. apply (through_encloses _ _ _ _ _ H). intros p i K%(I.ln_correct p).
  unfold Xreal.Xbind, Xreal.Xln' in K. destruct (Xreal.is_positive_spec x); [exact K|lra].
Qed.

Definition pi lv := settle lv (I.pi (bits_of lv)).
Lemma pi_encloses lv : encloses (pi lv) PI.
Proof. apply settle_encloses, I.pi_correct. Qed.

Global Hint Resolve root_encloses logarithm_encloses pi_encloses : enclose.

(** Horner's rule for [tail]. [count] is n + 1, [z] is d y, and [rest] holds every tail. *)
Fixpoint horner lv (d z rest : number) (terms : nat) (count : number) : number :=
  match terms with
  | O => rest
  | S terms => div lv (fma lv z (horner lv d z rest terms (add lv count d)) one) count
  end.

Lemma horner_encloses lv d k z y rest terms :
  encloses d (INR (S k)) -> encloses z (INR (S k) * y) -> (forall n, encloses rest (tail (S k) y n)) ->
  forall count n, encloses count (INR n + 1) -> encloses (horner lv d z rest terms count) (tail (S k) y n).
Proof.
  intros D Z Rest. induction terms; intros count n C; [apply Rest|]. rewrite tail_step.
  apply div_encloses; [|easy]. apply fma_encloses; auto with enclose. apply IHterms.
  replace (INR (n + S k) + 1) with (INR n + 1 + INR (S k)) by (rewrite plus_INR; ring). auto with enclose.
Qed.

(** * exp: halve the argument until the series is short, and square back *)

Fixpoint exp_by_halving (fuel : nat) (n : number) : number :=
  match fuel with
  | O => unknown
  | S fuel =>
      if surely_less Fast (absolute Fast n) (Point 0x1p-4)
      then fma Fast n (horner Fast one n (spread Fast (Point 3)) 16 one) one
      else let half := exp_by_halving fuel (mul Fast n (Point 0.5)) in mul Fast half half
  end.

Lemma exp_by_halving_encloses fuel : forall n x, encloses n x -> encloses (exp_by_halving fuel n) (exp x).
Proof.
  induction fuel; intros n x H; [apply unknown_encloses|]. cbn [exp_by_halving]. destruct surely_less eqn:E.
  - apply (surely_less_spec _ _ _ (Rabs x) (/ 16)) in E; [|auto with enclose|point].
    rewrite exp_series. apply fma_encloses; auto with enclose.
    apply horner_encloses; simpl INR; rewrite ?Rmult_1_l, ?Rplus_0_l; auto with enclose.
    intros k. apply (spread_encloses _ _ 3); [point|]. rewrite (Rabs_pos_eq 3) by lra.
    pose proof (tail_bound 1 x k). pose proof exp_le_3. pose proof (exp_monotone (Rabs x) 1). lra.
  - replace x with (x * / 2 + x * / 2) by lra. rewrite exp_plus.
    apply mul_encloses; apply IHfuel, mul_encloses; try exact H; point.
Qed.

Definition tiny_interval := around (dyadic 1 (-1500)).
Definition tiny_pair := settle Fast tiny_interval.

Definition exponential (lv : level) (n : number) : number :=
  if surely_less lv n (Point (-1500)) then match lv with Fast => tiny_pair | _ => Wide tiny_interval end
  else if surely_less lv (absolute lv n) (Point 2000)
       then match lv with Fast => exp_by_halving 20 n | _ => through I.exp lv n end
       else unknown.

Lemma exponential_encloses lv n x : encloses n x -> encloses (exponential lv n) (exp x).
Proof.
  intros H. unfold exponential. destruct surely_less eqn:E.
  - apply (surely_less_spec _ _ _ x (-1500)), exp_tiny in E; [|easy|point].
    assert (inside tiny_interval (exp x)); [|destruct lv; [now apply settle_encloses|easy]].
    apply (around_inside _ _ _ (dyadic_inside _ _)). eapply Rle_trans; [exact E|]. eapply Rle_trans; [|apply Rle_abs].
    rewrite F2R_bpow, bpow_powerRZ. apply Rle_refl.
  - destruct (surely_less _ (absolute _ _)); [|apply unknown_encloses].
    destruct lv; [now apply exp_by_halving_encloses|].
    apply (through_encloses _ _ _ _ _ H). intros p i. apply (I.exp_correct p i (Xreal.Xreal x)).
Qed.

Global Hint Resolve exponential_encloses : enclose.

Definition sigmoid (lv : level) (n : number) : number :=
  if surely_less lv n zero then let e := exponential lv n in div lv e (add lv one e)
  else div lv one (add lv one (exponential lv (neg n))).

Lemma sigmoid_encloses lv n x : encloses n x -> encloses (sigmoid lv n) (1 / (1 + exp (- x))).
Proof. intros. unfold sigmoid. destruct surely_less; [rewrite sigmoid_mirrored|]; auto with enclose. Qed.

Definition hyperbolic_tangent (lv : level) (n : number) : number :=
  if is_exactly_zero n then zero else fma lv two (sigmoid lv (mul lv two n)) (neg one).

Lemma hyperbolic_tangent_encloses lv n x : encloses n x -> encloses (hyperbolic_tangent lv n) (tanh x).
Proof.
  intros H. unfold hyperbolic_tangent. destruct is_exactly_zero eqn:Z.
  - rewrite (is_exactly_zero_spec _ _ Z H). unfold tanh, Rdiv. rewrite sinh_0, Rmult_0_l. apply zero_encloses.
  - rewrite tanh_sigmoid. apply fma_encloses; [|apply sigmoid_encloses|apply (neg_encloses _ 1)]; auto with enclose.
Qed.

(** * erf *)

Definition erf_scale_at lv := div lv two (root lv (pi lv)).
Definition erf_scale_fast := erf_scale_at Fast.
Definition erf_scale lv := match lv with Fast => erf_scale_fast | _ => erf_scale_at lv end.

Lemma erf_scale_encloses lv : encloses (erf_scale lv) (2 / R_sqrt.sqrt PI).
Proof.
  assert (K : forall lv, encloses (erf_scale_at lv) (2 / R_sqrt.sqrt PI))
    by (intros; apply div_encloses; auto with enclose).
  destruct lv; [exact (K Fast)|exact (K _)].
Qed.

Fixpoint count_to (fuel : nat) (x : double) : nat :=
  match fuel with S fuel => if (0 <? x)%float then S (count_to fuel (x - 1)) else O | O => O end.

(** Enough terms for the level. Fewer would give a wider enclosure, not a wrong one. *)
Definition erf_terms (lv : level) (square : number) : nat :=
  let size := match square with Wide i => guess_double (I.upper i) | _ => centre (pair_of square) end in
  count_to 2000 (4 * size) + match lv with Fast => 30 | Bits bits => Pos.to_nat bits / 3 end.

Definition erf_by_series (lv : level) (n : number) : number :=
  let square := mul lv n n in
  let growth := exponential lv square in
  let series := horner lv two (mul lv two square) (spread lv growth) (erf_terms lv square) one in
  mul lv (erf_scale lv) (mul lv (div lv n growth) series).

Lemma erf_by_series_encloses lv n x : encloses n x -> encloses (erf_by_series lv n) (erf x).
Proof.
  intros H. rewrite erf_series. apply mul_encloses; [apply erf_scale_encloses|].
    apply mul_encloses; [auto with enclose|].
  apply horner_encloses; change (INR 2) with 2; simpl INR; rewrite ?Rplus_0_l; auto with enclose.
  intros k. apply (spread_encloses _ _ (exp (x * x))); [auto with enclose|].
  eapply Rle_trans; [apply tail_bound|]. rewrite (Rabs_pos_eq (x * x)) by nra. apply Rle_abs.
Qed.

Definition erf_cutoff lv := match lv with Fast => Point 9 | _ => Point 16 end.
Definition erf_limit_at lv :=
  let c := erf_cutoff lv in add lv (erf_by_series lv c) (spread lv (mul lv two (exponential lv (neg (mul lv c c))))).
Definition erf_limit_fast := erf_limit_at Fast.
Definition erf_limit lv := match lv with Fast => erf_limit_fast | _ => erf_limit_at lv end.

Lemma erf_limit_encloses lv n x :
  surely_less lv (erf_cutoff lv) n = true -> encloses n x -> encloses (erf_limit lv) (erf x).
Proof.
  intros E H. assert (exists c, encloses (erf_cutoff lv) c /\ 1 <= c) as (c & C & Large).
  { destruct lv; [exists 9|exists 16]; (split; [point|lra]). }
  pose proof (surely_less_spec _ _ _ _ _ E C H). replace (erf x) with (erf c + (erf x - erf c)) by ring.
  assert (K : encloses (erf_limit_at lv) (erf c + (erf x - erf c))); [|destruct lv; exact K].
  apply add_encloses; [now apply erf_by_series_encloses|].
  apply (spread_encloses _ _ (2 * exp (- (c * c)))); [auto 6 with enclose|].
  eapply Rle_trans; [apply erf_saturates; lra|apply Rle_abs].
Qed.

Definition error_function (lv : level) (n : number) : number :=
  if is_exactly_zero n then zero
  else if surely_less lv (erf_cutoff lv) n then erf_limit lv
  else if surely_less lv (erf_cutoff lv) (neg n) then neg (erf_limit lv)
  else erf_by_series lv n.

Lemma error_function_encloses lv n x : encloses n x -> encloses (error_function lv n) (erf x).
Proof.
  intros H. unfold error_function. destruct is_exactly_zero eqn:Z.
  { rewrite (is_exactly_zero_spec _ _ Z H), erf_series. unfold Rdiv. rewrite !Rmult_0_l, Rmult_0_r.
    apply zero_encloses. }
  destruct surely_less eqn:A; [now apply (erf_limit_encloses _ n)|].
  destruct (surely_less _ _ (neg n)) eqn:B; [|now apply erf_by_series_encloses].
  rewrite erf_odd. apply neg_encloses, (erf_limit_encloses _ _ _ B), neg_encloses, H.
Qed.

(** * sin and cos: whole turns are taken off first, since the library is tight only near 0 *)

Definition wave (f : F.precision -> I.type -> I.type) (p : F.precision) (i : I.type) : I.type :=
  let turn := I.mul p (dyadic 2 0) (I.pi p) in
  let turns := guess_integer (I.lower (I.nearbyint Basic.rnd_NE (I.div p i turn))) in
  f p (I.sub p i (I.mul p (dyadic turns 0) turn)).

Lemma wave_encloses f (g : R -> R) lv n x :
  (forall p i x, inside i x -> inside (f p i) (g x)) -> (forall x k, g (x + 2 * INR k * PI) = g x) ->
  encloses n x -> encloses (through (wave f) lv n) (g x).
Proof.
  intros Sound Period H. apply (through_encloses _ _ _ _ _ H). intros p i K. unfold wave. cbv zeta.
  set (k := guess_integer _). clearbody k. replace (g x) with (g (x - IZR k * (2 * PI))).
  - apply Sound, J.sub_correct; [easy|]. repeat apply J.mul_correct; try apply whole_inside. apply I.pi_correct.
  - destruct (Z_le_gt_dec 0 k); [rewrite <- (Period _ (Z.to_nat k))|rewrite <- (Period x (Z.to_nat (- k)))];
      rewrite INR_IZR_INZ, Z2Nat.id, ?opp_IZR by lia; f_equal; ring.
Qed.

Definition sine := through (wave I.sin).
Definition cosine := through (wave I.cos).

Lemma sine_encloses lv n x : encloses n x -> encloses (sine lv n) (sin x).
Proof. apply wave_encloses; [intros p i y; apply (I.sin_correct p i (Xreal.Xreal y))|apply sin_period]. Qed.
Lemma cosine_encloses lv n x : encloses n x -> encloses (cosine lv n) (cos x).
Proof. apply wave_encloses; [intros p i y; apply (I.cos_correct p i (Xreal.Xreal y))|apply cos_period]. Qed.

(** * Powers *)

Fixpoint natural_power (lv : level) (n : number) (k : BinNums.positive) : number :=
  match k with
  | xH => n
  | xO k => let half := natural_power lv n k in mul lv half half
  | xI k => let half := natural_power lv n k in mul lv n (mul lv half half)
  end.

Lemma natural_power_encloses lv n x k : encloses n x -> encloses (natural_power lv n k) (x ^ Pos.to_nat k).
Proof.
  intros H. induction k; cbn [natural_power];
    [rewrite Pos2Nat.inj_xI|rewrite Pos2Nat.inj_xO|change (Pos.to_nat 1) with 1%nat; now rewrite pow_1];
    cbn [pow Nat.mul]; rewrite Nat.add_0_r, pow_add; auto with enclose.
Qed.

Definition integer_power (lv : level) (n : number) (k : Z) : number :=
  match k with Z0 => one | Zpos k => natural_power lv n k | Zneg k => div lv one (natural_power lv n k) end.

Lemma integer_power_encloses lv n x k : encloses n x -> encloses (integer_power lv n k) (powerRZ x k).
Proof.
  intros H. destruct k; cbn [integer_power powerRZ]; [apply one_encloses|now apply natural_power_encloses|].
  rewrite <- Rmult_1_l. apply div_encloses; [apply one_encloses|now apply natural_power_encloses].
Qed.

Definition real_power (lv : level) (a b : number) : option number :=
  if surely_less lv zero a then Some (exponential lv (mul lv b (logarithm lv a)))
  else match equal lv a zero with Some true => if surely_less lv zero b then Some zero else None | _ => None end.

Definition raise (lv : level) (a b : number) : option number :=
  match as_integer b with
  | Some k => if (256 <? Z.abs k)%Z then real_power lv a b
              else if (k <? 0)%Z then match equal lv a zero with Some false => Some (integer_power lv a k)
                | _ => None end
              else Some (integer_power lv a k)
  | None => real_power lv a b
  end.

Lemma integer_of_spec x k : integer_of x = Some k -> x = IZR k.
Proof. unfold integer_of. case Req_bool_spec; [|easy]. now intros E [= <-]. Qed.

Lemma real_power_refines lv a b x y :
  encloses a x -> encloses b y -> refines encloses (real_power lv a b) (power x y).
Proof.
  intros A B. unfold real_power, power. destruct surely_less eqn:P.
  - pose proof (surely_less_spec _ _ _ _ _ P zero_encloses A). exists (Rpower x y).
    split; [|unfold Rpower; auto with enclose]. rewrite Req_bool_false, Rlt_bool_true by lra.
    destruct integer_of eqn:E; [|easy]. apply integer_of_spec in E as ->. now rewrite powerRZ_Rpower.
  - pose proof (equal_decides lv _ _ _ _ A zero_encloses true) as Z. destruct equal as [[]|]; try exact I.
    destruct (surely_less lv zero b) eqn:Q; [|exact I]. pose proof (surely_less_spec _ _ _ _ _ Q zero_encloses B) as Y.
    specialize (Z eq_refl). revert Z. case Req_bool_spec; [intros -> _|easy]. exists 0. split; [|apply zero_encloses].
    destruct integer_of as [k|] eqn:E; [|now rewrite Rlt_bool_false, Rlt_bool_true by lra].
    apply integer_of_spec in E as ->. apply lt_IZR in Y. destruct k; try easy. simpl. now rewrite pow_i by lia.
Qed.

Lemma raise_refines lv a b x y : encloses a x -> encloses b y -> refines encloses (raise lv a b) (power x y).
Proof.
  intros A B. pose proof (real_power_refines lv _ _ _ _ A B) as General. unfold raise.
  destruct as_integer as [k|] eqn:E; [|exact General]. destruct (256 <? _)%Z; [exact General|].
  unfold power. rewrite (as_integer_spec _ _ _ B E). destruct (k <? 0)%Z.
  - pose proof (equal_decides lv _ _ _ _ A zero_encloses false) as Z. destruct equal as [[]|]; try exact I.
    rewrite Z by easy. now apply refines_some, integer_power_encloses.
  - rewrite Bool.andb_false_r. now apply refines_some, integer_power_encloses.
Qed.

Global Hint Resolve sigmoid_encloses hyperbolic_tangent_encloses error_function_encloses sine_encloses
  cosine_encloses : enclose.
