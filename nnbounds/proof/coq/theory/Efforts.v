(** The evaluators that the checker runs: the arithmetics of Arithmetic.v, with quicker dot products. *)

From Coq Require Import Reals Lra List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Pairs Rounding Intervals Numbers Arithmetic Products Tables.
Import ListNotations.
Local Open Scope R_scope.

Notation Rows := (Forall2 contains).
Notation Outputs := (Forall2 (Forall2 Rows)).
Definition evaluator := list (tensor double) -> option (list (tensor (extended number))).

Lemma loaded_zero v : value_of Coq.Floats.PrimFloat.zero = Some v -> v = Finite 0.
Proof. change (Some (Finite (real_of 0)) = Some v -> v = Finite 0). rewrite real_0. congruence. Qed.

(** A step with two finite operands tries [quick] before the general dispatch. *)
Definition with_binary (M : arithmetic (extended number)) (quick : format -> operator -> number -> number -> option number)
  := {|
  load := load M;
  compute r op args :=
    match r, args with
    | Nearest f, [Finite a; Finite b] =>
        match quick f op a b with Some n => Some (Finite n) | None => compute M r op args end
    | _, _ => compute M r op args
    end;
  integer := integer M |}.

Lemma with_binary_approximates M S quick : approximates contains M S ->
  (forall f op a b x y n, encloses a x -> encloses b y -> quick f op a b = Some n ->
     exists z, compute S (Nearest f) op [Finite x; Finite y] = Some (Finite z) /\ encloses n z) ->
  approximates contains (with_binary M quick) S.
Proof.
  intros [Load Compute Integer] Quick. split; [exact Load| |exact Integer]. intros r op ns xs H.
  specialize (Compute r op _ _ H). destruct r; try exact Compute.
  destruct H as [|? ? ? ? [a x A|] [|? ? ? ? [b y B|] []]]; try exact Compute. cbn [compute with_binary].
  destruct quick eqn:E; [|exact Compute]. destruct (Quick _ _ _ _ _ _ _ A B E) as (z & Same & Z).
  exists (Finite z). split; [exact Same|now constructor].
Qed.

(** * The pinned meaning *)

(** A sum of two floats is often a tie, which [quick_fma] cannot round. But a double nearly always holds it. *)
Definition exact_sum (f : format) (a b : double) : option number :=
  let s := (a + b)%float in
  if (sum_error a b s =? 0)%float then
    let h := round_double f s in if is_fin h && fits f h then Some (Point h) else None
  else None.

Lemma exact_sum_spec f a b n : exact_sum f a b = Some n ->
  exists z, rounded (Nearest f) (real_of a + real_of b) = Some (Finite z) /\ encloses n z.
Proof.
  unfold exact_sum. cbv zeta. destruct (_ =? _)%float eqn:Zero; [|discriminate]. destruct andb eqn:E; [|discriminate].
  apply zero_back in Zero as [[_ <-]%sum_error_exact ->]. apply andb_prop in E as [F%is_fin_spec Fits]. intros [= <-].
  cbn [rounded]. rewrite Rplus_0_r, <- (proj2 (round_double_back _ _ F)), <- fits_spec, Fits by easy. now eexists.
Qed.

Definition replayed_binary (f : format) (op : operator) (a b : number) : option number :=
  match op, a, b with
  | Add, Point a, Point b => exact_sum f a b
  | Sub, Point a, Point b => exact_sum f a (- b)
  | Mul, Point a, Point b => option_map Point (quick_fma f a b 0)
  | _, _, _ => None
  end.

Lemma replayed_binary_approximates : approximates contains (with_binary replayed replayed_binary) pinned.
Proof.
  apply with_binary_approximates; [apply replayed_approximates|].
  intros f [] [a| |] [b| |] x y n; try discriminate; intros [_ ->] [_ ->]; cbn [replayed_binary].
  - apply exact_sum_spec.
  - intros H%exact_sum_spec. now rewrite real_opp in H.
  - destruct quick_fma as [h|] eqn:E; [intros [= <-]|discriminate]. apply quick_fma_spec in E as (F & E & Fits).
    rewrite real_0, Rplus_0_r in E. change (compute _ _ _ _) with (rounded (Nearest f) (real_of a * real_of b)).
    cbn [rounded]. rewrite <- E, Fits. now eexists.
