"""docs/examples/rdt_pretraining.py gives what RDT's producer and consumer do, as NumPy states it here."""

import contextlib
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.transform import Rotation

import epifeed
from support.manual import EXAMPLES
from support.writers.rlds import Tensor, write_rlds
from support.writers.texts import write_tokenizer

KUKA_POSE = "observation/clip_function_input/base_pose_tool_reached"
WIDTHS = {
    "taco_play": {"observation/robot_obs": 15},
    "kuka": {KUKA_POSE: 7, "observation/gripper_closed": 1},
    "droid": {"observation/cartesian_position": 6, "observation/gripper_position": 1, "observation/joint_position": 7},
}
NAMES = list(WIDTHS)
CAMERAS = {
    "taco_play": ["rgb_static", "rgb_gripper", None, None],
    "kuka": ["image", None, None, None],
    "droid": ["exterior_image_1_left", "wrist_image_left", None, "exterior_image_2_left"],
}
LENGTHS = {"taco_play": [66, 70, 33], "kuka": [32, 40, 31, 35, 36, 50], "droid": [100, 12, 2300]}
WEIGHTS = {"taco_play": 60, "kuka": 150, "droid": 9}
RATES = {"taco_play": 15, "kuka": 10, "droid": 12}
MEANS = {name: (np.arange(128) / 64 + number).tolist() for number, name in enumerate(NAMES)}
# What is stored, and what RDT makes of it.
INSTRUCTIONS = {"lift the_red-block ": "Lift the red block.", "Open the 50 drawer.": "Open the   drawer.", "": ""}
BACKGROUND = 127


def recording(name, number, steps):
    """Its instruction changes after the first step, and the odd ones fail."""
    random = np.random.default_rng([NAMES.index(name), number])
    dtype = np.float64 if name == "droid" else np.float32
    columns = {key: random.uniform(-1, 1, (steps, width)).astype(dtype) for key, width in WIDTHS[name].items()}
    for camera in filter(None, CAMERAS[name]):
        # Mid-range levels, since where bicubic overshoot is clamped depends on the order of a resize's passes.
        columns[f"observation/{camera}"] = random.integers(64, 192, (steps, 3, 4, 3), np.uint8)
    instruction = "language_instruction" if name == "droid" else "observation/natural_language_instruction"
    columns[instruction] = [list(INSTRUCTIONS)[number % 3]] + ["go on"] * (steps - 1)
    return {"steps": {**columns, "is_first": np.arange(steps) == 0}, "success": number % 2 == 0}


EPISODES = {name: [recording(name, *entry) for entry in enumerate(LENGTHS[name])] for name in NAMES}


def unified(name, steps):
    """An episode's states as the dataset's script places them, but for kuka's base. Other slots are NaN."""
    states = np.full((len(steps["is_first"]), 128), np.nan)
    if name == "taco_play":
        pose = steps["observation/robot_obs"]
        states[:, :7] = pose[:, 7:14]
        states[:, 10] = pose[:, 6] * 12.3843
    elif name == "kuka":
        pose = steps[KUKA_POSE]
        states[:, 10] = 1 - steps["observation/gripper_closed"][:, 0]
    else:
        pose = steps["observation/cartesian_position"]
        states[:, :7] = steps["observation/joint_position"]
        states[:, 10] = 1 - steps["observation/gripper_position"][:, 0]
    turned = Rotation.from_quat(pose[:, 3:7]) if name == "kuka" else Rotation.from_euler("xyz", pose[:, 3:6])
    matrices = turned.as_matrix()
    states[:, 30:39] = np.hstack([pose[:, :3], matrices[:, :, 0], matrices[:, :, 1]])
    return states


def levels(frame):
    """The consumer's picture before it is normalised. The frames are one row short of a square."""
    square = np.pad(frame, [(0, 1), (0, 0), (0, 0)], constant_values=BACKGROUND)
    return np.asarray(Image.fromarray(square).resize((384, 384), Image.BICUBIC)).transpose(2, 0, 1)


def drawable(name):
    """The length of each episode that the producer can draw."""
    return {number: steps for number, steps in enumerate(LENGTHS[name]) if name != "kuka" or number % 2 == 0}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's names, its `recipe`, and the `tokenizer`. Stays in the folder where its code ran."""
    with contextlib.chdir(tmp_path_factory.mktemp("rdt")):
        root = Path("data/datasets/openx_embod")
        compressed = {f"steps/{key}": Tensor((width,), encoding="zlib") for key, width in WIDTHS["kuka"].items()}
        for name, episodes in EPISODES.items():
            splits = {"train": episodes[:2], "test": episodes[2:]}
            write_rlds(root, splits, name, features=compressed if name == "kuka" else None)
        image_keys = {
            name: {"image_keys": [key or keys[0] for key in keys], "image_mask": [int(bool(key)) for key in keys]}
            for name, keys in CAMERAS.items()
        }
        configs = {
            "dataset_img_keys": image_keys,
            "dataset_stat": {name: {"state_mean": mean} for name, mean in MEANS.items()},
            "dataset_control_freq": RATES,
            "pretrain_sample_weights": WEIGHTS,
        }
        Path("configs").mkdir()
        for file, contents in configs.items():
            Path(f"configs/{file}.json").write_text(json.dumps(contents))
        tokenizer = write_tokenizer("tokenizer.json")
        names = runpy.run_path(str(EXAMPLES / "rdt_pretraining.py"))
        yield {**names, "recipe": names["mixture"](), "tokenizer": tokenizer}


