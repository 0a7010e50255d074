"""What `probe` found, a line for each trial."""

from __future__ import annotations

from rich.console import Group
from rich.text import Text

from nnbounds.analysis.probe.probe import Probe, Probed
from nnbounds.report.headline import headline
from nnbounds.report.text import labelled
from nnbounds.wording import counted


def probe_summary(probe: Probe) -> Group:
    subject = f"{probe.runtime} in {probe.format}"
    profile = f"the profile {probe.profile.name!r}"
    if probe.status == "refuted":
        failed = sum(one.status == "refuted" for one in probe.probes)
        title = headline(probe.status, "refuted", f"{subject} leaves {profile} in {counted(failed, 'trial')}")
    elif probe.status == "proved":
        tried = counted(sum(one.values for one in probe.probes), "value")
        title = headline(probe.status, "not refuted", f"{subject} stays in {profile} on {tried}, and may not on others")
    else:
        title = headline(probe.status, "unknown", f"no trial of {subject} could be judged")
    return Group(title, Text(), labelled((one.name, _line(one)) for one in probe.probes))


def _line(probed: Probed) -> str:
    if probed.status == "refuted":
        return f"OUTSIDE: {probed.worst}"
    if probed.status == "unknown":
        return f"not judged: {probed.worst}"
    return f"uses {probed.share or 0:.0%} of what is allowed"
