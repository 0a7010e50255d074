(** What is known of one element, and a rule for each operator that holds for every member. *)

From Coq Require Import Reals Lra Lia List Bool Floats.
From Flocq Require Import Core.
From Coquelicot Require RInt.
From Interval Require Xreal.
From NNBounds Require Import Spec Lifting Double Rounding Series Intervals Numbers Functions Arithmetic.
From NNBounds Require Import Family Outcomes Pinned Ends Slack.
Import ListNotations.
Local Open Scope R_scope.

(** * Exact operators *)

Definition increases (op : operator) : Prop := forall a b x ya yb,
  a <= x <= b -> on_reals op [a] = Some ya -> on_reals op [b] = Some yb ->
  exists y, on_reals op [x] = Some y /\ ya <= y <= yb.

Lemma total_increases op g :
  (forall x, on_reals op [x] = Some (g x)) -> (forall x y, x <= y -> g x <= g y) -> increases op.
Proof. intros E M a b x ya yb [A B]. rewrite !E. intros [= <-] [= <-]. eauto 6. Qed.

Lemma sigmoid_monotone x y : x <= y -> 1 / (1 + exp (- x)) <= 1 / (1 + exp (- y)).
Proof.
  intros H%Ropp_le_contravar%exp_monotone. pose proof (exp_pos (- y)). unfold Rdiv. rewrite !Rmult_1_l.
  apply Rinv_le_contravar; lra.
Qed.

Lemma erf_monotone x y : x <= y -> erf x <= erf y.
Proof.
  intros H. unfold erf. fold gauss. rewrite <- (RInt.RInt_Chasles (V := Hierarchy.R_CompleteNormedModule) gauss 0 x y)
    by apply gauss_integrable.
  apply Rmult_le_compat_l; [apply Rle_mult_inv_pos; [lra|apply sqrt_lt_R0, PI_RGT_0]|].
  change (Hierarchy.plus ?a ?b) with (a + b). rewrite <- Rplus_0_r at 1. apply Rplus_le_compat_l.
  apply RInt.RInt_ge_0; [easy|apply gauss_integrable|]. intros. apply Rlt_le, exp_pos.
Qed.

Lemma increasing op : In op [Floor; Trunc; Sqrt; Exp; Log; Erf; Tanh; Sigmoid] -> increases op.
Proof.
  intros [<-|[<-|[<-|[<-|[<-|[<-|[<-|[<-|[]]]]]]]]]; try (eapply total_increases; [reflexivity|intros x y H; cbv beta]);
    auto using IZR_le, Zfloor_le, Ztrunc_le, exp_monotone, erf_monotone, sigmoid_monotone.
  - intros a b x ya yb H. simpl. do 3 case Rlt_bool_spec; try easy; try lra. intros ? ? ? [= <-] [= <-].
    eexists. split; [easy|]. split; now apply sqrt_le_1_alt.
  - intros a b x ya yb H. simpl. do 3 case Rlt_bool_spec; try easy; try lra. intros ? ? ? [= <-] [= <-].
    eexists. split; [easy|]. split; now apply Rcomplements.ln_le.
  - rewrite !tanh_sigmoid. pose proof (sigmoid_monotone (2 * x) (2 * y)). lra.
Qed.

Definition by_numbers (lv : level) (op : operator) (args : list ends) : option ends :=
  n <- on_numbers lv op (map as_number args) ;; of_number n.

Lemma around_refines answer x : around_it answer x -> refines between answer (Some x).
Proof. destruct answer; [now exists x|easy]. Qed.

Lemma by_numbers_refines lv op args xs :
  Forall2 between args xs -> refines between (by_numbers lv op args) (on_reals op xs).
Proof.
  intros H. assert (K : Forall2 encloses (map as_number args) xs)
    by (induction H; simpl; auto using as_number_encloses).
  apply (on_numbers_refines lv op) in K. unfold by_numbers. destruct on_numbers; [|easy].
  destruct K as (x & -> & K). now apply around_refines, of_number_around.
Qed.

Definition at_ends (op : operator) (i : ends) : option ends :=
  a <- by_numbers Fast op [Ends (low i) (low i)] ;; b <- by_numbers Fast op [Ends (high i) (high i)] ;;
  Some (Ends (low a) (high b)).

