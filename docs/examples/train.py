"""Trains a small policy from a Diffusion Policy replay buffer, on one process or many.

    torchrun --nproc-per-node 2 train.py BUFFER CHECKPOINT

The policy sees two steps of observations and predicts the next eight actions. If the run is
stopped, the same command goes on from the checkpoint.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# PyTorch imports this by itself later, and it would then keep the process group's threads alive past the end.
import torch.distributed.nn

import epifeed

SEEN_STEPS = 2
PREDICTED_STEPS = 8
WIDTH = 256


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Trains a small policy from a replay buffer.")
    parser.add_argument("buffer", help="a dataset with the field `action`")
    parser.add_argument("checkpoint", type=Path, help="the file to save to, and to resume from if it exists")
    parser.add_argument("--observation", default="state", help="the field that the policy sees")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64, help="of each rank")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    return parser.parse_args()


def join_ranks() -> Any:
    """Joins torchrun's other processes, if there are any, and returns this one's device."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def make_policy(sample: dict[str, Any]) -> Any:
    return torch.nn.Sequential(
        torch.nn.Flatten(),
        torch.nn.Linear(sample["observation"].size, WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(WIDTH, WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(WIDTH, sample["action"].size),
        torch.nn.Unflatten(1, sample["action"].shape),
    )


def errors(policy: Any, batch: dict[str, Any], device: Any) -> Any:
    """The squared error of each action that is not padding."""
    observation, action, is_pad = (
        batch[name].to(device, non_blocking=True) for name in ("observation", "action", "action_is_pad")
    )
    return (policy(observation.float()) - action.float())[~is_pad].square()


def evaluate(policy: Any, loader: epifeed.Loader, device: Any) -> float:
    """Ranks may differ by a batch here, so they talk only after the loop, and `policy` is not the DDP wrapper."""
    totals = torch.zeros(2, dtype=torch.float64, device=device)
    with torch.no_grad():
        for batch in loader:
            squares = errors(policy, batch, device)
            totals[0] += squares.double().sum()
            totals[1] += squares.numel()
    if dist.is_initialized():
        dist.all_reduce(totals)
    return float(totals[0] / totals[1])


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """Whenever the process is killed, `path` holds either the last checkpoint or this one, whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def train(arguments: argparse.Namespace, device: Any) -> None:
    leads = not dist.is_initialized() or dist.get_rank() == 0
    recipe = {
        "fields": {
            "observation": {"from": arguments.observation, "offsets": range(1 - SEEN_STEPS, 1), "normalize": "min-max"},
            "action": {"offsets": range(PREDICTED_STEPS), "normalize": "min-max"},
        }
    }

    # Each loader finds its rank by itself, so there is no sampler.
    pin = device.type == "cuda"
    loader = epifeed.Loader(arguments.buffer, recipe, arguments.batch_size, output="torch", pin_memory=pin)
    scoring = epifeed.Loader(arguments.buffer, loader.recipe, 256, shuffle=False, output="torch", each_once=True)

    torch.manual_seed(0)
    policy = make_policy(epifeed.Dataset(arguments.buffer, loader.recipe)[0]).to(device)
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)
    parts = {"policy": policy, "optimizer": optimizer, "loader": loader}
    step = 0
    if arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]
    model = torch.nn.parallel.DistributedDataParallel(policy) if dist.is_initialized() else policy

    def checkpoint() -> None:
        # The loader's state is the same on every rank. The recipe has the statistics that inference needs.
        if leads:
            states = {name: part.state_dict() for name, part in parts.items()}
            save({**states, "step": step, "recipe": loader.recipe}, arguments.checkpoint)

    def report() -> None:
        loss = evaluate(policy, scoring, device)
        if leads:
            print(f"step {step}: loss {loss:.6f}", flush=True)

    report()
    for _ in range(loader.state_dict()["epoch"], arguments.epochs):
        for batch in loader:
            optimizer.zero_grad()
            errors(model, batch, device).mean().backward()
            optimizer.step()
            step += 1
            if step % arguments.save_every == 0:
                checkpoint()
        checkpoint()
        report()


def main() -> None:
    train(parse_arguments(), join_ranks())
    # The DDP wrapper is gone by now. If it outlived the group, PyTorch could hang in freeing it.
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
