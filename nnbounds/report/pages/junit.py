"""JUnit XML: a test case for each input. A refuted input is a failure, and an undecided one an error."""

from xml.etree import ElementTree

from nnbounds.certificate.claims import InputResult, Status
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.status import outcome
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.report.summary import Summary
from nnbounds.wording import printable


def _problem(result: InputResult, certificate: Certificate) -> tuple[str, str] | None:
    status, reason = outcome(certificate.claims, result)
    if status != "refuted":
        return None if status == "proved" else ("error", f"unknown: {reason}")
    if result.first_fault is not None and not result.absorbed:
        return "failure", f"{result.verdict} at {result.first_fault}"
    if result.within_tolerance is False:
        return "failure", f"the error, at most {result.max_error}, exceeds the tolerance"
    return "failure", str(reason)


def render(certificate: Certificate) -> str:
    name = printable(certificate.model.title)
    suite = ElementTree.Element("testsuite", name=f"nnbounds {name}")
    ElementTree.SubElement(
        ElementTree.SubElement(suite, "properties"), "property", name="profile", value=printable(certificate.profile)
    )
    scope = " (faults only)" if certificate.faults_only else ""
    for result in certificate.inputs:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=f"input {result.index}{scope}")
        if problem := _problem(result, certificate):
            ElementTree.SubElement(case, problem[0], message=printable(problem[1]))
    for index in range(len(certificate.inputs), certificate.input_set.count):
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=f"input {index}{scope}")
        ElementTree.SubElement(case, "skipped", message="an earlier input was refuted")
    if certificate.not_run:
        suite.set("skipped", str(certificate.not_run))
    return _document(suite)


def render_whole(model: ModelSubject, subject: str, status: Status, summary: Summary) -> str:
    """One test case for a result that is not told by input."""
    name = printable(model.title)
    suite = ElementTree.Element("testsuite", name=f"nnbounds {name}")
    case = ElementTree.SubElement(suite, "testcase", classname=name, name=subject)
    if status != "proved":
        ElementTree.SubElement(case, "failure" if status == "refuted" else "error", message=printable(summary.headline))
    return _document(suite)


def _document(suite: ElementTree.Element) -> str:
    root = ElementTree.Element("testsuites")
    root.append(suite)
    suite.set("tests", str(len(suite.findall("testcase"))))
    for tag in ("failure", "error"):
        suite.set(f"{tag}s", str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"
