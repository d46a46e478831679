"""The recipe of docs/guides/groot.md gives what GR00T's processor does, as NumPy and Pillow state it here."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import epifeed
from support.manual import blocks
from support.writers.lerobot import STATE, picture_column, save, write_lerobot

PAGE = "docs/guides/groot.md"
VIEW = "observation.images.ego_view"
GROUPS = {"left_arm": (0, 7), "left_hand": (7, 13), "right_arm": (22, 29), "right_hand": (29, 35), "waist": (41, 44)}
JOINTS = np.r_[0:7, 22:29, 7:13, 29:35]
STILL_JOINT = 8
# The second is too short for a chunk.
LENGTHS = {0: 60, 1: 15, 2: 45}
STEPS = sum(LENGTHS.values())
RANDOM = np.random.default_rng(0)
COLUMNS = {key: RANDOM.standard_t(3, (STEPS, 44)) * (np.arange(44) != STILL_JOINT) for key in ["action", STATE]}
PICTURES = RANDOM.integers(0, 256, (STEPS, 8, 8, 3), np.uint8).repeat(32, axis=1).repeat(32, axis=2)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The dataset, and the page's names after its first Python. Stays in the folder where that ran."""
    with contextlib.chdir(tmp_path_factory.mktemp("groot")):
        feature = {"dtype": "image", "shape": [256, 256, 3], "names": ["height", "width", "channel"]}
        columns = COLUMNS | {VIEW: picture_column(PICTURES)}
        data = write_lerobot(Path("robot_sim.PickNPlace"), "v2.0", LENGTHS, {}, columns, {VIEW: feature})
        slices = {name: {"start": start, "end": end} for name, (start, end) in GROUPS.items()}
        save(data.root / "meta/modality.json", {"state": slices, "action": slices})
        with data.editing_tasks() as tasks:
            tasks[0]["task"] = "Pick up the cube, please!"
        Path("groot.toml").write_text(blocks(PAGE, "toml")[0])

        names = {}
        exec(compile(blocks(PAGE, "python")[0], PAGE, "exec"), names)
        rows, padded = data.window(np.arange(16))
        yield SimpleNamespace(chunk_rows=rows[~padded.any(1)], **names)


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def scaled(values, low, high):
    moves = ~np.isclose(high, low)
    return moves * np.clip(2 * (values - low) / np.where(moves, high - low, 1) - 1, -1, 1)


def by_quantiles(values, rows):
    return scaled(values[rows], *np.quantile(values, [0.01, 0.99], axis=0))


def relative_actions(rows):
    moves = (COLUMNS["action"][rows] - COLUMNS[STATE][rows[:, :1]])[..., JOINTS]
    return scaled(moves, moves.min(0), moves.max(0))


def padded(values, steps):
    return np.pad(values, [(0, 0), (0, steps - values.shape[1]), (0, 132 - values.shape[2])]).astype(np.float32)


def assert_actions(got, expected):
    assert_allclose(got["action"], padded(expected, 40), atol=1e-6, strict=True)
    assert_array_equal(got["action_mask"], padded(np.ones_like(expected), 40), strict=True)


def test_an_evaluation_is_groots_outside_training(page):
    got = joined(page.loader.evaluation())
    anchors = page.chunk_rows[:, :1]
    assert_allclose(got["state"], padded(by_quantiles(COLUMNS[STATE][:, JOINTS], anchors), 1), atol=1e-6, strict=True)
    assert_actions(got, relative_actions(page.chunk_rows))
    assert got["text"][0] == "pick up the cube please"

    middles = [Image.fromarray(picture[13:243, 13:243]) for picture in PICTURES[anchors[:, 0]]]
    expected = np.array([middle.resize((256, 256), Image.BILINEAR) for middle in middles], int)
    assert_allclose(got["images"], expected.transpose(0, 3, 1, 2)[:, None], atol=1)


def test_training_zeroes_a_fifth_of_the_states(page):
    states = np.concatenate([joined(page.loader)["state"] for _ in range(4)])
    assert 0.13 < np.mean(~states.any(axis=(1, 2))) < 0.27


def test_an_absolute_group_follows_the_relative_ones(page):
    def with_waist(batch):
        exec(blocks(PAGE, "python")[1], {"batch": batch})
        return page.for_groot(batch)

    Path("waist.toml").write_text("\n".join(blocks(PAGE, "toml")))
    got = joined(epifeed.Loader("robot_sim.PickNPlace", "waist.toml", shuffle=False, transform=with_waist))
    waist = by_quantiles(COLUMNS["action"][:, 41:], page.chunk_rows)
    assert_actions(got, np.concatenate([relative_actions(page.chunk_rows), waist], axis=-1))
