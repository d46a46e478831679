"""What the manual points to exists: its pages, headings, files and pixi's tasks."""

import re
import subprocess

import pytest
import tomllib

from support.manual import FENCE, PAGES
from support.paths import ROOT

MOST_WORDS = 30_000


def headings(page):
    titles = re.findall(r"^#+ (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", (ROOT / page).read_text()))
    return [target for target in targets if "://" not in target]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_to_files_and_headings(page):
    def resolves(link):
        path, _, heading = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not heading or heading in headings(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= set(links("README.md"))


def test_the_tasks_that_the_manual_names_exist():
    named = set(re.findall(r"pixi run ([\w-]+)", "".join((ROOT / page).read_text() for page in PAGES)))
    manifest = tomllib.loads((ROOT / "pixi.toml").read_text())
    assert "demo" in named
    assert named <= {task for table in [manifest, *manifest["feature"].values()] for task in table.get("tasks", {})}


def test_the_source_files_that_the_manual_names_exist():
    paths = re.findall(r"[` ]((?:core|host|tests)/[\w./]+\w)", "".join((ROOT / page).read_text() for page in PAGES))
    assert "host/src/formats" in paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_pages_that_the_source_names_exist():
    search = ["git", "grep", "--only-matching", "-h", "--extended-regexp", r"docs/[a-z/-]+\.md"]
    named = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert named
    assert named <= set(PAGES)


def test_the_manual_stays_short_enough_to_read():
    assert sum(len((ROOT / page).read_text().split()) for page in PAGES[1:]) < MOST_WORDS


def test_the_chart_shows_the_measured_rates():
    chart = (ROOT / "docs/pictures/ratios.svg").read_text()
    bars = re.findall(r">([\d.]+x)</tspan><tspan[^>]*>([\d,]+) against ([\d,]+)<", chart)
    assert len(bars) == 3
    for ratio, ours, theirs in bars:
        assert f"| {ours} | {theirs} | {ratio} |" in (ROOT / "docs/performance.md").read_text()