Qed.

Fixpoint chain (f : format) (total : double) (xs ys : list (extended number)) : option (extended number) :=
  match xs, ys with
  | [], [] => Some (Finite (Point total))
  | Finite (Point a) :: xs, Finite (Point b) :: ys =>
      match quick_fma f a b total with
      | Some h => chain f h xs ys
      | None => h <- round_pair f (exact_fma a b total) ;; if fits f h then chain f h xs ys else None
      end
  | _, _ => None
  end.

Lemma chain_refines f xs vs : Rows xs vs -> forall ys ws total, Rows ys ws -> fin total ->
  refines contains (chain f total xs ys) (dot pinned (Nearest f) (Finite (real_of total)) vs ws).
Proof.
  induction 1 as [|? ? xs vs [[a| |] u A|] _ Rest]; intros ? ? total [|? ? ys' ws' [[b| |] w B|] Others] T; try exact I.
  { apply refines_some. now constructor. }
  destruct A as [_ ->], B as [_ ->]. cbn [chain dot]. set (v := real_of a * real_of b + real_of total).
  change (compute _ _ _ _) with (rounded (Nearest f) v). cbn [rounded]. destruct quick_fma eqn:Quick.
  - apply quick_fma_spec in Quick as (F & E & Fits). fold v in E. rewrite <- E, Fits. now apply Rest.
  - generalize (round_pair_rounds f _ v (exact_fma_holds a b total)). destruct round_pair; [|easy]. intros [F <-].
    rewrite fits_spec by easy. destruct in_range; [now apply Rest|exact I].
Qed.

Definition replay_step := quickly (with_binary replayed replayed_binary) (fun row => row) (fun column => column)
  (fun r xs ys => match r with Nearest f => chain f 0 xs ys | _ => None end).

Lemma replay_step_follows : follows contains pinned replay_step.
Proof.
  apply quickly_follows; [apply replayed_binary_approximates|].
  intros [|f| |] ? xs vs ys ws ->%loaded_zero X Y; try exact I.
  rewrite <- real_0. now apply chain_refines.
Qed.

Definition replay : program -> evaluator := run_by replay_step.

Theorem replay_refines p input : refines Outputs (replay p input) (run pinned p input).
Proof. apply refines_run_by, replay_step_follows. Qed.

(** * The real meaning *)

Definition exact_double (v : extended number) : option double :=
  match v with Finite (Point w) => Some w | _ => None end.

Lemma finite_row {A} (f : number -> A) (P : A -> R -> Prop) xs vs :
  (forall n x, encloses n x -> P (f n) x) -> Rows xs vs ->
  forall row, traverse (fun v => option_map f (finite v)) xs = Some row -> exists rs, vs = map Finite rs /\
    Forall2 P row rs.
Proof.
  intros K. induction 1 as [|? ? ? ? [n x N|] _ Rest]; cbn [traverse finite option_map]; intros row;
    [|destruct traverse|];
    try discriminate; intros [= <-]; [now exists []|].
  destruct (Rest _ eq_refl) as (rs & -> & ?). exists (x :: rs). auto.
Qed.

Lemma exact_column xs vs : Rows xs vs ->
  forall ws, traverse exact_double xs = Some ws -> vs = map Finite (map real_of ws) /\ Forall fin ws.
Proof.
  induction 1 as [|? ? ? ? [[w| |] x N|] _ Rest]; cbn [traverse exact_double]; intros ws; [|destruct traverse|..];
    try discriminate; intros [= <-]; [easy|].
  destruct (Rest _ eq_refl) as [-> ?], N as [? ->]. auto.
Qed.

Lemma dot_real r xs : forall ys total, length xs = length ys ->
  dot real r (Finite total) (map Finite xs) (map Finite ys) = Some (Finite (real_dot xs ys + total)).
Proof.
  induction xs as [|x xs Rest]; intros [|y ys] total [=]; cbn [map dot real_dot]; [now rewrite Rplus_0_l|].
  change (compute _ _ _ _) with (Some (Finite (x * y + total))). cbv iota. rewrite Rest by easy. do 2 f_equal. ring.
Qed.

