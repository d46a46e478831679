"""A processor gives a robot's steps the bytes of an evaluation, and turns predictions back into commands."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import epifeed
from support.samples import fingerprint
from support.writers.lerobot import FRONT, STATE, TASKS, Camera, picture_column, save, write_lerobot
from support.writers.mixtures import alone, mixed, write_mixture
from support.writers.texts import write_tokenizer
from support.writers.zarrs import pattern, write_buffer

LENGTHS = {0: 9, 1: 1, 2: 6}
ROWS = 16
FRAMES = pattern((ROWS, 18, 24, 3), np.uint8)
COLUMNS = {
    # A position, Euler angles and a gripper.
    "action": pattern((ROWS, 7)) / 400,
    STATE: pattern((ROWS, 7), salt=1) / 400,
    "force": pattern((ROWS, 2), np.float64, salt=2),
    "mode": pattern((ROWS,), np.int32) % 5,
    "contact": pattern((ROWS, 3), np.bool_),
    "depth": pattern((ROWS, 10, 12), np.uint16),
    "cloud": pattern((ROWS, 5, 3), salt=3),
}
POSE = {"position": [0, 1, 2], "rotation": [3, 4, 5], "stored": "euler-xyz"}
SIX = [{**POSE, "as": "rot6d-rows"}]
LOCAL = {"to": STATE, "absolute": [6], "frame": "local"}
INDICES = {"episode_index", "frame_index", "task"}

OBSERVED = {
    "plain": {"from": STATE},
    "history": {"from": STATE, "offsets": [-4, -1, 0], "normalize": "quantile", "clip": [-1, 1], "width": 9},
    "only the past": {"from": STATE, "offsets": [-1, -3], "pad": -7, "dtype": "float16"},
    "per step": {"from": STATE, "offsets": [-2, -1, 0], "normalize": "mean-std", "stats_per": "step"},
    "joined": {"from": ["force", STATE, "mode"], "dimensions": [9, 0, 4], "width": 5, "slots": [4, 0, 2]},
    "divided": {"from": "force", "divide": [3, 7], "noise": {"snr": 3}, "drop": {"chance": 0.5}},
    "whole numbers": {"from": "mode", "offsets": [-1, 0], "dtype": "int64"},
    "truth values": {"from": "contact", "offsets": [-2, 0], "pad": "zero"},
    "point cloud": {"from": "cloud", "normalize": "min-max", "stats_per": "channel"},
    "poses": {"from": STATE, "offsets": [-2, 0], "poses": SIX, "relative": LOCAL},
    "relative to another": {"from": "action", "offsets": [-2, -1], "poses": SIX, "relative": LOCAL},
    "groups": {"from": ["state.gripper", "state.arm"], "normalize": "min-max"},
    "relative group": {"from": "action.arm", "at": -1, "relative": {"to": "state.arm"}},
    "linear": {"from": STATE, "seconds": [-0.37, -0.05, 0], "between": "linear", "poses": SIX},
    "previous": {"from": "mode", "seconds": [-0.25, 0.05], "between": "previous"},
    "nearest": {"from": FRONT, "seconds": [-0.26, -0.14, 0.04], "between": "nearest"},
    "length": {"from": STATE, "offsets": [-1, 0], "length": 5, "pad": "zero"},
    "at an offset": {"from": STATE, "at": -2},
    "at the first step": {"from": FRONT, "at": "first", "resize": [9, 9]},
    "since the first step": {"from": STATE, "at": "first", "relative": {"to": STATE}},
    "is first": {"is": "first"},
    "constant": {"constant": [1, 2], "width": 3},
    "picture": {
        "from": FRONT,
        "offsets": [-3, 0],
        "turn": 90,
        "flip": "vertical",
        "resize": [14, 12],
        "crop": {"mode": "random", "size": [9, 8]},
        "layout": "chw",
        "mean": [0.4, 0.5, 0.6],
        "std": 0.25,
    },
    "letterbox": {
        "from": FRONT,
        "offsets": [-1, 0],
        "resize": [16, 16],
        "fit": "contain",
        "background": [1, 2, 3],
        "pad": "background",
        "normalize": "mean-std",
    },
    "square": {
        "from": FRONT,
        "channels": "bgr",
        "prescale": 12,
        "brighten": {"below": 0.5, "gain": 1.5},
        "augment": {"noise": {}},
        "fit": "square",
        "resize": [10, 10],
        "drop": {"chance": 0.5},
    },
    "random-resized": {"from": FRONT, "crop": {"mode": "random-resized", "size": [7, 7]}, "filter": "bicubic"},
    "lerobot": {"from": FRONT, "offsets": [-1, 0], "augment": {"preset": "lerobot"}, "resize": [9, 12]},
    "groot": {"from": FRONT, "offsets": [-1, 0], "augment": {"preset": "groot"}, "resize": [12, 12]},
    "depth": {"from": "depth", "resize": [5, 6], "filter": "nearest", "dtype": "float32", "offsets": [-1, 0]},
    "text": {"from": "task"},
    "texts": {"from": "task", "offsets": [-1, 0]},
    "wordings": {"from": "task", "choose": {TASKS[0]: [["grab it", "take it"]]}, "drop": {"chance": 0.5}},
}
POLICY = {
    "state": {"from": STATE, "offsets": [-1, 0], "normalize": "mean-std"},
    "camera": {"from": FRONT, "resize": [9, 12]},
    "action": {"offsets": [0, 1, 2], "poses": SIX, "relative": LOCAL, "normalize": "min-max", "width": 12},
}


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    columns = {**COLUMNS, FRONT: picture_column(FRAMES)}
    features = {FRONT: {"dtype": "image", "shape": FRAMES.shape[1:], "names": ["height", "width", "channels"]}}
    root = tmp_path_factory.mktemp("robot")
    written = write_lerobot(root, lengths=LENGTHS, cameras={}, columns=columns, features=features)
    parts = {"arm": {"start": 0, "end": 6}, "gripper": {"start": 6, "end": 7}}
    save(root / "meta/modality.json", {"state": parts, "action": parts})
    return written


def step(row, **changes):
    """What the robot had at that row of the dataset. A change to None leaves the name out."""
    episode = np.repeat(list(LENGTHS), list(LENGTHS.values()))[row]
    values = {name: column[row] for name, column in COLUMNS.items()} | {FRONT: FRAMES[row], "task": TASKS[episode]}
    return {name: value for name, value in (values | changes).items() if value is not None}


def processor_of(robot, **fields):
    return epifeed.Dataset(robot, {"fields": fields or POLICY}).processor()


def through_a_file(data, folder, **options):
    data.processor(**options).save(folder / "processor.json")
    return epifeed.Processor.load(folder / "processor.json")


def replay(processor, evaluation):
    """Yields each sample of the whole dataset, with what the processor makes of its step."""
    for row in range(ROWS):
        sample = evaluation[row]
        if sample["frame_index"] == 0:
            processor.reset()
        yield sample, processor.observe(step(row))


def without(sample, names):
    return {name: values for name, values in sample.items() if name not in names}


@pytest.mark.filterwarnings("ignore::epifeed.DataWarning")
@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("case", OBSERVED)
def test_observe_gives_the_bytes_of_evaluation(robot, tmp_path, case, engine):
    data = epifeed.Dataset(robot, {"fields": {"x": OBSERVED[case], "force": {}}}, engine=engine)
    for sample, observed in replay(through_a_file(data, tmp_path), data.evaluation()):
        assert fingerprint(without(observed, {"task"})) == fingerprint(without(sample, INDICES))


@pytest.mark.filterwarnings("ignore::epifeed.DataWarning")
def test_fields_that_share_their_sources_keep_their_own_histories(robot, tmp_path):
    loader = epifeed.Loader(robot, {"fields": OBSERVED})
    for sample, observed in replay(
        through_a_file(loader, tmp_path), epifeed.Dataset(robot, loader.recipe).evaluation()
    ):
        assert fingerprint(observed) == fingerprint(without(sample, INDICES - {"task"}))


def test_a_recipe_without_fields_passes_every_stored_one(buffer):
    data = epifeed.Dataset(buffer)
    stored = without(data[3], INDICES)
    assert fingerprint(data.processor().observe(stored)) == fingerprint(stored)


def test_the_file_needs_neither_the_dataset_nor_the_tokenizer(robot, tmp_path):
    tokenizer = write_tokenizer(tmp_path / "tokenizer.json")
    copied = shutil.copytree(robot, tmp_path / "robot")
    tokenize = {"file": str(tmp_path / "tokenizer.json"), "length": 24}
    ids = {"from": "task", "choose": {TASKS[0]: ["lift the cube", "take it"]}, "tokenize": tokenize}
    processor_of(copied, ids=ids).save(tmp_path / "processor.json")
    shutil.rmtree(copied)
    (tmp_path / "tokenizer.json").unlink()

    processor = epifeed.Processor.load(tmp_path / "processor.json")
    for stored, said in [(TASKS[0], "lift the cube"), (TASKS[1], TASKS[1])]:
        observed = processor.observe({"task": stored})
        expected = tokenizer.encode(said).ids
        assert observed["ids"].tolist() == expected + [0] * (24 - len(expected))
        assert observed["ids_mask"].sum() == len(expected)
    with pytest.raises(ValueError, match=r"fold the towel.*pass a text of the dataset's"):
        processor.observe({"task": "fold the towel"})

    saved = json.loads((tmp_path / "processor.json").read_text())
    saved["fields"]["ids"]["tokenize"]["ids"]["fold the towel"] = [9, 8, 1]
    save(tmp_path / "processor.json", saved)
    observed = epifeed.Processor.load(tmp_path / "processor.json").observe({"task": "fold the towel"})
    assert observed["ids"].tolist() == [9, 8, 1] + [0] * 21


@pytest.mark.parametrize("case", ["text", "wordings"])
def test_a_new_task_stands_for_itself(robot, case):
    processor = processor_of(robot, x=OBSERVED[case])
    assert [processor.observe({"task": text})["x"] for text in ["größer 🤖", "", TASKS[1]]] == [
        "größer 🤖",
        "",
        TASKS[1],
    ]


@pytest.mark.parametrize("at", ["last", {"future": [2, 5]}], ids=["last", "future"])
def test_a_goal_gives_the_bytes_that_evaluation_has_for_that_step(robot, tmp_path, at):
    fields = {
        "view": {"from": FRONT, "at": at, "augment": {"preset": "groot"}, "resize": [8, 8]},
        "way": {"from": STATE, "at": at, "poses": SIX, "relative": LOCAL, "normalize": "min-max"},
        "state": POLICY["state"],
    }
    data = epifeed.Dataset(robot, {"fields": fields})
    processor, evaluation = through_a_file(data, tmp_path), data.evaluation()
    for row in range(6):
        sample = evaluation[row]
        processor.set_goal(step(row + sample.get("way_offset", 8 - row)))
        expected = without(sample, {"episode_index", "frame_index", "view_offset", "way_offset"})
        assert fingerprint(processor.observe(step(row))) == fingerprint(expected)
    assert "view" in processor.observe(step(6))
    processor.reset()
    assert processor.observe(step(0)).keys() == {"state", "state_is_pad", "task"}


def test_fields_that_a_robot_cannot_know_are_left_out(robot):
    fields = {
        "action": {"offsets": [-1, 1]},
        "blend": {"from": STATE, "seconds": [0.01], "between": "linear"},
        "is_last": {"is": "last"},
        "typical": {"from": STATE, "summary": "mean"},
        "hidden": {"from": "mode", "mask_tokens": {"rate": 0.5, "token": 9}},
        "force": {},
        "cloud": {},
    }
    observed = processor_of(robot, **fields).observe(step(0, cloud=None, battery=object()))
    assert observed.keys() == {"force", "task"}


def test_a_source_that_comes_late_has_padding_before_it(robot):
    processor = processor_of(robot, last={"from": "action", "offsets": [-2, -1, 0]}, force={})
    assert "last" not in processor.observe(step(0, action=None))
    processor.observe(step(1))
    observed = processor.observe(step(2))
    np.testing.assert_array_equal(observed["last"], COLUMNS["action"][[1, 1, 2]])
    assert observed["last_is_pad"].tolist() == [True, False, False]


@pytest.mark.parametrize("index", range(3))
def test_each_robot_of_a_mixture_gets_its_own_samples(tmp_path, index):
    recipe = mixed([1, 2, 3])
    data = epifeed.Dataset(write_mixture(tmp_path), recipe)
    processor = through_a_file(data, tmp_path, dataset=index)
    evaluation = data.evaluation()
    samples = [
        sample for sample in map(evaluation.__getitem__, range(len(evaluation))) if sample["dataset_index"] == index
    ]
    path, own = alone(index)
    stored = epifeed.Dataset(tmp_path / path)
    action = own["fields"]["action"].get("from", "action")
    for row, sample in enumerate(samples):
        if sample["frame_index"] == 0:
            processor.reset()
        expected = without(sample, {"episode_index", "frame_index", "action", "action_is_pad", "action_mask"})
        assert fingerprint(processor.observe(stored[row])) == fingerprint(expected)
        np.testing.assert_allclose(processor.restore("action", sample["action"])[0], stored[row][action], atol=1e-3)
    for wrong in [None, 3]:
        with pytest.raises(ValueError, match="dataset"):
            data.processor(wrong)


@pytest.mark.parametrize("keys", [{}, {"augment": {"preset": "lerobot"}}], ids=["plain", "augmented"])
def test_video_is_exact_with_augment_and_close_without(tmp_path, keys):
    ramp = np.linspace(40, 200, 64)
    picture = np.stack(np.broadcast_arrays(ramp, ramp[:, None], ramp[::-1]), -1).astype(np.uint8)
    robot = write_lerobot(tmp_path, lengths={0: 2}, cameras={FRONT: Camera(frames={0: np.stack([picture] * 2)})})
    data = epifeed.Dataset(robot, {"fields": {FRONT: {"resize": [24, 24], **keys}}})
    observed = data.processor().observe({FRONT: epifeed.Dataset(robot)[0][FRONT]})[FRONT]
    assert np.abs(observed.astype(int) - data.evaluation()[0][FRONT]).max() <= (0 if keys else 3)


@pytest.mark.parametrize("size", [(480, 640), (640, 480), (5, 7)])
def test_a_live_frame_of_any_size_is_resized_as_pillow_does(robot, size):
    frame = np.array(Image.fromarray(FRAMES[0]).resize(size[::-1]))
    expected = np.array(Image.fromarray(frame).resize((12, 9), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(processor_of(robot).observe({FRONT: frame})["camera"], expected, atol=1)


@pytest.mark.parametrize("case", ["picture", "letterbox", "square", "lerobot", "groot"])
def test_a_live_frame_gives_what_a_dataset_of_its_size_would(robot, tmp_path, case):
    frame = pattern((1, 480, 640, 3), np.uint8)
    data = epifeed.Dataset(robot, {"fields": {"x": OBSERVED[case]}})
    large = epifeed.Dataset(write_buffer(tmp_path / "large.zarr", [1], {FRONT: frame}), data.recipe).evaluation()
    assert fingerprint(data.processor().observe({FRONT: frame[0]})) == fingerprint(without(large[0], INDICES))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "lists": np.ndarray.tolist,
    "tensors": lambda array: torch.tensor(array, requires_grad=array.dtype.kind == "f"),
    "permuted tensors": lambda array: torch.tensor(array.T.copy()).permute(*reversed(range(array.ndim))),
    "backwards": lambda array: array[..., ::-1].copy()[..., ::-1],
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "wider": lambda array: array.astype(np.float64 if array.dtype.kind == "f" else np.int64),
    "read-only": read_only,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_changes_nothing(robot, form):
    expected = processor_of(robot).observe({STATE: COLUMNS[STATE][0], FRONT: FRAMES[0]})
    got = processor_of(robot).observe({STATE: FORMS[form](COLUMNS[STATE][0]), FRONT: FORMS[form](FRAMES[0])})
    assert fingerprint(got) == fingerprint(expected)


def test_a_pillow_picture_and_single_numbers_are_taken(robot):
    processor = processor_of(robot, mode={}, camera={"from": FRONT})
    for mode in [3, 3.0, [3], np.int8(3), torch.tensor(3)]:
        observed = processor.observe({"mode": mode, FRONT: Image.fromarray(FRAMES[0])})
        assert fingerprint(observed) == fingerprint({"mode": np.int32(3), "camera": FRAMES[0]})


def test_arrays_may_be_reused_and_results_changed(robot):
    processor = processor_of(robot, x={"from": FRONT, "offsets": [-1, 0]})
    frame = FRAMES[0].copy()
    processor.observe({FRONT: frame})["x"][:] = 0
    frame[:] = FRAMES[1]
    np.testing.assert_array_equal(processor.observe({FRONT: frame})["x"], FRAMES[:2])


RESTORED = {
    "poses": POLICY["action"],
    "world": {"poses": [{**POSE, "as": "quat-wxyz"}], "relative": {"to": STATE}, "normalize": "mean-std"},
    "per step": {"relative": {"to": STATE, "absolute": [-1]}, "normalize": "quantile", "stats_per": "step"},
    "slots": {"divide": 3, "width": 9, "slots": [8, 7, 0, 1, 2, 5, 4], "normalize": "min-max"},
    "slots without padding": {"width": 7, "slots": [6, 5, 4, 3, 2, 1, 0]},
    "picked": {"dimensions": [6, 1], "relative": {"to": STATE, "columns": [6, 1]}},
}


@pytest.mark.parametrize("case", RESTORED)
def test_restore_gives_the_stored_actions_back(robot, tmp_path, case):
    data = epifeed.Dataset(robot, {"fields": {"action": {"offsets": [0, 1, 2], **RESTORED[case]}}})
    processor = through_a_file(data, tmp_path)
    windows = COLUMNS["action"][robot.window([0, 1, 2])[0]][..., RESTORED[case].get("dimensions", slice(None))]
    for (sample, _), stored in zip(replay(processor, data.evaluation()), windows, strict=True):
        np.testing.assert_allclose(processor.restore("action", sample["action"]), stored, atol=2e-5)


def test_a_prediction_is_composed_with_the_last_observation(robot):
    processor = processor_of(robot, action={"offsets": [0, 1], "poses": [{**POSE, "as": "rotvec"}], "relative": LOCAL})
    predicted = pattern((2, 5, 7), np.float64) / 900
    for row in [3, 4]:
        processor.observe(step(row))
    state = COLUMNS[STATE][4].astype(np.float64)
    turn, flat = Rotation.from_euler("xyz", state[3:6]), predicted.reshape(-1, 7)
    angles = (turn * Rotation.from_rotvec(flat[:, 3:6])).as_euler("xyz")
    expected = np.column_stack([state[:3] + turn.apply(flat[:, :3]), angles, flat[:, 6]]).reshape(2, 5, 7)
    np.testing.assert_allclose(processor.restore("action", predicted), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("predicted", "dtype", "shape"),
    [
        (np.ones(3, np.float16), np.float32, (2,)),
        ([[1.0, 1.0, 0.0]], np.float64, (1, 2)),
        (np.ones((0, 4, 3), np.float32), np.float32, (0, 4, 2)),
        (np.ones((3, 4), np.float32).T, np.float32, (4, 2)),
        (torch.ones(2, 1, 3, requires_grad=True), torch.float32, (2, 1, 2)),
        (torch.ones(2, dtype=torch.bfloat16), torch.float32, (2,)),
        (torch.ones(3, dtype=torch.float64), torch.float64, (2,)),
    ],
)
def test_restore_keeps_leading_axes_and_the_kind_of_array(robot, predicted, dtype, shape):
    restored = processor_of(robot, force={"divide": [2, 5], "width": 3, "offsets": [0, 1]}).restore("force", predicted)
    assert (restored.dtype, restored.shape) == (dtype, shape)
    np.testing.assert_array_equal(restored, np.broadcast_to([2, 5], shape))


REFUSED = {
    "a short vector": (
        lambda p: p.observe(step(5, **{STATE: [1.0]})),
        r'"observation.state" has the shape \[1\].*\[7\]',
    ),
    "a batch": (lambda p: p.observe(step(5, **{STATE: COLUMNS[STATE][:1]})), r"shape \[1, 7\]; pass one step"),
    "ragged lists": (lambda p: p.observe(step(5, **{STATE: [[1], []]})), r"'observation.state' is no array"),
    "nothing for a source": (lambda p: p.observe({STATE: None}), r"'observation.state' is a NoneType"),
    "text for numbers": (lambda p: p.observe(step(5, **{STATE: "up"})), r'"observation.state".*text'),
    "complex numbers": (lambda p: p.observe(step(5, **{STATE: np.ones(7, complex)})), r"observation.state.*complex"),
    "numbers for text": (lambda p: p.observe(step(5, task=2)), r'"task" is int64.*pass one text'),
    "a list of texts": (lambda p: p.observe(step(5, task=["a"])), r"'task' is a list"),
    "bytes that are no text": (lambda p: p.observe(step(5, task=b"\xff")), r"task"),
    "half a character": (lambda p: p.observe(step(5, task="\ud83e")), r"task"),
    "fractions for whole numbers": (lambda p: p.observe(step(5, mode=0.5)), r'"mode" has values that are no int32'),
    "channels first": (lambda p: p.observe(step(5, **{FRONT: FRAMES[0].T})), r"front.*\[height, width, 3\]"),
    "a picture of floats": (
        lambda p: p.observe(step(5, **{FRONT: FRAMES[0] / 255})),
        r"front.* is float64; pass uint8",
    ),
    "levels above 255": (lambda p: p.observe(step(5, **{FRONT: FRAMES[0] + np.int64(9)})), r"front.*no uint8"),
    "an empty picture": (lambda p: p.observe(step(5, **{FRONT: FRAMES[0, :0]})), r"front"),
    "another size without resize": (lambda p: p.observe(step(5, depth=COLUMNS["depth"][0].T)), r"depth.*resize"),
    "a pose that is not a number": (lambda p: p.observe(step(5, action=np.full(7, np.nan))), r"done"),
    "the recipe's name": (lambda p: p.observe({"camera": FRAMES[0], STATE: COLUMNS[STATE][0]}), r"stored field.*front"),
    "a group's name": (lambda p: p.observe({"state.arm": np.ones(6), "task": "a"}), r"state.arm.*observation.state"),
    "no known name": (lambda p: p.observe({"observation.stat": 1}), r'takes no "observation.stat".*observation.state'),
    "no dict": (lambda p: p.observe([1, 2]), r"give a dict"),
    "a goal that no field takes": (lambda p: p.set_goal({"mode": 1}), r"no field takes these as its goal"),
    "a goal of the wrong shape": (lambda p: p.set_goal({"force": [1.0]}), r'"force" has the shape \[1\]'),
    "restoring an unknown field": (lambda p: p.restore("actions", np.ones(12)), r'no field "actions".*action'),
    "restoring a picture": (lambda p: p.restore("camera", np.ones((9, 12, 3))), r'"camera" cannot be restored'),
    "restoring the wrong width": (lambda p: p.restore("action", np.ones((3, 7))), r'"action".*\[3, 7\].*end in \[12\]'),
    "restoring one number": (lambda p: p.restore("action", 1.0), r'"action".*end in \[12\]'),
    "restoring text": (lambda p: p.restore("action", "up"), r"action"),
    "restoring ragged lists": (lambda p: p.restore("action", [[1], []]), r"action"),
    "restoring by a number": (lambda p: p.restore(0, np.ones(12)), r"field"),
    "restoring NaN": (lambda p: p.restore("state", [[0] * 7, [0, 0, np.nan] + [0] * 4]), r"row 1, dimension 2.*NaN"),
    "restoring beyond float32": (lambda p: p.restore("goal", np.float32([3e38, 0])), r'"goal".*would be 3.*e39'),
    "restoring no rotation": (lambda p: p.restore("done", np.zeros(10)), r'"done" cannot be restored: in row 0'),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_cause_and_changes_nothing(robot, case):
    fields = {
        **POLICY,
        "mode": {"offsets": [-2, 0]},
        "arm": {"from": "state.arm"},
        "depth": {"layout": "chw"},
        "goal": {"from": "force", "at": "last", "divide": 10},
        "done": {"from": "action", "poses": SIX},
    }
    processor = processor_of(robot, **fields)
    untouched = copy.deepcopy(processor)
    for each in [processor, untouched]:
        each.set_goal(step(8))
        each.observe(step(0))
    call, message = REFUSED[case]
    with pytest.raises(epifeed.Error, match=message) as raised:
        call(processor)
    assert isinstance(raised.value, ValueError)
    predicted = pattern((12,)) / 500
    np.testing.assert_array_equal(processor.restore("action", predicted), untouched.restore("action", predicted))
    assert fingerprint(processor.observe(step(1))) == fingerprint(untouched.observe(step(1)))


def test_restore_needs_its_reference_from_the_very_last_step(robot):
    processor = processor_of(robot)
    message = r'"action" is relative to "observation.state"; pass that to `observe`'
    for forget in [processor.reset, lambda: processor.observe({FRONT: FRAMES[1]})]:
        processor.observe(step(0))
        forget()
        with pytest.raises(ValueError, match=message):
            processor.restore("action", np.ones(12))


def test_statistics_for_each_step_need_the_whole_window(robot):
    with pytest.raises(ValueError, match=r"must end in \[3, 7\]"):
        processor_of(robot, x=OBSERVED["per step"]).restore("x", np.ones((2, 7)))


def test_a_gap_that_a_window_needs_is_an_error_until_the_reset(robot):
    processor = processor_of(robot)
    processor.observe(step(0))
    processor.observe(step(1, **{STATE: None}))
    with pytest.raises(ValueError, match=r'"state" reaches back to step 1.*"observation.state" was not passed'):
        processor.observe(step(2))
    processor.reset()
    assert processor.observe(step(2))["state_is_pad"].tolist() == [True, False]


def test_clips_have_no_processor(robot):
    with pytest.raises(ValueError, match=r"clips: a processor works a step at a time"):
        epifeed.Dataset(robot, {"clips": {"length": 2}}).processor()


def test_a_path_is_not_taken_for_a_processor():
    with pytest.raises(ValueError, match=r"Processor.load\(path\)"):
        epifeed.Processor("processor.json")


def test_a_file_or_a_pickle_holds_nothing_of_the_episode(robot, tmp_path):
    processor = processor_of(robot, **POLICY, said=OBSERVED["wordings"])
    processor.save(tmp_path / "before.json")
    first = processor.observe(step(0, task="something new"))
    processor.observe(step(1))
    pickle.loads(pickle.dumps(processor)).save(tmp_path / "after.json")
    assert (tmp_path / "after.json").read_bytes() == (tmp_path / "before.json").read_bytes()
    assert fingerprint(pickle.loads(pickle.dumps(processor)).observe(step(0, task="something new"))) == fingerprint(
        first
    )


# Files like this one lie beside checkpoints. Never change it: a later release must give the same values.
VERSION_1 = """{
  "format": "epifeed-processor",
  "version": 1,
  "fps": 10.0,
  "sources": [
    {"name": "q", "dtype": "float32", "shape": [3], "names": ["x", "y", "grip"]},
    {"name": "command", "dtype": "float32", "shape": [7]},
    {"name": "hand", "dtype": "float64", "shape": [7]},
    {"name": "camera", "dtype": "uint8", "shape": [4, 4, 3], "kind": "picture"},
    {"name": "task", "dtype": "text", "shape": [], "kind": {"labels": ["lift", "push"]}}
  ],
  "groups": {"state.arm": {"field": "q", "start": 0, "stop": 2}},
  "fields": {
    "arm": {
      "from": "state.arm", "seconds": [-0.05, 0.0], "between": "linear", "width": 3,
      "normalize": "min-max", "stats": {"min": [0.0, 0.0], "max": [4.0, 8.0]}
    },
    "grip": {"from": "q", "dimensions": ["grip"], "divide": 2.0},
    "view": {"from": "camera", "resize": [1, 2], "filter": "area", "layout": "chw", "augment": {"preset": "lerobot"}},
    "ids": {"from": "task", "tokenize": {"length": 3, "ids": {"": [1], "lift": [5, 1], "push": [6, 7, 1]}}},
    "action": {
      "from": "command", "offsets": {"start": 0, "stop": 2},
      "poses": [{"position": [0, 1, 2], "rotation": [3, 4, 5, 6], "stored": "quat-xyzw", "as": "rotvec"}],
      "relative": {"to": "hand", "frame": "local"}
    }
  },
  "fixed": [{"name": "dataset_index", "dtype": "int64", "shape": [], "value": 2.0}]
}"""


def test_a_file_of_version_1_keeps_its_values(tmp_path):
    (tmp_path / "processor.json").write_text(VERSION_1)
    processor = epifeed.Processor.load(tmp_path / "processor.json")
    processor.observe({"q": [0, 0, 0]})
    frame = np.uint8([[[10, 20, 30], [30, 40, 50], [0, 0, 0], [200, 100, 50]]] * 2)
    # The hand is at (1, 2, 3), a quarter turn about z.
    hand = [1, 2, 3, 0, 0, 0.5**0.5, 0.5**0.5]
    expected = {
        "arm": np.float32([[0, -0.5, 0], [1, 0, 0]]),
        "arm_is_pad": [False, False],
        "arm_mask": [True, True, False],
        "grip": np.float32([1.5]),
        "view": np.uint8([[[20, 100]], [[30, 50]], [[40, 25]]]),
        "ids": np.int64([5, 1, 0]),
        "ids_mask": [True, True, False],
        "task": "lift",
        "dataset_index": np.int64(2),
    }
    observed = processor.observe({"q": [4, 4, 3], "camera": frame, "task": "lift", "hand": hand})
    assert fingerprint(observed) == fingerprint(expected)
    restored = processor.restore("action", [1, 0, 0, 0, 0, -np.pi / 2])
    np.testing.assert_allclose(restored, [1, 3, 3, 0, 0, 0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (VERSION_1, "", r"no saved processor"),
        (VERSION_1, VERSION_1[:300], r"no saved processor: EOF"),
        (VERSION_1, "[]", r"no saved processor: its `format`"),
        (VERSION_1, '{"fields": {"action": {}}}', r"no saved processor: its `format`"),
        ('"version": 1', '"version": 2', r"version 2; upgrade epifeed"),
        ('"version": 1,', "", r"no saved processor.*version"),
        ('"sources"', '"source"', r"missing field `sources`"),
        ('"dtype": "uint8"', '"dtype": "uint7"', r"sources\[3\].dtype"),
        ('"shape": [4, 4, 3]', '"shape": [4]', r"camera"),
        ('"name": "hand"', '"name": "foot"', r"hand"),
        ('"stop": 2}},', '"stop": 9}},', r"state.arm"),
        ('"fps": 10.0', '"fps": null', r"arm.*fps"),
        ('"max": [4.0, 8.0]', '"max": [4.0, 8.0, 1.0]', r"arm"),
        ('{"min": [0.0, 0.0], "max": [4.0, 8.0]}', '"stats.json"', r"arm"),
        ('"divide": 2.0', '"multiply": 2.0', r"grip.*multiply"),
        ('"divide": 2.0', '"summary": "mean"', r"no use for `summary`"),
        ('"shape": [], "value"', '"shape": [4294967296, 4294967296], "value"', r"dataset_index.* larger than a sample"),
    ],
    ids=lambda text: text[:24],
)
def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path, old, new, message):
    (tmp_path / "broken.json").write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=rf"broken\.json: .*{message}"):
        epifeed.Processor.load(tmp_path / "broken.json")


def test_a_file_that_cannot_be_read_or_written_is_named(robot, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.json"):
        epifeed.Processor.load(tmp_path / "missing.json")
    (tmp_path / "policy.pt").write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(epifeed.Error, match=r"policy\.pt"):
        epifeed.Processor.load(tmp_path / "policy.pt")
    with pytest.raises(OSError, match=r"policy\.pt"):
        processor_of(robot).save(tmp_path / "policy.pt/processor.json")
