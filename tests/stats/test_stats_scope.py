"""Which values statistics cover: a whole dataset, the chosen episodes, a pool of datasets, or part of a field."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import epifeed
from support.processes import command
from support.samples import read_all
from support.writers.lerobot import STATE, VERSIONS, save, write_lerobot
from support.writers.zarrs import pattern, write_buffer

ENGINES = ["native", "wasm"]
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
MODALITY = {
    "state": {"arm": {"start": 0, "end": 3}, "hand": {"start": 3, "end": 4}},
    "action": {"arm": {"start": 0, "end": 3}, "hand": {"start": 3, "end": 4}},
}
POOL = {
    "a.zarr": ([10, 20], pattern((30, 3), np.float64)),
    "b.zarr": ([50, 40], pattern((90, 3), np.float64, 1) / 4 + 700),
    "c.zarr": ([12], pattern((12, 2), np.float64, 2)),
}
A, B, C = (values for _, values in POOL.values())


def described(values):
    values = np.asarray(values, np.float64)
    moments = {name: getattr(values, name)(0) for name in ["min", "max", "mean", "std"]}
    return moments | {name: np.quantile(values, share, axis=0) for name, share in QUANTILES.items()}


def pooled(parts, weights):
    """The mean and deviation are those of rows drawn with each dataset's weight."""
    rows = np.concatenate(parts)
    chances = np.concatenate(
        [np.full(len(part), weight / len(part)) for part, weight in zip(parts, weights, strict=True)]
    )
    mean = np.average(rows, 0, chances)
    own = [described(part) for part in parts]
    return {
        "mean": mean,
        "std": np.sqrt(np.average((rows - mean) ** 2, 0, chances)),
        **{name: np.min([entry[name] for entry in own], 0) for name in ["min", "q01", "q10"]},
        **{name: np.max([entry[name] for entry in own], 0) for name in ["max", "q90", "q99"]},
    }


def assert_describes(recipe, expected, name="action"):
    for statistic, values in expected.items():
        assert_allclose(recipe["fields"][name]["stats"][statistic], np.ravel(values), 1e-9, 1e-9, err_msg=statistic)


def normalised(mode="min-max", **keys):
    return {"action": {"normalize": mode, **keys}}


def in_range(values, of):
    return 2 * (values - of.min(0)) / np.ptp(of, axis=0) - 1


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    data = write_lerobot(tmp_path_factory.mktemp("robot"), cameras={})
    save(data.root / "meta/modality.json", MODALITY)
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    for name, (lengths, values) in POOL.items():
        write_buffer(folder / name, lengths, {"action": values})
    return folder


@pytest.fixture
def damaged(tmp_path):
    """Episode 1's table is cut short."""
    data = write_lerobot(tmp_path / "robot", "v2.1", cameras={})
    data.tables[1].write_bytes(data.tables[1].read_bytes()[:100])
    return data


@pytest.mark.parametrize(
    ("keys", "episodes"),
    [
        ({"episodes": [3, 1]}, [1, 3]),
        ({"exclude": [2, 0, 2]}, [1, 3]),
        ({"episodes": [0, 1, 2], "exclude": [1, 3]}, [0, 2]),
        ({"filter": {"min_length": 8}}, [0, 2]),
        ({"filter": {"task_contains": "cube"}}, [0, 3]),
        ({"exclude": [0], "limit": 2}, [1, 2]),
        ({"episodes": [0, 2], "anchors": {"drop_first": 2, "drop_last": 3}}, [0, 2]),
    ],
    ids=str,
)
def test_statistics_cover_every_step_of_the_chosen_episodes_only_on_request(robot, keys, episodes):
    action = robot.columns["action"]
    recipe = {"fields": normalised(), **keys}
    for scope, rows in [(None, action), ("episodes", action[robot.rows(*episodes)]), ("dataset", action)]:
        data = epifeed.Dataset(robot, {**recipe, "stats_over": scope})
        assert data.episodes == episodes
        assert_describes(data.recipe, described(rows))


