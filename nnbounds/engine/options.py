"""The options that say how to compute. None of them changes what a claim means."""

from dataclasses import dataclass, field
from numbers import Integral

from nnbounds.arith.native import available_cores
from nnbounds.errors import UsageError

MAX_BITS = 4096
BACKENDS = ("native", "rational")


@dataclass(frozen=True)
class Effort:
    backend: str = "native"
    jobs: int = field(default_factory=available_cores)
    max_bits: int = MAX_BITS
    """The precision limit."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
    max_memory: int | None = None
    """The resident bytes of this process, and of each worker. By default, what the system allows."""

    @staticmethod
    def using(backend: str, jobs: int | None, max_bits: int = MAX_BITS, scheduler: str | None = None) -> "Effort":
        return Effort(backend, available_cores() if jobs is None else jobs, max_bits, scheduler)

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise UsageError(f"unknown backend {self.backend!r}: choose from {', '.join(BACKENDS)}")
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler.strip()):
            raise UsageError(f"a scheduler is an address such as tcp://HOST:8786, not {self.scheduler!r}")
        for name, least, most in (("jobs", 1, 1024), ("max_bits", 32, MAX_BITS)):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and least <= int(value) <= most):
                raise UsageError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
