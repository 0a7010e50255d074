(** The two arithmetics that the checker runs, and why they approximate the two meanings. *)

From Coq Require Import Reals Lra List Floats.
From Flocq Require Import Core.
From Interval Require Basic.
From NNBounds Require Import Spec Lifting Double Rounding Intervals Numbers Functions.
Import ListNotations.
Local Open Scope R_scope.

Inductive contains : extended number -> value -> Prop :=
| contains_finite n x : encloses n x -> contains (Finite n) (Finite x)
| contains_infinite s : contains (Infinite s) (Infinite s).

Definition truth (b : bool) := if b then one else zero.

Definition on_numbers (lv : level) (op : operator) (args : list number) : option number :=
  match op, args with
  | Sqrt2, [] => Some (root lv two)
  | Sqrt2OverPi, [] => Some (root lv (div lv two (pi lv)))
  | GeluCubic, [] => Some (div lv (whole lv 44715) (whole lv 1000000))
  | Copy, [x] => Some x
  | Neg, [x] => Some (neg x)
  | Abs, [x] => Some (absolute lv x)
  | Floor, [x] => Some (through (fun _ => I.nearbyint Basic.rnd_DN) lv x)
  | Trunc, [x] => Some (through (fun _ => I.nearbyint Basic.rnd_ZR) lv x)
  | Sqrt, [x] => b <- less lv x zero ;; if b then None else Some (root lv x)
  | Exp, [x] => Some (exponential lv x)
  | Log, [x] => b <- less lv zero x ;; if b then Some (logarithm lv x) else None
  | Erf, [x] => Some (error_function lv x)
  | Tanh, [x] => Some (hyperbolic_tangent lv x)
  | Sigmoid, [x] => Some (sigmoid lv x)
  | Sin, [x] => Some (sine lv x)
  | Cos, [x] => Some (cosine lv x)
  | Add, [x; y] => Some (add lv x y)
  | Sub, [x; y] => Some (sub lv x y)
  | Mul, [x; y] => Some (mul lv x y)
  | Div, [x; y] => b <- equal lv y zero ;; if b then None else Some (div lv x y)
  | Pow, [x; y] => raise lv x y
  | Max, [x; y] => Some (maximum lv x y)
  | Min, [x; y] => Some (minimum lv x y)
  | Less, [x; y] => b <- less lv x y ;; Some (truth b)
  | Equal, [x; y] => b <- equal lv x y ;; Some (truth b)
  | Fma, [x; y; z] => Some (fma lv x y z)
  | Fits least greatest, [x] =>
      under <- less lv x (whole lv least) ;; over <- less lv (whole lv greatest) x ;;
      if (under || over)%bool then None else Some x
  | _, _ => None
  end.

Lemma refines_decided {A B} (R : A -> B -> Prop) answer b f c :
  decides answer b -> refines R (f b) c -> refines R (x <- answer ;; f x) c.
Proof. destruct answer as [a|]; [|easy]. intros H. now rewrite (H a). Qed.

Ltac decided := eapply refines_decided; [eauto using less_decides, equal_decides with enclose|cbv beta].

Lemma truth_encloses (b : bool) : encloses (truth b) (if b then 1 else 0).
Proof. destruct b; [apply one_encloses|apply zero_encloses]. Qed.

Lemma on_numbers_refines lv op ns xs :
  Forall2 encloses ns xs -> refines encloses (on_numbers lv op ns) (on_reals op xs).
Proof.
  intros [|a x ? ? A [|b y ? ? B [|c z ? ? C []]]]; destruct op; cbv beta iota delta [on_numbers on_reals];
    try match goal with |- refines _ None _ => exact I end; repeat decided;
    try solve [apply refines_some; auto using fma_encloses, truth_encloses with enclose].
  - apply refines_some, (through_encloses _ _ _ _ _ A). intros _ i. apply (J.nearbyint_correct Basic.rnd_DN).
  - apply refines_some, (through_encloses _ _ _ _ _ A). intros _ i. apply (J.nearbyint_correct Basic.rnd_ZR).
  - destruct Rlt_bool; [exact I|apply refines_some; auto with enclose].
  - case Rlt_bool_spec; intros; [apply refines_some; auto with enclose|exact I].
  - destruct orb; [exact I|now apply refines_some].
  - destruct Req_bool; [exact I|apply refines_some; auto with enclose].
  - now apply raise_refines.
Qed.

