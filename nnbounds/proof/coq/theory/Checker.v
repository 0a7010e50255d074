(** The reflective checker, and its soundness theorem. *)

From Coq Require Import Reals Lra List Bool Floats.
From Flocq Require Import Core.
From NNBounds Require Import Spec Lifting Double Numbers Arithmetic.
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

Notation Outputs := (Forall2 (Forall2 (Forall2 contains))).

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

Fixpoint judge lv (floats exacts : list (tensor (extended number))) (c : claim) : option bool :=
  match c with
  | Within atol rtol => all2 (all2 (all2 (is_close lv atol rtol))) floats exacts
  | OutputWithin k bound => y <- item floats k ;; z <- item exacts k ;; all2 (all2 (is_close lv bound 0)) y z
  | OutputsFinite => Some (forallb (forallb (forallb (fun v => if finite v then true else false))) floats)
  | SameArgmax =>
      ks <- classes replayed floats ;; js <- classes (enclosed lv) exacts ;;
      Some (if list_eq_dec N.eq_dec ks js then true else false)
  | Tight k f bound => y <- item floats k ;; z <- item exacts k ;; is_tight lv f bound (concat y) (concat z)
  | Not c => option_map negb (judge lv floats exacts c)
  end.

Lemma judge_judges lv a x b y c : Outputs a x -> Outputs b y -> judges (judge lv a b c) (true_of x y c).
Proof.
  intros A B. induction c as [atol rtol|k bound| | |k f bound|c]; cbn [judge true_of].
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
  - unfold tensor. generalize (refines_item _ _ _ k A) (refines_item _ _ _ k B).
    destruct (item a k) as [s|], (item b k) as [t|]; try easy. intros (v & -> & V) (w & -> & W).
    apply judges_iff with (P := tight f bound (concat v) (concat w)).
    + split; [now exists v, w|now intros (? & ? & [= <-] & [= <-] & ?)].
    + apply is_tight_judges; now apply related_concat.
  - destruct judge as [[]|]; simpl in *; tauto.
Qed.

(** * Checking one input *)

(** A verdict for each claim, and how many labels each meaning gets right. *)
Record report := Report { verdicts : list (option bool); float_hits : option N; real_hits : option N }.
Definition no_report := Report [None] None None.

Definition hits {A} (M : arithmetic A) (c : case) (results : list (tensor A)) : option N :=
  match labels c with [] => None | _ => ks <- classes M results ;; Some (matches (labels c) ks) end.

Definition correct_in (M : arithmetic value) (p : program) (c : case) : option N :=
  results <- run M p (input c) ;; ks <- classes M results ;; Some (matches (labels c) ks).

Definition is_true (verdict : option bool) := match verdict with Some true => true | _ => false end.
Definition is_false (verdict : option bool) := match verdict with Some false => true | _ => false end.

Definition truthful (wanted : list claim) (p : sides) (c : case) (r : report) : Prop :=
  (forallb is_true (verdicts r) = true -> Forall (satisfies p (input c)) wanted) /\
  (forall k claim, nth_error wanted k = Some claim -> nth_error (verdicts r) k = Some (Some false) ->
                   satisfies p (input c) (Not claim)) /\
  refines eq (float_hits r) (correct_in pinned (float_side p) c) /\
  refines eq (real_hits r) (correct_in real (real_side p) c).

Lemma no_report_truthful wanted p c : truthful wanted p c no_report.
Proof. repeat split; [easy|]. now intros [|[|k]]. Qed.

Definition report_at lv wanted c floats (exacts : option (list (tensor (extended number)))) : report :=
  match exacts with
  | Some exacts => Report (map (judge lv floats exacts) wanted) (hits replayed c floats) (hits (enclosed lv) c exacts)
  | None => no_report
  end.

Lemma hits_refines M S p c results :
  approximates contains M S -> run M p (input c) = Some results -> refines eq (hits M c results) (correct_in S p c).
Proof.
  intros H E. pose proof (refines_run _ _ _ H p (input c)) as K. rewrite E in K. unfold correct_in, hits.
  destruct K as (x & -> & K). destruct (labels c); [exact I|].
  eapply refines_bind; [apply (refines_classes _ _ _ H _ _ K)|]. intros ks ? <-. now apply refines_some.
Qed.

Lemma report_at_truthful lv wanted p c floats :
  run replayed (float_side p) (input c) = Some floats ->
  truthful wanted p c (report_at lv wanted c floats (run (enclosed lv) (real_side p) (input c))).
Proof.
  intros F. destruct (run (enclosed lv) (real_side p) (input c)) as [exacts|] eqn:E; [|apply no_report_truthful].
  generalize (refines_run _ _ _ replayed_approximates (float_side p) (input c))
             (refines_run _ _ _ (enclosed_approximates lv) (real_side p) (input c)).
  rewrite F, E. intros (x & X & A) (y & Y & B). pose proof (fun c => judge_judges lv _ _ _ _ c A B) as J.
  split; [|split; [|split]]; cbn [report_at verdicts float_hits real_hits].
  - rewrite forallb_forall, Forall_forall. intros All claim In%(in_map (judge lv floats exacts))%All.
    exists x, y. specialize (J claim). now destruct judge as [[]|].
  - intros k claim K. rewrite (map_nth_error _ _ _ K). intros [= Refuted]. exists x, y.
    specialize (J claim). now rewrite Refuted in J.
  - now apply hits_refines; [apply replayed_approximates|].
  - now apply hits_refines; [apply enclosed_approximates|].
Qed.

(** More precision would add nothing to this report. *)
Definition settled (c : case) (r : report) : bool :=
  existsb is_false (verdicts r) ||
  forallb is_true (verdicts r) && match labels c, real_hits r with _ :: _, None => false | _, _ => true end.

