"""One page that needs nothing else. Its table holds the inputs as data, and draws a screenful at a time."""

import base64
import hashlib
from importlib import resources

import jinja2

from nnbounds.report.explained import kind_of, percent
from nnbounds.report.pages import charts
from nnbounds.report.pages.content import Content
from nnbounds.wording import printable


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def render(content: Content) -> str:
    survey, parts = content.survey, content.attribution
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    faults = {name: place for place, name in enumerate(dict.fromkeys(r.first_fault for r in content.inputs))}
    table = [
        [r.index, r.verdict, faults[r.first_fault], r.max_error, r.within_tolerance, r.argmax_stable]
        + ([printable(content.text(r.index))] if content.texts else [])
        for r in content.inputs
    ]
    script = _resource("table.js")
    return environment.from_string(_resource("page.html")).render(
        content=content,
        frame=charts,
        modules=[(name or "(top level)", "", part) for name, part in parts.modules.items()] if parts else [],
        contributors=[(c.name, c.op_type if c.kind == "node" else c.kind, c.error) for c in parts.contributions]
        if parts
        else [],
        departures=[(one.node, kind_of(one), one.share) for one in content.diagnosis.departures or ()],
        percent=percent,
        range_chart=charts.range_chart(survey),
        error_charts=charts.error_charts(survey),
        limits={node.format: node.limit for node in survey.nodes},
        data={"faults": [name and printable(name) for name in faults], "rows": table},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