(** Integer arithmetic must stay exact, and pairs never are. *)
Definition exactly (lv : level) (op : operator) (args : list number) : option number :=
  match op with
  | Add | Sub | Mul | Div | Pow | Fma => n <- on_numbers (Bits 192) op args ;; Some (settle lv (interval_of n))
  | _ => on_numbers lv op args
  end.

Lemma exactly_refines lv op ns xs : Forall2 encloses ns xs -> refines encloses (exactly lv op ns) (on_reals op xs).
Proof.
  intros H. pose proof (on_numbers_refines lv op _ _ H) as Plain.
  assert (Exact : refines encloses (n <- on_numbers (Bits 192) op ns ;;
    Some (settle lv (interval_of n))) (on_reals op xs)).
  { pose proof (on_numbers_refines (Bits 192) op _ _ H) as K. destruct (on_numbers (Bits 192) op ns); [|exact I].
    destruct K as (x & -> & K). now apply refines_some, settle_encloses, interval_of_inside. }
  revert Plain Exact. unfold exactly. generalize (on_numbers lv op ns) (on_numbers (Bits 192) op ns) (on_reals op xs).
  now destruct op.
Qed.

Lemma on_masks_refines op ns xs :
  Forall2 contains ns xs -> refines contains (on_masks zero one op ns) (on_masks 0 1 op xs).
Proof.
  intros [|? ? ? ? [? ? ?|[]] [|? ? ? ? [? ? ?|[]] []]]; destruct op; try exact I;
    apply refines_some; constructor; auto with enclose.
Qed.

Lemma finite_refines ns xs :
  Forall2 contains ns xs ->
  match traverse finite ns, traverse finite xs with
  | Some a, Some b => Forall2 encloses a b | None, None => True | _, _ => False
  end.
Proof.
  induction 1 as [|? ? ns xs []]; simpl; try easy.
  destruct (traverse finite ns), (traverse finite xs); try easy. now constructor.
Qed.

Definition load_number (x : double) : option (extended number) :=
  if is_fin x then Some (Finite (Point x))
  else match Prim2SF x with S754_infinity s => Some (Infinite s) | _ => None end.

Lemma load_number_refines x : refines contains (load_number x) (value_of x).
Proof.
  unfold load_number, value_of. destruct is_fin eqn:F.
  - apply is_fin_spec in F. exists (Finite (real_of x)). split; [|now constructor].
    unfold fin in F. now destruct PrimFloat.Prim2B.
  - rewrite <- PrimFloat.B2SF_Prim2B. destruct PrimFloat.Prim2B; try exact I. apply refines_some. constructor.
Qed.

Definition numbers_with (on_finite : rounding -> operator -> list number -> option (extended number)) := {|
  load := load_number;
  compute r op args := extend zero one (on_finite r) op args;
  integer v := n <- finite v ;; as_integer n |}.

Lemma numbers_with_approximates on_finite finish :
  (forall r op ns xs, Forall2 encloses ns xs -> refines contains (on_finite r op ns) (x <- on_reals op xs ;;
    finish r x)) ->
  approximates contains (numbers_with on_finite) (reals_with finish).
Proof.
  intros H. split; cbn [load compute integer numbers_with reals_with].
  - apply load_number_refines.
  - intros r op ns xs K. unfold extend. pose proof (finite_refines _ _ K) as L. specialize (H r).
    destruct (traverse finite ns), (traverse finite xs); try easy.
    + destruct op; now apply H.
    + destruct op; try exact I. now apply on_masks_refines.
  - intros ? ? [n x K|]; [|exact I]. cbn [finite]. destruct as_integer eqn:E; [|exact I].
    rewrite (as_integer_spec _ _ _ K E). now apply refines_some.
Qed.

(** A multiply-add in a dot product skips the general dispatch, which takes longer than the arithmetic. *)
Definition with_shortcut (M : arithmetic (extended number)) (quick :
  format -> number -> number -> number -> option number) := {|
  load := load M;
  compute r op args :=
    match op, r, args with
    | Fma, Nearest f, [Finite a; Finite b; Finite c] =>
        match quick f a b c with Some n => Some (Finite n) | None => compute M r op args end
    | _, _, _ => compute M r op args
    end;
  integer := integer M |}.

Lemma with_shortcut_approximates M S quick :
  approximates contains M S ->
  (forall f a b c n, quick f a b c = Some n -> compute M (Nearest f) Fma [Finite a; Finite b;
    Finite c] = Some (Finite n)) ->
  approximates contains (with_shortcut M quick) S.
