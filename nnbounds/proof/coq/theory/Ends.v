(** Intervals with doubles for ends. An end that is exact stays as it is. *)

From Coq Require Import Reals Lra Lia List Bool Floats.
From Flocq Require Import Core.
From Interval Require Xreal Basic.
From NNBounds Require Import Spec Lifting Double Pairs Rounding Intervals Numbers Family Outcomes.
Local Open Scope R_scope.

Record ends := Ends { low : double; high : double }.

Definition between (i : ends) (x : R) : Prop := fin (low i) /\ fin (high i) /\ real_of (low i) <= x <= real_of (high i).
Definition around_it (answer : option ends) (x : R) : Prop := given answer (fun i => between i x).

Definition from_to (a b : double) : option ends :=
  if is_fin a then if is_fin b then Some (Ends a b) else None else None.

Lemma from_to_around a b x : below a x -> above b x -> around_it (from_to a b) x.
Proof.
  intros L U. unfold from_to. destruct (is_fin a) eqn:A, (is_fin b) eqn:B; try easy.
  apply is_fin_spec in A, B. repeat split; auto.
Qed.

Lemma between_point x : fin x -> between (Ends x x) (real_of x).
Proof. repeat split; simpl; auto using Rle_refl. Qed.

(** Split on each comparison of finite doubles in the goal. *)
Ltac compared :=
  rewrite ?ltb_real, ?eqb_real, ?real_opp, ?real_0, ?real_1 by (now rewrite ?fin_opp);
  repeat first [case Rlt_bool_spec; intro|case Req_bool_spec; intro].

Definition lesser (a b : double) := if (a <? b)%float then a else b.
Definition greater (a b : double) := if (a <? b)%float then b else a.

Definition join (i j : ends) := Ends (lesser (low i) (low j)) (greater (high i) (high j)).
Definition lower_of (i j : ends) := Ends (lesser (low i) (low j)) (lesser (high i) (high j)).
Definition higher_of (i j : ends) := Ends (greater (low i) (low j)) (greater (high i) (high j)).
Definition opposite (i : ends) := Ends (- high i) (- low i).
Definition size_of (i : ends) := greater (- low i) (high i).

Ltac extremes :=
  unfold between, join, lower_of, higher_of, size_of, lesser, greater in *; cbn [low high] in *;
  repeat match goal with H : _ /\ _ |- _ => destruct H end;
  compared; rewrite ?fin_opp, ?real_opp, ?real_0; repeat split; try easy; try lra.

Lemma join_between i j x y : between i x -> between j y -> between (join i j) x /\ between (join i j) y.
Proof. intros. extremes. Qed.
Lemma lower_of_between i j x y : between i x -> between j y -> between (lower_of i j) (Rmin x y).
Proof. intros. unfold Rmin. destruct Rle_dec; extremes. Qed.
Lemma higher_of_between i j x y : between i x -> between j y -> between (higher_of i j) (Rmax x y).
Proof. intros. unfold Rmax. destruct Rle_dec; extremes. Qed.
Lemma opposite_between i x : between i x -> between (opposite i) (- x).
Proof. intros. unfold opposite. extremes. Qed.
Lemma size_of_above i x : between i x -> fin (size_of i) /\ Rabs x <= real_of (size_of i).
Proof. intros. unfold Rabs. destruct Rcase_abs; extremes. Qed.

(** Use a bound that is known from elsewhere. *)
Definition not_under (c : double) (i : ends) := if is_fin c then Ends (greater c (low i)) (high i) else i.
Definition not_over (c : double) (i : ends) := if is_fin c then Ends (low i) (lesser c (high i)) else i.

Lemma not_under_between c i x : between i x -> below c x -> between (not_under c i) x.
Proof.
  intros H C. unfold not_under. destruct is_fin eqn:F; [|easy]. apply is_fin_spec in F. specialize (C F). extremes.
Qed.
Lemma not_over_between c i x : between i x -> above c x -> between (not_over c i) x.
Proof.
  intros H C. unfold not_over. destruct is_fin eqn:F; [|easy]. apply is_fin_spec in F. specialize (C F). extremes.
Qed.

Lemma zero_below x : 0 <= x -> below 0 x.
Proof. intros H _. now rewrite real_0. Qed.

Definition magnitudes (i : ends) := not_under 0 (higher_of i (opposite i)).

Lemma magnitudes_between i x : between i x -> between (magnitudes i) (Rabs x).
Proof.
  intros H. apply not_under_between; [|apply zero_below, Rabs_pos].
  replace (Rabs x) with (Rmax x (- x)); [auto using higher_of_between, opposite_between|].
  unfold Rmax, Rabs. destruct Rle_dec, Rcase_abs; lra.
