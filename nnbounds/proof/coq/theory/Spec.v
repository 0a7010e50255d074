(** All that a reader must trust: programs, their real meaning, their pinned meaning, and claims.

    A meaning is partial. [None] stands for a NaN, an overflow, a pole, a misused mask or a bad
    index, at any element of any step. So a run that gives [Some] outputs has met no fault. *)

From Coq Require Import Reals ZArith NArith List.
From Coq Require Floats.
From Flocq Require Import Core BinarySingleNaN.
From Flocq Require IEEE754.PrimFloat.
From Coquelicot Require RInt.
Import ListNotations.

(** * Syntax *)

(** Every stored number is written as a double, which holds it exactly. Booleans are 0 and 1. *)
Notation double := Coq.Floats.PrimFloat.float.

Inductive format := Float16 | BFloat16 | Float32 | Float64.

Inductive rounding :=
| Exact
| Nearest (f : format)  (** An overflow is a fault. *)
| Stored (f : format)   (** Converts a constant. An overflow gives a mask. *)
| Clamped (f : format). (** Converts a constant, which stays finite and nonzero. *)

Inductive operator :=
| Sqrt2 | Sqrt2OverPi | GeluCubic
| Copy | Neg | Abs | Floor | Trunc | Sqrt | Exp | Log | Erf | Tanh | Sigmoid | Sin | Cos
| Add | Sub | Mul | Div | Pow | Max | Min | Less | Equal
| Fma
| Fits (least greatest : Z) (** Its operand, if that is in an integer type's range. *)
| Masked (op : operator).   (** The same operator, where it may read an infinity. *)

(** A tensor is the list of its rows along the last axis. Tensors are numbered as they are made. *)
Definition tensor (A : Type) := list (list A).
Definition name := N.

(** A whole row of the source, or a row made of cells, each given by its row and column. *)
Inductive selection := Row (r : N) | Cells (cells : list (N * N)).

Inductive expression :=
| Data (rows : tensor double)
| Map0 (r : rounding) (op : operator)
| Map1 (r : rounding) (op : operator) (x : name)
| Map2 (r : rounding) (op : operator) (x y : name)
| Map3 (r : rounding) (op : operator) (x y z : name)
| Select (condition x y : name)
| Move (sources : list name) (rows : list selection) (** From the sources' rows, end to end. *)
| Lookup (table indices : name) (** A row for each index. A negative one counts from the end. *)
| Fold (r : rounding) (op : operator) (start : double) (x : name)
| Scan (r : rounding) (op : operator) (start : double) (x : name)
| Dots (r : rounding) (x y : name) (width : N) (rows : list (N * N)).
  (** For each (i, j), the dot products of row i of x with [width] rows of y, from row j. *)

(** The tensors are those of [setup], then the inputs, then those of [body]. *)
Record program := { setup : list expression; body : list expression; outputs : list name }.

(** * Evaluation, in any arithmetic *)

Notation "x <- a ;; b" := (match a with Some x => b | None => None end)
  (at level 61, a at next level, right associativity).

Fixpoint traverse {A B} (f : A -> option B) (xs : list A) : option (list B) :=
  match xs with
  | [] => Some []
  | x :: xs => y <- f x ;; ys <- traverse f xs ;; Some (y :: ys)
  end.

Fixpoint traverse2 {A B C} (f : A -> B -> option C) (xs : list A) (ys : list B) : option (list C) :=
  match xs, ys with
  | [], [] => Some []
  | x :: xs, y :: ys => z <- f x y ;; zs <- traverse2 f xs ys ;; Some (z :: zs)
  | _, _ => None
  end.

Definition zipped {A} : tensor A -> tensor A -> option (tensor (A * A)) :=
  traverse2 (traverse2 (fun a b => Some (a, b))).

Definition item {A} (xs : list A) (i : N) : option A := nth_error xs (N.to_nat i).

Definition selected {A} (x : tensor A) (s : selection) : option (list A) :=
  match s with
  | Row r => item x r
  | Cells cells => traverse (fun cell => row <- item x (fst cell) ;; item row (snd cell)) cells
  end.

Definition indexed {A} (xs : list A) (i : Z) : option A :=
  let i := if (i <? 0)%Z then (i + Z.of_nat (length xs))%Z else i in
  if (i <? 0)%Z then None else item xs (Z.to_N i).

Definition removed {A} (i : N) (xs : list A) : list A := firstn (N.to_nat i) xs ++ skipn (S (N.to_nat i)) xs.

Record arithmetic (A : Type) := {
  load : double -> option A;
  compute : rounding -> operator -> list A -> option A;
  integer : A -> option Z }.
Arguments load {A}. Arguments compute {A}. Arguments integer {A}.

Section Evaluation.
  Context {A : Type} (M : arithmetic A).

  Fixpoint fold r op (total : A) (xs : list A) : option A :=
    match xs with
    | [] => Some total
    | x :: xs => total <- compute M r op [total; x] ;; fold r op total xs
    end.

  Fixpoint scan r op (total : A) (xs : list A) : option (list A) :=
    match xs with
    | [] => Some []
    | x :: xs => total <- compute M r op [total; x] ;; rest <- scan r op total xs ;; Some (total :: rest)
    end.

  Fixpoint dot r (total : A) (xs ys : list A) : option A :=
    match xs, ys with
    | [], [] => Some total
    | x :: xs, y :: ys => total <- compute M r Fma [x; y; total] ;; dot r total xs ys
    | _, _ => None
    end.

  Definition choose (condition : A) (branches : A * A) : option A :=
    c <- integer M condition ;; Some (if (c =? 0)%Z then snd branches else fst branches).

  Definition step (env : list (tensor A)) (e : expression) : option (tensor A) :=
    match e with
    | Data rows => traverse (traverse (load M)) rows
    | Map0 r op => v <- compute M r op [] ;; Some [[v]]
    | Map1 r op x => x <- item env x ;; traverse (traverse (fun a => compute M r op [a])) x
    | Map2 r op x y =>
        x <- item env x ;; y <- item env y ;; traverse2 (traverse2 (fun a b => compute M r op [a; b])) x y
    | Map3 r op x y z =>
        x <- item env x ;; y <- item env y ;; z <- item env z ;; yz <- zipped y z ;;
        traverse2 (traverse2 (fun a bc => compute M r op [a; fst bc; snd bc])) x yz
    | Select c x y =>
        c <- item env c ;; x <- item env x ;; y <- item env y ;; branches <- zipped x y ;;
        traverse2 (traverse2 choose) c branches
    | Move sources rows => xs <- traverse (item env) sources ;; traverse (selected (concat xs)) rows
    | Lookup table indices =>
        table <- item env table ;; indices <- item env indices ;;
        traverse (fun i => i <- integer M i ;; indexed table i) (concat indices)
    | Fold r op start x =>
        start <- load M start ;; x <- item env x ;; traverse (fun row => v <- fold r op start row ;; Some [v]) x
    | Scan r op start x => start <- load M start ;; x <- item env x ;; traverse (scan r op start) x
    | Dots r x y width rows =>
        zero <- load M Coq.Floats.PrimFloat.zero ;; x <- item env x ;; y <- item env y ;;
        traverse (fun ij => row <- item x (fst ij) ;;
                    traverse (dot r zero row) (firstn (N.to_nat width) (skipn (N.to_nat (snd ij)) y))) rows
    end.

  Fixpoint steps (env : list (tensor A)) (es : list expression) : option (list (tensor A)) :=
    match es with
    | [] => Some env
    | e :: es => t <- step env e ;; steps (env ++ [t]) es
    end.

  Definition run (p : program) : list (tensor double) -> option (list (tensor A)) :=
    let constants := steps [] (setup p) in
    fun input => env <- constants ;; env <- steps env (map Data input ++ body p) ;; traverse (item env) (outputs p).

  (** The first index of the greatest element. [best] is at [k], and [xs] starts at [i]. *)
  Fixpoint argmax_from (best : A) (k i : N) (xs : list A) : option N :=
    match xs with
    | [] => Some k
    | x :: xs =>
        less <- compute M Exact (Masked Less) [best; x] ;; less <- integer M less ;;
        if (less =? 0)%Z then argmax_from best k (N.succ i) xs else argmax_from x i (N.succ i) xs
    end.

  (** The argmax of each row of the first output. *)
  Definition classes (results : list (tensor A)) : option (list N) :=
    first <- item results 0%N ;;
    traverse (fun row => match row with [] => None | x :: xs => argmax_from x 0 1 xs end) first.

  (** The elements of [others] at the places of the k greatest of [row], and the rest of them. *)
  Fixpoint parted (k : nat) (row others : list A) : option (list A * list A) :=
    match k, row with
    | O, _ => Some ([], others)
    | S k, x :: xs => i <- argmax_from x 0 1 xs ;; top <- item others i ;;
                      rest <- parted k (removed i row) (removed i others) ;; Some (top :: fst rest, snd rest)
    | _, [] => None
    end.

  (** In these rows of the first output: each exact value of the floats' top k, with each other exact value. *)
  Definition rivals (k : N) (rows : list N) (floats exacts : list (tensor A)) : option (list (A * A)) :=
    y <- item floats 0%N ;; z <- item exacts 0%N ;;
    pairs <- traverse (fun r => ys <- item y r ;; zs <- item z r ;; parts <- parted (N.to_nat k) ys zs ;;
                                Some (list_prod (fst parts) (snd parts))) rows ;;
    Some (concat pairs).
End Evaluation.

(** * The real meaning *)

Inductive extended (A : Type) := Finite (x : A) | Infinite (negative : bool).
Arguments Finite {A}. Arguments Infinite {A}.
Definition value := extended R.
Definition finite {A} (v : extended A) : option A := match v with Finite x => Some x | _ => None end.

Local Open Scope R_scope.

Definition real_of (x : double) : R := B2R (Flocq.IEEE754.PrimFloat.Prim2B x).

Definition value_of (x : double) : option value :=
  match Flocq.IEEE754.PrimFloat.Prim2B x with
  | B754_nan => None
  | B754_infinity negative => Some (Infinite negative)
  | _ => Some (Finite (real_of x))
  end.

Definition integer_of (x : R) : option Z := if Req_bool x (IZR (Zfloor x)) then Some (Zfloor x) else None.

Definition erf (x : R) : R :=
  2 / sqrt PI * RInt.RInt (V := Hierarchy.R_CompleteNormedModule) (fun t => exp (- (t * t))) 0 x.

Definition power (x y : R) : option R :=
  match integer_of y with
  | Some n => if (Req_bool x 0 && (n <? 0)%Z)%bool then None else Some (powerRZ x n)
  | None => if Rlt_bool 0 x then Some (Rpower x y) else if (Req_bool x 0 && Rlt_bool 0 y)%bool then Some 0 else None
  end.

Definition on_reals (op : operator) (args : list R) : option R :=
  match op, args with
  | Sqrt2, [] => Some (sqrt 2)
  | Sqrt2OverPi, [] => Some (sqrt (2 / PI))
  | GeluCubic, [] => Some (44715 / 1000000)
  | Copy, [x] => Some x
  | Neg, [x] => Some (- x)
  | Abs, [x] => Some (Rabs x)
  | Floor, [x] => Some (IZR (Zfloor x))
  | Trunc, [x] => Some (IZR (Ztrunc x))
  | Sqrt, [x] => if Rlt_bool x 0 then None else Some (sqrt x)
  | Exp, [x] => Some (exp x)
  | Log, [x] => if Rlt_bool 0 x then Some (ln x) else None
  | Erf, [x] => Some (erf x)
  | Tanh, [x] => Some (tanh x)
  | Sigmoid, [x] => Some (1 / (1 + exp (- x)))
  | Sin, [x] => Some (sin x)
  | Cos, [x] => Some (cos x)
  | Add, [x; y] => Some (x + y)
  | Sub, [x; y] => Some (x - y)
  | Mul, [x; y] => Some (x * y)
  | Div, [x; y] => if Req_bool y 0 then None else Some (x / y)
  | Pow, [x; y] => power x y
  | Max, [x; y] => Some (Rmax x y)
  | Min, [x; y] => Some (Rmin x y)
  | Less, [x; y] => Some (if Rlt_bool x y then 1 else 0)
  | Equal, [x; y] => Some (if Req_bool x y then 1 else 0)
  | Fma, [x; y; z] => Some (x * y + z)
  | Fits least greatest, [x] => if (Rlt_bool x (IZR least) || Rlt_bool (IZR greatest) x)%bool then None else Some x
  | _, _ => None
  end.

(** An operator with at least one infinite operand. [true] is the sign of minus infinity. *)
Definition on_masks {A} (zero one : A) (op : operator) (args : list (extended A)) : option (extended A) :=
  let truth (b : bool) := Some (Finite (if b then one else zero)) in
  match op, args with
  | Copy, [x] => Some x
  | Exp, [Infinite true] => Some (Finite zero)
  | Add, [Infinite s; Infinite t] => if Bool.eqb s t then Some (Infinite s) else None
  | Add, ([Infinite s; Finite _] | [Finite _; Infinite s]) => Some (Infinite s)
  | Sub, [Infinite s; Infinite t] => if Bool.eqb s t then None else Some (Infinite s)
  | Sub, [Infinite s; Finite _] => Some (Infinite s)
  | Sub, [Finite _; Infinite s] => Some (Infinite (negb s))
  | Max, ([Infinite s; x] | [x; Infinite s]) => Some (if s then x else Infinite s)
  | Min, ([Infinite s; x] | [x; Infinite s]) => Some (if s then Infinite s else x)
  | Less, [Infinite s; Infinite t] => truth (s && negb t)%bool
  | Less, [Infinite s; Finite _] => truth s
  | Less, [Finite _; Infinite s] => truth (negb s)
  | Equal, [Infinite s; Infinite t] => truth (Bool.eqb s t)
  | Equal, [_; _] => truth false
  | _, _ => None
  end.

(** [on_finite] takes finite operands. Only a [Masked] operator takes others. *)
Definition extend {A} (zero one : A) (on_finite : operator -> list A -> option (extended A))
    (op : operator) (args : list (extended A)) : option (extended A) :=
  match op, traverse finite args with
  | Masked op, Some xs => on_finite op xs
  | Masked op, None => on_masks zero one op args
  | _, Some xs => on_finite op xs
  | _, None => None
  end.

(** Each operator is exact, and then [finish] is applied to its result. *)
Definition reals_with (finish : rounding -> R -> option value) : arithmetic value := {|
  load := value_of;
  compute r := extend 0 1 (fun op xs => x <- on_reals op xs ;; finish r x);
  integer v := x <- finite v ;; integer_of x |}.

Definition real : arithmetic value := reals_with (fun _ x => Some (Finite x)).

(** * The pinned meaning

    Zero has no sign here. Its sign can change a later value only at a pole, which is a fault. *)

Definition precision (f : format) : Z := match f with Float16 => 11 | BFloat16 => 8 | Float32 => 24 | Float64 => 53 end.
Definition emax (f : format) : Z := match f with Float16 => 16 | BFloat16 | Float32 => 128 | Float64 => 1024 end.
Definition emin (f : format) : Z := 3 - emax f - precision f.
Definition largest (f : format) : R := bpow radix2 (emax f) - bpow radix2 (emax f - precision f).

(** Flocq's rounding to nearest, ties to even, with subnormals. *)
Definition nearest (f : format) : R -> R := round radix2 (FLT_exp (emin f) (precision f)) ZnearestE.
Definition in_range (f : format) (x : R) : bool := Rlt_bool (Rabs x) (bpow radix2 (emax f)).

Definition rounded (r : rounding) (x : R) : option value :=
  match r with
  | Exact => Some (Finite x)
  | Nearest f => if in_range f (nearest f x) then Some (Finite (nearest f x)) else None
  | Stored f => Some (if in_range f (nearest f x) then Finite (nearest f x) else Infinite (Rlt_bool x 0))
  | Clamped f =>
      let size := Rmin (Rmax (Rabs (nearest f x)) (bpow radix2 (emin f))) (largest f) in
      Some (Finite (if Req_bool x 0 then 0 else if Rlt_bool x 0 then - size else size))
  end.

Definition pinned : arithmetic value := reals_with rounded.

(** * Claims *)

Definition close (atol rtol : double) (float exact : value) : Prop :=
  match float, exact with
  | Finite y, Finite z => Rabs (y - z) <= real_of atol + real_of rtol * Rabs z
  | Infinite s, Infinite t => s = t
  | _, _ => False
  end.

Definition under (a b : value) : Prop :=
  match a, b with
  | Finite x, Finite y => x < y
  | Infinite true, (Finite _ | Infinite false) | Finite _, Infinite false => True
  | _, _ => False
  end.

Definition finites {A} : list (extended A) -> list A := flat_map (fun v => match v with Finite x => [x] | _ => [] end).
Definition magnitude (least : R) : list R -> R := fold_right (fun x => Rmax (Rabs x)) least.

Fixpoint errors (floats exacts : list value) : list R :=
  match floats, exacts with
  | Finite y :: floats, Finite z :: exacts => y - z :: errors floats exacts
  | _ :: floats, _ :: exacts => errors floats exacts
  | _, _ => []
  end.

(** The double nearest to −10^30. A value under it is taken for a mask, unless there is nothing else. *)
Definition masked_below : Z := -1000000000000000019884624838656.
Definition unless_empty {A} (xs others : list A) : list A := match xs with [] => others | _ => xs end.

(** At most 1.01 × the greatest error + 2^-12 × the unit round-off × the greatest size, give or take 2^-1073. *)
Definition tight (f : format) (bound : double) (floats exacts : list value) : Prop :=
  let unmasked := filter (fun z => negb (Rlt_bool z (IZR masked_below))) (finites exacts) in
  let size := magnitude (bpow radix2 (2 - emax f)) (unless_empty unmasked (finites exacts)) in
  real_of bound <= 101 / 100 * magnitude 0 (errors floats exacts) +
                   (bpow radix2 (-12 - precision f) * size + bpow radix2 (-1073)).

Inductive claim :=
| Within (atol rtol : double)                 (** Every element of every output. *)
| OutputWithin (output : N) (bound : double)
| OutputsFinite
| SameArgmax
| SameTop (k : N) (rows : list N)
| OtherTop (k : N) (rows : list N)             (** A tie makes neither of these true. *)
| Tight (output : N) (f : format) (bound : double)
| Not (c : claim).

Fixpoint true_of (floats exacts : list (tensor value)) (c : claim) : Prop :=
  match c with
  | Within atol rtol => Forall2 (Forall2 (Forall2 (close atol rtol))) floats exacts
  | OutputWithin k bound =>
      exists y z, item floats k = Some y /\ item exacts k = Some z /\
                  Forall2 (Forall2 (close bound Coq.Floats.PrimFloat.zero)) y z
  | OutputsFinite => Forall (Forall (Forall (fun v => finite v <> None))) floats
  | SameArgmax => exists ks, classes pinned floats = Some ks /\ classes real exacts = Some ks
  | SameTop k rows =>
      exists pairs, rivals pinned k rows floats exacts = Some pairs /\ Forall (fun p => under (snd p) (fst p)) pairs
  | OtherTop k rows =>
      exists pairs, rivals pinned k rows floats exacts = Some pairs /\ Exists (fun p => under (fst p) (snd p)) pairs
  | Tight k f bound =>
      exists y z, item floats k = Some y /\ item exacts k = Some z /\ tight f bound (concat y) (concat z)
  | Not c => ~ true_of floats exacts c
  end.

(** A claim compares the pinned meaning of one program with the real meaning of another, or of the same one. *)
Record sides := Sides { float_side : program; real_side : program }.

(** Both runs give outputs, so neither meets a fault, and the claim is true of them. *)
Definition satisfies (p : sides) (input : list (tensor double)) (c : claim) : Prop :=
  exists floats exacts, run pinned (float_side p) input = Some floats /\ run real (real_side p) input = Some exacts /\
                        true_of floats exacts c.

(** A label is a row of the first output and its class. *)
Record case := Case { input : list (tensor double); claims : list claim; labels : list (N * N) }.
Record group := Group { model : sides; cases : list case }.

Definition every (set : list group) (P : sides -> case -> Prop) : Prop :=
  forall g c, In g set -> In c (cases g) -> P (model g) c.

Definition matches (labels : list (N * N)) (ks : list N) : N :=
  let right label := match item ks (fst label) with Some k => N.eqb k (snd label) | None => false end in
  N.of_nat (length (filter right labels)).

Definition total {A} (count : A -> option N) (xs : list A) : option N :=
  counts <- traverse count xs ;; Some (fold_right N.add 0%N counts).

(** How many labels of the set are the argmax of their row, and how many labels there are. *)
Definition correct (M : arithmetic value) (side : sides -> program) : list group -> option N :=
  total (fun g => total (fun c =>
    results <- run M (side (model g)) (input c) ;; ks <- classes M results ;;
    Some (matches (labels c) ks)) (cases g)).

Definition labelled : list group -> option N :=
  total (fun g => total (fun c => Some (N.of_nat (length (labels c)))) (cases g)).
