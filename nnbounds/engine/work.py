"""The work for each kind of float side: this is where the engine tells them apart."""

from dataclasses import dataclass

import numpy as np

from nnbounds.arith.native import computing
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.profiles.linearise import profile_bounds
from nnbounds.engine.profiles.shard import certify_profile_shard
from nnbounds.engine.shard import Shard, ShardResult, certify_shard
from nnbounds.engine.task import prepare_pair
from nnbounds.engine.tensors import Query
from nnbounds.errors import UsageError
from nnbounds.memory import limited
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Work:
    """Certifies shards. It is a value that can be sent to a thread or to another machine."""

    workspace: Workspace
    reference: Workspace | None
    effort: Effort

    def __call__(self, shard: Shard) -> ShardResult:
        with computing(self.effort.jobs), limited(self.effort.max_memory):
            prepared = prepare_pair(self.workspace, self.reference, shard.inputs.shapes, shard.claims)
            match shard.claims.float_side:
                case Kernels():
                    return certify_shard(prepared, shard, self.effort)
                case Profile():
                    return certify_profile_shard(prepared, shard, self.effort)
                case RecordedOutputs():
                    raise UsageError("a certificate gives each input's first fault, which recorded outputs do not show")


def error_bounds(query: Query, side: Kernels | Profile) -> dict[str, np.ndarray]:
    """At least |float − real| for each element, in the kernels' run or in every member of the profile, or inf."""
    if isinstance(side, Kernels):
        return query.error_bounds()
    found = profile_bounds(query.prepared, query.feeds, side, query.effort)
    return {name: np.array(error[0, ...]) for name, error in found.bounds.errors.items()}
