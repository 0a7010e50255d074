"""A program written against the release's Python interface keeps working."""

from importlib import import_module

import numpy as np
import pytest

import nnbounds
from tests.release import calls
from tests.release.interface import as_attributes, outline, parameters, recorded


@pytest.mark.parametrize(("module", "names"), recorded("names").items())
def test_every_name_is_still_exported(module, names):
    assert set(names) <= set(import_module(module).__all__)
    assert all(hasattr(import_module(module), name) for name in names)


def positional(listed):
    return [name for name, how in listed.items() if not how.startswith(("KEYWORD_ONLY", "VAR_KEYWORD"))]


@pytest.mark.parametrize("name", recorded("parameters"))
def test_a_function_takes_the_same_arguments_with_the_same_defaults(name):
    old, new = recorded("parameters")[name], parameters(name)
    assert {key: new.get(key) for key in old} == old
    assert positional(new)[: len(positional(old))] == positional(old)
    assert all("=" in how or how.startswith("VAR") for key, how in new.items() if key not in old)


@pytest.mark.parametrize("name", calls.OBJECTS)
def test_an_object_has_the_same_members(name, files):
    made = calls.OBJECTS[name]()
    assert [member for member in recorded("members")[name] if not hasattr(made, member)] == []
    assert name.islower() or isinstance(made, getattr(nnbounds, name))


@pytest.mark.parametrize("name", calls.RESULTS)
def test_a_results_json_keys_are_still_its_attributes(name, files):
    result = calls.RESULTS[name]()
    assert set(recorded("attributes")[name]) - outline(as_attributes(result, result.to_json())) == set()
    assert str(result) != repr(result)
    assert "<" in result._repr_html_()


def test_results_are_true_as_documented(files):
    assert nnbounds.check("pinned.cert.json", "arb", jobs=1)
    assert not nnbounds.check("false.cert.json", "arb", jobs=1)
    assert nnbounds.fix("small.onnx", "x.npy", "mixed.onnx")
    assert not nnbounds.fix("root.onnx", "x.npy", "mixed.onnx")


def test_a_models_methods_give_arrays_and_enclosures_by_name(files):
    model, feeds = nnbounds.load("small.onnx"), {"x": np.load("x.npy")}
    floats, real = model.run(feeds)["y"], model.enclose(feeds)["y"]
    assert (model.input_names, model.output_names, floats.dtype, real.shape) == (("x",), ("y",), np.float32, (2, 3))
    for profile in ("pinned", "portable", "gpu", "profile.toml"):
        bound = model.roundoff(feeds, profile=profile)["y"]
        assert np.all(np.maximum(floats - real.upper, real.lower - floats) <= bound)
        assert bound.max() < 0.01
    assert model.gradient(feeds)["x"].shape == (2, 3)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        ("ModelError", lambda: nnbounds.load("lines.txt")),
        ("InputError", lambda: nnbounds.certify("small.onnx", "padded.npz")),
        ("UsageError", lambda: nnbounds.certify("small.onnx", "x.npy", format="float17")),
        ("CertificateError", lambda: nnbounds.Certificate.load("tokenizer.json")),
        ("CertificateError", lambda: nnbounds.Certificate.load("region_ranges.cert.json")),
        ("CertificateError", lambda: nnbounds.RegionCertificate.load("pinned.cert.json")),
    ],
)
def test_bad_input_raises_the_same_error(error, call, files):
    with pytest.raises(getattr(nnbounds, error)) as raised:
        call()
    assert isinstance(raised.value, nnbounds.NNBoundsError)
