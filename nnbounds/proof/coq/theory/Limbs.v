(** Exact dot products of big integers with integers of 52 bits, in primitive integers.

    Each factor is cut into limbs so short that no sum of their products reaches 2^63. A plane holds three limbs of
    every big factor, and one pass over a plane gives six sums. *)

From Coq Require Import ZArith Lia List Uint63.
From Bignums Require Import BigZ.
From NNBounds Require Import Spec.
Import ListNotations.
Local Open Scope Z_scope.

Notation z_of := BigZ.to_Z.
Definition big_of (n : int) : bigZ := BigZ.Pos (BigN.N0 n).
Lemma big_of_spec n : z_of (big_of n) = to_Z n. Proof. reflexivity. Qed.

Fixpoint whole_dot (xs ys : list Z) : Z :=
  match xs, ys with x :: xs, y :: ys => x * y + whole_dot xs ys | _, _ => 0 end.

Inductive duo := Duo (low high : int).
Inductive trio := Trio (a b c : int).
Inductive six := Six (a0 a1 b0 b1 c0 c1 : int).

Definition duo_of (n : int) := Duo (n mod 0x4000000)%uint63 (n / 0x4000000)%uint63.
Definition is_short (n : int) := to_Z n < 2 ^ 52.

Fixpoint sums (xs : list trio) (ws : list duo) (a0 a1 b0 b1 c0 c1 : int) : six :=
  match xs, ws with
  | Trio a b c :: xs, Duo l h :: ws =>
      (sums xs ws (a0 + a * l) (a1 + a * h) (b0 + b * l) (b1 + b * h) (c0 + c * l) (c1 + c * h))%uint63
  | _, _ => Six a0 a1 b0 b1 c0 c1
  end.

