(** A cell is what is known of one element: its ends and whether it is an integer, or that it is a mask. *)

From Coq Require Import Reals Lra Lia List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Numbers Functions Arithmetic Family Outcomes Pinned Ends Slack Spans.
Import ListNotations.
Local Open Scope R_scope.

Record span := Span { ends_of : ends; integral : bool }.
Notation cell := (extended span).

Definition is_integer (x : R) := exists k, x = IZR k.
Definition spans (s : span) (x : R) := between (ends_of s) x /\ (integral s = true -> is_integer x).

Inductive covers : cell -> value -> Prop :=
| covers_finite s x : spans s x -> covers (Finite s) (Finite x)
| covers_infinite s : covers (Infinite s) (Infinite s).

Definition plain (i : ends) : cell := Finite (Span i false).

Lemma plain_covers i x : between i x -> covers (plain i) (Finite x).
Proof. now constructor. Qed.

Lemma spans_ends ss xs : Forall2 spans ss xs -> Forall2 between (map ends_of ss) xs.
Proof. induction 1 as [|? ? ? ? []]; simpl; auto. Qed.

Lemma finite_covers cs vs :
  Forall2 covers cs vs ->
  match traverse finite cs, traverse finite vs with
  | Some a, Some b => Forall2 spans a b | None, None => True | _, _ => False
  end.
Proof.
  induction 1 as [|? ? cs vs []]; simpl; try easy.
  destruct (traverse finite cs), (traverse finite vs); try easy. now constructor.
Qed.

(** The ends of all the finite cells, if there are any. *)
Fixpoint hull (cs : list cell) : option ends :=
  match cs with
  | [] => None
  | Infinite _ :: cs => hull cs
  | Finite s :: cs => Some match hull cs with Some h => join (ends_of s) h | None => ends_of s end
  end.

Lemma hull_spec cs vs :
  Forall2 covers cs vs ->
  match hull cs with
  | Some h => (exists x, between h x) /\ forall x, In (Finite x) vs -> between h x
  | None => forall x, ~ In (Finite x) vs
  end.
Proof.
  induction 1 as [|? ? cs vs [s x [X _]|s] _ Rest]; cbn [hull]; [easy| |]; destruct (hull cs) as [h|].
  - destruct Rest as [[other Y] Rest]. destruct (join_between _ _ _ _ X Y). split; [eauto|].
    intros z [[= <-]|Z%Rest]; [easy|]. now destruct (join_between _ _ _ _ X Z).
  - split; [eauto|]. now intros z [[= <-]|Z%Rest].
  - split; [easy|]. intros z [[=]|Z]. now apply Rest.
  - now intros z [[=]|Z%Rest].
Qed.

(** * Integers *)

Definition single_integer (s : span) : option Z :=
  let i := ends_of s in if is_point i (low i) then as_integer (Point (low i)) else None.

Lemma single_integer_spec s x : spans s x -> given (single_integer s) (fun k => integer_of x = Some k).
Proof.
  intros [X _]. unfold single_integer. cbv zeta. destruct is_point eqn:E; [|easy].
  destruct as_integer eqn:K; [|easy]. revert K. apply as_integer_spec. split; [apply X|].
  revert E. apply is_point_spec; apply X.
Qed.

Definition surely_integer (s : span) : bool := if integral s then true else if single_integer s then true else false.

Lemma surely_integer_spec s x : spans s x -> surely_integer s = true -> is_integer x.
Proof.
  intros X. unfold surely_integer. destruct (integral s) eqn:E; [intros _; now apply X|].
  apply single_integer_spec in X. destruct single_integer as [k|]; [|easy]. exists k. now apply integer_of_spec.
Qed.

Definition gives_integer (op : operator) (args : list span) : bool :=
  match op with
  | Floor | Trunc | Less | Equal => true
  | Copy | Neg | Abs | Add | Sub | Mul | Fma | Max | Min | Fits _ _ => forallb surely_integer args
  | _ => false
  end.

Lemma gives_integer_spec op ss xs x :
  Forall2 spans ss xs -> on_reals op xs = Some x -> gives_integer op ss = true -> is_integer x.
Proof.
  intros H. assert (All : forallb surely_integer ss = true -> Forall is_integer xs).
  { induction H; [easy|]. intros [A B]%andb_prop. eauto using surely_integer_spec. }
  clear H. unfold is_integer in *.
  destruct op; try discriminate 2; destruct xs as [|a [|b [|c []]]]; try discriminate 1; cbn [on_reals gives_integer];
    try (destruct orb; [easy|]); intros [= <-]; try solve [eauto|destruct Rlt_bool; eauto|destruct Req_bool; eauto];
    intros K%All; repeat (apply Forall_cons_iff in K as [[? ->] K]); unfold Rmax, Rmin; try destruct Rle_dec;
    rewrite <- ?opp_IZR, <- ?abs_IZR, <- ?mult_IZR, <- ?plus_IZR, <- ?minus_IZR; eauto.