@pytest.fixture(scope="module")
def drawn(example):
    """Many samples of the example's recipe, with tiny pictures."""
    recipe = json.loads(json.dumps(example["recipe"]).replace("[384, 384]", "[4, 4]"))
    (batch,) = epifeed.Loader(example["ROOT"], {**recipe, "epoch_samples": 2000}, batch_size=2000)
    return batch


def test_the_script_prints_the_shapes_of_a_batch(example, capsys):
    example["main"]()
    assert "6, 3, 384, 384" in capsys.readouterr().out


def test_the_numbers_are_the_producers_with_the_consumers_masks(drawn):
    episodes = {name: [unified(name, episode["steps"]) for episode in EPISODES[name]] for name in NAMES}
    for row, step in enumerate(drawn["frame_index"]):
        sample = {key: values[row] for key, values in drawn.items()}
        name = NAMES[sample["dataset_index"]]
        placed = episodes[name][sample["episode_index"]]
        states = np.nan_to_num(placed)
        state = MEANS[name] if sample["states_is_dropped"][0] else states[step]
        assert_allclose(sample["states"][0], state, atol=1e-5)
        assert_allclose(sample["actions"], states[np.minimum(step + np.arange(1, 65), len(states) - 1)], atol=1e-5)
        assert_array_equal(sample["state_elem_mask"], ~np.isnan(placed[0]) & ~sample["state_elem_mask_is_dropped"])
        assert sample["ctrl_freqs"] == (0 if sample["ctrl_freqs_is_dropped"] else RATES[name])
        assert_allclose(sample["state_norm"], np.sqrt(np.mean(states**2, axis=0)), atol=1e-5)


def test_each_condition_is_dropped_one_time_in_ten_on_its_own(drawn):
    names = ["states", "state_elem_mask", "ctrl_freqs", "input_ids"]
    dropped = np.column_stack([drawn[f"{name}_is_dropped"] for name in names])
    later = drawn["frame_index"] > 0
    dropped = np.column_stack([dropped, drawn["cam_high_is_dropped"]])[later]
    assert_allclose(dropped.mean(axis=0), 0.1, atol=0.025)
    assert_allclose(np.corrcoef(dropped.T), np.eye(6), atol=0.1)


def test_each_episode_has_the_share_of_steps_that_the_producer_gives_it(drawn):
    expected = {}
    for index, name in enumerate(NAMES):
        lengths = drawable(name)
        for number, steps in lengths.items():
            if steps >= 32:
                expected[index, number] = WEIGHTS[name] / len(lengths) * min(steps, 2048)
    pairs, counts = np.unique(
        np.column_stack([drawn["dataset_index"], drawn["episode_index"]]), axis=0, return_counts=True
    )
    assert list(map(tuple, pairs.tolist())) == list(expected)
    shares = np.array(list(expected.values())) / sum(expected.values())
    assert_allclose(counts / counts.sum(), shares, atol=0.008)


def test_a_batch_has_the_collators_pictures_and_tokens(example):
    batches = iter(epifeed.Loader(example["ROOT"], example["recipe"], batch_size=6, shuffle=False, output="torch"))
    for _ in range(3):
        samples = next(batches)
        batch = example["for_rdt"](samples)
        assert batch["lang_attn_mask"][:, -1].any()
        for row, index in enumerate(batch["data_indices"]):
            number = int(samples["episode_index"][row])
            step = int(samples["frame_index"][row])
            text = "" if samples["input_ids_is_dropped"][row] else list(INSTRUCTIONS.values())[number % 3]
            ids = batch["input_ids"][row][batch["lang_attn_mask"][row]]
            assert ids.tolist() == example["tokenizer"].encode(text).ids

            steps = EPISODES[NAMES[index]][number]["steps"]
            for position, picture in enumerate(batch["images"][row].numpy()):
                time, camera = divmod(position, 3)
                key = CAMERAS[NAMES[index]][camera]
                shown = step - 1 + time
                is_valid = key and shown >= 0 and not samples[f"{example['CAMERAS'][camera]}_is_dropped"][row, time]
                expected = levels(steps[f"observation/{key}"][shown]) if is_valid else BACKGROUND
                assert np.abs((picture + 1) * 127.5 - expected).max() < (2.001 if is_valid else 0.001)


@pytest.mark.parametrize(("stored", "tidied"), INSTRUCTIONS.items())
def test_instructions_are_tidied_as_the_producer_does(example, stored, tidied):
    assert example["tidied"](stored) == tidied
