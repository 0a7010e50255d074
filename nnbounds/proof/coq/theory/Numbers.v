(** Enclosures of reals, with the four operations and comparison, at a level of precision. *)

From Coq Require Import Reals Lra Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Double Pairs Rounding Intervals.
Local Open Scope R_scope.

Inductive number := Point (x : double) | Paired (p : pair) | Wide (i : I.type).

Definition encloses (n : number) (x : R) : Prop :=
  match n with Point h => fin h /\ x = real_of h | Paired p => holds p x | Wide i => inside i x end.

(** [Fast] computes with pairs. [Bits] computes with intervals, and keeps short results exact. *)
Inductive level := Fast | Bits (bits : BinNums.positive).
Definition bits_of (lv : level) := match lv with Fast => pair_precision | Bits bits => F.PtoP bits end.

Create HintDb enclose.

Definition unknown := Paired anything.
Definition zero := Point 0.
Definition one := Point 1.
Definition two := Point 2.
Lemma unknown_encloses x : encloses unknown x. Proof. apply anything_holds. Qed.
Lemma zero_encloses : encloses zero 0. Proof. split; [easy|now rewrite real_0]. Qed.
Lemma one_encloses : encloses one 1. Proof. split; [easy|now rewrite real_1]. Qed.
Lemma two_encloses : encloses two 2. Proof. split; [easy|literal; lra]. Qed.

Definition pair_of (n : number) : pair := match n with Point h => Pair h 0 0 | Paired p => p | Wide _ => anything end.

Lemma pair_of_holds n x : encloses n x -> holds (pair_of n) x.
Proof. destruct n; [intros [_ ->]; apply point_holds|easy|intros _; apply anything_holds]. Qed.

Definition interval_of (n : number) : I.type :=
  match n with Point h => lift h | Paired p => widen pair_precision p | Wide i => i end.

Lemma interval_of_inside n x : encloses n x -> inside (interval_of n) x.
Proof. destruct n; [intros [_ ->]; apply lift_inside|apply widen_inside|easy]. Qed.

Definition settle (lv : level) (i : I.type) : number :=
  match lv with
  | Fast => let h := guess_double (I.lower i) in
            if (is_fin h && is_zero (I.sub pair_precision i (lift h)))%bool then Point h else Paired (narrow h i)
  | Bits _ => Wide i
  end.

Lemma settle_encloses lv i x : inside i x -> encloses (settle lv i) x.
Proof.
  intros H. destruct lv; [|easy]. unfold settle. cbv zeta. generalize (guess_double (I.lower i)). intros h.
  destruct andb eqn:E; [|now apply narrow_holds]. apply andb_prop in E as [F%is_fin_spec Z]. split; [easy|].
  apply Rminus_diag_uniq. revert Z. apply is_zero_spec, J.sub_correct; [easy|apply lift_inside].
Qed.

Definition whole (lv : level) (n : Z) := settle lv (dyadic n 0).
Lemma whole_encloses lv n : encloses (whole lv n) (IZR n).
Proof. apply settle_encloses, whole_inside. Qed.

Definition neg (n : number) : number :=
  match n with Point h => Point (- h) | Paired p => Paired (pair_neg p) | Wide i => Wide (I.neg i) end.

Lemma neg_encloses n x : encloses n x -> encloses (neg n) (- x).
Proof.
  destruct n; [|apply pair_neg_holds|apply J.neg_correct]. intros [F ->]. simpl. now rewrite fin_opp, real_opp.
Qed.

Definition fma (lv : level) (a b c : number) : number :=
  match lv with
  | Fast => Paired (pair_fma (pair_of a) (pair_of b) (pair_of c))
  | _ => let p := bits_of lv in Wide (I.add p (I.mul p (interval_of a) (interval_of b)) (interval_of c))
  end.

Lemma fma_encloses lv a b c x y z : encloses a x -> encloses b y -> encloses c z -> encloses (fma lv a b c) (x * y + z).
Proof.
  intros. destruct lv; [apply pair_fma_holds; now apply pair_of_holds|].
  apply J.add_correct; [apply J.mul_correct|]; now apply interval_of_inside.
Qed.

Definition is_exactly_zero (n : number) := match n with Point h => (h =? 0)%float | _ => false end.

Lemma is_exactly_zero_spec n x : is_exactly_zero n = true -> encloses n x -> x = 0.
Proof. destruct n; try discriminate. now intros [_ <-]%zero_back [_ ->]. Qed.

Definition add lv a b :=
  if is_exactly_zero b then a else if is_exactly_zero a then b
  else match lv with Fast => fma lv a one b | _ => Wide (I.add (bits_of lv) (interval_of a) (interval_of b)) end.
Definition sub lv a b := add lv a (neg b).
Definition mul lv a b :=
  match lv with Fast => fma lv a b zero | _ => Wide (I.mul (bits_of lv) (interval_of a) (interval_of b)) end.

