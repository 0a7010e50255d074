"""The work on one shard, as a value that can be sent to a thread or to another machine."""

from __future__ import annotations

from dataclasses import dataclass

from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Tolerance
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.profiles.shard import certify_profile_shard
from nnbounds.engine.shard import Shard, ShardResult, certify_shard
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Work:
    workspace: Workspace
    reference: Workspace | None
    arithmetic: Arithmetic
    tolerance: Tolerance | None
    profile: Kernels | Profile
    effort: Effort

    def __call__(self, shard: Shard) -> ShardResult:
        with computing(self.effort.jobs):
            prepared = self.workspace.prepare(shard.inputs.shapes, self.arithmetic)
            if isinstance(self.profile, Profile):
                return certify_profile_shard(self.workspace, prepared, shard, self.tolerance, self.effort, self.profile)
            return certify_shard(self.workspace, prepared, shard, self.tolerance, self.effort, self.reference)
