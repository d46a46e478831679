"""The examples of docs/guides/openpi.md give what openpi's transforms do, as NumPy and Pillow state it here."""

import contextlib
import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from support.manual import blocks, run_commands
from support.writers.lerobot import STATE, TASKS, picture_column, write_lerobot

PAGE = "docs/guides/openpi.md"
CAMERAS = {"base_0_rgb": "observation.images.cam_high", "left_wrist_0_rgb": "observation.images.cam_left_wrist"}
LENGTHS = {0: 60, 1: 9, 2: 21}
STEPS = sum(LENGTHS.values())
RANDOM = np.random.default_rng(0)
PICTURES = {key: RANDOM.integers(0, 256, (STEPS, 30, 50, 3), np.uint8) for key in CAMERAS.values()}
COLUMNS = {key: RANDOM.normal(size=(STEPS, 14)).cumsum(axis=0).astype(np.float32) for key in ["action", STATE]}


class Tokenizer:
    """Stands in for openpi's, whose model is a download."""

    def __init__(self, length):
        self.length = length

    def tokenize(self, text):
        ids = [2, *text.encode(), 108]
        return np.pad(ids, (0, self.length - len(ids))), np.arange(self.length) < len(ids)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The dataset, and the page's names after its Python. Stays in the folder where that ran."""
    with contextlib.chdir(tmp_path_factory.mktemp("openpi")), pytest.MonkeyPatch.context() as patch:
        feature = {"dtype": "image", "shape": [30, 50, 3], "names": ["height", "width", "channel"]}
        columns = COLUMNS | {key: picture_column(pictures) for key, pictures in PICTURES.items()}
        data = write_lerobot(Path("data/lab/aloha"), "v2.1", LENGTHS, {}, columns, dict.fromkeys(PICTURES, feature))
        Path("pi0.toml").write_text(*blocks(PAGE, "toml"))
        patch.setenv("HF_LEROBOT_HOME", "data")
        patch.setitem(sys.modules, "openpi.models.tokenizer", SimpleNamespace(PaligemmaTokenizer=Tokenizer))

        names = {"tyro": SimpleNamespace(cli=lambda main: main())}
        names["main"] = lambda: names.update(in_script=names["lerobot_dataset"].LeRobotDataset("lab/aloha")[0])
        for text in blocks(PAGE, "python"):
            exec(compile(text, PAGE, "exec"), names)
        yield SimpleNamespace(data=data, **names)


@pytest.fixture(scope="module")
def batch(page):
    """The second batch in stored order, which spans an episode's end, and its rows."""
    return list(page.loader.evaluation())[1], np.arange(32, 64)


def delta_actions(data):
    is_joint = ~np.isin(np.arange(14), [6, 13])
    rows, _ = data.window(np.arange(50))
    return COLUMNS["action"][rows].astype(float) - (is_joint * COLUMNS[STATE])[:, None]


def test_the_statistics_script_gets_blank_pictures(page):
    assert page.in_script[CAMERAS["base_0_rgb"]].shape == (3, 1, 1)
    item = page.lerobot_dataset.LeRobotDataset("lab/aloha")[0]
    assert_array_equal(item[CAMERAS["base_0_rgb"]], PICTURES[CAMERAS["base_0_rgb"]][0].transpose(2, 0, 1))


def test_state_and_actions_are_normalised_and_padded(page, batch):
    batch, rows = batch
    for name, values in {"state": COLUMNS[STATE].astype(float), "actions": delta_actions(page.data)}.items():
        pooled = values.reshape(-1, 14)
        assert_allclose(batch[name][..., :14], (values[rows] - pooled.mean(0)) / (pooled.std(0) + 1e-6), atol=1e-5)
        assert not batch[name][..., 14:].any()


def test_pictures_lie_between_black_margins_and_the_missing_camera_is_masked(batch):
    batch, rows = batch
    for name, key in CAMERAS.items():
        resized = [Image.fromarray(picture).resize((224, 134), Image.BILINEAR) for picture in PICTURES[key][rows]]
        assert_allclose(batch["image"][name], np.pad(resized, [(0, 0), (45, 45), (0, 0), (0, 0)]).astype(int), atol=1)
    assert not batch["image"]["right_wrist_0_rgb"].any()
    masks = {name: set(mask.tolist()) for name, mask in batch["image_mask"].items()}
    assert masks == {"base_0_rgb": {True}, "left_wrist_0_rgb": {True}, "right_wrist_0_rgb": {False}}


def test_prompts_are_the_tokenisers(page, batch):
    batch, rows = batch
    expected = [Tokenizer(48).tokenize(TASKS[index]) for index in page.data.columns["task_index"][rows]]
    assert_array_equal(batch["tokenized_prompt"], [ids for ids, _ in expected])
    assert_array_equal(batch["tokenized_prompt_mask"], [is_real for _, is_real in expected], strict=True)


def test_the_commands_write_the_statistics_that_the_loader_uses(page):
    (commands,) = blocks(PAGE, "sh")
    subprocess.run(shlex.split(commands.splitlines()[0]), check=True)
    run_commands(commands)
    written = json.loads(Path("assets/pi0_lab/lab/aloha/norm_stats.json").read_text())["norm_stats"]
    for name in ["state", "actions"]:
        used = page.loader.recipe["fields"][name]["stats"]
        assert written[name] == {key: used[key] for key in ["mean", "std", "q01", "q99"]}
