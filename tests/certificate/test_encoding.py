"""The reader and the published schemas are written apart. These tests hold them to each other."""

import copy
import json
import re
from functools import reduce
from operator import getitem
from pathlib import Path

import jsonschema
import msgspec
import pytest

import nnbounds
from nnbounds.certificate.encoding import Document
from nnbounds.records import _strict
from tests.certificate.schemas import schema

STORED = Path(__file__).parent.parent / "release" / "files"
KINDS = Document.__subclasses__()
MISSING = object()
REPLACEMENTS = [MISSING, None, True, -1, 0, 0.5, 2.0, "", "unknown", [], [-1], {}]
BEYOND_THE_SCHEMAS = re.compile(
    "is damaged|cannot reshape|must be made of numbers|name a file with its hash|arithmetic is not that of"
    r"|its profile must be|at `\$\.arithmetic\.family`|at `\$\.witness\.feeds`"
)
"""What only the reader can see: fields that contradict each other, arrays, and the inside of a profile."""


def keys_of(node, root, place="$"):
    """For each object with fixed keys that a schema describes: its place, its keys, and those required."""
    if "$ref" in node:
        yield from keys_of(root["$defs"][node["$ref"].rpartition("/")[2]], root, place)
    for choice in node.get("anyOf", ()):
        yield from keys_of(choice, root, place)
    if "properties" in node:
        assert node["additionalProperties"] is False, place
        envelope = {"kind", "version"} if place == "$" else set()
        yield place, (set(node["properties"]) - envelope, set(node["required"]) - envelope)
        for key, inner in node["properties"].items():
            yield from keys_of(inner, root, f"{place}.{key}")
    for inner in (node.get("items"), node.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from keys_of(inner, root, f"{place}[]")


@pytest.mark.parametrize("kind", KINDS)
def test_the_reader_and_the_schema_have_the_same_keys(kind):
    published, read = schema(kind), msgspec.json.schema(_strict(kind))
    jsonschema.Draft202012Validator.check_schema(published)
    assert dict(keys_of(read, read)) == dict(keys_of(published, published))


def shortened(value):
    """With one entry of each form in every list of objects."""
    if isinstance(value, dict):
        return {key: shortened(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list({tuple(entry): shortened(entry) for entry in value}.values())
    return value


def places(value, place=()):
    if place:
        yield place
    if isinstance(value, dict) and place != ("arithmetic", "family"):
        for key in [*value, "surplus"]:
            yield from places(value.get(key), (*place, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value if value and isinstance(value[0], dict) else value[:1]):
            yield from places(inner, (*place, index))


def changed(data, place, value):
    data = copy.deepcopy(data)
    holder = reduce(getitem, place[:-1], data)
    if value is not MISSING:
        holder[place[-1]] = value
    elif place[-1] != "surplus":
        del holder[place[-1]]
    return data


def refusal(data, path):
    path.write_text(json.dumps(data))
    try:
        Document.load(path)
    except nnbounds.CertificateError as error:
        return str(error)
    return None


@pytest.mark.slow
def test_the_reader_refuses_a_changed_value_exactly_when_the_schema_does(tmp_path):
    tried, disagreements = set(), []
    for path in sorted(STORED.glob("*.cert.json"), key=lambda path: path.stat().st_size):
        data, published = shortened(json.loads(path.read_text())), schema(type(Document.load(path)))
        whole = jsonschema.Draft202012Validator(published)
        for place in places(data):
            if (name := (published["title"], *(part for part in place if isinstance(part, str)))) in tried:
                continue
            tried.add(name)
            top = place[0]  # validating only this key saves most of the time
            only_top = {key: inner if key == top else True for key, inner in published["properties"].items()}
            validator = whole.evolve(schema=published | {"properties": only_top})
            for value in REPLACEMENTS:
                other = changed(data, place, value)
                problem = refusal(other, tmp_path / "changed.json")
                agreed = not problem or BEYOND_THE_SCHEMAS.search(problem) if validator.is_valid(other) else problem
                if not agreed:
                    disagreements.append((path.name, place, value, problem))
    assert len(tried) > 200 and disagreements == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tight": true', '"tight": false, "tight": true', "the same key twice: 'tight'"),
        ('"index": 0', '"index": 0, "tihgt": true', r"unknown field `tihgt` - at `\$.inputs\[0\]`"),
        ('"index": 0, ', "", r"missing required field `index` - at `\$.inputs\[0\]`"),
        ('"index": 0', '"index": 1e300', r"inputs\[0\].index"),
        ('"finite"', f'"{"long" * 999}"', r"^.{,500}inputs\[0\].verdict`$"),
        ('"finite"', '"\\udc80"', "not a valid certificate"),
    ],
    ids=range(6),
)
def test_a_refusal_names_the_cause_and_the_place(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text((STORED / "pinned.cert.json").read_text().replace(old, new, 1))
    with pytest.raises(nnbounds.CertificateError, match=message):
        nnbounds.Certificate.load(tmp_path / "bad.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_a_shell_or_an_editor_has_saved_reads_the_same(tmp_path, encoding):
    text = (STORED / "pinned.cert.json").read_text()
    (tmp_path / "clean.json").write_text(text)
    (tmp_path / "saved.json").write_text(text, encoding, newline="\r\n")
    assert Document.load(tmp_path / "saved.json") == Document.load(tmp_path / "clean.json")


@pytest.mark.parametrize("path", sorted(STORED.glob("*.cert.json")), ids=lambda path: path.name)
def test_what_is_written_meets_the_schema(path):
    certificate = Document.load(path)
    jsonschema.Draft202012Validator(schema(type(certificate))).validate(certificate.to_json())
