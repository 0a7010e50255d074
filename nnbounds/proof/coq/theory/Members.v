(** The checker of claims about every member, on a set of inputs. *)

From Coq Require Import NArith Reals Lra Lia List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Numbers Arithmetic Family Outcomes Pinned Ends Cells Ranges.
Import ListNotations.
Local Open Scope R_scope.

Notation Outputs R := (Forall2 (Forall2 (Forall2 R))).

Fixpoint forallb2 {A B} (test : A -> B -> bool) (xs : list A) (ys : list B) : bool :=
  match xs, ys with
  | [], [] => true
  | x :: xs, y :: ys => if test x y then forallb2 test xs ys else false
  | _, _ => false
  end.

Lemma forallb2_spec {A B C D} (R : A -> C -> Prop) (S : B -> D -> Prop) test (Q : C -> D -> Prop) :
  (forall a x b y, R a x -> S b y -> test a b = true -> Q x y) ->
  forall a x b y, Forall2 R a x -> Forall2 S b y -> forallb2 test a b = true -> Forall2 Q x y.
Proof.
  intros H a x b y K. revert b y. induction K; intros ? ? []; try easy. cbn [forallb2].
  destruct test eqn:E; [eauto|easy].
Qed.

Lemma forallb_spec {A B} (R : A -> B -> Prop) test (Q : B -> Prop) :
  (forall a x, R a x -> test a = true -> Q x) -> forall a x, Forall2 R a x -> forallb test a = true -> Forall Q x.
Proof. intros H. induction 1; [easy|]. intros [? ?]%andb_prop. eauto. Qed.

(** * Bounds *)

Definition difference (s : span) (exact : ends) := plus (ends_of s) (opposite exact).

Definition stays_close (atol rtol : double) (c : cell) (exact : extended number) : bool :=
  match c, exact with
  | Finite s, Finite n =>
      match (a <- from_to atol atol ;; r <- from_to rtol rtol ;; z <- of_number n ;; d <- difference s z ;;
             room <- (if is_point r 0 then Some a else share <- times r (magnitudes z) ;; plus a share) ;;
             Some (negb (low room <? size_of d)%float))
      with Some answer => answer | None => false end
  | Infinite s, Infinite t => Bool.eqb s t
  | _, _ => false
  end.

Lemma stays_close_spec atol rtol c y n z :
  covers c y -> contains n z -> stays_close atol rtol c n = true -> close atol rtol y z.
Proof.
  intros [s u [U _]|s] [m v V|t]; try easy; [|apply eqb_prop]. unfold stays_close.
  set (answer := a <- from_to atol atol ;; _).
  enough (K : given answer (fun b => b = true -> close atol rtol (Finite u) (Finite v))) by now destruct answer.
  pose proof (fun x => from_to_around _ _ _ (below_self x) (above_self x)) as Point. unfold answer.
  step_by Point. intros a A. step_by Point. intros r R. step_by of_number_around. intros i Z.
  eapply given_bind; [exact (plus_around _ _ _ _ U (opposite_between _ _ Z))|]. intros d [F D]%size_of_above.
  apply given_bind with (R := fun room => between room (real_of atol + real_of rtol * Rabs v)).
  - destruct is_point eqn:E; [now rewrite (is_point_spec _ _ _ R fin_0 E), real_0, Rmult_0_l, Rplus_0_r|].
    eapply given_bind; [exact (times_around _ _ _ _ R (magnitudes_between _ _ Z))|]. intros. now apply plus_around.
  - intros room (L & _ & Room). cbn [given close]. compared; [easy|]. unfold Rminus. lra.
Qed.

(** A guess at the least bound that [stays_close] accepts. Nothing is proved of it. *)
Definition widest {A B} (gap : A -> B -> double) (xs : list A) (ys : list B) : double :=
  fold_right (fun pair => greater (gap (fst pair) (snd pair))) 0%float (combine xs ys).

