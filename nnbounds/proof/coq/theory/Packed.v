(** Short ways to write data. Programs are written with these, so they are trusted, as the translation is. *)

From Coq Require Import List NArith PrimInt63 PrimFloat.
From Coq Require Uint63.
Import ListNotations Uint63.Uint63Notations.

(** * Weights. Coq reads a large integer as fast as a small one, so each holds two. *)

Inductive words := Done | W (a b c d e f g h i j k l m n o p : int) (rest : words).

Fixpoint listed (ws : words) : list int :=
  match ws with
  | Done => []
  | W a b c d e f g h i j k l m n o p rest =>
      a :: b :: c :: d :: e :: f :: g :: h :: i :: j :: k :: l :: m :: n :: o :: p :: listed rest
  end.

(** From the top: a sign, an exponent e of 7 bits and a fraction f of 23.
    The size is (2^23 + f) × 2^(base + e − 2101), or 0 if e is 0. *)
Definition weight (base code : int) : float :=
  (let e := (code >> 23) land 127 in
   if e =? 0 then zero
   else let size := ldshiftexp (of_uint63 (0x800000 + (code land 0x7fffff))) (base + e) in
        if (code >> 30) land 1 =? 0 then size else PrimFloat.opp size)%uint63.

Definition unpacked (base : int) (width : N) : list words -> list (list float) :=
  let two word := [weight base word; weight base (word >> 31)%uint63] in
  map (fun row => firstn (N.to_nat width) (flat_map two (listed row))).

(** * Part of a table. Before each row stand as many empty ones as its gap says. *)

Definition spaced {A} (gaps : list N) (rows : list (list A)) : list (list A) :=
  flat_map (fun entry => repeat [] (N.to_nat (fst entry)) ++ [snd entry]) (combine gaps rows).

(** * Cells in a line: the first is at row r and column c, and each step goes [down] and [across]. *)

Definition line (r c down across count : N) : list (N * N) :=
  map (fun k => let k := N.of_nat k in (r + k * down, c + k * across)%N) (seq 0 (N.to_nat count)).
