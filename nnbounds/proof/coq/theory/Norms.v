(** What is known of a row that was divided by its own norm, as in a softmax or a layer norm.

    The facts follow the steps. A norm of some earlier row is bounded by the sum of this row, then by each of its
    elements. Dividing by such an element gives a row of bounded norm, which Hölder's inequality takes through a
    matrix product. Every step is taken with its error. *)

From Coq Require Import NArith Reals Rgeom Lra Lia List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Double Numbers Functions Family Outcomes Ends Slack.
Import ListNotations.
Local Open Scope R_scope.
Notation sqrt := R_sqrt.sqrt.

Inductive norm := Taxicab | Euclidean.
Definition squares (xs : list R) := mass (map Rsqr xs).
Definition norm_of (p : norm) (xs : list R) := match p with Taxicab => mass xs | Euclidean => sqrt (squares xs) end.

Lemma norm_not_negative p xs : 0 <= norm_of p xs.
Proof. destruct p; [apply mass_not_negative|apply sqrt_pos]. Qed.

Lemma within_mass xs x : In x xs -> Rabs x <= mass xs.
Proof.
  induction xs as [|y xs Rest]; [easy|]. pose proof (mass_not_negative xs). pose proof (Rabs_pos y).
  intros [->|K%Rest]; simpl; lra.
Qed.

Lemma within_norm p xs x : In x xs -> Rabs x <= norm_of p xs.
Proof.
  destruct p; [apply within_mass|]. intros H%(in_map Rsqr)%within_mass. rewrite <- sqrt_Rsqr_abs.
  apply sqrt_le_1_alt. eapply Rle_trans; [apply Rle_abs|exact H].
Qed.

Lemma norm_scaled p c xs : norm_of p (map (Rmult c) xs) = Rabs c * norm_of p xs.
Proof.
  destruct p; unfold norm_of; [induction xs; simpl; rewrite ?Rabs_mult; lra|].
  rewrite <- sqrt_Rsqr_abs, <- sqrt_mult_alt by apply Rle_0_sqr. f_equal. unfold squares.
  induction xs; simpl; rewrite ?Rsqr_mult, ?Rabs_mult, ?(Rabs_pos_eq c²) by apply Rle_0_sqr; lra.
Qed.

(** A tensor and one of its rows. *)
Definition place := (name * nat)%type.
Definition same_place (a b : place) := (N.eqb (fst a) (fst b) && Nat.eqb (snd a) (snd b))%bool.

Lemma same_place_spec a b : same_place a b = true -> a = b.
Proof. destruct a, b. intros [A%N.eqb_eq B%Nat.eqb_eq]%andb_prop. simpl in *. congruence. Qed.

Inductive measure := Norm (p : norm) | Squares.

Inductive norm_fact :=
| Total (m : measure) (of : place) (c a : number)
| Each (m : measure) (of : place) (c a : number)
| Inverse (p : norm) (of : place) (c : number)
| Envelope (p : norm) (limits : list (number * number))
| Small (c : double).

Definition gain (n : number) (x : R) := encloses n x /\ 0 <= x.

Lemma gain_add a b x y : gain a x -> gain b y -> gain (add Fast a b) (x + y).
Proof. intros [] []. split; [auto with enclose|lra]. Qed.
Lemma gain_mul a b x y : gain a x -> gain b y -> gain (mul Fast a b) (x * y).
Proof. intros [] []. split; [auto with enclose|nra]. Qed.
Lemma gain_div a b x y : gain a x -> gain b y -> gain (div Fast a b) (x / y).
Proof.
  intros [] [? [| <-]]; (split; [auto with enclose|]); [now apply Rle_mult_inv_pos|]. unfold Rdiv. rewrite Rinv_0. lra.
Qed.
Lemma gain_root a x : gain a x -> gain (root Fast a) (sqrt x).
Proof. intros []. split; [auto with enclose|apply sqrt_pos]. Qed.
Lemma gain_zero : gain zero 0. Proof. split; [apply zero_encloses|lra]. Qed.
Lemma gain_one : gain one 1. Proof. split; [apply one_encloses|lra]. Qed.
Lemma gain_size i x : between i x -> gain (Point (size_of i)) (real_of (size_of i)).
Proof. intros [F H]%size_of_above. pose proof (Rabs_pos x). split; [easy|lra]. Qed.