Qed.

Definition is_positive (i : ends) := (0 <? low i)%float.
Definition not_negative (i : ends) := negb (low i <? 0)%float.

Lemma is_positive_spec i x : between i x -> is_positive i = true -> 0 < real_of (low i) <= x.
Proof. intros (A & B & H). unfold is_positive. compared; [lra|easy]. Qed.
Lemma not_negative_spec i x : between i x -> not_negative i = true -> 0 <= x.
Proof. intros (A & B & H). unfold not_negative. compared; [easy|lra]. Qed.

(** * Directed rounding *)

Definition add_up (a b : double) : double :=
  let s := (a + b)%float in let e := sum_error a b s in
  if is_fin e then if (0 <? e)%float then up s else s else up s.
Definition add_down (a b : double) : double := (- add_up (- a) (- b))%float.

Lemma add_up_back a b : fin (add_up a b) -> fin a /\ fin b /\ real_of a + real_of b <= real_of (add_up a b).
Proof.
  assert (Up : fin (up (a + b)) -> fin a /\ fin b /\ real_of a + real_of b <= real_of (up (a + b))).
  { intros F. pose proof (up_above _ _ (rounds_add a b) F). now apply up_back, proj1, add_back in F. }
  unfold add_up. cbv zeta. destruct is_fin eqn:E; [|easy]. apply is_fin_spec in E.
  destruct (sum_error_exact a b E) as [_ Exact]. compared; [easy|].
  intros (A & B & _)%add_back. repeat split; auto. lra.
Qed.

Lemma add_down_back a b : fin (add_down a b) -> fin a /\ fin b /\ real_of (add_down a b) <= real_of a + real_of b.
Proof.
  unfold add_down. intros (A%opp_back & B%opp_back & H)%opp_back%add_up_back. rewrite !real_opp in *.
  repeat split; auto. lra.
Qed.

Lemma add_up_above a b x y : above a x -> above b y -> above (add_up a b) (x + y).
Proof. intros X Y (A%X & B%Y & H)%add_up_back. lra. Qed.
Lemma add_down_below a b x y : below a x -> below b y -> below (add_down a b) (x + y).
Proof. intros X Y (A%X & B%Y & H)%add_down_back. lra. Qed.

Definition plus (i j : ends) := from_to (add_down (low i) (low j)) (add_up (high i) (high j)).

Lemma plus_around i j x y : between i x -> between j y -> around_it (plus i j) (x + y).
Proof.
  intros (_ & _ & X) (_ & _ & Y). apply from_to_around; [apply add_down_below|apply add_up_above]; now intros _.
Qed.

Definition of_pair (p : pair) : option ends :=
  let (h, l, r) := p in from_to (add_down h (add_down l (- r))) (add_up h (add_up l r)).

Lemma of_pair_around p x : holds p x -> around_it (of_pair p) x.
Proof.
  destruct p as [h l r]. intros H. apply from_to_around.
  - intros (A & (B & C%opp_back & K)%add_down_back & L)%add_down_back. rewrite real_opp in K.
    pose proof (Rabs_le_inv _ _ (H A B C)). lra.
  - intros (A & (B & C & K)%add_up_back & L)%add_up_back. pose proof (Rabs_le_inv _ _ (H A B C)). lra.
Qed.

Definition neighbours (x : double) := from_to (down x) (up x).

Lemma neighbours_around x v : rounds x v -> around_it (neighbours x) v.
Proof. intros. apply from_to_around; auto using up_above, down_below. Qed.

Definition point_product (a b : double) : option ends :=
  match of_pair (exact_fma a b 0) with None => neighbours (a * b) | exact => exact end.

Lemma point_product_around a b : around_it (point_product a b) (real_of a * real_of b).
Proof.
  pose proof (of_pair_around _ _ (exact_fma_holds a b 0)) as H. rewrite real_0, Rplus_0_r in H.
  unfold point_product. destruct of_pair; [easy|apply neighbours_around, rounds_mul].
Qed.

Definition is_point (i : ends) (x : double) := ((low i =? x)%float && (high i =? x)%float)%bool.

Lemma is_point_spec i c x : between i x -> fin c -> is_point i c = true -> x = real_of c.
Proof. intros (A & B & H) C. unfold is_point. compared; try easy. lra. Qed.

Definition point_quotient (a b : double) : option ends :=
  let q := (a / b)%float in
  back <- point_product q b ;; if is_point back a then from_to q q else neighbours q.

