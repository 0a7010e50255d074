(** Balls whose centre is the sum of two doubles: about 100 bits, at the speed of primitive floats. *)

From Coq Require Import Reals Lra Floats.
From Flocq Require Import Core Relative Plus_error.
From NNBounds Require Import Spec Double.
Local Open Scope R_scope.

Inductive pair := Pair (high low radius : double).

(** A pair with a part that is not finite holds every real. *)
Definition holds (p : pair) (x : R) : Prop :=
  let (h, l, r) := p in fin h -> fin l -> fin r -> Rabs (x - (real_of h + real_of l)) <= real_of r.

Definition anything := Pair 0 0 infinity.
Lemma anything_holds x : holds anything x.
Proof. discriminate 3. Qed.

Lemma point_holds h : holds (Pair h 0 0) (real_of h).
Proof. intros _ _ _. rewrite real_0. apply Rabs_le. lra. Qed.

Definition pair_neg (p : pair) := let (h, l, r) := p in Pair (- h) (- l) r.

Lemma pair_neg_holds p x : holds p x -> holds (pair_neg p) (- x).
Proof.
  destruct p as [h l r]. simpl. rewrite !fin_opp, !real_opp. intros H A B C.
  apply Rabs_le. pose proof (Rabs_le_inv _ _ (H A B C)). lra.
Qed.

(** * The error of one rounding *)

Definition eta := two_to (-1074).
Notation u := (/ 9007199254740992).

Lemma eta_small : 0 < eta /\ 1024 * eta <= real_of 0x1p-900.
Proof.
  split; [apply bpow_gt_0|]. change 1024 with (two_to 10). unfold eta. rewrite <- bpow_plus.
  replace (real_of 0x1p-900) with (two_to (-900)) by (literal; lra). now apply bpow_le.
Qed.

Lemma rnd_error x : Rabs (rnd x - x) <= u * Rabs x + eta.
Proof.
  destruct (error_N_FLT radix2 (-1074) 53 eq_refl (fun n => negb (Z.even n)) x) as (e & t & E & T & _ & H).
  change (rnd x = x * (1 + e) + t) in H. replace (rnd x - x) with (e * x + t) by lra.
  fold eta in T. simpl in E. eapply Rle_trans; [apply Rabs_triang|]. rewrite Rabs_mult.
  pose proof (Rabs_pos x). pose proof eta_small. nra.
Qed.

(** The same, as facts that are linear in the absolute values. *)
Lemma rnd_facts z x (e := u * Rabs x + eta) :
  z = rnd x -> - e <= z - x <= e /\ - e <= Rabs z - Rabs x <= e /\ 0 <= Rabs x.
Proof.
  intros ->. split; [|split]; [apply Rabs_le_inv, rnd_error| |apply Rabs_pos].
  eapply Rabs_le_inv, Rle_trans; [apply Rabs_triang_inv2|apply rnd_error].
Qed.

(** Sums and products of terms that are not negative lose little. *)
Definition at_least (x : double) (a : R) := fin x -> 0 <= real_of x /\ a <= real_of x.

Lemma rnd_at_least a x : 0 <= x -> a <= x -> 0 <= rnd x /\ a * (1 - u) - eta <= rnd x.
Proof.
  intros P H. split; [rewrite <- (nearest_0 Float64); now apply nearest_le|].
  pose proof (Rabs_le_inv _ _ (rnd_error x)) as E. rewrite Rabs_pos_eq in E by easy. lra.
Qed.

Lemma at_least_mul x y a b :
  at_least x a -> at_least y b -> 0 <= b -> at_least (x * y) (a * b * (1 - u) - eta).
Proof. intros A B P (X%A & Y%B & ->)%mul_back. apply rnd_at_least; nra. Qed.

(** A sum has no underflow error, which a later product could magnify. *)
Lemma at_least_sum x y a b : at_least x a -> at_least y b -> at_least (x + y) ((a + b) * (1 - u)).
Proof.
  intros A B (X%A & Y%B & ->)%add_back. split; [apply (rnd_at_least 0); lra|].
  destruct (FLT_plus_error_N_ex radix2 (-1074) 53 (prec_gt_0_ := eq_refl) (fun n => negb (Z.even n)) _ _
              (real_representable x) (real_representable y)) as (e & E & H).
  change (rnd (real_of x + real_of y) = (real_of x + real_of y) * (1 + e)) in H. rewrite H.
  apply (fun E => Rle_trans _ _ _ E (u_rod1pu_ro_le_u_ro _ _)), Rabs_le_inv in E. unfold u_ro in E. simpl in E. nra.
