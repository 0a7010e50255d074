(** The terms in which an export states what each input gives, and lemmas for proofs that build on that.
    A reader of such proofs must trust these definitions, as those of Spec.v. *)

From Coq Require Import NArith ZArith Reals Lra Lia List Bool Floats.
From Coq Require String.
From NNBounds Require Import Spec.
Import ListNotations.

(** * What one input gives *)

Record result := Result {
  values : list (tensor double);  (** The outputs of the float run. *)
  error : double;                 (** No real output is further than this from its float. *)
  float_class : option (list N);  (** The argmax of each row of the first output, where it was found. *)
  real_class : option (list N);
  margin : option double }.       (** The float class leads all others by this much, in floats and in the reals. *)

Definition leads (m : double) (row : list value) (k : N) : Prop :=
  exists z, item row k = Some (Finite z) /\ Forall (fun v => ~ under (Finite (z - real_of m)%R) v) (removed k row).

Definition all_lead (m : double) (outputs : list (tensor value)) (ks : list N) : Prop :=
  exists first, item outputs 0%N = Some first /\ Forall2 (leads m) first ks.

Record describes (r : result) (floats exacts : list (tensor value)) : Prop := {
  has_values : traverse (traverse (traverse value_of)) (values r) = Some floats;
  has_error : true_of floats exacts (Within (error r) 0);
  has_float_class : forall ks, float_class r = Some ks -> classes pinned floats = Some ks;
  has_real_class : forall ks, real_class r = Some ks -> classes real exacts = Some ks;
  has_margin : forall ks m, float_class r = Some ks -> margin r = Some m -> all_lead m floats ks /\
    all_lead m exacts ks }.

Definition gives (p : sides) (input : list (tensor double)) (r : result) : Prop :=
  exists floats exacts, run pinned (float_side p) input = Some floats /\ run real (real_side p) input = Some exacts /\
                        describes r floats exacts.

(** The classes that a program chooses, and the element of an output at a row and a column. *)
Definition chosen (M : arithmetic value) (p : program) (input : list (tensor double)) : option (list N) :=
  outputs <- run M p input ;; classes M outputs.

Definition element {A} (outputs : list (tensor A)) (output row column : N) : option A :=
  t <- item outputs output ;; xs <- item t row ;; item xs column.

Lemma float_choice {p input r} ks :
  gives p input r -> float_class r = Some ks -> chosen pinned (float_side p) input = Some ks.
Proof. unfold chosen. intros (floats & exacts & -> & _ & D). apply D. Qed.

Lemma real_choice {p input r} ks :
  gives p input r -> real_class r = Some ks -> chosen real (real_side p) input = Some ks.
Proof. unfold chosen. intros (floats & exacts & _ & -> & D). apply D. Qed.

Lemma related_item {A B} (R : A -> B -> Prop) xs ys i x :
  Forall2 R xs ys -> item xs i = Some x -> exists y, item ys i = Some y /\ R x y.
Proof. unfold item. intros H. generalize (N.to_nat i).
  induction H; intros [|n]; cbn; try discriminate; [intros [= <-]|]; eauto. Qed.

Lemma traversed_item {A B} (f : A -> option B) xs ys i x :
  traverse f xs = Some ys -> item xs i = Some x -> exists y, item ys i = Some y /\ f x = Some y.
Proof.
  intros H. apply (related_item (fun x y => f x = Some y)). clear - H. revert ys H.
  induction xs as [|a xs Rest]; cbn; intros ys; [intros [= <-]; constructor|].
  destruct (f a) eqn:E; [|easy]. destruct traverse; [|easy]. intros [= <-]. auto.
Qed.

(** The float run gives the element of the table, and the real one gives a value close to it. *)
Lemma output_bounds {p input r} output row column x :
  gives p input r -> element (values r) output row column = Some x ->
  exists floats exacts y z, run pinned (float_side p) input = Some floats /\
    run real (real_side p) input = Some exacts /\
    element floats output row column = Some y /\ element exacts output row column = Some z /\
    value_of x = Some y /\ close (error r) 0 y z.
