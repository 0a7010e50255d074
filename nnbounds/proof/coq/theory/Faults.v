(** Proving that the pinned run meets a fault.

    The replay stops at a fault, but also at a step that it cannot decide. That step is then run again in an arithmetic
    that stops only at a certain fault. It is the pinned meaning that approximates this one, and not the other way. *)

From Coq Require Import NArith Reals Lra List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Series Numbers Functions Arithmetic Efforts.
Import ListNotations.
Local Open Scope R_scope.

Notation lv := (Bits 192).

Definition surely_zero (n : number) := match equal lv n zero with Some true => true | _ => false end.

Lemma surely_zero_spec n x : surely_zero n = true -> encloses n x -> x = 0.
Proof.
  unfold surely_zero. intros E H. generalize (equal_decides lv _ _ _ _ H zero_encloses true).
  destruct equal as [[]|]; try discriminate. case Req_bool_spec; [easy|]. intros _ K. now discriminate K.
Qed.

Definition undefined (op : operator) (args : list number) : bool :=
  match op, args with
  | Div, [_; y] => surely_zero y
  | Sqrt, [x] => surely_less lv x zero
  | Log, [x] => surely_less lv x zero || surely_zero x
  | Pow, [x; y] => surely_zero x && surely_less lv y zero ||
                   surely_less lv x zero &&
                     match on_numbers lv Floor [y] with Some k => surely_less lv k y | None => false end
  | Fits least greatest, [x] => surely_less lv x (whole lv least) || surely_less lv (whole lv greatest) x
  | _, _ => false
  end.

Ltac known :=
  repeat match goal with
  | H : _ || _ = true |- _ => apply orb_prop in H as [H|H]
  | H : _ && _ = true |- _ => apply andb_prop in H as [? ?]
  | H : surely_zero _ = true |- _ => eapply surely_zero_spec in H; [|eassumption]
  | H : surely_less _ _ _ = true |- _ =>
      eapply surely_less_spec in H; [|first [eassumption|apply zero_encloses|apply whole_encloses]..]
  end.

Lemma undefined_spec op ns xs : Forall2 encloses ns xs -> undefined op ns = true -> on_reals op xs = None.
Proof.
  destruct op; try discriminate; intros [|a x ? ? A [|b y ? ? B []]]; cbv beta iota delta [undefined on_reals];
    try match goal with |- false = true -> _ => discriminate end; intros H.
  - known. now rewrite Rlt_bool_true.
  - known; now rewrite Rlt_bool_false by lra.
  - known. now rewrite Req_bool_true.
  - unfold power. apply orb_prop in H as [H|[H Fraction]%andb_prop]; known.
    + rewrite Req_bool_true, !Rlt_bool_false by lra. destruct integer_of as [n|] eqn:E; [|easy].
      apply integer_of_spec in E as ->. now rewrite (proj2 (Z.ltb_lt n 0)) by now apply lt_IZR.
    + generalize (on_numbers_refines lv Floor [b] [y] (Forall2_cons _ _ B (Forall2_nil _))).
      destruct (on_numbers lv Floor [b]) as [k|]; [intros (? & [= <-] & K)|discriminate]. known.
      unfold integer_of. now rewrite !Req_bool_false, Rlt_bool_false by lra.
  - known; [now rewrite Rlt_bool_true|now rewrite (Rlt_bool_true (IZR greatest)), orb_true_r].
Qed.

Definition overflows (f : format) (op : operator) (args : list number) : bool :=
  match op, args with Exp, [x] => surely_less lv (whole lv 1024) x | _, _ => false end ||
  match correctly_rounded f op args with
  | Some h => negb (fits f h)
  | None => match on_numbers lv op args with
            | Some n => surely_less lv (Wide (Intervals.dyadic 1 (Spec.emax f))) (absolute lv n)
            | None => false
            end
  end.

Lemma overflows_spec f op ns xs x :
  Forall2 encloses ns xs -> on_reals op xs = Some x -> overflows f op ns = true -> in_range f (nearest f x) = false.