(** In plain doubles. An element of the row is its centre and its radius. *)
Fixpoint rough_dot (total radius : double) (xs : list pair) (ws : list (extended number)) : option (extended number) :=
  match xs, ws with
  | [], [] => Some (Finite (Paired (Pair total 0 radius)))
  | Pair a _ ar :: xs, Finite (Point b) :: ws =>
      let p := (a * b)%float in let s :=
        (p + total)%float in rough_dot s (rough_radius ar b radius (fma_slack p s)) xs ws
  | _, _ => None
  end.

Definition roughly (n : number) : pair :=
  let (h, l, r) := pair_of n in Pair h 0 (up (abs l + r)).

Lemma roughly_holds n x : encloses n x -> let (a, _, ar) := roughly n in holds (Pair a 0 ar) x.
Proof.
  intros H%pair_of_holds. unfold roughly. destruct (pair_of n) as [h l r]. intros A _ F.
  pose proof (up_above _ _ (rounds_add _ _) F) as K. apply up_back, proj1, add_back in F as (B%abs_back & C & _).
  rewrite real_abs in K. rewrite real_0. pose proof (Rabs_le_inv _ _ (H A B C)).
  pose proof (Rabs_le_inv _ _ (Rle_refl (Rabs (real_of l)))). apply Rabs_le. lra.
Qed.

Lemma rough_dot_refines r xs rs : Forall2 (fun p x => let (a, _, ar) := p : pair in holds (Pair a 0 ar) x) xs rs ->
  forall ys ws total radius z, Rows ys ws -> holds (Pair total 0 radius) z ->
  refines contains (rough_dot total radius xs ys) (dot real r (Finite z) (map Finite rs) ws).
Proof.
  induction 1 as [|[a l ar] x xs rs A _ Rest]; intros ? ? total radius z [|? ? ys ws [[b| |] y B|] Others] T;
    try exact I.
  - apply refines_some. now constructor.
  - destruct B as [_ ->]. apply (Rest _ _ _ _ (x * real_of b + z) Others). now apply rough_holds.
Qed.

(** a w + c, where w is exact. *)
Definition rough_fma (a : number) (w : double) (c : number) : number :=
  let (a, _, ar) := roughly a in let (c, _, cr) := roughly c in
  let p := (a * w)%float in let s := (p + c)%float in Paired (Pair s 0 (rough_radius ar w cr (fma_slack p s))).

Lemma rough_fma_encloses a w c x z : encloses a x -> encloses c z -> encloses (rough_fma a w c) (x * real_of w + z).
Proof.
  intros A%roughly_holds C%roughly_holds. unfold rough_fma. destruct (roughly a), (roughly c). now apply rough_holds.
Qed.

Definition rough_binary (_ : format) (op : operator) (a b : number) : option number :=
  match op, b with
  | Add, _ => Some (if is_exactly_zero b then a else rough_fma b 1 a)
  | Sub, _ => Some (if is_exactly_zero b then a else rough_fma (neg b) 1 a)
  | Mul, Point w => Some (rough_fma a w Numbers.zero)
  | _, _ => None
  end.

Lemma rough_binary_approximates : approximates contains (with_binary (enclosed Fast) rough_binary) real.
Proof.
  apply with_binary_approximates; [apply enclosed_approximates|]. intros f op a b x y n A B.
  assert (Sum : forall c z, encloses c z -> encloses (rough_fma c 1 a) (x + z)).
  { intros c z C. rewrite Rplus_comm, <- (Rmult_1_r z), <- real_1. now apply rough_fma_encloses. }
  destruct op; try discriminate; [| |destruct b; try discriminate]; intros [= <-]; eexists; (split; [reflexivity|]).
  1,2: destruct is_exactly_zero eqn:Z; [|apply Sum; auto with enclose].
  1,2: now rewrite (is_exactly_zero_spec _ _ Z B), ?Rplus_0_r, ?Rminus_0_r.
  destruct B as [_ ->]. rewrite <- Rplus_0_r. apply rough_fma_encloses; auto with enclose.
Qed.

Definition rough_step :=
  quickly (with_binary (enclosed Fast) rough_binary) (traverse (fun v => option_map roughly (finite v)))
  (fun column => column)
  (fun r row column => match r, row with Nearest _, Some xs => rough_dot 0 0 xs column | _, _ => None end).

