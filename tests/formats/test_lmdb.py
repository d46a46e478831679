"""LMDB databases of npz records, alone and as variants of each other."""

import json
import os

import lmdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.processes import command
from support.samples import read_all, read_field, read_scattered
from support.writers.lmdbs import npz, video, videos, write_lmdb
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")


def assert_holds(got, records):
    in_order = [records[key] for key in sorted(records)]
    lengths = [len(record["tokens"]) for record in in_order]
    assert_array_equal(got["tokens"], np.concatenate([record["tokens"] for record in in_order]), strict=True)
    assert_array_equal(got["label"], np.repeat([record["label"] for record in in_order], lengths), strict=True)
    assert_array_equal(got["episode_index"], np.repeat(np.arange(len(lengths)), lengths))


def tree(path):
    with lmdb.open(str(path), readonly=True, lock=False) as database:
        return database.stat()


@pytest.fixture
def variants(tmp_path):
    """Each video is a frame longer in each later database."""
    for variant, name in enumerate(["crop2", "crop10", "flip"]):
        write_lmdb(tmp_path / name, videos([3 + variant, 1 + variant], variant))
    return tmp_path


@pytest.mark.parametrize("deflated", [False, True])
def test_small_records_and_those_on_overflow_pages_read_whole(tmp_path, deflated):
    records = videos([1, 40, 2, 9, 0, 3], grid=(16, 16))
    path = write_lmdb(tmp_path / "db", records, deflated)
    assert tree(path)["overflow_pages"] > 4
    assert_holds(read_all(path), records)
    assert_holds(read_scattered(path), records)


def test_a_deep_tree_gives_its_records_in_the_order_of_their_keys(tmp_path):
    records = {f"{number * 37 % 401}é".ljust(400, "x"): video(number, 1 + number % 2) for number in range(401)}
    path = write_lmdb(tmp_path / "db", records)
    assert tree(path)["depth"] >= 3
    assert_holds(read_all(path), records)


def test_the_last_transaction_counts(tmp_path):
    records = videos([2, 3, 4])
    path = write_lmdb(tmp_path / "db", records)
    for number in range(3):
        records["v01"] = video(number, 5 + number)
        with lmdb.open(str(path)) as database, database.begin(write=True) as edit:
            edit.put(b"v01", npz(records["v01"]))
            edit.delete(b"v00")
        records.pop("v00", None)
        assert_holds(read_all(path), records)


def test_a_database_may_be_named_by_its_file_or_be_one(tmp_path):
    records = videos([2, 3])
    assert_holds(read_all(write_lmdb(tmp_path / "db", records) / "data.mdb"), records)
    assert_holds(read_all(write_lmdb(tmp_path / "lone.lmdb", records, subdir=False)), records)


@pytest.mark.parametrize("deflated", [False, True])
def test_any_array_of_numbers_is_a_field(tmp_path, deflated):
    arrays = {code: pattern((5, 2, 5), code) for code in ["?", "u1", ">i4", "<i8", "f2", ">f8"]}
    arrays |= {"columns": np.asfortranarray(pattern((5, 2, 5))), "picture": pattern((5, 6, 8, 3), np.uint8)}
    got = read_scattered(write_lmdb(tmp_path / "db", {"a": arrays}, deflated))
    for name, values in arrays.items():
        assert_array_equal(got[name], values.astype(values.dtype.name), name, strict=True)


def test_tokens_of_two_types_come_as_the_wider(tmp_path):
    records = videos([2, 3])
    records["v01"]["tokens"] = records["v01"]["tokens"].astype(np.int32) + 70000
    assert_holds(read_all(write_lmdb(tmp_path / "db", records)), records)


