(** The dot product of a row of enclosures with a column of exact weights, by one exact product of integers.

    Each weight is (n − 2^51) × 2^e, with one e for the column. Each element of the row is (m − offset ± r) / 2^s, with
    one s and one r for the row. The offsets keep every n and m from being negative. *)

From Coq Require Import Reals Lra Lia List Bool Floats Uint63.
From Bignums Require Import BigZ.
From Flocq Require Import Core BinarySingleNaN.
From Flocq Require Import IEEE754.PrimFloat.
From NNBounds Require Import Spec Lifting Double Rounding Intervals Numbers Limbs Fixed.
Import ListNotations.
Local Open Scope R_scope.

Fixpoint real_dot (xs ys : list R) : R :=
  match xs, ys with x :: xs, y :: ys => x * y + real_dot xs ys | _, _ => 0 end.

Definition big_sum : list bigZ -> bigZ := fold_right BigZ.add 0%bigZ.

(** * Columns *)

Lemma whole_double n e : (Z.abs n < 2 ^ 53)%Z -> (-1074 <= e)%Z -> rnd (IZR n * two_to e) = IZR n * two_to e.
Proof. intros N E. apply nearest_id, generic_format_FLT. now exists (Float radix2 n e). Qed.

Lemma of_uint63_back n : is_short n -> fin (of_uint63 n) -> real_of (of_uint63 n) = IZR (to_Z n).
Proof.
  unfold is_short, fin, real_of. rewrite of_int63_equiv. intros Short F. pose proof (to_Z_bounded n).
  pose proof (binary_normalize_correct _ _ Hprec Hmax mode_NE (to_Z n) 0 false) as K. cbv zeta in K. in_range K F.
  destruct K as [-> _]. rewrite <- (Rmult_1_r (IZR _)). apply (whole_double (to_Z n) 0); cbn [Fnum]; lia.
Qed.

