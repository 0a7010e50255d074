; The rules that ground steps apply and lemmas prove. Each paragraph defines one name.
;
; A value of the real meaning is a pair (k, x): a kind, and if that is FINITE, the number times the scale S > 0.
; An enclosure is a triple (k, lo, hi). Operands are called a and b, and the result c.
; A paragraph that has FLOAT in it stands for one paragraph for each format.

(define-fun MINUS_INFINITY () Real (- 1.0))

(define-fun FINITE () Real 0.0)

(define-fun PLUS_INFINITY () Real 1.0)

(define-fun UNDEFINED () Real 2.0)

; Only enclosures have this kind. It allows every value.
(define-fun ANYTHING () Real 3.0)

(define-fun infinite ((k Real)) Bool (or (= k MINUS_INFINITY) (= k PLUS_INFINITY)))

(define-fun encloses ((k Real) (lo Real) (hi Real) (xk Real) (x Real)) Bool
  (and (or (= xk FINITE) (infinite xk) (= xk UNDEFINED))
       (or (= k ANYTHING) (and (= k xk) (=> (= k FINITE) (<= lo x hi))))))

(define-fun larger ((x Real) (y Real)) Real (ite (< x y) y x))

(define-fun size ((x Real)) Real (ite (< x 0.0) (- x) x))

(define-fun known ((ak Real) (bk Real)) Bool (and (distinct ak ANYTHING) (distinct bk ANYTHING)))

; ---- The real meaning, where a value may be infinite or undefined

(define-fun sign ((k Real) (x Real)) Real (ite (= k FINITE) (ite (< x 0.0) (- 1.0) (ite (> x 0.0) 1.0 0.0)) k))

(define-fun neg-kind ((k Real)) Real (ite (infinite k) (- k) k))

(define-fun add-kind ((ak Real) (bk Real)) Real
  (ite (= ak FINITE) bk (ite (or (= bk FINITE) (= ak bk)) ak UNDEFINED)))

; Of a product that has an infinite factor.
(define-fun infinity-kind ((s Real) (t Real)) Real
  (ite (or (= s 0.0) (= t 0.0)) UNDEFINED (ite (= s t) PLUS_INFINITY MINUS_INFINITY)))

(define-fun mul-kind ((ak Real) (a Real) (bk Real) (b Real)) Real
  (ite (or (= ak UNDEFINED) (= bk UNDEFINED)) UNDEFINED
    (ite (= ak bk FINITE) FINITE (infinity-kind (sign ak a) (sign bk b)))))

; A finite number over an infinity is 0.
(define-fun div-kind ((ak Real) (bk Real) (b Real)) Real
  (ite (or (= ak UNDEFINED) (= bk UNDEFINED) (= (sign bk b) 0.0) (and (infinite ak) (infinite bk))) UNDEFINED
    (ite (= ak FINITE) FINITE (infinity-kind ak (sign bk b)))))

(define-fun sqrt-kind ((k Real) (x Real)) Real (ite (< (sign k x) 0.0) UNDEFINED k))

; The order of max and argmax, in which an undefined value is the greatest.
(define-fun before ((ak Real) (a Real) (bk Real) (b Real)) Bool (or (< ak bk) (and (= ak bk FINITE) (< a b))))

(define-fun max-value ((ak Real) (a Real) (bk Real) (b Real)) Real (ite (before ak a bk b) b a))

(define-fun less ((ak Real) (a Real) (bk Real) (b Real)) Bool (and (distinct bk UNDEFINED) (before ak a bk b)))

(define-fun equal ((ak Real) (a Real) (bk Real) (b Real)) Bool
  (and (= ak bk) (distinct ak UNDEFINED) (=> (= ak FINITE) (= a b))))

(define-fun floored ((S Real) (x Real)) Real (* S (to_real (to_int (/ x S)))))

(define-fun whole-part ((S Real) (x Real)) Int (ite (< x 0.0) (- (to_int (/ (- x) S))) (to_int (/ x S))))

; A float run's cast to an integer type: toward zero, saturating, and 0 for a NaN.
(define-fun truncated ((S Real) (least Int) (most Int) (k Real) (x Real)) Int
  (let ((n (whole-part S x)))
    (ite (= k FINITE) (ite (< n least) least (ite (> n most) most n))
      (ite (= k PLUS_INFINITY) most (ite (= k MINUS_INFINITY) least 0)))))