Definition length_of {A} (xs : list A) : number := whole Fast (Z.of_nat (length xs)).
Lemma gain_length {A} (xs : list A) : gain (length_of xs) (INR (length xs)).
Proof. split; [rewrite INR_IZR_INZ; apply whole_encloses|apply pos_INR]. Qed.

Create HintDb gain.
Global Hint Resolve gain_add gain_mul gain_div gain_root gain_zero gain_one gain_size gain_length : gain.

Definition dominated (limit : number * number) (w z : R) :=
  exists s t, gain (fst limit) s /\ gain (snd limit) t /\ Rabs z <= s * Rabs w + t.

(** An operand of a step: where it is, its elements' ends, the ends of them all, and its facts. *)
Record side := Side { at_place : place; each_ends : list ends; all_ends : ends; known : list norm_fact }.

(** [Pow] stands for a square. *)
Definition meaning (op : operator) (x y : R) : R :=
  match op with Sqrt => sqrt x | Add => x + y | Max => Rmax x y | Mul => x * y | Div => x / y | Pow => x² | _ => x end.

Definition or_nothing {A} (answer : option A) : list A := match answer with Some a => [a] | None => [] end.

Lemma or_nothing_all {A} (Q : A -> Prop) answer : given answer Q -> Forall Q (or_nothing answer).
Proof. destruct answer; simpl; auto. Qed.

Lemma flat_map_all {A B} (R : A -> Prop) (Q : B -> Prop) f xs :
  Forall R xs -> (forall x, R x -> Forall Q (f x)) -> Forall Q (flat_map f xs).
Proof. intros H K. apply Forall_flat_map. eapply Forall_impl; eauto. Qed.

Section Facts.
  Variable look : place -> list R.

  Definition measure_of (m : measure) (of : place) :=
    match m with Norm p => norm_of p (look of) | Squares => squares (look of) end.

  Definition norm_holds (zs : list R) (fact : norm_fact) : Prop :=
    match fact with
    | Total m of C A => exists c a, gain C c /\ gain A a /\ measure_of m of <= c * mass zs + a
    | Each m of C A => exists c a, gain C c /\ gain A a /\ Forall (fun z => measure_of m of <= c * z + a) zs
    | Inverse p of C => exists c, gain C c /\ Forall (fun z => Rabs z * norm_of p (look of) <= c) zs
    | Envelope p limits => exists ws, norm_of p ws <= 1 /\ Forall3 dominated limits ws zs
    | Small c => Forall (fun z => above c (Rabs z)) zs
    end.

  Record describes (s : side) (xs : list R) : Prop := {
    looked : look (at_place s) = xs;
    ends_each : Forall2 between (each_ends s) xs;
    not_empty : xs <> [];
    ends_all : forall x, In x xs -> between (all_ends s) x;
    facts_hold : Forall (norm_holds xs) (known s) }.

  Lemma ends_some s xs : describes s xs -> exists x, between (all_ends s) x.
  Proof. intros [_ _ N All _]. destruct xs as [|x]; [easy|]. exists x. apply All. now left. Qed.

  (** Every row bounds its own mass. *)
  Definition with_own (s : side) := Total (Norm Taxicab) (at_place s) one zero :: known s.

  Lemma with_own_holds s xs : describes s xs -> Forall (norm_holds xs) (with_own s).
  Proof. intros []. constructor; [|easy]. exists 1, 0. repeat (split; [auto with gain|]). simpl. subst. lra. Qed.

  (** From a bound c x + a to a bound in proportion to x, if x is at least a positive floor. *)
  Definition in_proportion (C A : number) (s : side) : option number :=
    if is_positive (all_ends s) then Some (add Fast C (div Fast A (Point (low (all_ends s))))) else None.

  Lemma in_proportion_spec m of C A s xs :
    describes s xs -> norm_holds xs (Each m of C A) ->
    given (in_proportion C A s) (fun K => exists k, gain K k /\ forall x, In x xs -> 0 < x /\ measure_of m of <= k * x).
  Proof.
    intros X (c & a & Hc & Ha & H). destruct (ends_some _ _ X) as [x0 Some], X as [_ _ _ All _].
    unfold in_proportion. destruct is_positive eqn:E; [|easy].
    destruct (is_positive_spec _ _ Some E) as [Floor _]. set (l := real_of (low (all_ends s))) in *.
    assert (Q : gain (div Fast A (Point (low (all_ends s)))) (a / l)).
    { apply gain_div; [easy|]. split; [apply point_encloses, Some|lra]. }
    exists (c + a / l). split; [auto with gain|]. intros x In. rewrite Forall_forall in H. specialize (H x In).
    destruct (is_positive_spec _ _ (All x In) E) as [_ L]. fold l in L. destruct Q as [_ Q].
    assert (a / l * l = a) by (field; lra). split; nra.
  Qed.

  (** The step's result z is within rel |e| + abs of its exact result e. *)
  Variables (Rel Abs : number) (rel abs : R).
  Hypotheses (Hrel : gain Rel rel) (Habs : gain Abs abs) (Under : rel < 1).

  Lemma near_back e z : near rel abs e z -> 0 <= e -> (1 - rel) * e <= z + abs.
  Proof. intros H%Rabs_le_inv E. rewrite Rabs_pos_eq in H by easy. lra. Qed.

  Lemma near_sizes e z : near rel abs e z -> (1 - rel) * Rabs e <= Rabs z + abs /\ Rabs z <= (1 + rel) * Rabs e + abs.
  Proof. intros H. apply (Rle_trans _ _ _ (Rabs_triang_inv2 z e)), Rabs_le_inv in H. lra. Qed.

  Definition loosened (C : number) := div Fast C (sub Fast one Rel).
  Definition growth := add Fast one Rel.

  Lemma gain_loosened C c : gain C c -> gain (loosened C) (c / (1 - rel)).
  Proof. intros. apply gain_div; [easy|]. destruct Hrel. split; [auto with enclose|lra]. Qed.
  Lemma gain_growth : gain growth (1 + rel).
  Proof. unfold growth. auto with gain. Qed.
  Local Hint Resolve gain_loosened gain_growth : gain.

  Lemma carried c a lost e z v :
    0 <= c -> (1 - rel) * e <= z + lost -> v <= c * e + a -> v <= c / (1 - rel) * z + (a + c / (1 - rel) * lost).
  Proof.
    intros C H V. assert (0 <= c / (1 - rel)) by (apply Rle_mult_inv_pos; lra).
    replace c with (c / (1 - rel) * (1 - rel)) in V by (field; lra). nra.
  Qed.

  Definition each_after m of (C A : number) := Each m of (loosened C) (add Fast A (mul Fast (loosened C) Abs)).

  Lemma each_after_holds m of C A c a zs :
    gain C c -> gain A a -> Forall (fun z => exists e, 0 <= e /\ near rel abs e z /\ measure_of m of <= c * e + a) zs ->
    norm_holds zs (each_after m of C A).
  Proof.
    intros Hc Ha H. do 2 eexists. do 2 (split; [eauto with gain|]). revert H. apply Forall_impl.
    intros z (e & E & Z & V). apply (carried _ _ _ e); [apply Hc|now apply near_back|easy].
  Qed.

  Definition total_after m of (C A : number) (x : side) :=
    Total m of (loosened C) (add Fast A (mul Fast (loosened C) (mul Fast (length_of (each_ends x)) Abs))).

  Lemma total_after_holds m of C A c a x (g : R -> R) xs (ys : list R) zs :
    gain C c -> gain A a -> describes x xs -> Forall3 (fun x _ z => near rel abs (g x) z) xs ys zs ->
    measure_of m of <= c * mass (map g xs) + a -> norm_holds zs (total_after m of C A x).
  Proof.
    intros Hc Ha X H V. do 2 eexists. do 2 (split; [eauto 6 with gain|]). revert V. apply carried; [apply Hc|].
    rewrite (Lifting.related_length _ _ _ (ends_each _ _ X)). clear X.
    induction H as [|? ? ? ? ? ? [K _]%near_sizes]; [simpl; lra|]. cbn [length]. rewrite S_INR. simpl in *. lra.
  Qed.

  (** * A sum of terms that are not negative *)

  Definition summed (x : side) : list norm_fact :=
    flat_map (fun fact => match fact with Total m of C A => [each_after m of C A] | _ => [] end) (with_own x).

  Lemma summed_hold x xs z : describes x xs -> near rel abs (mass xs) z -> Forall (norm_holds [z]) (summed x).
  Proof.
    intros X Z. apply (flat_map_all _ _ _ _ (with_own_holds _ _ X)). intros []; auto. intros (k & b & K & B & V).
    constructor; [|easy]. apply (each_after_holds _ _ _ _ _ _ _ K B). eauto 6 using mass_not_negative.
  Qed.

  (** * Dividing by a norm *)

  Definition normalised (p : norm) (K : number) (x : side) : list norm_fact :=
    let scale := mul Fast growth K in
    [Envelope p (map (fun _ => (scale, Abs)) (each_ends x)); Small (ceiling_of (add Fast scale Abs))].

  Lemma normalised_hold p K k x xs (ys : list R) zs :
    gain K k -> describes x xs ->
    Forall3 (fun x _ z => exists q, near rel abs (x * q) z /\ Rabs q * norm_of p xs <= k) xs ys zs ->
    Forall (norm_holds zs) (normalised p K x).
  Proof.
    intros Hk X H. set (n := norm_of p xs) in *. assert (N : 0 <= n) by apply norm_not_negative.
    assert (Unit : norm_of p (map (Rmult (/ n)) xs) <= 1).
    { rewrite norm_scaled. fold n. destruct N as [N| <-]; [|lra]. rewrite Rabs_inv, Rabs_pos_eq, Rinv_l; lra. }
    assert (Each : Forall3 (fun x _ z => Rabs z <= (1 + rel) * k * Rabs (/ n * x) + abs) xs ys zs).
    { apply (related3_weaken _ _ _ _ _ H). intros v _ z In%(within_norm p) _ (q & [_ Z]%near_sizes & Q). fold n in In.
      assert (Rabs (v * q) <= k * Rabs (/ n * v)); [|destruct Hrel; nra]. pose proof (Rabs_pos (/ n * v)).
      replace (v * q) with (/ n * v * (q * n)); [rewrite (Rabs_mult (/ n * v)), (Rabs_mult q), (Rabs_pos_eq n); nra|].
      destruct N as [N|N]; [field; lra|]. apply Rabs_le_inv in In. replace v with 0 by lra. ring. }
    assert (Scale : gain (mul Fast growth K) ((1 + rel) * k)) by auto with gain. repeat constructor.
    - exists (map (Rmult (/ n)) xs). split; [easy|]. generalize (ends_each _ _ X).
      generalize (each_ends x). clearbody n.
      clear - Each Scale Habs. induction Each; intros l L; inversion_clear L; constructor; auto.
      now exists ((1 + rel) * k), abs.
    - apply (related3_results _ _ _ _ _ Each). intros v _ z In%(in_map (Rmult (/ n)))%(within_norm p) _ Z.
      destruct Scale as [S S'], Habs as [A _]. apply (ceiling_of_above _ _ _ (add_encloses _ _ _ _ _ S A)). nra.
  Qed.

  (** * Scaling or shifting a row that has an envelope *)

  Definition moved_limit (scaling : bool) (limit : number * number) (other : ends) :=
    let (s, t) := limit in let size := Point (size_of other) in
    if scaling then (mul Fast growth (mul Fast s size), add Fast (mul Fast growth (mul Fast t size)) Abs)
    else (mul Fast growth s, add Fast (mul Fast growth (add Fast t size)) Abs).

  Definition moved_envelope scaling p limits (others : list ends) :=
    Envelope p (map (fun pair => moved_limit scaling (fst pair) (snd pair)) (combine limits others)).

  Lemma moved_envelope_holds (scaling : bool) p limits others xs ys zs :
    norm_holds xs (Envelope p limits) -> Forall2 between others ys ->
    Forall3 (fun x y z => exists e, near rel abs e z /\ Rabs e <= if scaling then Rabs x * Rabs y
    else Rabs x + Rabs y) xs ys zs ->
    norm_holds zs (moved_envelope scaling p limits others).
  Proof.
    intros (ws & Unit & D) Y H. exists ws. split; [easy|]. clear Unit. revert limits ws others D Y.
    induction H as [|x y z ? ? ? (e & [_ Z]%near_sizes & E) _ Rest]; intros limits ws others D Y;
      inversion_clear D as [|[S T] w ? ? ? ? (s & t & Hs & Ht & X)];
        inversion_clear Y as [|i ? ? ? B]; constructor; auto.
    cbn [fst snd moved_limit] in *. pose proof (gain_size _ _ B) as Size. apply size_of_above in B as [_ B].
    pose proof (Rabs_pos x). pose proof (Rabs_pos y). pose proof (proj2 Hrel).
    destruct scaling; do 2 eexists; do 2 (split; [cbn [fst snd]; eauto 6 with gain|]); [|nra].
    assert (Rabs e <= (s * Rabs w + t) * real_of (size_of i)) by nra. nra.
  Qed.

  (** * An elementwise step *)

  (** A k such that x ≤ k e, where e is the exact result, and is not negative. *)
  Definition shrinking (op : operator) (x y : side) : option number :=
    if not_negative (all_ends x) then
      match op with
      | Copy | Max => Some one
      | Add => if not_negative (all_ends y) then Some one else None
      | Div => if is_positive (all_ends y) then Some (Point (size_of (all_ends y))) else None
      | _ => None
      end
    else None.

  Lemma shrinking_spec op x y xs ys :
    describes x xs -> describes y ys ->
    given (shrinking op x y) (fun K => exists k, gain K k /\
      forall a b, In a xs -> In b ys -> 0 <= meaning op a b /\ a <= k * meaning op a b).
  Proof.
    intros [_ _ _ X _] Y. destruct (ends_some _ _ Y) as [y0 Some], Y as [_ _ _ Y _].
    unfold shrinking. destruct not_negative eqn:E; [|easy].
    pose proof (fun a A => not_negative_spec _ a (X a A) E) as Signs. destruct op; try easy; cbn [meaning].
    - exists 1. split; [auto with gain|]. intros a b A%Signs _. lra.
    - destruct (not_negative (all_ends y)) eqn:F; [|easy]. exists 1. split; [auto with gain|].
      intros a b A%Signs B%Y%not_negative_spec; [lra|easy].
    - destruct is_positive eqn:F; [|easy]. eexists. split; [eauto with gain|]. intros a b A%Signs B%Y.
      pose proof (is_positive_spec _ _ B F). destruct (size_of_above _ _ B) as [_ S%Rabs_le_inv].
      assert (0 <= a / b) by (apply Rle_mult_inv_pos; lra). assert (a / b * b = a) by (field; lra). split; nra.
    - exists 1. split; [auto with gain|]. intros a b A%Signs _. pose proof (Rmax_l a b). lra.
  Qed.

  (** What follows from a fact about the first operand. *)
  Definition from_first (op : operator) (x y : side) (fact : norm_fact) : option norm_fact :=
    match fact, op with
    | Total m of C A, Copy => Some (total_after m of C A x)
    | Each Squares of C A, Sqrt => K <- in_proportion C A x ;; Some (each_after (Norm Euclidean) of (root Fast K) zero)
    | Each m of C A, _ => K <- shrinking op x y ;; Some (each_after m of (mul Fast C K) A)
    | Envelope p limits, Copy => Some (moved_envelope true p limits (map (fun _ => Ends 1 1) (each_ends x)))
    | Envelope p limits, Mul => Some (moved_envelope true p limits (each_ends y))
    | Envelope p limits, Add => Some (moved_envelope false p limits (each_ends y))
    | _, _ => None
    end.

  (** What follows from a fact about the second. *)
  Definition from_second (op : operator) (x y : side) (fact : norm_fact) : list norm_fact :=
    match fact, op with
    | Each (Norm p) of C A, Div =>
        match in_proportion C A y with
        | Some K =>
            if same_place of (at_place x) then normalised p K x
            else [Inverse p of (mul Fast K (add Fast (mul Fast growth (Point (size_of (all_ends x))))
                                                     (mul Fast Abs (Point (size_of (all_ends y))))))]
        | None => []
        end
    | Inverse p of K, Mul => if same_place of (at_place x) then normalised p K x else []
    | _, _ => []
    end.

  Section Step.
    Variables (op : operator) (x y : side) (xs ys zs : list R).
    Hypotheses (X : describes x xs) (Y : describes y ys) (H :
      Forall3 (fun x y z => near rel abs (meaning op x y) z) xs ys zs).

    Lemma from_first_holds fact : norm_holds xs fact -> given (from_first op x y fact) (norm_holds zs).
    Proof.
      destruct fact as [m of C A|m of C A| |p limits|]; try easy; intros Fact.
      - destruct op; try easy. destruct Fact as (c & a & Hc & Ha & V).
        apply (total_after_holds _ _ _ _ _ _ _ (fun x => x) _ _ _ Hc Ha X H). now rewrite map_id.
      - assert (Shrunk : given (K <- shrinking op x y ;; Some (each_after m of (mul Fast C K) A)) (norm_holds zs)).
        { step_by shrinking_spec. intros K (k & Hk & S). destruct Fact as (c & a & Hc & Ha & V).
          apply (each_after_holds _ _ _ _ (c * k) a); auto with gain. apply (related3_results _ _ _ _ _ H).
          intros v w z Hv Hw Z. exists (meaning op v w). destruct (S v w Hv Hw). rewrite Forall_forall in V.
          specialize (V v Hv). destruct Hc. repeat split; auto. nra. }
        destruct m; [exact Shrunk|]. destruct op; try exact Shrunk. clear Shrunk.
        eapply given_bind; [exact (in_proportion_spec _ _ _ _ _ _ X Fact)|]. intros K (k & Hk & S).
        apply (each_after_holds _ _ _ _ (sqrt k) 0); auto with gain. apply (related3_results _ _ _ _ _ H).
        intros v w z [_ V]%S _ Z. exists (sqrt v). repeat split; auto using sqrt_pos.
        rewrite Rplus_0_r, <- sqrt_mult_alt by apply Hk. now apply sqrt_le_1_alt.
      - destruct op; try easy.
        + apply (moved_envelope_holds true _ _ _ xs (map (fun _ => 1) xs) _ Fact).
          * pose proof (between_point _ fin_1) as One. rewrite real_1 in One.
            generalize (ends_each _ _ X). clear - One. induction 1; simpl; auto.
          * clear - H. induction H as [|v]; constructor; auto. exists v. rewrite Rabs_R1. split; [easy|lra].
        + apply (moved_envelope_holds false _ _ _ _ _ _ Fact (ends_each _ _ Y)), (related3_weaken _ _ _ _ _ H).
          intros v w z _ _ Z. eauto using Rabs_triang.
        + apply (moved_envelope_holds true _ _ _ _ _ _ Fact (ends_each _ _ Y)), (related3_weaken _ _ _ _ _ H).
          intros v w z _ _ Z. exists (v * w). now rewrite Rabs_mult; auto using Rle_refl.
    Qed.

    Lemma from_second_hold fact : norm_holds ys fact -> Forall (norm_holds zs) (from_second op x y fact).
    Proof.
      destruct fact as [|[p|] of C A|p of K| |]; try constructor; destruct op;
        try constructor; intros Fact; cbn [from_second].
      - pose proof (in_proportion_spec _ _ _ _ _ _ Y Fact) as S. destruct in_proportion as [K|]; [|easy].
        destruct S as (k & Hk & S). cbn [measure_of] in S.
        assert (Inverted : forall w, In w ys -> Rabs (/ w) * norm_of p (look of) <= k).
        { intros w [W V]%S. rewrite Rabs_inv, Rabs_pos_eq by lra. apply (Rmult_le_reg_l w); [easy|].
          rewrite <- Rmult_assoc, Rinv_r; lra. }
        destruct same_place eqn:E.
        + apply same_place_spec in E as ->. rewrite (looked _ _ X) in Inverted.
          apply (normalised_hold _ _ _ _ _ ys _ Hk X), (related3_weaken _ _ _ _ _ H).
          intros v w z _ W Z. exists (/ w). auto.
        + destruct (ends_some _ _ X), (ends_some _ _ Y). constructor; [|easy]. eexists. split; [eauto 7 with gain|].
          apply (related3_results _ _ _ _ _ H). intros v w z [_ V]%(ends_all _ _ X)%size_of_above W [_ Z]%near_sizes.
          destruct (size_of_above _ _ (ends_all _ _ Y _ W)) as [_ D%Rabs_le_inv]. destruct (S w W) as [_ N].
          specialize (Inverted w W). cbn [meaning] in Z. unfold Rdiv in Z. rewrite Rabs_mult in Z.
          pose proof (norm_not_negative p (look of)). set (n := norm_of _ _) in *.
          pose proof (Rabs_pos v). pose proof (Rabs_pos (/ w)). destruct Hk as [_ Hk], Hrel as [_ R], Habs as [_ B].
          assert (Rabs v * (Rabs (/ w) * n) <= real_of (size_of (all_ends x)) * k)
            by (apply Rmult_le_compat; auto; nra).
          assert (n <= k * real_of (size_of (all_ends y))) by nra.
          eapply Rle_trans; [apply Rmult_le_compat_r; eassumption|]. nra.
      - destruct same_place eqn:E; [|easy]. apply same_place_spec in E as ->. destruct Fact as (k & Hk & V).
        rewrite (looked _ _ X), Forall_forall in V.
        apply (normalised_hold _ _ _ _ _ ys _ Hk X), (related3_weaken _ _ _ _ _ H). intros v w z _ W Z. exists w. auto.
    Qed.

    Definition in_order : list norm_fact :=
      match op with Pow => [total_after Squares (at_place x) one zero x] | _ => [] end
      ++ flat_map (fun fact => or_nothing (from_first op x y fact)) (with_own x)
      ++ flat_map (from_second op x y) (known y).

    Lemma in_order_hold : Forall (norm_holds zs) in_order.
    Proof.
      unfold in_order. rewrite !Forall_app. repeat split.
      - destruct op; try easy. constructor; [|easy].
        apply (total_after_holds _ _ _ _ _ _ _ Rsqr _ _ _ gain_one gain_zero X H). simpl. rewrite (looked _ _ X).
        unfold squares. lra.
      - apply (flat_map_all _ _ _ _ (with_own_holds _ _ X)). auto using or_nothing_all, from_first_holds.
      - apply (flat_map_all _ _ _ _ (facts_hold _ _ Y)), from_second_hold.
    Qed.
  End Step.

  Definition elementwise (op : operator) (x y : side) : list norm_fact :=
    in_order op x y ++ match op with Add | Mul | Max => in_order op y x | _ => [] end.

  Theorem elementwise_hold op x y xs ys zs :
    describes x xs -> describes y ys -> Forall3 (fun x y z => near rel abs (meaning op x y) z) xs ys zs ->
    Forall (norm_holds zs) (elementwise op x y).
  Proof.
    intros X Y H. apply Forall_app. split; [now apply (in_order_hold _ _ _ xs ys)|].
    destruct op; try apply Forall_nil; apply (in_order_hold _ _ _ _ _ _ Y X); clear - H; induction H; constructor; auto;
      cbn [meaning]; [now rewrite Rplus_comm|now rewrite Rmult_comm|now rewrite Rmax_comm].
  Qed.
End Facts.

(** * Hölder's inequality *)

(** The dual norm of the scaled weights, squared if it is Euclidean, and the share of the shifts. *)
Fixpoint dual (p : norm) (limits : list (number * number)) (weights : list ends) : number * number :=
  match limits, weights with
  | (s, t) :: limits, w :: weights =>
      let (d, shifts) := dual p limits weights in
      let size := Point (size_of w) in let k := mul Fast s size in
      (match p with Taxicab => maximum Fast k d | Euclidean => add Fast (mul Fast k k) d end,
       add Fast (mul Fast t size) shifts)
  | _, _ => (zero, zero)
  end.

Definition greatest_mass_in (p : norm) limits weights : double :=
  let (d, shifts) := dual p limits weights in
  ceiling_of (add Fast match p with Taxicab => d | Euclidean => root Fast d end shifts).

Theorem greatest_mass_in_above look p limits weights zs vs terms :
  norm_holds look zs (Envelope p limits) -> Forall2 between weights vs ->
  Forall3 (fun z v term => term = z * v) zs vs terms ->
  above (greatest_mass_in p limits weights) (mass terms).
Proof.
  intros (ws & Unit & D) W H. set (finish d := match p with Taxicab => d | Euclidean => sqrt d end).
  assert (exists d t, gain (fst (dual p limits weights)) d /\ gain (snd (dual p limits weights)) t /\
                      mass terms <= finish d * norm_of p ws + t) as (d & t & Hd & Ht & K).
  { clear Unit. revert limits ws weights D W. induction H as [|z v ? ? ? terms -> _ Rest]; intros limits ws weights D W;
      inversion_clear D as [|[S T] w ? ? ws' ? (s & t & Hs & Ht & Z) D']; inversion_clear W as [|i ? ? ? B W'].
    - exists 0, 0. do 2 (split; [apply gain_zero|]). unfold finish. destruct p; simpl; rewrite ?sqrt_0; lra.
    - destruct (Rest _ _ _ D' W') as (d & shifts & Hd & Hshifts & K). clear Rest.
      cbn [dual]. destruct dual as [Dual Shifts].
      cbn [fst snd] in *. pose proof (gain_size _ _ B) as Size. apply size_of_above in B as [_ B].
      set (m := real_of (size_of i)) in *. pose proof (gain_mul _ _ _ _ Hs Size) as Hk.
      assert (Term : Rabs (z * v) <= s * m * Rabs w + t * m).
      { rewrite Rabs_mult. pose proof (Rabs_pos z). pose proof (Rabs_pos v). nra. }
      change (mass (z * v :: terms)) with (Rabs (z * v) + mass terms). pose proof (Rabs_pos w). destruct p.
      + exists (Rmax (s * m) d), (t * m + shifts). pose proof (Rmax_l (s * m) d). pose proof (Rmax_r (s * m) d).
        pose proof (mass_not_negative ws'). split; [destruct Hk, Hd; split; [auto with enclose|lra]|].
        split; [auto with gain|]. unfold finish in *. simpl in *. nra.
      + exists (s * m * (s * m) + d), (t * m + shifts). do 2 (split; [auto with gain|]).
        pose proof (sqrt_cauchy (s * m) (sqrt d) (Rabs w) (sqrt (squares ws'))) as Cauchy.
        rewrite !Rsqr_sqrt, <- Rsqr_abs in Cauchy by (apply Hd || apply mass_not_negative).
        unfold finish, norm_of in *. change (squares (w :: ws')) with (Rabs w² + squares ws').
        rewrite (Rabs_pos_eq w²) by apply Rle_0_sqr. unfold Rsqr in *. lra. }
  unfold greatest_mass_in. destruct dual as [Dual Shifts]. cbn [fst snd] in *.
  assert (F : gain match p with Taxicab => Dual | Euclidean => root Fast Dual end (finish d)).
  { unfold finish. destruct p; auto with gain. }
  destruct F as [F F']. apply (ceiling_of_above _ _ _ (add_encloses _ _ _ _ _ F (proj1 Ht))). nra.
Qed.