Definition gap (c : cell) (exact : extended number) : double :=
  match (s <- finite c ;; n <- finite exact ;; z <- of_number n ;; difference s z) with
  | Some d => size_of d
  | None => 0%float
  end.

(** * The argmax *)

Definition surely_under (c : double) (x : cell) :=
  match x with Finite s => (high (ends_of s) <? c)%float | _ => false end.

Definition never_over (c : double) (x : cell) :=
  match x with Finite s => negb (c <? high (ends_of s))%float | _ => false end.

Definition wins (row : list cell) (k : N) : bool :=
  match skipn (N.to_nat k) row with
  | Finite w :: after =>
      let c := low (ends_of w) in
      forallb (surely_under c) (firstn (N.to_nat k) row) && forallb (never_over c) after
  | _ => false
  end.

Definition under (w : R) (v : value) := exists x, v = Finite x /\ x < w.
Definition at_most (w : R) (v : value) := exists x, v = Finite x /\ x <= w.
Definition argmax (row : list value) := match row with [] => None | x :: xs => argmax_from pinned x 0 1 xs end.

Lemma argmax_step b x k i xs :
  argmax_from pinned (Finite b) k i (Finite x :: xs)
  = if Rlt_bool b x then argmax_from pinned (Finite x) i (N.succ i) xs
  else argmax_from pinned (Finite b) k (N.succ i) xs.
Proof. simpl. now destruct Rlt_bool; rewrite integer_of_IZR. Qed.

Lemma argmax_of_winner w before after :
  Forall (under w) before -> Forall (at_most w) after ->
  argmax (before ++ Finite w :: after) = Some (N.of_nat (length before)).
Proof.
  intros Before After. assert (Stays : forall k i, argmax_from pinned (Finite w) k i after = Some k).
  { induction After as [|? ? (x & -> & X)]; intros; [easy|]. now rewrite argmax_step, Rlt_bool_false by lra. }
  destruct Before as [|? before (b & -> & B) Before]; [apply Stays|]. cbn [app argmax].
  replace (N.of_nat _) with (1 + N.of_nat (length before))%N by (cbn [length]; lia). generalize 1%N 0%N. revert b B.
  induction Before as [|? ? (x & -> & X) _ Rest]; intros b B i k; cbn [app length]; rewrite argmax_step.
  - rewrite Rlt_bool_true, Stays by easy. f_equal. lia.
  - destruct Rlt_bool; rewrite Rest by easy; f_equal; lia.
Qed.

Lemma wins_spec row vs k : Rows row vs -> wins row k = true -> argmax vs = Some k.
Proof.
  intros H. unfold wins. pose proof (related_firstn _ (N.to_nat k) _ _ H) as Before.
  pose proof (firstn_skipn (N.to_nat k) vs) as Split. pose proof (skipn_length (N.to_nat k) vs) as Length.
  destruct (related_skipn _ (N.to_nat k) _ _ H) as [|? ? rest after [s w [(L & _ & W) _]|] After]; try easy.
  intros [A B]%andb_prop. rewrite <- Split, argmax_of_winner, firstn_length; [f_equal; simpl in Length; lia| |];
    [revert Before A|revert After B]; apply forallb_spec; (intros ? ? [t v [(_ & U & X) _]|]; [|easy]);
    cbn [surely_under never_over]; compared; try easy; exists v; (split; [easy|lra]).
Qed.

(** * Claims *)

Definition confirms (cs : list (tensor cell)) (exacts : list (tensor (extended number))) (c : claim) : bool :=
  match c with
  | Within atol rtol => forallb2 (forallb2 (forallb2 (stays_close atol rtol))) cs exacts
  | OutputWithin k bound =>
      match item cs k, item exacts k with Some y, Some z =>
        forallb2 (forallb2 (stays_close bound 0)) y z | _, _ => false end
  | OutputsFinite => forallb (forallb (forallb (fun c => if finite c then true else false))) cs
  | SameArgmax =>
      match item cs 0%N, classes (enclosed Fast) exacts with
      | Some first, Some ks => forallb2 wins first ks
      | _, _ => false
      end
  | _ => false
  end.

