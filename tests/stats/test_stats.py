"""`epifeed stats`, and where a recipe's statistics come from."""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.processes import command
from support.samples import read_all, read_field
from support.writers.lerobot import FRONT, STATE, VERSIONS, write_lerobot
from support.writers.videos import write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
RELATIVE = {"offsets": [0, 3], "relative": {"to": STATE}, "normalize": "mean-std"}


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "data", cameras={})


def stats(path, *options):
    return json.loads(command("stats", path, "--json", *options).stdout)


def recipe_file(folder, recipe):
    (folder / "recipe.json").write_text(json.dumps(recipe))
    return folder / "recipe.json"


def assert_describes(entry, values, quantile_tolerance=1e-9):
    values = values.astype(np.float64).reshape(len(values), *(values.shape[1:] or [1]))
    for name, reduce in {"min": np.nanmin, "max": np.nanmax, "mean": np.nanmean, "std": np.nanstd}.items():
        assert_allclose(entry[name], reduce(values, 0), rtol=1e-9, atol=1e-9, err_msg=name, strict=True)
    for name, share in QUANTILES.items():
        assert_allclose(
            entry[name], np.nanquantile(values, share, 0), rtol=1e-14, atol=quantile_tolerance, err_msg=name
        )
    assert_array_equal(entry["count"], np.sum(~np.isnan(values), 0))


@pytest.mark.parametrize("version", VERSIONS)
def test_every_lerobot_column_of_numbers_equals_numpy(tmp_path, version):
    columns = {"pose": pattern((34, 2, 3), np.float64), "done": pattern((34,), bool), "note": np.array(["a"] * 34)}
    data = write_lerobot(tmp_path, version, columns=columns)
    entries = stats(data)
    assert set(entries) == set(data.columns) - {"note", "episode_index", "frame_index"}
    for name, entry in entries.items():
        assert_describes(entry, data.columns[name])


def test_a_replay_buffer_equals_numpy_and_its_camera_is_counted_on_request(buffer):
    assert set(stats(buffer)) == {"action", "state"}
    entries = stats(buffer, "--cameras")
    assert_describes(entries["action"], pattern((61, 2)))
    assert_describes(entries["state"], pattern((61, 5), np.float64, salt=1))
    assert_describes(entries["image"], pattern((61, 24, 32, 3), np.uint8).reshape(-1, 3) / 255)


def test_a_raw_recording_counts_only_its_steps_frames_and_keeps_unix_times_exact(tmp_path):
    write_recording(tmp_path, [4, 6])
    for episode, steps in enumerate([4, 6]):
        write_numbered(tmp_path / f"videos/{episode}/0.mp4", np.arange(3 * steps))
    entries = stats(tmp_path, "--cameras")
    times = read_field(tmp_path, "timestamp")
    assert_describes(entries["action"], pattern((10, 2)))
    assert_describes(entries["camera_0"], read_field(tmp_path, "camera_0").reshape(-1, 3) / 255)
    assert_allclose(entries["timestamp"]["std"], [(times - 1.7e9).std()], rtol=1e-7)


def test_videos_have_statistics_only_on_request(clips):
    done = command("stats", clips, "--json")
    assert json.loads(done.stdout) == {}
    assert "--cameras" in done.stderr
    assert_describes(stats(clips, "--cameras")["video"], read_field(clips, "video").reshape(-1, 3) / 255)


def test_a_lerobot_camera_is_decoded_only_on_request(tmp_path):
    data = write_lerobot(tmp_path)
    assert_describes(stats(data, "--cameras")[FRONT], read_field(data, FRONT).reshape(-1, 3) / 255)
    data.videos[FRONT, 3].write_bytes(b"no video")
    assert_describes(stats(data)["action"], data.columns["action"])
    assert data.videos[FRONT, 3].name in command("stats", data, "--cameras", status=1).stderr


