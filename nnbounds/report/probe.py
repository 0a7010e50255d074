"""What `probe` found, a line for each trial."""

from nnbounds.analysis.probe.probe import Probe, Probed
from nnbounds.report.summary import Summary
from nnbounds.wording import counted


def probe_summary(probe: Probe) -> Summary:
    subject = f"{probe.runtime} in {probe.format}"
    profile = f"the profile {probe.profile.name!r}"
    if probe.status == "refuted":
        failed = sum(one.status == "refuted" for one in probe.probes)
        verdict, headline = "REFUTED", f"{subject} leaves {profile} in {counted(failed, 'trial')}"
    elif probe.status == "proved":
        tried = counted(sum(one.values for one in probe.probes), "value")
        verdict, headline = "NOT REFUTED", f"{subject} stays in {profile} on {tried}, and may not on others"
    else:
        verdict, headline = "UNKNOWN", f"no trial of {subject} could be judged"
    return Summary(probe.status, verdict, headline, [(one.name, _line(one)) for one in probe.probes])


def _line(probed: Probed) -> str:
    if probed.status == "refuted":
        return f"OUTSIDE: {probed.worst}"
    if probed.status == "unknown":
        return f"not judged: {probed.worst}"
    return f"uses {probed.share or 0:.0%} of what is allowed"
