"""Looking for a witness by sampling and along gradients. Nothing here needs to be sound: `Problem.tried` judges."""

import time

import numpy as np

from nnbounds.analysis.verify.problem import Problem

_SAMPLES = 4096
_CLIMBERS = 64
_STEPS = 24
_ELEMENTS = 1 << 18


class Search:
    """In one box. It remembers the points that came nearest, whoever found them."""

    def __init__(self, problem: Problem, box: int) -> None:
        self.problem, self.box = problem, box
        self.lower, self.upper = (end[box] for end in problem.domain.inner)
        self.random = np.random.default_rng(box)
        self.samples = max(min(_SAMPLES, problem.prepared.inputs_at_once, _ELEMENTS // max(len(self.lower), 1)), 4)
        self.climbers = min(_CLIMBERS, self.samples)
        self.nearest, self.record = problem.domain.inside(box, (self.lower / 2 + self.upper / 2)[None])[0], -np.inf
        self._starts, self._scores = np.zeros((0, len(self.lower))), np.zeros(0)

    def tried(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The watched values and the scores of the nearest points of the box. The best are climbed from later."""
        points = self.problem.domain.inside(self.box, points)
        values, scores, _ = self._scored(points)
        starts, every = np.vstack([self._starts, points]), np.concatenate([self._scores, scores])
        best = np.argsort(-every)[: self.climbers // 2]
        self._starts, self._scores = starts[best], every[best]
        return values, scores

    def _scored(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, scores, seeds = self.problem.tried(self.box, points)
        if scores.max() > self.record:
            self.nearest, self.record = points[scores.argmax()], scores.max()
        return values, scores, seeds

    def drawn(self) -> np.ndarray:
        """Extremes often lie on faces, so each sample has its own share of elements at their ends."""
        shape = self.samples, len(self.lower)
        at_an_end = self.random.random(shape) < self.random.random((self.samples, 1)) ** 2
        shares = np.where(at_an_end, self.random.integers(0, 2, shape), self.random.random(shape))
        shares[:3] = np.array([[0.5], [0], [1]])
        return self.problem.domain.inside(self.box, self.lower * (1 - shares) + self.upper * shares)

    def once(self, deadline: float) -> None:
        points = self.drawn()
        self.tried(points)
        starts = np.vstack([self._starts, points[: self.climbers - len(self._starts)]])
        self._starts, self._scores = self._starts[:0], self._scores[:0]
        self._climb(starts, deadline)

    def _climb(self, points: np.ndarray, deadline: float) -> None:
        """Each point steps by the signs of its last gradients, further after a gain and less far after a loss."""
        widths = self.upper / 2 - self.lower / 2
        steps = 2.0 ** self.random.uniform(-7, 1, (len(points), 1))
        _, scores, seeds = self._scored(points)
        direction = np.zeros(points.shape)
        for _ in range(_STEPS):
            if time.monotonic() > deadline:
                return
            slopes = self.problem.gradients(points, seeds) * widths
            slopes = np.where(slopes.any(1, keepdims=True), slopes, self.random.normal(size=slopes.shape))
            direction = direction / 2 + np.sign(slopes)
            points = self.problem.domain.inside(self.box, points + steps * widths * direction / 2)
            _, reached, seeds = self._scored(points)
            steps, scores = np.minimum(steps * np.where(reached > scores, 1.2, 0.6)[:, None], 2), reached