def test_data_too_large_to_keep_gives_the_same_close_values_for_any_threads_and_format(tmp_path, monkeypatch):
    lengths = {0: 30_000, 1: 1, 2: 25_000, 3: 15_000}
    values = np.random.default_rng(0).normal(size=(70_001, 32)).astype(np.float32)
    values[:, 1] = values[:, 1] > 0.5
    values[:, 2] = np.sort(values[:, 2])
    values[5, 3] = 1e12
    table = write_lerobot(tmp_path / "table", "v3.0", lengths, {}, {"action": values})
    arrays = write_buffer(tmp_path / "b.zarr", list(lengths.values()), {"action": values}, chunks=(9000, 32))
    recipe = recipe_file(tmp_path, {"fields": {"action": {}}})
    entries = []
    for path, threads in [(table, 1), (table, 2), (table, 5), (arrays, 3)]:
        monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path / f"cache-{threads}"))
        entries.append(stats(path, "--recipe", recipe, "--threads", threads)["action"])
    assert entries[1:] == entries[:1] * 3
    assert_describes(entries[0], values, quantile_tolerance=1e-3)
    assert [entries[0][name][1] for name in QUANTILES] == [0, 0, 0, 1, 1]


def test_the_table_has_a_line_for_each_dimension(data):
    header, *lines = map(str.split, command("stats", data).stdout.splitlines())
    shown = dict(zip(header, next(line for line in lines if line[0] == "action[2]"), strict=True))
    values = data.columns["action"][:, 2]
    assert_allclose([float(shown["min"]), float(shown["std"])], [values.min(), values.std()], rtol=1e-4)


def test_with_a_recipe_they_are_of_what_enters_normalize_in_every_episode(data, tmp_path):
    fields = {"delta": {"from": "action", **RELATIVE}, "both": {"from": [STATE, "timestamp"], "width": 9}}
    recipe = {"episodes": [1], "anchors": {"drop_last": 2}, "fields": fields}
    entries = stats(data, "--recipe", recipe_file(tmp_path, recipe))
    (rows, padded) = data.window([0, 3])
    assert set(entries) == {"delta", "both"}
    assert_describes(entries["delta"], (data.columns["action"][rows] - data.columns[STATE][:, None])[~padded])
    assert_describes(entries["both"], np.column_stack([data.columns[STATE], data.columns["timestamp"]]))


def test_a_point_cloud_can_have_one_value_a_channel(tmp_path):
    points = pattern((12, 50, 3))
    path = write_buffer(tmp_path / "b.zarr", [5, 7], {"points": points})
    recipe = recipe_file(tmp_path, {"fields": {"points": {"normalize": "min-max", "stats_per": "channel"}}})
    assert_describes(stats(path, "--recipe", recipe)["points"], points.reshape(-1, 3))


def test_values_that_are_not_finite_are_left_out_with_a_warning(tmp_path):
    values = pattern((34, 4))
    values[3, 1] = np.nan
    values[20, 2] = np.inf
    path = write_buffer(tmp_path / "b.zarr", [14, 20], {"action": values})
    done = command("stats", path, "--json")
    assert_describes(json.loads(done.stdout)["action"], np.where(np.isfinite(values), values, np.nan))
    assert "epifeed check" in done.stderr


@pytest.mark.parametrize(("mode", "constant"), [("min-max", -1), ("quantile", -1), ("mean-std", 0)])
def test_constant_and_nearly_constant_dimensions_are_warned_of(tmp_path, mode, constant):
    values = pattern((34, 4))
    values[:, 1] = 0.1
    values[:, 3] = values[:, 3] * 1e-8
    path = write_buffer(tmp_path / "b.zarr", [14, 20], {"action": values})
    warning = '"action" is constant or nearly so in dimension 1, 3'
    assert warning in command("stats", path).stderr
    with pytest.warns(epifeed.DataWarning, match=warning):
        assert_array_equal(read_field(path, "action", normalize=mode)[:, 1], constant)


def test_saved_statistics_normalise_another_dataset(data, tmp_path):
    saved = tmp_path / "stats.json"
    action = data.columns["action"]
    assert stats(data, "--out", saved) == json.loads(saved.read_text())
    other = write_lerobot(tmp_path / "other", cameras={}, columns={"action": 3 * action})
    recipe = {"stats": saved, "fields": {"both": {"from": ["action", STATE], "normalize": "mean-std"}}}
    first, second = (np.hstack([source.columns["action"], source.columns[STATE]]) for source in [data, other])
    assert_allclose(read_all(other, recipe)["both"], (second - first.mean(0)) / first.std(0), atol=1e-5)


def test_a_recipe_file_finds_saved_statistics_beside_itself(data, tmp_path):
    (tmp_path / "stats.json").write_text(json.dumps({"action": {"min": [-1000] * 4, "max": [1000] * 4}}))
    (tmp_path / "recipe.toml").write_text('stats = "stats.json"\n[fields.action]\nnormalize = "min-max"\n')
    assert_allclose(read_all(data, tmp_path / "recipe.toml")["action"], data.columns["action"] / 1000, atol=1e-6)


