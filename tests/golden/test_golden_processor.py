"""One saved processor gives the pinned bytes in Python, in Node and as a bare component. Its training is pinned too."""

import json
import runpy
import struct
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import epifeed
from support.golden.digests import EPOCH, SEED, SETTINGS, digest
from support.manual import blocks
from support.paths import ROOT
from support.writers.lerobot import FRONT, STATE, TASKS, picture_column, write_lerobot
from support.writers.zarrs import pattern, write_buffer

WEB = ROOT / "host/web"
POSES = [{"position": [0, 1, 2], "rotation": [3, 4, 5], "stored": "euler-xyz", "as": "rot6d-rows"}]
HORIZON = 4
WIDTH = 12
POLICY = {
    "action": {
        "offsets": {"start": 0, "stop": HORIZON},
        "poses": POSES,
        "relative": {"to": STATE, "absolute": [6], "frame": "local"},
        "normalize": "quantile",
        "stats_per": "step",
        "clip": [-1, 1],
        "width": WIDTH,
    },
    "state": {"from": STATE, "seconds": [-0.15, 0], "between": "linear", "poses": POSES, "normalize": "mean-std"},
    "camera": {
        "from": FRONT,
        "offsets": [-2, 0],
        "augment": {"preset": "groot"},
        "resize": [16, 16],
        "fit": "contain",
        "layout": "chw",
        "mean": 0.5,
        "std": 0.5,
    },
}
STEPS = [
    {"flip": "horizontal", "group": "both"},
    {"rotate": [-20, 20], "chance": 0.7},
    {"affine": {"rotate": [-5, 5], "shift": [0.1, 0.1]}, "per": "frame"},
    {"crop": 0.8},
    {"pick": 2, "of": [{"jitter": {"hue": [-0.1, 0.1]}}, {"noise": {}}, {"blur": {}}, {"sharpness": [0, 2]}]},
]
TRAINING = {
    **POLICY,
    "lerobot": {"from": FRONT, "offsets": [-1, 0], "augment": {"preset": "lerobot"}},
    "steps": {"from": FRONT, "offsets": [-1, 0], "augment": {"steps": STEPS, "chance": 0.9}, "turn": 90},
    "goal": {"from": FRONT, "at": {"future": [1, 6]}, "augment": {"steps": STEPS[:1]}},
    "goal_state": {"from": STATE, "at": {"future": [1, 6]}},
}
LOOP_DIGEST = "1f348909c40998254ba5f5ecff12bd8a91f33189b609673c82845f7c8a9eabe9"
TRAINING_DIGEST = "b92ef3d74d4795bc4f9247d1c126e1bc9e7492c08b27ca04e7cdb417f012391f"


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    columns = {
        "action": pattern((34, 7)) / 256,
        STATE: pattern((34, 7), salt=1) / 256,
        FRONT: picture_column(pattern((34, 24, 32, 3), np.uint8)),
    }
    features = {FRONT: {"dtype": "image", "shape": [24, 32, 3], "names": ["height", "width", "channels"]}}
    return write_lerobot(tmp_path_factory.mktemp("golden"), cameras={}, columns=columns, features=features)


