"""The `inspect`, `sample` and `bench` commands, their help and their exit statuses."""

import json
import os
import pty
import re
import signal
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import epifeed
from support.processes import command
from support.samples import fingerprint, fingerprints
from support.writers.videos import write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording


def digest(*arguments):
    return command("sample", *arguments).stdout.splitlines()[-1]


def described(path):
    report = json.loads(command("inspect", path, "--json").stdout)
    fields = {name: (field["dtype"], field["shape"]) for name, field in report["fields"].items()}
    return report["format"], report["episodes"], report["steps"], fields


def test_help_lists_the_commands_and_exit_statuses():
    assert re.search(r"(?s)inspect.*sample.*bench.*Exit status", command("--help").stdout)
    assert command("--version").stdout.split() == ["epifeed", epifeed.__version__]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("inspect", "json"),
        ("sample", "recipe seed epoch start count engine threads out sheet"),
        ("convert", "resolution cameras keys image-compressor compressor encode-threads max-inflight overwrite"),
        ("bench", "recipe engine threads batch-size seconds cache-bytes"),
    ],
)
def test_help_explains_each_option(name, options):
    explained = re.findall(r"--([a-z-]+)(?: <\S+>)?\s{2,}[A-Z]", command(name, "--help").stdout)
    assert set(explained) >= set(options.split())


def test_inspect_a_replay_buffer(buffer):
    fields = {"action": ("float32", [2]), "state": ("float64", [5]), "image": ("uint8", [24, 32, 3])}
    assert described(buffer) == ("zarr", 4, 61, fields)


def test_inspect_videos(clips):
    assert described(clips) == ("video", 4, 61, {"video": ("uint8", [64, 64, 3])})
    assert described(clips / "002.mp4")[1:3] == (1, 13)


def test_inspect_a_raw_recording(tmp_path):
    write_numbered(write_recording(tmp_path, [3]) / "videos/0/2.mp4", range(9))
    fields = {"action": ("float32", [2]), "timestamp": ("float64", []), "camera_2": ("uint8", [64, 64, 3])}
    assert described(tmp_path)[1:] == (1, 3, fields)


def test_inspect_prints_a_table_for_people(clips):
    done = command("inspect", clips)
    rows = {" ".join(line.split()) for line in done.stdout.splitlines()}
    assert rows >= {"episodes 4", "steps 61 (1 to 26 an episode)", "video uint8 [64, 64, 3] picture"}
    assert done.stderr == ""


@pytest.mark.parametrize(("start", "count"), [(0, 5), (17, 1), (55, 100)])
def test_sample_saves_what_a_loader_gives_at_those_positions(source, tmp_path, start, count):
    (path, recipe) = source
    recipe_file = tmp_path / "r.json"
    out = tmp_path / "out.npz"
    recipe_file.write_text(json.dumps(recipe))
    command(
        "sample",
        path,
        "--recipe",
        recipe_file,
        "--out",
        out,
        *f"--seed 9 --epoch 4 --start {start}".split(),
        "--count",
        count,
    )
    loader = epifeed.Loader(path, recipe, seed=9)
    loader.set_epoch(4)
    with np.load(out) as saved:
        assert fingerprints([saved]) == fingerprints(loader)[start : start + count]


def test_the_digest_is_hexadecimal_and_follows_each_choice(clips):
    digests = [digest(clips), *(digest(clips, option, 1) for option in ["--seed", "--epoch", "--start", "--count"])]
    assert len(set(digests)) == 5
    assert all(re.fullmatch("[0-9a-f]{64}", each) for each in digests)


def test_toml_json_and_dict_recipes_mean_the_same(buffer, tmp_path):
    recipe = {"episodes": [0, 3], "fields": {"action": {"offsets": [0, 1, 2], "pad": "zero"}}}
    as_json = tmp_path / "r.json"
    as_toml = tmp_path / "r.toml"
    as_json.write_text(json.dumps(recipe))
    as_toml.write_text('episodes = [0, 3]\n[fields.action]\noffsets = { start = 0, stop = 3 }\npad = "zero"\n')
    assert digest(buffer, "--recipe", as_toml) == digest(buffer, "--recipe", as_json) != digest(buffer)
    assert fingerprint(epifeed.Dataset(buffer, as_toml)[-1]) == fingerprint(epifeed.Dataset(buffer, recipe)[-1])


@pytest.mark.parametrize("layout", ["hwc", "chw"])
def test_the_sheet_shows_the_picture(tmp_path, layout):
    picture = pattern((1, 10, 14, 3), np.uint8)
    path = write_buffer(tmp_path / "b.zarr", [1], {"image": picture})
    recipe = tmp_path / "r.toml"
    recipe.write_text(f'fields.image.layout = "{layout}"')
    command("sample", path, "--recipe", recipe, "--sheet", tmp_path / "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    drawn = (sheet != sheet[0, 0]).any(axis=2)
    assert_array_equal(sheet[drawn.any(axis=1)][:, drawn.any(axis=0)], picture[0])


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_bench_reports_a_rate(clips, engine):
    report = command("bench", clips, "--seconds", 0.05, "--threads", 3, "--engine", engine).stdout
    assert re.search(r"first epoch +\d+ samples/s", report)
    assert re.search(r"threads +3", report)


def test_long_work_shows_progress_on_a_terminal_and_obeys_ctrl_c(clips):
    screen, terminal = pty.openpty()
    arguments = ["epifeed", "bench", clips, "--seconds", "100", "--threads", "1"]
    shown = b""
    with subprocess.Popen(arguments, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as running:
        os.close(terminal)
        while b"%" not in shown:
            shown += os.read(screen, 1000)
        running.send_signal(signal.SIGINT)
    os.close(screen)
    assert b"Measuring" in shown
    assert running.returncode == -signal.SIGINT


def test_a_reader_that_stops_listening_is_no_error(buffer):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["epifeed", "inspect", buffer], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("name", ["inspect", "sample", "bench"])
def test_a_missing_or_unknown_dataset_exits_with_1(tmp_path, name):
    for path in [tmp_path / "absent", tmp_path]:
        done = command(name, path, status=1)
        assert (done.stdout, str(path) in done.stderr) == ("", True)


def test_damaged_data_exits_with_1_and_saves_nothing(tmp_path):
    path = write_buffer(tmp_path / "b.zarr", [7], {"image": pattern((7, 8, 8, 3), np.uint8)})
    (path / "data/image/0.0.0.0").write_text("rubbish")
    done = command("sample", path, "--out", tmp_path / "out.npz", status=1)
    assert "image/0.0.0.0" in done.stderr
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [path])


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "Usage"),
        ("smaple DATA", "sample"),
        ("sample", "DATASET"),
        ("sample DATA --sede 1", "--seed"),
        ("sample DATA --count 0", "--count"),
        ("sample DATA --start 61", "--start"),
        ("sample DATA --threads 0", "threads"),
        ("sample DATA --engine gpu", "wasm"),
        ("sample DATA --recipe RECIPE", 'did you mean "action"'),
        ("sample DATA --recipe absent.toml", "absent.toml"),
        ("stats DATA --recipe absent.toml", "absent.toml"),
        ("bench DATA --seconds 0", "--seconds"),
        ("bench DATA --batch-size 0", "batch"),
    ],
)
def test_bad_usage_exits_with_2(buffer, tmp_path, line, named):
    (tmp_path / "r.toml").write_text("[fields.actoin]")
    done = command(
        *({"DATA": buffer, "RECIPE": tmp_path / "r.toml"}.get(word, word) for word in line.split()), status=2
    )
    assert named in done.stderr
    assert done.stdout == ""
