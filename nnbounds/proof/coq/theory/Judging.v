(** Judging claims from enclosures of the outputs, and summing up what an input gives. *)

From Coq Require Import NArith Reals Lra List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Numbers Arithmetic Efforts Results.
Import ListNotations.
Local Open Scope R_scope.

(** * Judging a claim. [None] means undecided. *)

Definition judges (answer : option bool) (P : Prop) : Prop :=
  match answer with Some true => P | Some false => ~ P | None => True end.

Lemma judges_iff answer P Q : (P <-> Q) -> judges answer P -> judges answer Q.
Proof. destruct answer as [[]|]; simpl; tauto. Qed.

Fixpoint all2 {A} (test : A -> A -> option bool) (xs ys : list A) : option bool :=
  match xs, ys with
  | [], [] => Some true
  | x :: xs, y :: ys => match test x y with
                        | Some true => all2 test xs ys
                        | Some false => Some false
                        | None => match all2 test xs ys with Some false => Some false | _ => None end
                        end
  | _, _ => None
  end.

Lemma all2_judges {A B} (R : A -> B -> Prop) test (P : B -> B -> Prop) :
  (forall a x b y, R a x -> R b y -> judges (test a b) (P x y)) ->
  forall a x b y, Forall2 R a x -> Forall2 R b y -> judges (all2 test a b) (Forall2 P x y).
Proof.
  intros H a x b y K. revert b y. induction K as [|a x ? ? Head ? Rest]; intros ? ? [|b y ? ? Head' Rest'];
    [constructor|exact I|exact I|].
  specialize (H _ _ _ _ Head Head'). specialize (Rest _ _ Rest'). cbn [all2].
  destruct test as [[]|], all2 as [[]|]; simpl in *; auto; now inversion 1.
Qed.

Definition exceeds lv atol rtol (a b : number) : option bool :=
  less lv (fma lv (Point rtol) (absolute lv b) (Point atol)) (absolute lv (sub lv a b)).

Lemma exceeds_decides lv atol rtol a b x y :
  fin atol -> fin rtol -> encloses a x -> encloses b y ->
  decides (exceeds lv atol rtol a b) (Rlt_bool (real_of rtol * Rabs y + real_of atol) (Rabs (x - y))).
Proof. intros. apply less_decides; [apply fma_encloses; try easy|]; auto with enclose. Qed.

Definition is_close lv atol rtol (a b : extended number) : option bool :=
  match a, b with
  | Finite a, Finite b =>
      if is_fin atol && is_fin rtol then
        option_map negb match exceeds lv atol rtol a b with None => exceeds (Bits 192)
          atol rtol a b | known => known end
      else None
  | Infinite s, Infinite t => Some (Bool.eqb s t)
  | _, _ => Some false
  end.

Lemma is_close_judges lv atol rtol a x b y :
  contains a x -> contains b y -> judges (is_close lv atol rtol a b) (close atol rtol x y).
Proof.
  intros [n v A|s] [m w B|t]; try easy; [|now destruct s, t]. unfold is_close.
  destruct andb eqn:F; [|exact I]. apply andb_prop in F as [F%is_fin_spec G%is_fin_spec].
  generalize (exceeds_decides lv _ _ _ _ _ _ F G A B) (exceeds_decides (Bits 192) _ _ _ _ _ _ F G A B).
  generalize (exceeds lv atol rtol n m) (exceeds (Bits 192) atol rtol n m).
  intros [c|] [d|] C D; try exact I; first [rewrite <- (C c eq_refl)|rewrite <- (D d eq_refl)];
    case Rlt_bool_spec; simpl; lra.
Qed.

Lemma forallb_judges {A B} (R : A -> B -> Prop) test (P : B -> Prop) :
  (forall a x, R a x -> judges (Some (test a)) (P x)) ->
  forall a x, Forall2 R a x -> judges (Some (forallb test a)) (Forall P x).
Proof.
  intros H. induction 1 as [|a x ? ? Head%H]; [constructor|]. cbn [forallb].
  destruct test, forallb; simpl in *; auto; now inversion 1.
Qed.

(** Tightness. Near ties are settled with more bits, since [maximum] widens a pair at each one. *)

Definition larger lv (a b : number) : number :=
  match less lv a b with Some _ => maximum lv a b | None => maximum (Bits 192) a b end.

Definition greatest_size lv (least : number) : list number -> number :=
  fold_right (fun x => larger lv (absolute lv x)) least.

Lemma greatest_size_encloses lv least x ns xs :
  encloses least x -> Forall2 encloses ns xs -> encloses (greatest_size lv least ns) (magnitude x xs).