def test_nothing_is_written_and_no_lock_is_needed(tmp_path):
    path = write_lmdb(tmp_path / "db", videos([4, 5]))
    (path / "lock.mdb").unlink()

    def listing():
        return path.stat().st_mtime_ns, [(file, file.stat().st_mtime_ns, file.read_bytes()) for file in path.iterdir()]

    before = listing()
    assert len(read_field(path, "label", normalize="min-max")) == 9
    command("check", path)
    assert listing() == before


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    record = {**video(0, 2), "notes": np.array([MakesFolder(tmp_path / "unpickled")] * 2)}
    path = write_lmdb(tmp_path / "db", {"a": record})
    assert_array_equal(read_field(path, "tokens"), record["tokens"])
    with pytest.warns(epifeed.DataWarning, match="notes"):
        assert "notes" not in read_all(path)
    with pytest.raises(ValueError, match=r'data\.mdb.*"notes" of the record "a".*not one of numbers'):
        read_field(path, "notes")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b"no archive at all", "not an npz"),
        (npz(video(1, 2))[:-30], "not an npz"),
        ({"tokens": video(1, 2)["tokens"]}, '"label".* is missing'),
        (video(1, 2, grid=(4, 5)), r"\[4, 5\], where others have \[4, 4\]"),
    ],
    ids=["foreign", "cut", "no label", "other grid"],
)
def test_a_bad_record_is_named_and_can_be_left_out(tmp_path, record, cause):
    path = write_lmdb(tmp_path / "db", {**videos([2, 2, 2]), "v01": record})
    with pytest.raises(ValueError, match=cause) as raised:
        read_all(path)
    assert all(part in str(raised.value) for part in [str(path), '"v01"'])
    assert read_all(path, {"episodes": [0, 2]})["label"].tolist() == [0, 0, 20, 20]
    assert json.loads(command("check", path, "--json", status=1).stdout)["sound_episodes"] == [0, 2]


@pytest.mark.parametrize("deflated", [False, True])
def test_check_finds_a_changed_token(tmp_path, deflated):
    records = videos([3, 30, 3], grid=(16, 16))
    file = write_lmdb(tmp_path / "db", records, deflated) / "data.mdb"
    content = bytearray(file.read_bytes())
    content[content.index(npz(records["v01"], deflated)[:200]) + 5000] ^= 1
    file.write_bytes(content)
    (fault,) = json.loads(command("check", file.parent, "--json", status=1).stdout)["faults"]
    assert (fault["episode"], fault["file"]) == (1, str(file))


def test_an_empty_database_and_one_of_named_databases_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no steps"):
        read_all(write_lmdb(tmp_path / "empty", {}))
    with lmdb.open(str(tmp_path / "named"), max_dbs=1) as database:
        database.open_db(b"inner")
    with pytest.raises(ValueError, match="named database"):
        read_all(tmp_path / "named")


def test_a_folder_of_databases_gives_variants_in_the_order_of_their_names(variants):
    got = read_all(variants)
    assert len(got["label"]) == 4 + 6 + 8
    indices = np.stack([got["frame_index"], got["episode_index"], got["variant_index"]], axis=1)
    assert_array_equal(got["tokens"][:, 0, :3], indices)
    assert_array_equal(got["label"], 10 * got["episode_index"] + got["variant_index"])
    report = json.loads(command("inspect", variants, "--json").stdout)
    assert (report["format"], report["episodes"], report["steps"]) == ("lmdb", 2, 18)


def test_a_key_that_a_later_database_lacks_is_named(variants):
    write_lmdb(variants / "last", videos([2]))
    with pytest.raises(KeyError, match=r'last/data\.mdb.*"v01"'):
        read_all(variants)
    assert set(read_all(variants, {"episodes": [0]})["variant_index"]) == {0, 1, 2, 3}


def test_no_variant_that_fails_a_filter_is_used(variants):
    assert set(read_all(variants, {"filter": {"where": [{"field": "label", "max": 10}]}})["label"]) <= {0, 1, 2, 10}
    assert set(read_all(variants, {"filter": {"min_length": 3}})["label"]) <= {0, 1, 2, 12}
