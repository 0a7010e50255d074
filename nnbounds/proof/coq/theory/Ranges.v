(** Running a program on cells, for every member at once. *)

From Coq Require Import NArith Reals Lra Lia List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Numbers Functions Family Outcomes Pinned Ends Cells Norms Facts.
Import ListNotations.

Local Hint Extern 0 (Forall _ _) => apply Forall_nil : core.

Notation Rows := (Forall2 covers).
Notation Tensors := (Forall2 Rows).

(** * Choices that depend on the input *)

Definition join_cells (a b : cell) : option cell :=
  match a, b with
  | Finite s, Finite t => Some (Finite (Span (join (ends_of s) (ends_of t)) (surely_integer s && surely_integer t)))
  | Infinite s, Infinite t => if Bool.eqb s t then Some a else None
  | _, _ => None
  end.

Lemma join_cells_spec a b x y : covers a x -> covers b y -> given (join_cells a b) (fun c => covers c x /\ covers c y).
Proof.
  intros [s u U|s] [t v V|t]; try easy; [|destruct s, t; repeat constructor].
  destruct (join_between _ _ _ _ (proj1 U) (proj1 V)).
  split; constructor; (split; [easy|intros [A B]%andb_prop]); eauto using surely_integer_spec.
Qed.

Lemma integer_of_IZR k : integer_of (IZR k) = Some k.
Proof. unfold integer_of. now rewrite Zfloor_IZR, Req_bool_true. Qed.

Definition choose_cell (condition : cell) (branches : cell * cell) : option cell :=
  s <- finite condition ;;
  match single_integer s with
  | Some k => Some (if (k =? 0)%Z then snd branches else fst branches)
  | None => if integral s then join_cells (fst branches) (snd branches) else None
  end.

Lemma choose_cell_refines c v a b :
  covers c v -> covers (fst a) (fst b) /\ covers (snd a) (snd b) ->
  refines covers (choose_cell c a) (choose pinned v b).
Proof.
  intros [s x X|] [A B]; [|easy]. unfold choose_cell, choose. cbn [finite integer pinned reals_with].
  pose proof (single_integer_spec _ _ X) as K. destruct single_integer as [k|].
  - rewrite K. apply refines_some. now destruct Z.eqb.
  - destruct (integral s) eqn:E; [|easy]. destruct (proj2 X E) as [k ->]. rewrite integer_of_IZR.
    eapply given_weaken; [exact (join_cells_spec _ _ _ _ A B)|]. intros j [].
    eexists. split; [easy|]. now destruct Z.eqb.
Qed.

(** The rows from [first] to [first + more], joined. *)
Fixpoint joined_rows (table : tensor cell) (first : Z) (more : nat) : option (list cell) :=
  row <- indexed table first ;;
  match more with
  | O => Some row
  | S more => rest <- joined_rows table (first + 1) more ;; traverse2 join_cells row rest
  end.

Lemma joined_rows_refines table values more : Tensors table values ->
  forall first k, (first <= k <= first + Z.of_nat more)%Z ->
  refines Rows (joined_rows table first more) (indexed values k).