@pytest.mark.parametrize("engine", ENGINES)
def test_validation_is_normalised_with_the_statistics_of_the_training_episodes(robot, engine):
    recipe = {"fields": normalised(), "split": {"validation": 0.5, "part": "train"}, "stats_over": "episodes"}
    loader = epifeed.Loader(robot, recipe, batch_size=64, engine=engine)
    held_out = sorted({0, 1, 2, 3} - set(loader.episodes))
    (batch,) = loader.evaluation(part="validation")
    action = robot.columns["action"]
    assert_allclose(
        batch["action"], in_range(action[robot.rows(*held_out)], action[robot.rows(*loader.episodes)]), atol=1e-6
    )


def test_a_resolved_recipe_keeps_its_statistics_for_other_episodes(robot):
    resolved = epifeed.Dataset(robot, {"fields": normalised(), "episodes": [1], "stats_over": "episodes"}).recipe
    again = epifeed.Dataset(robot, {**resolved, "episodes": [2]})
    assert_describes(again.recipe, described(robot.columns["action"][robot.rows(1)]))


def test_the_scope_leaves_stored_statistics_as_they_are(robot):
    recipe = {"fields": normalised(stats="stored"), "episodes": [1], "stats_over": "episodes"}
    assert_describes(epifeed.Dataset(robot, recipe).recipe, {"max": robot.columns["action"].max(0)})


def test_excluding_an_episode_moves_no_other_across_the_split(robot):
    recipe = {"split": {"validation": 0.5, "part": "train"}}
    first, second = epifeed.Dataset(robot, recipe).episodes
    data = epifeed.Dataset(robot, {**recipe, "exclude": [first]})
    assert data.episodes == [second]
    assert data.evaluation(part="validation").episodes == sorted({0, 1, 2, 3} - {first, second})


def test_an_excluded_episode_that_is_damaged_stops_only_statistics_of_the_whole_dataset(damaged):
    sound = damaged.columns["action"][damaged.rows(0, 2, 3)]
    assert_allclose(read_all(damaged, {"fields": {"action": {}}, "exclude": [1]})["action"], sound)
    recipe = {"fields": normalised(), "exclude": [1]}
    with pytest.raises(epifeed.Error, match=r'episode_000001\.parquet.*stats_over = "episodes"'):
        epifeed.Dataset(damaged, recipe)
    assert_allclose(
        read_all(damaged, {**recipe, "stats_over": "episodes"})["action"], in_range(sound, sound), atol=1e-6
    )


def test_the_stats_command_follows_the_recipes_scope_unless_it_is_given_episodes(damaged, tmp_path):
    save(tmp_path / "r.json", {"fields": normalised(), "exclude": [1], "stats_over": "episodes"})
    for words, episodes in [([], [0, 2, 3]), (["--episodes", "2"], [2])]:
        printed = json.loads(command("stats", damaged, "--recipe", tmp_path / "r.json", "--json", *words).stdout)
        assert_allclose(
            printed["action"]["mean"], described(damaged.columns["action"][damaged.rows(*episodes)])["mean"]
        )


def test_a_state_goes_by_the_episodes_that_are_left(robot):
    def loader(**keys):
        return epifeed.Loader(robot, {"fields": normalised(), **keys}, batch_size=5, seed=2)

    first = loader(exclude=[1])
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    resumed = loader(episodes=[0, 2, 3])
    resumed.load_state_dict(state)
    assert [batch["action"].tolist() for batch in resumed] == [batch["action"].tolist() for batch in batches]
    with pytest.raises(ValueError, match="episodes"):
        loader(exclude=[2]).load_state_dict(state)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude": [4]}, "exclude: there is no episode 4"),
        ({"exclude": [0, 1, 2, 3]}, "no samples.*`exclude`"),
        ({"exclude": 3}, "exclude: "),
        ({"stats_over": "all"}, "stats_over: .*dataset, episodes"),
    ],
    ids=str,
)
def test_a_wrong_choice_of_episodes_is_refused_by_its_key(robot, keys, message):
    with pytest.raises(epifeed.Error, match=message):
        epifeed.Dataset(robot, keys)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("weights", [None, [5, 1]], ids=["by size", "by weight"])