Lemma at_ends_refines op i x : increases op -> between i x -> refines between (at_ends op i) (on_reals op [x]).
Proof.
  intros M (A%between_point & B%between_point & X). unfold at_ends.
  eapply given_bind; [apply (by_numbers_refines _ _ _ [real_of (low i)]); auto|]. intros a (ya & Ea & La & _ & Ha).
  eapply given_bind; [apply (by_numbers_refines _ _ _ [real_of (high i)]); auto|]. intros b (yb & Eb & _ & Ub & Hb).
  destruct (M _ _ _ _ _ X Ea Eb) as (y & -> & Y). exists y. repeat split; auto; simpl; lra.
Qed.

Definition big := F.PtoP 64.

Definition power_ends (i j : ends) : option ends :=
  match as_integer (as_number j) with
  | Some (Zpos k) => of_number (Wide (I.power_int big (interval_of (as_number i)) (Zpos k)))
  | _ => by_numbers (Bits 64) Pow [i; j]
  end.

Lemma power_ends_refines i j x y : between i x -> between j y -> refines between (power_ends i j) (power x y).
Proof.
  intros X Y. assert (General : refines between (by_numbers (Bits 64) Pow [i; j]) (on_reals Pow [x; y]))
    by auto using by_numbers_refines.
  unfold power_ends. destruct as_integer as [[|k|k]|] eqn:E; try exact General. unfold power.
  rewrite (as_integer_spec _ _ _ (as_number_encloses _ _ Y) E), andb_false_r. apply around_refines, of_number_around.
  apply (I.power_int_correct big (Zpos k) _ (Xreal.Xreal x)), interval_of_inside, as_number_encloses, X.
Qed.

(** A truth value that is certainly true, certainly false, or neither. *)
Definition verdict (yes no : bool) : ends := if yes then Ends 1 1 else if no then Ends 0 0 else Ends 0 1.

Lemma verdict_between yes no (b : bool) :
  (yes = true -> b = true) -> (no = true -> b = false) -> between (verdict yes no) (if b then 1 else 0).
Proof.
  intros Y N. unfold verdict, between.
  destruct yes; [rewrite Y by easy|destruct no; [rewrite N by easy|destruct b]]; cbn [low high];
    rewrite ?real_0, ?real_1; repeat split; lra.
Qed.

Definition on_ends (op : operator) (args : list ends) : option ends :=
  match op, args with
  | (Sqrt2 | Sqrt2OverPi | GeluCubic | Sin | Cos), _ => by_numbers (Bits 64) op args
  | Copy, [i] => Some i
  | Neg, [i] => Some (opposite i)
  | Abs, [i] => Some (magnitudes i)
  | (Sqrt | Exp), [i] => j <- at_ends op i ;; Some (not_under 0 j)
  | (Floor | Trunc | Log | Erf | Tanh | Sigmoid), [i] => at_ends op i
  | Add, [i; j] => plus i j
  | Sub, [i; j] => plus i (opposite j)
  | Mul, [i; j] => times i j
  | Div, [i; j] => over i j
  | Pow, [i; j] => power_ends i j
  | Max, [i; j] => Some (higher_of i j)
  | Min, [i; j] => Some (lower_of i j)
  | Less, [i; j] => Some (verdict (high i <? low j)%float (negb (low i <? high j)%float))
  | Equal, [i; j] =>
      Some (verdict (is_point i (low j) && is_point j (low j)) ((high i <? low j)%float || (high j <? low i)%float))
  | Fma, [i; j; k] => p <- times i j ;; plus p k
  | Fits _ _, [i] => _ <- by_numbers (Bits 64) op [i] ;; Some i
  | _, _ => None
  end.

Lemma never_negative_spec op xs x : never_negative op xs -> on_reals op xs = Some x -> 0 <= x.
Proof.
  intros [->|[->|(-> & y & k & ->)]].
  - destruct xs as [|? []]; try easy. intros [= <-]. apply Rlt_le, exp_pos.
  - destruct xs as [|? []]; try easy. simpl. destruct Rlt_bool; [easy|]. intros [= <-]. apply sqrt_pos.
  - cbn [on_reals]. unfold power, integer_of. rewrite Zfloor_IZR, (Req_bool_true (IZR _)) by easy.
    destruct andb; [easy|]. intros [= <-]. assert (forall p, 0 <= y ^ Pos.to_nat p~0).
    { intros. rewrite Pos2Nat.inj_xO, pow_mult. apply pow_le. nra. }
    destruct k as [|p|p]; cbn [powerRZ]; [lra|easy|].
    destruct (H p) as [K| <-]; [now apply Rlt_le, Rinv_0_lt_compat|rewrite Rinv_0; lra].