Qed.

(** * Operators *)

Definition load_cell (x : double) : option cell :=
  n <- load_number x ;; Some match n with Finite _ => plain (Ends x x) | Infinite s => Infinite s end.

Lemma load_cell_refines x : refines covers (load_cell x) (value_of x).
Proof.
  unfold load_cell. generalize (load_number_refines x). unfold load_number. destruct is_fin eqn:F.
  - apply is_fin_spec in F. intros _. rewrite value_of_finite by easy.
    now apply refines_some, plain_covers, between_point.
  - destruct Prim2SF; try easy. intros (v & -> & K). inversion K. apply refines_some. constructor.
Qed.

Definition zero_span := Span (Ends 0 0) false.
Definition one_span := Span (Ends 1 1) false.

Lemma on_masks_covers op cs vs :
  Forall2 covers cs vs -> refines covers (on_masks zero_span one_span op cs) (on_masks 0 1 op vs).
Proof.
  assert (spans zero_span 0) by (rewrite <- real_0; split; [now apply between_point|easy]).
  assert (spans one_span 1) by (rewrite <- real_1; split; [now apply between_point|easy]).
  intros [|? ? ? ? [? ? ?|[]] [|? ? ? ? [? ? ?|[]] []]]; destruct op; try exact I; apply refines_some; now constructor.
Qed.

Definition stored_mask (f : format) (i : ends) : option cell :=
  if is_point i (low i) then match convert (Stored f) (low i) with Some (Infinite s) =>
    Some (Infinite s) | _ => None end
  else None.

