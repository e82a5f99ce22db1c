"""The result of a check as JUnit XML."""

from __future__ import annotations

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nmsref.io.text import printable
from nmsref.report.check import Document

_ELEMENTS = {"wrong": "failure", "error": "error", "inconclusive": "error", "unsupported": "skipped"}


def render(result: Document, strict: bool = False) -> str:
    suite = Element("testsuite", name=printable(f"nmsref check {result['target']}"))
    known = result.get("known_failures")
    surprises = {
        name: f"known failures: {kind}" for kind in ("passing", "stale") for name in (known or {}).get(kind, ())
    }
    cases = [
        *result["cases"],
        *({"id": name, "verdict": "unsupported", "why": "", "faults": []} for name in (known or {}).get("stale", ())),
        *(
            {"id": f"unread/{number}", "verdict": "inconclusive", "why": problem, "faults": []}
            for number, problem in enumerate(result["unread"], 1)
        ),
    ]
    counts: Counter[str] = Counter()
    for case in cases:
        group, _, name = printable(case["id"]).partition("/")
        test = SubElement(suite, "testcase", classname=group, name=name)
        kind = "failure" if strict and case["verdict"] == "valid" else _ELEMENTS.get(case["verdict"])
        message = ": ".join(filter(None, [", ".join(case["faults"]), case["why"]]))
        if case["id"] in surprises:
            kind, message = "failure", surprises[case["id"]]
        elif (
            known is not None
            and kind in ("failure", "error")
            and case["verdict"] != "inconclusive"
            and case["id"] not in known["new"]
        ):
            kind, message = "skipped", f"known failure: {message}"
        if kind:
            SubElement(test, kind, message=printable(message))
            counts[kind] += 1
    totals = {
        "tests": len(cases),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    suite.attrib.update({name: str(count) for name, count in totals.items()})
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
