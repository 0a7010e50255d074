(** A large run, cut into segments that are proved apart.

    A segment starts from hints about the tensors that cross the cut before it, computes some steps, and tests that it
    has reached the hints at the cut after it. No hint is trusted: if one is missed, the run is checked whole. *)

From Coq Require Import NArith ZArith Reals Lia List Bool Floats.
From Bignums Require Import BigZ.
From NNBounds Require Import Spec Packed Lifting Double Intervals Numbers Arithmetic Limbs Fixed Efforts Checker.
Import ListNotations.
Local Open Scope nat_scope.

Notation enclosure := (tensor (extended number)).
(** Some tensors of a program, and some of its steps, each with its number. *)
Definition known := list (name * enclosure).
Definition piece := list (name * expression).

(** * Ways to write hints. Nothing is proved about them. *)

Definition exact_hint : tensor double -> enclosure := map (map (fun x => Finite (Point x))).

Fixpoint with_digits (low : list PrimInt63.int) (high : list bigZ) : list bigZ :=
  match low, high with
  | d :: low, m :: high => (big_of d + BigZ.shiftl m 62)%bigZ :: with_digits low high
  | _, _ => []
  end.

(** Each element is (m − offset ± radius) / 2^scale. A row is a list for each digit of its m, from the lowest. *)
Definition ball_hint (width : N) (scale offset radius : Z) : list (list words) -> enclosure :=
  let '(scale, offset, radius) := (BigZ.of_Z scale, BigZ.of_Z offset, BigZ.of_Z radius) in
  map (fun digits => map (fun m => Finite (Wide (of_ball scale (m - offset, radius)%bigZ)))
                         (fold_right with_digits (repeat 0%bigZ (N.to_nat width)) (map listed digits))).

(** * A step needs only its operands *)

Definition operands (e : expression) : list name :=
  match e with
  | Data _ | Map0 _ _ => []
  | Map1 _ _ x | Fold _ _ _ x | Scan _ _ _ x => [x]
  | Map2 _ _ x y | Lookup x y | Dots _ x y _ _ => [x; y]
  | Map3 _ _ x y z | Select x y z => [x; y; z]
  | Move sources _ => sources
  end.

Definition alone (e : expression) : expression :=
  match e with
  | Data _ | Map0 _ _ => e
  | Map1 r op _ => Map1 r op 0
  | Map2 r op _ _ => Map2 r op 0 1
  | Map3 r op _ _ _ => Map3 r op 0 1 2
  | Select _ _ _ => Select 0 1 2
  | Move sources rows => Move (map N.of_nat (seq 0 (length sources))) rows
  | Lookup _ _ => Lookup 0 1
  | Fold r op start _ => Fold r op start 0
  | Scan r op start _ => Scan r op start 0
  | Dots r _ _ width rows => Dots r 0 1 width rows
  end%N.

Lemma traverse_length {A B} (f : A -> option B) xs : forall ys, traverse f xs = Some ys -> length xs = length ys.
Proof.
  induction xs as [|x xs Rest]; cbn; intros ys; [now intros [= <-]|].
  destruct (f x), traverse; try discriminate. intros [= <-]. cbn. auto.
Qed.

Lemma each_item {A} (xs : list A) : forall before,
  traverse (item (before ++ xs)) (map N.of_nat (seq (length before) (length xs))) = Some xs.
Proof.
  induction xs as [|x xs Rest]; intros before; [easy|]. cbn [length seq map traverse]. unfold item at 1.
  rewrite Nnat.Nat2N.id, nth_error_app2, Nat.sub_diag by easy. specialize (Rest (before ++ [x])).
  rewrite <- app_assoc, app_length, Nat.add_1_r in Rest. cbn in Rest |- *. now rewrite Rest.
Qed.

Lemma step_alone {A} (M : arithmetic A) env e xs :
  traverse (item env) (operands e) = Some xs -> step M xs (alone e) = step M env e.
Proof.
  destruct e; cbn [operands alone step traverse];
    try solve [repeat (destruct (item env _); [|discriminate]); now intros [= <-]].
  intros H. rewrite H. replace (length sources) with (length xs) by (symmetry; exact (traverse_length _ _ _ H)).
  now rewrite (each_item xs [] : traverse (item xs) (map _ (seq 0 _)) = _).
Qed.

(** * What is computed *)

Definition found (k : known) (x : name) : option enclosure := option_map snd (find (fun t => N.eqb (fst t) x) k).

Fixpoint advance next (k : known) (es : piece) : option known :=
  match es with
  | [] => Some k
  | (x, e) :: es => args <- traverse (fun y => if (y <? x)%N then found k y else None) (operands e) ;;
                    t <- next args (alone e) ;; advance next ((x, t) :: k) es
  end.