Proof.
  intros H X. assert (Large : two_to (Spec.emax f) <= Rabs x -> in_range f (nearest f x) = false).
  { intros K. apply Rlt_bool_false, abs_round_ge_generic; auto with typeclass_instances.
    apply generic_format_bpow. now destruct f. }
  intros [K|K]%orb_prop.
  - destruct op; try discriminate K. destruct H as [|a y ? ? A []]; try discriminate K. injection X as <-. known.
    apply Large. rewrite Rabs_pos_eq by apply Rlt_le, exp_pos.
    apply Rle_trans with (two_to 1024); [apply bpow_le; now destruct f|]. rewrite bpow_exp. apply exp_monotone.
    change (IZR radix2) with 2. assert (ln 2 < 1); [|lra]. rewrite <- (ln_exp 1). apply ln_increasing; [lra|].
    apply (exp_ineq1 1). lra.
  - generalize (correctly_rounded_refines f op _ _ H) (on_numbers_refines lv op _ _ H). rewrite X.
    destruct correctly_rounded; [intros (? & [= <-] & F & <-) _; now rewrite <- fits_spec, <- negb_true_iff|].
    destruct on_numbers; [|discriminate K]. intros _ (? & [= <-] & N%(absolute_encloses lv)).
    apply Large, Rlt_le. rewrite <- F2R_bpow.
    apply (surely_less_spec _ _ _ _ _ K); [apply Intervals.dyadic_inside|easy].
Qed.

Definition faults (r : rounding) (op : operator) (args : list (extended number)) : bool :=
  match traverse finite args, op with
  | Some ns, (Masked op | op) => undefined op ns || match r with Nearest f => overflows f op ns | _ => false end
  | None, Masked op => if on_masks zero one op args then false else true
  | None, _ => true
  end.

Lemma faults_spec r op ns xs : Rows ns xs -> faults r op ns = true -> compute pinned r op xs = None.
Proof.
  intros H. unfold faults. cbn [compute pinned reals_with]. unfold extend. generalize (finite_refines _ _ H).
  destruct (traverse finite ns) as [a|], (traverse finite xs) as [b|]; try contradiction; intros K.
  - assert (Plain : forall op, undefined op a || match r with Nearest f => overflows f op a | _ => false end = true ->
                    (x <- on_reals op b ;; rounded r x) = None); [|destruct op; apply Plain].
    intros o [->%(undefined_spec _ _ _ K)|O]%orb_prop; [easy|]. destruct on_reals eqn:X; [|easy].
    destruct r; try discriminate O. cbn [rounded]. now rewrite (overflows_spec _ _ _ _ _ K X O).
  - destruct op; try reflexivity.
    destruct H as [|? ? ? ? [? ? ?|[]] [|? ? ? ? [? ? ?|[]] []]]; destruct op; (reflexivity || discriminate).
Qed.

(** A value of [None] is unknown. *)
Definition doubtful : arithmetic (option (extended number)) := {|
  load x := match Prim2SF x with S754_nan => None | _ => Some (load_number x) end;
  compute r op args :=
    match traverse (fun v => v) args with
    | Some known => match compute replayed r op known with
                    | None => if faults r op known then None else Some None
                    | v => Some v
                    end
    | None => Some None
    end;
  integer _ := None |}.

Definition may_be (v : value) (n : option (extended number)) := match n with Some n => contains n v | None => True end.

(** For the steps that read no integer. *)
Definition without_integers := {| load := load pinned; compute := compute pinned; integer _ := None |}.

Lemma answer_may_be a b v : refines contains a b -> b = Some v -> may_be v a.
Proof. destruct a; [|easy]. now intros (? & -> & ?) [= <-]. Qed.

Lemma doubtful_approximated : approximates may_be without_integers doubtful.
Proof.
  split; cbn [load compute integer doubtful without_integers]; [| |easy].
  - intros x. change (load pinned) with value_of. destruct value_of as [v|] eqn:E; [|exact I].
    exists (load_number x). split; [|exact (answer_may_be _ _ _ (load_number_refines x) E)].
    revert E. unfold value_of. rewrite <- PrimFloat.B2SF_Prim2B. now destruct PrimFloat.Prim2B.
  - intros r op xs args H. destruct (compute pinned) as [v|] eqn:E; [|exact I].
    destruct traverse as [ns|] eqn:Known; [|now exists None].
    assert (K : Rows ns xs).
    { clear E. revert ns Known. induction H as [|? [n|]]; cbn [traverse]; intros ns; [|destruct traverse|];
        try discriminate; intros [= <-]; auto. }
    generalize (answer_may_be _ _ _ (compute_refines _ _ _ replayed_approximates r op _ _ K) E)
      (faults_spec r op _ _ K).
    destruct (compute replayed); [intros; eexists; now split|]. rewrite E.
    destruct faults; [intros _ F; now discriminate F|now exists None].
