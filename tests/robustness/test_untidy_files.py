"""Files as people save, copy and download them give what clean ones give, or are named for what they are."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import epifeed
from epifeed.compat.vimpac import load_split_video_names
from fuzzing.guard import run_each
from fuzzing.targets import TARGETS
from support.processes import command
from support.samples import fingerprints, read_all

pytestmark = pytest.mark.filterwarnings("ignore::epifeed.DataWarning")

FORMATS = ["zarr-v2", "zarr-v3-sharded", "zarr-zip", "raw-recording", "mp4-h264", "lerobot-v2.1", "lerobot-v3.0"]
FORMATS += ["hdf5-gzip", "instructions", "lmdb", "rlds"]
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(58)
RECIPE = """# Größe: 3 Schritte
stats = "my stats/统计.json"

[fields.action]
offsets = { start = 0, stop = 3 }
normalize = "min-max"
"""
SAVINGS = {
    "BOM": lambda text: f"\ufeff{text}",
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \t\n"),
    "spaces": lambda text: "  " + text.replace("\n", " \t\n"),
    "no last line end": str.rstrip,
    "all at once": lambda text: "\ufeff\r\n" + text.replace("\n", " \r\n\r\n"),
}


def samples(path, recipe=None):
    return fingerprints([read_all(path, recipe, threads=1)])


@pytest.fixture(scope="module", params=FORMATS)
def clean(request, tmp_path_factory):
    """A folder that holds one dataset, the dataset's path within it, and its samples."""
    folder = tmp_path_factory.mktemp("clean")
    path = TARGETS[request.param](folder).path
    path = folder if path.suffix == ".json" else path
    return folder, path.relative_to(folder), samples(path)


@pytest.fixture
def copy(clean, tmp_path):
    folder, inner, expected = clean
    folder = shutil.copytree(folder, tmp_path / "copy")
    return folder, folder / inner, expected


def test_metadata_may_be_saved_by_any_editor(copy):
    folder, path, expected = copy
    texts = {file: file.read_text() for file in folder.rglob("*.jsonl")}
    for file in [*folder.rglob("*.json"), *folder.rglob(".z*")]:
        texts[file] = json.dumps(json.loads(file.read_text()), indent=2, ensure_ascii=False) + "\n"
    for name, save in SAVINGS.items():
        for file, text in texts.items():
            file.write_bytes(save(text).encode())
        assert samples(path) == expected, name


@pytest.mark.parametrize(
    "name", ["my data (2)", "données 数据 данные", "a:b#c?d%20e*[f]{g}", ".hidden", "-x", "\udce9"]
)
def test_a_folder_may_have_any_name(copy, name):
    folder, path, expected = copy
    assert samples(folder.rename(folder.with_name(name)) / path.relative_to(folder)) == expected


def test_a_path_may_be_spelt_in_any_way(copy, monkeypatch):
    folder, path, expected = copy
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(folder)
    inner = path.relative_to(folder)
    for spelling in [f"~/copy/{inner}", "~/copy/", f"{folder}//", ".", "./", inner, f"../copy/./{inner}"]:
        assert samples(spelling) == expected, spelling
    assert command("sample", f"~/copy/{inner}/").stdout.split()[-1] == command("sample", path).stdout.split()[-1]


def test_what_file_managers_leave_behind_is_ignored(copy):
    folder, path, expected = copy
    entries = list(folder.rglob("*"))
    for entry in entries:
        for twin in [entry, folder / "__MACOSX" / entry.relative_to(folder)]:
            twin.parent.mkdir(parents=True, exist_ok=True)
            twin.with_name(f"._{entry.name}").write_bytes(APPLE_DOUBLE)
    for inner in [folder, *filter(Path.is_dir, entries)]:
        for name in [".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints/a-checkpoint.json"]:
            (inner / name).parent.mkdir(exist_ok=True)
            (inner / name).write_bytes(APPLE_DOUBLE)
    assert samples(path) == samples(folder) == expected


def test_a_zip_made_on_a_mac_is_read(buffer, tmp_path):
    folder = shutil.copytree(buffer, tmp_path / "in/my buffer.zarr").parent
    for entry in list(folder.rglob("*")):
        twin = folder / "__MACOSX" / entry.relative_to(folder).with_name(f"._{entry.name}")
        twin.parent.mkdir(parents=True, exist_ok=True)
        twin.write_bytes(APPLE_DOUBLE)
    (folder / "my buffer.zarr/data/.DS_Store").write_bytes(APPLE_DOUBLE)
    assert samples(shutil.make_archive(tmp_path / "a", "zip", folder)) == samples(buffer)