(** [k] is e + 2101, as Coq's floats want it. The integer is guessed, and then tested. *)
Definition as_short (inverse : double) (k : int) (w : double) : option int :=
  let n := (normfr_mantissa (fst (frshiftexp (w * inverse + 0x1.8p52))) mod 0x10000000000000)%uint63 in
  if (ldshiftexp (of_uint63 n - 0x1p51) k =? w)%float then Some n else None.

Definition stands (e : Z) (n : int) (y : R) := is_short n /\ y = IZR (to_Z n - 2 ^ 51) * two_to e.

Lemma as_short_spec inverse k w n :
  (-1074 <= to_Z k - shift)%Z -> fin w -> as_short inverse k w = Some n -> stands (to_Z k - shift) n (real_of w).
Proof.
  unfold as_short. cbv zeta. set (m := (_ mod _)%uint63). intros E W.
  assert (Short : is_short m) by (unfold is_short, m; rewrite mod_spec; now apply Z.mod_pos_bound). clearbody m.
  destruct (_ =? _)%float eqn:Same; [|discriminate]. intros [= <-]. split; [easy|].
  apply eqb_back in Same as [F <-]; [|easy].
  assert (Inner : fin (of_uint63 m - 0x1p51)).
  { revert F. unfold fin. rewrite ldshiftexp_equiv. now destruct (Prim2B (_ - _)). }
  apply sub_back in Inner as (Whole%(of_uint63_back _ Short) & _ & Inner). pose proof (to_Z_bounded m).
  unfold is_short in Short.
  rewrite ldshiftexp_back, Inner, Whole by easy. replace (real_of 0x1p51) with (IZR (2 ^ 51)) by (literal; lra).
  rewrite <- minus_IZR, <- (Rmult_1_r (IZR _)) at 1. change 1 with (two_to 0).
  rewrite (whole_double _ 0), Rmult_1_r by lia.
  apply whole_double; lia.
Qed.

(** [total] and [size] are the sums of n − 2^51 and of its magnitude. *)
Record column := Column { duos : list duo; exponent : bigZ; total : bigZ; size : bigZ; height : nat }.

Definition centred (n : int) : bigZ := (big_of n - big_of 0x8000000000000)%bigZ.

Definition column_with (e : bigZ) (ns : list int) : column :=
  let ks := map centred ns in Column (map duo_of ns) e (big_sum ks) (big_sum (map BigZ.abs ks)) (length ns).

(** It fails if the weights span more than 51 bits. *)
Definition column_of (ws : list double) : option column :=
  let greatest := fold_left (fun top w => if top <? abs w then abs w else top)%float ws 0x1p-900%float in
  let k := (snd (frshiftexp greatest) - 51)%uint63 in
  if (1027 <=? to_Z k)%Z then
    ns <- traverse (as_short (1 / ldshiftexp 1 k) k) ws ;; Some (column_with (big_of k - 2101)%bigZ ns)
  else None.

Lemma column_of_spec ws c : Forall fin ws -> column_of ws = Some c ->
  exists e ns, c = column_with e ns /\ Forall2 (stands (z_of e)) ns (map real_of ws).
Proof.
  unfold column_of. cbv zeta. set (k := (_ - 51)%uint63). clearbody k. generalize (1 / ldshiftexp 1 k)%float.
  intros inverse Fin. destruct (Z.leb_spec 1027 (to_Z k)) as [K|]; [|discriminate].
  destruct traverse as [ns|] eqn:E; [|discriminate].
  intros <-%some_equal. do 2 eexists. split; [reflexivity|]. rewrite BigZ.spec_sub. revert ns E.
  induction Fin as [|w ws W _ Rest]; cbn [traverse]; intros ns; [intros [= <-]; constructor|].
  destruct as_short eqn:A; [|discriminate]. destruct traverse; [|discriminate]. intros [= <-].
  constructor; [|now apply Rest].
  apply as_short_spec in A; [exact A|change shift with 2101%Z; lia|easy].
Qed.

(** * Rows *)

Record row := Row { base : bigZ; limbs : list (list trio); scale : bigZ; offset : bigZ; radius : bigZ; sum : bigZ;
  width : nat }.

Definition bits_in (x : F.type) : list bigZ :=
  match x with
  | Specific_ops.Float m e => if BigZ.eqb m 0 then [] else [(BigZ.log2 (BigZ.abs m) + e + 1)%bigZ]
  | _ => []
  end.

(** A guess: every magnitude is under 2 to this power. *)
Definition top_bit (is : list I.type) : bigZ :=
  match flat_map (fun i => bits_in (I.lower i) ++ bits_in (I.upper i)) is with
  | [] => 0%bigZ
  | first :: others => fold_left BigZ.max others first
  end.

Definition row_with (base : bigZ) (count : nat) (scale offset : bigZ) (is : list I.type) : option row :=
  balls <- traverse (ball_of scale) is ;;
  let ms := map (fun ball => fst ball + offset)%bigZ balls in
  if ((0 <? z_of base) && (Z.of_nat (length ms) * (z_of base * 2 ^ 26) <? 2 ^ 63))%Z then
    limbs <- planes base count ms ;;
    Some (Row base limbs scale offset (fold_right BigZ.max 0%bigZ (map snd balls)) (big_sum ms) (length ms))
  else None.

(** With about so many bits under the greatest element. *)
Definition row_of (bits : BinNums.positive) (is : list I.type) : option row :=
  let limb := (36 - Z.log2 (Z.of_nat (length is)))%Z in
  let count := ((Zpos bits - 1) / (3 * limb) + 1)%Z in
  let all := BigZ.of_Z (3 * limb * count) in
  row_with (BigZ.of_Z (2 ^ limb)) (Z.to_nat count) (all - 2 - top_bit is)%bigZ (BigZ.shiftl 1 (all - 1)) is.

(** * Their product *)

Definition times (r : row) (c : column) : option I.type :=
  if Nat.eqb (width r) (height c) then
    let middle := (product (base r) (limbs r) (duos c) - big_of 0x8000000000000 * sum r - offset r * total c)%bigZ in
    Some (of_ball (scale r - exponent c)%bigZ (middle, radius r * size c)%bigZ)
  else None.

Lemma dot_near s e offset radius ms xs :
  Forall2 (fun m x => Rabs (x * two_to s - (big m - offset)) <= radius) ms xs ->
  forall ns ys, Forall2 (stands e) ns ys -> length ms = length ns ->
  Rabs (real_dot xs ys * two_to (s - e) -
        (IZR (whole_dot (map z_of ms) (map to_Z ns)) - IZR (2 ^ 51) * big (big_sum ms) - offset * big
          (big_sum (map centred ns))))
  <= radius * big (big_sum (map BigZ.abs (map centred ns))).
Proof.
  induction 1 as [|m x ms xs Near _ Rest]; intros ? ? [|n y ns ys [_ ->] Others] [=];
    cbn [real_dot whole_dot map big_sum fold_right]; [change (big 0%bigZ) with 0; apply Rabs_le; lra|].
  specialize (Rest _ _ Others ltac:(assumption)). fold big_sum.
  rewrite !BigZ.spec_add, BigZ.spec_abs, !plus_IZR, mult_IZR, abs_IZR.
  replace (z_of (centred n)) with (to_Z n - 2 ^ 51)%Z by (unfold centred; now rewrite BigZ.spec_sub).
  replace (IZR (to_Z n)) with (IZR (to_Z n - 2 ^ 51) + IZR (2 ^ 51)) by (rewrite minus_IZR; ring).
  set (k := IZR (to_Z n - _)). apply (Rmult_le_compat_r _ _ _ (Rabs_pos k)) in Near. rewrite <- Rabs_mult in Near.
  replace s with (e + (s - e))%Z in Near at 1 by ring. rewrite bpow_plus in Near.
  apply Rabs_le_inv in Near, Rest. apply Rabs_le. lra.
Qed.

Theorem times_inside bits is xs ws r c i :
  Forall2 inside is xs -> Forall fin ws -> row_of bits is = Some r -> column_of ws = Some c -> times r c = Some i ->
  length xs = length ws /\ inside i (real_dot xs (map real_of ws)).
Proof.
  intros Inside Fin R (e & ns & -> & Stand)%(column_of_spec _ _ Fin). revert R. unfold row_of. cbv zeta.
  generalize (BigZ.of_Z (2 ^ (36 - Z.log2 (Z.of_nat (length is))))). intros B.
  set (count := Z.to_nat _). set (s := (_ - top_bit is)%bigZ). set (C := BigZ.shiftl _ _). clearbody count s C.
  unfold row_with. destruct traverse as [balls|] eqn:Balls; [|discriminate]. cbv zeta.
  set (ms := map (fun ball => fst ball + C)%bigZ balls).
  destruct andb eqn:Room; [|discriminate]. apply andb_prop in Room as [Positive%Z.ltb_lt Room%Z.ltb_lt].
  destruct planes as [ps|] eqn:Planes; [|discriminate]. intros <-%some_equal. unfold times.
  cbn [width height base limbs duos sum offset total scale exponent radius size column_with].
  destruct (Nat.eqb_spec (length ms) (length ns)) as [Length|]; [|discriminate]. intros <-%some_equal.
  assert (Near : forall most, (z_of (fold_right BigZ.max 0%bigZ (map snd balls)) <= most)%Z ->
                 Forall2 (fun m x => Rabs (x * two_to (z_of s) - (big m - big C)) <= IZR most) ms xs).
  { subst ms. clear - Inside Balls. revert balls Balls.
    induction Inside as [|i x ? ? H _ Rest]; cbn [traverse]; intros balls; [intros [= <-]; constructor|].
    destruct ball_of eqn:E; [|discriminate]. destruct traverse; [|discriminate]. intros [= <-] most.
    cbn [map fold_right].
    rewrite BigZ.spec_max. intros [Own%IZR_le Others]%Z.max_lub_iff. constructor; [|now apply Rest].
    apply (ball_of_near _ _ _ _ H), Rabs_le_inv in E. rewrite BigZ.spec_add, plus_IZR.
    apply Rabs_le. unfold BigZ.t in *. lra. }
  specialize (Near _ (Z.le_refl _)). split.
  { now rewrite <- (related_length _ _ _ Near), Length, (related_length _ _ _ Stand), map_length. }
  apply of_ball_inside.
  unfold near. cbn [fst snd]. rewrite !BigZ.spec_sub, !BigZ.spec_mul, !minus_IZR, !mult_IZR.
  rewrite (product_exact B ns count Positive) with (ms := ms);
    [exact (dot_near _ _ _ _ _ _ Near _ _ Stand Length)| |easy..].
  clear - Stand. induction Stand as [|? ? ? ? []]; now constructor.
Qed.
