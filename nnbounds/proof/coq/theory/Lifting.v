(** If one arithmetic approximates another on scalars, it does so on programs. *)

From Coq Require Import ZArith List.
From NNBounds Require Import Spec.
Import ListNotations.

(** Whenever [a] is an answer, [b] is one too, and they are related. *)
Definition refines {A B} (R : A -> B -> Prop) (a : option A) (b : option B) : Prop :=
  match a with Some x => exists y, b = Some y /\ R x y | None => True end.

Lemma refines_some {A B} (R : A -> B -> Prop) x y : R x y -> refines R (Some x) (Some y).
Proof. now exists y. Qed.

Lemma refines_bind {A B C D} (R : A -> B -> Prop) (S : C -> D -> Prop) a b f g :
  refines R a b -> (forall x y, R x y -> refines S (f x) (g y)) -> refines S (x <- a ;; f x) (y <- b ;; g y).
Proof. destruct a; [|easy]. intros (y & -> & H) K. now apply K. Qed.

Ltac bind H := eapply refines_bind; [eapply H; eauto|cbv beta; intros].

Lemma refines_traverse {A B C D} (R : A -> B -> Prop) (S : C -> D -> Prop) f g xs ys :
  Forall2 R xs ys -> (forall x y, R x y -> refines S (f x) (g y)) ->
  refines (Forall2 S) (traverse f xs) (traverse g ys).
Proof.
  intros H K. induction H; cbn [traverse]; [now apply refines_some|].
  bind K. bind IHForall2. apply refines_some. now constructor.
Qed.

Lemma refines_traverse_same {A C D} (S : C -> D -> Prop) f g (xs : list A) :
  (forall x, refines S (f x) (g x)) -> refines (Forall2 S) (traverse f xs) (traverse g xs).
Proof. intros K. apply (refines_traverse eq); [induction xs; now constructor|now intros x y <-]. Qed.

