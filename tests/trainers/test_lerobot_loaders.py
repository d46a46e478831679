"""The loaders that the train command builds, beside those that `lerobot-train` builds, and what it refuses."""

import contextlib
import json
import shutil
import sys
from types import SimpleNamespace
from unittest import mock

import draccus
import lerobot
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import factory, language
from lerobot.scripts import lerobot_train as trainer

import epifeed
from epifeed.compat.lerobot import train
from epifeed.compat.lerobot._seam import attach
from support.hub import URL
from support.lerobot_runs import QUIET, REPO, STEPS, TINY_ACT, assert_same_values
from support.writers.lerobot import FRONT, WRIST, save, write_lerobot

pytest_plugins = ["support.hub", "support.lerobot_runs"]

DIFFUSION = ["--policy.type=diffusion", "--policy.horizon=8", "--policy.n_action_steps=4", *QUIET]
AUGMENTED = [*TINY_ACT, "--dataset.image_transforms.enable=true"]


@contextlib.contextmanager
def restoring_lerobot():
    with mock.patch.dict(vars(trainer)), mock.patch.dict(vars(factory)):
        yield


def loaders(root, *flags, ours=True, rank=0, ranks=1):
    arguments = [f"--dataset.repo_id={REPO}", f"--dataset.root={root}", "--num_workers=0", "--batch_size=5", *flags]
    cfg = draccus.parse(TrainPipelineConfig, args=arguments)
    place = SimpleNamespace(dp_rank=rank, dp_world_size=ranks, device_type="cpu")
    with restoring_lerobot():
        if ours:
            attach({})
        return trainer.make_dataloaders(cfg, *trainer.make_train_eval_datasets(cfg), 0, place)


def by_index(loader):
    """An epoch's samples as one batch, in the stored order."""
    samples = [
        {key: values[row] for key, values in batch.items()} for batch in loader for row in range(len(batch["index"]))
    ]
    return torch.utils.data.default_collate(sorted(samples, key=lambda sample: sample["index"]))


def transforms(**named):
    return f"--dataset.image_transforms.tfs={json.dumps(named)}"


@pytest.mark.parametrize(
    "flags",
    [
        TINY_ACT,
        [*DIFFUSION, "--policy.drop_n_last_frames=6"],
        [*TINY_ACT, "--dataset.episodes=[3, 0, 1]", "--dataset.exclude_episodes=[1]"],
        [*DIFFUSION, "--policy.drop_n_last_frames=3", "--dataset.eval_split=0.5", "--max_eval_samples=4"],
    ],
    ids=["act", "diffusion", "subset", "evaluation"],
)
def test_an_epoch_has_the_samples_of_lerobots(recorded, flags):
    got, got_held_out = loaders(recorded, *flags)
    want, held_out = loaders(recorded, *flags, ours=False)
    assert isinstance(got, epifeed.Loader)
    assert len(got) == len(want)
    assert_same_values(by_index(got), by_index(want))
    for batch, expected in zip(got_held_out or [], held_out or [], strict=True):
        assert_same_values(batch, expected)


@pytest.mark.parametrize("speaks", [True, False])
def test_language_columns_are_lists_of_messages(recorded, tmp_path, speaks):
    """As LeRobot's annotation pipeline does, this leaves their types to pyarrow."""
    root = shutil.copytree(recorded, tmp_path / "annotated")
    info = json.loads((root / "meta/info.json").read_text())
    save(root / "meta/info.json", info | {"features": info["features"] | language.language_feature_info()})
    plan = {
        "role": "assistant",
        "content": "Reach",
        "style": "subtask",
        "timestamp": 0.1,
        "camera": None,
        "tool_calls": None,
    }
    call = {"type": "function", "function": {"name": "say", "arguments": {"text": "Hello"}}}
    speech = {"role": "assistant", "content": None, "style": None, "camera": None, "tool_calls": [call]}
    columns = {
        language.LANGUAGE_PERSISTENT: [[plan]] * STEPS,
        language.LANGUAGE_EVENTS: [[speech] if speaks else []] + [[]] * (STEPS - 1),
    }
    (file,) = root.glob("data/*/*.parquet")
    table = pq.read_table(file).replace_schema_metadata()
    for name, rows in columns.items():
        table = table.append_column(name, pa.array(rows))
    pq.write_table(table, file)

    def messages(loader):
        return {
            (name, row): value
            for batch in loader
            for name in columns
            for row, value in zip(batch["index"].tolist(), batch[name], strict=True)
        }

    got, want = (messages(loaders(root, *TINY_ACT, ours=side)[0]) for side in (True, False))
    assert got == want