; |y - x| <= A + R |x|. Equal infinities differ by 0.
(define-fun within ((A Real) (R Real) (yk Real) (y Real) (xk Real) (x Real)) Bool
  (and (= yk xk) (ite (= xk FINITE) (<= (size (- y x)) (+ A (* R (size x)))) (and (infinite xk) (>= A 0.0)))))

; ---- Steps on enclosures. The lemma of the same name shows that c encloses the result.

(define-fun neg-step ((ak Real) (al Real) (ah Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING) (and (= ck (neg-kind ak)) (=> (= ck FINITE) (and (<= cl (- ah)) (<= (- al) ch))))))

(define-fun add-step ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (and (known ak bk) (= ck (add-kind ak bk)) (=> (= ck FINITE) (and (<= cl (+ al bl)) (<= (+ ah bh) ch))))))

; Both ends of [al, ah], times b, lie in [lo, hi].
(define-fun ends-times ((al Real) (ah Real) (b Real) (lo Real) (hi Real)) Bool
  (and (<= lo (* al b) hi) (<= lo (* ah b) hi)))

(define-fun mul-step
  ((S Real) (ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (and (known ak bk) (= ck (mul-kind ak al bk bl) (mul-kind ak ah bk bh))
           (=> (= ck FINITE)
               (and (ends-times al ah bl (* S cl) (* S ch)) (ends-times al ah bh (* S cl) (* S ch)))))))

; Both ends of [al, ah], over b, lie in [lo, hi].
(define-fun ends-over ((al Real) (ah Real) (b Real) (lo Real) (hi Real)) Bool
  (ite (> b 0.0) (and (<= (* lo b) al) (<= ah (* hi b))) (and (<= (* hi b) al) (<= ah (* lo b)))))

(define-fun div-step
  ((S Real) (ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (and (known ak bk) (= (sign bk bl) (sign bk bh)) (= ck (div-kind ak bk bl))
           (=> (= ck FINITE)
               (ite (= bk FINITE)
                    (and (ends-over (* S al) (* S ah) bl cl ch) (ends-over (* S al) (* S ah) bh cl ch))
                    (<= cl 0.0 ch))))))

; Times p/q.
(define-fun scale-step ((p Real) (q Real) (ak Real) (al Real) (ah Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (and (> p 0.0) (> q 0.0) (= ck ak) (=> (= ck FINITE) (and (<= (* q cl) (* p al)) (<= (* p ah) (* q ch)))))))

(define-fun sqrt-step ((S Real) (ak Real) (al Real) (ah Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (and (= ck (sqrt-kind ak al) (sqrt-kind ak ah))
           (=> (= ck FINITE) (and (<= (* cl cl) (* S al)) (<= (* S ah) (* ch ch)) (>= ch 0.0))))))

(define-fun max-step ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (and (= ck (larger ak bk))
           (=> (= ck FINITE) (and (<= cl (max-value ak al bk bl)) (<= (max-value ak ah bk bh) ch))))))

; Either operand.
(define-fun hull-step ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING) (and (= ck ak bk) (=> (= ck FINITE) (and (<= cl al) (<= cl bl) (<= ah ch) (<= bh ch))))))

; The first operand, plus any number that is at most twice the size of the second.
(define-fun blur-step ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING)
      (let ((reach (* 2.0 (larger (size bl) (size bh)))))
        (and (= ck ak bk FINITE) (<= cl (- al reach)) (<= (+ ah reach) ch)))))

; This one has no lemma: the floor never decreases.
(define-fun floor-step ((S Real) (ak Real) (al Real) (ah Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING) (and (= ck ak) (=> (= ck FINITE) (and (<= cl (floored S al)) (<= (floored S ah) ch))))))

; The enclosure is finite and no wider than w.
(define-fun narrow ((w Real) (k Real) (lo Real) (hi Real)) Bool (and (= k FINITE) (<= (- hi lo) w)))

; How far a dot product of n terms is from that of the lower ends. Those have sizes that sum to at most a and b,
; and the enclosures are no wider than u and v.
(define-fun dot-radius ((n Real) (a Real) (u Real) (b Real) (v Real)) Real (+ (* a v) (* b u) (* n u v)))