@pytest.mark.parametrize("name", ["zarr-zip", "raw-recording", "mp4-h264", "mkv", "hdf5-gzip"])
def test_an_extension_may_be_in_upper_case(tmp_path, name):
    target = TARGETS[name](tmp_path)
    expected = samples(target.path)
    file = Path(max(target.files))
    file = file.rename(file.with_suffix(file.suffix.upper()))
    assert samples(tmp_path) == samples(target.path if target.path.is_dir() else file) == expected


def test_a_read_only_dataset_is_read_with_nowhere_to_keep_a_cache(copy, monkeypatch):
    folder, path, _ = copy
    digest = command("sample", path).stdout.split()[-1]
    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(folder / "cache"))
    # Root ignores permissions until it gives up that right.
    plain = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        assert subprocess.run([*plain, "touch", folder / "x"], capture_output=True, check=False).returncode == 1
        assert subprocess.check_output([*plain, "epifeed", "sample", path], text=True).split()[-1] == digest
        assert subprocess.check_output([*plain, "epifeed", "stats", path, "--json"]).startswith(b"{")
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


@pytest.fixture(scope="module")
def saved_statistics(buffer):
    return command("stats", buffer, "--json").stdout


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", ["my recipe.toml", "RECIPE.TOML", "配方.json", "recipe.toml.txt"])
def test_a_recipe_and_its_statistics_may_be_saved_by_any_editor(
    buffer, saved_statistics, tmp_path, monkeypatch, name, saving
):
    action = {"offsets": {"start": 0, "stop": 3}, "normalize": "min-max"}
    plain = {"stats": "my stats/统计.json", "fields": {"action": action}}
    text = json.dumps(plain, indent=2, ensure_ascii=False) if name.endswith("json") else RECIPE
    (tmp_path / "my stats").mkdir()
    for file, content in [(name, text), (plain["stats"], saved_statistics)]:
        (tmp_path / file).write_bytes(SAVINGS[saving](content).encode())
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = samples(buffer, {"fields": plain["fields"]})
    assert samples(buffer, f"~/{name}") == samples(buffer, plain | {"stats": f"~/{plain['stats']}"}) == expected


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_split_list_may_be_saved_by_any_editor(tmp_path, monkeypatch, saving):
    (tmp_path / "my split.txt").write_bytes(SAVINGS[saving]("a.avi 1\n跳.AVI\t2\nc\n").encode())
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_split_video_names("~/my split.txt") == {"a", "跳", "c"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a.avi 1\n".encode("utf-16"), "UTF-8"), (POINTER.encode(), "git lfs pull")],
    ids=["UTF-16", "LFS"],
)
def test_a_split_list_or_recipe_that_is_no_such_text_is_named(buffer, tmp_path, content, cause):
    (tmp_path / "a.txt").write_bytes(content)
    for read in [load_split_video_names, lambda path: epifeed.Dataset(buffer, path)]:
        with pytest.raises(epifeed.Error, match=rf"a\.txt.*{cause}"):
            read(tmp_path / "a.txt")


def put_pointer(path):
    path.write_text(POINTER)


def put_device(path):
    path.symlink_to("/dev/zero")


@pytest.mark.parametrize("put", [put_pointer, os.mkfifo, put_device], ids=["LFS pointer", "FIFO", "device"])
@pytest.mark.parametrize("name", [*FORMATS, "zarr-jpeg2000", "embedding", "statistics"])
def test_a_stand_in_for_any_file_is_named(tmp_path, name, put):
    target = TARGETS[name](tmp_path)
    files = [Path(file) for file in target.files if Path(file).is_absolute()]

    def read_without(file):
        file.unlink()
        put(file)
        try:
            target.read()
        finally:
            file.unlink()
            file.write_bytes(target.files[str(file)])

    words = "Git LFS pointer" if put is put_pointer else "pipe, socket or device"
    outcomes = zip(files, run_each(read_without, files, 96 << 20), strict=True)
    assert {
        file: (kind, text)
        for file, (kind, text) in outcomes
        if kind != "refused" or words not in text or str(file) not in text
    } == {}


def test_a_pointer_for_a_tokenizer_is_named(tmp_path):
    path = TARGETS["hdf5-gzip"](tmp_path).path
    put_pointer(tmp_path / "tokenizer.json")
    with pytest.raises(epifeed.Error, match=r"tokenizer\.json.*Git LFS pointer"):
        epifeed.Dataset(path, {"fields": {"task": {"tokenize": {"file": tmp_path / "tokenizer.json"}}}})
