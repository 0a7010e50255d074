import csv
import dataclasses
import json
import os
import shutil
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

import nnbounds
from nnbounds.analysis.survey import NodeFigures, Survey
from nnbounds.cli.main import main
from nnbounds.ir.program import Source
from nnbounds.report.pages import charts, html
from nnbounds.report.pages.content import Content
from nnbounds.report.results import summarise
from tests.onnx_models import ModelBuilder

NAME = "=1+1;@x</script><img src=x onerror='document.title=1'>|`[a](b)\n{{ 7*7 }}"
SHOWN = NAME.replace("\n", "\\n")
X = np.float32([[1, 2], [3, 300], [0.1, 7]])


def model(absorb=False):
    m = ModelBuilder()
    x = m.input("x", ["batch", 2])
    square = m.node("Mul", x, x, name=NAME, outputs=["square"])
    scaled = m.node("Mul", square, m.weight(np.float32([0.1, 0.3]), "scale"), name="scaled")
    return m.finish(m.node("Tanh" if absorb else "Sqrt", scaled, name="last"))


def report(tmp_path, suffix, inputs=X, absorb=False, **options):
    path = tmp_path / f"report{suffix}"
    nnbounds.certify(model(absorb), inputs, format="float16", report=path, **options)
    return path


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


def opened(browser, path):
    page = browser.new_context(offline=True).new_page()
    problems, requests = [], []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert (problems, requests) == ([], [path.as_uri()])
    return page


def column(page, number):
    return page.locator(f"#inputs td:nth-child({number})").all_text_contents()


@pytest.mark.slow
def test_the_page_works_offline_and_names_stay_text(browser, tmp_path):
    page = opened(browser, report(tmp_path, ".html"))
    assert page.locator("h1 .status").text_content() == "refuted"
    assert page.locator("img").count() == 0
    assert page.title() == "nnbounds: model"
    assert page.locator("#path li").all_text_contents() == [f"{SHOWN} Mul", "scaled Mul", "last Sqrt"]
    assert page.locator("svg").first.locator("circle.bad").count() == 3
    assert page.locator("svg text.fault").first.text_content() == f"first fault: {SHOWN}"
    assert (column(page, 1)[0], column(page, 3)[0], column(page, 4)[0]) == ("1", SHOWN, "no bound")
    page.get_by_role("button", name="Input").click()
    assert column(page, 1) == ["2", "1", "0"]
    page.get_by_role("button", name="Input").click()
    assert column(page, 1) == ["0", "1", "2"]


@pytest.mark.slow
def test_a_hundred_thousand_inputs_are_drawn_a_screenful_at_a_time(browser, tmp_path):
    certificate = nnbounds.certify(model(), X[:1])
    many = [
        dataclasses.replace(certificate.inputs[0], index=i, max_error=(i * 7 % 100_000) / 1e9) for i in range(100_000)
    ]
    content = Content(certificate.model, summarise(certificate), Survey(0, ()), "a run", many)
    (tmp_path / "large.html").write_text(html.render(content), "utf-8")
    page = opened(browser, tmp_path / "large.html")
    assert len(column(page, 4)) == 50
    assert column(page, 4)[0] == "9.9999e-5"
    page.get_by_role("button", name="Next").click()
    assert column(page, 4)[0] == "9.9949e-5"


def test_the_node_table_has_bounds_and_no_formulas(tmp_path):
    rows = list(csv.DictReader(report(tmp_path, ".csv", X[2:]).read_text("utf-8").splitlines()))
    assert [row["op_type"] for row in rows] == ["Input", "Mul", "Mul", "Sqrt"]
    assert rows[1]["node"].startswith("'=1+1;'@x")
    true_error = abs(float(np.float16(49) * np.float16(0.3)) - 49 * float(np.float32(0.3)))
    assert true_error <= float(rows[2]["max_error"]) <= 1.01 * true_error
    assert float(rows[1]["largest"]) == 49


