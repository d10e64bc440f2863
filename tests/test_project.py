"""The layout, the examples and the README."""

import configparser
import re
import runpy
from pathlib import Path

import gymnasium
import pytest

from nf_uncertainty.study import paper_tables
from nf_uncertainty.study.paper import Suite

ROOT = Path(__file__).parents[1]
MAPPED = "callbacks", "configs", "datamodules"


def sources():
    """Each source file, by the parts of its installed name."""
    for folder in "nf_uncertainty", *MAPPED:
        for path in (ROOT / folder).rglob("*.py"):
            if path.resolve() == path:
                parts = path.relative_to(ROOT).parts
                yield path, parts[1:] if folder == "nf_uncertainty" else parts


def test_the_package_list_matches_the_tree():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    found = {".".join(["nf_uncertainty", *parts[:-1]]) for _, parts in sources()}
    assert set(setup["options"]["packages"].split()) == found


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_examples_run(path, capsys, monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Pendulum-v1"), "max_episode_steps", 30)
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\b(nan|inf)\b", printed)


def test_the_docs_show_the_committed_study():
    publish = runpy.run_path(str(ROOT / "benchmarks/publish.py"))
    for page in publish["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert publish["PLACE"].search(text)
        assert publish["filled"](text) == text
    report = ROOT / "benchmarks/results/paper_report/tables.md"
    assert report.read_text(encoding="utf-8") == paper_tables.page(
        Suite(), publish["RESULTS"].rows()
    )


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