def test_pooled_datasets_are_normalised_alike(folder, weights, engine):
    datasets = [{"path": path, "weight": weights and weights[at]} for at, path in enumerate(["a.zarr", "b.zarr"])]
    recipe = {"fields": normalised("mean-std"), "stats": "pooled", "datasets": datasets}
    loader = epifeed.Loader(folder, recipe, batch_size=120, engine=engine)
    expected = pooled([A, B], weights or [30, 90])
    for dataset in loader.recipe["datasets"]:
        assert_describes(dataset, {**expected, "count": [120] * 3})
    (batch,) = loader.evaluation()
    assert_allclose(batch["action"], (np.concatenate([A, B]) - expected["mean"]) / expected["std"], atol=1e-6)
    assert_allclose(loader.processor(dataset=0).restore("action", np.zeros(3)), expected["mean"], 1e-6)


@pytest.mark.parametrize(
    "own", [{"stats": "computed"}, {"stats": False}, {"fields": {"action": {"stats": "computed"}}}]
)
def test_another_robot_stays_out_of_the_pool(folder, own):
    datasets = [{"path": "a.zarr"}, {"path": "c.zarr", **own}, {"path": "b.zarr"}]
    recipe = {"fields": normalised(width=3), "stats": "pooled", "datasets": datasets}
    first, other, last = epifeed.Dataset(folder, recipe).recipe["datasets"]
    assert_describes(other, described(C))
    for dataset in [first, last]:
        assert_describes(dataset, pooled([A, B], [30, 90]))


def test_statistics_of_different_widths_cannot_be_pooled(folder):
    recipe = {"fields": normalised(width=3, stats="pooled"), "datasets": [{"path": path} for path in POOL]}
    with pytest.raises(epifeed.Error, match=r"fields\.action: .*datasets\[0\].*datasets\[2\] cannot be pooled"):
        epifeed.Dataset(folder, recipe)


def test_a_pool_can_cover_the_chosen_episodes_of_each_dataset(folder):
    datasets = [{"path": "a.zarr", "exclude": [0]}, {"path": "b.zarr", "episodes": [0]}]
    recipe = {"fields": normalised(), "stats": "pooled", "stats_over": "episodes", "datasets": datasets}
    assert_describes(epifeed.Dataset(folder, recipe).recipe["datasets"][1], pooled([A[10:], B[:50]], [20, 50]))


def test_a_pool_of_one_dataset_is_its_own_statistics(folder):
    assert_describes(
        epifeed.Dataset(folder / "a.zarr", {"fields": normalised(), "stats": "pooled"}).recipe, described(A)
    )


@pytest.mark.filterwarnings("error::epifeed.DataWarning")
def test_only_a_dimension_that_is_constant_in_the_whole_pool_gets_a_warning(tmp_path):
    for name, constant in {"one": 1, "same": 1, "other": 2}.items():
        write_buffer(tmp_path / name, [30], {"action": np.column_stack([A[:, 0], np.full(30, constant)])})
    recipe = {"fields": normalised(), "stats": "pooled"}
    epifeed.Dataset(tmp_path, {**recipe, "datasets": [{"path": "one"}, {"path": "other"}]})
    with pytest.warns(epifeed.DataWarning, match='"action" is constant or nearly so in dimension 1'):
        epifeed.Dataset(tmp_path, {**recipe, "datasets": [{"path": "one"}, {"path": "same"}]})


