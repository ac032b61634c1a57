"""What ships: every package, and the examples in the manual."""

import re
import tomllib
from pathlib import Path

import pytest

import fgdsl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_wheel_lists_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    found = {
        ".".join(path.parent.relative_to(ROOT).parts)
        for path in (ROOT / "fgdsl").rglob("__init__.py")
    }
    listed = set(project["tool"]["setuptools"]["packages"])
    assert listed == found | {"fgdsl.grammars", "fgdsl.models"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/-]+\.md)\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_whole_models_in_the_manual_are_solved():
    texts = [t for p in PAGES for t in re.findall(r"(?s)```fg\n(.*?)```", p.read_text("utf-8"))]
    assert texts
    for text in texts:
        result = fgdsl.compile(fgdsl.parse(text)).run()
        assert result.converged
        assert all(scores["overlap"] > 0.3 for scores in result.scores.values())
