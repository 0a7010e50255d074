import base64
import gzip
import hashlib
import io
import json
import pickle
import random
import sys
import zipfile
from decimal import Decimal, localcontext

import numpy as np
import pytest
import safetensors.numpy
from onnx import numpy_helper

from nnbounds.errors import InputError, UsageError
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.decimals import Decimals
from nnbounds.inputs.feeds import completed
from nnbounds.inputs.input_reading import read_inputs
from nnbounds.inputs.labels import read_labels
from nnbounds.inputs.named_arrays import read_named_arrays
from nnbounds.semantics.formats import BFLOAT16, FLOAT16, FLOAT32
from tests.inputs.test_input_set import graph
from tests.onnx_models import ModelBuilder

X = np.array([[0.1, -2.5, 3], [4, 5e-3, 6]], np.float32)
FLAT = graph(x=["n", 3])


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def polygraphy(array):
    return {"array": base64.b64encode(saved(np.save, array)).decode(), "polygraphy_class": "ndarray"}


def write(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def declaring(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


FORMS = {
    "a.npy": saved(np.save, np.asfortranarray(X)),
    "a.npz": saved(np.savez_compressed, x=X.astype(">f8")),
    "unnamed.npz": saved(np.savez, X),
    "a.safetensors": safetensors.numpy.save({"x": X}),
    "a.csv.gz": gzip.compress(b"0.1,-2.5,3\n4,0.005,6\n", mtime=0),
    "a.jsonl.gz": gzip.compress(b"[0.1, -2.5, 3]\n[4, 0.005, 6]\n", mtime=0),
    "a.pb": numpy_helper.from_array(X).SerializeToString(),
    "columns.json": '\ufeff{"x": [[0.1, -2.5, 3],\r\n [4, 5e-3, 6]]}',
    "bare.json": "[[0.1, -2.5, 3], [4, 5e-3, 6]]",
    "a.jsonl": '{"x": [0.1, -2.5, 3]}\n\n{"x": [[4, 5e-3, 6]]}\n',
    "list.jsonl": '[{"x": [0.1, -2.5, 3]}, {"x": [4, 5e-3, 6]}]',
    "polygraphy.json": json.dumps([{"x": polygraphy(row[None])} for row in X]),
    "a.csv": "0.1,-2.5,3\n4,0.005,6",
    "german.csv": "Größen;;\r\n\r\na;b;c\r\n0,1;-2,5;3\r\n;;\r\n4;0,005;6\r\n".encode("cp1252"),
    "pasted.csv": "```csv\n0.1,-2.5,3\n4,0.005,6\n```\n",
    "quoted.csv": '"0,1","-2,5",3\n4,"0,005",6\n',
    "pandas.csv": ",0,1,2\n0,0.1,-2.5,3.0\n1,4.0,0.005,6.0\n",
    "excel.txt": "0.1\t-2.5\t3\r\n4\t5E-03\t6\r\n".encode("utf-16"),
    "savetxt.txt": saved(lambda stream: np.savetxt(stream, X, header="3 columns")),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_inputs(tmp_path, name):
    found = read_inputs(FLAT, write(tmp_path, name, FORMS[name]))
    np.testing.assert_array_equal([one["x"] for one in found], X[:, None], strict=True)
    is_binary = name.endswith((".npy", ".npz", ".pb", ".safetensors", "polygraphy.json"))
    assert any("rounded" in note for note in found.notes) != is_binary


REFUSED = [
    ("a.csv", "1,234;2;3", "thousands"),
    ("a.csv", "1,5;2.5;3", "one decimal mark"),
    ("a.csv", "0,1,2\n0.5,1,1", "numbers of the columns"),
    ("a.csv", '1,"1,234.5",3', "no thousands separator"),
    ("a.csv", "1,2,3,ok\n1,2,3,bad", "just the model's columns"),
    ("a.csv", "1,x,3\n1,2,3", "line 1, column 2"),
    ("a.csv", "NA,NA,NA\n1,2,3", "line 1, column 1"),
    ("a.csv", "1,2,3\n1,,3", "empty cell"),
    ("a.csv", "1,2,3\n1,2", "line 2, has 2"),
    ("a.csv", "1e39,2,3", "too large"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.json", "[" * 99 + "]" * 99, "nested too deeply"),
    ("a.json", '{"x": [1, 2, 3], "x": [1, 2, 3]}', "twice"),
    ("a.json", "[1, null, 3]", "null"),
    ("a.json", json.dumps({"x": polygraphy(np.array([{}]))}), "Python objects"),
    ("a.pkl", pickle.dumps(X), "pickle"),
    ("a.npy", saved(np.save, np.full((1, 3), 1e39)), "1e[+]39, which is too large"),
    ("a.csv.gz", FORMS["a.csv.gz"][:-9], "gzip, but is truncated"),
    ("a.safetensors", FORMS["a.safetensors"][:-1], "not a safetensors file"),
    ("cat.PNG", b"\x89PNG\r\n\x1a\n\0\0", "images are not read: resize"),
    ("a.parquet", b"PAR1\x15\0", "load the table with pandas"),
    ("a.xlsx", b"PK\x03\x04", "save the sheet as CSV"),
    ("a.pt", b"PK\x03\x04", "safetensors.torch.save_file"),
    ("a.npy", declaring((25 * 10**9,)), "over the limit"),
    ("a.npy", declaring((10**11, 0)), "over the limit"),
    ("a.npy", declaring((10**9,)), "declares 4,000,000,000 bytes"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_doubtful_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_inputs(FLAT, write(tmp_path, name, content))


@pytest.mark.parametrize("format", [FLOAT16, BFLOAT16, FLOAT32], ids=lambda format: format.name)
def test_wider_floats_are_rounded_once_with_a_note(format):
    low, high = np.array([2, 3], f"u{format.dtype.itemsize}").view(format.dtype).astype(np.float64)
    tie = 1 + format.unit_roundoff
    given = [(low + high) / 2, np.nextafter((low + high) / 2, 1), tie, np.nextafter(tie, 2), -1e-300, np.inf, np.nan]
    wanted = np.array([low, high, 1, 2 * tie - 1, -0.0, np.inf, np.nan], format.dtype)
    found = read_inputs(graph(format.dtype, x=["n", 7]), np.array([given]))
    assert next(iter(found))["x"].tobytes() == wanted.tobytes()
    assert found.notes == (f"the float64 numbers of input 'x' were rounded to the nearest {format.name}",)
    assert not read_inputs(graph(format.dtype, x=["n", 7]), wanted[None].astype(np.float64)).notes


def test_safetensors_may_hold_bfloat16(tmp_path):
    data = safetensors.numpy.save({"x": X.astype(BFLOAT16.dtype)})
    found = read_inputs(FLAT, write(tmp_path, "a.safetensors", data))
    np.testing.assert_array_equal([one["x"][0] for one in found], X.astype(BFLOAT16.dtype).astype(np.float32))


def test_a_folder_has_a_file_for_each_input_in_counting_order(tmp_path):
    files = {"row2.npy": saved(np.save, X[0]), "row10.npy": saved(np.save, X[1:])}
    for name, content in (files | {"._row2.npy": b"macOS", "notes.txt": b"mine"}).items():
        write(tmp_path, name, content)
    found = read_inputs(FLAT, tmp_path)
    np.testing.assert_array_equal([one["x"][0] for one in found], X)
    assert found.notes == ("each of the folder's 2 files, from row2.npy to row10.npy, was taken for one input",)
    listing = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    assert found.file_sha256 == hashlib.sha256(listing.encode()).hexdigest()


def test_files_of_a_folder_may_have_the_names_of_the_inputs(tmp_path):
    np.save(tmp_path / "x1.npy", X)
    np.save(tmp_path / "x2.npy", -X)
    found = read_inputs(graph(x2=["n", 3], x1=["n", 3]), tmp_path)
    np.testing.assert_array_equal([(one["x1"][0], -one["x2"][0]) for one in found], np.stack([X, X], 1))


def test_unnamed_arrays_go_in_order_with_a_note(tmp_path):
    path = write(tmp_path, "a.npz", saved(np.savez, X, -X))
    found = read_inputs(graph(b=["n", 3], a=["n", 3]), path)
    assert next(iter(found))["a"].tolist() == (-X[:1]).tolist() and "without names" in found.notes[0]
    named = read_inputs(graph(arr_1=["n", 3], arr_0=["n", 3]), path)
    assert next(iter(named))["arr_0"].tolist() == X[:1].tolist() and not named.notes


def test_a_folder_of_images_is_named(tmp_path):
    write(tmp_path, "cat.jpg", b"\xff\xd8")
    with pytest.raises(InputError, match="images are not read"):
        read_inputs(FLAT, tmp_path)


def test_a_zip_bomb_is_not_unpacked(tmp_path):
    path = tmp_path / "bomb.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", declaring((2**28,)))
        archive.getinfo("x.npy").file_size = 2**30
    with pytest.raises(InputError, match="unpacks to"):
        read_inputs(FLAT, path)


@pytest.mark.parametrize("format", [FLOAT16, BFLOAT16, FLOAT32], ids=lambda format: format.name)
def test_decimals_beside_a_midpoint_are_rounded_once(format):
    unsigned = np.dtype(f"u{format.dtype.itemsize}")
    top = int(np.array(format.largest, format.dtype).view(unsigned))
    with localcontext(prec=400):
        for bits in [0, 1, top - 1, *random.Random(0).sample(range(top), 200)]:
            low, high = pair = np.array([bits, bits + 1], unsigned).view(format.dtype)
            middle = (Decimal(float(low)) + Decimal(float(high))) / 2
            nudge = middle / 10**40
            texts = [str(one) for one in (middle - nudge, middle, middle + nudge, -middle - nudge)]
            found, rounded = Decimals(texts, (4,)).to(format.dtype, "x")
            assert rounded and list(found) == [low, pair[bits % 2], high, -high]


def test_integers_in_text_are_exact():
    assert Decimals(["9007199254740993", "1.0e2"], (2,)).to(np.dtype(np.int64), "x")[0].tolist() == [2**53 + 1, 100]
    for text in ("1.5", "1e999999999", "1e-999999999", "nan", str(2**63)):
        with pytest.raises(InputError, match="integers"):
            Decimals([text], (1,)).to(np.dtype(np.int64), "x")


def test_data_sets_are_read_in_numeric_order_and_hashed(tmp_path):
    listing = ""
    for number, row in zip((2, 10), X, strict=True):
        name, data = f"test_data_set_{number}/input_0.pb", numpy_helper.from_array(row[None]).SerializeToString()
        write(tmp_path, name, data)
        write(tmp_path, name.replace("input", "output"), numpy_helper.from_array(-row, "y").SerializeToString())
        listing += f"{hashlib.sha256(data).hexdigest()}  {name}\n"
    found = read_inputs(FLAT, tmp_path)
    np.testing.assert_array_equal([one["x"][0] for one in found], X)
    assert found.file_sha256 == hashlib.sha256(listing.encode()).hexdigest()
    np.testing.assert_array_equal([one["y"] for one in read_named_arrays(tmp_path, "output")[0].records], -X)


def test_polygraphy_results_are_read(tmp_path):
    runs = [{"outputs": {"y": {"values": polygraphy(row), "polygraphy_class": "LazyArray"}}} for row in X]
    path = write(tmp_path, "a.json", json.dumps({"lst": [["trt", runs]], "polygraphy_class": "RunResults"}))
    np.testing.assert_array_equal([one["y"] for one in read_named_arrays(path, "output")[0].records], X)


@pytest.mark.parametrize(
    "text",
    ["[1, 0, 2]", '{"labels": [1, 0, 2]}', "1\r\n0\r\n\r\n2", "1,0,2", "id;Label\na;1\nb;0\nc;2", "y\n1.0\n0\n2"],
)
def test_labels_come_as_text(tmp_path, text):
    assert read_labels(write(tmp_path, "labels.txt", text)).values.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "text",
    [
        'text,label\n"two\nlines, 7",1\nlabel,0\n"say ""5""",2',
        "id,label\n,1\n,0\n,2",
        "Our labels\n\nid\tlabel\na 1 2\t1\nb 3 4\t0\nc 5 6\t2",
        "my labels\n1\n0\n2",
        "label\n1,0\n0,0\n2,0",
        "label,\n1,\n0,\n2,",
    ],
)
def test_a_named_column_is_read_whatever_the_others_hold(tmp_path, text):
    assert read_labels(write(tmp_path, "labels.csv", text)).values.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n1,1\n2,1\nTotal,2", "line 4, looks like a summary"),
        ("text,label\nfine,1\nrooms 2,3,1", "line 3, has 3 cells"),
        ("label\ncat\n1\n0", "line 2, column 1: 'cat'"),
        ("id,label\nfirst,\nsecond,0", "line 2, column 2: an empty cell"),
    ],
)
def test_what_is_no_label_is_neither_read_nor_skipped(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_labels(write(tmp_path, "labels.csv", text))


def decoder():
    m = ModelBuilder()
    shapes = {"input_ids": ["b", "s"], "attention_mask": ["b", "t"], "position_ids": ["b", "s"]}
    inputs = [m.input(name, shape, np.int64) for name, shape in shapes.items()]
    inputs.append(m.input("past_key_values.0.key", ["b", 2, "p", 4]))
    return read_model(m.finish(*(m.node("Identity", one) for one in inputs)))


def test_positions_follow_left_padding_and_the_cache():
    feeds, notes = completed(decoder(), {"input_ids": [0, 0, 7, 8], "attention_mask": [0, 0, 1, 1]})
    assert feeds["position_ids"].tolist() == [[0, 0, 0, 1]]
    assert feeds["past_key_values.0.key"].shape == (1, 2, 0, 4)
    assert len(notes) == 2
    cached = {"input_ids": [[7, 8]], "past_key_values.0.key": np.zeros((1, 2, 3, 4))}
    feeds, _ = completed(decoder(), cached)
    assert (feeds["position_ids"].tolist(), feeds["attention_mask"].tolist()) == ([[3, 4]], [[1] * 5])
    assert completed(decoder(), {**cached, "attention_mask": [[0, 1, 1, 1, 1]]})[0]["position_ids"].tolist() == [[2, 3]]
    with pytest.raises(InputError, match="position_ids"):
        completed(decoder(), {**cached, "attention_mask": [[1, 1]]})


@pytest.mark.parametrize("text", ['{"input_ids": [[1, 2], [3]]}', "[1, 2]\n[3]", "1,2\n3,\n"])
def test_lengths_may_differ(tmp_path, text):
    found = read_inputs(decoder(), write(tmp_path, "ids.txt", text))
    assert [one["input_ids"].tolist() for one in found] == [[[1, 2]], [[3]]]


TOKENIZER = {
    "version": "1.0",
    "padding": {"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"},
    "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {
        "type": "WordPiece",
        "unk_token": "?",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 9,
        "vocab": {"?": 0, "a": 1, "b": 2},
    },
}
"""It asks for padding to 8 tokens and truncation to 2."""


@pytest.fixture
def tokenizer(tmp_path):
    return write(tmp_path, "tokenizer.json", json.dumps(TOKENIZER))


def test_text_is_neither_padded_nor_cut(tmp_path, tokenizer):
    for source in (write(tmp_path, "a.txt", "\ufeffa b b\r\n\r\nb\r\n"), ["a b b", "b"]):
        found = read_inputs(decoder(), source, tokenizer)
        assert [one["input_ids"].tolist() for one in found] == [[[1, 2, 2]], [[2]]]
        assert found.tokenizer == (tokenizer, hashlib.sha256(tokenizer.read_bytes()).hexdigest())


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", '["a\\nb b", "b"]'), ("a.jsonl", '{"id": 1, "prompt": "a\\nb b"}\n{"text": "b"}\n')],
)
def test_texts_of_several_lines_come_as_json(tmp_path, tokenizer, name, text):
    found = read_inputs(decoder(), write(tmp_path, name, text), tokenizer)
    assert [one["input_ids"].tolist() for one in found] == [[[1, 2, 2]], [[2]]]
    with pytest.raises(InputError, match="entry 2: with a tokenizer it must be a string"):
        read_inputs(decoder(), write(tmp_path, "ids.json", '["a", 2]'), tokenizer)


def test_what_cannot_be_seen_is_kept_and_noted_if_it_changes_the_tokens(tmp_path, tokenizer):
    assert not any("cannot be seen" in note for note in read_inputs(decoder(), ["a b "], tokenizer).notes)
    unsplit = write(tmp_path, "unsplit.json", json.dumps(TOKENIZER | {"pre_tokenizer": None}))
    found = read_inputs(decoder(), ["a", "a ", "b "], unsplit)
    assert [one["input_ids"].tolist() for one in found] == [[[1]], [[0]], [[0]]]
    assert [note[:24] for note in found.notes if "cannot be seen" in note] == ["text 1 is the first text"]


def test_a_fixed_length_is_masked_and_never_exceeded(tokenizer):
    fixed = graph(np.int64, input_ids=[1, 3], attention_mask=[1, 3])
    assert [one["attention_mask"].tolist() for one in read_inputs(fixed, ["a b"], tokenizer)] == [[[1, 1, 0]]]
    with pytest.raises(InputError, match="4 tokens, but the model takes at most 3"):
        read_inputs(fixed, ["a b a b"], tokenizer)


def test_the_missing_extra_is_named(monkeypatch, tokenizer):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UsageError, match=r"nnbounds\[text\]"):
        read_inputs(decoder(), ["a"], tokenizer)