Proof.
  intros T. induction more as [|more Rest]; intros first k K; cbn [joined_rows];
    (eapply given_bind; [exact (refines_indexed _ _ _ first T)|]); intros row (vs & E & Own).
  - replace k with first by lia. now exists vs.
  - pose proof (Rest (first + 1)%Z (Z.max k (first + 1)) ltac:(lia)) as Later. destruct joined_rows as [rest|]; [|easy].
    destruct Later as (ws & E' & Later). destruct traverse2 as [both|] eqn:J; [|easy]. apply traverse2_some in J.
    assert (Rows both vs /\ Rows both ws) as [V W].
    { clear - J Own Later. revert vs ws Own Later. induction J as [|a b c ? ? ? J _ Rest]; intros vs ws V W;
        inversion_clear V as [|? ? ? ? A As]; inversion_clear W as [|? ? ? ? B Bs]; [easy|].
      destruct (given_some _ _ _ (join_cells_spec _ _ _ _ A B) J), (Rest _ _ As Bs). auto. }
    destruct (Z.eq_dec k first) as [->|N]; [now exists vs|]. rewrite Z.max_l in E' by lia. now exists ws.
Qed.

Definition lookup_cells (table : tensor cell) (index : cell) : option (list cell) :=
  s <- finite index ;; first <- as_integer (Point (low (ends_of s))) ;; last <- as_integer (Point (high (ends_of s))) ;;
  if (surely_integer s && (last - first <? 2 * Z.of_nat (length table))%Z)%bool
  then joined_rows table first (Z.to_nat (last - first)) else None.

Lemma lookup_cells_refines table values c v :
  Tensors table values -> covers c v -> refines Rows (lookup_cells table c) (i <- integer pinned v ;; indexed values i).
Proof.
  intros T [s x X|]; [|easy]. unfold lookup_cells. cbn [finite integer pinned reals_with].
  pose proof X as [(L & U & K) _].
  destruct (as_integer (Point (low _))) as [first|] eqn:A; [|easy].
  destruct (as_integer (Point (high _))) as [last|] eqn:B; [|easy].
  destruct surely_integer eqn:E; [|easy]. destruct Z.ltb; [|easy]. destruct (surely_integer_spec _ _ X E) as [k ->].
  rewrite (integer_of_spec _ _ (as_integer_spec _ _ _ (point_encloses _ L) A)) in K.
  rewrite (integer_of_spec _ _ (as_integer_spec _ _ _ (point_encloses _ U) B)) in K. destruct K as [K%le_IZR K'%le_IZR].
  rewrite integer_of_IZR. apply joined_rows_refines; [easy|lia].
Qed.

Lemma related_prefixes {A B} (R : A -> B -> Prop) xs ys :
  Forall2 R xs ys -> Forall2 (Forall2 R) (prefixes xs) (prefixes ys).
Proof.
  induction 1 as [|x y ? ? Head _ Rest]; cbn [prefixes map]; constructor; [auto|]. induction Rest; simpl; auto.
Qed.

(** * One step *)

(** For each tensor, its cells and the facts about each of its rows. *)
Record state := State { tensors : list (tensor cell); found : list (list (list fact)) }.

Definition operand_at (s : state) (x : name) (i : nat) : operand :=
  Operand (x, i) (nth i (nth (N.to_nat x) (tensors s) []) []) (nth i (nth (N.to_nat x) (found s) []) []).

Definition row_in (env : list (tensor value)) (at_ : place) : list value :=
  nth (snd at_) (nth (N.to_nat (fst at_)) env []) [].

Definition true_facts (env : list (tensor value)) (facts : list (list fact)) (t : tensor value) : Prop :=
  forall i, Forall (true_fact (row_in env) (nth i t [])) (nth i facts []).

(** A fact names earlier rows, so it stays true as the run goes on. *)
Definition tracks (s : state) (env : list (tensor value)) : Prop :=
  Forall2 Tensors (tensors s) env /\ forall later, Forall2 (true_facts (env ++ later)) (found s) env.

Lemma operand_at_spec s env later x t i :
  tracks s env -> item env x = Some t -> stands_for (row_in (env ++ later)) (operand_at s x i) (nth i t []).
Proof.
  intros [Cells Facts] E. unfold item in E.
  assert (L : (N.to_nat x < length env)%nat) by (apply nth_error_Some; congruence).
  rewrite <- (nth_error_nth _ _ [] E). split; cbn [operand_at place_of cells_of facts_of].
  - unfold row_in. cbn [fst snd]. now rewrite app_nth1.
  - now repeat apply related_nth.
  - apply (related_nth _ _ _ _ _ _ (Facts later)). intros [|j]; constructor.
Qed.

Lemma related_row {A B} (R : list A -> list B -> Prop) xs ys i :
  Forall2 R xs ys -> (i < length ys)%nat -> R (nth i xs []) (nth i ys []).
Proof. intros H. revert i. induction H; intros [|i] L; simpl in *; auto with arith; lia. Qed.

Fixpoint tightened (facts : list (list fact)) (t : tensor cell) : tensor cell :=
  match facts, t with
  | own :: facts, row :: t => fold_right tighten row own :: tightened facts t
  | _, _ => t
  end.

Lemma tightened_covers env cells t :
  Tensors cells t -> forall facts, true_facts env facts t -> Tensors (tightened facts cells) t.
Proof.
  induction 1 as [|row vs ? ? Own Others Rest]; intros [|own facts] F; constructor;
    auto; [|apply Rest; intros i; exact (F (S i))].
  specialize (F O). simpl in F. induction F; simpl; eauto using tighten_covers.
Qed.

Section Running.
  Variables (P : profile) (with_norms : bool) (pairs : list (name * name)).

  Definition cell_step (s : state) (e : expression) : option (tensor cell) :=
    let env := tensors s in
    match e with
    | Map0 r op => c <- result_cell P r op [] ;; Some [[c]]
    | Map1 r op x => x <- item env x ;; traverse (traverse (fun a => result_cell P r op [a])) x
    | Map2 r op x y =>
        x <- item env x ;; y <- item env y ;; traverse2 (traverse2 (fun a b => result_cell P r op [a; b])) x y
    | Map3 r op x y z =>
        x <- item env x ;; y <- item env y ;; z <- item env z ;; yz <- zipped y z ;;
        traverse2 (traverse2 (fun a bc => result_cell P r op [a; fst bc; snd bc])) x yz
    | Select c x y =>
        c <- item env c ;; x <- item env x ;; y <- item env y ;; branches <- zipped x y ;;
        traverse2 (traverse2 choose_cell) c branches
    | Lookup table indices =>
        table <- item env table ;; indices <- item env indices ;; traverse (lookup_cells table) (concat indices)
    | Fold (Nearest f) Add start x =>
        if (start =? 0)%float then x <- item env x ;; traverse (fun row => traverse (sum_cell P f) [row]) x else None
    | Scan (Nearest f) Add start x =>
        if (start =? 0)%float then x <- item env x ;; traverse (fun row => traverse (sum_cell P f) (prefixes row)) x
        else None
    | Dots (Nearest f) x y width rows =>
        bias <- bias_of pairs env ;; left <- item env x ;; right <- item env y ;;
        let bias := hull bias in
        traverse (fun ij => row <- item left (fst ij) ;;
                    let facts := facts_of (operand_at s x (N.to_nat (fst ij))) in
                    traverse (fun column => dot_cell P f (cap_of facts column) bias row column)
                             (firstn (N.to_nat width) (skipn (N.to_nat (snd ij)) right))) rows
    | _ => step (cells P) env e
    end.

  Lemma bias_of_refines cells env : Forall2 Tensors cells env -> refines Rows (bias_of pairs cells) (bias_of pairs env).
  Proof.
    intros H. unfold bias_of, tensor. cbv zeta. rewrite (related_length _ _ _ H).
    eapply refines_bind; [apply refines_traverse_same; intros; exact (refines_item _ _ _ _ H)|].
    intros. now apply refines_some, related_concat, related_concat.
  Qed.

  Lemma item_bounds {A B} (R : A -> B -> Prop) xs ys i :
    Forall2 R xs ys -> bounds (fun x y => R x y /\ item ys i = Some y) (item xs i) (only (item ys i)).
  Proof.
    intros H. apply bounds_only. eapply given_weaken; [exact (refines_item _ _ _ i H)|].
    intros x (y & ? & ?). now exists y.
  Qed.

  Ltac fetch := eapply bounds_bind; [apply item_bounds; eassumption|intros ? ? [? ?]].
  Ltac each := eapply bounds_each; [eauto using related_prefixes, related_firstn, related_skipn|intros].

  Lemma cell_step_bounds s env e : tracks s env -> bounds Tensors (cell_step s e) (member_step P pairs env e).
  Proof.
    intros Tracks. pose proof (proj1 Tracks) as H. pose proof (fun i => refines_item _ _ _ i H) as Item.
    pose proof (bounds_only _ _ _ (refines_step _ _ _ (cells_approximate P) _ _ e H)) as Alike.
    destruct e as [|r op|r op x|r op x y|r op x y z| | | |[|f| |] [] start x|[|f| |] [] start x|[|f| |] x y width rows];
      try exact Alike; clear Alike; unfold cell_step, member_step; cbv zeta.
    - eapply bounds_bind; [now apply result_cell_bounds|]. intros. apply always_only. auto.
    - fetch. do 2 each. auto using result_cell_bounds.
    - do 2 fetch. do 2 (eapply bounds_each2; [eassumption..|intros]). auto using result_cell_bounds.
    - do 3 fetch. eapply bounds_bind; [now apply bounds_only, (refines_zipped covers)|intros].
      do 2 (eapply bounds_each2; [eassumption..|intros]). cbv beta in *.
      apply result_cell_bounds. now repeat constructor.
    - apply bounds_only. cbn [step]. repeat bind Item. bind (refines_zipped covers).
      do 2 (eapply refines_traverse2; [eassumption..|intros]). now apply choose_cell_refines.
    - apply bounds_only. cbn [step]. repeat bind Item.
      eapply refines_traverse; [apply related_concat; eassumption|]. intros. now apply lookup_cells_refines.
    - change PrimFloat.zero with 0%float. destruct PrimFloat.eqb; [|easy]. fetch. do 2 each. now apply sum_cell_bounds.
    - change PrimFloat.zero with 0%float. destruct PrimFloat.eqb; [|easy]. fetch. do 2 each. now apply sum_cell_bounds.
    - eapply given_bind; [exact (bias_of_refines _ _ H)|]. intros bias (vs & -> & Bias).
      eapply bounds_bind; [apply item_bounds, H|]. intros left t [Left T]. fetch.
      apply (bounds_each _ _ _ _ _ _ (related_same rows)). intros ij ? <-.
      eapply bounds_bind; [apply item_bounds, Left|]. intros row us [Own U]. each.
      apply dot_cell_bounds; auto. intros terms. apply (cap_of_above (row_in (env ++ []))); [|easy].
      rewrite <- (nth_error_nth _ _ [] U). apply (operand_at_spec _ _ _ _ _ _ Tracks T).
  Qed.

  Definition moved_facts (s : state) (x : name) (chosen : selection) : list fact :=
    match chosen with
    | Row r => facts_of (operand_at s x (N.to_nat r))
    | Cells [] => []
    | Cells ((r, c) :: others) =>
        if forallb (fun cell => N.eqb (fst cell) r) others
        then filter of_each_element (facts_of (operand_at s x (N.to_nat r))) else []
    end.

  Definition row_facts_of (s : state) (e : expression) (i : nat) : list fact :=
    match e with
    | Map1 r op x => map1_facts P with_norms r op (operand_at s x i)
    | Map2 r op x y => map2_facts P with_norms r op (operand_at s x i) (operand_at s y i)
    | Select _ x y =>
        kept_envelopes (operand_at s x i) (operand_at s y i) ++ kept_envelopes (operand_at s y i) (operand_at s x i)
    | Move [x] rows => moved_facts s x (nth i rows (Cells []))
    | Fold Exact (Masked Max) start x =>
        match load_cell start with Some (Infinite true) => [Greatest (x, i)] | _ => [] end
    | Fold (Nearest f) Add start x => if (start =? 0)%float then sum_facts P with_norms f (operand_at s x i) else []
    | _ => []
    end.

  Lemma chosen_branches cs xs ys branches t :
    zipped xs ys = Some branches ->
    traverse2 (traverse2 (choose pinned)) cs branches = Some t ->
    Forall3 (Forall3 (fun u v w => w = u \/ w = v)) xs ys t.
  Proof.
    intros A%traverse2_some B%traverse2_some. revert cs t B.
    induction A as [|us vs row ? ? ? A%traverse2_some _ Rest]; intros cs t B;
      inversion_clear B as [|c ? ws ? ? ? C]; constructor; [|eauto].
    apply traverse2_some in C. clear - A C. revert c ws C.
    induction A as [|u v ? ? ? ? [= <-] _ Rest]; intros cs ws B;
      inversion_clear B as [|c ? w ? ? ? C]; constructor; [|eauto].
    revert C. unfold choose. destruct integer; [|easy]. destruct Z.eqb; intros [= <-]; auto.
  Qed.

  Lemma moved_facts_true s env later x t chosen row :
    tracks s env -> item env x = Some t -> selected t chosen = Some row ->
    Forall (true_fact (row_in (env ++ later)) row) (moved_facts s x chosen).
  Proof.
    intros Tracks T. pose proof (fun i => row_facts _ _ _ (operand_at_spec _ _ later _ _ i Tracks T)) as Facts.
    destruct chosen as [r|[|[r c] others]]; [intros <-%(nth_error_nth _ _ []); apply Facts|easy|].
    intros H%traverse_some. cbn [moved_facts]. destruct forallb eqn:Same; [|easy].
    eapply of_each_element_true; [|apply Facts].
    assert (All : forallb (fun cell : N * N => N.eqb (fst cell) r) ((r, c) :: others) = true)
      by (simpl; now rewrite N.eqb_refl).
    clear - H All. induction H as [|cell v ? ? E _ Rest]; [easy|]. apply andb_prop in All as [<-%N.eqb_eq All].
    apply incl_cons; [|auto]. destruct (item t (fst cell)) eqn:Own; [|easy].
    rewrite (nth_error_nth _ _ _ Own). exact (nth_error_In _ _ E).
  Qed.

  Lemma row_facts_true s env later e t i :
    tracks s env -> member_step P pairs env e (Some t) -> (i < length t)%nat ->
    Forall (true_fact (row_in (env ++ later)) (nth i t [])) (row_facts_of s e i).
  Proof.
    intros Tracks H I. pose proof (fun x t => operand_at_spec s env later x t i Tracks) as Operand.
    destruct e as [| |r op x|r op x y| |c x y|[|x []] rows| |[|f| |] [] start x| |];
      try match goal with |- context [Masked ?op] => destruct op end;
      try apply Forall_nil; unfold member_step in H; cbv zeta in H; cbn [row_facts_of].
    - apply then_some in H as (xs & X%Operand & H%each_some). apply (map1_facts_true _ _ _ _ _ _ _ _ X), each_some.
      exact (related_row _ _ _ _ H I).
    - apply then_some in H as (xs & X%Operand & (ys & Y%Operand & H%each2_some)%then_some).
      apply (map2_facts_true _ _ _ _ _ _ _ _ _ _ X Y), each2_some. now apply (related3_nth _ _ _ _ _ _ _ _ H).
    - unfold only in H. cbn [step] in H. destruct (item env c); [|easy].
      destruct (item env x) eqn:X; [|easy]. destruct (item env y) eqn:Y; [|easy].
      destruct zipped eqn:Pairs in H; [|easy].
      pose proof (related3_nth _ [] [] [] _ _ _ i (chosen_branches _ _ _ _ _ Pairs H) (Forall3_nil _)) as K.
      apply Forall_app. split; (eapply kept_envelopes_true; [now eauto..|]); [easy|].
      clear - K. induction K; constructor; tauto.
    - unfold only in H. cbn [step traverse] in H. destruct (item env x) as [source|] eqn:X; [|easy].
      cbn [concat] in H. rewrite app_nil_r in H. apply traverse_some in H.
      apply (moved_facts_true _ _ _ _ _ _ _ Tracks X). now apply (related_nth _ _ _ _ _ _ H).
    - generalize (load_cell_refines start). destruct load_cell as [[|[]]|]; try easy.
      intros (v & Load & V). inversion V; subst v.
      unfold only in H. cbn [step] in H. change (load pinned) with value_of in H. rewrite Load in H.
      destruct (item env x) eqn:X; [|easy]. constructor; [|easy]. cbn [true_fact].
      rewrite (row_looked _ _ _ (Operand _ _ X) : row_in _ (x, i) = _).
      generalize (related_row _ _ _ _ (traverse_some _ _ _ H) I). cbv beta. destruct fold; [|easy]. intros [= <-]. auto.
    - change PrimFloat.zero with 0%float in H. destruct PrimFloat.eqb; [|easy].
      apply then_some in H as (xs & X%Operand & H%each_some). apply (related_row _ _ _ i), each_some in H; [|easy].
      inversion_clear H as [|? ? ? ? Sum Nothing]. inversion_clear Nothing. exact (sum_facts_true _ _ _ _ _ _ _ X Sum).
  Qed.

  Definition pushed (s : state) (cells : tensor cell) (facts : list (list fact)) :=
    State (tensors s ++ [tightened facts cells]) (found s ++ [facts]).

  Lemma pushed_tracks s env cells facts t :
    tracks s env -> Tensors cells t -> (forall later, true_facts (env ++ later) facts t) ->
    tracks (pushed s cells facts) (env ++ [t]).
  Proof.
    intros [Cells Facts] T F. split; [|intros later; rewrite <- app_assoc]; apply Forall2_app; auto.
    constructor; [|easy]. exact (tightened_covers _ _ _ T _ (F [])).
  Qed.

  Fixpoint cell_steps (s : state) (es : list expression) : option state :=
    match es with
    | [] => Some s
    | e :: es => t <- cell_step s e ;; cell_steps (pushed s t (map (row_facts_of s e) (seq 0 (length t)))) es
    end.

  Lemma cell_steps_bounds es :
    forall s env, tracks s env -> bounds tracks (cell_steps s es) (member_steps P pairs env es).
  Proof.
    induction es as [|e es Rest]; intros s env Tracks; [now apply always_only|]. cbn [cell_steps member_steps].
    apply bounds_bind with (R := fun cells t => Tensors cells t /\ member_step P pairs env e (Some t)).
    - eapply given_weaken; [exact (cell_step_bounds _ _ e Tracks)|]. intros cells K. now apply (always_weaken _ _ _ K).
    - intros cells t [T H]. apply Rest, pushed_tracks; auto. intros later i. rewrite (related_length _ _ _ T).
      destruct (Compare_dec.lt_dec i (length t)) as [I|I];
        [|now rewrite (nth_overflow (map _ _)) by (rewrite map_length, seq_length; lia)].
      rewrite (nth_indep (map _ _) _ (row_facts_of s e 0)), map_nth, seq_nth by now rewrite ?map_length, ?seq_length.
      now apply row_facts_true.
  Qed.

  Definition holds_input (c : cell) (x : double) := exists v, value_of x = Some v /\ covers c v.

  Definition fed (s : state) (input : list (tensor cell)) := fold_left (fun s t => pushed s t []) input s.

  Lemma fed_bounds es cells input : Forall2 (Forall2 (Forall2 holds_input)) cells input -> forall s env,
    tracks s env -> bounds tracks (cell_steps (fed s cells) es) (member_steps P pairs env (map Data input ++ es)).
  Proof.
    induction 1 as [|t rows ? ? T _ Rest]; intros s env Tracks; [now apply cell_steps_bounds|].
    assert (exists values, traverse (traverse value_of) rows = Some values /\ Tensors t values) as (values & E & V).
    { assert (All : forall A B C (R : A -> C -> Prop) (f : B -> option C) cs xs,
                Forall2 (fun c x => exists v, f x = Some v /\ R c v) cs xs ->
                exists vs, traverse f xs = Some vs /\ Forall2 R cs vs).
      { induction 1 as [|? ? ? ? (v & E & V) _ (vs & Es & Vs)]; simpl; rewrite ?E, ?Es; eauto. }
      apply All, (related_weaken _ _ _ _ T). intros ? ?. apply All. }
    eapply given_weaken;
      [apply (Rest (pushed s t []) (env ++ [values])), pushed_tracks; auto; intros later [|i]; constructor|].
    intros final K. cbn [map app member_steps].
    change (member_step _ _ _ _) with (only (traverse (traverse value_of) rows)).
    rewrite E. now apply always_after.
  Qed.
End Running.

(** The constants are computed once for all inputs. *)
Definition enclose_runs (P : profile) (with_norms : bool) (n : network) :
  list (tensor cell) -> option (list (tensor cell)) :=
  let constants := cell_steps P with_norms (biases n) (State [] []) (setup (code n)) in
  fun input => s <- constants ;; s <- cell_steps P with_norms (biases n) (fed s input) (body (code n)) ;;
               traverse (item (tensors s)) (outputs (code n)).

Theorem enclose_runs_bounds P with_norms n cells input :
  Forall2 (Forall2 (Forall2 holds_input)) cells input ->
  bounds (Forall2 Tensors) (enclose_runs P with_norms n cells) (runs P n input).
Proof.
  intros H. unfold enclose_runs, runs. cbv zeta. eapply bounds_bind; [apply cell_steps_bounds; split; constructor|].
  intros s env Tracks. eapply bounds_bind; [now apply fed_bounds|]. intros final values [K _].
  apply bounds_only, refines_traverse_same. intros. now apply refines_item.
Qed.
