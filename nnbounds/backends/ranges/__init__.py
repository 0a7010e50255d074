"""The range meaning: intervals that hold the float run of every member of a profile, for every input of a region."""

from nnbounds.backends.ranges.run import RangeRun, analyse, with_fixed_integers
from nnbounds.backends.ranges.values import PossibleFault, Range

__all__ = ["PossibleFault", "Range", "RangeRun", "analyse", "with_fixed_integers"]
