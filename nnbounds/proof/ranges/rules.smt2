; The rules that each step of a range proof must meet. lemmas.py proves them sound.
; An exact result lies in [el, eh], and the certificate claims [lo, hi].
(define-fun least ((a Real) (b Real)) Real (ite (<= a b) a b))
(define-fun most ((a Real) (b Real)) Real (ite (<= a b) b a))
(define-fun size ((a Real)) Real (most a (- a)))
(define-fun near ((l Real) (h Real)) Real (most 0.0 (most l (- h))))
(define-fun far ((l Real) (h Real)) Real (most (- l) h))
(define-fun truth ((p Bool)) Real (ite p 1.0 0.0))
(define-fun truncated ((a Real)) Real (to_real (ite (< a 0.0) (- (to_int (- a))) (to_int a))))
(define-fun product_low ((al Real) (ah Real) (bl Real) (bh Real)) Real
  (least (least (* al bl) (* al bh)) (least (* ah bl) (* ah bh))))
(define-fun product_high ((al Real) (ah Real) (bl Real) (bh Real)) Real
  (most (most (* al bl) (* al bh)) (most (* ah bl) (* ah bh))))
; A function's result is within r |y| + a of some y in [l, h].
(define-fun inexact_low ((l Real) (h Real) (r Real) (a Real)) Real
  (- (least (- l (* r (size l))) (- h (* r (size h)))) a))
(define-fun inexact_high ((l Real) (h Real) (r Real) (a Real)) Real
  (+ (most (+ l (* r (size l))) (+ h (* r (size h)))) a))
(define-fun contains ((el Real) (eh Real) (lo Real) (hi Real)) Bool (and (<= lo el) (<= eh hi)))
; L is the format's largest value, and L + H rounds to infinity. Magnitudes under N may be flushed.
(define-fun unflushed ((lo Real) (hi Real) (N Real)) Bool
  (and (or (<= lo 0.0) (>= lo N)) (or (>= hi 0.0) (<= hi (- N)))))
(define-fun directed ((el Real) (eh Real) (lo Real) (hi Real) (L Real) (H Real) (N Real)) Bool
  (and (<= (- L) lo el) (<= eh hi L) (unflushed lo hi N)))
(define-fun nearest_above ((e Real) (hi Real) (L Real) (H Real)) Bool
  (and (<= (- L) hi) (ite (<= e L) (<= e hi) (and (<= (- (* 2.0 e) L) hi) (< (- (* 2.0 e) L) (+ L H))))))
(define-fun nearest ((el Real) (eh Real) (lo Real) (hi Real) (L Real) (H Real) (N Real)) Bool
  (and (nearest_above eh hi L H) (nearest_above (- el) (- lo) L H) (unflushed lo hi N)))
; Integers of a type from m to M, which wrap round.
(define-fun whole ((el Real) (eh Real) (lo Real) (hi Real) (m Real) (M Real)) Bool
  (or (and (<= lo m) (<= M hi)) (and (<= m el) (<= eh M) (< (- lo 1.0) el) (< eh (+ hi 1.0)))))
; k roundings of relative error u.
(define-fun gamma ((k Real) (u Real)) Real (/ (* k u) (- 1.0 (* k u))))
; If computed >= (1 - r) ideal - a and computed >= f > 0, then ideal <= excess * computed.
(define-fun excess ((r Real) (a Real) (f Real)) Real (/ (+ 1.0 (/ a f)) (- 1.0 r)))
