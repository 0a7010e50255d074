(** Reasoning about sets of outcomes, and about checkers that may give no answer. *)

From Coq Require Import List.
From NNBounds Require Import Spec Lifting Family.
Import ListNotations.

(** If there is an answer, it has the property. *)
Definition given {A} (answer : option A) (Q : A -> Prop) : Prop := match answer with Some a => Q a | None => True end.

Lemma given_bind {A B} (R : A -> Prop) (Q : B -> Prop) a f :
  given a R -> (forall x, R x -> given (f x) Q) -> given (x <- a ;; f x) Q.
Proof. destruct a; simpl; auto. Qed.

Lemma given_weaken {A} (R Q : A -> Prop) a : given a R -> (forall x, R x -> Q x) -> given a Q.
Proof. destruct a; simpl; auto. Qed.

Lemma given_some {A} (Q : A -> Prop) a x : given a Q -> a = Some x -> Q x.
Proof. now intros H ->. Qed.

Ltac step_by H := eapply given_bind; [eapply H; eauto|cbv beta].

Lemma always_only {A} (Q : A -> Prop) a : Q a -> always (only (Some a)) Q.
Proof. intros H o <-. now exists a. Qed.

Lemma always_then {A B} (R : A -> Prop) (Q : B -> Prop) m k :
  always m R -> (forall a, R a -> always (k a) Q) -> always (a <~ m ;; k a) Q.
Proof. intros H K o (first & (a & -> & Ra)%H & Rest). exact (K a Ra o Rest). Qed.

Lemma always_after {A B} (Q : B -> Prop) (a : A) k : always (k a) Q -> always (x <~ only (Some a) ;; k x) Q.
Proof. intros H o (first & <- & Rest). now apply H. Qed.

Lemma always_weaken {A} (R Q : A -> Prop) m : always m R -> (forall a, m (Some a) -> R a -> Q a) -> always m Q.
Proof. intros H K o M. destruct (H o M) as (a & -> & Ra). eauto. Qed.

Lemma always_either {A} (Q : A -> Prop) m n : always m Q -> always n Q -> always (either m n) Q.
Proof. intros M N o [H|H]; auto. Qed.

Lemma always_some {A} (Q : A -> Prop) m a : always m Q -> m (Some a) -> Q a.
Proof. now intros H (b & [= <-] & K)%H. Qed.

Lemma then_some {A B} (m : possible A) (k : A -> possible B) b :
  (a <~ m ;; k a) (Some b) -> exists a, m (Some a) /\ k a (Some b).
Proof. intros ([a|] & M & K); [eauto|easy]. Qed.

(** Whenever [a] is an answer, no outcome is a fault, and each is related to it. *)
Definition bounds {A B} (R : A -> B -> Prop) (a : option A) (m : possible B) : Prop :=
  given a (fun x => always m (R x)).

Lemma bounds_only {A B} (R : A -> B -> Prop) a b : refines R a b -> bounds R a (only b).
Proof. destruct a; [|easy]. intros (y & -> & H). now apply always_only. Qed.

Lemma bounds_bind {A B C D} (R : A -> B -> Prop) (S : C -> D -> Prop) a m f k :
  bounds R a m -> (forall x y, R x y -> bounds S (f x) (k y)) -> bounds S (x <- a ;; f x) (y <~ m ;; k y).
Proof.
  destruct a as [x|]; [|easy]. intros H K. specialize (K x). destruct (f x); [|easy]. exact (always_then _ _ _ _ H K).
Qed.

Lemma bounds_each {A B C D} (R : A -> B -> Prop) (S : C -> D -> Prop) f g xs ys :
  Forall2 R xs ys -> (forall x y, R x y -> bounds S (f x) (g y)) -> bounds (Forall2 S) (traverse f xs) (each g ys).
Proof.
  intros H K. induction H; cbn [traverse each]; [now apply always_only|].
  eapply bounds_bind; [eauto|intros]. eapply bounds_bind; [eauto|intros]. apply always_only. now constructor.
Qed.