Qed.

Definition step_faults (env : list (tensor (extended number))) (e : expression) : bool :=
  match e with
  | Select _ _ _ | Lookup _ _ | Move _ _ => false
  | _ => if step doubtful (map (map (map Some)) env) e then false else true
  end.

Lemma step_faults_spec env env' e : Outputs env env' -> step_faults env e = true -> step pinned env' e = None.
Proof.
  intros H. assert (Flip : forall A B C (f : A -> C) (P : A -> B -> Prop) (Q : B -> C -> Prop),
    (forall a b, P a b -> Q b (f a)) -> forall xs ys, Forall2 P xs ys -> Forall2 Q ys (map f xs))
    by (induction 2; constructor; auto).
  assert (K : Forall2 (Forall2 (Forall2 may_be)) env' (map (map (map Some)) env))
    by (revert env env' H; now do 3 apply Flip).
  apply (refines_step _ _ _ doubtful_approximated _ _ e) in K.
  assert (Same : step_faults env e = true ->
                 step pinned env' e = step without_integers env' e /\
                   step doubtful (map (map (map Some)) env) e = None).
  { clear K. destruct e; try discriminate; unfold step_faults; (destruct (step doubtful); [discriminate|]); now split. }
  intros [-> E]%Same. rewrite E in K. destruct (step without_integers); [now destruct K as (? & [=] & _)|easy].
Qed.

Fixpoint fault_in (env : list (tensor (extended number))) (es : list expression) : option N :=
  match es with
  | [] => None
  | e :: es => match replay_step env e with
               | Some t => fault_in (env ++ [t]) es
               | None => if step_faults env e then Some (N.of_nat (length env)) else None
               end
  end.

(** The number of the tensor that has the first fault. *)
Definition first_fault (p : program) (input : list (tensor double)) : option N :=
  fault_in [] (setup p ++ map Data input ++ body p).

Theorem first_fault_sound p input k : first_fault p input = Some k -> run pinned p input = None.
Proof.
  assert (Steps : forall es env env', Outputs env env' -> fault_in env es = Some k -> steps pinned env' es = None).
  { induction es as [|e es Rest]; intros env env' H; [discriminate|]. cbn [fault_in steps].
    generalize (replay_step_follows _ _ e H) (step_faults_spec _ _ e H). destruct replay_step.
    - intros (? & -> & T) _. apply Rest, Forall2_app; auto.
    - destruct step_faults; [now intros _ ->|discriminate 3]. }
  intros H%(Steps _ _ _ (Forall2_nil _)). unfold run. revert H. unfold tensor. generalize (@nil (list (list value))).
  induction (setup p) as [|e es Rest]; intros env; cbn [app steps]; [now intros ->|]. destruct step; [apply Rest|easy].
Qed.

Definition faults_of (g : group) : list (option N) :=
  map (fun c => first_fault (float_side (model g)) (input c)) (cases g).

Theorem faults_sound g ks : faults_of g = ks ->
  Forall2 (fun k c => k <> None -> run pinned (float_side (model g)) (input c) = None) ks (cases g).
Proof.
  intros <-. unfold faults_of. induction (cases g) as [|c]; constructor; [|assumption].
  destruct first_fault eqn:E; [intros _; exact (first_fault_sound _ _ _ E)|congruence].
Qed.

Theorem all_faulty set :
  forallb (fun g => forallb (fun k => if k : option N then true else false) (faults_of g)) set = true ->
  every set (fun p c => run pinned (float_side p) (input c) = None).
Proof.
  rewrite forallb_forall. intros All g c G%All C. rewrite forallb_forall in G.
  specialize (G _ (in_map (fun c => first_fault (float_side (model g)) (input c)) _ _ C)). cbv beta in G.
  destruct first_fault eqn:E; [exact (first_fault_sound _ _ _ E)|discriminate].
Qed.