Proof.
  intros L. induction 1; [exact L|]. cbn [greatest_size magnitude fold_right]. unfold larger at 1.
  destruct less; apply maximum_encloses; auto using absolute_encloses.
Qed.

Fixpoint differences lv (floats exacts : list (extended number)) : list number :=
  match floats, exacts with
  | Finite y :: floats, Finite z :: exacts => sub lv y z :: differences lv floats exacts
  | _ :: floats, _ :: exacts => differences lv floats exacts
  | _, _ => []
  end.

Lemma differences_enclose lv a x b y :
  Forall2 contains a x -> Forall2 contains b y -> Forall2 encloses (differences lv a b) (errors x y).
Proof.
  intros A. revert b y. induction A as [|? ? ? ? [] _ Rest]; intros ? ? [|? ? ? ? []]; cbn [differences errors];
    auto using sub_encloses.
Qed.

Lemma finites_enclose a x : Forall2 contains a x -> Forall2 encloses (finites a) (finites x).
Proof. induction 1 as [|? ? ? ? []]; simpl; auto. Qed.

Fixpoint not_below lv (limit : number) (ns : list number) : option (list number) :=
  match ns with
  | [] => Some []
  | n :: ns => below <- less lv n limit ;; rest <- not_below lv limit ns ;; Some (if below then rest else n :: rest)
  end.

Lemma not_below_refines lv limit x ns xs : encloses limit x -> Forall2 encloses ns xs ->
  refines (Forall2 encloses) (not_below lv limit ns) (Some (filter (fun z => negb (Rlt_bool z x)) xs)).
Proof.
  intros L. induction 1 as [|n z ? ? Head _ Rest]; [apply refines_some, Forall2_nil|]. cbn [not_below filter].
  eapply refines_decided; [apply (less_decides _ _ _ _ _ Head L)|]. destruct not_below; [|exact I].
  destruct Rest as (? & [= <-] & Rest). apply refines_some. destruct Rlt_bool; simpl; auto.
Qed.

Definition power_of_two lv (e : Z) : number := settle lv (Intervals.dyadic 1 e).

Lemma power_of_two_encloses lv e : encloses (power_of_two lv e) (bpow radix2 e).
Proof. rewrite <- F2R_bpow. apply settle_encloses, Intervals.dyadic_inside. Qed.

Definition loosest (f : format) (error size : number) : number :=
  let lv := Bits 192 in
  fma lv (div lv (whole lv 101) (whole lv 100)) error
      (fma lv (power_of_two lv (-12 - precision f)) size (power_of_two lv (-1073))).

Definition is_tight lv f bound (floats exacts : list (extended number)) : option bool :=
  unmasked <- not_below lv (whole lv masked_below) (finites exacts) ;;
  let size := greatest_size lv (power_of_two lv (2 - emax f)) (unless_empty unmasked (finites exacts)) in
  let allowed := loosest f (greatest_size lv zero (differences lv floats exacts)) size in
  if is_fin bound then option_map negb (less (Bits 192) allowed (Point bound)) else None.

Lemma at_most_judges lv a b x y : encloses a x -> encloses b y -> judges (option_map negb (less lv a b)) (y <= x).
Proof.
  intros A B. generalize (less_decides lv _ _ _ _ A B). destruct less as [c|]; [|easy]. intros K.
  rewrite <- (K c eq_refl). case Rlt_bool_spec; simpl; lra.
Qed.

Lemma is_tight_judges lv f bound a x b y :
  Forall2 contains a x -> Forall2 contains b y -> judges (is_tight lv f bound a b) (tight f bound x y).
Proof.
  intros A B. unfold is_tight, tight. cbv zeta. pose proof (finites_enclose _ _ B) as Finites.
  generalize (not_below_refines lv _ _ _ _ (whole_encloses lv masked_below) Finites).
  destruct not_below as [unmasked|]; [|easy]. intros (kept & [= ->] & Kept).
  destruct is_fin eqn:F; [apply is_fin_spec in F|exact I]. apply at_most_judges; [|easy].
  unfold loosest. cbv zeta. apply fma_encloses; [apply div_encloses; apply whole_encloses| |].
  - apply greatest_size_encloses; [apply zero_encloses|now apply differences_enclose].
  - apply fma_encloses; try apply power_of_two_encloses.
    apply greatest_size_encloses; [apply power_of_two_encloses|]. destruct Kept; simpl; auto.
Qed.