Lemma refines_traverse2 {A B A' B' C D} (R : A -> B -> Prop) (R' : A' -> B' -> Prop) (S : C -> D -> Prop)
    f g xs ys xs' ys' :
  Forall2 R xs ys -> Forall2 R' xs' ys' ->
  (forall x y x' y', R x y -> R' x' y' -> refines S (f x x') (g y y')) ->
  refines (Forall2 S) (traverse2 f xs xs') (traverse2 g ys ys').
Proof.
  intros H H' K. revert xs' ys' H'.
  induction H; intros xs' ys' []; cbn [traverse2]; try exact I; [now apply refines_some|].
  bind K. bind IHForall2. apply refines_some. now constructor.
Qed.

Definition both {A B} (R : A -> B -> Prop) (a : A * A) (b : B * B) : Prop := R (fst a) (fst b) /\ R (snd a) (snd b).

Section Lists.
  Context {A B : Type} (R : A -> B -> Prop).

  Lemma refines_item xs ys i : Forall2 R xs ys -> refines R (item xs i) (item ys i).
  Proof.
    unfold item. intros H. generalize (N.to_nat i).
    induction H; intros [|n]; try exact I; [now apply refines_some|apply IHForall2].
  Qed.

  Lemma related_length xs ys : Forall2 R xs ys -> length xs = length ys.
  Proof. induction 1; simpl; congruence. Qed.

  Lemma related_concat xs ys : Forall2 (Forall2 R) xs ys -> Forall2 R (concat xs) (concat ys).
  Proof. induction 1; simpl; auto using Forall2_app. Qed.

  Lemma related_firstn n xs ys : Forall2 R xs ys -> Forall2 R (firstn n xs) (firstn n ys).
  Proof. intros H. revert n. induction H; intros [|n]; simpl; auto. Qed.

  Lemma related_skipn n xs ys : Forall2 R xs ys -> Forall2 R (skipn n xs) (skipn n ys).
  Proof. intros H. revert n. induction H; intros [|n]; simpl; auto. Qed.

  Lemma related_removed i xs ys : Forall2 R xs ys -> Forall2 R (removed i xs) (removed i ys).
  Proof. intros H. apply Forall2_app; [now apply related_firstn|now apply related_skipn]. Qed.

  Lemma related_prod xs ys xs' ys' :
    Forall2 R xs ys -> Forall2 R xs' ys' -> Forall2 (both R) (list_prod xs xs') (list_prod ys ys').
  Proof.
    induction 1 as [|x y ? ? Head]; intros K; [constructor|]. apply Forall2_app; [|auto].
    clear - Head K. induction K; now constructor.
  Qed.

  Lemma refines_indexed xs ys i : Forall2 R xs ys -> refines R (indexed xs i) (indexed ys i).
  Proof.
    intros H. unfold indexed. rewrite (related_length _ _ H).
    destruct (Z.ltb (if Z.ltb i 0 then _ else _) 0); [exact I|now apply refines_item].
  Qed.
End Lists.

Lemma refines_zipped {A B} (R : A -> B -> Prop) xs ys xs' ys' :
  Forall2 (Forall2 R) xs ys -> Forall2 (Forall2 R) xs' ys' ->
  refines (Forall2 (Forall2 (fun a b => R (fst a) (fst b) /\ R (snd a) (snd b)))) (zipped xs xs') (zipped ys ys').
Proof. intros. unfold zipped. do 2 (eapply refines_traverse2; [eassumption..|intros]). now apply refines_some. Qed.

Record approximates {A B} (R : A -> B -> Prop) (M : arithmetic A) (S : arithmetic B) : Prop := {
  load_refines : forall x, refines R (load M x) (load S x);
  compute_refines : forall r op xs ys, Forall2 R xs ys -> refines R (compute M r op xs) (compute S r op ys);
  integer_refines : forall x y, R x y -> refines eq (integer M x) (integer S y) }.

Section Programs.
  Context {A B : Type} (R : A -> B -> Prop) (M : arithmetic A) (S : arithmetic B) (scalars : approximates R M S).
  Let Load := load_refines _ _ _ scalars.
  Let Compute := compute_refines _ _ _ scalars.
  Let Integer := integer_refines _ _ _ scalars.
  Notation Rows := (Forall2 R).
  Notation Tensors := (Forall2 Rows).

  Lemma refines_fold r op xs ys : Rows xs ys -> forall a b, R a b -> refines R (fold M r op a xs) (fold S r op b ys).
  Proof. induction 1; intros; cbn [fold]; [now apply refines_some|]. bind Compute. auto. Qed.

  Lemma refines_scan r op xs ys :
    Rows xs ys -> forall a b, R a b -> refines Rows (scan M r op a xs) (scan S r op b ys).
  Proof.
    induction 1; intros; cbn [scan]; [now apply refines_some|].
    bind Compute. bind IHForall2. apply refines_some. auto.
  Qed.

  Lemma refines_dot r xs ys :
    Rows xs ys -> forall xs' ys', Rows xs' ys' -> forall a b, R a b -> refines R (dot M r a xs xs') (dot S r b ys ys').
  Proof.
    induction 1; intros xs' ys' []; intros; cbn [dot]; try exact I; [now apply refines_some|].
    bind Compute. auto.
  Qed.

  Ltac each := eapply refines_traverse; [eauto using related_concat, related_firstn, related_skipn|intros].
  Ltac each2 := eapply refines_traverse2; [eassumption..|intros].

  Lemma refines_step env env' e : Forall2 Tensors env env' -> refines Tensors (step M env e) (step S env' e).
  Proof.
    intros H. pose proof (fun i => refines_item _ _ _ i H) as Item.
    destruct e; cbn [step]; try bind Load; repeat bind Item.
    - do 2 (apply refines_traverse_same; intros). apply Load.
    - bind Compute. apply refines_some. auto.
    - do 2 each. auto.
    - do 2 each2. auto.
    - bind (refines_zipped R). do 2 each2. cbv beta in *. apply Compute. now repeat constructor.
    - bind (refines_zipped R). do 2 each2. unfold choose. bind Integer. subst. apply refines_some.
      cbv beta in *. now destruct Z.eqb.
    - eapply refines_bind; [apply refines_traverse_same, Item|].
      intros xs ys K%related_concat. apply refines_traverse_same. intros [r|cells]; cbn [selected].
      + now apply refines_item.
      + apply refines_traverse_same. intros. bind @refines_item. now apply refines_item.
    - each. bind Integer. subst. now apply refines_indexed.
    - each. bind refines_fold. apply refines_some. auto.
    - each. now apply refines_scan.
    - apply refines_traverse_same. intros. bind @refines_item. each. now apply refines_dot.
  Qed.

  Lemma refines_argmax xs ys :
    Rows xs ys -> forall a b k i, R a b -> refines eq (argmax_from M a k i xs) (argmax_from S b k i ys).
  Proof.
    induction 1; intros; cbn [argmax_from]; [now apply refines_some|].
    bind Compute. bind Integer. subst. destruct Z.eqb; auto.
  Qed.

  Theorem refines_classes xs ys : Forall2 Tensors xs ys -> refines eq (classes M xs) (classes S ys).
  Proof.
    intros H. unfold classes. bind @refines_item.
    assert (K : forall a b : option (list N), refines (Forall2 eq) a b -> refines eq a b).
    { intros [a|] b; [|easy]. intros (c & -> & E). apply refines_some. induction E; congruence. }
    apply K. each. destruct H1; [exact I|now apply refines_argmax].
  Qed.

  Lemma refines_parted k : forall xs ys xs' ys', Rows xs ys -> Rows xs' ys' ->
    refines (both Rows) (parted M k xs xs') (parted S k ys ys').
  Proof.
    induction k as [|k Rest]; intros xs ys xs' ys' H H'; [apply refines_some; split; cbn; auto|].
    pose proof (fun i => related_removed _ i _ _ H) as Others. destruct H; [exact I|]. cbn [parted].
    bind refines_argmax. subst. bind @refines_item.
    eapply refines_bind; [apply Rest; [apply Others|now apply related_removed]|].
    intros ? ? []. apply refines_some. split; cbn; auto.
  Qed.

  Theorem refines_rivals k rows xs ys xs' ys' : Forall2 Tensors xs ys -> Forall2 Tensors xs' ys' ->
    refines (Forall2 (both R)) (rivals M k rows xs xs') (rivals S k rows ys ys').
  Proof.
    intros H H'. unfold rivals. do 2 bind @refines_item.
    eapply refines_bind; [apply refines_traverse_same|intros ? ? K; apply refines_some, related_concat, K].
    intros r. do 2 bind @refines_item. eapply refines_bind; [now apply refines_parted|].
    intros ? ? []. now apply refines_some, related_prod.
  Qed.

  (** * Dot products by a quicker way

      Each row and each column is prepared once. Where [quick] gives no answer, the terms are added one by one. *)

  Definition quickly {X Y} (of_row : list A -> X) (of_column : list A -> Y) (quick : rounding -> X -> Y -> option A)
      (env : list (tensor A)) (e : expression) : option (tensor A) :=
    match e with
    | Dots r x y width rows =>
        zero <- load M Coq.Floats.PrimFloat.zero ;; x <- item env x ;; y <- item env y ;;
        let columns := map (fun column => (column, of_column column)) y in
        traverse (fun ij => row <- item x (fst ij) ;;
                    let ready := of_row row in
                    traverse (fun c => match quick r ready (snd c) with None => dot M r zero row (fst c) | v => v end)
                             (firstn (N.to_nat width) (skipn (N.to_nat (snd ij)) columns))) rows
    | _ => step M env e
    end.

  Definition follows (next : list (tensor A) -> expression -> option (tensor A)) : Prop :=
    forall env env' e, Forall2 Tensors env env' -> refines Tensors (next env e) (step S env' e).

  Theorem quickly_follows {X Y} of_row of_column (quick : rounding -> X -> Y -> option A) :
    (forall r zero xs ys xs' ys', load S Coq.Floats.PrimFloat.zero = Some zero -> Rows xs ys -> Rows xs' ys' ->
       refines R (quick r (of_row xs) (of_column xs')) (dot S r zero ys ys')) ->
    follows (quickly of_row of_column quick).
  Proof.
    intros Quick env env' e H. pose proof (refines_step _ _ e H) as Plain. destruct e; try exact Plain. clear Plain.
    cbn [quickly step]. generalize (Load Coq.Floats.PrimFloat.zero). destruct (load M _) as [zero|]; [|easy].
    intros (zero' & E & Zero). rewrite E. do 2 bind @refines_item. apply refines_traverse_same. intros ij.
    bind @refines_item. apply (refines_traverse (fun c v => snd c = of_column (fst c) /\ Rows (fst c) v)).
    - apply related_firstn, related_skipn. clear - H1. induction H1; constructor; auto.
    - intros c v [-> C]. pose proof (Quick r _ _ _ _ _ E H2 C). destruct quick; [easy|now apply refines_dot].
  Qed.

  Fixpoint steps_by next (env : list (tensor A)) (es : list expression) : option (list (tensor A)) :=
    match es with
    | [] => Some env
    | e :: es => t <- next env e ;; steps_by next (env ++ [t]) es
    end.

  Definition run_by next (p : program) : list (tensor double) -> option (list (tensor A)) :=
    let constants := steps_by next [] (setup p) in
    fun input => env <- constants ;; env <- steps_by next env (map Data input ++ body p) ;;
                 traverse (item env) (outputs p).

  Theorem refines_run_by next p input : follows next -> refines (Forall2 Tensors) (run_by next p input) (run S p input).
  Proof.
    intros Next. assert (Steps : forall es env env', Forall2 Tensors env env' ->
                                 refines (Forall2 Tensors) (steps_by next env es) (steps S env' es)).
    { induction es; intros; cbn [steps steps_by]; [now apply refines_some|]. bind Next. auto using Forall2_app. }
    unfold run, run_by. do 2 bind Steps. apply refines_traverse_same. intros. now apply refines_item.
  Qed.

  Corollary refines_run p input : refines (Forall2 Tensors) (run M p input) (run S p input).
  Proof.
    assert (Same : forall es env, steps_by (step M) env es = steps M env es).
    { induction es; intros; cbn [steps steps_by]; [|destruct step]; auto. }
    generalize (refines_run_by _ p input refines_step). unfold run, run_by. rewrite Same.
    destruct (steps M []); [now rewrite Same|easy].
  Qed.
End Programs.
