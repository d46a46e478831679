"""The examples of docs/guides/hub.md run against a mock of the Hub, and the page names what the code reads."""

import re

import pytest

import epifeed
from support.manual import run_page
from support.paths import ROOT
from support.writers.rlds import episodes, write_rlds

pytest_plugins = ["support.hub"]

PAGE = "docs/guides/hub.md"


@pytest.fixture
def commit(hub, pick, shorter_pick, tmp_path, monkeypatch):
    """That of `lab/pick`, on a Hub that has all of the page's datasets."""
    monkeypatch.chdir(tmp_path)
    write_rlds(tmp_path / "collection", {"train": episodes([5, 1, 7]), "val": episodes([2, 3], first=10)})
    hub.push(tmp_path / "collection", "lab/collection")
    hub.push(shorter_pick, "lab/place", "v3.0")
    for revision in ["v3.0", "try/this", "refs/pr/7"]:
        hub.push(shorter_pick, "lab/pick", revision)
    return hub.push(pick, "lab/pick")


@pytest.mark.usefixtures("commit")
def test_the_example_reads_the_tag():
    assert len(run_page(PAGE)["batch"]["action"]) == 8


def test_a_mixtures_resolved_recipe_names_the_commit(commit):
    mixture = {"fields": {"action": {}}, "datasets": [{"path": "pick"}, {"path": "place@v3.0"}]}
    assert epifeed.Dataset("hf://datasets/lab", mixture).recipe["datasets"][0]["path"].endswith(f"/pick@{commit}")


@pytest.mark.usefixtures("commit")
def test_each_url_of_the_table_opens():
    urls = re.findall(r"^\| `(hf://\S+)` \|", (ROOT / PAGE).read_text(), re.MULTILINE)
    assert [len(epifeed.Dataset(url)) for url in urls] == [34, 8, 8, 8, 5]


def test_the_table_of_variables_has_those_that_the_code_reads():
    code = "".join(file.read_text() for file in (ROOT / "host/src/storage/hub").glob("*.rs"))
    table = "".join(re.findall(r"^\|.*", (ROOT / PAGE).read_text().partition("## Variables")[2], re.MULTILINE))
    assert set(re.findall(r'"([A-Z]+_[A-Z_]+)"', code)) == set(re.findall(r"[A-Z]+_[A-Z_]+", table))
