"""Every Python example in the docs runs, and every link between pages leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(example, names)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_fault_is_listed():
    from nmsref.conformance.faults import FAULTS

    listed = re.findall(r"^\| `([\w-]+)` \| (\w+) \| (\d+) \|", (ROOT / "docs" / "faults.md").read_text("utf-8"), re.M)
    assert listed == [(fault.id, fault.weight, str(fault.rule)) for fault in FAULTS.values()]
