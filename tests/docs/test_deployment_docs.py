"""The first example of docs/guides/deployment.md runs. The tests of masks run its second."""

import json

import epifeed
from support.manual import blocks, record_demo


def test_the_example_holds_an_episode_out_and_saves_a_processor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record_demo()
    exec(blocks("docs/guides/deployment.md", "python")[0], names := {})
    assert sorted(names["loader"].episodes + names["validation"].episodes) == [0, 1, 2, 3]


def test_a_file_of_version_1_that_was_written_by_hand_loads(tmp_path):
    state = {"from": "q", "offsets": [-1, 0], "normalize": "min-max", "stats": {"min": [0, 0], "max": [4, 8]}}
    saved = {
        "format": "epifeed-processor",
        "version": 1,
        "fps": 10,
        "sources": [{"name": "q", "dtype": "float32", "shape": [2]}],
        "groups": {},
        "fields": {"state": state},
        "fixed": [],
    }
    (tmp_path / "processor.json").write_text(json.dumps(saved))
    processor = epifeed.Processor.load(tmp_path / "processor.json")
    assert processor.observe({"q": [1, 6]})["state"].tolist() == [[-0.5, 0.5], [-0.5, 0.5]]