def test_episodes_are_held_out_by_their_stored_numbers(tmp_path):
    write_lerobot(tmp_path, "v2.1", lengths={1: 4, 4: 3, 7: 2, 10: 5})
    parts = loaders(tmp_path, *TINY_ACT, "--dataset.eval_split=0.25")
    assert [set(by_index(part)["episode_index"].tolist()) for part in parts] == [{1, 4, 7}, {10}]


def test_the_seed_and_the_epoch_choose_the_order(recorded):
    def order(loader):
        return [index for batch in loader for index in batch["index"].tolist()]

    first, again, other = (loaders(recorded, *TINY_ACT, f"--seed={seed}")[0] for seed in (1, 1, 2))
    assert order(first) == order(again) != order(other)
    assert order(first) != order(loaders(recorded, *TINY_ACT, "--seed=1")[0])


@pytest.mark.parametrize(
    ("flags", "is_native"),
    [
        ([], True),
        ([transforms(shift={"type": "RandomAffine", "kwargs": {"degrees": [0, 0], "translate": [0.4, 0]}})], True),
        (["--dataset.image_transforms.random_order=true"], False),
        ([transforms(light={"type": "ColorJitter", "kwargs": {"brightness": 0.5}})], False),
    ],
    ids=["default", "sideways", "random order", "one number"],
)
def test_augmentation_changes_pictures_as_much_as_lerobots_does(recorded, flags, is_native):
    plain = by_index(loaders(recorded, *TINY_ACT)[0])

    def change(loader):
        epochs = [by_index(loader) for _ in range(8)]
        assert not torch.equal(epochs[0][FRONT], epochs[1][FRONT])
        return [
            float(torch.stack([(epoch[key].float() - plain[key]).abs().mean() for epoch in epochs]).mean())
            for key in (FRONT, WRIST)
        ]

    torch.manual_seed(0)
    ours, theirs = (loaders(recorded, *AUGMENTED, *flags, ours=side)[0] for side in (True, False))
    assert ("augment" in ours.recipe["fields"][FRONT]) == is_native
    assert change(ours) == pytest.approx(change(theirs), rel=0.15)


def test_lerobots_own_transforms_draw_by_the_sample_and_spare_the_policys_generator(recorded):
    flags = [*AUGMENTED, "--dataset.image_transforms.random_order=true"]
    alone, rebatched = (loaders(recorded, *flags, f"--batch_size={size}")[0] for size in (5, 7))
    before = torch.get_rng_state()
    assert torch.equal(by_index(alone)[FRONT], by_index(rebatched)[FRONT])
    assert torch.equal(torch.get_rng_state(), before)


def test_nothing_is_augmented_for_the_gpu_backend_or_for_evaluation(recorded):
    plain = by_index(loaders(recorded, *TINY_ACT)[0])[FRONT]
    left_to_the_trainer, _ = loaders(recorded, *AUGMENTED, "--dataset.image_transforms.backend=gpu")
    assert torch.equal(by_index(left_to_the_trainer)[FRONT], plain)
    held_out = by_index(loaders(recorded, *AUGMENTED, "--dataset.eval_split=0.5")[1])
    assert torch.equal(held_out[FRONT], plain[held_out["index"]])


@pytest.mark.parametrize("ranks", [2, 3])
def test_an_epoch_has_as_many_steps_as_resuming_assumes(recorded, ranks):
    parts = [loaders(recorded, *TINY_ACT, rank=rank, ranks=ranks)[0] for rank in range(ranks)]
    (steps,) = {len(list(part)) for part in parts}
    assert trainer.compute_sampler_state(steps, STEPS, 5, ranks) == {"epoch": 1, "start_index": 0}