(** Most bounds are shown tight by one error alone, which plain doubles find. *)
Fixpoint nearly_met lv (bound : double) (floats exacts : list (extended number)) : bool :=
  match floats, exacts with
  | y :: floats, z :: exacts =>
      if match y, z with
         | Finite y, Finite z =>
             if (bound <? abs (Pairs.centre (pair_of y) - Pairs.centre (pair_of z)) * 0x1.02p0)%float
             then surely_less lv (Point bound) (mul lv (Point 0x1.02p0) (absolute lv (sub lv y z))) else false
         | _, _ => false
         end then true else nearly_met lv bound floats exacts
  | _, _ => false
  end.

Lemma nearly_met_tight lv f bound a x b y : fin bound -> Forall2 contains a x -> Forall2 contains b y ->
  nearly_met lv bound a b = true -> tight f bound x y.
Proof.
  intros F A B Met. assert (Least : forall least xs, least <= magnitude least xs).
  { induction xs; cbn; [lra|]. eapply Rle_trans; [eassumption|apply Rmax_r]. }
  assert (real_of bound <= 101 / 100 * magnitude 0 (errors x y)).
  { revert b y B Met. induction A as [|u v a x U _ Rest]; intros ? ? [|u' v' b y V B]; try discriminate.
    specialize (Rest _ _ B). destruct U as [n r N|i], V as [m s M|j]; try exact Rest.
    cbn [nearly_met errors magnitude fold_right]. fold (magnitude 0 (errors x y)).
    pose proof (Rmax_l (Rabs (r - s)) (magnitude 0 (errors x y))).
    pose proof (Rmax_r (Rabs (r - s)) (magnitude 0 (errors x y))). pose proof (Rabs_pos (r - s)).
    destruct (_ <? _)%float; [destruct surely_less eqn:Less|]; [intros _|intros ?%Rest; lra..].
    apply (surely_less_spec _ _ _ (real_of bound) (129 / 128 * Rabs (r - s))) in Less; [lra|easy|].
    apply mul_encloses; [split; [easy|literal; lra]|auto with enclose]. }
  unfold tight. cbv zeta. set (rest := unless_empty _ _). specialize (Least (bpow radix2 (2 - emax f)) rest).
  pose proof (bpow_gt_0 radix2 (2 - emax f)). pose proof (bpow_gt_0 radix2 (-12 - precision f)).
  pose proof (bpow_gt_0 radix2 (-1073)). nra.
Qed.

(** The top k. *)

Definition is_under lv (a b : extended number) : option bool :=
  match a, b with
  | Finite x, Finite y => less lv x y
  | Infinite true, (Finite _ | Infinite false) | Finite _, Infinite false => Some true
  | _, _ => Some false
  end.

Lemma is_under_judges lv a x b y : contains a x -> contains b y -> judges (is_under lv a b) (under x y).
Proof.
  intros [n v A|[]] [m w B|[]]; try (simpl; tauto). cbn [is_under under]. generalize (less_decides lv _ _ _ _ A B).
  destruct less as [c|]; [|easy]. intros K. rewrite <- (K c eq_refl). case Rlt_bool_spec; simpl; lra.
Qed.

Lemma negb_judges answer P : judges answer P -> judges (option_map negb answer) (~ P).
Proof. destruct answer as [[]|]; simpl; tauto. Qed.

Definition all1 {A} (test : A -> option bool) (xs : list A) := all2 (fun x _ => test x) xs xs.

Lemma all1_judges {A B} (R : A -> B -> Prop) test (P : B -> Prop) a x :
  (forall a x, R a x -> judges (test a) (P x)) -> Forall2 R a x -> judges (all1 test a) (Forall P x).
Proof.
  intros H K. apply judges_iff with (P := Forall2 (fun u _ => P u) x x); [|apply (all2_judges R); auto].
  clear. induction x; split; inversion 1; constructor; tauto.
Qed.

Definition top_by (test : list (extended number * extended number) -> option bool) k rows floats exacts :=
  pairs <- rivals replayed k rows floats exacts ;; test pairs.

Lemma top_by_judges test P k rows a x b y : Outputs a x -> Outputs b y ->
  (forall ps qs, Forall2 (both contains) ps qs -> judges (test ps) (P qs)) ->
  judges (top_by test k rows a b) (exists pairs, rivals pinned k rows x y = Some pairs /\ P pairs).
Proof.
  intros A B Test. unfold top_by. generalize (refines_rivals _ _ _ replayed_approximates k rows _ _ _ _ A B).
  destruct (rivals replayed k rows a b); [|easy]. intros (qs & -> & K%Test). revert K. apply judges_iff.
  split; [now exists qs|now intros (? & [= <-] & ?)].
Qed.

