(** What a reader must trust besides Spec.v: the runs of a family of runtimes, and claims about them all.

    A member chooses afresh for each element, and all the element's readers see that one value. *)

From Coq Require Import NArith Reals List Permutation.
From Flocq Require Import Core.
From NNBounds Require Import Spec.
Import ListNotations.
Local Open Scope R_scope.

(** * Sets of outcomes. As in Spec.v, [None] is a fault. *)

Definition possible (A : Type) := option A -> Prop.
Definition only {A} (outcome : option A) : possible A := eq outcome.
Definition either {A} (m n : possible A) : possible A := fun o => m o \/ n o.

Definition and_then {A B} (m : possible A) (rest : A -> possible B) : possible B :=
  fun o => exists first, m first /\ match first with Some a => rest a o | None => o = None end.
Notation "x <~ m ;; rest" := (and_then m (fun x => rest)) (at level 61, m at next level, right associativity).

Fixpoint each {A B} (f : A -> possible B) (xs : list A) : possible (list B) :=
  match xs with
  | [] => only (Some [])
  | x :: xs => y <~ f x ;; ys <~ each f xs ;; only (Some (y :: ys))
  end.

Fixpoint each2 {A B C} (f : A -> B -> possible C) (xs : list A) (ys : list B) : possible (list C) :=
  match xs, ys with
  | [], [] => only (Some [])
  | x :: xs, y :: ys => z <~ f x y ;; zs <~ each2 f xs ys ;; only (Some (z :: zs))
  | _, _ => only None
  end.

(** No outcome is a fault, and each has the property. *)
Definition always {A} (m : possible A) (Q : A -> Prop) : Prop := forall o, m o -> exists a, o = Some a /\ Q a.

(** * Profiles *)

Record allowance := Allowance { ulps : double; units : double; normals : double }.

Record profile := {
  wider : bool;      (** A rounding may be to a wider format, or be skipped. *)
  flush : bool;      (** A subnormal may become 0. *)
  reciprocal : bool; (** x / y may be x * (1 / y). *)
  allowed : operator -> option allowance }.

(** A pair of [biases] names a [Dots], and a tensor that is added to it later. *)
Record network := Network { programs : sides; biases : list (name * name) }.
Definition code (n : network) : program := float_side (programs n).

Definition roundoff (f : format) : R := bpow radix2 (- precision f).
Definition least_normal (f : format) : R := bpow radix2 (emin f + precision f - 1).
Definition spacing (f : format) : R -> R := ulp radix2 (FLT_exp (emin f) (precision f)).

Definition never_negative (op : operator) (args : list R) : Prop :=
  op = Exp \/ op = Sqrt \/ op = Pow /\ exists x k, args = [x; IZR (2 * k)].

Definition clamp (f : format) (x : R) : R :=
  let size := Rmin (Rmax (Rabs x) (bpow radix2 (emin f))) (largest f) in
  if Req_bool x 0 then 0 else if Rlt_bool x 0 then - size else size.

Definition unmasked (op : operator) : operator := match op with Masked op => op | _ => op end.

Inductive tree := Leaf (term : R) | Node (l r : tree).
Fixpoint leaves (t : tree) : list R := match t with Leaf x => [x] | Node l r => leaves l ++ leaves r end.

Fixpoint prefixes {A} (xs : list A) : list (list A) :=
  match xs with [] => [] | x :: xs => map (cons x) ([] :: prefixes xs) end.

Section Members.
  Variable P : profile.

  Definition flushes (f : format) (x : R) : Prop := flush P = true /\ Rabs x < least_normal f.

  (** A wider format has every float of [f], so its nearest float is no further away. *)
  Definition roundings (f : format) (x : R) : possible R := fun o =>
    match o with
    | Some y => y = nearest f x /\ in_range f y = true
                \/ wider P = true /\ Rabs (y - x) <= Rabs (nearest f x - x)
                \/ flushes f x /\ y = 0
    | None => in_range f (nearest f x) = false
    end.

  Definition approximations (f : format) (op : operator) (args : list R) (x : R) : possible R := fun o =>
    exists a y, allowed P op = Some a /\
      Rabs (y - x) <= real_of (ulps a) * spacing f x + real_of (units a) * roundoff f
                      + real_of (normals a) * least_normal f /\
      (never_negative op args -> 0 <= y) /\
      (o = Some y \/ flushes f y /\ o = Some 0 \/ largest f < Rabs y /\ o = None).

  Definition by_reciprocal (f : format) (op : operator) (args : list R) : possible R := fun o =>
    reciprocal P = true /\ op = Div /\
    exists x y, args = [x; y] /\ (r <~ roundings f (1 / y) ;; roundings f (x * r)) o.

  Definition as_value (m : possible R) : possible value := y <~ m ;; only (Some (Finite y)).

  (** What may become of [x], the exact result of the operator. *)
  Definition finished (r : rounding) (op : operator) (args : list R) (x : R) : possible value :=
    match r with
    | Exact => only (Some (Finite x))
    | Nearest f => as_value (either (roundings f x) (either (approximations f op args x) (by_reciprocal f op args)))
    | Stored f => if in_range f (nearest f x) then as_value (roundings f x) else only (rounded r x)
    | Clamped f => as_value (roundings f (clamp f x))
    end.

  (** All members treat a mask alike. *)
  Definition results (r : rounding) (op : operator) (args : list value) : possible value :=
    match traverse finite args with
    | Some xs => x <~ only (on_reals (unmasked op) xs) ;; finished r (unmasked op) xs x
    | None => only (compute pinned r op args)
    end.

  (** A term that is not rounded is a fused product. *)
  Fixpoint added (f : format) (t : tree) : possible R :=
    match t with
    | Leaf x => either (only (Some x)) (roundings f x)
    | Node l r => a <~ added f l ;; b <~ added f r ;; roundings f (a + b)
    end.

  (** Any order of the terms, in any tree. *)
  Definition sums (f : format) (terms : list R) : possible R := fun o =>
    terms = [] /\ o = Some 0 \/ exists t, Permutation (leaves t) terms /\ added f t o.

  Definition row_sums (f : format) (row : list value) : possible value :=
    terms <~ only (traverse finite row) ;; as_value (sums f terms).

  Definition product (x y : value) : option R := x <- finite x ;; y <- finite y ;; Some (x * y).

  (** A bias may be one more term. It is taken off again exactly, so that the later addition can give that sum. *)
  Definition with_bias (f : format) (bias : list value) (terms : list R) : possible R := fun o =>
    exists b, In (Finite b) bias /\ (s <~ sums f (b :: terms) ;; only (Some (s - b))) o.

  Definition dot_products (f : format) (bias xs ys : list value) : possible value :=
    terms <~ only (traverse2 product xs ys) ;; as_value (either (sums f terms) (with_bias f bias terms)).

  (** Every element of every bias of the next tensor. *)
  Definition bias_of {A} (pairs : list (name * name)) (env : list (tensor A)) : option (list A) :=
    let own := filter (fun pair => N.eqb (fst pair) (N.of_nat (length env))) pairs in
    tensors <- traverse (fun pair => item env (snd pair)) own ;; Some (concat (concat tensors)).

  (** Data, movement, selection, maxima and integers are as in the pinned run. A float sum starts from 0. *)
  Definition member_step (pairs : list (name * name)) (env : list (tensor value)) (e : expression)
      : possible (tensor value) :=
    let as_pinned := only (step pinned env e) in
    let is_zero start := Coq.Floats.PrimFloat.eqb start Coq.Floats.PrimFloat.zero in
    match e with
    | Map0 r op => v <~ results r op [] ;; only (Some [[v]])
    | Map1 r op x => x <~ only (item env x) ;; each (each (fun a => results r op [a])) x
    | Map2 r op x y =>
        x <~ only (item env x) ;; y <~ only (item env y) ;; each2 (each2 (fun a b => results r op [a; b])) x y
    | Map3 r op x y z =>
        x <~ only (item env x) ;; y <~ only (item env y) ;; z <~ only (item env z) ;; yz <~ only (zipped y z) ;;
        each2 (each2 (fun a bc => results r op [a; fst bc; snd bc])) x yz
    | Fold (Nearest f) Add start x =>
        if is_zero start then x <~ only (item env x) ;; each (fun row => each (row_sums f) [row]) x else as_pinned
    | Scan (Nearest f) Add start x =>
        if is_zero start then x <~ only (item env x) ;; each (fun row => each (row_sums f) (prefixes row)) x
        else as_pinned
    | Dots (Nearest f) x y width rows =>
        match bias_of pairs env with
        | Some bias =>
            x <~ only (item env x) ;; y <~ only (item env y) ;;
            each (fun ij => row <~ only (item x (fst ij)) ;;
                    each (dot_products f bias row) (firstn (N.to_nat width) (skipn (N.to_nat (snd ij)) y))) rows
        | None => either as_pinned (only None) (** Nothing can be proved if a bias is missing. *)
        end
    | _ => as_pinned
    end.

  Fixpoint member_steps pairs (env : list (tensor value)) (es : list expression) : possible (list (tensor value)) :=
    match es with
    | [] => only (Some env)
    | e :: es => t <~ member_step pairs env e ;; member_steps pairs (env ++ [t]) es
    end.

  Definition runs (n : network) (input : list (tensor double)) : possible (list (tensor value)) :=
    env <~ member_steps (biases n) [] (setup (code n)) ;;
    env <~ member_steps (biases n) env (map Data input ++ body (code n)) ;;
    only (traverse (item env) (outputs (code n))).

  (** * Claims *)

  (** The real run gives outputs, no member meets a fault, and the claim is true of every member. *)
  Definition all_satisfy (n : network) (input : list (tensor double)) (c : claim) : Prop :=
    exists exacts, run real (real_side (programs n)) input = Some exacts /\
      always (runs n input) (fun floats => true_of floats exacts c).
End Members.

(** Inputs of one shape. *)
Record batch := Batch { batch_network : network; batch_cases : list case }.

Definition every_input (set : list batch) (Q : network -> case -> Prop) : Prop :=
  forall b c, In b set -> In c (batch_cases b) -> Q (batch_network b) c.

Definition all_inputs (set : list batch) : list (network * case) :=
  flat_map (fun b => map (pair (batch_network b)) (batch_cases b)) set.

(** At least [k] of the inputs have the property. *)
Definition at_least_of (k : N) (set : list batch) (Q : network -> case -> Prop) : Prop :=
  exists chosen, Forall2 (fun flag '(n, c) => flag = true -> Q n c) chosen (all_inputs set) /\
                 N.of_nat (count_occ Bool.bool_dec chosen true) = k.

(** * Regions *)

(** What one element of an input may be. Both ends are included. *)
Inductive choice := Floats (least most : double) | Integers (least most : double).

Definition offers (c : choice) (x : double) : Prop :=
  value_of x = Some (Finite (real_of x)) /\
  match c with
  | Floats least most => real_of least <= real_of x <= real_of most
  | Integers least most => real_of least <= real_of x <= real_of most /\ exists k, real_of x = IZR k
  end.

(** Every element of this output is between the ends. If it is [masked], an element may also be infinite. *)
Record range := Range { output : N; from : double; up_to : double; masked : bool }.

Definition in_its_range (floats : list (tensor value)) (r : range) : Prop :=
  let fitting v := match v with
                   | Finite x => real_of (from r) <= x <= real_of (up_to r)
                   | Infinite _ => masked r = true
                   end in
  exists t, item floats (output r) = Some t /\ Forall (Forall fitting) t.

(** The inputs of one shape, and what is claimed of them. *)
Record region := Region { region_network : network; box : list (tensor choice); ranges : list range }.

Definition in_box (r : region) (input : list (tensor double)) : Prop :=
  Forall2 (Forall2 (Forall2 offers)) (box r) input.
