"""The mutants of tests/thorough/mutation must keep up with the code, and follow it through a move or a renaming."""

import tomllib
from dataclasses import replace

import pytest

from tests.thorough.mutation.mutants import Lost, Mutant, Project, all_mutants
from tests.thorough.native_copy import ROOT

RULE = """
def widened(ball, error):
    total = plus(ball.radius, error, TINY)
    return scaled(total, ball.radius)
"""
MUTANT = Mutant(
    change="drops the underflow",
    text="total = plus(ball.radius, error, TINY)",
    becomes="total = plus(error, ball.radius)",
    inside="balls.widened",
    killed_by="test_widening",
)


def test_each_mutant_finds_its_code_and_its_test():
    targets, lost = Project(ROOT).survey(all_mutants())
    assert [f"{mutant}: {reason}" for mutant, reason in lost.items()] == []
    assert len(targets) == len(all_mutants()) > 0


def test_each_mutant_names_a_test_or_says_why_it_is_harmless():
    assert [str(mutant) for mutant in all_mutants() if bool(mutant.killed_by) == bool(mutant.harmless)] == []


@pytest.fixture
def find(tmp_path):
    def target(files, mutant=MUTANT):
        for path, text in ({"tests/far/test_away.py": "def test_widening():\n    pass\n"} | files).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        return Project(tmp_path).target_of(mutant)

    return target


def test_a_mutant_follows_its_code_and_its_test_to_other_files(find):
    target = find({"nnbounds/balls.py": "", "nnbounds/new/home.py": RULE})
    assert str(target.match) == "nnbounds/new/home.py:3"
    assert target.mutated == RULE.replace(MUTANT.text, MUTANT.becomes)
    assert Mutant(**tomllib.loads(target.updated.as_toml())["mutant"][0]) == replace(MUTANT, inside="home.widened")
    assert target.killers == ["tests/far/test_away.py::test_widening"]


@pytest.mark.parametrize(
    "renaming",
    [
        {"widened": "grown"},
        {"total": "sum", "plus": "add", "ball": "x", "radius": "rad", "error": "radius", "TINY": "LEAST"},
        {"widened": "grown", "radius": "rad", "error": "loss"},
    ],
)
def test_a_mutant_follows_a_renaming_with_its_replacement(find, renaming):
    def renamed(text):
        for old, new in renaming.items():
            text = text.replace(old, new)
        return text

    assert find({"nnbounds/home.py": renamed(RULE)}).mutated == renamed(RULE.replace(MUTANT.text, MUTANT.becomes))


def test_layout_comments_and_docstrings_do_not_count(find):
    source = f'''
def widened(ball, error):
    """{MUTANT.text}"""
    total = (
        plus(
            ball.radius,  # {MUTANT.text}
            error,
            TINY,
        )
    )
    return total
'''
    namespace = {"plus": lambda *terms: terms}
    exec(find({"nnbounds/balls.py": source}).mutated, namespace)
    assert namespace["widened"](type("Ball", (), {"radius": 1}), 2) == (2, 1)


def test_a_mutant_of_a_kernel_follows_a_move_and_a_renaming(find):
    source = "inline Mag grow(Ball x) {\n    // size(a) + a.radius\n    return size(x) +\n        x.radius;\n}\n"
    mutant = replace(MUTANT, text="size(a) + a.radius", becomes="a.radius", inside="ball.widen")
    assert find({"kernels/ball.hpp": source}, mutant).mutated == source.replace("size(x) +", "")
    assert find({"kernels/ball.hpp": "", "kernels/new.hpp": source.replace("grow", "widen")}, mutant).match.renaming


def test_the_same_names_are_preferred_to_others(find):
    files = {"nnbounds/a.py": RULE.replace("error", "loss"), "nnbounds/b.py": RULE}
    assert find(files).match.source.path.name == "b.py"


def test_its_own_definition_and_module_are_preferred_to_a_twin(find):
    files = {"nnbounds/a.py": RULE, "nnbounds/balls.py": RULE.replace("widened", "twin") + RULE}
    assert find(files).match.inside == "balls.widened"


@pytest.mark.parametrize(
    ("source", "changes", "reason"),
    [
        (RULE.replace(", TINY", ""), {}, "nowhere"),
        (RULE.replace("TINY", "error"), {}, "nowhere"),
        (RULE.replace("plus(ball.radius", "plus(ball.middle"), {}, "nowhere"),
        ("def other(a, b):\n    c = f(a.real, b, ONE)\n", {}, "nowhere"),
        ("def other(x):\n    return up(x)\n", {"text": "above(x)", "becomes": "x", "inside": "far.away"}, "nowhere"),
        (RULE + RULE, {}, "is at nnbounds/balls.py:3 .* nnbounds/balls.py:7"),
        (RULE, {"becomes": "total = ball.middle"}, "uses .middle"),
        (RULE, {"becomes": "total = plus(error"}, "syntax error"),
        (RULE, {"becomes": f" {MUTANT.text}"}, "changes nothing"),
        (RULE, {"killed_by": "test_gone"}, "no test_gone"),
    ],
)
def test_a_mutant_is_lost_rather_than_put_in_the_wrong_place(find, source, changes, reason):
    with pytest.raises(Lost, match=reason):
        find({"nnbounds/balls.py": source}, replace(MUTANT, **changes))
