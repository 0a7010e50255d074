(** Facts about whole rows, which say what the cells alone cannot: x − max(x) ≤ 0, x × x ≥ 0, and those of Norms.v. *)

From Coq Require Import Reals Lra Lia List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Numbers Arithmetic Family Outcomes Pinned Ends Slack Spans Cells Norms.
Import ListNotations.
Local Open Scope R_scope.

Local Hint Extern 0 (Forall _ _) => apply Forall_nil : core.

Inductive fact :=
| Greatest (of : place)        (** Each element is the maximum of that row. *)
| Reaches (c : double)         (** Some element is at least this. *)
| Limits (least most : double) (** Of the finite elements. A limit that is not finite says nothing. *)
| Normed (fact : norm_fact).

Definition real_part (v : value) : R := match v with Finite x => x | _ => 0 end.
Notation reals := (map real_part).

Lemma reals_finite xs : reals (map Finite xs) = xs.
Proof. rewrite map_map. apply map_id. Qed.

Lemma all_finite (vs : list value) xs : traverse finite vs = Some xs -> vs = map Finite xs.
Proof. intros H%traverse_some. induction H as [|[] ? ? ? [= ->] _ ->]; easy. Qed.

Lemma finite_again (xs : list R) : traverse finite (map Finite xs) = Some xs.
Proof. induction xs; simpl; now rewrite ?IHxs. Qed.

Notation greatest_of := (fold pinned Exact (Masked Max)).

Lemma greatest_spec m vs : forall start,
  greatest_of start vs = Some (Finite m) -> In (Finite m) (start :: vs) /\ forall x, In (Finite x) (start :: vs) ->
  x <= m.
Proof.
  induction vs as [|v vs Rest]; intros start.
  - intros [= ->]. split; [now left|]. now intros x [[= ->]|[]]; apply Rle_refl.
  - assert (Top : greatest_of (Infinite false) vs <> Some (Finite m)).
    { clear. induction vs as [|[|[]] vs]; [easy|assumption..]. }
    destruct start as [a|[]], v as [b|[]]; try (now intros []%Top); intros [Among Bound]%Rest; clear Rest Top.
    + pose proof (Bound _ (or_introl eq_refl)). pose proof (Rmax_l a b). pose proof (Rmax_r a b). split.
      * revert Among. unfold Rmax. destruct Rle_dec; simpl; tauto.
      * intros x [[= <-]|[[= <-]|K]]; try lra. apply Bound. now right.
    + split; [simpl in *; tauto|]. intros x [K|[[=]|K]]; apply Bound; simpl; auto.
    + split; [simpl in *; tauto|]. intros x [[=]|K]. now apply Bound.
    + split; [simpl in *; tauto|]. intros x [[=]|K]. now apply Bound.
Qed.

Lemma related_in {A B} (R : A -> B -> Prop) xs ys x : Forall2 R xs ys -> In x xs -> exists y, In y ys /\ R x y.
Proof. induction 1 as [|? ? ? ? ? _ Rest]; [easy|]. intros [->|(z & ? & ?)%Rest]; simpl; eauto. Qed.

Lemma related3_in {A B C} (R : A -> B -> C -> Prop) xs ys zs x :
  Forall3 R xs ys zs -> In x xs -> exists y z, In y ys /\ In z zs /\ R x y z.
Proof. induction 1 as [|? ? ? ? ? ? ? _ Rest]; [easy|]. intros [->|(b & c & ? & ? & ?)%Rest]; simpl; eauto 7. Qed.

Lemma related3_diagonal {A C} (R : A -> A -> C -> Prop) xs zs : Forall3 R xs xs zs <-> Forall2 (fun x => R x x) xs zs.
Proof. split; [revert zs; induction xs; inversion 1|induction 1]; constructor; auto. Qed.