Lemma bounds_each2 {A B A' B' C D} (R : A -> B -> Prop) (R' : A' -> B' -> Prop) (S : C -> D -> Prop)
    f g xs ys xs' ys' :
  Forall2 R xs ys -> Forall2 R' xs' ys' ->
  (forall x y x' y', R x y -> R' x' y' -> bounds S (f x x') (g y y')) ->
  bounds (Forall2 S) (traverse2 f xs xs') (each2 g ys ys').
Proof.
  intros H H' K. revert xs' ys' H'.
  induction H; intros xs' ys' []; cbn [traverse2 each2]; try exact I; [now apply always_only|].
  eapply bounds_bind; [eauto|intros]. eapply bounds_bind; [eauto|intros]. apply always_only. now constructor.
Qed.

(** * What one outcome says of its elements *)

Inductive Forall3 {A B C} (R : A -> B -> C -> Prop) : list A -> list B -> list C -> Prop :=
| Forall3_nil : Forall3 R [] [] []
| Forall3_cons x y z xs ys zs : R x y z -> Forall3 R xs ys zs -> Forall3 R (x :: xs) (y :: ys) (z :: zs).

Lemma related_same {A} (xs : list A) : Forall2 eq xs xs.
Proof. induction xs; now constructor. Qed.

Lemma related_weaken {A B} (R S : A -> B -> Prop) xs ys :
  Forall2 R xs ys -> (forall x y, R x y -> S x y) -> Forall2 S xs ys.
Proof. induction 1; auto. Qed.

Lemma related_nth {A B} (R : A -> B -> Prop) a b xs ys i : Forall2 R xs ys -> R a b -> R (nth i xs a) (nth i ys b).
Proof. intros H D. revert i. induction H; intros [|i]; simpl; auto. Qed.

Lemma related3_weaken {A B C} (R S : A -> B -> C -> Prop) xs ys zs :
  Forall3 R xs ys zs -> (forall x y z, In x xs -> In y ys -> R x y z -> S x y z) -> Forall3 S xs ys zs.
Proof. induction 1; constructor; simpl in *; auto. Qed.

Lemma related3_nth {A B C} (R : A -> B -> C -> Prop) a b c xs ys zs i :
  Forall3 R xs ys zs -> R a b c -> R (nth i xs a) (nth i ys b) (nth i zs c).
Proof. intros H D. revert i. induction H; intros [|i]; simpl; auto. Qed.

Lemma related3_results {A B C} (R : A -> B -> C -> Prop) (Q : C -> Prop) xs ys zs :
  Forall3 R xs ys zs -> (forall x y z, In x xs -> In y ys -> R x y z -> Q z) -> Forall Q zs.
Proof. induction 1; constructor; simpl in *; eauto. Qed.

Lemma each_some {A B} (f : A -> possible B) xs :
  forall ys, each f xs (Some ys) -> Forall2 (fun x y => f x (Some y)) xs ys.
Proof.
  induction xs; intros ys; [now intros [= <-]|].
  intros (y & Head & (rest & Rest & [= <-])%then_some)%then_some. auto.
Qed.

Lemma each2_some {A B C} (f : A -> B -> possible C) xs :
  forall ys zs, each2 f xs ys (Some zs) -> Forall3 (fun x y z => f x y (Some z)) xs ys zs.
Proof.
  induction xs; intros [|y ys] zs; try easy; [intros [= <-]; constructor|].
  intros (z & Head & (rest & Rest & [= <-])%then_some)%then_some. constructor; auto.
Qed.

Lemma traverse_some {A B} (f : A -> option B) xs :
  forall ys, traverse f xs = Some ys -> Forall2 (fun x y => f x = Some y) xs ys.
Proof.
  induction xs as [|x xs]; intros ys; simpl; [now intros [= <-]|].
  destruct (f x) eqn:E; [|easy]. destruct traverse; [|easy]. intros [= <-]. auto.
Qed.

Lemma traverse2_some {A B C} (f : A -> B -> option C) xs :
  forall ys zs, traverse2 f xs ys = Some zs -> Forall3 (fun x y z => f x y = Some z) xs ys zs.
Proof.
  induction xs as [|x xs Rest]; intros [|y ys] zs; simpl; try easy; [intros [= <-]; constructor|].
  destruct (f x y) eqn:E; [|easy]. destruct traverse2 eqn:T; [|easy]. intros [= <-]. constructor; auto.
Qed.