Proof.
  intros [Load Compute Integer] Same. split; [exact Load| |exact Integer]. intros r op ns xs H%(Compute r op).
  destruct op; try exact H. destruct r; try exact H. destruct ns as [|[a|] [|[b|] [|[c|] []]]]; try exact H.
  cbn [compute with_shortcut]. destruct quick eqn:E; [|exact H]. now rewrite <- (Same _ _ _ _ _ E).
Qed.

(** * The real meaning *)

Definition enclosed (lv : level) := with_shortcut
  (numbers_with (fun r op args =>
     n <- match r with Exact => exactly lv op args | _ => on_numbers lv op args end ;; Some (Finite n)))
  (fun _ a b c => Some (fma lv a b c)).

Theorem enclosed_approximates lv : approximates contains (enclosed lv) real.
Proof.
  apply with_shortcut_approximates; [|now intros f a b c n [= <-]].
  apply numbers_with_approximates. intros r op ns xs H. apply refines_bind with (R := encloses).
  - destruct r; [now apply exactly_refines|now apply on_numbers_refines..].
  - intros. apply refines_some. now constructor.
Qed.

(** * The pinned meaning: try ever slower ways until one settles the rounding *)

Definition is_rounded f (h : double) (x : R) := fin h /\ real_of h = nearest f x.

Lemma rounds_to_refines f x answer : rounds_to f x answer -> refines (is_rounded f) answer (Some x).
Proof. destruct answer; [now exists x|easy]. Qed.

Definition directly (f : format) (op : operator) (args : list number) : option double :=
  match op, args with
  | Fma, [Point a; Point b; Point c] => round_fma f a b c
  | Add, [Point a; Point b] => round_fma f a 1 b
  | Sub, [Point a; Point b] => round_fma f a 1 (- b)
  | Mul, [Point a; Point b] => round_fma f a b 0
  | Div, [Point a; Point b] => if (b =? 0)%float then None else reround f (a / b)
  | Sqrt, [Point a] => if (a <? 0)%float then None else reround f (PrimFloat.sqrt a)
  | _, _ => None
  end.

Lemma directly_refines f op ns xs :
  Forall2 encloses ns xs -> refines (is_rounded f) (directly f op ns) (on_reals op xs).
Proof.
  destruct op; try easy;
    intros [|[a| |] x ? ? A [|[b| |] y ? ? B [|[c| |] z ? ? C []]]]; cbv beta iota delta [directly on_reals];
    try match goal with |- refines _ None _ => exact I end;
    destruct A as [A ->]; try destruct B as [B ->]; try destruct C as [C ->].
  - rewrite ltb_real, real_0 by easy. destruct Rlt_bool; [exact I|].
    apply rounds_to_refines, reround_rounds. now intros F%sqrt_back.
  - apply rounds_to_refines. rewrite <- (Rmult_1_r (real_of a)), <- real_1. apply round_fma_rounds.
  - apply rounds_to_refines. unfold Rminus. rewrite <- (Rmult_1_r (real_of a)), <- real_1, <- real_opp.
    apply round_fma_rounds.
  - apply rounds_to_refines. rewrite <- (Rplus_0_r (_ * _)), <- real_0. apply round_fma_rounds.
  - rewrite eqb_real, real_0 by easy. destruct Req_bool; [exact I|].
    apply rounds_to_refines, reround_rounds. intros F. now apply div_back.
  - apply rounds_to_refines, round_fma_rounds.
Qed.

Fixpoint by_enclosure (levels : list level) (f : format) (op : operator) (args : list number) : option double :=
  match levels with
  | [] => None
  | lv :: finer => match (n <- on_numbers lv op args ;; round_number f n) with
                   | None => by_enclosure finer f op args
                   | answer => answer
                   end
  end.

Lemma by_enclosure_refines levels f op ns xs :
  Forall2 encloses ns xs -> refines (is_rounded f) (by_enclosure levels f op ns) (on_reals op xs).
Proof.
  intros H. induction levels as [|lv finer Finer]; [exact I|]. cbn [by_enclosure].
  pose proof (on_numbers_refines lv op _ _ H) as K. destruct on_numbers; [|easy].
  destruct K as (x & E & K%(round_number_rounds f)). destruct round_number; [|easy]. now exists x.
Qed.

Definition correctly_rounded (f : format) (op : operator) (args : list number) : option double :=
  match directly f op args with None => by_enclosure [Fast; Bits 192; Bits 2400] f op args | answer => answer end.

Lemma correctly_rounded_refines f op ns xs :
  Forall2 encloses ns xs -> refines (is_rounded f) (correctly_rounded f op ns) (on_reals op xs).