Qed.

Lemma at_least_abs x : at_least (abs x) (Rabs (real_of x)).
Proof. intros _. rewrite real_abs. split; [apply Rabs_pos|lra]. Qed.

Lemma at_least_self x : 0 <= real_of x -> at_least x (real_of x).
Proof. intros P _. lra. Qed.

(** * Multiply and add *)

Definition pair_fma (a b c : pair) : pair :=
  let (ah, al, ar) := a in let (bh, bl, br) := b in let (ch, cl, cr) := c in
  (let p := ah * bh in let s := p + ch in
   let e := product_error ah bh p in let t := sum_error p ch s in
   let v := ah * bl in let w := al * bh in
   let carried := cr + (abs ah + abs al) * br + (abs bh + abs bl + br) * ar + abs al * abs bl in
   let lost := (abs v + abs w + abs e + abs t + abs cl) * 0x1p-50 in
   Pair s (v + w + e + t + cl) ((carried + lost + 0x1p-900) * 0x1.00000004p0))%float.

Lemma low_sum_error (x1 y1 x2 y2 e t c : double) (v := (x1 * y1)%float) (w := (x2 * y2)%float) :
  fin (v + w + e + t + c)%float ->
  Rabs (real_of x1 * real_of y1 + real_of x2 * real_of y2 + real_of e + real_of t + real_of c
        - real_of (v + w + e + t + c)%float)
  <= 6 * u * (Rabs (real_of v) + Rabs (real_of w) + Rabs (real_of e) + Rabs (real_of t) + Rabs (real_of c)) + 8 * eta.
Proof.
  intros F. do 4 (apply add_back in F as (F & ? & E);
    match type of E with _ = rnd (?a + ?b) => pose proof (Rabs_triang a b) end; apply rnd_facts in E; revert E).
  apply mul_back in F as (_ & _ & V%rnd_facts).
  match goal with W : fin w |- _ => apply mul_back in W as (_ & _ & W%rnd_facts) end. fold v w in V, H5 |- *.
  intros. pose proof eta_small as [? _].
  pose proof (Rabs_pos (real_of v)). pose proof (Rabs_pos (real_of w)). pose proof (Rabs_pos (real_of e)).
  pose proof (Rabs_pos (real_of t)). pose proof (Rabs_pos (real_of c)). apply Rabs_le. lra.
Qed.

Lemma product_spread x y ah al ar bh bl br :
  Rabs (x - (ah + al)) <= ar -> Rabs (y - (bh + bl)) <= br ->
  Rabs (x * y - (ah * bh + ah * bl + al * bh))
  <= (Rabs ah + Rabs al) * br + (Rabs bh + Rabs bl + br) * ar + Rabs al * Rabs bl.
Proof.
  intros X Y.
  replace (x * y - _) with ((ah + al) * (y - (bh + bl)) + (bh + bl + (y - (bh + bl))) * (x - (ah + al)) + al * bl)
    by ring.
  eapply Rle_trans; [apply Rabs_triang|]. rewrite Rabs_mult. apply Rplus_le_compat_r.
  eapply Rle_trans; [apply Rabs_triang|]. rewrite !Rabs_mult.
  apply Rplus_le_compat; apply Rmult_le_compat; auto using Rabs_pos, Rabs_triang.
  eapply Rle_trans; [apply Rabs_triang|]. apply Rplus_le_compat; auto using Rabs_triang.
Qed.