Lemma confirms_spec cs floats ns exacts c :
  Outputs covers cs floats -> Outputs contains ns exacts -> confirms cs ns c = true -> true_of floats exacts c.
Proof.
  intros A B. destruct c as [atol rtol|k bound| | | | | |]; cbn [confirms true_of]; [| | | |easy..].
  - revert cs floats ns exacts A B. do 3 apply forallb2_spec. apply stays_close_spec.
  - unfold tensor. generalize (refines_item _ _ _ k A) (refines_item _ _ _ k B).
    destruct (item cs k) as [s|], (item ns k) as [t|]; try easy. intros (v & -> & V) (w & -> & W) K.
    exists v, w. repeat split. revert s v t w V W K. do 2 apply forallb2_spec. apply stays_close_spec.
  - revert cs floats A. do 3 apply forallb_spec. now intros ? ? [].
  - generalize (refines_item _ _ _ 0%N A) (refines_classes _ _ _ (enclosed_approximates Fast) _ _ B). unfold tensor.
    destruct (item cs 0%N) as [first|], (classes _ ns) as [ks|]; try easy. intros (rows & E & First) (? & -> & <-) K.
    exists ks. split; [|easy]. unfold classes, tensor. rewrite E. change (traverse argmax rows = Some ks).
    apply (forallb2_spec Rows eq _ (fun vs k => argmax vs = Some k)) with (2 := First) (3 := related_same ks) in K.
    + clear - K. induction K as [|? ? ? ? Head _ Rest]; simpl; now rewrite ?Head, ?Rest.
    + intros row vs k ? H <-. now apply wins_spec.
Qed.

