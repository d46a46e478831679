"""Values and names that are easily lost between a file and a sample."""

import json
import shutil
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.processes import command, run_python
from support.samples import read_all, read_field
from support.writers.hdf5s import in_groups, write_h5
from support.writers.lerobot import write_lerobot
from support.writers.lmdbs import write_lmdb
from support.writers.videos import write_numbered
from support.writers.zarrs import pattern, write_buffer

NANOSECONDS = 1_800_000_000_000_000_001


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_relative_times_in_nanoseconds_are_exact(tmp_path, dtype):
    stamps = (NANOSECONDS + np.array([0, 7, 20])).astype(dtype)
    path = write_buffer(tmp_path / "a.zarr", [3], {"stamp": stamps})
    got = read_field(path, "stamp", offsets=[-1, 1], relative={"to": "stamp"})
    assert got.tolist() == [[0, 7], [-7, 13], [-13, 0]]


@pytest.mark.parametrize("kind", ["hdf5", "lmdb"])
def test_64_bit_integers_of_several_types_keep_their_values_or_are_refused(tmp_path, kind):
    def read(name, *stamps):
        episodes = [{"stamp": np.array([stamp])} for stamp in stamps]
        if kind == "hdf5":
            return read_field(write_h5(tmp_path / f"{name}.h5", in_groups("demo_", episodes)), "stamp")
        return read_field(write_lmdb(tmp_path / name, dict(zip("ab", episodes, strict=True))), "stamp")

    assert read("fits", np.uint64(NANOSECONDS), np.int64(-NANOSECONDS)).tolist() == [NANOSECONDS, -NANOSECONDS]
    with pytest.raises(ValueError, match=r"huge.*stamp.*no int64"):
        read("huge", np.uint64(2**63), np.int64(1))
    with pytest.raises(ValueError, match=r"mixed.*stamp.*no float64"):
        read("mixed", np.int64(NANOSECONDS), np.float32(1))


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(("shape", "dtype"), [((6, 8), np.uint16), ((6, 8), np.float32), ((6, 8, 1), np.float32)])
def test_a_grid_of_numbers_is_a_picture_for_a_recipe_that_resizes_or_crops_it(tmp_path, shape, dtype, engine):
    depth = pattern((4, *shape), dtype)
    path = write_buffer(tmp_path / "a.zarr", [4], {"depth": depth})
    assert_array_equal(read_field(path, "depth"), depth, strict=True)
    pictures = depth.reshape(4, 6, 8, 1)
    recipe = {"fields": {"depth": {"crop": {"mode": "center", "size": [2, 4]}}}}
    assert_array_equal(read_all(path, recipe, engine=engine)["depth"], pictures[:, 2:4, 2:6], strict=True)
    doubled = read_field(path, "depth", resize=[12, 16], filter="nearest")
    assert_array_equal(doubled, pictures.repeat(2, axis=1).repeat(2, axis=2), strict=True)
    normalized = read_field(path, "depth", resize=[6, 8], normalize="min-max")
    assert_allclose([normalized.min(), normalized.max()], [-1, 1], atol=1e-6)


def test_a_dimension_name_that_occurs_twice_is_refused(tmp_path):
    features = {"action": {"dtype": "float32", "shape": [4], "names": ["x", "y", "p", "y"]}}
    path = write_lerobot(tmp_path / "a", cameras={}, features=features)
    relative = {"to": "action", "absolute": ["p"]}
    assert_array_equal(read_field(path, "action", relative=relative)[:, 2], path.columns["action"][:, 2])
    for recipe in [
        {"fields": {"action": {"relative": {**relative, "absolute": ["y"]}}}},
        {"filter": {"where": [{"field": "action", "dimension": "y", "min": 0}]}},
    ]:
        with pytest.raises(ValueError, match=r'\[1, 3\] are all named "y"'):
            epifeed.Dataset(path, recipe)


@pytest.mark.parametrize("text", ["", "\r\n# fields come later\r\n"])
def test_an_empty_recipe_file_warns(tmp_path, text):
    path = write_buffer(tmp_path / "a.zarr", [2], {"action": pattern((2, 2))})
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(text)
    with pytest.warns(epifeed.DataWarning, match=r"recipe\.toml.*empty"):
        assert "action" in epifeed.Dataset(path, recipe)[0]
    assert "is empty" in command("sample", path, "--recipe", recipe).stderr
    recipe.write_text("version = 1")
    assert "is empty" not in command("sample", path, "--recipe", recipe).stderr


def test_each_dataset_of_a_mixture_has_warnings_of_its_own(tmp_path):
    for name in ["first", "second"]:
        path = write_buffer(
            tmp_path / name, [2], {"top": np.ones((2, 4, 4, 3), np.uint8), "names": np.array(["a", "b"])}
        )
        (path / "data/top/0.0.0.0").unlink()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(epifeed.Loader(tmp_path, {"datasets": [{"path": "first"}, {"path": "second"}]}))
    told = sorted((str(one.message).split(":")[0], "absent" in str(one.message)) for one in caught)
    labels = ["datasets[0] (first)", "datasets[1] (second)"]
    assert told == [(label, is_absent) for label in labels for is_absent in [False, True]]


def test_check_lists_every_array_that_samples_lack(tmp_path):
    arrays = {"action": pattern((8, 2)), "wrist": pattern((5, 4, 4, 3), np.uint8), "delta": pattern((7, 2))}
    notes = json.loads(command("check", write_h5(tmp_path / "a.h5", arrays), "--json").stdout)["notes"]
    assert [note["cause"].split(" is left out")[0] for note in notes] == ['"delta"', '"wrist"']


@pytest.mark.parametrize("name", ["a.zarr.zip", "a.mdb", "a.mp4"])
def test_a_mixture_may_have_more_datasets_than_the_process_may_have_open_files(tmp_path, name):
    if name == "a.mp4":
        write_numbered(tmp_path / name, range(2))
    elif name == "a.mdb":
        write_lmdb(tmp_path / name, {"only": {"action": pattern((2, 2))}}, subdir=False)
    else:
        write_buffer(tmp_path / name, [2], {"action": pattern((2, 2))})
    for copy in range(150):
        shutil.copy(tmp_path / name, tmp_path / f"{copy}{name}")
    script = """
        import resource, sys, epifeed
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        recipe = {"datasets": [{"path": f"{copy}{sys.argv[2]}"} for copy in range(150)]}
        print(sum(len(batch["frame_index"]) for batch in epifeed.Loader(sys.argv[1], recipe, threads=2)))
    """
    assert run_python(script, tmp_path, name).strip() == "300"