Theorem pair_fma_holds a b c x y z : holds a x -> holds b y -> holds c z -> holds (pair_fma a b c) (x * y + z).
Proof.
  destruct a as [ah al ar], b as [bh bl br], c as [ch cl cr]. unfold pair_fma. cbv zeta. intros A B C S L Rad.
  pose proof (product_error_exact ah bh) as Product. pose proof (sum_error_exact (ah * bh) ch) as Sum.
  cbv zeta in Product, Sum. fold eta in Product.
  set (e := product_error _ _ _) in *. set (t := sum_error _ _ _) in *. clearbody e t.
  pose proof (Rabs_le_inv _ _ (low_sum_error _ _ _ _ _ _ _ L)) as Low.
  assert (Fin : fin e /\ fin t /\ fin ah /\ fin al /\ fin ar /\ fin bh /\ fin bl /\ fin br /\ fin ch /\ fin cl /\ fin
    cr)
    by (clear - S L Rad; unround; tauto).
  destruct Fin as ((_ & _ & E%Rabs_le_inv)%Product & (_ & T)%Sum & Fin). clear Product Sum.
  specialize (A ltac:(easy) ltac:(easy) ltac:(easy)). specialize (B ltac:(easy) ltac:(easy) ltac:(easy)).
  specialize (C ltac:(easy) ltac:(easy) ltac:(easy)). clear Fin S L.
  pose proof (Rabs_le_inv _ _ (product_spread _ _ _ _ _ _ _ _ A B)) as Spread.
  assert (Ar : 0 <= real_of ar) by eauto using Rle_trans, Rabs_pos.
  assert (Br : 0 <= real_of br) by eauto using Rle_trans, Rabs_pos.
  assert (Cr : 0 <= real_of cr) by eauto using Rle_trans, Rabs_pos.
  apply Rabs_le_inv in C. clear A B. destruct eta_small as [Eta Tiny].
  assert (Scale : real_of 0x1p-50 = 8 * u) by (literal; lra).
  assert (Margin : real_of 0x1.00000004p0 = 1 + / 1073741824) by (literal; lra).
  match type of Rad with fin ?r => eassert (K : at_least r _) end.
  { repeat first [ simple apply at_least_sum | simple apply at_least_mul
                 | simple apply at_least_abs | simple apply at_least_self ]; try apply Rabs_pos; lra. }
  destruct (K Rad) as [_ Bound]. clear K Rad. eapply Rle_trans; [|exact Bound]. clear Bound. rewrite Scale, Margin.
  pose proof (Rabs_pos (real_of (ah * bl))). pose proof (Rabs_pos (real_of (al * bh))).
  pose proof (Rabs_pos (real_of e)). pose proof (Rabs_pos (real_of t)). pose proof (Rabs_pos (real_of cl)).
  pose proof (Rmult_le_pos _ _ (Rabs_pos (real_of ah)) Br). pose proof (Rmult_le_pos _ _ (Rabs_pos (real_of al)) Br).
  pose proof (Rmult_le_pos _ _ (Rabs_pos (real_of bh)) Ar). pose proof (Rmult_le_pos _ _ (Rabs_pos (real_of bl)) Ar).
  pose proof (Rmult_le_pos _ _ Br Ar). pose proof (Rmult_le_pos _ _ (Rabs_pos (real_of al)) (Rabs_pos (real_of bl))).
  apply Rabs_le. lra.
Qed.

(** * The same in plain doubles, which is five times as fast *)

(** More than the error of a b + c, which was computed as p and then s. It leaves room for one more rounding. *)
Definition fma_slack (p s : double) : double := ((abs p + abs s) * 0x1p-50 + 0x1p-900)%float.

Lemma fma_slack_spec a b c (p := (a * b)%float) (s := (p + c)%float) (slack := real_of (fma_slack p s)) :
  fin (fma_slack p s) ->
  0 <= slack /\ Rabs (real_of a * real_of b + real_of c - real_of s) + u * (Rabs (real_of s) + slack) + eta <= slack.
Proof.
  subst slack. unfold fma_slack. intros F. destruct eta_small as [Eta Tiny].
  assert (Scale : real_of 0x1p-50 = 8 * u) by (literal; lra).
  match type of F with fin ?r => eassert (K : at_least r _) end.
  { repeat first [ simple apply at_least_sum | simple apply at_least_mul
                 | simple apply at_least_abs | simple apply at_least_self ]; lra. }
  destruct (K F) as [Positive Bound]. split; [easy|]. rewrite Scale in Bound. clear K Scale.
  apply add_back, proj1, mul_back, proj1, add_back in F as (P%abs_back & S%abs_back & _).
  apply mul_back in P as (_ & _ & P%rnd_facts). apply add_back in S as (_ & _ & S%rnd_facts). fold p in P. fold s in S.
  set (slack := real_of (_ + 0x1p-900)%float) in *. clearbody slack.
  pose proof (Rabs_pos (real_of p)). pose proof (Rabs_pos (real_of s)). unfold Rabs at 1. destruct Rcase_abs; lra.
Qed.

(** The radius of a b + c, where b is exact and the others have the radii [ar] and [cr]. *)
Definition rough_radius (ar b cr slack : double) : double :=
  ((cr + abs b * ar + slack + 0x1p-900) * 0x1.00000004p0)%float.

Register Inline fma_slack.
Register Inline rough_radius.

Lemma rough_holds a ar b c cr x z (p := (a * b)%float) (s := (p + c)%float) :
  holds (Pair a 0 ar) x -> holds (Pair c 0 cr) z ->
  holds (Pair s 0 (rough_radius ar b cr (fma_slack p s))) (x * real_of b + z).