Lemma point_quotient_around a b :
  fin a -> fin b -> real_of b <> 0 -> around_it (point_quotient a b) (real_of a / real_of b).
Proof.
  intros A B N. unfold point_quotient. cbv zeta. step_by point_product_around. intros back H.
  destruct is_point eqn:E; [|apply neighbours_around; intros F; now apply div_back].
  rewrite <- (is_point_spec _ _ _ H A E). replace (_ / _) with (real_of (a / b)) by now field.
  apply from_to_around; [apply below_self|apply above_self].
Qed.

Definition corners (f : double -> double -> option ends) (i j : ends) : option ends :=
  p <- f (low i) (low j) ;; q <- f (low i) (high j) ;; r <- f (high i) (low j) ;; s <- f (high i) (high j) ;;
  Some (join (join p q) (join r s)).

Lemma product_corners L U a b c d x y :
  a <= x <= b -> c <= y <= d -> L <= a * c <= U -> L <= a * d <= U -> L <= b * c <= U -> L <= b * d <= U ->
  L <= x * y <= U.
Proof.
  assert (Line : forall k a b x, a <= x <= b -> L <= k * a <= U -> L <= k * b <= U -> L <= x * k <= U).
  { intros k. destruct (Rle_or_lt 0 k); intros; nra. }
  intros. apply (Line y a b); [easy|apply (Line _ c d); easy..].
Qed.

Lemma corners_around f i j (g : R -> R) x y :
  between i x -> between j y ->
  g (real_of (low j)) <= g y <= g (real_of (high j)) \/ g (real_of (high j)) <= g y <= g (real_of (low j)) ->
  (forall a b, fin a -> b = low j \/ b = high j -> around_it (f a b) (real_of a * g (real_of b))) ->
  around_it (corners f i j) (x * g y).
Proof.
  intros (A & B & X) (C & D & _) Y H. unfold corners.
  step_by H. intros p Hp. step_by H. intros q Hq. step_by H. intros r Hr. step_by H. intros s Hs.
  destruct (join_between _ _ _ _ Hp Hq) as [P Q], (join_between _ _ _ _ Hr Hs) as [R S].
  destruct (join_between _ _ _ _ P R) as [(L & U & P') (_ & _ & R')],
    (join_between _ _ _ _ Q S) as [(_ & _ & Q') (_ & _ & S')].
  split; [easy|split; [easy|]]. destruct Y as [Y|Y]; now apply (product_corners _ _ _ _ _ _ _ _ X Y).
Qed.

Definition times := corners point_product.

Lemma times_around i j x y : between i x -> between j y -> around_it (times i j) (x * y).
Proof.
  intros X Y. apply (corners_around _ _ _ (fun y => y) _ _ X Y); [left; apply Y|intros; apply point_product_around].
Qed.

Definition over (i j : ends) : option ends :=
  if (is_positive j || (high j <? 0)%float)%bool then corners point_quotient i j else None.

Lemma over_around i j x y : between i x -> between j y -> given (over i j) (fun k => y <> 0 /\ between k (x / y)).
Proof.
  intros X Y. unfold over. destruct orb eqn:E; [|easy]. pose proof Y as (C & D & H).
  assert (Sign : 0 < real_of (low j) \/ real_of (high j) < 0) by (revert E; unfold is_positive; compared; auto; easy).
  eapply given_weaken; [apply (corners_around _ _ _ Rinv _ _ X Y)|intros k K; split; [lra|exact K]].
  - right. destruct Sign; [split; apply Rinv_le_contravar; lra|].
    split; apply Ropp_le_cancel; rewrite <- !Rinv_opp; apply Rinv_le_contravar; lra.
  - intros a b A [->| ->]; apply point_quotient_around; auto; lra.
Qed.

(** Quicker and a little wider than [times], for the terms of a dot product. *)
Definition rough_times (i j : ends) : option ends :=
  let (a, b) := i in let (c, d) := j in
  (let p := a * c in let q := a * d in let r := b * c in let s := b * d in
   if is_fin (p + q + r + s)
   then from_to (down (lesser (lesser p q) (lesser r s))) (up (greater (greater p q) (greater r s))) else None)%float.