PARTS = [
    ({"dimensions": [3, 0]}, [3, 0]),
    ({"dimensions": ["elbow", -1]}, [1, 3]),
    ({"from": "action.arm"}, [0, 1, 2]),
    ({"from": ["state.hand", "action.arm"]}, [7, 0, 1, 2]),
    ({"from": ["action.hand", STATE], "dimensions": [4, 0]}, [7, 3]),
]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("keys", "columns"), PARTS, ids=str)
def test_stored_statistics_are_cut_and_joined_as_the_values_are(tmp_path, version, keys, columns):
    data = write_lerobot(tmp_path, version, cameras={})
    save(tmp_path / "meta/modality.json", MODALITY)
    values = np.hstack([data.columns["action"], data.columns[STATE]])[:, columns]
    got = read_all(data, {"fields": normalised(stats="stored", **keys)})
    assert_allclose(got["action"], in_range(values, values), atol=1e-6)


@pytest.mark.parametrize(("keys", "columns"), PARTS, ids=str)
def test_a_file_of_whole_fields_serves_their_parts(robot, tmp_path, keys, columns):
    command("stats", robot, "--episodes", "0,1", "--out", tmp_path / "s.json")
    values = np.hstack([robot.columns["action"], robot.columns[STATE]])[robot.rows(0, 1)][:, columns]
    data = epifeed.Dataset(robot, {"fields": normalised(stats=str(tmp_path / "s.json"), **keys)})
    assert_describes(data.recipe, described(values))


@pytest.mark.filterwarnings("error::epifeed.DataWarning")
def test_a_file_of_fewer_episodes_is_not_taken_for_a_sign_of_nan(robot, tmp_path):
    save(tmp_path / "r.json", {"fields": normalised(), "exclude": [1], "stats_over": "episodes"})
    command("stats", robot, "--recipe", tmp_path / "r.json", "--out", tmp_path / "s.json")
    data = epifeed.Dataset(robot, {"fields": normalised(), "exclude": [1], "stats": str(tmp_path / "s.json")})
    assert_describes(data.recipe, described(robot.columns["action"][robot.rows(0, 2, 3)]))


def test_a_file_of_some_dimensions_is_refused_for_others(robot, tmp_path):
    save(tmp_path / "r.json", {"fields": normalised(dimensions=[0, 1])})
    command("stats", robot, "--recipe", tmp_path / "r.json", "--out", tmp_path / "s.json")
    with pytest.raises(epifeed.Error, match=r's\.json.*no statistics here of "action"'):
        epifeed.Dataset(robot, {"fields": normalised(dimensions=[1, 0], stats=str(tmp_path / "s.json"))})


def test_statistics_for_each_step_are_saved_as_rows_and_serve_only_that_window(robot, tmp_path):
    keys = {"from": "action.arm", "offsets": [0, 2, 5], "relative": {"to": "state.arm"}, "stats_per": "step"}
    save(tmp_path / "r.json", {"fields": normalised(**keys)})
    command("stats", robot, "--recipe", tmp_path / "r.json", "--out", tmp_path / "s.json")
    rows, padded = robot.window(keys["offsets"])
    relative = (robot.columns["action"][rows] - robot.columns[STATE][:, None])[..., :3]
    steps = [described(relative[~padded[:, step], step]) for step in range(3)]
    expected = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
    assert_allclose(json.loads((tmp_path / "s.json").read_text())["action"]["q99"], expected["q99"], strict=True)

    keys["stats"] = str(tmp_path / "s.json")
    assert_describes(epifeed.Dataset(robot, {"fields": normalised(**keys)}).recipe, expected)
    for change in [{"offsets": [0, 2, 4]}, {"stats_per": None}]:
        with pytest.raises(epifeed.Error, match='no statistics here of "action"'):
            epifeed.Dataset(robot, {"fields": normalised(**keys | change)})


@pytest.mark.parametrize(
    "keys",
    [{"stats_per": "step"}, {"poses": [{"rotation": [0, 1, 2], "stored": "rotvec", "as": "rot6d-rows"}]}],
    ids=lambda keys: next(iter(keys)),
)
def test_stored_statistics_are_refused_for_values_that_they_do_not_describe(robot, keys):
    with pytest.raises(epifeed.Error, match=rf"fields\.action: .*`{next(iter(keys))}`"):
        epifeed.Dataset(robot, {"fields": normalised(stats="stored", offsets=[0, 1], **keys)})