Qed.

Lemma on_ends_refines op args xs : Forall2 between args xs -> refines between (on_ends op args) (on_reals op xs).
Proof.
  intros H. pose proof (by_numbers_refines (Bits 64) op _ _ H) as General.
  assert (Signed : forall i x, increases op -> never_negative op [x] -> between i x ->
                   refines between (j <- at_ends op i ;; Some (not_under 0 j)) (on_reals op [x])).
  { intros i x M N X. eapply given_bind; [exact (at_ends_refines _ _ _ M X)|]. intros j (y & E & Y).
    exists y. eauto using not_under_between, zero_below, never_negative_spec. }
  destruct op; try exact General;
    destruct H as [|i x ? ? X [|j y ? ? Y [|k z ? ? Z []]]]; cbv beta iota delta [on_ends];
    try match goal with |- refines _ None _ => exact I end;
    try (apply at_ends_refines; [apply increasing; simpl; tauto|easy]);
    try (apply Signed; [apply increasing; simpl; tauto|unfold never_negative; tauto|easy]);
    try solve [apply around_refines; unfold Rminus; auto using plus_around, times_around, opposite_between];
    try solve [apply refines_some;
      auto using opposite_between, magnitudes_between, higher_of_between, lower_of_between];
    clear Signed.
  - eapply given_weaken; [exact (over_around _ _ _ _ X Y)|]. intros k [N K].
    exists (x / y). simpl. now rewrite Req_bool_false.
  - now apply power_ends_refines.
  - destruct X as (A & B & X), Y as (C & D & Y). apply refines_some, verdict_between; compared; try easy; lra.
  - destruct X as (A & B & X), Y as (C & D & Y).
    apply refines_some, verdict_between; unfold is_point; compared; try easy; lra.
  - apply around_refines. step_by times_around. intros. now apply plus_around.
  - eapply given_bind; [exact General|]. intros _ (y & E & _). exists x. simpl in *. now destruct orb.
Qed.

(** * Rounding and the other freedoms *)

Definition lift_high (wide : bool) (x h : double) :=
  if (wide && (h <? x)%float)%bool then add_up x (add_up x (- h)) else h.
Definition drop_low (wide : bool) (x l : double) :=
  if (wide && (x <? l)%float)%bool then add_down x (add_down x (- l)) else l.

Definition in_format (f : format) (i : ends) : bool :=
  match largest_of f with Point l => negb (l <? size_of i)%float | _ => false end.

Lemma largest_encloses f : encloses (largest_of f) (largest f).
Proof. unfold largest. destruct f; (split; [easy|literal; lra]). Qed.
Lemma least_encloses f : encloses (least_of f) (two_to (Spec.emin f)).
Proof. destruct f; (split; [easy|literal; lra]). Qed.
Global Hint Resolve largest_encloses least_encloses : enclose.

Lemma in_format_spec f i x : between i x -> in_format f i = true -> Rabs x <= largest f.
Proof.
  intros [F H]%size_of_above. unfold in_format. generalize (largest_encloses f). destruct largest_of; try easy.
  intros [L ->]. compared; [easy|lra].
Qed.