(define-fun dot-step ((S Real) (centre Real) (radius Real) (ck Real) (cl Real) (ch Real)) Bool
  (or (= ck ANYTHING) (and (= ck FINITE) (<= (* S cl) (- centre radius)) (<= (+ centre radius) (* S ch)))))

; ---- What holds of every value in the enclosures

(define-fun surely-before ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real)) Bool
  (and (known ak bk) (before ak ah bk bl)))

(define-fun never-before ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real)) Bool
  (and (known ak bk) (not (before ak al bk bh))))

(define-fun less-is ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (answer Bool)) Bool
  (and (known ak bk) (= answer (less ak al bk bh) (less ak ah bk bl))))

(define-fun equal-is ((ak Real) (al Real) (ah Real) (bk Real) (bl Real) (bh Real) (answer Bool)) Bool
  (and (known ak bk)
       (ite answer (and (equal ak al bk bh) (equal ak ah bk bl))
                   (or (= ak UNDEFINED) (before ak ah bk bl) (before bk bh ak al)))))

; Bounds on |y - x| if both are finite, and else 0.
(define-fun nearest ((yk Real) (y Real) (k Real) (lo Real) (hi Real)) Real
  (ite (= yk k FINITE) (larger (larger (- lo y) (- y hi)) 0.0) 0.0))

(define-fun farthest ((yk Real) (y Real) (k Real) (lo Real) (hi Real)) Real
  (ite (= yk k FINITE) (larger (- y lo) (- hi y)) 0.0))

(define-fun surely-within ((A Real) (R Real) (yk Real) (y Real) (k Real) (lo Real) (hi Real)) Bool
  (and (= yk k) (or (= k FINITE) (infinite k)) (<= (farthest yk y k lo hi) (+ A (* R (nearest FINITE 0.0 k lo hi))))))

; The real value is defined, and the error is more than A + R times its size.
(define-fun surely-beyond ((A Real) (R Real) (yk Real) (y Real) (k Real) (lo Real) (hi Real)) Bool
  (ite (= yk k FINITE)
       (> (nearest yk y k lo hi) (+ A (* R (farthest FINITE 0.0 k lo hi))))
       (and (or (= k FINITE) (infinite k)) (distinct yk k))))

; ---- Integers

(define-fun wrapped ((least Int) (modulus Int) (n Int)) Int (+ least (mod (- n least) modulus)))

(define-fun quotient ((m Int) (n Int)) Int (ite (< m 0) (- (div (- m) n)) (div m n)))

(define-fun greater ((m Int) (n Int)) Int (ite (< m n) n m))

(define-fun bit ((p Bool)) Int (ite p 1 0))

; ---- Floats

(define-fun finite.FLOAT ((x SORT)) Bool (not (or (fp.isNaN x) (fp.isInfinite x))))

(define-fun kind.FLOAT ((x SORT)) Real
  (ite (fp.isNaN x) UNDEFINED (ite (fp.isInfinite x) (ite (fp.isNegative x) MINUS_INFINITY PLUS_INFINITY) FINITE)))

(define-fun value.FLOAT ((S Real) (x SORT)) Real (ite (finite.FLOAT x) (* S (fp.to_real x)) 0.0))

(define-fun read.FLOAT ((S Real) (x SORT) (k Real) (lo Real) (hi Real)) Bool
  (and (= k (kind.FLOAT x)) (<= lo (value.FLOAT S x) hi)))

; Both ends round to y, so the enclosure lies between the rounding boundaries on either side of y.
(define-fun rounds-to.FLOAT ((S Real) (k Real) (lo Real) (hi Real) (y SORT)) Bool
  (ite (= k FINITE) (= y ((_ to_fp WIDTHS) RNE (/ lo S)) ((_ to_fp WIDTHS) RNE (/ hi S))) (= k (kind.FLOAT y))))

; NaN propagates, and -0 is below +0.
(define-fun maximum.FLOAT ((x SORT) (y SORT)) SORT
  (ite (or (fp.isNaN x) (fp.gt x y) (and (fp.eq x y) (fp.isPositive x))) x y))

(define-fun minimum.FLOAT ((x SORT) (y SORT)) SORT (fp.neg (maximum.FLOAT (fp.neg x) (fp.neg y))))

; The order of argmax, in which NaN is the greatest.
(define-fun before.FLOAT ((x SORT) (y SORT)) Bool (and (not (fp.isNaN x)) (or (fp.isNaN y) (fp.lt x y))))