Lemma rough_step_follows : follows contains real rough_step.
Proof.
  apply quickly_follows; [apply rough_binary_approximates|].
  intros [|f| |] ? xs vs ys ws ->%loaded_zero X Y; try exact I.
  destruct traverse eqn:E; [|exact I].
  apply (finite_row _ (fun p x => let (a, _, ar) := p : pair in holds (Pair a 0 ar) x) _ _ roughly_holds X) in
    E as (rs & -> & Row).
  apply rough_dot_refines; [easy..|]. rewrite <- real_0. apply point_holds.
Qed.

(** With big floats. A short product is not worth cutting into limbs. *)
Definition big_step bits (M : arithmetic (extended number)) := quickly M
  (fun row => is <- traverse (fun v => option_map interval_of (finite v)) row ;; row_of bits is)
  (fun column => ws <- traverse exact_double column ;; if Nat.ltb (length ws) 8 then None else column_of ws)
  (fun _ row column => r <- row ;; c <- column ;; i <- times r c ;; Some (Finite (Wide i))).

Lemma big_step_follows bits M : approximates contains M real -> follows contains real (big_step bits M).
Proof.
  intros H. apply quickly_follows; [easy|]. intros r ? xs vs ys vs' ->%loaded_zero X Y.
  destruct (traverse _ xs) as [is|] eqn:Row; [|exact I]. destruct row_of eqn:Cut; [|exact I].
  destruct (traverse _ ys) as [ws|] eqn:Column; [|exact I]. destruct Nat.ltb; [exact I|].
  destruct column_of eqn:Cut'; [|exact I]. destruct times eqn:Times; [|exact I].
  apply (finite_row _ inside _ _ interval_of_inside X) in Row as (rs & -> & Row).
  apply (exact_column _ _ Y) in Column as [-> Fin]. destruct (times_inside _ _ _ _ _ _ _ Row Fin Cut Cut' Times).
  rewrite dot_real, Rplus_0_r by now rewrite map_length. apply refines_some. now constructor.
Qed.

Definition with_table bits (table : list (option entry)) : arithmetic (extended number) :=
  let M := enclosed (Bits bits) in {|
  load := load M;
  compute r op args :=
    match (match op, args with Erf, [Finite n] => tabled_erf bits table n | _, _ => None end) with
    | Some y => Some (Finite y)
    | None => compute M r op args
    end;
  integer := integer M |}.

Lemma with_table_approximates bits : approximates contains (with_table bits (erf_table bits)) real.
Proof.
  generalize (tabled_erf_encloses bits). generalize (erf_table bits). intros table Table.
  destruct (enclosed_approximates (Bits bits)) as [Load Compute Integer]. split; [exact Load| |exact Integer].
  intros r op ns xs H. specialize (Compute r op _ _ H). unfold with_table. cbv zeta. cbn [compute].
  revert Compute. generalize (compute (enclosed (Bits bits)) r op ns). intros plain Plain.
  destruct op; try exact Plain. destruct H as [|? ? ? ? [n x N|] []]; try exact Plain.
  destruct tabled_erf eqn:E; [|exact Plain]. apply refines_some. constructor. eauto.
Qed.

(** From the cheapest: products in plain doubles; pairs; big floats; and those with a table for erf, which takes seconds
    to make. *)
Inductive effort := Rough | InPairs | Big (bits : BinNums.positive) | Tabled (bits : BinNums.positive).

Definition level_of (e : effort) : level :=
  match e with Rough | InPairs => Fast | Big bits | Tabled bits => Bits bits end.

Definition enclosing (e : effort) :=
  match e with
  | Rough => rough_step
  | InPairs => step (enclosed Fast)
  | Big bits => big_step bits (enclosed (Bits bits))
  | Tabled bits => big_step bits (with_table bits (erf_table bits))
  end.

Lemma enclosing_follows e : follows contains real (enclosing e).
Proof.
  destruct e.
  - exact rough_step_follows.
  - exact (refines_step _ _ _ (enclosed_approximates Fast)).
  - apply big_step_follows, enclosed_approximates.
  - apply big_step_follows, with_table_approximates.
Qed.

Definition enclose (e : effort) : program -> evaluator := run_by (enclosing e).

Theorem enclose_refines e p input : refines Outputs (enclose e p input) (run real p input).
Proof. apply refines_run_by, enclosing_follows. Qed.