Section Rules.
  Variable P : profile.

  (** A result is within d(x) = |nearest x − x| of x, and both x + d(x) and x − d(x) increase with x. *)
  Definition round_ends (f : format) (i : ends) : option ends :=
    r <- from_to (round_double f (low i)) (round_double f (high i)) ;;
    if (fits f (low r) && fits f (high r))%bool then
      j <- from_to (drop_low (wider P) (low i) (low r)) (lift_high (wider P) (high i) (high r)) ;;
      Some (if (flush P && (low i <? normal_of f)%float && (- normal_of f <? high i)%float)%bool
            then join j (Ends 0 0) else j)
    else None.

  Lemma from_to_some a b : given (from_to a b) (fun i => i = Ends a b /\ fin a /\ fin b).
  Proof. unfold from_to. destruct (is_fin a) eqn:A, (is_fin b) eqn:B; try easy. simpl. now rewrite <- !is_fin_spec. Qed.

  Lemma round_ends_spec f i x :
    between i x -> given (round_ends f i) (fun j =>
      in_range f (nearest f x) = true /\ always (roundings P f x) (between j)).
  Proof.
    destruct i as [a b]. intros (A & B & X). unfold round_ends. cbn [low high] in *.
    generalize (round_double_back f a) (round_double_back f b). generalize (round_double f a) (round_double f b).
    intros l h El Eh. step_by from_to_some. intros ? (-> & L & H). cbn [low high].
    destruct (El L) as [_ Ea], (Eh H) as [_ Eb]. clear El Eh.
    destruct (fits f l && _)%bool eqn:Fit; [|easy]. step_by from_to_some. intros ? (-> & L' & H').
    assert (N : real_of l <= nearest f x <= real_of h) by (rewrite Ea, Eb; split; now apply nearest_le).
    assert (Safe : in_range f (nearest f x) = true).
    { revert Fit. rewrite !fits_spec by easy. unfold in_range.
      do 2 (case Rlt_bool_spec; [intros ?%Rabs_lt_inv|now rewrite ?andb_false_r]).
      intros _. apply Rlt_bool_true, Rabs_lt. lra. }
    set (j := Ends _ _). assert (Kept :
      forall y, y = nearest f x \/ wider P = true /\ Rabs (y - x) <= Rabs (nearest f x - x) -> between j y).
    { intros y Y. pose proof (nearest_is_nearest f x (real_of a)) as Na.
      pose proof (nearest_is_nearest f x (real_of b)) as Nb.
      rewrite <- Ea in Na. rewrite <- Eb in Nb. split; [easy|split; [easy|]]. cbn [j low high]. clear j Fit Safe.
      assert (Y' : y = nearest f x \/ wider P = true /\ (real_of l <= y \/ 2 * x - real_of l <= y) /\
        (y <= real_of h \/ y <= 2 * x - real_of h)).
      { destruct Y as [Y|[W Y]]; [now left|right]. split; [easy|].
        split; [apply (Rle_trans _ _ _ Y) in Na as K|apply (Rle_trans _ _ _ Y) in Nb as K]; clear - K;
          revert K; unfold Rabs; do 2 destruct Rcase_abs; lra. }
      clear Y Na Nb. split; [revert L'; unfold drop_low|revert H'; unfold lift_high];
        (destruct (wider P); cbn [andb]; [compared|destruct Y' as [->|[[=] _]]; lra]); try lra.
      - intros (_ & (_ & _ & K)%add_down_back & K')%add_down_back. rewrite real_opp in K. lra.
      - intros (_ & (_ & _ & K)%add_up_back & K')%add_up_back. rewrite real_opp in K. lra. }
    split; [easy|]. intros [y|] Y; [|simpl in Y; congruence]. exists y. split; [easy|].
    pose proof (between_point _ fin_0) as Zero. rewrite real_0 in Zero.
    destruct Y as [[Y _]|[Y|[[-> Small%Rabs_lt_inv] ->]]].
    1, 2: destruct (flush P && _ && _)%bool; [eapply proj1, join_between|]; eauto.
    destruct (normal_encloses f) as [F E]. compared; try lra. eapply proj2, join_between; eauto.
  Qed.

  Lemma round_ends_bounds f i x : between i x -> bounds between (round_ends f i) (roundings P f x).
  Proof. intros H. eapply given_weaken; [exact (round_ends_spec f _ _ H)|now intros j []]. Qed.

  Definition is_sensible (a : allowance) : bool :=
    forallb (fun '(least, x) => is_fin x && negb (x <? least)%float) [(0.5, ulps a);
      (0, units a); (0, normals a)]%float.

  Definition allowance_numbers (f : format) (a : allowance) : option (number * number) :=
    let u := Point (roundoff_of f) in
    let scaled x n := mul Fast (Point x) n in
    if is_sensible a then
      Some (scaled (ulps a) (mul Fast two u),
            add Fast (add Fast (add Fast (scaled (ulps a) (least_of f)) (scaled (units a) u))
                               (scaled (normals a) (Point (normal_of f)))) (Point (underflow_of P f)))
    else None.

  Lemma allowance_numbers_spec f a :
    given (allowance_numbers f a) (fun '(r, s) =>
      sensible a /\ encloses r (relative_of f a) /\ encloses s (absolute_of P f a)).
  Proof.
    unfold allowance_numbers. cbv zeta. destruct is_sensible eqn:E; [|easy].
    unfold is_sensible in E. cbn [forallb] in E.
    rewrite !andb_true_iff, !is_fin_spec in E. destruct E as ([A A'] & [B B'] & [C C'] & _).
    split; [|unfold relative_of, absolute_of; auto 8 with enclose].
    assert (real_of 0.5 = / 2) by (literal; lra). revert A' B' C'. unfold sensible. compared; try easy. lra.
  Qed.

  (** y − r |y| and y + r |y| increase with y, if r is under 1. *)
  Definition widened (r s : number) (i : ends) : option ends :=
    let error x := add Fast (mul Fast r (absolute Fast (Point x))) s in
    if surely_less Fast r one
    then from_to (floor_of (sub Fast (Point (low i)) (error (low i))))
      (ceiling_of (add Fast (Point (high i)) (error (high i))))
    else None.

  Lemma widened_spec r s relative absolute i x :
    encloses r relative -> encloses s absolute -> 0 <= relative -> between i x ->
    given (widened r s i) (fun j => forall y, near relative absolute x y -> between j y).
  Proof.
    intros R S Positive (A & B & X). destruct widened as [j|] eqn:E; [|easy]. intros y Y%Rabs_le_inv.
    revert E. apply (given_some (fun j => between j y)). unfold widened. cbv zeta. destruct surely_less eqn:L; [|easy].
    pose proof (surely_less_spec _ _ _ _ _ L R one_encloses).
    apply from_to_around; [eapply floor_of_below|eapply ceiling_of_above]; try solve [eauto 8 with enclose];
      revert Y; unfold Rabs; do 2 destruct Rcase_abs; nra.
  Qed.

  Definition keeps_sign (op : operator) (args : list ends) : bool :=
    match op, args with
    | (Exp | Sqrt), _ => true
    | Pow, [_; j] => match as_integer (as_number j) with Some k => Z.even k | None => false end
    | _, _ => false
    end.

  Lemma keeps_sign_spec op args xs : Forall2 between args xs -> keeps_sign op args = true -> never_negative op xs.
  Proof.
    unfold never_negative. destruct op; try discriminate 2; auto. intros [|i x ? ? X [|j y ? ? Y []]]; try easy.
    cbn [keeps_sign]. destruct as_integer eqn:E; [|easy]. intros [k ->]%Z.even_spec.
    rewrite (integer_of_spec _ _ (as_integer_spec _ _ _ (as_number_encloses _ _ Y) E)). eauto 6.
  Qed.

  Definition is_division (op : operator) := match op with Div => true | _ => false end.

  Definition computed_ends (f : format) (op : operator) (args : list ends) (exact : ends) : option ends :=
    match allowed P op, (is_division op && reciprocal P)%bool, args with
    | None, false, _ => round_ends f exact
    | None, true, [i; j] =>
        direct <- round_ends f exact ;;
        r <- over (Ends 1 1) j ;; r <- round_ends f r ;; p <- times i r ;; p <- round_ends f p ;; Some (join direct p)
    | Some a, false, _ =>
        rs <- allowance_numbers f a ;; j <- widened (fst rs) (snd rs) exact ;;
        if (in_format f j && in_format f exact)%bool then Some (if keeps_sign op args then not_under 0 j else j)
        else None
    | _, _, _ => None
    end.

  Definition computed f op xs x :=
    either (roundings P f x) (either (approximations P f op xs x) (by_reciprocal P f op xs)).

  Lemma no_approximations f op xs x Q : allowed P op = None -> always (approximations P f op xs x) Q.
  Proof. intros E o (a & y & K & _). congruence. Qed.
  Lemma no_reciprocal f op xs Q : (is_division op && reciprocal P)%bool = false -> always (by_reciprocal P f op xs) Q.
  Proof. intros E o (K & -> & _). now rewrite K in E. Qed.

  Lemma near_weaken r s r' s' x y : near r s x y -> r <= r' -> s <= s' -> near r' s' x y.
  Proof. unfold near. pose proof (Rabs_pos x). nra. Qed.

  Lemma computed_ends_bounds f op args xs exact x :
    Forall2 between args xs -> on_reals op xs = Some x -> between exact x ->
    bounds between (computed_ends f op args exact) (computed f op xs x).
  Proof.
    intros H E X. unfold computed_ends, computed, bounds.
    destruct (allowed P op) as [a|] eqn:Allowed, (is_division op && _)%bool eqn:Reciprocal; [easy| | |].
    - step_by allowance_numbers_spec. intros [r s] (Sensible & R & S). pose proof (roundoff_small f).
      destruct (allowance_covers P f a Sensible) as [Relative Absolute].
      eapply given_bind; [apply (widened_spec _ _ _ _ _ x R S); [lra|easy]|]. intros j J.
      destruct (in_format f j && _)%bool eqn:Fit; [|easy]. apply andb_prop in Fit as [Fit Fit'].
      assert (Good : forall y, near (relative_of f a) (absolute_of P f a) x y -> (never_negative op xs -> 0 <= y) ->
                     between (if keeps_sign op args then not_under 0 j else j) y).
      { intros y Y%J Sign. destruct keeps_sign eqn:K; eauto using not_under_between, zero_below, keeps_sign_spec. }
      repeat apply always_either; [| |now apply no_reciprocal].
      + eapply always_weaken; [apply roundings_safe, (in_format_spec _ _ _ X Fit')|].
        intros y [Sign _]%roundings_sign Y.
        eauto using near_weaken, never_negative_spec.
      + intros o (y & Y & Sign & [->|[Large _]])%(approximations_near _ _ _ _ _ _ _ Allowed Sensible); [eauto|].
        pose proof (in_format_spec _ _ _ (J _ Y) Fit). lra.
    - destruct H as [|i v ? ? V [|j w ? ? W []]]; try easy. step_by round_ends_bounds. intros direct Direct.
      pose proof (between_point _ fin_1) as One. rewrite real_1 in One.
      eapply given_bind; [exact (over_around _ _ _ _ One W)|]. intros r [_ R].
      assert (Inverse : bounds between (r <- round_ends f r ;; p <- times i r ;; round_ends f p)
                                       (r <~ roundings P f (1 / w) ;; roundings P f (v * r))).
      { eapply bounds_bind; [now apply round_ends_bounds|]. intros. step_by times_around.
        intros. now apply round_ends_bounds. }
      destruct (round_ends f r) as [r'|]; [|easy]. destruct times as [p|]; [|easy].
      destruct (round_ends f p) as [p'|]; [|easy].
      destruct (Direct _ (roundings_has P f x)) as (y & _ & Y).
      assert (exists z, between p' z) as [z Z].
      { edestruct Inverse as (z & _ & Z); [|eauto]. apply then_has; [|intros]; apply roundings_has. }
      repeat apply always_either; [|now apply no_approximations|].
      + eapply always_weaken; [exact Direct|]. intros. eapply proj1, join_between; eauto.
      + intros o (_ & _ & ? & ? & [= <- <-] & (q & -> & Q)%Inverse). exists q.
        split; [easy|]. eapply proj2, join_between; eauto.
    - eapply given_weaken; [exact (round_ends_bounds f _ _ X)|]. intros j J.
      repeat apply always_either; auto using no_approximations, no_reciprocal.
  Qed.
End Rules.

Definition clamp_ends (f : format) (i : ends) : option ends :=
  least <- of_number (least_of f) ;; most <- of_number (largest_of f) ;;
  let size := lower_of (higher_of (magnitudes i) least) most in
  if is_point i 0 then Some i else if is_positive i then Some size
  else if is_positive (opposite i) then Some (opposite size) else None.

Lemma clamp_ends_around f i x : between i x -> around_it (clamp_ends f i) (clamp f x).
Proof.
  intros X. unfold clamp_ends, clamp. cbv zeta.
  eapply given_bind; [apply of_number_around, least_encloses|]. intros least L.
  eapply given_bind; [apply of_number_around, largest_encloses|]. intros most M.
  pose proof (lower_of_between _ _ _ _ (higher_of_between _ _ _ _ (magnitudes_between _ _ X) L) M) as Size.
  destruct is_point eqn:Z;
    [|destruct is_positive eqn:Positive; [|destruct (is_positive (opposite i)) eqn:Negative; [|easy]]].
  - apply (is_point_spec _ _ _ X fin_0) in Z. rewrite real_0 in Z. subst. now rewrite Req_bool_true.
  - apply (is_positive_spec _ _ X) in Positive. now rewrite Req_bool_false, Rlt_bool_false by lra.
  - apply (is_positive_spec _ _ (opposite_between _ _ X)) in Negative. rewrite Req_bool_false, Rlt_bool_true by lra.
    now apply opposite_between.
Qed.
