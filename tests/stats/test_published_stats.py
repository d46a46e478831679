"""The statistics files of openpi and GR00T, written here in the layouts that those trainers save."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import epifeed
from support.samples import read_all
from support.writers.lerobot import STATE, save, write_lerobot

ENGINES = ["native", "wasm"]
GROUPS = {"arm": slice(0, 3), "hand": slice(3, 4)}
HORIZON = 4
WINDOW = {"offsets": {"start": 0, "stop": HORIZON}}
RELATIVE = {
    "from": ["action.hand", "action.arm"],
    "relative": {"to": ["state.hand", "state.arm"]},
    "stats_per": "step",
    **WINDOW,
}


def entry(values, names=("mean", "std", "min", "max", "q01", "q99")):
    values = values.astype(np.float64)
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    known = {name: getattr(values, name)(0) for name in ["mean", "std", "min", "max"]} | {"q01": low, "q99": high}
    return {name: known[name].tolist() for name in names}


def openpi_entry(values, width=None):
    """A padded dimension's quantiles are edges of a histogram that reaches 1e-10 past its values."""
    padding = {"mean": 0.0, "std": 0.0, "q01": -4e-14, "q99": -4e-14}
    extra = (width or values.shape[1]) - values.shape[1]
    return {name: row + [padding[name]] * extra for name, row in entry(values, padding).items()}


def by_group(values):
    return {name: entry(values[..., columns]) for name, columns in GROUPS.items()}


def by_quantiles(values, of):
    low, high = np.quantile(of.astype(np.float64), [0.01, 0.99], axis=0)
    return 2 * (values - low) / (high - low) - 1