(** A bound for every member, whether they all have the real argmax, and which of the input's claims they all meet. *)
Record assessment := Assessment { own_bound : double; stable : bool; confirmed : list bool }.

Definition justified (P : profile) (n : network) (c : case) (a : assessment) : Prop :=
  fin (own_bound a) /\ all_satisfy P n (input c) (Within (own_bound a) 0) /\
  (stable a = true -> all_satisfy P n (input c) SameArgmax) /\
  Forall2 (fun flag claim => flag = true -> all_satisfy P n (input c) claim) (confirmed a) (claims c).

Definition assess_batch (P : profile) (b : batch) : list (option assessment) :=
  let members := enclose_runs P false (batch_network b) in
  let real_run := run (enclosed Fast) (real_side (programs (batch_network b))) in
  map (fun c =>
    loaded <- traverse (traverse (traverse load_cell)) (input c) ;; cs <- members loaded ;;
    exacts <- real_run (input c) ;;
    let bound := widest (widest (widest gap)) cs exacts in
    if (is_fin bound && confirms cs exacts (Within bound 0))%bool
    then Some (Assessment bound (confirms cs exacts SameArgmax) (map (confirms cs exacts) (claims c)))
    else None) (batch_cases b).

Definition assessed (P : profile) (b : batch) (answers : list (option assessment)) : Prop :=
  Forall2 (fun answer c => given answer (justified P (batch_network b) c)) answers (batch_cases b).

Lemma traverse_given {A B} (R : B -> A -> Prop) (f : A -> option B) :
  (forall x, given (f x) (fun y => R y x)) -> forall xs, given (traverse f xs) (fun ys => Forall2 R ys xs).
Proof. intros H. induction xs; [constructor|]. cbn [traverse]. step_by H. intros. step_by IHxs. now constructor. Qed.

Theorem assess_batch_sound P b answers : assess_batch P b = answers -> assessed P b answers.
Proof.
  intros <-. unfold assessed, assess_batch. cbv zeta.
  induction (batch_cases b) as [|c rest]; constructor; [|assumption].
  apply given_bind with (R := fun loaded => Outputs holds_input loaded (input c)).
  { apply traverse_given, traverse_given, traverse_given, load_cell_refines. }
  intros loaded H. eapply given_bind; [exact (enclose_runs_bounds _ _ _ _ _ H)|]. intros cs Always.
  eapply given_bind; [apply (refines_run _ _ _ (enclosed_approximates Fast))|]. intros ns (exacts & E & Exacts).
  assert (K : forall claim, confirms cs ns claim = true -> all_satisfy P (batch_network b) (input c) claim).
  { intros claim C. exists exacts. split; [easy|]. apply (always_weaken _ _ _ Always). eauto using confirms_spec. }
  destruct andb eqn:Bound; [|easy]. apply andb_prop in Bound as [F%is_fin_spec Bound%K].
  repeat split; [easy|easy|apply K|].
  cbn [confirmed]. induction (claims c); constructor; auto.
Qed.

(** * A whole set. An export names each batch's [evaluated], so that Coq's virtual machine computes it once. *)

Record evaluated (P : profile) :=
  { evaluated_batch : batch; answers : list (option assessment); by_assessing :
      assess_batch P evaluated_batch = answers }.
Arguments evaluated_batch {P}. Arguments answers {P}.

Definition evaluate P b : evaluated P :=
  {| evaluated_batch := b; answers := assess_batch P b; by_assessing := eq_refl |}.

Corollary answers_sound {P} (result : evaluated P) found :
  answers result = found -> assessed P (evaluated_batch result) found.
Proof. intros <-. apply assess_batch_sound, by_assessing. Qed.

Section Sets.
  Context {P : profile} (results : list (evaluated P)).
  Notation set := (map evaluated_batch results).
  Definition all_answers := flat_map answers results.

  Lemma all_justified : Forall2 (fun answer '(n, c) => given answer (justified P n c)) all_answers (all_inputs set).
  Proof.
    unfold all_answers, all_inputs. induction results as [|[b found E] rest]; [constructor|].
    apply Forall2_app; [|assumption].
    cbn [answers evaluated_batch]. apply assess_batch_sound in E. induction E; simpl; auto.
  Qed.

  Definition greatest_bound : double :=
    fold_right (fun answer => greater match answer with Some a => own_bound a | None =>
      0%float end) 0%float all_answers.

  Definition bounded_by (bound : double) : bool :=
    is_fin bound && forallb (fun answer => match answer with Some a =>
      negb (bound <? own_bound a)%float | None => false end) all_answers.

  Theorem bound_sound bound :
    bounded_by bound = true -> every_input set (fun n c => all_satisfy P n (input c) (Within bound 0)).
  Proof.
    intros [F%is_fin_spec All]%andb_prop b c B C.
    apply (forallb_spec _ _ (fun '(n, c) => all_satisfy P n (input c) (Within bound 0))) with (2 :=
      all_justified) in All.
    - apply (proj1 (Forall_forall _ _) All (batch_network b, c)), in_flat_map. eauto using in_map.
    - intros [a|] [n d]; [|easy]. intros (A & (exacts & E & H) & _). compared; [easy|]. exists exacts. split; [easy|].
      apply (always_weaken _ _ _ H). intros floats _ K. do 3 (apply (related_weaken _ _ _ _ K); clear K; intros ? ? K).
      revert K. unfold close. repeat match goal with v : value |- _ => destruct v end; auto. lra.
  Qed.

  Definition stable_flags := map (fun answer => match answer with Some a => stable a | None => false end) all_answers.
  Definition stable_count := N.of_nat (count_occ bool_dec stable_flags true).

  Theorem stable_sound k : stable_count = k -> at_least_of k set (fun n c => all_satisfy P n (input c) SameArgmax).
  Proof.
    exists stable_flags. split; [|easy]. unfold stable_flags.
    induction all_justified as [|[a|] [n c] ? ? K]; constructor; try easy. apply K.
  Qed.
End Sets.

Corollary no_member_faults {P set claim} :
  every_input set (fun n c => all_satisfy P n (input c) claim) ->
  every_input set (fun n c => ~ runs P n (input c) None).
Proof. intros H b c B C Fault. destruct (H b c B C) as (exacts & _ & K). now destruct (K _ Fault) as (? & ? & _). Qed.
