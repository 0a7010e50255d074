"""Writing proof obligations to a folder, with an index."""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph
from nnbounds.proof import region_exporting
from nnbounds.proof.common.findings import Obligation, Progress
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import STORED_GRAPH, RegionSubject, open_subject
from nnbounds.proof.table import NotCovered, exporter_for
from nnbounds.strict_json import dumps

INDEX = "index.json"
_KIND = "nnbounds-obligations"
_UNLISTED = ("text", "left_out")


def obligations(
    certificate: Certificate | GenerationCertificate | PropertyCertificate | RegionCertificate,
    sources: Sources,
    to: str,
    sample: int | None,
    nodes: str | None = None,
) -> tuple[Iterator[Obligation], dict[str, Any]]:
    """The files, each made when it is reached, and what the index says of them all."""
    if isinstance(certificate, GenerationCertificate):
        raise NotCovered("generated text has no export: `nnbounds check` verifies it")
    header = {"to": to, "model_sha256": certificate.model.sha256}
    if sample is not None and not isinstance(certificate, Certificate):
        raise UsageError("a certificate for a region has no inputs to sample")
    if isinstance(certificate, PropertyCertificate):
        header |= _caveat(STORED_GRAPH if certificate.kernels.runtime else None)
        return exporter_for(certificate, "property", to)(certificate, sources), header
    if isinstance(certificate, RegionCertificate):
        exporter, region = exporter_for(certificate, "ranges", to), RegionSubject.open(certificate, sources)
        header |= _caveat(region.caveat)
        return _from_unchanged(region_exporting.completed(exporter(region), region, to), region.graph), header
    exporter, subject = exporter_for(certificate, "inputs", to), open_subject(certificate, sources)
    cases = subject.sampled(sample)
    scope = {"inputs_sha256": certificate.input_set.values_sha256, "exported": len(cases), "total": subject.count}
    scope |= _caveat(subject.caveat, STORED_GRAPH if certificate.kernels.runtime else None)
    if nodes is None:
        return _from_unchanged(exporter(subject, cases), subject.graph), header | scope
    files = exporter_for(certificate, "nodes", to)(subject, cases, nodes)
    return _from_unchanged(files, subject.graph), header | scope | {"nodes": nodes}


def _caveat(*caveats: str | None) -> dict[str, str]:
    return {"caveat": "; ".join(filter(None, caveats))} if any(caveats) else {}


def _from_unchanged(files: Iterable[Obligation], graph: Graph) -> Iterator[Obligation]:
    for obligation in files:
        graph.require_unchanged()
        yield obligation


def write(
    files: Iterable[Obligation], folder: StrPath, header: Mapping[str, Any], progress: Progress
) -> dict[str, Any]:
    """Give the index. The files are written to a draft folder first, so that a failure leaves what was there."""
    target, entries = Path(os.path.realpath(folder)), []
    begun: set[int] = set()
    left_out: dict[str, str] = {}
    try:
        earlier = _earlier_export(target)
        draft = target / f".nnbounds-{secrets.token_hex(6)}.part"
        draft.mkdir(parents=True)
        try:
            for obligation in files:
                (draft / obligation.file).parent.mkdir(parents=True, exist_ok=True)
                (draft / obligation.file).write_text(obligation.text, "utf-8")
                entries.append({key: value for key, value in vars(obligation).items() if key not in _UNLISTED})
                left_out |= obligation.left_out
                if obligation.input is not None:
                    begun.add(obligation.input)
                    progress(len(begun) - 1, header["exported"])
            index = {"kind": _KIND, **header, "left_out": left_out, "obligations": entries}
            (draft / INDEX).write_text(dumps(index), "utf-8")
            _publish(draft, target, earlier, [*(entry["file"] for entry in entries), INDEX])
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {error.strerror or error}") from None
    if "exported" in header:
        progress(header["exported"], header["exported"])
    return index


def _earlier_export(folder: Path) -> set[Path]:
    """The files of an export that the folder holds."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
        listed = {folder / entry["file"] for entry in index["obligations"]} if index["kind"] == _KIND else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        listed = None
    return set() if listed is None else set(folder.rglob("*")) & {folder / INDEX, *listed}


def _publish(draft: Path, folder: Path, earlier: set[Path], files: list[str]) -> None:
    """An earlier export is removed, since its files would pass for this one's. No other file is replaced."""
    for name in files:
        if os.path.lexists(folder / name) and folder / name not in earlier:
            raise UsageError(f"the export would replace {folder / name}, which is no part of an earlier export")
    for path in earlier:
        path.unlink()
        if path.suffix == ".v" and path.parent == folder:  # Coq would load the earlier theorems
            path.with_suffix(".vo").unlink(missing_ok=True)
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(draft / name, folder / name)
