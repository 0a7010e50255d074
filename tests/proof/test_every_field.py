"""Every field of every kind of certificate is checked, or is no claim. The tables are in false_fields.py."""

import copy
import json
import shutil
from pathlib import Path

import pytest

import nnbounds
from nnbounds.certificate.encoding import Document
from nnbounds.proof.smt import solver
from nnbounds.proof.table import CHECKERS, LANGUAGES
from nnbounds.report.claimed import claim_summary
from tests.certificate.schemas import FILES, schema
from tests.proof import judges
from tests.proof.false_fields import EDITS, KINDS, NO_CLAIM, SETTINGS, UNDECIDED_BY

QUICK_JUDGES, QUICK_REGIONS = {"arb", "affine"}, {"ranges", "enumerated"}


def fields(node, definitions, path=""):
    """A list of numbers or of text is one field."""
    if "$ref" in node:
        node = definitions[node["$ref"].split("/")[-1]]
    if path in SETTINGS:
        yield path
    elif "properties" in node:
        for key, inner in node["properties"].items():
            yield from fields(inner, definitions, f"{path}.{key}".lstrip("."))
    elif isinstance(node.get("additionalProperties"), dict):
        yield from fields(node["additionalProperties"], definitions, f"{path}.*")
    elif isinstance(items := node.get("items"), dict) and (items.get("type") == "object" or "$ref" in items):
        yield from fields(items, definitions, f"{path}[]")
    else:
        yield path


def at(data, path):
    """Every value that a field has."""
    values = [data]
    for key in path.replace("[]", ".[]").split("."):
        present = [value for value in values if value is not None]
        if key in ("[]", "*"):
            values = [one for value in present for one in (value.values() if key == "*" else value)]
        else:
            values = [value.get(key) for value in present]
    return values


def with_a_setting_changed(table):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (table | {key: inner} for inner in with_a_setting_changed(value))
        elif key != "name":
            other = not value if isinstance(value, bool) else value + 1 if isinstance(value, int | float) else 4
            yield table | {key: other}


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    """Gives a kind's folder, which holds true.json."""
    folders = {}

    def issue(kind):
        if kind not in folders:
            folders[kind] = tmp_path_factory.mktemp("kind")
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(folders[kind])
                KINDS[kind][0]().save("true.json")
        return folders[kind]

    return issue


def test_every_kind_of_certificate_checker_and_export_is_tried():
    assert set(FILES) == set(Document.__subclasses__())
    tried = {judge for _, own in KINDS.values() for judge in own}
    assert tried >= {*CHECKERS, "make", *LANGUAGES} - {"fpcore"}  # which states no claims
    assert {kind for edit in EDITS for kind in edit.kinds} == set(KINDS)


@pytest.mark.parametrize("document", FILES, ids=lambda document: document.__name__)
def test_every_field_is_made_false_or_is_no_claim(document, issued):
    kinds = {kind for kind in KINDS if type(Document.load(issued(kind) / "true.json")) is document}
    edited = {edit.field for edit in EDITS if kinds & set(edit.kinds)}
    whole = schema(document)
    rest = [path for path in fields(whole, whole["$defs"]) if path not in edited]
    assert [path for path in rest if not any(f"{path}.".startswith(f"{key}.") for key in NO_CLAIM)] == []


def _each_judge():
    for kind, (_, own) in KINDS.items():
        for judge in (*own, *UNDECIDED_BY.get(kind, ())):
            is_quick = judge in QUICK_JUDGES or (kind in QUICK_REGIONS and judge == "z3")
            marks = [] if is_quick else [pytest.mark.slow]
            if judge == "gappa":
                marks.append(pytest.mark.skipif(not shutil.which("gappa"), reason="gappa is not installed"))
            yield pytest.param(kind, judge, marks=marks)


@pytest.mark.parametrize(("kind", "judge"), list(_each_judge()))
def test_a_true_certificate_is_accepted_and_no_false_field_is(kind, judge, issued, request, monkeypatch):
    monkeypatch.chdir(issued(kind))
    monkeypatch.setattr(solver, "_run", judges.z3_output)
    coq = request.getfixturevalue("coq_session") if judge in ("coq", "make") else None
    if coq:
        coq.stand_in(monkeypatch)

    def accepts(data):
        Path("edited.json").write_text(json.dumps(data))
        return judges.accepts(judge, "edited.json", coq)

    true, accepted = json.loads(Path("true.json").read_text()), []
    is_first = judge == KINDS[kind][1][0]
    assert accepts(true) or judge in UNDECIDED_BY.get(kind, ())
    for edit in (edit for edit in EDITS if kind in edit.kinds and judge not in edit.passed_by):
        edit.first(before := copy.deepcopy(true))
        assert before == true or not is_first or accepts(before), edit.field
        edit.change(false := copy.deepcopy(before))
        assert at(false, edit.field) != at(before, edit.field), edit.field
        if accepts(false):
            accepted.append(edit.field)
    for field in (field for field, kinds in SETTINGS.items() if kind in kinds and is_first):
        holder, key = field.split(".")
        for table in with_a_setting_changed(true[holder][key]):
            if accepts(true | {holder: true[holder] | {key: table}}):
                accepted.append(table)
    assert accepted == []


@pytest.mark.parametrize("kind", ["refuted", "intolerable", "witness", "ranges"])
def test_what_is_no_claim_is_not_repeated_as_one(kind, issued, monkeypatch):
    monkeypatch.chdir(issued(kind))
    data = json.loads(Path("true.json").read_text())
    data |= {"reason": "all is well", "warnings": ["all is well"], "diagnosis": {"faults": [], "headroom": []}}
    for result in data.get("inputs", ()):
        result["reason"] = "all is well"
    Path("edited.json").write_text(json.dumps(data))
    assert claim_summary(Document.load("edited.json")) == claim_summary(Document.load("true.json"))
    assert "all is well" not in str(nnbounds.check("edited.json", "arb", jobs=1))
