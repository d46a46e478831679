"""Whole runs of the train command: learning, resuming, two ranks, and the checkpoint in plain LeRobot."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support.lerobot_runs import REPO, STEPS, TINY_ACT, launch, logged

pytest_plugins = ["support.lerobot_runs"]

# The command, which also notes the rows of each batch that reaches the policy, in a file for each rank.
NOTING = """
import os, sys
from lerobot.scripts import lerobot_train
from epifeed.compat.lerobot.train import main

def update_policy(metrics, policy, batch, *rest, update=lerobot_train.update_policy, **named):
    with open(f"{sys.argv[0]}.{os.environ.get('RANK', 0)}", "a") as notes:
        print(batch["index"].tolist(), file=notes)
    return update(metrics, policy, batch, *rest, **named)

lerobot_train.update_policy = update_policy
main()
"""
BATCH = 6
LAST = 14
# Within the second epoch on one rank, and the third on two.
STOP = 8


@dataclass
class Run:
    folder: Path
    output: str
    batches: list  # For each rank, the rows of each step.

    @property
    def policy(self):
        return self.folder / "checkpoints/last/pretrained_model"


def train(folder, ranks, *flags):
    script = folder.with_suffix(".py")
    script.write_text(NOTING)
    output = launch(script, *flags, f"--output_dir={folder}", ranks=ranks)
    notes = [Path(f"{script}.{rank}").read_text().splitlines() for rank in range(ranks)]
    return Run(folder, output, [list(map(json.loads, lines)) for lines in notes])


def resuming(run, folder):
    """The flags that go on from a copy of the run's checkpoint at `STOP`."""
    checkpoint = f"checkpoints/{STOP:06d}"
    shutil.copytree(run.folder / checkpoint, folder / checkpoint)
    return ["--resume=true", f"--config_path={folder / checkpoint}/pretrained_model/train_config.json"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    yield folder
    # A checkpoint takes 135 MB.
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def unbroken(runs, recorded):
    """By the number of ranks. The policy has dropout and a latent, and the pictures are augmented."""
    data = [f"--dataset.repo_id={REPO}", f"--dataset.root={recorded}", "--dataset.image_transforms.enable=true"]
    schedule = [f"--batch_size={BATCH}", f"--steps={LAST}", f"--save_freq={STOP}", "--policy.optimizer_lr=1e-2"]
    flags = [*TINY_ACT, *data, *schedule, "--log_freq=1", "--epifeed.threads=2"]
    return {ranks: train(runs / f"unbroken{ranks}", ranks, *flags) for ranks in (1, 2)}


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_loss_falls_below_that_of_any_constant_action(recorded, tmp_path, ranks):
    """The actions are sines, so a constant has a loss of about 0.9. A latent's divergence would fall on any data."""
    data = [f"--dataset.repo_id={REPO}", f"--dataset.root={recorded}"]
    policy = [*TINY_ACT, "--policy.use_vae=false", "--policy.dropout=0", "--policy.optimizer_lr=3e-3"]
    schedule = [f"--batch_size={BATCH}", "--steps=80", "--log_freq=10", "--save_checkpoint=false"]
    losses = logged(train(tmp_path / "run", ranks, *data, *policy, *schedule).output, "loss")
    assert losses[-1] < 0.6 < losses[0], losses


def test_two_ranks_take_turns_at_the_order_of_one(unbroken):
    alone = [row for batch in unbroken[1].batches[0] for row in batch]
    together = [row for step in zip(*unbroken[2].batches, strict=True) for batch in step for row in batch]
    first, second = alone[:STEPS], alone[STEPS : 2 * STEPS]
    assert sorted(first) == sorted(second) == list(range(STEPS))
    assert first != second
    filled = -STEPS % (2 * BATCH)
    assert together[: 2 * STEPS + filled] == first + first[:filled] + second


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_resumed_run_ends_with_the_same_weights(runs, unbroken, ranks):
    whole = unbroken[ranks]
    folder = runs / f"resumed{ranks}"
    resumed = train(folder, ranks, *resuming(whole, folder), "--epifeed.threads=1", "--epifeed.cache_bytes=0")
    assert resumed.batches == [batches[STOP:] for batches in whole.batches]
    weights = [load_file(run.policy / "model.safetensors") for run in (resumed, whole)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_resuming_on_fewer_ranks_with_another_batch_size_finishes_the_epoch(runs, unbroken):
    folder = runs / "regrouped"
    flags = ["--batch_size=5", "--parallelism.dp_replicate=1", f"--steps={STOP + 2}", "--save_checkpoint=false"]
    (after,) = train(folder, 1, *resuming(unbroken[2], folder), *flags).batches
    before = [batch for batches in unbroken[2].batches for batch in batches[STOP - 2 : STOP]]
    assert sorted(row for batch in before + after for row in batch) == list(range(STEPS))


def test_plain_lerobot_acts_with_the_checkpoint_and_trains_on_from_it(runs, unbroken, recorded):
    script = f"""
import sys
sys.modules["epifeed"] = None
from lerobot.datasets import LeRobotDataset
from lerobot.policies import make_pre_post_processors
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.scripts.lerobot_train import main

folder = {str(unbroken[2].policy)!r}
policy = ACTPolicy.from_pretrained(folder, strict=True)
before, after = make_pre_post_processors(policy.config, pretrained_path=folder)
item = LeRobotDataset({REPO!r}, {str(recorded)!r})[0]
action = after(policy.select_action(before({{key: item[key] for key in policy.config.input_features}})))
assert action.shape == (1, 4) and action.isfinite().all()
main()
"""
    folder = runs / "plain"
    flags = [f"--output_dir={folder}", f"--steps={STOP + 1}", "--num_workers=0", "--save_checkpoint=false"]
    output = launch("-c", script, *resuming(unbroken[1], folder), *flags)
    assert logged(output, "step") == [STOP + 1]
