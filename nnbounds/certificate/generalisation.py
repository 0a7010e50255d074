"""What a certified accuracy says about inputs that have not been seen, by Hoeffding's inequality.

With n samples drawn independently from one distribution, and a model chosen without looking at them, the true
accuracy is below the measured one less √(ln(1/δ) / 2n) with probability at most δ. A model that was chosen by
looking at them is one of at most 2^b files of its b bits. Giving each size b the share δ / (b (b + 1)), which sums
to δ, and each file an equal part of that, adds b ln 2 + ln(b (b + 1)) to ln(1/δ).
"""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from nnbounds.errors import UsageError

_UP = Context(prec=40, rounding=ROUND_CEILING)
_DOWN = Context(prec=40, rounding=ROUND_FLOOR)

ASSUMPTIONS = {
    "held_out": "the inputs are independent samples, and played no part in making the model",
    "training": "the inputs are independent samples, even if the model was trained on them",
}


@dataclass(frozen=True)
class Generalisation:
    """Lower bounds on the float run's true accuracy. Each holds with the given confidence, under its assumption."""

    confidence: float
    held_out: float
    training: float | None
    """None if the model's size is not known."""
    model_bits: int | None


def require_confidence(confidence: float) -> None:
    if not (isinstance(confidence, int | float) and 0 < confidence < 1):
        raise UsageError(f"the confidence must lie between 0 and 1, such as 0.95, not {confidence!r}")


def generalisation(correct: int, samples: int, confidence: float, model_bits: int | None) -> Generalisation:
    require_confidence(confidence)
    surprise = _log_above(_UP.divide(1, _DOWN.subtract(1, Decimal(confidence))))
    training = None
    if model_bits is not None:
        choice = _UP.fma(model_bits, _log_above(Decimal(2)), _log_above(Decimal(model_bits * (model_bits + 1))))
        training = _lower_bound(correct, samples, _UP.add(surprise, choice))
    return Generalisation(confidence, _lower_bound(correct, samples, surprise), training, model_bits)


def _log_above(x: Decimal) -> Decimal:
    """`ln` and `sqrt` round to nearest whatever the context says, so they are taken one step up."""
    return _UP.next_plus(_UP.ln(x))


def _lower_bound(correct: int, samples: int, surprise: Decimal) -> float:
    margin = _UP.next_plus(_UP.sqrt(_UP.divide(surprise, 2 * samples)))
    bound = _DOWN.subtract(_DOWN.divide(correct, samples), margin)
    # The last digits leave room for the conversion to a float.
    return max(0.0, float(_DOWN.quantize(_DOWN.subtract(bound, Decimal("1e-15")), Decimal("1e-4"))))