Lemma rough_times_around i j x y : between i x -> between j y -> around_it (rough_times i j) (x * y).
Proof.
  destruct i as [a b], j as [c d]. intros (_ & _ & X) (_ & _ & Y). cbn [low high] in *. unfold rough_times. cbv zeta.
  destruct is_fin eqn:F; [|easy]. apply is_fin_spec, add_back in F as (((P & Q & _)%add_back & R & _)%add_back & S & _).
  set (p := (a * c)%float) in *. set (q := (a * d)%float) in *. set (r := (b * c)%float) in *.
  set (s := (b * d)%float) in *.
  set (k := join (join (Ends p p) (Ends q q)) (join (Ends r r) (Ends s s))).
  change (around_it (from_to (down (low k)) (up (high k))) (x * y)). unfold from_to.
  destruct (is_fin (down _)) eqn:L; [|easy]. destruct (is_fin (up _)) eqn:U; [|easy].
  apply is_fin_spec in L, U.
  assert (Corner : forall e v, rounds e v -> fin e -> between k (real_of e) ->
                               real_of (down (low k)) <= v <= real_of (up (high k))).
  { intros e v Round E (_ & _ & H). rewrite (Round E) in H. apply down_back in L. apply up_back in U.
    split; apply Rnot_lt_le; intros K%Rlt_le%(nearest_le Float64); rewrite rnd_real in K; lra. }
  destruct (join_between _ _ _ _ (between_point _ P) (between_point _ Q)) as [P' Q'].
  destruct (join_between _ _ _ _ (between_point _ R) (between_point _ S)) as [R' S'].
  destruct (join_between _ _ _ _ P' R'), (join_between _ _ _ _ Q' S').
  split; [easy|split; [easy|]]. apply (product_corners _ _ _ _ _ _ _ _ X Y); now eapply Corner; [apply rounds_mul|..].
Qed.

(** * To and from the enclosures of Numbers.v *)

Definition big_below (i : I.type) : double :=
  let sound g := match is_negative (I.sub pair_precision i (lift g)) with Some false => true | _ => false end in
  let g := guess_double (I.lower i) in
  if sound g then g else if sound (down g) then down g else nan.

Lemma big_below_spec i x : inside i x -> below (big_below i) x.
Proof.
  intros H. unfold big_below. cbv zeta. generalize (guess_double (I.lower i)). intros g.
  assert (K : forall g, is_negative (I.sub pair_precision i (lift g)) = Some false -> below g x).
  { intros h E _. apply (is_negative_spec _ (x - real_of h)) in E; [revert E; case Rlt_bool_spec; [easy|lra]|].
    apply J.sub_correct; [easy|apply lift_inside]. }
  generalize (K g) (K (down g)). do 2 destruct is_negative as [[]|]; auto; discriminate 3.
Qed.

Definition of_number (n : number) : option ends :=
  match n with
  | Wide i => from_to (big_below i) (- big_below (I.neg i))
  | _ => of_pair (pair_of n)
  end.

Lemma of_number_around n x : encloses n x -> around_it (of_number n) x.
Proof.
  intros H. pose proof (of_pair_around _ _ (pair_of_holds _ _ H)) as K. destruct n as [| |i]; try exact K.
  apply from_to_around; [now apply big_below_spec|]. intros F%opp_back.
  apply (big_below_spec _ _ (J.neg_correct _ _ H)) in F. rewrite real_opp. lra.
Qed.

(** These are not finite if the number has no ends. *)
Definition floor_of (n : number) : double := match of_number n with Some i => low i | None => nan end.
Definition ceiling_of (n : number) : double := match of_number n with Some i => high i | None => nan end.

Lemma floor_of_below n x y : encloses n x -> x <= y -> below (floor_of n) y.
Proof.
  intros H%of_number_around K. unfold floor_of. destruct of_number; [destruct H as (_ & _ & H); intros _; lra|easy].
Qed.
Lemma ceiling_of_above n x y : encloses n x -> y <= x -> above (ceiling_of n) y.
Proof.
  intros H%of_number_around K. unfold ceiling_of. destruct of_number; [destruct H as (_ & _ & H); intros _; lra|easy].
Qed.

Definition as_number (i : ends) : number :=
  if is_point i (low i) then Point (low i) else Wide (I.join (lift (low i)) (lift (high i))).

Lemma as_number_encloses i x : between i x -> encloses (as_number i) x.
Proof.
  intros H. unfold as_number. destruct is_point eqn:E; [split; [apply H|apply (is_point_spec i); auto; apply H]|].
  apply (Interval.contains_connected _ (real_of (low i)) (real_of (high i))); [| |apply H];
    apply I.join_correct; [left|right]; apply lift_inside.
Qed.

Lemma point_encloses x : fin x -> encloses (Point x) (real_of x).
Proof. easy. Qed.
Global Hint Resolve point_encloses : enclose.