(** * One step's freedoms *)

Section Steps.
  Variable P : profile.

  (** The step is a rounding and nothing else. *)
  Definition only_rounds (r : rounding) (op : operator) : bool :=
    match r, allowed P (unmasked op) with Nearest _, None => negb (is_division (unmasked op)) | _, _ => false end.

  Lemma nearest_results f op xs v :
    results P (Nearest f) op (map Finite xs) (Some v) ->
    exists x y, on_reals (unmasked op) xs = Some x /\ v = Finite y /\ computed P f (unmasked op) xs x (Some y).
  Proof.
    unfold results. rewrite finite_again. intros (x & X & (y & Y & [= <-])%then_some)%then_some. now exists x, y.
  Qed.

  Lemma rounded_results r op xs v :
    only_rounds r op = true -> results P r op (map Finite xs) (Some v) ->
    exists x y, on_reals (unmasked op) xs = Some x /\ v = Finite y /\ (0 <= x -> 0 <= y) /\ (x <= 0 -> y <= 0).
  Proof.
    unfold only_rounds. destruct r; try easy. destruct allowed eqn:E; [easy|].
    intros D (x & y & X & V & [H%roundings_sign|[(a & _ & A & _)|(_ & K & _)]])%nearest_results;
      [now exists x, y|congruence|now rewrite K in D].
  Qed.

  (** The relative and the absolute error of a step. [second] has the ends of a divisor. *)
  Definition step_slack (r : rounding) (op : operator) (second : ends) : option (number * number) :=
    match r with
    | Exact => Some (zero, zero)
    | Nearest f =>
        let u := Point (roundoff_of f) in let lost := Point (underflow_of P f) in
        match allowed P (unmasked op), (is_division (unmasked op) && reciprocal P)%bool with
        | None, false => Some (u, lost)
        | None, true =>
            Some (add Fast u (mul Fast (add Fast one u) (add Fast u (mul Fast lost (Point (size_of second))))), lost)
        | Some a, false => allowance_numbers P f a
        | Some _, true => None
        end
    | _ => None
    end.

  Lemma gain_roundoff f : gain (Point (roundoff_of f)) (roundoff f).
  Proof. split; [auto with enclose|apply Rlt_le, roundoff_small]. Qed.
  Lemma gain_underflow f : gain (Point (underflow_of P f)) (underflow P f).
  Proof. split; [auto with enclose|]. pose proof (underflow_covers P f). lra. Qed.
  Local Hint Resolve gain_roundoff gain_underflow : gain.

  Lemma step_slack_spec r op second y0 :
    between second y0 ->
    given (step_slack r op second) (fun slack => exists rel abs, gain (fst slack) rel /\ gain (snd slack) abs /\
      forall xs v, (forall x y, xs = [x; y] -> between second y) -> results P r op (map Finite xs) (Some v) ->
                   exists e, on_reals (unmasked op) xs = Some e /\ near rel abs e (real_part v)).
  Proof.
    intros Some. destruct r as [|f| |]; try easy; unfold step_slack; cbv zeta.
    { exists 0, 0. do 2 (split; [apply gain_zero|]). intros xs v _. unfold results. rewrite finite_again.
      intros (x & X & [= <-])%then_some. exists x. split; [easy|]. unfold near.
      simpl. rewrite Rminus_diag_eq, Rabs_R0; lra. }
    destruct (gain_roundoff f) as [_ U], (gain_underflow f) as [_ L].
    destruct allowed as [a|] eqn:Allowed, andb eqn:Reciprocal; [easy| | |].
    - eapply given_weaken; [apply allowance_numbers_spec|]. intros [R S] (Sensible & Hr & Hs).
      destruct (allowance_covers P f a Sensible). exists (relative_of f a), (absolute_of P f a).
      do 2 (split; [split; [easy|lra]|]). intros xs v _ (x & y & X & -> & K)%nearest_results. exists x. split; [easy|].
      destruct K as [K%roundings_near|[K|K]]; [eauto using near_weaken| |exfalso].
      + exact (approximations_some _ _ _ _ _ _ _ Allowed Sensible K).
      + exact (always_some _ _ _ (no_reciprocal _ _ _ _ (fun _ => False) Reciprocal) K).
    - do 2 eexists. do 2 (split; [cbn [fst snd]; eauto 7 with gain|]). destruct (gain_size _ _ Some) as [_ D].
      intros xs v Second (x & y & X & -> & K)%nearest_results. exists x. split; [easy|].
      destruct K as [K%roundings_near|[(? & _ & ? & _)|(_ & E & a & b & -> & K)]]; [|congruence|].
      + apply (near_weaken _ _ _ _ _ _ K); [|lra]. assert (0 <= underflow P f * real_of (size_of second)); nra.
      + revert X. rewrite E. simpl. case Req_bool_spec; [easy|]. intros N [= <-].
        apply by_reciprocal_near; [easy| |easy]. now apply size_of_above, (Second a).
    - do 2 eexists. do 2 (split; [cbn [fst snd]; eauto with gain|]).
      intros xs v _ (x & y & X & -> & K)%nearest_results. exists x. split; [easy|].
      destruct K as [K%roundings_near|[(? & _ & ? & _)|K]]; [easy|congruence|exfalso].
      exact (always_some _ _ _ (no_reciprocal _ _ _ _ (fun _ => False) Reciprocal) K).
  Qed.

  (** The same, for a sum of terms that are not negative. *)
  Definition sum_slack_of (f : format) (terms : list ends) : option (number * number) :=
    let k := count (tl terms) in let u := Point (roundoff_of f) in
    let rest := sub Fast one (mul Fast (Point k) u) in
    let rel := div Fast (mul Fast (add Fast (Point k) one) u) rest in
    let abs := div Fast (mul Fast (add Fast (mul Fast two (Point k)) one) (Point (underflow_of P f))) rest in
    sizes <- from_to 0 (greatest_mass terms) ;;
    most <- of_number (add Fast (mul Fast (add Fast one rel) (Point (high sizes))) abs) ;;
    if (is_fin k && surely_less Fast zero rest && forallb not_negative terms && in_format f most)%bool
    then Some (rel, abs) else None.

  Lemma sum_slack_of_spec f terms xs z :
    Forall2 between terms xs -> sums P f xs (Some z) ->
    given (sum_slack_of f terms) (fun slack =>
      exists rel abs, gain (fst slack) rel /\ gain (snd slack) abs /\ near rel abs (mass xs) z).
  Proof.
    intros H Z. unfold sum_slack_of. cbv zeta. rewrite (proj2 (count_related _ _ _ H)).
    generalize (count_above (tl xs)). generalize (count (tl xs)). intros K Count.
    destruct (sums_of_ends _ _ H) as (_ & _ & M). pose proof (mass_not_negative xs) as Mass.
    eapply given_bind; [apply (from_to_around _ _ _ (zero_below _ Mass) M)|]. intros sizes (_ & F & _ & Size).
    set (Rest := sub _ _ _). set (Rel := div _ _ _). set (Abs := div _ _ _).
    destruct of_number as [most|] eqn:Most; [|easy]. destruct andb eqn:E; [|easy].
    rewrite !andb_true_iff, is_fin_spec in E.
    destruct E as [[[Fk Short] Signs%(all_not_negative _ _ H)] Fit]. specialize (Count Fk). set (k := real_of K) in *.
    assert (Hk : gain (Point K) k) by (pose proof (pos_INR (length (tl xs))); split; [easy|lra]).
    assert (Hrest : encloses Rest (1 - k * roundoff f)) by (destruct Hk; unfold Rest; auto with enclose).
    apply (surely_less_spec _ _ _ 0 _) with (3 := Hrest) in Short; [|apply zero_encloses].
    assert (gain Rest (1 - k * roundoff f)) by (split; [easy|lra]).
    assert (gain two 2) by (split; [apply two_encloses|lra]).
    set (rel := (k + 1) * roundoff f / (1 - k * roundoff f)).
    set (abs := (2 * k + 1) * underflow P f / (1 - k * roundoff f)).
    assert (Hrel : gain Rel rel) by (unfold Rel, rel; auto with gain).
    assert (Habs : gain Abs abs) by (unfold Abs, abs; auto 6 with gain).
    exists rel, abs. do 2 (split; [easy|]). clearbody Rel Abs. destruct Hrel, Habs.
    assert (Same : sum_of xs = mass xs) by (clear - Signs; induction Signs; simpl; rewrite ?Rabs_pos_eq; lra).
    assert (Slack : sum_slack P f k (mass xs) (mass xs) = rel * mass xs + abs)
      by (unfold sum_slack, first_order, rel, abs; field; lra).
    apply (given_some (fun i => between i ((1 + rel) * real_of (high sizes) + abs))) in
    Most; [|apply of_number_around; auto with enclose].
    apply (in_format_spec _ _ _ Most), Rabs_le_inv in Fit.
    destruct (sums_near P f xs k (mass xs) (mass xs) Count) with (4 := Z) as (y & [= <-] & Y);
      unfold near, reach; rewrite ?Slack, ?Same, ?(Rabs_pos_eq (mass xs)) in * by easy; try lra. nra.
  Qed.
End Steps.

(** * Facts, and the rules that find them *)

Record operand := Operand { place_of : place; cells_of : list cell; facts_of : list fact }.

Definition side_of (o : operand) : option side :=
  each <- finite_ends (cells_of o) ;; all <- hull (cells_of o) ;;
  Some (Side (place_of o) each all (flat_map (fun f => match f with Normed n => [n] | _ => [] end) (facts_of o))).

Definition clip (least most : double) (c : cell) : cell :=
  match c with Finite s => Finite (Span (not_under least (not_over most (ends_of s))) (integral s)) | _ => c end.

Definition falls_short (c : double) (x : cell) :=
  match x with Finite s => (high (ends_of s) <? c)%float | _ => true end.

(** If only one cell can reach [c], then it does. *)
Fixpoint sharpen (c : double) (row : list cell) : list cell :=
  match row with
  | [] => []
  | x :: rest =>
      if falls_short c x then x :: sharpen c rest
      else if forallb (falls_short c) rest then clip c nan x :: rest else row
  end.

Definition tighten (f : fact) (row : list cell) : list cell :=
  match f with
  | Limits least most => map (clip least most) row
  | Normed (Small c) => map (clip (- c) c) row
  | Reaches c => sharpen c row
  | _ => row
  end.

Lemma clip_covers least most c v :
  covers c v -> (forall x, v = Finite x -> below least x /\ above most x) -> covers (clip least most c) v.
Proof.
  intros [s x [X Whole]|] H; constructor. destruct (H x eq_refl). split; [|easy].
  now apply not_under_between; [apply not_over_between|].
Qed.

Section Rows.
  Variables (P : profile) (with_norms : bool) (look : place -> list value).
  Notation look_reals := (fun at_ => reals (look at_)).

  Definition true_fact (vs : list value) (f : fact) : Prop :=
    match f with
    | Greatest of => Forall (fun v => greatest_of (Infinite true) (look of) = Some v) vs
    | Reaches c => fin c /\ exists x, In (Finite x) vs /\ real_of c <= x
    | Limits least most => Forall (fun v => forall x, v = Finite x -> below least x /\ above most x) vs
    | Normed n => norm_holds look_reals (reals vs) n
    end.

  Lemma tighten_covers f row vs : true_fact vs f -> Forall2 covers row vs -> Forall2 covers (tighten f row) vs.
  Proof.
    intros F H. destruct f as [|c|least most|[]]; try exact H; cbn [tighten].
    - destruct F as (C & x & Among & X).
      assert (Short : forall y, covers y (Finite x) -> falls_short c y = false).
      { inversion 1 as [s ? [(_ & ? & ?) _]|]. simpl. compared; [lra|easy]. }
      induction H as [|y v row vs Y H Rest]; [easy|]. cbn [sharpen]. destruct (falls_short c y) eqn:E.
      + destruct Among as [->|]; [now rewrite Short in E|auto].
      + destruct forallb eqn:Others; constructor; auto. apply clip_covers; [easy|]. intros z ->. split; [|easy].
        destruct Among as [[= ->]|Among]; [now intros _|exfalso]. clear - H Others Among Short.
        induction H; [easy|]. apply andb_prop in Others as [A B].
        destruct Among as [->|]; [now rewrite Short in A|auto].
    - induction H; inversion_clear F; simpl; auto using clip_covers.
    - simpl in F. rewrite Forall_map in F. induction H; inversion_clear F as [|? ? Head]; constructor; auto.
      apply clip_covers; [easy|]. intros z ->.
      split; [intros K%opp_back%Head%Rabs_le_inv; rewrite real_opp|intros K%Head%Rabs_le_inv]; simpl in K; lra.
  Qed.

  Record stands_for (o : operand) (vs : list value) : Prop := {
    row_looked : look (place_of o) = vs;
    row_covered : Forall2 covers (cells_of o) vs;
    row_facts : Forall (true_fact vs) (facts_of o) }.

  Lemma side_of_spec o vs :
    stands_for o vs -> given (side_of o) (fun s => exists xs, vs = map Finite xs /\ describes look_reals s xs).
  Proof.
    intros [Looked Covered Facts]. unfold side_of. step_by finite_ends_refines. intros each (xs & E%all_finite & Each).
    assert (Filled : hull (cells_of o) <> None -> xs <> [])
      by (intros N ->; rewrite E in Covered; now inversion Covered as [K|]; rewrite <- K in N).
    apply hull_spec in Covered. destruct hull as [all|]; [|easy]. exists xs. split; [easy|]. rewrite E in *.
    split; cbn [at_place each_ends all_ends known]; try easy.
    - now rewrite Looked, reals_finite.
    - now apply Filled.
    - intros x In%(in_map Finite). now apply Covered.
    - apply (flat_map_all _ _ _ _ Facts). intros [] F; auto. simpl in F. rewrite reals_finite in F. auto.
  Qed.

  Definition if_any (answer : option (list fact)) := match answer with Some facts => facts | None => [] end.

  Lemma if_any_all vs answer : given answer (Forall (true_fact vs)) -> Forall (true_fact vs) (if_any answer).
  Proof. destruct answer; simpl; auto. Qed.

  (** * Elementwise steps. One with a single operand is given it twice. *)

  Definition arguments {A} (unary : bool) (a b : A) := if unary then [a] else [a; b].

  Definition norm_operator (unary : bool) (op : operator) (x y : side) : option operator :=
    match unary, op with
    | true, (Copy | Sqrt) | false, (Add | Max | Div) => Some op
    | false, Mul => Some (if same_place (at_place x) (at_place y) then Pow else Mul)
    | false, Pow => if is_point (all_ends y) 2 then Some Pow else None
    | _, _ => None
    end.

  Lemma norm_operator_spec unary op x y xs ys (Q : R -> R -> Prop) zs :
    describes look_reals x xs -> describes look_reals y ys ->
    Forall3 (fun a b z => exists e, on_reals op (arguments unary a b) = Some e /\ Q e z) xs ys zs ->
    given (norm_operator unary op x y) (fun op => Forall3 (fun a b z => Q (meaning op a b) z) xs ys zs).
  Proof.
    intros X Y H. destruct unary, op; try easy; cbn [norm_operator];
      try destruct same_place eqn:Same; try (destruct is_point eqn:Two; [|easy]);
      try solve [apply (related3_weaken _ _ _ _ _ H); intros a b z _ _ (e & E & Z); simpl in E;
                 try destruct Rlt_bool; try destruct Req_bool; now inversion E; subst].
    - apply same_place_spec in Same. replace ys with xs in * by (rewrite <- (looked _ _ _ X), Same; apply Y).
      apply related3_diagonal. apply related3_diagonal in H. apply (related_weaken _ _ _ _ H).
      now intros a z (e & [= <-] & Z).
    - apply (related3_weaken _ _ _ _ _ H). intros a b z _ B%(ends_all _ _ _ Y) (e & E & Z).
      apply (is_point_spec _ _ _ B) in Two; [|easy]. replace (real_of 2) with 2 in Two by (literal; lra). subst b.
      revert E. cbn [on_reals arguments]. unfold power, integer_of.
      rewrite Zfloor_IZR, (Req_bool_true 2), andb_false_r by easy.
      intros [= <-]. now replace (meaning Pow a 2) with (a ^ Pos.to_nat 2) by (simpl; unfold Rsqr; ring).
  Qed.

  Definition normed_map (unary : bool) (r : rounding) (op : operator) (a b : operand) : list fact :=
    if with_norms then if_any (
      x <- side_of a ;; y <- side_of b ;; plain_op <- norm_operator unary (unmasked op) x y ;;
      slack <- step_slack P r op (all_ends y) ;;
      if surely_less Fast (fst slack) one then Some (map Normed (elementwise (fst slack) (snd slack) plain_op x y))
      else None)
    else [].

  Lemma normed_map_true unary r op a b us vs ws :
    stands_for a us -> stands_for b vs ->
    Forall3 (fun u v w => results P r op (arguments unary u v) (Some w)) us vs ws ->
    Forall (true_fact ws) (normed_map unary r op a b).
  Proof.
    intros A B H. unfold normed_map. destruct with_norms; [|easy]. apply if_any_all.
    eapply given_bind; [exact (side_of_spec _ _ A)|]. intros x (xs & -> & X).
    eapply given_bind; [exact (side_of_spec _ _ B)|]. intros y (ys & -> & Y).
    destruct norm_operator as [plain_op|] eqn:E; [|easy]. destruct (ends_some _ _ _ Y) as [y0 Some].
    step_by step_slack_spec. intros [Rel Abs] (rel & abs & Hrel & Habs & Slack). cbn [fst snd] in *.
    destruct surely_less eqn:Under; [|easy].
    apply (surely_less_spec _ _ _ rel 1) in Under; [|apply Hrel|apply one_encloses].
    apply Forall_map, (elementwise_hold _ _ _ _ _ Hrel Habs Under _ _ _ _ _ _ X Y). revert E.
    apply (given_some (fun op => Forall3 (fun a b z => near rel abs (meaning op a b) z) xs ys (reals ws))).
    apply (norm_operator_spec _ _ _ _ _ _ _ _ X Y). generalize (ends_all _ _ _ Y). clear - H Slack. revert ys ws H.
    induction xs as [|u xs Rest]; intros [|v ys] ws H All; inversion_clear H; constructor; [|simpl in All; auto].
    apply Slack; [|now destruct unary]. destruct unary; [easy|]. intros ? ? [= _ <-]. apply All. now left.
  Qed.

  Definition reached (r : rounding) (op : operator) (a : operand) (f : fact) : list fact :=
    match f with
    | Reaches c =>
        or_nothing (h <- hull (cells_of a) ;; result <- result_cell P r op [plain (not_under c h)] ;;
                    s <- finite result ;; Some (Reaches (low (ends_of s))))
    | _ => []
    end.

  Definition map1_facts r op (a : operand) := flat_map (reached r op a) (facts_of a) ++ normed_map true r op a a.

  Lemma map1_facts_true r op a us ws :
    stands_for a us -> Forall2 (fun u w => results P r op [u] (Some w)) us ws ->
    Forall (true_fact ws) (map1_facts r op a).
  Proof.
    intros A H. apply Forall_app. split; [|now apply (normed_map_true _ _ _ _ _ _ _ _ A A), related3_diagonal].
    apply (flat_map_all _ _ _ _ (row_facts _ _ A)). intros [|c| |]; try easy.
    intros (_ & x & Among & X). apply or_nothing_all.
    pose proof (hull_spec _ _ (row_covered _ _ A)) as Hull. destruct hull as [h|]; [|easy].
    destruct (related_in _ _ _ _ H Among) as (w & W & Result). eapply given_bind.
    - apply (result_cell_bounds P r op _ [Finite x]). constructor; [|easy].
      apply plain_covers, not_under_between; [now apply Hull|now intros _].
    - intros result K. destruct (always_some _ _ _ K Result) as [s y [(L & _ & Y) _]|]; [|easy].
      split; [easy|]. now exists y.
  Qed.

  Definition is_its_maximum (a : operand) (f : fact) :=
    match f with Greatest of => same_place of (place_of a) | _ => false end.

  Definition signs (r : rounding) (op : operator) (a b : operand) : list fact :=
    if only_rounds P r op then
      match unmasked op with
      | Sub => if existsb (is_its_maximum a) (facts_of b)
               then if_any (_ <- side_of b ;; Some [Reaches 0; Limits nan 0]) else []
      | Mul => if same_place (place_of a) (place_of b) then if_any (_ <- side_of b ;; Some [Limits 0 nan]) else []
      | _ => []
      end
    else [].

  Lemma signs_true r op a b us vs ws :
    stands_for a us -> stands_for b vs -> Forall3 (fun u v w => results P r op [u; v] (Some w)) us vs ws ->
    Forall (true_fact ws) (signs r op a b).
  Proof.
    intros A B H. unfold signs. destruct only_rounds eqn:Plain; [|easy].
    pose proof (fun x y w => rounded_results P r op [x; y] w Plain) as Rounded.
    destruct (unmasked op) eqn:Op; try easy; [destruct existsb eqn:E|destruct same_place eqn:E]; try easy;
      apply if_any_all; (eapply given_bind; [exact (side_of_spec _ _ B)|]); intros side (ys & Finites & Y).
    - apply existsb_exists in E as ([of| | |] & Fact & Same); try easy. apply same_place_spec in Same as ->.
      apply (proj1 (Forall_forall _ _) (row_facts _ _ B)) in Fact. cbn [true_fact] in Fact.
      rewrite (row_looked _ _ A), Forall_forall in Fact.
      assert (exists m, In (Finite m) vs) as [m M%Fact].
      { destruct ys as [|m]; [|exists m; subst; now left]. subst vs. now apply not_empty in Y. }
      assert (All : forall v, In v vs -> v = Finite m) by (intros v V%Fact; congruence).
      apply greatest_spec in M as [[[=]|Among] Bound]. constructor; [|constructor; [|easy]].
      + destruct (related3_in _ _ _ _ _ H Among) as (v & w & ->%All & W & (x & y & [= <-] & -> & Sign)%Rounded).
        split; [easy|]. exists y. rewrite real_0. split; [easy|lra].
      + apply (related3_results _ _ _ _ _ H). intros [u|s] v w U ->%All Result z ->; (split; [easy|intros _]).
        * apply Rounded in Result as (x & y & [= <-] & [= <-] & Sign).
          specialize (Bound u (or_intror U)). rewrite real_0. lra.
        * destruct op; try easy. simpl in Op. now subst.
    - apply same_place_spec in E. replace us with vs in * by (rewrite <- (row_looked _ _ A), E; symmetry; apply B).
      apply related3_diagonal in H. constructor; [|easy]. subst vs. clear - H Rounded. revert ws H.
      induction ys as [|v ys Rest]; intros ws H; inversion_clear H as [|? ? ? ? Result]; constructor; [|now apply Rest].
      apply Rounded in Result as (x & z & [= <-] & -> & Sign & _). intros ? [= <-]. split; [apply zero_below; nra|easy].
  Qed.

  Definition map2_facts r op (a b : operand) := signs r op a b ++ normed_map false r op a b.

  Lemma map2_facts_true r op a b us vs ws :
    stands_for a us -> stands_for b vs -> Forall3 (fun u v w => results P r op [u; v] (Some w)) us vs ws ->
    Forall (true_fact ws) (map2_facts r op a b).
  Proof. intros. apply Forall_app. split; [eapply signs_true|eapply (normed_map_true false)]; eassumption. Qed.

  (** * Selection: an element is no larger than the sum of both branches' sizes *)

  Definition ends_or_zero (c : cell) := match c with Finite s => ends_of s | _ => Ends 0 0 end.

  Lemma ends_or_zero_between cs vs : Forall2 covers cs vs -> Forall2 between (map ends_or_zero cs) (reals vs).
  Proof. induction 1 as [|? ? ? ? [s x []|]]; constructor; auto. simpl. rewrite <- real_0. now apply between_point. Qed.

  Definition kept_envelopes (a b : operand) : list fact :=
    flat_map (fun f => match f with
                       | Normed (Envelope p limits) =>
                           [Normed (moved_envelope zero zero false p limits (map ends_or_zero (cells_of b)))]
                       | _ => []
                       end) (facts_of a).

  Lemma kept_envelopes_true a b us vs ws :
    stands_for a us -> stands_for b vs -> Forall3 (fun u v w => w = u \/ w = v) us vs ws ->
    Forall (true_fact ws) (kept_envelopes a b).
  Proof.
    intros A B H. apply (flat_map_all _ _ _ _ (row_facts _ _ A)). intros [| | |[]] F; try easy. constructor; [|easy].
    apply (moved_envelope_holds _ _ _ 0 0 gain_zero gain_zero false _ _ _ _ _ _
      F (ends_or_zero_between _ _ (row_covered _ _ B))).
    clear - H. induction H as [|u v w ? ? ? W]; constructor; [|easy]. exists (real_part w).
    pose proof (Rabs_pos (real_part u)). pose proof (Rabs_pos (real_part v)). unfold near.
    rewrite Rminus_diag_eq, Rabs_R0 by easy. destruct W as [->| ->]; lra.
  Qed.

  (** * Sums *)

  Definition least_total (Rel Abs : number) (f : fact) : list fact :=
    match f with
    | Reaches c => [Limits (floor_of (sub Fast (mul Fast (sub Fast one Rel) (Point c)) Abs)) nan]
    | _ => []
    end.

  Definition sum_facts (f : format) (a : operand) : list fact :=
    if with_norms then if_any (
      x <- side_of a ;; slack <- sum_slack_of P f (each_ends x) ;; let (Rel, Abs) := slack in
      if surely_less Fast Rel one
      then Some (flat_map (least_total Rel Abs) (facts_of a) ++ map Normed (summed Rel Abs x)) else None)
    else [].

  Lemma sum_facts_true f a us w : stands_for a us -> row_sums P f us (Some w) -> Forall (true_fact [w]) (sum_facts f a).
  Proof.
    intros A H. unfold sum_facts. destruct with_norms; [|easy]. apply if_any_all.
    eapply given_bind; [exact (side_of_spec _ _ A)|]. intros x (xs & -> & X).
    unfold row_sums in H. rewrite finite_again in H.
    apply then_some in H as (? & [= <-] & (z & Z & [= <-])%then_some).
    eapply given_bind; [exact (sum_slack_of_spec P f _ _ _ (ends_each _ _ _ X) Z)|].
    intros [Rel Abs] (rel & abs & Hrel & Habs & Near).
    cbn [fst snd] in *. destruct surely_less eqn:Under; [|easy].
    apply (surely_less_spec _ _ _ rel 1) in Under; [|apply Hrel|apply one_encloses]. apply Forall_app. split.
    - apply (flat_map_all _ _ _ _ (row_facts _ _ A)). intros [|c| |]; try easy.
      intros (C & y & (? & [= ->] & Among%within_mass%Rabs_le_inv)%in_map_iff & Y).
      do 2 (constructor; [|easy]). intros ? [= <-].
      split; [|easy]. destruct Hrel, Habs. apply (floor_of_below _ ((1 - rel) * real_of c - abs)); [auto with enclose|].
      apply near_back in Near; [nra|apply mass_not_negative].
    - apply Forall_map. exact (summed_hold _ _ _ _ _ Hrel Habs Under _ _ _ X Near).
  Qed.

  (** * Movement within a row, as when one value is spread along it *)

  Definition of_each_element (f : fact) :=
    match f with Greatest _ | Normed (Each _ _ _ _ | Inverse _ _ _) => true | _ => false end.

  Lemma of_each_element_true us ws facts :
    incl ws us -> Forall (true_fact us) facts -> Forall (true_fact ws) (filter of_each_element facts).
  Proof.
    intros Among. pose proof (incl_map real_part Among) as Reals. induction 1 as [|f ? F]; [easy|]. cbn [filter].
    destruct f as [| | |[]]; cbn [of_each_element]; auto; constructor; auto.
    - exact (incl_Forall Among F).
    - destruct F as (u & v & ? & ? & F%(incl_Forall Reals)). now exists u, v.
    - destruct F as (u & ? & F%(incl_Forall Reals)). now exists u.
  Qed.

  (** * The mass of a dot product's terms *)

  Definition tighter (a b : double) := if (is_fin b && negb (a <? b)%float)%bool then b else a.

  Definition cap_of (facts : list fact) (column : list cell) : double :=
    fold_right (fun f cap => match f with
                             | Normed (Envelope p limits) =>
                                 tighter (greatest_mass_in p limits (map ends_or_zero column)) cap
                             | _ => cap
                             end) nan facts.

  Lemma cap_of_above facts column us vs terms :
    Forall (true_fact us) facts -> Forall2 covers column vs -> traverse2 product us vs = Some terms ->
    above (cap_of facts column) (mass terms).
  Proof.
    intros F V%ends_or_zero_between H%traverse2_some. induction F as [|[| | |[]] ? F]; [easy|try assumption..].
    cbn [cap_of fold_right]. unfold tighter at 1. destruct andb; [assumption|].
    apply (greatest_mass_in_above look_reals _ _ _ _ _ _ F V).
    clear - H. induction H as [|[] [] ? ? ? ? [= <-]]; now constructor.
  Qed.
End Rows.