Fixpoint judge lv (floats exacts : list (tensor (extended number))) (c : claim) : option bool :=
  match c with
  | Within atol rtol => all2 (all2 (all2 (is_close lv atol rtol))) floats exacts
  | OutputWithin k bound => y <- item floats k ;; z <- item exacts k ;; all2 (all2 (is_close lv bound 0)) y z
  | OutputsFinite => Some (forallb (forallb (forallb (fun v => if finite v then true else false))) floats)
  | SameArgmax =>
      ks <- classes replayed floats ;; js <- classes (enclosed lv) exacts ;;
      Some (if list_eq_dec N.eq_dec ks js then true else false)
  | SameTop k rows => top_by (all1 (fun p => is_under lv (snd p) (fst p))) k rows floats exacts
  | OtherTop k rows =>
      top_by (fun ps => option_map negb (all1 (fun p => option_map negb (is_under lv (fst p) (snd p))) ps)) k rows
        floats exacts
  | Tight k f bound =>
      y <- item floats k ;; z <- item exacts k ;;
      if is_fin bound && nearly_met lv bound (concat y) (concat z) then Some true
      else is_tight lv f bound (concat y) (concat z)
  | Not c => option_map negb (judge lv floats exacts c)
  end.

Lemma judge_judges lv a x b y c : Outputs a x -> Outputs b y -> judges (judge lv a b c) (true_of x y c).
Proof.
  intros A B. induction c as [atol rtol|k bound| | |k rows|k rows|k f bound|c]; cbn [judge true_of].
  - revert a x b y A B. do 3 apply all2_judges. apply is_close_judges.
  - unfold tensor. generalize (refines_item _ _ _ k A) (refines_item _ _ _ k B).
    destruct (item a k) as [s|], (item b k) as [t|]; try easy. intros (v & -> & V) (w & -> & W).
    apply judges_iff with (P := Forall2 (Forall2 (close bound 0)) v w).
    + split; [now exists v, w|now intros (? & ? & [= <-] & [= <-] & ?)].
    + revert s v t w V W. do 2 apply all2_judges. apply is_close_judges.
  - revert a x A. do 3 apply forallb_judges. intros ? ? []; simpl; [easy|tauto].
  - generalize (refines_classes _ _ _ replayed_approximates _ _ A) (refines_classes _ _ _ (enclosed_approximates lv)
    _ _ B).
    destruct (classes replayed a) as [ks|], (classes (enclosed lv) b) as [js|]; try easy.
    intros (? & -> & <-) (? & -> & <-). destruct list_eq_dec as [<-|N]; [now exists ks|]. intros (? & ? & ?).
      congruence.
  - apply top_by_judges; [easy..|]. intros ps qs. apply all1_judges. intros ? ? []. now apply is_under_judges.
  - apply top_by_judges; [easy..|]. intros ps qs K.
    apply judges_iff with (P := ~ Forall (fun p => ~ under (fst p) (snd p)) qs).
    + rewrite Forall_Exists_neg. split; [apply Classical_Prop.NNPP|tauto].
    + apply negb_judges. revert K. apply all1_judges. intros ? ? []. now apply negb_judges, is_under_judges.
  - unfold tensor. generalize (refines_item _ _ _ k A) (refines_item _ _ _ k B).
    destruct (item a k) as [s|], (item b k) as [t|]; try easy. intros (v & -> & V) (w & -> & W).
    apply judges_iff with (P := tight f bound (concat v) (concat w)).
    + split; [now exists v, w|now intros (? & ? & [= <-] & [= <-] & ?)].
    + apply related_concat in V, W. destruct andb eqn:Met; [|now apply is_tight_judges].
      apply andb_prop in Met as [F%is_fin_spec Met]. exact (nearly_met_tight _ _ _ _ _ _ _ F V W Met).
  - now apply negb_judges.
Qed.

Definition is_true (verdict : option bool) := match verdict with Some true => true | _ => false end.
Definition is_false (verdict : option bool) := match verdict with Some false => true | _ => false end.

(** * What an input gives. Its error and its margin are guessed, and then judged. *)

Definition as_double (v : extended number) : option double :=
  match v with Infinite s => Some (if s then neg_infinity else infinity) | _ => exact_double v end.

Lemma as_doubles_spec a x : Outputs a x -> forall ds,
  traverse (traverse (traverse as_double)) a = Some ds -> traverse (traverse (traverse value_of)) ds = Some x.