Section Radix.
  Variable base : bigZ.
  Let B := z_of base.

  Definition trio_value (t : trio) := let (a, b, c) := t in to_Z a + B * (to_Z b + B * to_Z c).
  Definition is_trio (t : trio) := let (a, b, c) := t in to_Z a < B /\ to_Z b < B /\ to_Z c < B.

  Definition joined (s : six) (higher : bigZ) : bigZ :=
    let (a0, a1, b0, b1, c0, c1) := s in
    let limb l h := (big_of l + big_of 0x4000000 * big_of h)%bigZ in
    (limb a0 a1 + base * (limb b0 b1 + base * (limb c0 c1 + base * higher)))%bigZ.

  Lemma joined_spec a0 a1 b0 b1 c0 c1 higher : z_of (joined (Six a0 a1 b0 b1 c0 c1) higher) =
    to_Z a0 + 2 ^ 26 * to_Z a1 + B * (to_Z b0 + 2 ^ 26 * to_Z b1 + B * (to_Z c0 + 2 ^ 26 * to_Z c1 + B * z_of higher)).
  Proof. unfold joined. now repeat rewrite ?BigZ.spec_add, ?BigZ.spec_mul. Qed.

  (** A sum has room for [n] more products. *)
  Definition has_room (n : nat) (total : int) := to_Z total + Z.of_nat n * (B * 2 ^ 26) < 2 ^ 63.

  Lemma added n total x w : has_room (S n) total -> to_Z x < B -> to_Z w < 2 ^ 26 ->
    to_Z (total + x * w) = to_Z total + to_Z x * to_Z w /\ has_room n (total + x * w).
  Proof.
    unfold has_room. intros Room X W. pose proof (proj1 (to_Z_bounded total)).
    pose proof (proj1 (to_Z_bounded x)). pose proof (proj1 (to_Z_bounded w)).
    assert (0 <= to_Z x * to_Z w <= B * 2 ^ 26) by nia. assert (0 <= Z.of_nat n * (B * 2 ^ 26)) by nia.
    rewrite Nat2Z.inj_succ in Room. rewrite add_spec, mul_spec. change wB with (2 ^ 63).
    rewrite (Z.mod_small (_ * _)), Z.mod_small; lia.
  Qed.

  Lemma sums_spec higher xs : Forall is_trio xs -> forall ns a0 a1 b0 b1 c0 c1,
    Forall is_short ns -> Forall (has_room (length xs)) [a0; a1; b0; b1; c0; c1] ->
    z_of (joined (sums xs (map duo_of ns) a0 a1 b0 b1 c0 c1) higher) =
    z_of (joined (Six a0 a1 b0 b1 c0 c1) higher) + whole_dot (map trio_value xs) (map to_Z ns).
  Proof.
    induction 1 as [|[a b c] xs (A & B' & C) _ Rest]; intros ? ? ? ? ? ? ? [|n ns Short Others] Room;
      cbn [sums map whole_dot duo_of trio_value]; try now rewrite Z.add_0_r.
    set (l := (n mod _)%uint63). set (h := (n / _)%uint63).
    assert (to_Z l < 2 ^ 26 /\ to_Z h < 2 ^ 26 /\ to_Z n = to_Z l + 2 ^ 26 * to_Z h) as (L & H & ->).
    { unfold l, h, is_short in *. rewrite mod_spec, div_spec. change (to_Z 0x4000000) with (2 ^ 26).
      clear - Short. Z.div_mod_to_equations. lia. }
    clearbody l h. rewrite !Forall_cons_iff in Room. destruct Room as (A0 & A1 & B0 & B1 & C0 & C1 & _).
    destruct (added _ _ _ _ A0 A L) as [Ea0 ?], (added _ _ _ _ A1 A H) as [Ea1 ?], (added _ _ _ _ B0 B' L) as [Eb0 ?],
      (added _ _ _ _ B1 B' H) as [Eb1 ?], (added _ _ _ _ C0 C L) as [Ec0 ?], (added _ _ _ _ C1 C H) as [Ec1 ?].
    rewrite Rest by (assumption || auto 7).
    rewrite !joined_spec, Ea0, Ea1, Eb0, Eb1, Ec0, Ec1. ring.
  Qed.

  (** Subtracting 0 puts the remainder in its shortest form. *)
  Definition digit (m : bigZ) : option (int * bigZ) :=
    let (q, r) := BigZ.div_eucl m base in match (r - 0)%bigZ with BigZ.Pos (BigN.N0 r) => Some (r, q) | _ => None end.

  Lemma digit_spec m r q : 0 < B -> digit m = Some (r, q) -> to_Z r < B /\ z_of m = to_Z r + B * z_of q.
  Proof.
    intros P. unfold digit. generalize (BigZ.spec_div_eucl m base) (Z_div_mod (z_of m) B ltac:(lia)). fold B.
    destruct BigZ.div_eucl as [q' r']. intros <-. generalize (BigZ.spec_sub r' 0). change (z_of 0) with 0.
    destruct (r' - 0)%bigZ as [[]| ]; try discriminate. intros E K [= <- <-].
    change (z_of (BigZ.Pos (BigN.N0 ?x))) with (to_Z x) in E. lia.
  Qed.

  Definition trio_of (m : bigZ) : option (trio * bigZ) :=
    a <- digit m ;; b <- digit (snd a) ;; c <- digit (snd b) ;; Some (Trio (fst a) (fst b) (fst c), snd c).

  Lemma plane_spec ms : 0 < B -> forall cut, traverse trio_of ms = Some cut ->
    Forall is_trio (map fst cut) /\ length cut = length ms /\
    forall ns, whole_dot (map z_of ms) ns =
               whole_dot (map trio_value (map fst cut)) ns + B * B * B * whole_dot (map z_of (map snd cut)) ns.
  Proof.
    intros P. induction ms as [|m ms Rest]; intros cut; cbn [traverse].
    { intros [= <-]. repeat split; [constructor|intros; cbn; ring]. }
    unfold trio_of at 1. destruct (digit m) as [[a m1]|] eqn:A; [|easy]. cbn [fst snd].
    destruct (digit m1) as [[b m2]|] eqn:B'; [|easy]. cbn [fst snd]. destruct (digit m2) as [[c m3]|] eqn:C; [|easy].
    destruct traverse; [|easy]. intros [= <-]. destruct (Rest _ eq_refl) as (Trios & Length & Dot).
    apply (digit_spec _ _ _ P) in A as [? A], B' as [? B'], C as [? C].
    repeat split; [now constructor|cbn; congruence|]. intros [|n ns]; cbn [map whole_dot fst snd trio_value]; [ring|].
    rewrite Dot, A, B', C. ring.
  Qed.

  (** It fails if a factor is negative, or needs more planes. *)
  Fixpoint planes (count : nat) (ms : list bigZ) : option (list (list trio)) :=
    match count with
    | O => if forallb (BigZ.eqb 0) ms then Some [] else None
    | S count => cut <- traverse trio_of ms ;; rest <- planes count (map snd cut) ;; Some (map fst cut :: rest)
    end.

  Fixpoint product (ps : list (list trio)) (ws : list duo) : bigZ :=
    match ps with [] => 0%bigZ | p :: ps => joined (sums p ws 0 0 0 0 0 0) (product ps ws) end.

  Theorem product_exact ns count : 0 < B -> Forall is_short ns -> forall ms ps,
    Z.of_nat (length ms) * (B * 2 ^ 26) < 2 ^ 63 -> planes count ms = Some ps ->
    z_of (product ps (map duo_of ns)) = whole_dot (map z_of ms) (map to_Z ns).
  Proof.
    intros P Short. induction count as [|count Rest]; intros ms ps Room; cbn [planes].
    - destruct forallb eqn:Zeros; [|easy]. intros [= <-]. generalize (map to_Z ns). clear - Zeros.
      induction ms as [|m ms Rest]; intros [|n ks]; try reflexivity. apply andb_prop in Zeros as [Zero Zeros].
      rewrite BigZ.spec_eqb in Zero. apply Z.eqb_eq in Zero. cbn [map whole_dot]. now rewrite <- Zero, <- Rest.
    - destruct traverse as [cut|] eqn:E; [|easy]. destruct (plane_spec _ P _ E) as (Trios & Length & ->).
      destruct planes as [rest|] eqn:Later; [|easy]. intros [= <-]. cbn [product].
      apply Rest in Later; [|now rewrite map_length, Length].
      rewrite sums_spec, joined_spec, Later; [change (to_Z 0) with 0; ring|assumption..|].
      rewrite map_length, Length. repeat (constructor; [exact Room| ]). constructor.
  Qed.
End Radix.