@pytest.fixture(scope="module")
def saved(robot, tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "processor.json"
    epifeed.Loader(robot, {"fields": {**POLICY, "task": {"choose": {TASKS[0]: ["größer", "other"]}}}}).processor().save(
        path
    )
    return path


def levels(shape, salt):
    at = np.arange(np.prod(shape)).reshape(shape)
    return ((at * at + 31 * at + 57 * salt) % 251).astype(np.uint8)


def numbers(shape, salt):
    return (levels(shape, salt) / 128 - 1).astype(np.float32)


def loop_digest(processor, sources):
    """The loop of the Node example."""
    given = []
    for step in range(5):
        sensed = {"task": TASKS[0], FRONT: levels([24, 32, 3], step)}
        sensed |= {
            source["name"]: numbers([7], step + at) for at, source in enumerate(sources) if source["shape"] == [7]
        }
        given += [
            processor.observe(sensed),
            {"action": processor.restore("action", numbers([HORIZON, WIDTH], 100 + step))},
        ]
    assert given[0].keys() == {"camera", "camera_is_pad", "state", "state_is_pad", "task"}
    return digest(OneSample(tensors) for tensors in given)


class OneSample(dict):
    """Tensors as a batch of one. `digest` counts a batch by its `frame_index`, which is not among them."""

    def __init__(self, tensors):
        super().__init__({name: [own] if isinstance(own, str) else own[None] for name, own in tensors.items()})

    def __missing__(self, name):
        return [0]


class Bare:
    """A processor through the component's own calls."""

    def __init__(self, component, saved):
        self.core = runpy.run_path(str(ROOT / "docs/examples/plain_python.py"))["Core"](component)
        self.core.interface = self.core.instance.get_export_index(self.core.store, "epifeed:core/processing@0.1.0")
        self.resource = self.core.call("[static]processor.load", saved.read_text(encoding="utf-8"))

    def call(self, method, *arguments):
        return self.core.call(f"[method]processor.{method}", self.resource, *arguments)

    def observe(self, step):
        observed = self.call("observe", [to_tensor(name, value) for name, value in step.items()])
        return {tensor.name: from_tensor(tensor) for tensor in observed}

    def restore(self, field, values):
        return from_tensor(self.call("restore", to_tensor(field, values)))


def to_tensor(name, value):
    if isinstance(value, str):
        text = value.encode()
        return SimpleNamespace(name=name, dtype="text", shape=[], bytes=struct.pack("<I", len(text)) + text)
    return SimpleNamespace(name=name, dtype=value.dtype.name, shape=list(value.shape), bytes=value.tobytes())


def from_tensor(tensor):
    raw = bytes(tensor.bytes)
    return raw[4:].decode() if tensor.dtype == "text" else np.frombuffer(raw, tensor.dtype).reshape(tensor.shape)


def test_python_gives_the_pinned_digest(saved):
    assert loop_digest(epifeed.Processor.load(saved), json.loads(saved.read_bytes())["sources"]) == LOOP_DIGEST


@pytest.mark.usefixtures("component")
def test_the_node_example_prints_the_pinned_digest(saved):
    words = ["node", WEB / "examples/control-loop.mjs", saved, "action", str(HORIZON), str(WIDTH)]
    assert subprocess.check_output(words, text=True, timeout=60).split()[-1] == LOOP_DIGEST


@pytest.mark.usefixtures("component")
def test_the_embedding_pages_loop_prints_what_its_comment_says(tmp_path):
    arrays = {
        "camera_0": pattern((9, 18, 24, 3), np.uint8),
        "state": pattern((9, 3)),
        "action": pattern((9, 3), salt=1),
    }
    (tmp_path / "policy.toml").write_text(*blocks("docs/tutorial.md", "toml"))
    data = epifeed.Dataset(write_buffer(tmp_path / "buffer.zarr", [9], arrays), tmp_path / "policy.toml")
    data.processor().save(tmp_path / "processor.json")
    script = blocks("docs/guides/embedding.md", "js")[1]
    script = script.replace('"demo/processor.json"', json.dumps(str(tmp_path / "processor.json")))
    printed = subprocess.check_output(["node", "--input-type=module", "--eval", script], cwd=WEB, text=True, timeout=60)
    assert script.endswith(f"// {printed}")


def test_the_bare_component_gives_the_pinned_digest_in_each_episode(saved, component):
    processor = Bare(component, saved)
    sources = json.loads(processor.call("describe"))["sources"]
    for _ in range(2):
        assert loop_digest(processor, sources) == LOOP_DIGEST
        with pytest.raises(ValueError, match=r'data: "observation.state" has the shape \[6\]'):
            processor.observe({STATE: numbers([6], 0)})
        with pytest.raises(ValueError, match=r"recipe: no field takes these as its goal"):
            processor.call("set-goal", [to_tensor(STATE, numbers([7], 0))])
        processor.call("reset")


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "-".join(map(str, settings.values())))
def test_training_with_steps_presets_and_goals_gives_the_pinned_bytes_cold_and_warm(robot, settings):
    loader = epifeed.Loader(robot, {"fields": TRAINING}, batch_size=7, seed=SEED, **settings)
    for _ in range(2):
        loader.set_epoch(EPOCH)
        assert digest(loader) == TRAINING_DIGEST