Proof.
  intros (floats & exacts & F & E & [Values Error _ _ _]) X. exists floats, exacts. unfold element, tensor in *.
  revert X. destruct item as [rows|] eqn:A; [|discriminate]. destruct item as [xs|] eqn:B in |- *; [|discriminate].
  intros X.
  destruct (traversed_item _ _ _ _ _ Values A) as (t & T & V), (traversed_item _ _ _ _ _ V B) as (ys & Ys & V'),
    (traversed_item _ _ _ _ _ V' X) as (y & Y & ?).
  destruct (related_item _ _ _ _ _ Error T) as (u & U & C), (related_item _ _ _ _ _ C Ys) as (zs & Zs & C'),
    (related_item _ _ _ _ _ C' Y) as (z & ? & ?).
  exists y, z. unfold tensor in *. now rewrite T, Ys, U, Zs.
Qed.

(** * A table of results: one list for each group *)

Definition tabled (g : group) (rs : list result) : Prop :=
  Forall2 (fun c r => gives (model g) (input c) r) (cases g) rs.
Definition each_input (set : list group) : list (sides * list (tensor double)) :=
  flat_map (fun g => map (fun c => (model g, input c)) (cases g)) set.

Lemma all_tabled {set tables} :
  Forall2 tabled set tables -> Forall2 (fun x r => gives (fst x) (snd x) r) (each_input set) (concat tables).
Proof. induction 1 as [|g rs ? ? H]; [constructor|]. apply Forall2_app; [|easy]. induction H; now constructor. Qed.

Lemma by_place {set tables} : Forall2 tabled set tables -> forall n p input,
  item (each_input set) n = Some (p, input) -> exists r, item (concat tables) n = Some r /\ gives p input r.
Proof. intros H%all_tabled n p input. exact (related_item _ _ _ n (p, input) H). Qed.

(** * Every point of a box of integers *)

Local Open Scope Z_scope.

(** Exact up to 2^53. *)
Definition double_of (n : Z) : double :=
  let size := of_uint63 (Uint63.of_Z (Z.abs n)) in if n <? 0 then (- size)%float else size.

Definition from_to (least most : Z) : list Z := map (fun k => least + Z.of_nat k) (seq 0 (Z.to_nat (most - least + 1))).

Lemma in_from_to least most x : least <= x <= most -> In x (from_to least most).
Proof. intros H. apply in_map_iff. exists (Z.to_nat (x - least)). rewrite in_seq. lia. Qed.

(** A test that computes to true on a range holds of each of its members. *)
Definition all_from (least most : Z) (test : Z -> bool) : bool := forallb test (from_to least most).

Lemma all_from_spec {least most test} :
  all_from least most test = true -> forall x, least <= x <= most -> test x = true.
Proof. unfold all_from. rewrite forallb_forall. auto using in_from_to. Qed.

Fixpoint points (box : list (Z * Z)) : list (list Z) :=
  match box with
  | [] => [[]]
  | (least, most) :: box => let rest := points box in flat_map (fun x => map (cons x) rest) (from_to least most)
  end.

Definition in_bounds : list (Z * Z) -> list Z -> Prop := Forall2 (fun ends x => fst ends <= x <= snd ends).

Lemma in_points box xs : in_bounds box xs -> In xs (points box).
Proof.
  induction 1 as [|[least most] x]; [now left|]. apply in_flat_map. exists x. auto using in_from_to, in_map.
Qed.

Fixpoint found_at (xs : list Z) (keys : list (list Z)) (table : list result) : result :=
  match keys, table with
  | key :: keys, r :: table => if list_eq_dec Z.eq_dec key xs then r else found_at xs keys table
  | _, _ => Result [] 0 None None None
  end.

Lemma every_among {set P} (start count : N) :
  every set P -> every (firstn (N.to_nat count) (skipn (N.to_nat start) set)) P.
Proof.
  intros H g c G. apply H. rewrite <- (firstn_skipn (N.to_nat start)), <- (firstn_skipn (N.to_nat count) (skipn _ _)).
  auto using in_or_app.
Qed.

Section Enumerated.
  Variables (set : list group) (p : sides) (feed : list Z -> list (tensor double)) (box : list (Z * Z)).
  Hypothesis same_model : Forall (fun g => model g = p) set.
  Hypothesis complete : flat_map (fun g => map input (cases g)) set = map feed (points box).

  Lemma every_point (P : sides -> list (tensor double) -> Prop) :
    every set (fun p c => P p (input c)) -> forall xs, in_bounds box xs -> P p (feed xs).
  Proof.
    intros H xs K%in_points%(in_map feed). rewrite <- complete in K.
    apply in_flat_map in K as (g & G & (c & <- & C)%in_map_iff). rewrite Forall_forall in same_model.
    rewrite <- (same_model _ G). now apply H.
  Qed.

  Lemma every_result tables : Forall2 tabled set tables ->
    forall xs, in_bounds box xs -> gives p (feed xs) (found_at xs (points box) (concat tables)).
  Proof.
    intros H%all_tabled xs K%in_points.
    replace (each_input set) with (map (pair p) (map feed (points box))) in H.
    - clear complete. revert K H. generalize (concat tables).
      induction (points box) as [|key keys Rest]; intros table K H; [easy|]. inversion_clear H. cbn [found_at].
      destruct list_eq_dec as [<-|], K; (easy || auto).
    - rewrite <- complete. clear complete H K. generalize set same_model. induction 1 as [|g ? E _ Rest]; [easy|].
      cbn [each_input flat_map]. now rewrite map_app, map_map, Rest, E.
  Qed.
End Enumerated.

(** * Tensors by name *)

Definition named {A} (names : list (String.string * A)) (wanted : String.string) : option A :=
  option_map snd (find (fun entry => String.eqb (fst entry) wanted) names).

(** A tensor that the program computes on the way, by its number. *)
Definition inner (M : arithmetic value) (p : program) (x : name) (input : list (tensor double)) : option (tensor value)
  :=
  outputs <- run M {| setup := setup p; body := body p; outputs := [x] |} input ;; item outputs 0%N.