Proof.
  intros H. unfold correctly_rounded. pose proof (directly_refines f op _ _ H).
  destruct directly; [assumption|now apply by_enclosure_refines].
Qed.

Definition fits (f : format) (h : double) : bool :=
  match f with Float16 => (abs h <? 0x1p16)%float | Float64 => true | _ => (abs h <? 0x1p128)%float end.

Lemma fits_spec f h : fin h -> fits f h = in_range f (real_of h).
Proof.
  intros F%fin_abs. unfold in_range.
  destruct f; [unfold fits; rewrite ltb_real, real_abs by easy; f_equal; literal; lra..|].
  symmetry. apply Rlt_bool_true, (BinarySingleNaN.abs_B2R_lt_emax 53 1024).
Qed.

Definition least_of (f : format) := Point
  match f with Float16 => 0x1p-24 | BFloat16 => 0x1p-133 | Float32 => 0x1p-149 | Float64 => 0x1p-1074 end.
Definition largest_of (f : format) := Point
  match f with Float16 => 65504 | BFloat16 => 0x1.fep127 | Float32 => 0x1.fffffep127 | Float64 =>
    0x1.fffffffffffffp1023 end.

Definition convert (r : rounding) (a : double) : option (extended number) :=
  match r with
  | Stored f =>
      h <- if_finite (round_double f a) ;; Some (if fits f h then Finite (Point h) else Infinite (a <? 0)%float)
  | Clamped f =>
      h <- if_finite (round_double f a) ;;
      let size := minimum Fast (maximum Fast (absolute Fast (Point h)) (least_of f)) (largest_of f) in
      Some (Finite (if (a =? 0)%float then zero else if (a <? 0)%float then neg size else size))
  | _ => None
  end.

Lemma convert_refines r a : fin a -> refines contains (convert r a) (rounded r (real_of a)).
Proof.
  intros A. destruct r as [| |f|f]; try exact I; unfold convert, rounded, if_finite;
    (destruct is_fin eqn:F; [|exact I]); apply is_fin_spec in F; destruct (round_double_back _ _ F) as [_ <-];
    apply refines_some; rewrite ?eqb_real, (ltb_real a), real_0 by easy.
  - rewrite fits_spec by easy. destruct in_range; now constructor.
  - assert (encloses (least_of f) (two_to (Spec.emin f))) by (destruct f; (split; [easy|literal; lra])).
    assert (encloses (largest_of f) (largest f)) by (unfold largest; destruct f; (split; [easy|literal; lra])).
    assert (encloses (Point (round_double f a)) (real_of (round_double f a))) by easy.
    constructor. destruct Req_bool; [|destruct Rlt_bool]; auto with enclose.
Qed.

Definition replayed_plainly := numbers_with (fun r op args =>
  match r with
  | Nearest f => h <- correctly_rounded f op args ;; if fits f h then Some (Finite (Point h)) else None
  | Exact => n <- exactly Fast op args ;; Some (Finite n)
  | _ => match op, args with Copy, [Point a] => convert r a | _, _ => None end
  end).

Lemma replayed_plainly_approximates : approximates contains replayed_plainly pinned.
Proof.
  apply numbers_with_approximates. intros r op ns xs H.
  assert (Convert : refines contains match op, ns with Copy, [Point a] => convert r a | _, _ => None end
                            (x <- on_reals op xs ;; rounded r x)).
  { destruct op; try exact I. destruct H as [|[a| |] x ? ? A []]; try exact I.
    destruct A as [A ->]. now apply convert_refines. }
  destruct r; try exact Convert; clear Convert.
  - bind exactly_refines. apply refines_some. now constructor.
  - eapply refines_bind; [apply correctly_rounded_refines, H|]. intros h x [F E]. unfold rounded.
    rewrite <- E, fits_spec by easy. destruct in_range; [|exact I]. apply refines_some. now constructor.
Qed.

Definition replayed := with_shortcut replayed_plainly (fun f a b c =>
  match a, b, c with
  | Point a, Point b, Point c => h <- round_fma f a b c ;; if fits f h then Some (Point h) else None
  | _, _, _ => None
  end).

Theorem replayed_approximates : approximates contains replayed pinned.
Proof.
  apply with_shortcut_approximates; [apply replayed_plainly_approximates|].
  intros f [a| |] [b| |] [c| |] n; try discriminate.
  cbn [compute replayed_plainly numbers_with extend traverse finite]. unfold correctly_rounded, directly.
  destruct round_fma; [|discriminate]. destruct fits; [|discriminate]. now intros [= <-].
Qed.
