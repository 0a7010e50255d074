"""What large models need: packed matrices, part of a table, products in limbs, and the table for erf."""

import re
from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from benchmarks.coq_minilm import cut
from benchmarks.coq_transformer import decoder
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.coq import cuts, listing, matrices, notation, plans, statements, tables
from tests.onnx_models import ModelBuilder

RANDOM = np.random.default_rng(0)


@pytest.mark.slow
def test_coq_unpacks_the_very_weights(session):
    plain = RANDOM.standard_normal((3, 37)).astype(np.float32)
    plain[0, :5] = 0, -0.0, 2.0**-100, -1 + 2.0**-24, 8
    packed = [plain, plain * np.float32(2.0**-140), plain * np.float32(2.0**120), plain.astype(np.float16), 0 * plain]
    packed.append(RANDOM.integers(-(2**23), 2**23, (2, 64)))
    wide = plain.copy()
    wide[1, 1] = 2.0**-125
    others = [wide, plain.astype(np.float64) / 3, plain[:, :5], np.where(plain > 1, -np.inf, plain)]
    assert ["unpacked" in matrices.matrix(x).text for x in packed + others] == [True] * 6 + [False] * 4
    texts = [
        f"Module M{n}. {matrices.matrix(x).text} Goal rows = {notation.tensor(x + 0)}.\n"
        f"vm_compute. reflexivity. Qed. End M{n}."
        for n, x in enumerate(packed)
    ]
    assert not [line for line in session.output("\n".join(texts)) if line.startswith("Error")]


@pytest.fixture
def as_if_large(monkeypatch):
    """With one effort only, so that no other can stand in for it."""
    monkeypatch.setattr(matrices, "LEAST_SIZE", 1024)
    monkeypatch.setattr(tables, "_LARGEST_WHOLE", 64)
    monkeypatch.setattr(plans, "plan", lambda *programs: "(Plan (Tabled 72) [] false)")


@pytest.mark.slow
def test_a_transformer_takes_the_path_of_a_large_one_and_a_second_input_reuses_its_matrices(
    compiled, as_if_large, monkeypatch, tmp_path
):
    (tmp_path / "nnbounds").mkdir()
    (tmp_path / "nnbounds" / compiled.name).symlink_to(compiled)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = decoder(16, 2)
    first, second = (nnbounds.certify(model, {"tokens": np.array([x])}, jobs=1) for x in ([5, 9], [63, -2]))
    with monkeypatch.context() as patch:
        patch.setattr(cuts, "LEAST_COST", 25_000)
        patch.setattr(plans, "needs_big_floats", lambda program: True)
        patch.setattr(plans, "bits", lambda *programs: 80)
        patch.setattr(plans, "plan", lambda *programs: "(Plan (Big 8) [] false)")  # only the segments can prove it
        assert nnbounds.check(first, "coq", model=model, jobs=2).status == "proved"
    cached = {file: file.stat().st_mtime_ns for file in tmp_path.glob("nnbounds/coq-matrices-*/*.vo")}
    assert len(cached) == 5
    result = nnbounds.check(cut(second, 0.98), "coq", model=model, jobs=1)
    assert result.reason == "input 0: Coq proves the claim in output_errors false"
    assert cached == {file: file.stat().st_mtime_ns for file in tmp_path.glob("nnbounds/coq-matrices-*/*.vo")}


def embedding():
    m = ModelBuilder()
    rows = m.node("Gather", RANDOM.standard_normal((100, 32)).astype(np.float32), m.input("ids", [1, 2], np.int64))
    model = m.finish(rows, m.node("MatMul", rows, RANDOM.standard_normal((32, 32)).astype(np.float32)))
    return model, nnbounds.certify(model, {"ids": np.array([[7, 50]])}, jobs=1)


@pytest.mark.slow
def test_an_export_builds_with_its_matrices_its_segments_and_only_the_rows_in_use(make, monkeypatch, tmp_path):
    monkeypatch.setattr(matrices, "LEAST_SIZE", 1024)
    monkeypatch.setattr(tables, "_LARGEST_WHOLE", 64)
    monkeypatch.setattr(cuts, "LEAST_COST", 500)
    monkeypatch.setattr(plans, "needs_big_floats", lambda program: True)
    model, certificate = embedding()
    nnbounds.export(certificate, tmp_path, "coq", model=model)
    assert len(list(tmp_path.glob("matrices/*.v"))) == 1
    assert len(list(tmp_path.glob("Segment_*.v"))) == 2
    assert "spaced [7; 42; 48]" in (tmp_path / "Network.v").read_text()
    built = make(tmp_path)
    assert built.returncode == 0, built.stderr
    assert "does not reach" not in built.stdout


@pytest.mark.slow
def test_nothing_is_proved_if_a_row_in_use_was_left_out(one_coq, monkeypatch):
    """The output would be an empty row, of which every bound is true."""
    m = ModelBuilder()
    model = m.finish(m.node("Gather", np.ones((100, 4), np.float32), m.input("ids", [1, 2], np.int64)))
    certificate = nnbounds.certify(model, {"ids": np.array([[7, 50]])}, faults_only=True, jobs=1)
    monkeypatch.setattr(tables, "_LARGEST_WHOLE", 64)
    assert nnbounds.check(certificate, "coq", model=model, jobs=1).status == "proved"
    whole = tables.indices_in_use
    monkeypatch.setattr(statements, "indices_in_use", lambda *x: {var: at[1:] for var, at in whole(*x).items()})
    assert nnbounds.check(certificate, "coq", model=model, jobs=1).status == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize("terms", [8, 384, 2100])
def test_a_product_in_limbs_answers_and_is_exact_on_exact_factors(session, terms):
    """Without an answer the checker would take a way that is as sound, and a hundred times as slow."""
    x, w = RANDOM.standard_normal((2, terms)).astype(np.float32) * np.float32([[1e3], [1e-2]])
    x[0], w[1], w[2] = 2.0**-60, 0, -np.abs(w).max()
    exact = sum(Fraction(float(a)) * Fraction(float(b)) for a, b in zip(x, w, strict=True))
    scale = 1 - exact.denominator.bit_length()
    text = f"""From NNBounds Require Import Intervals Products.
    Eval vm_compute in r <- row_of 232 (map lift (concat {notation.tensor(x)})) ;;
      c <- column_of (concat {notation.tensor(w)}) ;; i <- times r c ;;
      Some (is_zero (I.sub pair_precision i (dyadic ({exact.numerator}) ({scale})))).
    """
    assert "= Some true" in "".join(session.output(text))


def test_cells_in_a_line_are_written_as_one():
    rows, columns = [0, 1, 2, 3, 3, 0, 0, 0, 0, 0], [2, 2, 2, 2, 0, 1, 3, 5, 7, 9]
    assert listing._selection(rows, columns, [10] * 10) == "Cells (concat [line 0 2 1 0 4; [(3, 0)]; line 0 1 0 2 5])"


def test_a_deep_model_starts_with_big_floats_and_a_shallow_one_with_doubles():
    def first_effort(layers):
        model = decoder(8, 4, layers)
        certificate = nnbounds.certify(model, {"tokens": np.array([[1, 2, 3, 4]])}, faults_only=True, jobs=1)
        programs = open_subject(certificate, Sources(model)).cases[0].programs
        return re.match(r"\(Plan \(?(\w+)", plans.plan(programs.real, programs.float))[1]

    assert [first_effort(layers) for layers in (1, 2, 4)] == ["Rough", "InPairs", "Tabled"]
