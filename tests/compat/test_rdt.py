"""RDT's dataset and collator, and its statistics, against values worked out from the arrays that were stored."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import epifeed
from epifeed.compat.rdt import DataCollatorForVLAConsumerDataset, VLAConsumerDataset
from support.manual import EXAMPLES
from support.processes import command
from support.rdt import dataset
from support.samples import fingerprint
from support.writers.hdf5s import write_h5
from support.writers.rdt import CAMERAS, EPISODES, MEAN, episode, write_project
from support.writers.texts import INSTRUCTIONS
from support.writers.zarrs import pattern

SLOTS = [*range(50, 56), 60, *range(6), 10]
BACKGROUND = np.full((3, 16, 16), 127 / 127.5 - 1)


def placed(rows, grippers=(4.7908, 4.7888)):
    unified = np.zeros((len(rows), 128))
    unified[:, SLOTS] = rows
    unified[:, [60, 10]] /= grippers
    return unified


def assert_shows(got, frame, processor):
    square = Image.new("RGB", (20, 20), (127, 127, 127))
    square.paste(Image.fromarray(frame), (0, 4))
    expected = processor.preprocess(square, return_tensors="np")["pixel_values"][0]
    assert np.abs(np.asarray(got) - expected).mean() < 0.45 / 127.5


class Reader:
    """A lab's own, with three frames a camera. The right wrist is absent, and the left one's past is not valid."""

    def __init__(self, **changes):
        frames = pattern((3, 12, 20, 3), np.uint8)
        figures = pattern((3, 128))
        self.item = {
            "meta": {"dataset_name": "other", "instruction": "open the lid"},
            "state": pattern((1, 128), salt=1),
            "actions": pattern((8, 128), salt=2),
            "state_indicator": np.ones(128, np.float32),
            **dict(zip(["state_std", "state_mean", "state_norm"], np.abs(figures), strict=True)),
            **dict(zip(CAMERAS, [frames, np.zeros((3, 0, 0, 0)), frames[::-1]], strict=True)),
            **{f"{name}_mask": np.array([True, name != "cam_left_wrist", True]) for name in CAMERAS},
            **changes,
        }

    def __len__(self):
        return 5

    def get_item(self):
        return self.item


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path)


def test_the_collator_takes_the_items_own_memory_only_once_and_in_their_order():
    data = dataset(image_aug=True)
    collate = DataCollatorForVLAConsumerDataset(data.tokenizer)

    def shares_memory(items):
        want = torch.stack([torch.stack(item["images"]) for item in items])
        images = collate(items)["images"]
        assert torch.equal(images, want)
        return images.data_ptr() == items[0]["images"][0].data_ptr()

    items = data.__getitems__([0, 1, 2])
    assert [shares_memory(items), shares_memory(items)] == [True, False]
    assert not shares_memory(data.__getitems__([0, 1, 2])[:2])
    first, second, third = data.__getitems__([0, 1, 2])
    assert not shares_memory([first, third, second])
    items = data.__getitems__([0, 1, 2])
    items[1]["images"][2] = items[1]["images"][2].flip(-1)
    assert not shares_memory(items)


def test_an_item_is_a_usable_step_of_an_episode():
    data = dataset(auto_adjust_image_brightness=True)
    seen = set()
    stored = [episode(0), episode(1)]
    assert (len(data), len(list(data))) == (3, 3)
    for item in data.__getitems__([0] * 400):
        number, step = divmod(int(item["states"][0, 50]), 1000)
        arrays = stored[number]
        (steps, first) = EPISODES[number]
        states = placed(arrays["observations/qpos"])
        rows = np.minimum(step + np.arange(64), steps - 1)
        assert (item["dataset_name"], item["data_idx"], item["ctrl_freq"]) == ("agilex", 1, 25)
        assert_array_equal(item["states"].numpy(), states[[step]], strict=True)
        assert_array_equal(item["actions"], placed(arrays["action"][rows], (11.8997, 13.9231)))
        assert_allclose(item["state_norm"], np.sqrt((states**2).mean(0)), rtol=1e-12)
        assert_array_equal(item["state_elem_mask"], np.isin(range(128), SLOTS))
        for at, picture in enumerate(item["images"]):
            shown = step - 1 + at // 3
            camera = at % 3
            frame = arrays[f"observations/images/{CAMERAS[camera]}"][shown, ..., ::-1] * (1, 1, 1.75)[camera]
            if shown < first:
                assert_allclose(picture, BACKGROUND, atol=1e-6)
            else:
                assert_shows(picture, frame.astype(np.uint8), data.image_processor)
        seen |= {tuple(item["input_ids"].tolist()), step == first}
    texts = ["lift", "open", "lift the lid", "go"]
    assert seen == {True, False, *map(tuple, data.tokenizer(texts).input_ids)}


@pytest.mark.parametrize("reader", [None, Reader()], ids=["files", "reader"])
def test_masking_spares_the_actions_and_a_camera_with_its_own_chance(reader):
    item = dataset(cond_mask_prob=1, cam_ext_mask_prob=0, state_noise_snr=0, hdf5_dataset=reader)[0]
    assert (item["ctrl_freq"], item["input_ids"].tolist(), item["state_elem_mask"].any()) == (0, [1], False)
    assert_array_equal(item["states"], MEAN[None])
    assert item["actions"].any()
    is_blank = [np.allclose(picture, BACKGROUND, atol=1e-6) for picture in item["images"]]
    assert is_blank[3:] == [False, True, True]


def test_items_are_fresh_until_an_epoch_is_set_and_survive_pickling():
    data = dataset(image_aug=True, state_noise_snr=20, cond_mask_prob=0.1)
    assert fingerprint(data[0]) != fingerprint(data[0])
    data.set_epoch(3)
    assert fingerprint(data[0]) == fingerprint(pickle.loads(pickle.dumps(data))[0]) != fingerprint(data[1])


def test_a_labs_own_reader_gives_its_newest_frames_and_is_left_unchanged():
    reader = Reader()
    data = dataset(hdf5_dataset=reader, state_noise_snr=20)
    item = data[4]
    stored = Reader().item
    assert (len(data), item["dataset_name"], item["data_idx"], item["ctrl_freq"]) == (5, "other", 0, 5)
    assert item["input_ids"].tolist() == data.tokenizer("open the lid").input_ids
    assert_array_equal(item["actions"].numpy(), stored["actions"], strict=True)
    assert item["states"].dtype == torch.float32
    assert np.std((item["states"].numpy() - stored["state"]) / stored["state_std"]) == pytest.approx(0.1, rel=0.2)
    for at, step in {0: 1, 3: 2, 5: 0}.items():
        assert_shows(item["images"][at], stored["cam_high"][step], data.image_processor)
    assert_allclose([item["images"][at].numpy() for at in [1, 2, 4]], [BACKGROUND] * 3, atol=1e-6)
    for key in ["states", "actions", "state_elem_mask", "state_norm"]:
        item[key].zero_()
    assert fingerprint({**reader.item, "meta": 0}) == fingerprint({**stored, "meta": 0})


def test_the_collator_pads_ids_on_the_right():
    data = dataset()
    items = [data[0], dataset(cond_mask_prob=1)[1]]
    batch = DataCollatorForVLAConsumerDataset(data.tokenizer)(items)
    ids = items[0]["input_ids"].tolist()
    assert batch["input_ids"].tolist() == [ids, [1] + [0] * (len(ids) - 1)]
    assert batch["lang_attn_mask"].sum(1).tolist() == [len(ids), 1]
    assert (batch["data_indices"], batch["ctrl_freqs"].tolist()) == ([1, 1], [25, 0])
    assert_array_equal(batch["images"], [np.stack(item["images"]) for item in items], strict=True)


def test_embeddings_keep_their_dtype_until_a_batch_mixes_them():
    Path("data").mkdir()
    empty = torch.ones(1, 4, dtype=torch.bfloat16)
    own = torch.from_numpy(pattern((2, 3, 4)))
    torch.save(empty, "data/empty_lang_embed.pt")
    torch.save({"embeddings": own}, "a.pt")
    reader = Reader(meta={"dataset_name": "other", "instruction": "a.pt."})
    items = [
        dataset(hdf5_dataset=reader, tokenizer=None, use_precomp_lang_embed=True, cond_mask_prob=p)[0] for p in [1, 0]
    ]
    assert [item["lang_embed"].dtype for item in items] == [torch.bfloat16, torch.float32]
    batch = DataCollatorForVLAConsumerDataset(None)(items)
    assert batch["lang_embeds"].tolist() == [[[1] * 4, [0] * 4, [0] * 4], own[0].tolist()]
    assert batch["lang_attn_mask"].tolist() == [[True, False, False], [True] * 3]


def test_a_camera_that_an_episode_lacks_is_background_with_a_warning():
    write_h5(Path("aloha/episode_1.hdf5"), {name: rows for name, rows in episode(1).items() if "right" not in name})
    with pytest.warns(epifeed.DataWarning, match="cam_right_wrist"):
        items = dataset().__getitems__([0] * 60)
    found = {
        (int(item["states"][0, 50]) // 1000, np.allclose(item["images"][4], BACKGROUND, atol=1e-6)) for item in items
    }
    assert found == {(0, False), (1, True)}


def test_a_data_loader_honours_an_override_of_getitem():
    class Tagged(VLAConsumerDataset):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "data_idx": 10 + index}

    data = dataset(cls=Tagged)
    (batch,) = torch.utils.data.DataLoader(data, 3, collate_fn=DataCollatorForVLAConsumerDataset(data.tokenizer))
    assert batch["data_indices"] == [10, 11, 12]


@pytest.mark.parametrize("method", ["_safe_load", "_load_data_from_chunk", "pairwise"])
def test_an_override_that_would_never_be_called_is_refused(method):
    with pytest.raises(ValueError, match=method):
        dataset(cls=type("Custom", (VLAConsumerDataset,), {method: print}))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"num_cameras": 4}, "num_cameras"),
        ({"img_history_size": 0}, "img_history_size"),
        ({"cond_mask_prob": 1.1}, "cond_mask_prob"),
        ({"tokenizer": None}, "tokenizer"),
        ({"task_name": "unheard"}, r"dataset_stat\.json.*unheard"),
        ({"hdf5_dir": "configs"}, "hdf5_dir"),
        ({"image_size": 0}, "image_size"),
        ({"processor": {"resample": 1}}, "resample"),
        ({"config": {"tokenizer_max_length": 1}}, "tokenizer_max_length"),
        ({"use_hdf5": False, "config": {"buf_num_chunks": 1, "buf_chunk_size": 1, "buf_timeout": 0}}, "buf_path"),
        ({"hdf5_dataset": Reader(), "img_history_size": 4}, "img_history_size.*3 frames"),
        ({"hdf5_dataset": Reader(meta={})}, r"Reader\.get_item.*instruction"),
        ({"hdf5_dataset": Reader(cam_high=np.ones((3, 4, 4, 3)))}, "camera 0.*uint8"),
        ({"hdf5_dataset": Reader(state=np.ones((1, 14)))}, r"Reader\.get_item.*\(1, 14\).*128"),
        ({"hdf5_dataset": Reader(state=np.ones(128))}, r"Reader\.get_item.*\(128,\)"),
    ],
)
def test_a_bad_setting_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        dataset(**arguments)[0]


@pytest.mark.parametrize("name", ["configs/dataset_stat.json", f"aloha/{INSTRUCTIONS}", "aloha/episode_1.hdf5"])
def test_a_damaged_file_is_named(name):
    Path(name).write_text("{")
    with pytest.raises(ValueError, match=re.escape(name)):
        dataset()


def test_an_extension_may_be_in_upper_case():
    Path("aloha/episode_1.hdf5").rename("aloha/episode_1.HDF5")
    assert len(dataset()) == len(EPISODES)


@pytest.mark.parametrize("folder", ["configs", "~/configs"])
def test_stats_writes_rdts_entry_and_keeps_the_others(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("aloha.toml").write_text((EXAMPLES / "aloha.toml").read_text())
    printed = command(
        "stats", "aloha", "--recipe", "aloha.toml", "--rdt", "agilex", f"--out={folder}/dataset_stat.json"
    )
    saved = json.loads(Path("configs/dataset_stat.json").read_text())
    assert saved == json.loads(printed.stdout)
    assert (saved["other"], saved["agilex"]["dataset_name"]) == ({"state_mean": MEAN.tolist()}, "agilex")
    rows = np.concatenate([placed(episode(number)["observations/qpos"][EPISODES[number][1] :]) for number in [0, 1]])
    std = np.sqrt(((rows**2).sum(0) - rows.sum(0) ** 2 / len(rows)) / np.maximum(1, (rows != 0).sum(0)))
    assert std[60] > 1.1 * rows[:, 60].std()
    for key, expected in {"mean": rows.mean(0), "std": std, "min": rows.min(0), "max": rows.max(0)}.items():
        assert_allclose(saved["agilex"][f"state_{key}"], expected, rtol=1e-9, err_msg=key)


def test_stats_names_the_field_that_it_misses():
    Path("a.toml").write_text("[fields.action]")
    assert "--field" in command("stats", "aloha", "--recipe", "a.toml", "--rdt", "x", status=2).stderr
    printed = command("stats", "aloha", "--recipe", "a.toml", "--rdt", "x", "--field", "action").stdout
    assert len(json.loads(printed)["x"]["state_mean"]) == 14


def test_instructions_are_needed_only_where_an_episode_is_used():
    write_h5(Path("aloha/aborted/episode_3.hdf5"), episode(2))
    write_h5(Path("aloha/aborted/episode_4.hdf5"), episode(2))
    assert all(len(item["input_ids"]) > 1 for item in dataset().__getitems__([0] * 20))
    write_h5(Path("aloha/later/episode_5.hdf5"), episode(1))
    with pytest.raises(ValueError, match=f"aloha/later: {INSTRUCTIONS}"):
        dataset()


def test_without_any_instructions_the_folder_of_a_used_episode_is_named():
    write_h5(Path("aloha/aborted/episode_3.hdf5"), episode(2))
    Path("aloha", INSTRUCTIONS).unlink()
    with pytest.raises(ValueError, match=f"aloha: {INSTRUCTIONS}"):
        dataset()
