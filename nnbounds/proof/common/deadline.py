"""A limit on the time that a check may take."""

import math
import time
from dataclasses import dataclass

from nnbounds.memory import require_within_limit


class OutOfTime(Exception):
    """The deadline has passed. Inputs that have no finding yet are `unknown`."""


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf
    """On the clock of `time.monotonic`, which all the processes of a machine share."""
    enforced: bool = False
    """Whether another process ends this one soon afterwards."""

    @staticmethod
    def after(seconds: float | None) -> "Deadline":
        return Deadline() if seconds is None else Deadline(time.monotonic() + seconds)

    def remaining(self) -> float:
        """In seconds: 0 once it has passed, and inf if there is no limit."""
        return max(self.at - time.monotonic(), 0.0)

    def require_time(self) -> None:
        """Long work calls this between its steps, so a limit on memory is watched here too."""
        require_within_limit()
        if not self.remaining():
            raise OutOfTime
