"""Holding claims about a box of inputs against its corners and hostile points, in onnxruntime too."""

from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nnbounds
from nnbounds.semantics.formats import is_float
from tests.campaign.outside_checks import departs
from tests.campaign.trial import EFFORT, exactly, least_error

BUDGET = 0.1
"""Seconds for splitting. How far that gets depends on the machine, and no check may."""


def region_points(trial):
    region = trial.region_certificate
    if region.status == "refuted":
        assert trial.certify([region.witness.feeds]).status == "refuted"
    if region.status != "proved" or trial.profile.sum_depth:
        return region.status == "refuted"
    points = [trial.feeds, trial.corner(), trial.corner()]
    assert trial.certify(points).status == "proved"
    computed = [x for x in region.tensors if x.name not in trial.feeds]  # an input's range is before its rounding
    for point in points if computed else ():
        found = trial.run(point, tensors=[x.name for x in computed])
        for claimed in computed:
            x = found[claimed.name].astype(np.float64)
            x = x[np.isfinite(x)] if claimed.masked else x
            # A quantised node gives its stored format, and `run` rounds that as the next node would.
            lower, upper = _as_read(claimed, found[claimed.name].dtype)
            assert ((lower <= x) & (x <= upper)).all(), claimed.name
    if region.max_error is not None:
        real = trial.model.enclose(points[1], **EFFORT)[trial.output]
        assert least_error(trial.run(points[1])[trial.output], real).max() <= region.max_error
    return True


def _as_read(claimed, dtype):
    ends = np.array([claimed.lower, claimed.upper])
    with np.errstate(over="ignore"):
        return ends.astype(dtype).astype(np.float64) if dtype.name != claimed.format and is_float(dtype) else ends


def range_checker(trial):
    return trial.check(trial.region_certificate)


def _with_a_side(trial):
    """The trial, and the keywords for a float side or for the real meaning."""
    side = trial.rng.choice(["pinned", "pinned", "portable", "portable", "real"])
    trial = trial if side == "pinned" else trial.in_formats({})
    return trial, str(side)


def _ends_at(trial, side, point):
    """For each run that the side covers, float64 ends for its output."""
    if side == "real":
        real = trial.model.enclose(point, **EFFORT)[trial.output]
        yield real.lower, real.upper
        return
    yield (trial.run(point)[trial.output].astype(np.float64),) * 2
    if side == "portable" and trial.onnxruntime and not departs(trial, point):
        yield (trial.onnxruntime.run(None, point)[0].astype(np.float64),) * 2


def linear_bounds(trial):
    trial, side = _with_a_side(trial)
    found = trial.model.ranges(
        trial.box, profile=side, budget=trial.rng.choice([0, BUDGET / 5]), jobs=1, **trial.formats
    )
    claimed = found[trial.output]
    bounded = np.isfinite(claimed.lower) & np.isfinite(claimed.upper)
    for point in trial.points(5) if bounded.any() else ():
        for lower, upper in _ends_at(trial, side, point):
            assert ((claimed.lower <= upper) & (lower <= claimed.upper))[bounded].all()
    return bool(bounded.any())


class _Property:
    """That a sum of up to two outputs, each with a sign, stays under a limit."""

    def __init__(self, trial):
        self.trial, self.side = _with_a_side(trial)
        self.places = trial.rng.permutation(trial.floats.size)[: trial.rng.integers(1, 3)]
        self.signs = trial.rng.choice([-1, 1], len(self.places))

    def reached(self, point):
        """For each run, exact ends for the sum, or None if it is not finite."""
        for ends in _ends_at(self.trial, self.side, point):
            terms = np.sort([end.flat[self.places] * self.signs for end in ends], axis=0)
            yield tuple(exactly(terms).sum(1)) if np.isfinite(terms).all() else None

    def sampled(self):
        sums = [ends for point in self.trial.points(5) for ends in self.reached(point)]
        return None if None in sums else [lower for lower, _ in sums]

    def verified(self, limit):
        """A witness must replay, and the checker must not reject the answer."""
        trial, declared = self.trial, "".join(f"(declare-const Y_{at} Real)" for at in range(self.trial.floats.size))
        terms = " ".join(f"(* {sign} Y_{at})" for sign, at in zip(self.signs, self.places, strict=True))
        with TemporaryDirectory() as folder:
            path = Path(folder, "property.vnnlib")
            path.write_text(f"{declared}(assert (>= (+ 0 {terms}) {_decimal(limit)}))")
            options = {"ranges": trial.box, "profile": self.side, "budget": BUDGET, "jobs": 1}
            answer = nnbounds.verify(trial.model, path, **options, **trial.formats)
        if answer.status == "refuted":
            feeds = answer.witness.feeds
            assert all(((low <= feeds[name]) & (feeds[name] <= high)).all() for name, (low, high) in trial.box.items())
            ends = next(self.reached(feeds))
            assert ends is None or ends[1] >= limit
        if answer.status != "unknown":
            trial.check(answer)
        return answer.status


def _decimal(x):
    """Of a fraction whose denominator is a power of two."""
    places = x.denominator.bit_length() - 1
    return f"{Decimal(f'{x.numerator * 5**places}e-{places}'):f}"


def false_property(trial):
    """Some point reaches the limit exactly, so only a bound that is too narrow can prove it."""
    stated = _Property(trial)
    if (sums := stated.sampled()) is None:
        return False
    assert stated.verified(max(sums)) != "proved"
    return True


def true_property(trial):
    """The limit is beyond the samples, so it is often proved, and must then hold at other points."""
    stated = _Property(trial)
    if (sums := stated.sampled()) is None:
        return False
    room = max(sums) - min(sums) + abs(max(sums)) / 2**10 + exactly(np.array([2.0**-40]))[0]
    limit = max(sums) + room * int(trial.rng.choice([1, 16, 256])) / 16
    if stated.verified(limit) != "proved":
        return False
    for point in stated.trial.points(9):
        assert all(ends is not None and ends[0] < limit for ends in stated.reached(point))
    return True


def subdivided_error(trial):
    """A tolerance that some point misses is never proved, and the bound that splitting gives holds at the points."""
    points = list(trial.points(4))
    reals = [trial.model.enclose(point, **EFFORT)[trial.output] for point in points]
    worst = max(
        least_error(trial.run(point)[trial.output], real).max() for point, real in zip(points, reals, strict=True)
    )
    if not 0 < worst < 1e300:
        return False
    atol = worst * trial.rng.choice([0.99, 4, 100])
    region = trial.certify(ranges=trial.box, atol=atol, budget=BUDGET)
    assert region.status != "proved" or atol >= worst
    if region.max_error is None:
        return False
    assert worst <= region.max_error
    trial.check(region)
    return True