Definition is_within (v hint : extended number) : option unit :=
  if match v, hint with
     | Finite (Point a), Finite (Point b) => is_fin b && (a =? b)%float
     | Finite n, Finite (Wide i) => I.subset (interval_of n) i
     | _, _ => false
     end then Some tt else None.

Lemma is_within_spec v hint x : is_within v hint <> None -> contains v x -> contains hint x.
Proof.
  unfold is_within. intros H K. destruct K as [n y N|]; [|easy]. destruct hint as [[b| |i]|]; try now destruct n.
  - destruct n as [a| |]; try easy. destruct andb eqn:E; [|easy]. apply andb_prop in E as [B%is_fin_spec E].
    constructor. split; [easy|]. destruct N as [_ ->]. now apply eqb_back.
  - constructor. apply (I.subset_correct _ _ _ (interval_of_inside _ _ N)). destruct n; now destruct I.subset.
Qed.

Lemma traverse2_widens {A B C} (R : A -> B -> Prop) (test : A -> A -> option C) :
  (forall a hint x, test a hint <> None -> R a x -> R hint x) ->
  forall a hint x, traverse2 test a hint <> None -> Forall2 R a x -> Forall2 R hint x.
Proof.
  intros H a hint x K All. revert hint K. induction All as [|u v ? ? Head _ Rest]; intros [|h hs]; try easy.
  cbn [traverse2]. specialize (H u h v). specialize (Rest hs). destruct test, traverse2; try easy.
  constructor; [now apply H|now apply Rest].
Qed.

Definition reaches next (before : known) (es : piece) (after : known) : bool :=
  if k <- advance next before es ;;
     traverse (fun hint => t <- found k (fst hint) ;; traverse2 (traverse2 is_within) t (snd hint)) after
  then true else false.

(** Else the kernel may unfold it, and repeat the work without its virtual machine. *)
Strategy 100 [reaches].

(** * What that proves *)

Definition all_steps (p : program) (input : list (tensor double)) := setup p ++ map Data input ++ body p.

Definition part_of (all : list expression) (es : piece) : Prop :=
  map (fun x => item all (fst x)) es = map (fun x => Some (snd x)) es.

