"""Measures what the block shuffle costs a model, by training one small policy on Push-T under several shuffles.

The policy is a perceptron that gets two steps of `state` and `keypoint`, and predicts eight actions. A seed fixes its
first weights and keys the order, so runs with one seed differ only in the shuffle. The loss is the mean squared error
of standardised actions, over all samples of a held-out tenth of the episodes.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from work import block_shuffle, shuffle_argument, shuffle_name

import epifeed

Batch = dict[str, Any]

HORIZON = 8
WIDTH = 256
LEARNING_RATE = 1e-3
OBSERVED = {"offsets": [-1, 0], "normalize": "mean-std"}
FIELDS = {
    "state": OBSERVED,
    "keypoint": OBSERVED,
    # An action lies close to the pusher. Copying its position would explain most of an absolute one, in any order.
    "action": {"offsets": range(HORIZON), "relative": {"to": "state", "columns": [0, 1]}, "normalize": "mean-std"},
}
# A falling learning rate can hide what the latest batches did to the weights, so an early loss is given too.
STAGES = {"first_epoch": "After the first epoch", "last_epoch": "After the last epoch"}


def observations(batch: Batch) -> Any:
    return torch.cat([batch["state"].flatten(1), batch["keypoint"].flatten(1)], dim=1)


def loss(policy: Any, batch: Batch) -> Any:
    return torch.nn.functional.mse_loss(policy(observations(batch)), batch["action"].flatten(1))


def new_policy(example: Batch, seed: int) -> Any:
    torch.manual_seed(seed)
    return torch.nn.Sequential(
        torch.nn.Linear(observations(example).shape[1], WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(WIDTH, WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(WIDTH, example["action"][0].numel()),
    )


def train(policy: Any, loader: epifeed.Loader, epochs: int, held_out: Batch) -> list[float]:
    """Returns the validation loss after each epoch."""
    optimizer = torch.optim.AdamW(policy.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    losses = []
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            loss(policy, batch).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            losses.append(loss(policy, held_out).item())
    return losses


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    training, validation = (
        {"fields": FIELDS, "split": {"validation": 0.1, "part": part}} for part in ("train", "validation")
    )
    training_samples = len(epifeed.Dataset(arguments.buffer, training))
    validation_samples = len(epifeed.Dataset(arguments.buffer, validation))
    [held_out] = epifeed.Loader(arguments.buffer, validation, validation_samples, shuffle=False, output="torch")

    def run(block: tuple[int, int] | None, seed: int) -> list[float]:
        recipe = training | block_shuffle(block)
        loader = epifeed.Loader(
            arguments.buffer, recipe, arguments.batch_size, seed=seed, drop_last=True, threads=1, output="torch"
        )
        return train(new_policy(held_out, seed), loader, arguments.epochs, held_out)

    rows = []
    for block in arguments.shuffle:
        runs = [run(block, seed) for seed in range(arguments.seeds)]
        by_epoch = list(zip(*runs, strict=True))
        rows.append({"shuffle": shuffle_name(block), "first_epoch": by_epoch[0], "last_epoch": by_epoch[-1]})
    return {
        "training_samples": training_samples,
        "validation_samples": validation_samples,
        "steps": arguments.epochs * (training_samples // arguments.batch_size),
        "untrained": loss(new_policy(held_out, 0), held_out).item(),
        "rows": rows,
    }


def print_tables(figures: dict[str, Any]) -> None:
    print("{steps} steps on {training_samples} samples, validated on {validation_samples}.".format(**figures), end=" ")
    print(f"The untrained policy's loss is {figures['untrained']:.4f}.")
    for stage, title in STAGES.items():
        print(f"\n{title:24}  mean  lowest highest   each seed")
        for row in figures["rows"]:
            losses = row[stage]
            summary = (f"{value:7.4f}" for value in (statistics.mean(losses), min(losses), max(losses)))
            print(f"{row['shuffle']:22}", *summary, " ", *(f"{value:.4f}" for value in losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("buffer", type=Path, help="a Push-T replay buffer with `state`, `keypoint` and `action`")
    add(
        "--shuffle",
        type=shuffle_argument,
        nargs="+",
        default=[None, (16, 128), (32, 64), (64, 16)],
        help="uniform, or SIZExBLOCKS (uniform 16x128 32x64 64x16)",
    )
    add("--seeds", type=int, default=3, metavar="N")
    add("--epochs", type=int, default=20, metavar="N")
    add("--batch-size", type=int, default=64, metavar="B")
    add("--json", action="store_true", help="print JSON in place of the tables")
    arguments = parser.parse_args()
    if min(arguments.seeds, arguments.epochs, arguments.batch_size) < 1:
        parser.error("--seeds, --epochs and --batch-size must be at least 1")
    # Sums would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    try:
        figures = measure(arguments)
    except epifeed.Error as error:
        sys.exit(f"error: {error}")
    if arguments.json:
        print(json.dumps(figures))
    else:
        print_tables(figures)


if __name__ == "__main__":
    main()