@pytest.fixture
def refusal(recorded, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, and returns its status and its last line."""

    def run(*flags):
        where = [f"--dataset.repo_id={REPO}", f"--dataset.root={recorded}", f"--output_dir={tmp_path / 'run'}"]
        monkeypatch.setattr(sys, "argv", ["epifeed-lerobot-train", *TINY_ACT, "--steps=1", *where, *flags])
        with restoring_lerobot(), pytest.raises(SystemExit) as stop:
            train.main()
        return stop.value.code, capsys.readouterr().err.splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("module", "name", "replacement", "difference"),
    [
        (trainer, "make_dataloaders", None, "has no make_dataloaders"),
        (trainer, "make_dataloaders", lambda cfg, dataset: None, "make_dataloaders takes (cfg, dataset)"),
        (factory, "LeRobotDataset", lambda repo_id, new: None, "LeRobotDataset also takes new"),
    ],
)
def test_a_lerobot_with_another_seam_is_refused(refusal, monkeypatch, module, name, replacement, difference):
    monkeypatch.setattr(lerobot, "__version__", "0.9.0")
    monkeypatch.setattr(module, name, replacement)
    status, message = refusal()
    assert status == 2
    assert [part for part in ["LeRobot 0.9.0", difference, "lerobot[training]==0.7.1"] if part not in message] == []


def test_a_lerobot_that_makes_its_datasets_elsewhere_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(trainer, "make_train_eval_datasets", lambda cfg: ([], None))
    assert "does not open its datasets as" in refusal()[1]


def test_another_version_with_the_same_seam_gets_a_warning(monkeypatch):
    monkeypatch.setattr(lerobot, "__version__", "0.7.2")
    with restoring_lerobot(), pytest.warns(UserWarning, match=r"tested with LeRobot 0\.7\.1, not 0\.7\.2"):
        attach({})


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--dataset.streaming=true", "leave out --dataset.streaming"),
        ("--job.target=a10g-small", "plain lerobot-train"),
        ("--epifeed.cache=1", "use --epifeed.threads"),
        ("--epifeed.cache_bytes=8GB", "--epifeed.cache_bytes"),
        ("--epifeed.threads=0", "threads must be at least 1"),
    ],
)
def test_bad_flags_are_refused(refusal, flag, message):
    status, line = refusal(flag)
    assert status == 2
    assert message in line


def test_a_dataset_without_statistics_is_refused(refusal, recorded, tmp_path):
    root = shutil.copytree(recorded, tmp_path / "copy", ignore=shutil.ignore_patterns("stats.json"))
    status, line = refusal(f"--dataset.root={root}")
    assert status == 1
    assert "restore meta/stats.json" in line


def test_a_policy_that_needs_quantiles_is_refused_for_data_without_them(tmp_path):
    root = write_lerobot(tmp_path, "v2.1").root
    with pytest.raises(epifeed.Error, match=r"'action' with q01 and q99, .* MEAN_STD"):
        loaders(root, *TINY_ACT, "--policy.normalization_mapping={ACTION: QUANTILES}")


def test_a_feature_whose_statistics_cannot_be_pooled_gets_a_warning(tmp_path):
    root = write_lerobot(tmp_path, "v2.1").root
    file = root / "meta/episodes_stats.jsonl"
    episodes = [json.loads(line) for line in file.read_text().splitlines()]
    del episodes[1]["stats"]["action"]["count"]
    file.write_text("".join(json.dumps(episode) + "\n" for episode in episodes))
    with pytest.warns(epifeed.DataWarning, match="'action' .* so it is not normalised"):
        loaders(root, *TINY_ACT)


def test_a_model_that_opens_the_folder_itself_is_refused_a_url(hub, recorded, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.push(recorded)
    groot = ["--policy.type=groot", "--policy.use_relative_actions=true", *QUIET]
    with pytest.raises(epifeed.Error, match="GR00T with relative actions reads the dataset's folder"):
        loaders(URL, *groot)