Section Meaning.
  Variable M : arithmetic value.

  (** Every tensor of a run, with an empty one in place of a fault. *)
  Definition tensors_from : list expression -> list (tensor value) -> list (tensor value) :=
    fold_left (fun env e => env ++ [match step M env e with Some t => t | None => [] end]).
  Notation tensors all := (tensors_from all []).

  Definition hold (all : list expression) : known -> Prop :=
    Forall (fun x => exists t, item (tensors all) (fst x) = Some t /\ Forall2 Rows (snd x) t).

  Definition no_fault_at (all : list expression) (x : name) : Prop :=
    forall e, item all x = Some e -> step M (tensors (firstn (N.to_nat x) all)) e <> None.

  (** In any program that has these steps: if the first hints hold, no step has a fault, and the later hints hold. *)
  Definition leads (before : known) (es : piece) (after : known) : Prop :=
    forall all, part_of all es -> hold all before -> Forall (no_fault_at all) (map fst es) /\ hold all after.

  Lemma tensors_extend all : forall env, exists more, tensors_from all env = env ++ more /\ length more = length all.
  Proof.
    induction all as [|e all Rest]; intros env; [exists []; now rewrite app_nil_r|]. cbn [tensors_from fold_left].
    edestruct Rest as (more & E & L). unfold tensors_from in E. rewrite E, <- app_assoc. eexists. split; [easy|].
    cbn. congruence.
  Qed.

  Lemma tensors_around all x e : item all x = Some e -> let env := tensors (firstn (N.to_nat x) all) in
    length env = N.to_nat x /\
    exists more, tensors all = env ++ match step M env e with Some t => t | None => [] end :: more.
  Proof.
    intros (a & b & -> & <-)%nth_error_split. rewrite firstn_app, firstn_all, Nat.sub_diag, app_nil_r. split.
    - now destruct (tensors_extend a []) as (? & -> & ?).
    - unfold tensors_from. rewrite fold_left_app. cbn [fold_left]. fold tensors_from.
      edestruct (tensors_extend b) as (more & -> & _). exists more. now rewrite <- app_assoc.
  Qed.

  Lemma found_refines all k x : hold all k -> refines (Forall2 Rows) (found k x) (item (tensors all) x).
  Proof.
    unfold found. induction 1 as [|[y t] k Head _ Rest]; [exact I|]. cbn [find fst].
    now destruct (N.eqb_spec y x) as [<-|].
  Qed.

  Lemma advance_leads next es : follows contains M next ->
    forall before after, advance next before es = Some after -> leads before es after.
  Proof.
    intros Next. induction es as [|[x e] es Rest]; intros before after; cbn [advance].
    { intros [= <-] all _ H. now split; [constructor|]. }
    intros Done all [= At Part] Before. destruct (tensors_around _ _ _ At) as (Length & more & Whole).
    set (env := tensors (firstn _ all)) in *.
    assert (Args : refines Outputs (traverse (fun y => if (y <? x)%N then found before y else None) (operands e))
                           (traverse (item env) (operands e))).
    { apply refines_traverse_same. intros y. destruct (N.ltb_spec y x); [|exact I].
      generalize (found_refines _ _ y Before). unfold item. now rewrite Whole, nth_error_app1 by lia. }
    destruct traverse as [args|]; [|discriminate]. destruct Args as (xs & Xs & Args).
    apply (Next _ _ (alone e)) in Args. rewrite (step_alone _ _ _ _ Xs) in Args.
    destruct next as [t|]; [|discriminate]. destruct Args as (v & Step & T). rewrite Step in Whole.
    destruct (Rest _ _ Done all Part) as [Later After].
    - constructor; [|easy]. exists v. unfold item. cbn [fst].
      now rewrite Whole, nth_error_app2, Length, Nat.sub_diag by lia.
    - split; [constructor|]; [|easy..]. intros e'. cbn [fst]. rewrite At. intros [= <-]. fold env. now rewrite Step.
  Qed.

  Theorem reaches_leads {next before es after} (answer : bool) :
    follows contains M next -> reaches next before es after = answer -> answer = true -> leads before es after.
  Proof.
    unfold reaches. intros Next <-. destruct advance as [k|] eqn:E; [|easy]. intros Met all Part Before.
    destruct (advance_leads _ _ Next _ _ E all Part Before) as [Steps K]. split; [easy|].
    induction after as [|[x hint] after Rest]; [constructor|]. cbn [traverse fst snd] in Met.
    generalize (found_refines _ _ x K). destruct (found k x) as [t|]; [|easy]. intros (v & V & T).
    generalize (traverse2_widens _ _ (traverse2_widens _ _ is_within_spec) t hint v).
    destruct traverse2; [|easy]. intros Wider. constructor; [exists v; split; [|apply Wider]; easy|].
    apply Rest. now destruct traverse.
  Qed.

  Lemma leads_on a b c es es' : leads a es b -> leads b es' c -> leads a (es ++ es') c.
  Proof.
    intros First Second all Part A. assert (part_of all es /\ part_of all es') as [P Q].
    { clear - Part. unfold part_of in *. induction es; [easy|]. injection Part as Head Others.
      apply IHes in Others as [First Second]. split; [exact (f_equal2 cons Head First)|easy]. }
    destruct (First all P A) as [? [? ?]%(Second all Q)]. rewrite map_app, Forall_app. auto.
  Qed.

  Lemma steps_app a b : forall env, steps M env (a ++ b) = (env <- steps M env a ;; steps M env b).
  Proof. induction a; intros; cbn [app steps]; [|destruct step]; auto. Qed.

  Lemma without_faults all : (forall x, x < length all -> no_fault_at all (N.of_nat x)) ->
    steps M [] all = Some (tensors all).
  Proof.
    unfold no_fault_at, item. setoid_rewrite Nnat.Nat2N.id. induction all as [|e all Earlier] using rev_ind; [easy|].
    rewrite app_length, Nat.add_1_r. intros H. rewrite steps_app, Earlier.
    - specialize (H (length all) (le_n _) e). rewrite nth_error_app2, firstn_app, firstn_all, Nat.sub_diag, app_nil_r in H
        by easy.
      unfold tensors_from at 2. rewrite fold_left_app. cbn [steps fold_left]. fold tensors_from.
      destruct step; [easy|now destruct H].
    - intros x X e' E. specialize (H x ltac:(lia) e'). rewrite nth_error_app1, firstn_app in H by easy.
      replace (x - length all) with 0 in H by lia. rewrite app_nil_r in H. auto.
  Qed.

  (** * Putting segments together *)

  Record segment (before after : known) :=
    Segment { its_steps : piece; reached : bool; sound : reached = true -> leads before its_steps after }.
  Global Arguments Segment {before after}. Global Arguments its_steps {before after}.
  Global Arguments reached {before after}.

  Lemma staying k : true = true -> leads k [] k.
  Proof. now split; [constructor|]. Qed.

  Lemma joining {a b c} (s : segment a b) (t : segment b c) :
    reached s && reached t = true -> leads a (its_steps s ++ its_steps t) c.
  Proof. intros [S%sound T%sound]%andb_prop. exact (leads_on _ _ _ _ _ S T). Qed.

  Definition at_start : segment [] [] := Segment [] true (staying []).
  Definition followed {a b c} (s : segment a b) (t : segment b c) : segment a c := Segment _ _ (joining s t).

  (** Segments from the start of a run, and the steps that are left after them. *)
  Record cut_run (p : program) (input : list (tensor double)) := CutRun {
    last_cut : known; so_far : segment [] last_cut; left_over : piece;
    faithful : part_of (all_steps p input) (its_steps so_far ++ left_over) }.
  Global Arguments CutRun p input {last_cut}. Global Arguments last_cut {p input}.
  Global Arguments so_far {p input}. Global Arguments left_over {p input}.

  Definition finished next {p input} (r : cut_run p input) : option (list enclosure) :=
    let numbers := map fst (its_steps (so_far r) ++ left_over r) in
    if reached (so_far r) && forallb (fun x => existsb (N.eqb (N.of_nat x)) numbers) (seq 0 (length (all_steps p input)))
    then k <- advance next (last_cut r) (left_over r) ;; traverse (found k) (outputs p) else None.

  Theorem finished_refines next {p input} (r : cut_run p input) :
    follows contains M next -> refines Outputs (finished next r) (run M p input).
  Proof.
    intros Next. unfold finished. cbv zeta. destruct andb eqn:E; [|exact I]. apply andb_prop in E as [S%sound Covered].
    destruct advance as [k|] eqn:A; [|exact I]. apply (advance_leads _ _ Next) in A.
    destruct (leads_on _ _ _ _ _ S A _ (faithful _ _ r) (Forall_nil _)) as [Steps K].
    assert (Whole : steps M [] (all_steps p input) = Some (tensors (all_steps p input))).
    { apply without_faults. intros x X. rewrite forallb_forall in Covered. rewrite Forall_forall in Steps.
      destruct (proj1 (existsb_exists _ _) (Covered x ltac:(apply in_seq; lia))) as (y & Y & ->%N.eqb_eq). auto. }
    unfold all_steps at 1 in Whole. rewrite steps_app in Whole. unfold run. destruct (steps M [] (setup p)); [|easy].
    rewrite Whole. apply refines_traverse_same. intros x. now apply found_refines.
  Qed.
End Meaning.

(** * Checking a group of one input *)

Definition only_input (g : group) := match cases g with [c] => input c | _ => [] end.

Section Checking.
  Variables (how : plan) (common : list claim) (g : group) (e : effort).
  Variables (floats : cut_run pinned (float_side (model g)) (only_input g))
            (exacts : cut_run real (real_side (model g)) (only_input g)).

  Definition from_segments : option report :=
    match cases g with
    | [c] => outputs <- finished pinned replay_step floats ;;
             let r := report_at (summing_up how) (level_of e) (common ++ claims c) c outputs
                                (finished real (enclosing e) exacts) in
             if settled c r then Some r else None
    | _ => None
    end.

  Definition segments_or_whole := match from_segments with Some r => [r] | None => check_group how common g end.

  Theorem segments_sound : reported common g segments_or_whole.
  Proof.
    unfold segments_or_whole. destruct from_segments as [r|] eqn:E; [|apply check_group_sound]. revert E.
    generalize (finished_refines _ _ floats replay_step_follows) (finished_refines _ _ exacts (enclosing_follows e)).
    unfold from_segments, reported. generalize (finished _ replay_step floats) (finished _ (enclosing e) exacts).
    unfold only_input. intros outputs enclosures. destruct (cases g) as [|c []], outputs; try discriminate. cbv zeta.
    intros F X.
    destruct settled; [intros [= <-]|discriminate]. constructor; [now apply report_at_truthful|constructor].
  Qed.

  Definition check_in_segments : checked common :=
    {| subject := g; reports := segments_or_whole; evidence := segments_sound |}.
End Checking.

(** * Tactics, which are not trusted *)

Tactic Notation "say_if_missed" constr(reached) string(segment) :=
  lazymatch eval cbv in reached with
  | true => idtac
  | false => idtac "Segment" segment "does not reach its hints, so its input is checked whole"
  end.

(** The kernel compares the steps of the segments with those of the program. *)
Ltac by_comparison :=
  lazymatch goal with |- part_of _ ?es => exact_no_check (eq_refl (map (fun x : name * expression => Some (snd x)) es)) end.