Proof.
  assert (Lift : forall A B D (R : A -> B -> Prop) (f : A -> option D) g,
    (forall a x, R a x -> forall d, f a = Some d -> g d = Some x) ->
    forall a x, Forall2 R a x -> forall ds, traverse f a = Some ds -> traverse g ds = Some x).
  { induction 2 as [|u v ? ? Head _ Rest]; cbn [traverse]; intros ds; [now intros [= <-]|].
    destruct (f u) eqn:E; [|easy]. destruct traverse; [|easy]. intros [= <-]. cbn [traverse].
    now rewrite (H _ _ Head _ E), (Rest _ eq_refl). }
  revert a x. do 3 apply Lift. intros ? ? [[h| |] x N|[]] d [= <-]; try reflexivity. destruct N as [F ->].
  revert F. unfold fin, value_of. now destruct PrimFloat.Prim2B.
Qed.

Fixpoint surely_lead lv (m : double) (rows : tensor (extended number)) (ks : list N) : bool :=
  match rows, ks with
  | [], [] => true
  | row :: rows, k :: ks =>
      match item row k with
      | Some (Finite z) => let limit := Finite (sub lv z (Point m)) in
                           forallb (fun v => is_false (is_under lv limit v)) (removed k row) && surely_lead lv m rows ks
      | _ => false
      end
  | _, _ => false
  end.

Lemma surely_lead_spec lv m a x ks : fin m -> Outputs a x -> surely_lead lv m (hd [[]] a) ks = true -> all_lead m x ks.
Proof.
  intros M [|t u ? ? T _]; [now destruct ks as [|k]; [|cbn; unfold item; destruct (N.to_nat k)]|].
  intros H. exists u. split; [easy|]. cbn [hd] in H. revert ks H.
  induction T as [|row vs ? ? Row _ Rest]; intros [|k ks]; try discriminate; [constructor|]. cbn [surely_lead].
  generalize (refines_item _ _ _ k Row). destruct (item row k) as [[n|]|]; try discriminate. intros (v & V & Z).
  inversion Z as [? z N|]; subst. intros [All Others]%andb_prop. constructor; [|auto]. exists z. split; [easy|].
  assert (Limit : contains (Finite (sub lv n (Point m))) (Finite (z - real_of m)))
    by (constructor; now apply sub_encloses).
  apply (related_removed _ k) in Row. clear - Row All Limit. induction Row as [|? ? ? ? H]; constructor;
    apply andb_prop in All as [Head All]; [|auto].
  generalize (is_under_judges lv _ _ _ _ Limit H). now destruct is_under as [[]|].
Qed.

Definition guess_margin (error : double) (rows : tensor double) (ks : list N) : double :=
  let greatest := fold_right (fun x y => if x <? y then y else x)%float neg_infinity in
  let behind entry := (greatest (removed (snd entry) (fst entry)) - greatest (fst entry))%float in
  ((- greatest (map behind (combine rows ks)) - 2 * error) * 0x1.fffffp-1)%float.

Definition guess_error : list claim -> double :=
  fold_right (fun c e => match c with OutputWithin _ bound => if e <? bound then bound else e | _ => e end)%float
    0%float.

Definition summed_up lv (wanted : list claim) floats exacts : option result :=
  values <- traverse (traverse (traverse as_double)) floats ;;
  let error := guess_error wanted in
  let chosen := classes replayed floats in
  let margin := ks <- chosen ;;
                let m := guess_margin error (hd [] values) ks in
                if Pairs.positive_double m && surely_lead lv m (hd [[]] floats) ks &&
                  surely_lead lv m (hd [[]] exacts) ks
                then Some m else None in
  if is_true (judge lv floats exacts (Within error 0))
  then Some (Result values error chosen (classes (enclosed lv) exacts) margin) else None.

Theorem summed_up_describes lv wanted a x b y r :
  Outputs a x -> Outputs b y -> summed_up lv wanted a b = Some r -> describes r x y.
Proof.
  intros A B. unfold summed_up. destruct traverse as [ds|] eqn:Values; [|discriminate]. cbv zeta.
  generalize (judge_judges lv _ _ _ _ (Within (guess_error wanted) 0) A B)
    (refines_classes _ _ _ replayed_approximates _ _ A)
             (refines_classes _ _ _ (enclosed_approximates lv) _ _ B).
  generalize (classes replayed a) (classes (enclosed lv) b). intros ks js.
  destruct judge as [[]|]; try discriminate. intros Error Ks Js [= <-].
  split; cbn [values error float_class real_class margin]; [now apply (as_doubles_spec a)|exact Error|..].
  - intros ? ->. now destruct Ks as (? & -> & ->).
  - intros ? ->. now destruct Js as (? & -> & ->).
  - intros ? m ->. destruct andb eqn:E; [intros [= <-]|discriminate].
    apply andb_prop in E as [[[M _]%Pairs.positive_double_spec ?]%andb_prop ?]. eauto using surely_lead_spec.
Qed.
