import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

from nnbounds.records import Count, Key, Magnitude, Record, Stored, from_json, to_json


@dataclass(frozen=True)
class Row:
    index: Count
    bound: Magnitude | None
    note: str | None


@dataclass(frozen=True)
class Leaf:
    ends: tuple[Count, Count]
    share: Annotated[Fraction, Stored(str, str, Fraction)]


@dataclass(frozen=True)
class Tree(Record):
    _derived = ("size",)

    rows: tuple[Row, ...]
    leaves: Mapping[str, Leaf]
    path: Annotated[Path | None, Key.OMITTED_IF_NONE] = None
    depth: Annotated[Count, Key.OPTIONAL] = 3

    @property
    def size(self):
        return len(self.rows)


TREE = Tree((Row(0, 0.5, "null"), Row(1, None, "1")), {"a": Leaf((1, 2), Fraction(1, 3))})
JSON = {
    "rows": [{"index": 0, "bound": 0.5, "note": "null"}, {"index": 1, "bound": None, "note": "1"}],
    "leaves": {"a": {"ends": [1, 2], "share": "1/3"}},
    "depth": 3,
    "size": 2,
}


def test_the_annotations_give_the_json_and_read_it_back():
    assert TREE.to_json() == JSON and from_json(JSON, Tree) == TREE


def test_a_missing_optional_key_takes_its_default():
    assert from_json({key: value for key, value in JSON.items() if key != "depth"}, Tree).depth == 3


def test_numpy_scalars_become_plain_numbers():
    (row,) = to_json([Row(np.int64(1), np.float64(0.1), None)])
    assert [type(row["index"]), type(row["bound"])] == [int, float]


def test_a_path_is_relative_to_the_folder_and_need_not_be_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9.onnx")
    tree = replace(TREE, path=tmp_path.resolve() / name)
    assert tree.to_json(tmp_path)["path"] == name and from_json(tree.to_json(tmp_path), Tree, tmp_path) == tree


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 3}, "its size must be 2, not 3"),
        ({"path": None}, r"\$.path"),
        ({"depth": "3"}, r"\$.depth"),
        ({"leaves": {"a": {"ends": [1, 2], "share": "1/0"}}}, r"\$.leaves\['a'\].share"),
    ],
)
def test_what_is_wrong_is_named_with_its_place(change, message):
    with pytest.raises(ValueError, match=message):
        from_json(JSON | change, Tree)
