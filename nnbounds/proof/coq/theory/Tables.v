(** erf with many bits, for many arguments: a table of Taylor polynomials, which are evaluated in fixed point. *)

From Coq Require Import Reals Lra Lia List Bool.
From Bignums Require Import BigZ.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Intervals Series Numbers Functions Limbs Fixed.
Import ListNotations.
Local Open Scope R_scope.

Lemma exp_of_square_encloses lv n t :
  encloses n t -> encloses (mul lv (erf_scale lv) (exponential lv (neg (mul lv n n)))) (fst (hermite 0 t)).
Proof. intros. apply mul_encloses; [apply erf_scale_encloses|]. unfold gauss. auto with enclose. Qed.

Section Table.
  Variable bits : BinNums.positive.
  Let lv := Bits bits.
  Let s := BigZ.of_Z (Zpos bits).
  Let unit := two_to (z_of s).

  (** Coefficients k + 1 and on. [count] is k + 1, and [now] and [before] are [hermite k t]. *)
  Fixpoint coefficients (t count now before : number) (terms : nat) : list number :=
    match terms with
    | O => []
    | S terms =>
        let next := div lv (neg (mul lv two (fma lv t now before))) count in
        div lv now count :: coefficients t (add lv count one) next now terms
    end.

  Definition later_coefficients (t : number) (terms : nat) : list number :=
    coefficients t one (mul lv (erf_scale lv) (exponential lv (neg (mul lv t t)))) zero terms.

  Lemma later_coefficients_enclose n t terms : encloses n t ->
    Forall2 (fun c k => encloses c (erf_coefficient k t)) (later_coefficients n terms) (seq 1 terms).
  Proof.
    intros T. assert (K : forall terms k count now before,
      encloses count (INR k + 1) -> encloses now (fst (hermite k t)) -> encloses before (snd (hermite k t)) ->
      Forall2 (fun c k => encloses c (erf_coefficient k t)) (coefficients n count now before terms) (seq (S k) terms)).
    { clear terms. induction terms as [|terms Rest]; intros; constructor; [now apply div_encloses|].
      apply Rest; rewrite ?S_INR; cbn [hermite fst snd]; auto using fma_encloses with enclose. }
    apply K; [simpl INR; rewrite Rplus_0_l; apply one_encloses|now apply exp_of_square_encloses|apply zero_encloses].
  Qed.

  Fixpoint horner_at (d : bigZ) (cs : list bigZ) : bigZ :=
    match cs with [] => 0%bigZ | c :: cs => (c + BigZ.shiftl (d * horner_at d cs) (- s))%bigZ end.

  (** What Horner's rule may lose, if |d| ≤ 1. *)
  Definition lost (balls : list (bigZ * bigZ)) : bigZ :=
    fold_right (fun ball rest => snd ball + 1 + rest)%bigZ 0%bigZ balls.

  Lemma horner_near a c d balls : Rabs (big d / unit) <= 1 -> forall k,
    Forall2 (fun ball k => near s ball (a k c)) balls (seq k (length balls)) ->
    near s (horner_at d (map fst balls), lost balls) (polynomial a c (big d / unit) k (length balls)).
  Proof.
    intros D. unfold near. cbn [fst snd]. fold unit. pose proof (bpow_gt_0 radix2 (z_of s) : 0 < unit).
    induction balls as [|ball balls Rest]; intros k K; cbn [length polynomial map horner_at lost fold_right].
    { change (big 0%bigZ) with 0. apply Rabs_le. lra. }
    inversion_clear K as [|? ? ? ? Head Others]. specialize (Rest _ Others). fold (lost balls).
    pose proof (shiftl_floor (d * horner_at d (map fst balls)) (- s)) as Floor. cbv zeta in Floor.
    rewrite BigZ.spec_mul, BigZ.spec_opp, mult_IZR, bpow_opp in Floor. fold unit in Floor.
    rewrite !BigZ.spec_add, !plus_IZR. change (big 1%bigZ) with 1.
    pose proof (Rmult_le_compat _ _ _ _ (Rabs_pos _) (Rabs_pos _) D Rest) as Scaled. rewrite <- Rabs_mult in Scaled.
    apply Rabs_le_inv in Scaled, Head. apply Rabs_le. unfold Rdiv, BigZ.t in *. lra.
  Qed.

  (** For arguments within [reach] of [centre]. [slope] bounds the derivative there, and [error] all else. *)
  Record entry := Entry { centre : bigZ; reach : bigZ; terms : list bigZ; error : bigZ; slope : bigZ }.

  Definition bound_on (n : number) : option bigZ :=
    ball <- ball_of s (interval_of n) ;; Some (BigZ.abs (fst ball) + snd ball)%bigZ.

  Lemma bound_on_spec n x b : encloses n x -> bound_on n = Some b -> Rabs (x * unit) <= big b.
  Proof.
    unfold bound_on. intros H%interval_of_inside. destruct ball_of as [ball|] eqn:E; [|discriminate].
    intros <-%some_equal.
    apply (ball_of_near _ _ _ _ H) in E. rewrite BigZ.spec_add, BigZ.spec_abs, plus_IZR, abs_IZR.
    pose proof (Rabs_triang_inv (x * unit) (big (fst ball))). unfold near in E. fold unit in E. lra.
  Qed.

  Definition entry_at (degree : nat) (c reach : bigZ) : option entry :=
    let point := Wide (of_ball s (c, 0%bigZ)) in
    let step := Wide (of_ball s (0%bigZ, reach)) in
    let over := later_coefficients (Wide (of_ball s (c, reach))) (S degree) in
    let rest := mul lv (mul lv (mul lv (whole lv (Z.of_nat (S degree))) (nth degree over unknown))
                               (integer_power lv step (Z.of_nat degree))) step in
    balls <- traverse (fun n => ball_of s (interval_of n)) (error_function lv point :: later_coefficients point degree)
      ;;
    rest <- bound_on rest ;; slope <- bound_on (nth 0 over unknown) ;;
    if BigZ.leb reach (BigZ.shiftl 1 s) then Some (Entry c reach (map fst balls) (lost balls + rest + 1)%bigZ slope)
      else None.

  Definition by_entry (e : entry) (ball : bigZ * bigZ) : option (bigZ * bigZ) :=
    let (m, r) := ball in let d := (m - centre e)%bigZ in
    if BigZ.leb (BigZ.abs d + r) (reach e)
    then Some (horner_at d (terms e), error e + BigZ.shiftl (slope e * r) (- s))%bigZ else None.

  Definition is_entry (e : entry) : Prop :=
    forall ball x result, near s ball x -> by_entry e ball = Some result -> near s result (erf x).

  Lemma nth_coefficient n t terms k : encloses n t -> (k < terms)%nat ->
    encloses (nth k (later_coefficients n terms) unknown) (erf_coefficient (S k) t).
  Proof.
    intros H%(later_coefficients_enclose _ _ terms) K. change (S k) with (1 + k)%nat. rewrite <- (seq_nth 1 0 K).
    rewrite <- (seq_length terms 1) in K. revert k K.
    induction H; intros [|k] K; cbn [nth length] in *; auto with arith; lia.
  Qed.

  Lemma entry_at_spec degree c reach e : entry_at degree c reach = Some e -> is_entry e.
  Proof.
    unfold entry_at. cbv zeta. destruct traverse as [balls|] eqn:Balls; [|discriminate].
    destruct (bound_on (mul _ _ _)) as [rest|] eqn:Rest; [|discriminate].
    destruct (bound_on (nth 0 _ _)) as [steep|] eqn:Steep; [|discriminate].
    rewrite BigZ.spec_leb. case Z.leb_spec; [intros Short%IZR_le <-%some_equal|discriminate].
    intros [m r] x result X. unfold by_entry. cbn [centre Table.reach terms error slope]. rewrite BigZ.spec_leb.
    case Z.leb_spec; [intros Within%IZR_le <-%some_equal|discriminate].
    pose proof (bpow_gt_0 radix2 (z_of s) : 0 < unit) as U.
    pose proof (proj1 (shiftl_floor 1 s)) as One. change (big 1%bigZ) with 1 in One. fold unit in One.
    rewrite BigZ.spec_add, BigZ.spec_abs, BigZ.spec_sub, plus_IZR, abs_IZR, minus_IZR in Within.
    unfold near in X. cbn [fst snd] in X. fold unit in X.
    set (y := big m / unit). set (z := big c / unit).
    assert (Y : big m = y * unit) by (unfold y; field; lra). assert (Z : big c = z * unit) by (unfold z; field; lra).
    assert (D : big (m - c)%bigZ / unit = y - z) by (rewrite BigZ.spec_sub, minus_IZR, Y, Z; field; lra). clearbody y z.
    assert (R0 : 0 <= big r) by eauto using Rle_trans, Rabs_pos.
    pose proof (Rabs_le_inv _ _ (Rle_refl (Rabs (big m - big c)))) as Apart. pose proof (Rabs_le_inv _ _ X) as Close.
    assert (Ball : forall a b t, Rabs (t * unit - big a) <= big b -> encloses (Wide (of_ball s (a, b))) t)
      by (intros; now apply of_ball_inside).
    assert (Between : forall p q t, Rmin p q <= t <= Rmax p q ->
                      p * unit <= t * unit <= q * unit \/ q * unit <= t * unit <= p * unit).
    { clear - U. intros p q t. unfold Rmin, Rmax. destruct Rle_dec; [left|right]; nra. }
    destruct (taylor _ erf_coefficient_derivative z y degree) as (t & T%Between & Taylor).
    destruct (taylor _ erf_coefficient_derivative y x 0) as (v & V%Between & Mean).
    apply (bound_on_spec _ (INR (S degree) * erf_coefficient (S degree) t * (y - t) ^ degree * (y - z))) in Rest.
    2: { rewrite INR_IZR_INZ, pow_powerRZ. repeat simple apply mul_encloses;
           [apply whole_encloses|apply nth_coefficient; [|lia]|apply integer_power_encloses|];
           apply Ball, Rabs_le; change (big 0%bigZ) with 0; lra. }
    apply (bound_on_spec _ (erf_coefficient 1 v)) in Steep; [|apply nth_coefficient; [apply Ball, Rabs_le; lra|lia]].
    assert (Point : encloses (Wide (of_ball s (c, 0%bigZ))) z)
      by (apply Ball, Rabs_le; change (big 0%bigZ) with 0; lra).
    assert (Terms : Forall2 (fun ball k => near s ball (erf_coefficient k z)) balls (seq 0 (S degree))).
    { generalize (Forall2_cons (R := fun c k => encloses c (erf_coefficient k z)) _ O
                    (error_function_encloses lv _ _ Point) (later_coefficients_enclose _ _ degree Point)).
      change (O :: _) with (seq 0 (S degree)). revert Balls. generalize (seq 0 (S degree)). set (cs := _ :: _).
      clearbody cs.
      clear. intros ks Balls K. revert balls Balls.
      induction K as [|? ? ? ? H%interval_of_inside]; cbn [traverse]; intros balls;
        [intros [= <-]; constructor|].
      destruct ball_of eqn:E; [|discriminate]. destruct traverse; [|discriminate]. intros [= <-].
      eauto using ball_of_near. }
    pose proof (related_length _ _ _ Terms) as Length. rewrite seq_length in Length. rewrite <- Length in Terms.
    apply (horner_near _ _ (m - c)%bigZ) in Terms;
      [|rewrite D; apply Rabs_le; clear - Apart Within Short One R0 U Y Z; nra].
    rewrite D, Length in Terms. unfold near in *. cbn [fst snd] in *. fold unit in Terms |- *.
    pose proof (proj2 (shiftl_floor (steep * r) (- s))) as Floor.
    rewrite BigZ.spec_mul, BigZ.spec_opp, mult_IZR, bpow_opp in Floor. fold unit in Floor.
    assert (Moved : Rabs (erf_coefficient 1 v * (x - y) * unit) <= big steep * big r * / unit).
    { replace (_ * unit) with (erf_coefficient 1 v * unit * (x * unit - big m) * / unit) by (rewrite Y; field; lra).
      rewrite 2 Rabs_mult, (Rabs_pos_eq (/ unit)) by now apply Rlt_le, Rinv_0_lt_compat.
      apply Rmult_le_compat_r; [now apply Rlt_le, Rinv_0_lt_compat|]. apply Rmult_le_compat; auto using Rabs_pos. }
    rewrite !BigZ.spec_add, !plus_IZR. change (big 1%bigZ) with 1. change (erf x) with (erf_coefficient 0 x).
    rewrite Mean. cbn [polynomial pow]. rewrite Taylor. change (INR 1) with 1. clear - Moved Floor Terms Rest.
    apply Rabs_le_inv in Moved, Terms, Rest. apply Rabs_le. lra.
  Qed.

  (** Each sixteenth up to 8. The degree is a guess: a lower one would give wider results, not wrong ones. *)
  Definition erf_table : list (option entry) :=
    map (fun k => entry_at (Pos.to_nat bits / 6 + 2) (BigZ.shiftl (BigZ.of_Z (2 * Z.of_nat k + 1)) (s - 5))
                           (BigZ.shiftl 65 (s - 11))) (seq 0 128).

  Definition by_table (table : list (option entry)) (ball : bigZ * bigZ) : option (bigZ * bigZ) :=
    let k := BigZ.shiftl (fst ball) (4 - s) in
    if BigZ.ltb k 128 then e <- nth (Z.to_nat (z_of k)) table None ;; by_entry e ball else None.

  Definition mirrored (ball : bigZ * bigZ) := (- fst ball, snd ball)%bigZ.

  Lemma mirrored_near ball x : near s ball x -> near s (mirrored ball) (- x).
  Proof. unfold near. cbn [mirrored fst snd]. rewrite BigZ.spec_opp, opp_IZR. intros H%Rabs_le_inv. apply Rabs_le. lra.
    Qed.

  Definition tabled_erf (table : list (option entry)) (n : number) : option number :=
    ball <- ball_of s (interval_of n) ;;
    result <- (if BigZ.ltb (fst ball) 0 then option_map mirrored (by_table table (mirrored ball)) else by_table table
      ball) ;;
    Some (Wide (of_ball s result)).

  Theorem tabled_erf_encloses n x y : encloses n x -> tabled_erf erf_table n = Some y -> encloses y (erf x).
  Proof.
    assert (Table : forall ball x result, near s ball x -> by_table erf_table ball = Some result -> near s result
      (erf x)).
    { intros ball v result Near. unfold by_table. cbv zeta. destruct BigZ.ltb; [|discriminate].
      generalize (Z.to_nat (z_of (BigZ.shiftl (fst ball) (4 - s)))). intros k.
      destruct (nth_in_or_default k erf_table None) as [(j & <- & _)%in_map_iff| ->]; [|discriminate].
      destruct entry_at eqn:E; [|discriminate]. now apply (entry_at_spec _ _ _ _ E). }
    revert Table. generalize erf_table. intros table Table H%interval_of_inside. unfold tabled_erf.
    destruct ball_of as [ball|] eqn:E; [|discriminate]. apply (ball_of_near _ _ _ _ H) in E.
    destruct BigZ.ltb; (destruct by_table eqn:T; [|discriminate]); intros <-%some_equal; apply of_ball_inside; [|eauto].
    rewrite erf_odd. eauto using mirrored_near.
  Qed.
End Table.