class Robot:
    """The files describe the steps of episodes 0 and 2 alone, so computed statistics cannot pass for theirs."""

    def __init__(self, folder):
        self.folder = folder
        self.data = write_lerobot(folder / "robot", "v2.0", cameras={})
        slices = {name: {"start": columns.start, "end": columns.stop} for name, columns in GROUPS.items()}
        save(self.data.root / "meta/modality.json", {"state": slices, "action": slices, "video": {}})
        self.state = self.data.columns[STATE]
        self.action = self.data.columns["action"]
        self.seen = self.data.rows(0, 2)
        rows, padded = self.data.window(np.arange(HORIZON))
        self.chunks = self.action[rows]
        self.relative = self.chunks - self.state[:, None]
        self.seen_whole = self.seen & ~padded.any(1)

    def embodiment(self, scale=1):
        return {
            "state": by_group(scale * self.state[self.seen]),
            "action": by_group(scale * self.action[self.seen]),
            "relative_action": by_group(scale * self.relative[self.seen_whole]),
        }

    def read(self, content, keys, name="action", chosen="", engine="native"):
        save(self.folder / "file.json", content)
        field = {"normalize": "quantile", "stats": f"{self.folder / 'file.json'}{chosen}", **keys}
        return read_all(self.data, {"fields": {name: field}}, engine=engine)[name]


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return Robot(tmp_path_factory.mktemp("published"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("width", [None, 32], ids=["as wide as the robot", "padded to the model"])
def test_openpis_file_normalises_states_and_delta_actions_as_openpi_does(robot, tmp_path, width, engine):
    delta = robot.chunks - robot.state[:, None] * [1, 1, 1, 0]
    entries = {
        "state": openpi_entry(robot.state[robot.seen], width),
        "actions": openpi_entry(delta[robot.seen].reshape(-1, 4), width),
    }
    save(tmp_path / "assets/norm_stats.json", {"norm_stats": entries})
    (tmp_path / "recipe.toml").write_text("""
        stats = "assets/norm_stats.json"

        [fields."observation.state"]
        normalize = "mean-std"
        width = 32

        [fields.action]
        offsets = { start = 0, stop = 4 }
        relative = { to = "observation.state", absolute = ["gripper"] }
        normalize = "quantile"
    """)
    got = read_all(robot.data, tmp_path / "recipe.toml", engine=engine)
    state, actions = ({name: np.array(row[:4]) for name, row in entry.items()} for entry in entries.values())
    expected = (robot.state - state["mean"]) / (state["std"] + 1e-6)
    assert_allclose(got[STATE], np.pad(expected, [(0, 0), (0, 28)]), atol=1e-6)
    assert_allclose(
        got["action"], (delta - actions["q01"]) / (actions["q99"] - actions["q01"] + 1e-6) * 2 - 1, atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "source", "chosen", "scale"),
    [
        ("state", "action", "", 1),
        ("proprio", STATE, "", 1),
        ("target", "action", "", 2),
        ("actions", STATE, "", 2),
        ("state", STATE, "#tactile", 3),
    ],
)
def test_openpis_entry_goes_by_the_chosen_name_then_the_fields_then_its_sources(robot, name, source, chosen, scale):
    entries = {key: openpi_entry(robot.state * at) for at, key in enumerate(["state", "actions", "tactile"], 1)}
    got = robot.read({"norm_stats": entries}, {"from": source}, name, chosen)
    assert_allclose(got, by_quantiles(robot.data.columns[source], robot.state * scale), atol=1e-6)


def test_openpis_file_without_quantiles_serves_the_mean_and_deviation_only(robot):
    file = {"norm_stats": {"actions": {"mean": [1, 2, 3, 4], "std": [2, 2, 4, 4], "q01": None, "q99": None}}}
    assert_allclose(robot.read(file, {"normalize": "mean-std"}), (robot.action - [1, 2, 3, 4]) / [2, 2, 4, 4], 1e-6)
    for mode, lacking in {"quantile": "q01", "min-max": "min"}.items():
        with pytest.raises(epifeed.Error, match=rf'file\.json: fields\.action: stats.*lack "{lacking}"'):
            robot.read(file, {"normalize": mode})


@pytest.mark.parametrize(
    ("keys", "name", "chosen", "message"),
    [
        ({"dimensions": [0, 1, 2]}, "action", "", "32 values for 3 dimensions"),
        ({"from": "timestamp"}, "time", "", 'no entry "time".*actions'),
        ({}, "action", "#action", 'no entry "action".*actions'),
    ],
)
def test_openpis_file_is_refused_for_other_values(robot, keys, name, chosen, message):
    with pytest.raises(epifeed.Error, match=rf"file\.json: fields\.{name}: stats.*{message}"):
        robot.read({"norm_stats": {"actions": openpi_entry(robot.action, 32)}}, keys, name, chosen)


def test_groots_dataset_file_is_cut_into_groups(robot):
    file = {"action": entry(robot.action[robot.seen]), "__fingerprints__": {"action": "sha256:00"}}
    expected = by_quantiles(robot.action, robot.action[robot.seen])[:, [3, 0, 1, 2]]
    assert_allclose(robot.read(file, {"from": ["action.hand", "action.arm"]}), expected, atol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["relative_stats", "statistics"])
def test_groots_relative_groups_have_statistics_for_each_step(robot, kind, engine):
    file = {
        "relative_stats": {**robot.embodiment()["relative_action"], "__fingerprints__": {"arm": "sha256:00"}},
        "statistics": {"new_embodiment": robot.embodiment()},
    }[kind]
    got = robot.read(file, {**RELATIVE, "clip": [-1, 1], "length": 6, "width": 5}, engine=engine)
    expected = by_quantiles(robot.relative, robot.relative[robot.seen_whole])[..., [3, 0, 1, 2]]
    assert got.shape[1:] == (6, 5)
    assert_allclose(got[:, :HORIZON, :4], expected.clip(-1, 1), atol=1e-6)


def test_a_group_that_stays_absolute_gets_its_absolute_statistics_at_every_step(robot):
    keys = {**RELATIVE, "relative": {**RELATIVE["relative"], "absolute": [0]}}
    found = robot.read({"gr1": robot.embodiment()}, keys)
    assert_allclose(found[..., :1], by_quantiles(robot.chunks, robot.action[robot.seen])[..., 3:], atol=1e-4)
    assert_allclose(found[..., 1:], by_quantiles(robot.relative, robot.relative[robot.seen_whole])[..., :3], atol=1e-4)
    with pytest.raises(epifeed.Error, match=r'fields\.action: stats.*"hand" in "action"'):
        robot.read(robot.embodiment()["relative_action"], keys)
    with pytest.raises(epifeed.Error, match=r'only a part of "action\.arm"'):
        robot.read({"gr1": robot.embodiment()}, {**keys, "relative": {**keys["relative"], "absolute": [1]}})


@pytest.mark.parametrize("kind", ["statistics", "metadata"])
def test_a_checkpoints_groups_are_joined_in_the_fields_order(robot, kind):
    def saved(tag, scale):
        sections = robot.embodiment(scale) | {"relative_action": {}}
        if kind == "statistics":
            return sections
        del sections["relative_action"]
        described = {name: {"absolute": True, "rotation_type": None, "shape": [1]} for name in GROUPS}
        modalities = {"video": {}, "state": described, "action": described}
        return {"statistics": sections, "modalities": modalities, "embodiment_tag": tag}

    values = np.hstack([robot.state[:, 3:], robot.action[:, :3]])
    keys = {"from": ["state.hand", "action.arm"]}
    both = {"gr1": saved("gr1", 1), "new_embodiment": saved("new_embodiment", 2)}
    for file, chosen, scale in [({"gr1": both["gr1"]}, "", 1), (both, "#gr1", 1), (both, "#new_embodiment", 2)]:
        assert_allclose(
            robot.read(file, keys, chosen=chosen), by_quantiles(values, scale * values[robot.seen]), atol=1e-6
        )


def test_a_recipe_file_names_an_embodiment_beside_itself(robot, tmp_path):
    save(tmp_path / "run#2/statistics.json", {"gr1": robot.embodiment(), "g1": robot.embodiment(2)})
    fields = {"arm": {"from": "action.arm", "normalize": "quantile"}}
    save(tmp_path / "recipe.json", {"stats": "run#2/statistics.json#g1", "fields": fields})
    expected = by_quantiles(robot.action, 2 * robot.action[robot.seen])[:, :3]
    assert_allclose(read_all(robot.data, tmp_path / "recipe.json")["arm"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "chosen", "message"),
    [
        ({"from": "action.arm"}, "", "several embodiments.*g1.*FILE.json#NAME"),
        ({"from": "action.arm"}, "#gr2", 'no embodiment "gr2".*gr1'),
        ({}, "#gr1", "not made of whole groups"),
        ({"from": "action.arm", "dimensions": [0]}, "#gr1", "not made of whole groups"),
        ({"from": "action.arm", "divide": 2}, "#gr1", "stored units"),
        ({**RELATIVE, "stats_per": None}, "#gr1", 'these are of 4.*stats_per = "step"'),
        ({**RELATIVE, "offsets": [0, 1]}, "#gr1", "of 2 steps, and these are of 4"),
        (RELATIVE, "#g1", 'no group "hand" in "relative_action"'),
    ],
)
def test_a_checkpoints_file_is_refused_where_it_does_not_fit(robot, keys, chosen, message):
    file = {"gr1": robot.embodiment(), "g1": robot.embodiment()}
    del file["g1"]["relative_action"]["hand"]
    with pytest.raises(epifeed.Error, match=rf"file\.json: fields\.action: stats.*{message}"):
        robot.read(file, keys, chosen=chosen)


def test_a_datasets_relative_file_is_refused_for_absolute_values_and_its_absolute_file_for_relative_ones(robot):
    cases = [
        (robot.embodiment()["relative_action"], {"from": "action.arm"}),
        ({"action": entry(robot.action)}, RELATIVE),
    ]
    for file, keys in cases:
        with pytest.raises(epifeed.Error, match=r'file\.json.*no statistics here of "action"'):
            robot.read(file, keys)


def test_groups_of_other_widths_are_refused_even_if_they_add_up(robot):
    file = {"gr1": {"action": {"arm": entry(robot.action[:, :2]), "hand": entry(robot.action[:, 2:])}}}
    with pytest.raises(epifeed.Error, match=r"file\.json: fields\.action: stats"):
        robot.read(file, {"from": ["action.arm", "action.hand"]})


def test_a_name_after_a_file_that_goes_by_field_is_refused(robot):
    with pytest.raises(epifeed.Error, match='"#gr1" chooses nothing'):
        robot.read({"action": entry(robot.action)}, {}, chosen="#gr1")
