import json
from dataclasses import replace

import pytest

from nnbounds.errors import UsageError
from nnbounds.semantics.float_side import float_side_named
from nnbounds.semantics.formats import FLOAT16, FLOAT32, Arithmetic
from nnbounds.semantics.profiles import (
    GPU,
    NAMED_PROFILES,
    PORTABLE,
    RELEASED_PROFILES,
    FunctionError,
    Profile,
    is_misnamed,
)


@pytest.fixture
def from_toml(tmp_path):
    def read(text):
        (tmp_path / "mine.toml").write_text(text)
        return float_side_named(tmp_path / "mine.toml")

    return read


def test_a_file_changes_only_what_it_names(from_toml):
    profile = from_toml('base = "gpu"\nsum_depth = 32\naccumulate = "fp16"\n[functions.tanh]\nulps = 100')
    assert (profile.name, profile.sum_depth, profile.operands) == ("mine.toml", 32, "tf32")
    assert profile.functions.tanh == FunctionError(100, 4)
    assert profile.functions.exp == GPU.functions.exp
    assert profile.applied_to(Arithmetic()).accumulate == FLOAT16
    with pytest.raises(UsageError, match="accumulates in float16"):
        profile.applied_to(Arithmetic(accumulate=FLOAT32))


def test_json_holds_a_profile_in_full(from_toml):
    for profile in (PORTABLE, GPU, from_toml("flush = false\nfunctions.exp.normals = 7")):
        assert Profile.from_json(json.loads(json.dumps(profile.to_json()))) == profile
    with pytest.raises(UsageError, match="every parameter"):
        Profile.from_json({"name": "portable"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum_dept = 3", "no setting 'sum_dept'"),
        ("sum_depth = 0", "at least 1"),
        (f"sum_depth = {2**64}", "under 2"),
        ("", "is empty"),
        ("sum_depth = true", "whole number"),
        ("sum_depth =", "cannot read"),
        ('base = "pinned"', "base must be"),
        ("base = []", "base must be"),
        ('name = "portable"', "taken"),
        ('flush = "no"', "true or false"),
        ('operands = ["tf32"]', "operands must be"),
        ('accumulate = "int8"', "unknown format"),
        ('variance = "welford"', "variance must be"),
        ("functions = 3", "must be a table"),
        ("functions.exp.ulps = nan", "ulps must be"),
        ("functions.exp.ulps = 0.1", "ulps must be"),
        ("functions.gelu.ulps = 1", "no setting 'gelu'"),
    ],
)
def test_a_bad_file_is_refused_by_name(from_toml, text, message):
    with pytest.raises(UsageError, match=message) as raised:
        from_toml(text)
    assert "mine.toml" in str(raised.value)


def test_a_file_may_be_in_utf_16(tmp_path):
    (tmp_path / "mine.toml").write_text("sum_depth = 32\r\n", "utf-16")
    assert float_side_named(tmp_path / "mine.toml").sum_depth == 32


def test_an_unknown_name_lists_the_choices(tmp_path):
    with pytest.raises(UsageError, match="pinned, portable, gpu"):
        float_side_named("portible")
    with pytest.raises(UsageError, match="cannot read"):
        float_side_named(tmp_path)


def test_a_depth_never_forbids_every_tree():
    assert [Profile(sum_depth=4).additions(n) for n in (0, 1, 2, 5, 6, 16, 17)] == [0, 0, 1, 4, 4, 4, 5]
    assert PORTABLE.additions(384) == 383


def test_a_stored_profile_keeps_its_meaning_and_its_name():
    for profile in (*NAMED_PROFILES.values(), *RELEASED_PROFILES):
        assert Profile.from_json(json.loads(json.dumps(profile.to_json()))) == profile and not is_misnamed(profile)
    assert "late_scale" not in Profile().to_json() and not Profile.from_json(Profile().to_json()).late_scale
    assert is_misnamed(replace(NAMED_PROFILES["portable"], late_scale=False))
    assert is_misnamed(replace(NAMED_PROFILES["gpu-strict"], name="gpu"))


@pytest.mark.parametrize(
    "setting",
    [{"half_steps": "Gelu"}, {"folded_norms": ["Relu"]}, {"split_sums": 0}, {"exp_growth": -1}, {"late_scale": 1}],
)
def test_a_bad_setting_for_fused_operators_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        Profile(**setting)