def test_statistics_of_absolute_actions_are_not_taken_for_relative_ones(data, tmp_path):
    saved = tmp_path / "stats.json"
    command("stats", data, "--out", saved)
    for source, message in [(saved, "no statistics here"), ("stored", "before `relative`")]:
        with pytest.raises(ValueError, match=message):
            read_field(data, "action", **RELATIVE, stats=source)
    command("stats", data, "--recipe", recipe_file(tmp_path, {"fields": {"action": RELATIVE}}), "--out", saved)
    assert_array_equal(read_field(data, "action", **RELATIVE, stats=saved), read_field(data, "action", **RELATIVE))
    with pytest.raises(ValueError, match="no statistics here"):
        read_field(data, "action", normalize="mean-std", stats=saved)


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_statistics_are_used_only_on_request(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={})
    data.edit_column("action", lambda values: 2 * values)
    action = data.columns["action"]
    stored = read_field(data, "action", normalize="mean-std", stats="stored")
    assert_allclose(stored, (2 * action - action.mean(0)) / action.std(0), atol=1e-5)
    assert_allclose(
        read_field(data, "action", normalize="mean-std"), (action - action.mean(0)) / action.std(0), atol=1e-5
    )


def test_a_fields_own_statistics_win_over_the_recipes(data):
    literal = {"normalize": "mean-std", "stats": {"mean": [1, 2, 3, 4], "std": 2}}
    got = read_all(data, {"stats": "stored", "fields": {"action": literal}})
    assert_allclose(got["action"], (data.columns["action"] - [1, 2, 3, 4]) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"normalize": "quantile", "stats": "stored"}, 'lack "q01"'),
        ({"normalize": "min-max", "stats": {"min": [0, 0], "max": [1, 1]}}, "2 values for 4 dimensions"),
        ({"normalize": "min-max", "stats": {"min": 1, "max": 0}}, "negative spread"),
        ({"normalize": "min-max", "stats": "absent.json"}, r"absent\.json"),
        ({"normalize": "min-max", "stats": "stord"}, "stored"),
    ],
)
def test_statistics_that_do_not_fit_are_refused(data, keys, message):
    with pytest.raises(epifeed.Error, match=message):
        read_field(data, "action", **keys)


def test_statistics_are_cached_outside_the_dataset_until_a_table_changes(data, tmp_path, monkeypatch):
    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path / "cache"))
    # Files written an instant ago are not trusted to stay as they are.
    for path in data.root.rglob("*"):
        os.utime(path, (1e9, 1e9))
    first = stats(data)
    assert any((tmp_path / "cache").rglob("stats-*"))
    assert stats(data) == first
    data.edit_column("action", lambda values: -values, 2, 3)
    assert_describes(stats(data)["action"], data.columns["action"] * np.where(data.rows(2, 3), -1, 1)[:, None])


def test_a_misspelt_field_is_bad_usage_and_a_damaged_table_bad_data(data, tmp_path):
    recipe = recipe_file(tmp_path, {"fields": {"acton": {}}})
    assert '"action"' in command("stats", data, "--recipe", recipe, status=2).stderr
    data.tables[3].write_bytes(b"no table")
    assert data.tables[3].name in command("stats", data, status=1).stderr


def test_episodes_narrow_the_statistics_and_pass_over_a_damaged_table(tmp_path):
    data = write_lerobot(tmp_path, "v2.1", {1: 5, 4: 7, 6: 3, 17: 4}, cameras={})
    assert_describes(stats(data)["action"], data.columns["action"])
    assert_describes(stats(data, "--episodes", "4")["action"], data.columns["action"][data.rows(4)])
    data.tables[1].write_bytes(b"no table")
    assert_describes(stats(data, "--episodes", "17,4")["action"], data.columns["action"][data.rows(4, 17)])
    assert "no episode 2" in command("stats", data, "--episodes", "2", status=2).stderr


def test_stored_statistics_that_give_a_camera_no_spread_are_refused(tmp_path):
    data = write_lerobot(tmp_path)
    with data.editing("stats.json") as stored:
        stored[FRONT] = {"mean": [[[0.5]]] * 3, "std": [[[0.0]]] * 3}
    with pytest.raises(epifeed.Error, match="no spread"):
        read_field(data, FRONT, normalize="mean-std", stats="stored")
