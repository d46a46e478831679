"""For the tests that run beside LeRobot: a dataset that it wrote, a tiny policy, and runs of a train command.

Test files get the fixture with `pytest_plugins`. PYTEST_DONT_REWRITE
"""

import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

from support.writers.lerobot import FPS, FRONT, JOINTS, LENGTHS, STATE, TASKS, WRIST
from support.writers.videos import SIDE, numbered_frames

REPO = "lab/pick"
STEPS = sum(LENGTHS.values())
QUIET = ["--policy.device=cpu", "--policy.push_to_hub=false", "--trackio.enable=false"]
TINY_ACT = [
    "--policy.type=act",
    "--policy.pretrained_backbone_weights=null",
    *(f"--policy.{name}=4" for name in ["chunk_size", "n_action_steps", "latent_dim"]),
    *(f"--policy.{name}=16" for name in ["dim_model", "dim_feedforward"]),
    *(f"--policy.{name}=1" for name in ["n_heads", "n_encoder_layers", "n_vae_encoder_layers"]),
    *QUIET,
]


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Written by LeRobot. Both cameras show the row's `index`: `FRONT` in a video, and `WRIST` in the table."""
    from lerobot.datasets import LeRobotDataset

    picture = {"shape": (SIDE, SIDE, 3), "names": ["height", "width", "channels"]}
    features = {
        "action": {"dtype": "float32", "shape": (4,), "names": JOINTS},
        STATE: {"dtype": "float64", "shape": (4,), "names": JOINTS},
        FRONT: {"dtype": "video", **picture},
        WRIST: {"dtype": "image", **picture},
        "contacts": {"dtype": "uint8", "shape": (2,), "names": None},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
    }
    root = tmp_path_factory.mktemp("recorded") / "pick"
    writer = LeRobotDataset.create(REPO, FPS, features, root=root, robot_type="arm")
    rows = enumerate(numbered_frames(range(STEPS)))
    for episode, length in LENGTHS.items():
        for step, (row, frame) in zip(range(length), rows, strict=False):
            state = np.sin(row / 5 + np.arange(4))
            numbers = {"action": -state.astype(np.float32), STATE: state, "contacts": np.uint8([row, 200])}
            done = np.array([step == length - 1])
            writer.add_frame({**numbers, FRONT: frame, WRIST: frame, "next.done": done, "task": TASKS[episode % 2]})
        writer.save_episode(parallel_encoding=False)
    writer.finalize()
    return root


def launch(*arguments, ranks=1, status=0):
    """Runs this Python, on loopback under torchrun for several ranks, and returns all that it printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    launcher = ["-m", "torch.distributed.run", *loopback, f"--nproc-per-node={ranks}"] if ranks > 1 else []
    done = subprocess.run(
        [sys.executable, *launcher, *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=170,
        check=False,
    )
    assert done.returncode == status, done.stdout[-4000:]
    return done.stdout


def logged(output, name):
    return [float(value) for value in re.findall(rf"\b{name}[:=]([\d.]+)", output)]


def assert_same_values(got, want):
    """Items or batches. Only a video's pixels may differ, as each side converts colour itself, and by little."""
    assert got.keys() == want.keys()
    for key, expected in want.items():
        if not torch.is_tensor(expected):
            assert got[key] == expected, key
            continue
        assert (got[key].dtype, got[key].shape) == (expected.dtype, expected.shape), key
        if key == FRONT:
            white = 1 if expected.is_floating_point() else 255
            # Another frame has at least one other square, which makes this over 10.
            levels = (got[key].float() - expected.float()).abs().mean((-3, -2, -1)) * 255 / white
            assert levels.max() < 3
        else:
            assert torch.equal(got[key], expected), key