Lemma add_encloses lv a b x y : encloses a x -> encloses b y -> encloses (add lv a b) (x + y).
Proof.
  intros A B. unfold add. destruct (is_exactly_zero b) eqn:Y; [now rewrite (is_exactly_zero_spec _ _ Y B), Rplus_0_r|].
  destruct (is_exactly_zero a) eqn:X; [now rewrite (is_exactly_zero_spec _ _ X A), Rplus_0_l|].
  destruct lv; [|apply J.add_correct; now apply interval_of_inside].
  rewrite <- (Rmult_1_r x). apply fma_encloses; auto using one_encloses.
Qed.
Lemma sub_encloses lv a b x y : encloses a x -> encloses b y -> encloses (sub lv a b) (x - y).
Proof. intros. apply add_encloses; auto using neg_encloses. Qed.
Lemma mul_encloses lv a b x y : encloses a x -> encloses b y -> encloses (mul lv a b) (x * y).
Proof.
  intros. destruct lv; [|apply J.mul_correct; now apply interval_of_inside].
  rewrite <- (Rplus_0_r (x * y)). apply fma_encloses; auto using zero_encloses.
Qed.

Definition div (lv : level) (a b : number) : number :=
  match lv with
  | Fast => Paired (pair_div (pair_of a) (pair_of b))
  | _ => Wide (I.div (bits_of lv) (interval_of a) (interval_of b))
  end.

Lemma div_encloses lv a b x y : encloses a x -> encloses b y -> encloses (div lv a b) (x / y).
Proof.
  intros. destruct lv; [apply pair_div_holds; now apply pair_of_holds|].
  apply J.div_correct; now apply interval_of_inside.
Qed.

(** Every real that is no larger in magnitude than the one enclosed. *)
Definition spread (lv : level) (n : number) : number :=
  match lv with Fast => Paired (Pair 0 0 (magnitude (pair_of n))) | _ => Wide (around (interval_of n)) end.

Lemma spread_encloses lv n x y : encloses n x -> Rabs y <= Rabs x -> encloses (spread lv n) y.
Proof.
  intros H K. destruct lv; [|now apply (around_inside _ x); [apply interval_of_inside|]].
  intros _ _ F%(magnitude_above _ _ (pair_of_holds _ _ H)). rewrite real_0, Rplus_0_r, Rminus_0_r. lra.
Qed.

Global Hint Resolve unknown_encloses zero_encloses one_encloses two_encloses whole_encloses neg_encloses
  add_encloses sub_encloses mul_encloses div_encloses interval_of_inside : enclose.

(** * Decisions *)

Definition decides (answer : option bool) (truth : bool) : Prop := forall b, answer = Some b -> truth = b.

Definition negative_pair (p : pair) : option bool :=
  if positive_double (- upper p) then Some true else if positive_double (lower p) then Some false else None.

Definition negative (n : number) : option bool :=
  match n with Wide i => is_negative i | _ => negative_pair (pair_of n) end.

Lemma negative_decides n x : encloses n x -> decides (negative n) (Rlt_bool x 0).
Proof.
  intros H. assert (decides (negative_pair (pair_of n)) (Rlt_bool x 0)).
  { apply pair_of_holds in H. unfold negative_pair. destruct positive_double eqn:U.
    - apply positive_double_spec in U as [F%opp_back%(upper_above _ _ H) U]. rewrite real_opp in U.
      intros b [= <-]. apply Rlt_bool_true. lra.
    - destruct (positive_double (lower _)) eqn:L; [|easy].
      apply positive_double_spec in L as [F%(lower_below _ _ H) L]. intros b [= <-]. apply Rlt_bool_false. lra. }
  destruct n; try easy. intros b. now apply is_negative_spec.
Qed.

Definition less (lv : level) (a b : number) : option bool :=
  match a, b with Point x, Point y => Some (x <? y)%float | _, _ => negative (sub lv a b) end.

Lemma less_decides lv a b x y : encloses a x -> encloses b y -> decides (less lv a b) (Rlt_bool x y).
Proof.
  intros A B. assert (K : decides (negative (sub lv a b)) (Rlt_bool x y)).
  { replace (Rlt_bool x y) with (Rlt_bool (x - y) 0); [auto using negative_decides with enclose|].
    do 2 case Rlt_bool_spec; try easy; lra. }
  destruct a, b; try exact K. destruct A as [A ->], B as [B ->]. intros c [= <-]. now rewrite ltb_real.
Qed.

Definition surely_less lv a b := match less lv a b with Some true => true | _ => false end.

Lemma surely_less_spec lv a b x y : surely_less lv a b = true -> encloses a x -> encloses b y -> x < y.
Proof.
  unfold surely_less. intros E A B. pose proof (less_decides lv _ _ _ _ A B true) as K.
  destruct less as [[]|]; try easy. specialize (K eq_refl). revert K. now case Rlt_bool_spec.
Qed.

Definition equal (lv : level) (a b : number) : option bool :=
  match less lv a b, less lv b a with
  | Some false, Some false => Some true
  | Some true, _ | _, Some true => Some false
  | _, _ => None
  end.