def test_markdown_shows_a_name_as_it_is_and_an_absorbed_faults_path(tmp_path):
    rendered = MarkdownIt().enable("table").render(report(tmp_path, ".md", absorb=True).read_text("utf-8"))
    page = ElementTree.fromstring(f"<body>{rendered}</body>")
    assert not page.findall(".//img") and not page.findall(".//a")
    assert "to where it is absorbed" in page.findall("h2")[0].text
    assert [cell.text for cell in page.findall("table")[1].findall(".//td[1]/code")] == [SHOWN, "scaled", "last"]


def test_junit_has_a_case_for_each_input(tmp_path):
    suite = ElementTree.parse(report(tmp_path, ".xml", np.float32([[0, 0], [3, 300], [1, 7]]), atol=1e-9)).find(
        "testsuite"
    )
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("3", "2", "0")
    messages = [case.find("failure").get("message") for case in suite.findall("testcase")[1:]]
    assert messages[0] == f"overflow at {SHOWN}"
    assert "exceeds the tolerance" in messages[1]


def test_a_region_is_charted_by_its_ranges_or_by_its_witness(tmp_path):
    paths = [tmp_path / f"r.{suffix}" for suffix in ("csv", "xml", "html", "md")]
    for top, faulty in ((100, False), (300, True)):
        nnbounds.certify(model(), ranges={"x": (0, top)}, dims={"batch": 1}, format="float16", budget=0.2, report=paths)
        square = next(
            row for row in csv.DictReader(paths[0].read_text("utf-8").splitlines()) if row["op_type"] == "Mul"
        )
        assert square["finite"] == "False" if faulty else float(square["largest"]) == pytest.approx(top**2, 0.01)
        assert ElementTree.parse(paths[1]).find("testsuite").get("failures") == str(int(faulty))
        assert ("first fault:" in paths[2].read_text("utf-8")) == faulty


def test_a_comparison_is_charted_at_the_runtimes_own_tensors(tmp_path):
    square, name = X * X + np.float32([[0], [0], [1]]), model().graph.output[0].name
    given = {"square": square, name: np.sqrt(square * np.float32([0.1, 0.3]))}
    nnbounds.compare(model(), X, given, report=[tmp_path / "r.csv", tmp_path / "r.html", tmp_path / "r.xml"])
    first = next(csv.DictReader((tmp_path / "r.csv").read_text("utf-8").splitlines()))
    assert (first["input"], float(first["max_error"])) == ("2", pytest.approx(1, 0.01))
    assert float(first["relative_error"]) == pytest.approx(1 / X[2, 0] ** 2, 0.01)  # 49 is an outlier beside it
    assert ElementTree.parse(tmp_path / "r.xml").find("testsuite").get("failures") == "1"


def test_layers_label_the_axis():
    modules = ["embeddings", "encoder", "encoder.layer.0.attention", "", "encoder.layer.0.output", "encoder.layer.1"]
    nodes = [NodeFigures(Source("n", "Add", module), "float32", 1e38, 1, True, None, None) for module in modules]
    bands = charts.range_chart(Survey(0, tuple(nodes))).bands
    assert [band.label for band in bands] == ["embeddings", "encoder.layer.0", "encoder.layer.1"]
    assert bands[1].width == pytest.approx(3 * bands[2].width, 0.01)


def test_an_unknown_kind_of_report_is_refused(tmp_path):
    with pytest.raises(nnbounds.UsageError, match=r"\.html"):
        report(tmp_path, ".pdf")


def test_a_certificate_reads_well_in_a_terminal_and_a_notebook():
    certificate = nnbounds.certify(model(), X, format="float16")
    assert str(certificate).startswith("REFUTED  input 1: overflow")
    assert any(cell.text.startswith(SHOWN) for cell in ElementTree.fromstring(certificate._repr_html_()).iter("td"))


def test_formats_go_side_by_side(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "m.onnx")
    np.save("x.npy", X)
    assert main(["certify", "m.onnx", "x.npy", "--format", "fp16,bfloat16,float32", "-o", "c.json"]) == 1
    assert ["Status", "REFUTED", "PROVED", "PROVED"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert nnbounds.Certificate.load("c.bfloat16.json").arithmetic.format.name == "bfloat16"
    assert main(["certify", "m.onnx", "x.npy", "--format", "bf16,fp32", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["formats"]
    assert found["bfloat16"]["max_error"] > 1000 * found["float32"]["max_error"]