(** [common] claims are made of every input. The constants of the fast runs are computed once. *)
Definition check_group (common : list claim) (g : group) : list report :=
  let float_run := run replayed (float_side (model g)) in
  let real_program := real_side (model g) in
  let fast_run := run (enclosed Fast) real_program in
  map (fun c =>
    match float_run (input c) with
    | None => no_report
    | Some floats =>
        let wanted := common ++ claims c in
        let at_bits n := report_at (Bits n) wanted c floats (run (enclosed (Bits n)) real_program (input c)) in
        let r := report_at Fast wanted c floats (fast_run (input c)) in
        if settled c r then r else let r := at_bits 192%positive in if settled c r then r else at_bits 512%positive
    end) (cases g).

Theorem check_group_sound common g :
  Forall2 (fun r c => truthful (common ++ claims c) (model g) c r) (check_group common g) (cases g).
Proof.
  unfold check_group. cbv zeta. induction (cases g) as [|c cs]; constructor; [|assumption].
  destruct (run replayed (float_side (model g)) (input c)) eqn:E; [|apply no_report_truthful].
  destruct settled; [|destruct settled]; now apply report_at_truthful.
Qed.

(** * Checking a set

    Coq's virtual machine evaluates a global constant once. So an export names each group's [checked],
    and several theorems then share one evaluation. *)

Record checked (common : list claim) :=
  { subject : group; reports : list report; evidence : reports = check_group common subject }.
Arguments subject {common}. Arguments reports {common}.

Definition check common g : checked common := {| subject := g; reports := check_group common g; evidence := eq_refl |}.

Definition reported common g (rs : list report) : Prop :=
  Forall2 (fun r c => truthful (common ++ claims c) (model g) c r) rs (cases g).

Theorem reports_sound {common} (result : checked common) rs :
  reports result = rs -> reported common (subject result) rs.
Proof. intros <-. rewrite evidence. apply check_group_sound. Qed.

Definition passed {common} (result : checked common) : bool :=
  forallb (fun r => forallb is_true (verdicts r)) (reports result).

Theorem claims_sound common (results : list (checked common)) :
  forallb passed results = true ->
  every (map subject results) (fun p c => Forall (satisfies p (input c)) (common ++ claims c)).
Proof.
  rewrite forallb_forall. intros All g c ([h rs ->] & <- & Passed%All)%in_map_iff. clear All.
  unfold passed in Passed. cbn [subject reports] in *. induction (check_group_sound common h) as [|r d ? ? T]; [easy|].
  apply andb_prop in Passed as [Head Rest]. intros [<-|In]; [now apply T|auto].
Qed.

Definition tally {common} (count : report -> option N) : list (checked common) -> option N :=
  total (fun result => total count (reports result)).

Lemma total_refines {A B} (R : A -> B -> Prop) f g xs ys :
  Forall2 R xs ys -> (forall x y, R x y -> refines eq (f x) (g y)) -> refines eq (total f xs) (total g ys).
Proof.
  intros H K. eapply refines_bind; [eapply refines_traverse; eassumption|].
  intros a b E. apply refines_some. induction E; simpl; congruence.
Qed.

Lemma tally_sound common count M side (results : list (checked common)) n :
  (forall wanted p c r, truthful wanted p c r -> refines eq (count r) (correct_in M (side p) c)) ->
  tally count results = Some n -> correct M side (map subject results) = Some n.
Proof.
  intros H E. assert (K : refines eq (tally count results) (correct M side (map subject results))).
  { apply (total_refines (fun result g => g = subject result)); [clear; induction results; now constructor|].
    intros [g rs ->] ? ->. eapply total_refines; [apply check_group_sound|]. intros r c. apply H. }
  rewrite E in K. now destruct K as (? & -> & ->).
Qed.

Theorem float_accuracy_sound common (results : list (checked common)) n :
  tally float_hits results = Some n -> correct pinned float_side (map subject results) = Some n.
Proof. apply tally_sound. now intros ? ? ? ? (_ & _ & H & _). Qed.

Theorem real_accuracy_sound common (results : list (checked common)) n :
  tally real_hits results = Some n -> correct real real_side (map subject results) = Some n.
Proof. apply tally_sound. now intros ? ? ? ? (_ & _ & _ & H). Qed.

Theorem real_range_sound common (results : list (checked common)) least most :
  option_map (fun n => (least <=? n)%N && (n <=? most)%N) (tally real_hits results) = Some true ->
  exists n, correct real real_side (map subject results) = Some n /\ (least <= n <= most)%N.
Proof.
  destruct tally as [n|] eqn:E; [|easy]. intros [= [L%N.leb_le M%N.leb_le]%andb_prop].
  exists n. now apply real_accuracy_sound in E.
Qed.

(** * The forms in which an export states its theorems *)

Section Corollaries.
  Context {common set} (H : every set (fun p c => Forall (satisfies p (input c)) (common ++ claims c))).

  Corollary own_claims : every set (fun p c => Forall (satisfies p (input c)) (claims c)).
  Proof. intros g c G C. now destruct (proj1 (Forall_app _ _ _) (H g c G C)). Qed.

  Corollary common_claim k claim :
    nth_error common k = Some claim -> every set (fun p c => satisfies p (input c) claim).
  Proof.
    intros K%nth_error_In g c G C. apply (proj1 (Forall_forall _ _) (H g c G C)), in_or_app. now left.
  Qed.
End Corollaries.

Corollary runs_without_fault {set claim} :
  every set (fun p c => satisfies p (input c) claim) ->
  every set (fun p c => run pinned (float_side p) (input c) <> None).
Proof. intros H g c G C. now destruct (H g c G C) as (x & y & -> & _). Qed.