Lemma equal_decides lv a b x y : encloses a x -> encloses b y -> decides (equal lv a b) (Req_bool x y).
Proof.
  intros A B c. unfold equal. generalize (less_decides lv _ _ _ _ A B) (less_decides lv _ _ _ _ B A). unfold decides.
  destruct (less lv a b) as [[]|], (less lv b a) as [[]|]; intros L G [= <-];
    try specialize (L _ eq_refl); try specialize (G _ eq_refl); revert L G;
    do 2 case Rlt_bool_spec; case Req_bool_spec; try easy; lra.
Qed.

Definition absolute (lv : level) (n : number) : number :=
  match less lv n zero with
  | Some true => neg n
  | Some false => n
  | None => match lv with Fast => spread lv n | _ => Wide (I.abs (interval_of n)) end
  end.

Lemma absolute_encloses lv n x : encloses n x -> encloses (absolute lv n) (Rabs x).
Proof.
  intros H. unfold absolute. pose proof (less_decides lv _ _ _ _ H zero_encloses) as K. destruct less as [b|].
  - rewrite <- (K b eq_refl). case Rlt_bool_spec; intros; [rewrite Rabs_left|rewrite Rabs_pos_eq]; auto with enclose.
  - destruct lv; [|now apply J.abs_correct, interval_of_inside]. apply (spread_encloses _ _ x); [easy|].
    rewrite Rabs_Rabsolu. lra.
Qed.

Global Hint Resolve absolute_encloses : enclose.

Definition maximum (lv : level) (a b : number) : number :=
  match less lv a b with
  | Some true => b
  | Some false => a
  | None => div lv (add lv (add lv a b) (absolute lv (sub lv a b))) two
  end.

Lemma maximum_encloses lv a b x y : encloses a x -> encloses b y -> encloses (maximum lv a b) (Rmax x y).
Proof.
  intros A B. unfold maximum. pose proof (less_decides lv _ _ _ _ A B) as K. destruct less as [c|].
  - rewrite <- (K c eq_refl). case Rlt_bool_spec; intros; [rewrite Rmax_right|rewrite Rmax_left]; auto using Rlt_le.
  - replace (Rmax x y) with ((x + y + Rabs (x - y)) / 2); [auto with enclose|].
    unfold Rmax, Rabs. destruct Rle_dec, Rcase_abs; lra.
Qed.

Definition minimum lv a b := neg (maximum lv (neg a) (neg b)).

Lemma minimum_encloses lv a b x y : encloses a x -> encloses b y -> encloses (minimum lv a b) (Rmin x y).
Proof.
  intros. replace (Rmin x y) with (- Rmax (- x) (- y)) by (unfold Rmax, Rmin; do 2 destruct Rle_dec; lra).
  apply neg_encloses, maximum_encloses; now apply neg_encloses.
Qed.

Global Hint Resolve maximum_encloses minimum_encloses : enclose.

Definition integer_in (i : I.type) : option Z :=
  let k := guess_integer (I.lower i) in if is_zero (I.sub pair_precision i (dyadic k 0)) then Some k else None.

Definition as_integer (n : number) : option Z :=
  match n with
  | Point h => if (h =? 0)%float then Some 0%Z else if (h =? 1)%float then Some 1%Z
               else if (h =? 2)%float then Some 2%Z else integer_in (lift h)
  | _ => integer_in (interval_of n)
  end.

Lemma as_integer_spec n x k : encloses n x -> as_integer n = Some k -> integer_of x = Some k.
Proof.
  intros H E. assert (x = IZR k) as ->; [|unfold integer_of; now rewrite Zfloor_IZR, Req_bool_true]. revert E.
  assert (K : integer_in (interval_of n) = Some k -> x = IZR k).
  { unfold integer_in. cbv zeta. generalize (guess_integer (I.lower (interval_of n))). intros j.
    destruct is_zero eqn:Z; [intros [= <-]|easy]. apply Rminus_diag_uniq. revert Z.
    apply is_zero_spec, J.sub_correct; [now apply interval_of_inside|apply whole_inside]. }
  destruct n as [h| |]; try exact K. destruct H as [_ ->]. unfold as_integer.
  destruct (h =? 0)%float eqn:Z; [intros [= <-]; now apply zero_back|].
  destruct (h =? 1)%float eqn:O; [intros [= <-]; rewrite <- real_1; now apply eqb_back|].
  destruct (h =? 2)%float eqn:T; [intros [= <-]|exact K]. rewrite (proj2 two_encloses). now apply eqb_back.
Qed.

Definition round_number (f : format) (n : number) : option double :=
  match n with Wide i => round_interval f i | _ => round_pair f (pair_of n) end.

Lemma round_number_rounds f n x : encloses n x -> rounds_to f x (round_number f n).
Proof.
  intros H. pose proof (round_pair_rounds f _ _ (pair_of_holds _ _ H)) as K.
  destruct n; try exact K. now apply round_interval_rounds.
Qed.