Section Rules.
  Variable P : profile.

  Definition finished_cell (r : rounding) (op : operator) (args : list span) (exact : ends) : option cell :=
    match r with
    | Exact => Some (Finite (Span exact (gives_integer op args)))
    | Nearest f => i <- computed_ends P f op (map ends_of args) exact ;; Some (plain i)
    | Stored f => match round_ends P f exact with Some i => Some (plain i) | None => stored_mask f exact end
    | Clamped f => i <- (i <- clamp_ends f exact ;; round_ends P f i) ;; Some (plain i)
    end.

  Lemma as_value_bounds a m : bounds between a m -> bounds covers (i <- a ;; Some (plain i)) (as_value m).
  Proof. intros H. apply (bounds_bind _ _ _ _ _ _ H). intros. now apply always_only, plain_covers. Qed.

  Lemma finished_cell_bounds r op ss xs exact x :
    Forall2 spans ss xs -> on_reals op xs = Some x -> between exact x ->
    bounds covers (finished_cell r op ss exact) (finished P r op xs x).
  Proof.
    intros H E X. destruct r as [|f|f|f]; unfold finished_cell, finished.
    - apply always_only. constructor. split; [easy|]. now apply (gives_integer_spec _ _ xs).
    - apply as_value_bounds, computed_ends_bounds; auto using spans_ends.
    - pose proof (round_ends_spec P f _ _ X) as K. destruct round_ends as [i|].
      + destruct K as [-> K]. exact (as_value_bounds (Some i) _ K).
      + unfold stored_mask. destruct is_point eqn:Point; [|easy].
        apply (is_point_spec _ _ _ X (proj1 X)) in Point as ->.
        generalize (convert_refines (Stored f) _ (proj1 X)). destruct convert as [[|s]|]; try easy.
        unfold rounded. intros (v & [= <-] & C). destruct in_range; inversion C. apply always_only. constructor.
    - apply as_value_bounds. step_by clamp_ends_around. intros. now apply round_ends_bounds.
  Qed.

  Definition result_cell (r : rounding) (op : operator) (args : list cell) : option cell :=
    match traverse finite args, op with
    | Some ss, _ => exact <- on_ends (unmasked op) (map ends_of ss) ;; finished_cell r (unmasked op) ss exact
    | None, Masked op => on_masks zero_span one_span op args
    | None, _ => None
    end.

  Theorem result_cell_bounds r op cs vs :
    Forall2 covers cs vs -> bounds covers (result_cell r op cs) (results P r op vs).
  Proof.
    intros H. unfold result_cell, results. pose proof (finite_covers _ _ H) as K.
    destruct (traverse finite cs) as [ss|], (traverse finite vs) as [xs|] eqn:E; try easy.
    - eapply given_bind; [apply on_ends_refines, spans_ends, K|]. intros exact (x & X & B). rewrite X.
      eapply given_weaken; [exact (finished_cell_bounds r _ _ _ _ _ K X B)|]. intros. now apply always_after.
    - destruct op; try easy. apply bounds_only. cbn [compute pinned reals_with extend].
      rewrite E. now apply on_masks_covers.
  Qed.

  (** For the steps that all members take as the pinned run does. *)
  Definition cells : arithmetic cell :=
    {| load := load_cell; compute := result_cell; integer c := s <- finite c ;; single_integer s |}.

  Lemma cells_approximate : approximates covers cells pinned.
  Proof.
    split; [apply load_cell_refines| |].
    - intros r op cs vs H. eapply given_weaken; [exact (result_cell_bounds r op _ _ H)|].
      intros c K. apply K, results_has.
    - intros ? ? [s x H|]; [|easy]. eapply given_weaken; [exact (single_integer_spec _ _ H)|]. intros k. now exists k.
  Qed.

  (** * Sums *)

  Definition least_sum (terms : list ends) := fold_right (fun i s => down (low i + s)) 0%float terms.
  Definition greatest_sum (terms : list ends) := fold_right (fun i s => up (high i + s)) 0%float terms.
  Definition greatest_mass (terms : list ends) := fold_right (fun i s => up (size_of i + s)) 0%float terms.
  Definition count {A} (terms : list A) := fold_right (fun _ n => up (1 + n)) 0%float terms.

  Lemma sums_of_ends terms xs :
    Forall2 between terms xs ->
    below (least_sum terms) (sum_of xs) /\ above (greatest_sum terms) (sum_of xs) /\
      above (greatest_mass terms) (mass xs).
  Proof.
    induction 1 as [|i x ? ? X _ (L & U & M)]; [now repeat split; intros _; simpl; rewrite real_0; apply Rle_refl|].
    pose proof (size_of_above _ _ X). destruct X as (_ & _ & X).
    split; [apply below_add|split; apply above_add]; auto; now intros _.
  Qed.

  Lemma count_above {A} (xs : list A) : above (count xs) (INR (length xs)).
  Proof.
    induction xs; [intros _; simpl; rewrite real_0; lra|]. cbn [length]. rewrite S_INR, Rplus_comm, <- real_1.
    apply above_add; [apply above_self|easy].
  Qed.

  Lemma count_related {A B} (R : A -> B -> Prop) xs ys :
    Forall2 R xs ys -> count xs = count ys /\ count (tl xs) = count (tl ys).
  Proof. induction 1 as [|? ? ? ? _ _ [E _]]; [easy|]. split; [|easy]. unfold count in *. simpl. now rewrite E. Qed.

  Definition slack_number (f : format) (k m s : number) : option number :=
    let u := Point (roundoff_of f) in
    let ku := mul Fast k u in
    if surely_less Fast ku one then
      Some (div Fast (add Fast (add Fast (mul Fast ku m) (mul Fast u s))
                               (mul Fast (add Fast (mul Fast two k) one) (Point (underflow_of P f))))
                     (sub Fast one ku))
    else None.

  Lemma slack_number_spec f K M S k m s :
    encloses K k -> encloses M m -> encloses S s ->
    given (slack_number f K M S) (fun e => k * roundoff f < 1 /\ encloses e (sum_slack P f k m s)).
  Proof.
    intros. unfold slack_number. cbv zeta. destruct surely_less eqn:E; [|easy].
    split; [apply (surely_less_spec _ _ _ _ _ E)|unfold sum_slack, first_order]; auto 9 with enclose.
  Qed.

  (** The error of a sum of at most [k] additions, whose terms have this mass and this exact total. *)
  Definition sum_error_of (f : format) (k size total : double) : option ends :=
    if (is_fin k && is_fin size && is_fin total)%bool then
      let m := div Fast (add Fast (Point size) (Point total)) two in
      e <- slack_number f (Point k) m (Point size) ;; partial <- of_number (add Fast m e) ;; e <- of_number e ;;
      if in_format f partial then Some (Ends (- high e) (high e)) else None
    else None.

  Lemma sum_error_of_spec f k size total :
    given (sum_error_of f k size total) (fun e => forall xs,
      above k (INR (length (tl xs))) -> above size (mass xs) -> above total (Rabs (sum_of xs)) ->
      always (sums P f xs) (fun y => between e (y - sum_of xs))).
  Proof.
    unfold sum_error_of. cbv zeta. destruct andb eqn:F; [|easy]. rewrite !andb_true_iff, !is_fin_spec in F.
    destruct F as [[K S] T]. set (m := (real_of size + real_of total) / 2). set (M := div _ _ _).
    assert (Hm : encloses M m) by (unfold M, m; auto with enclose). clearbody M.
    eapply given_bind; [apply slack_number_spec; eauto with enclose|]. intros e [Short E].
    eapply given_bind; [apply of_number_around, (add_encloses _ _ _ _ _ Hm E)|]. intros partial Partial.
    eapply given_bind; [apply of_number_around, E|]. intros i (_ & U & Within).
    destruct in_format eqn:Fit; [|easy]. apply (in_format_spec _ _ _ Partial), Rabs_le_inv in Fit.
    intros xs Hk Hs Ht o O. specialize (Hs S). specialize (Ht T).
    destruct (sums_near P f xs _ m (real_of size) (Hk K) Short) with (2 := Hs) (3 := O) as (y & -> & Y%Rabs_le_inv);
      [unfold reach, m; lra|easy|].
    exists y. unfold between. cbn [low high]. rewrite fin_opp, real_opp. repeat split; auto; lra.
  Qed.

  (** [cap] bounds the mass of the terms too, if it is finite. [bias] has the ends of every bias. *)
  Definition sum_ends (f : format) (cap : double) (bias : option ends) (terms : list ends) : option ends :=
    total <- from_to (least_sum terms) (greatest_sum terms) ;;
    sizes <- from_to 0 (greatest_mass terms) ;;
    let size := high (not_over cap sizes) in
    let total := not_under (- size) (not_over size total) in
    e <- match bias with
         | None => sum_error_of f (count (tl terms)) size (size_of total)
         | Some b => sum_error_of f (count terms) (up (size_of b + size)) (up (size_of b + size_of total))
         end ;;
    plus total e.

  Lemma sum_ends_bounds f cap bias vs terms xs :
    Forall2 between terms xs -> above cap (mass xs) -> Forall2 covers bias vs ->
    bounds between (sum_ends f cap (hull bias) terms) (either (sums P f xs) (with_bias P f vs xs)).
  Proof.
    intros H Cap Bias%hull_spec. destruct (sums_of_ends _ _ H) as (L & U & M).
    destruct (count_related _ _ _ H) as [N N'].
    unfold sum_ends, bounds. eapply given_bind; [apply (from_to_around _ _ _ L U)|]. intros rough Rough.
    eapply given_bind; [apply (from_to_around _ _ _ (zero_below _ (mass_not_negative xs)) M)|]. intros sizes Sizes.
    cbv zeta. destruct (not_over_between _ _ _ Sizes Cap) as (_ & _ & _ & Size). set (size := high _) in *.
    pose proof (Rabs_le_inv _ _ (sum_within_mass xs)) as Within. set (total := not_under _ _).
    assert (Total : between total (sum_of xs)).
    { apply not_under_between; [apply not_over_between; [easy|]|]; intros _; rewrite ?real_opp; lra. }
    destruct (size_of_above _ _ Total) as [_ Exact]. clearbody total. clearbody size.
    eapply given_bind with (R :=
      fun e => always (either (sums P f xs) (with_bias P f vs xs)) (fun y => between e (y - sum_of xs))).
    - rewrite N, N'.
      destruct (hull bias) as [h|]; (eapply given_weaken; [apply sum_error_of_spec|]); intros e E; apply always_either.
      + destruct Bias as [[b [_ B]%size_of_above] _]. pose proof (Rabs_pos b).
        apply E; [|rewrite <- Rplus_0_l; apply above_add; intros _; lra..].
        intros F%(count_above xs). eapply Rle_trans; [|exact F]. apply le_INR. destruct xs; simpl; lia.
      + intros o (b & [_ B]%Bias%size_of_above & O). revert o O. eapply always_then; [apply E|].
        * apply count_above.
        * apply above_add; now intros _.
        * intros F. eapply Rle_trans; [apply Rabs_triang|]. revert F. apply above_add; now intros _.
        * intros s S. apply always_only. now replace (s - b - sum_of xs) with (s - sum_of (b :: xs)) by (simpl; ring).
      + apply E; [apply count_above|now intros _..].
      + now intros o (b & B%Bias & _).
    - intros e E. destruct (plus total e) as [j|] eqn:J; [|easy]. apply (always_weaken _ _ _ E). intros y _ Y.
      replace y with (sum_of xs + (y - sum_of xs)) by ring. exact (given_some _ _ _ (plus_around _ _ _ _ Total Y) J).
  Qed.

  Definition finite_ends (row : list cell) : option (list ends) := ss <- traverse finite row ;; Some (map ends_of ss).

  Lemma finite_ends_refines cs vs :
    Forall2 covers cs vs -> refines (Forall2 between) (finite_ends cs) (traverse finite vs).
  Proof.
    intros H%finite_covers. unfold finite_ends. destruct (traverse finite cs), (traverse finite vs); try easy.
    now apply refines_some, spans_ends.
  Qed.

  Lemma all_not_negative terms xs : Forall2 between terms xs -> forallb not_negative terms = true -> Forall (Rle 0) xs.
  Proof. induction 1; [easy|]. intros [A B]%andb_prop. eauto using not_negative_spec. Qed.

  Definition sum_cell (f : format) (row : list cell) : option cell :=
    terms <- finite_ends row ;;
    i <- (i <- sum_ends f nan None terms ;; Some (if forallb not_negative terms then not_under 0 i else i)) ;;
    Some (plain i).

  Theorem sum_cell_bounds f cs vs : Forall2 covers cs vs -> bounds covers (sum_cell f cs) (row_sums P f vs).
  Proof.
    intros H. eapply bounds_bind; [now apply bounds_only, finite_ends_refines|].
    intros terms xs K. apply as_value_bounds.
    eapply given_bind; [now apply (sum_ends_bounds f nan [] [] _ _ K)|]. intros i J o O.
    destruct (J o (or_introl O)) as (y & -> & Y). exists y. split; [easy|].
    destruct forallb eqn:E; eauto using not_under_between, zero_below, sums_not_negative, all_not_negative.
  Qed.

  Definition term_ends (a b : cell) : option ends :=
    a <- finite a ;; b <- finite b ;; rough_times (ends_of a) (ends_of b).

  Fixpoint all_surely_not_negative (row : list cell) : bool :=
    match row with
    | [] => true
    | Finite s :: row => if not_negative (ends_of s) then all_surely_not_negative row else false
    | _ => false
    end.

  Definition dot_cell (f : format) (cap : double) (bias : option ends) (xs ys : list cell) : option cell :=
    terms <- traverse2 term_ends xs ys ;;
    i <- (i <- sum_ends f cap bias terms ;;
          Some (if bias then i
                else if (all_surely_not_negative xs && all_surely_not_negative ys)%bool then not_under 0 i else i)) ;;
    Some (plain i).

  Lemma products_not_negative cs ds xs ys terms :
    Forall2 covers cs xs -> Forall2 covers ds ys -> traverse2 product xs ys = Some terms ->
    all_surely_not_negative cs = true -> all_surely_not_negative ds = true -> Forall (Rle 0) terms.
  Proof.
    intros X Y H%traverse2_some. revert cs ds X Y. induction H as [|? ? z ? ? ? E _ Rest]; [easy|].
    intros cs ds X Y. inversion_clear X as [|? ? ? ? A As]. inversion_clear Y as [|? ? ? ? B Bs].
    destruct A as [s a [A _]|], B as [t b [B _]|]; try easy. injection E as <-. cbn [all_surely_not_negative].
    destruct (not_negative (ends_of s)) eqn:S, (not_negative (ends_of t)) eqn:T; try easy.
    eauto 6 using Rmult_le_pos, not_negative_spec.
  Qed.

  Theorem dot_cell_bounds f cap bias vs cs ds xs ys :
    Forall2 covers bias vs -> Forall2 covers cs xs -> Forall2 covers ds ys ->
    (forall terms, traverse2 product xs ys = Some terms -> above cap (mass terms)) ->
    bounds covers (dot_cell f cap (hull bias) cs ds) (dot_products P f vs xs ys).
  Proof.
    intros Bias X Y Cap.
    apply bounds_bind with (R := fun a b => Forall2 between a b /\ traverse2 product xs ys = Some b).
    - apply bounds_only. eapply given_weaken; [apply (refines_traverse2 _ _ between _ product _ _ _ _ X Y)|].
      + intros ? ? ? ? [s x [S _]|] [t y [T _]|]; try easy. now apply around_refines, rough_times_around.
      + intros a (b & E & K). now exists b.
    - intros terms zs [K E]. apply as_value_bounds.
      eapply given_bind; [exact (sum_ends_bounds f _ _ _ _ _ K (Cap _ E) Bias)|]. intros i J.
      apply hull_spec in Bias. destruct (hull bias); [exact J|]. destruct andb eqn:Signs; [|exact J].
      apply andb_prop in Signs as [A B]. apply (always_weaken _ _ _ J). intros y [S|(b & []%Bias & _)] Hy.
      apply not_under_between, zero_below; [easy|].
      exact (sums_not_negative _ _ _ _ (products_not_negative _ _ _ _ _ X Y E A B) S).
  Qed.
End Rules.