Proof.
  unfold rough_radius. intros A C S _ Rad. pose proof (fma_slack_spec a b c) as Slack. cbv zeta in Slack.
  fold p s in Slack.
  set (slack := fma_slack p s) in *. clearbody slack.
  assert (Fin : fin slack /\ fin a /\ fin ar /\ fin c /\ fin cr) by (clear - S Rad; subst s p; unround; tauto).
  destruct Fin as ([Positive Error]%Slack & Fa & Far & Fc & Fcr). clear Slack S.
  specialize (A Fa fin_0 Far). specialize (C Fc fin_0 Fcr). rewrite real_0, Rplus_0_r in *.
  assert (Ar : 0 <= real_of ar) by eauto using Rle_trans, Rabs_pos.
  assert (Cr : 0 <= real_of cr) by eauto using Rle_trans, Rabs_pos.
  destruct eta_small as [Eta Tiny]. assert (Margin : real_of 0x1.00000004p0 = 1 + / 1073741824) by (literal; lra).
  match type of Rad with fin ?r => eassert (K : at_least r _) end.
  { repeat first [ simple apply at_least_sum | simple apply at_least_mul
                 | simple apply at_least_abs | simple apply at_least_self ]; lra. }
  destruct (K Rad) as [_ Bound]. clear K Rad. eapply Rle_trans; [|exact Bound]. clear Bound. rewrite Margin.
  assert (Spread : Rabs (real_of b * (x - real_of a)) <= Rabs (real_of b) * real_of ar).
  { rewrite Rabs_mult. apply Rmult_le_compat_l; [apply Rabs_pos|easy]. }
  pose proof (Rabs_pos (real_of s)).
  assert (E : Rabs (real_of a * real_of b + real_of c - real_of s) <= real_of slack) by lra.
  clear Error A. apply Rabs_le_inv in Spread, C, E. apply Rabs_le. lra.
Qed.

(** * Bounds *)

Definition upper (p : pair) := let (h, l, r) := p in up (up (h + l) + r).
Definition lower (p : pair) := (- upper (pair_neg p))%float.
Definition magnitude (p : pair) := let (h, l, r) := p in up (up (abs (h + l)) + r).
Definition mignitude (p : pair) := let (h, l, r) := p in down (down (abs (h + l)) + - r).

Lemma upper_above p x : holds p x -> above (upper p) x.
Proof.
  destruct p as [h l r]. intros H F.
  pose proof (above_add _ _ _ _ (up_above _ _ (rounds_add h l)) (above_self r) F).
  apply up_back, proj1, add_back in F as ([(A & B & _)%add_back _]%up_back & C & _).
  pose proof (Rabs_le_inv _ _ (H A B C)). simpl. lra.
Qed.

Lemma lower_below p x : holds p x -> below (lower p) x.
Proof. unfold lower. intros H%pair_neg_holds%upper_above F%opp_back%H. rewrite real_opp. lra. Qed.

Lemma rounds_abs x v : rounds x v -> rounds (abs x) (Rabs v).
Proof. intros H F%abs_back%H. rewrite real_abs, F. symmetry. apply round_NE_abs. auto with typeclass_instances. Qed.

Lemma magnitude_above p x : holds p x -> above (magnitude p) (Rabs x).
Proof.
  destruct p as [h l r]. intros H F.
  pose proof (above_add _ _ _ _ (up_above _ _ (rounds_abs _ _ (rounds_add h l))) (above_self r) F).
  apply up_back, proj1, add_back in F as ([(A & B & _)%abs_back%add_back _]%up_back & C & _).
  pose proof (H A B C). pose proof (Rabs_triang_inv x (real_of h + real_of l)). simpl. lra.
Qed.

Lemma mignitude_below p x : holds p x -> below (mignitude p) (Rabs x).
Proof.
  destruct p as [h l r]. intros H F.
  pose proof (below_add _ _ _ _ (down_below _ _ (rounds_abs _ _ (rounds_add h l))) (below_self (- r)) F) as K.
  apply down_back, proj1, add_back in F as ([(A & B & _)%abs_back%add_back _]%down_back & C%opp_back & _).
  specialize (H A B C). rewrite Rabs_minus_sym in H. rewrite real_opp in K.
  pose proof (Rabs_triang_inv (real_of h + real_of l) x). simpl. lra.
Qed.

Definition positive_double (x : double) : bool := (is_fin x && (0 <? x)%float)%bool.

Lemma positive_double_spec x : positive_double x = true -> fin x /\ 0 < real_of x.
Proof.
  intros [F%is_fin_spec H]%andb_prop. rewrite ltb_real, real_0 in H by easy. revert H. now case Rlt_bool_spec.
Qed.

(** * Division: guess a quotient q, and then |x/y - q| = |x - q y| / |y| *)

Definition centre (p : pair) : double := let (h, l, _) := p in (h + l)%float.

Definition pair_div (a b : pair) : pair :=
  let h := (centre a / centre b)%float in
  let rest := pair_fma (Pair (- h) 0 0) b a in
  let l := (centre rest / centre b)%float in
  let least := mignitude b in
  if positive_double least then Pair h l (up (magnitude (pair_fma (Pair (- l) 0 0) b rest) / least)) else anything.

Theorem pair_div_holds a b x y : holds a x -> holds b y -> holds (pair_div a b) (x / y).
Proof.
  intros A B. unfold pair_div. cbv zeta. set (h := (centre a / _)%float).
  pose proof (pair_fma_holds _ _ _ _ _ _ (point_holds (- h)) B A) as Rest.
    set (l := (centre (pair_fma _ _ _) / _)%float).
  pose proof (magnitude_above _ _ (pair_fma_holds _ _ _ _ _ _ (point_holds (- l)) B Rest)) as Top. clear Rest.
  set (top := magnitude _) in *. clearbody top l. clearbody h. rewrite !real_opp in Top.
  destruct positive_double eqn:P; [|apply anything_holds]. apply positive_double_spec in P as [F P].
  pose proof (mignitude_below _ _ B F) as Least. intros _ _ G.
  destruct (up_back _ G) as [D _]. destruct (div_back _ _ D F) as (T%Top & _ & E).
  eapply Rle_trans; [|exact (up_above _ _ (fun _ => E) G)].
  assert (N : y <> 0) by (intros ->; rewrite Rabs_R0 in Least; lra).
  replace (x / y - _) with ((- real_of l * y + (- real_of h * y + x)) * / y) by now field.
  rewrite Rabs_mult, Rabs_inv. apply Rmult_le_compat; auto using Rabs_pos, Rinv_le.
  apply Rlt_le, Rinv_0_lt_compat. lra.
Qed.

(** * Square root: guess q > 0, and then |sqrt x - q| <= |x - q q| / q *)

Definition pair_sqrt (a : pair) : option pair :=
  let h := PrimFloat.sqrt (centre a) in
  let l := (centre (pair_fma (Pair (- h) 0 0) (Pair h 0 0) a) / (h + h))%float in
  let q := Pair h l 0 in
  if positive_double (lower q) then Some (Pair h l (up (magnitude (pair_fma (pair_neg q) q a) / lower q))) else None.

Theorem pair_sqrt_holds a p x : holds a x -> pair_sqrt a = Some p -> holds p (R_sqrt.sqrt x).
Proof.
  intros A. unfold pair_sqrt. cbv zeta. set (l := (centre (pair_fma _ _ _) / _)%float). clearbody l.
  generalize (PrimFloat.sqrt (centre a)). intros h. set (q := real_of h + real_of l).
  assert (Q : holds (Pair h l 0) q) by (intros _ _ _; rewrite real_0; apply Rabs_le; unfold q; lra).
  generalize (magnitude_above _ _ (pair_fma_holds _ _ _ _ _ _ (pair_neg_holds _ _ Q) Q A)) (lower_below _ _ Q).
  generalize (magnitude (pair_fma (pair_neg (Pair h l 0)) (Pair h l 0) a)) (lower (Pair h l 0)).
    intros top least Top Least.
  destruct positive_double eqn:P; [|easy]. apply positive_double_spec in P as [F P]. intros [= <-] _ _ G. fold q.
  destruct (up_back _ G) as [D _]. destruct (div_back _ _ D F) as (T%Top & _ & E). specialize (Least F).
  eapply Rle_trans; [|exact (up_above _ _ (fun _ => E) G)].
  apply (Rmult_le_reg_r (real_of least)); [easy|]. unfold Rdiv. rewrite Rmult_assoc, Rinv_l, Rmult_1_r by lra.
  apply Rabs_le_inv in T. pose proof (sqrt_pos x).
  assert (K : x <= 0 /\ R_sqrt.sqrt x = 0 \/ R_sqrt.sqrt x * R_sqrt.sqrt x = x).
  { destruct (Rle_dec x 0); [left; now rewrite sqrt_neg_0|right; apply sqrt_sqrt; lra]. }
  unfold Rabs. destruct Rcase_abs, K as [[? Z]|K]; rewrite ?Z in *; nra.
Qed.
