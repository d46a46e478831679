"""A damaged shard or record is an error that names its file and episode. It is never skipped, and spoils no other."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.disk_cache import flip
from support.processes import command
from support.rlds import assert_holds
from support.samples import read_all, read_field
from support.writers.rlds import (
    HEADER_BYTES,
    Picture,
    Tensor,
    episode,
    episodes,
    features_of,
    framed,
    record,
    records_of,
    serialized,
    shards_of,
    write_rlds,
)
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

# The shard that is damaged holds the episodes 2, 3 and 4.
STORED = episodes([3, 2, 4, 5, 2, 3])
SHARDS = [2, 3, 1]
FEATURES = features_of(STORED[0])


def start_of_second(shard):
    return len(framed(records_of(shard.read_bytes())[0]))


def cut(shard, length):
    shard.write_bytes(shard.read_bytes()[:length])


def append(shard, more):
    shard.write_bytes(shard.read_bytes() + more)


def flip_in_second(shard, wanted):
    flip(shard, shard.read_bytes().index(wanted, start_of_second(shard)) + len(wanted) - 1)


def replace_second(shard, contents):
    first, _, third = records_of(shard.read_bytes())
    shard.write_bytes(b"".join(map(framed, [first, contents, third])))


def with_columns(**changes):
    """The record of episode 3. A column that is None is left out."""
    steps = {name: rows for name, rows in (STORED[3]["steps"] | changes).items() if rows is not None}
    return record(STORED[3] | {"steps": steps}, FEATURES)


# What is done to the shard, the episodes that it spoils, and words of the error.
DAMAGES = {
    "missing": (lambda shard: shard.unlink(), [2, 3, 4], "o such file|not exist|missing"),
    "empty": (lambda shard: cut(shard, 0), [2, 3, 4], "ends after 0 of the 3 records"),
    "cut between records": (lambda shard: cut(shard, start_of_second(shard)), [3, 4], "ends after 1 of the 3"),
    "cut in a header": (lambda shard: cut(shard, start_of_second(shard) + 5), [3, 4], "ends within the record"),
    "cut in the last checksum": (lambda shard: cut(shard, -1), [4], "ends within the record"),
    "extra record": (lambda shard: append(shard, framed(with_columns())), [2, 3, 4], "goes on after the 3 records"),
    "bit of a length": (lambda shard: flip(shard, start_of_second(shard)), [3, 4], "length.*checksum"),
    "bit of a number": (lambda shard: flip_in_second(shard, STORED[3]["steps"]["action"].tobytes()), [3], "checksum"),
    "bit of a text": (lambda shard: flip_in_second(shard, b"drawer"), [3], "checksum"),
    "bit of a key": (lambda shard: flip_in_second(shard, b"language_instruction"), [3], "checksum"),
    "bit of a tag": (lambda shard: flip(shard, start_of_second(shard) + HEADER_BYTES), [3], "well-formed|checksum"),
    "bit of a checksum": (lambda shard: flip(shard, -1), [4], "checksum"),
    "foreign record": (lambda shard: replace_second(shard, b"no protobuf"), [3], "well-formed"),
    "other keys": (lambda shard: replace_second(shard, serialized({"steps/x": ("floats", [1.0])})), [3], "has no"),
    "no bytes": (lambda shard: replace_second(shard, b""), [3], "has no"),
    "short column": (lambda shard: replace_second(shard, with_columns(action=pattern((4, 4)))), [3], "16 values"),
    "absent column": (lambda shard: replace_second(shard, with_columns(action=None)), [3], "steps/action"),
}


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_is_named_and_spoils_only_its_own_episodes(tmp_path, name):
    damage, spoilt, cause = DAMAGES[name]
    path = write_rlds(tmp_path, {"train": STORED}, shards=SHARDS)
    shard = shards_of(path)[1]
    damage(shard)

    with pytest.raises(epifeed.Error, match=re.escape(str(shard))):
        read_all(path)
    for number in spoilt:
        with pytest.raises(epifeed.Error, match=cause) as raised:
            read_all(path, {"episodes": [number]})
        assert all(part in str(raised.value) for part in [str(shard), f"episode {number}"])

    sound = [number for number in range(len(STORED)) if number not in spoilt]
    got = read_all(path, {"episodes": sound})
    assert_holds(got, [STORED[number] for number in sound])
    assert_array_equal(got["episode_index"], got["action"][:, 0])

    report = json.loads(command("check", path, "--json", status=1).stdout)
    assert report["sound_episodes"] == sound
    assert {(fault["episode"], fault["file"]) for fault in report["faults"]} == {(n, str(shard)) for n in spoilt}


@pytest.mark.parametrize(
    "keys",
    [
        {"clips": {"length": 2}},
        {"anchors": {"drop_last": 1}},
        {"filter": {"min_length": 2}},
        {"filter": {"task_contains": "the"}},
        {"filter": {"where": [{"field": "success", "equals": True}]}},
        {"filter": {"where": [{"field": "episode_metadata/file_path", "contains": "day"}]}},
        {"fields": {"task": {}}},
    ],
    ids=["clips", "anchors", "min_length", "task", "where", "contains", "task alone"],
)
def test_no_recipe_passes_over_a_missing_shard_in_silence(tmp_path, keys):
    path = write_rlds(tmp_path, {"train": STORED}, shards=SHARDS)
    shard = shards_of(path)[1]
    shard.unlink()
    with pytest.raises((epifeed.Error, epifeed.DataWarning), match=re.escape(shard.name)):
        list(epifeed.Loader(path, keys))


@pytest.mark.parametrize("byte", ["tag", "length"])
def test_a_damaged_count_of_steps_is_not_lost_to_a_filter_on_lengths(tmp_path, byte):
    stored = [{"steps": {"action": pattern((5, 2)), "language_instruction": ["lift the cup!!"] * 5}}] * 3
    path = write_rlds(tmp_path, {"train": stored}, shards=1)
    (shard,) = shards_of(path)
    content = bytearray(shard.read_bytes())
    # The string becomes a member that is passed over, or takes in the next one.
    content[content.index(b"lift", start_of_second(shard)) - {"tag": 2, "length": 1}[byte]] ^= 0x10
    shard.write_bytes(content)
    with pytest.raises(ValueError, match=r"episode 1.*checksum"):
        epifeed.Dataset(path, {"filter": {"min_length": 5}})


def test_records_in_a_shard_that_is_listed_as_empty_are_not_passed_over(tmp_path):
    path = write_rlds(tmp_path, {"train": STORED}, shards=[0, 6])
    append(shards_of(path)[0], framed(with_columns()))
    with pytest.raises(ValueError, match=r"00000-of-00002.*lists none"):
        epifeed.Dataset(path)


def test_inspect_warns_of_episodes_that_cannot_be_opened(tmp_path):
    path = write_rlds(tmp_path, {"train": STORED}, shards=SHARDS)
    shard = shards_of(path)[1]
    cut(shard, start_of_second(shard))
    assert re.search(f"2 of the episodes cannot be opened.*{shard.name}", command("inspect", path).stderr)


def test_no_value_of_a_record_is_handed_out_before_all_of_it_is_verified(tmp_path):
    path = write_rlds(tmp_path, {"train": STORED}, shards=SHARDS)
    flip_in_second(shards_of(path)[1], b"IDAT")
    for name in ["action", "task", "success", "episode_metadata/file_path"]:
        with pytest.raises(ValueError, match=r"episode 3.*checksum"):
            read_field(path, name)


def test_a_picture_that_was_written_damaged_is_named_with_its_step(tmp_path):
    broken = episode(0, 3)
    broken["steps"]["observation/image"] = [*broken["steps"]["observation/image"][:2], b"\x89PNG\r\n\x1a\n"]
    path = write_rlds(
        tmp_path, {"train": [STORED[0], broken]}, features={"steps/observation/image": Picture((12, 16, 3))}
    )
    data = epifeed.Dataset(path)
    assert_array_equal(data[4]["observation/image"], broken["steps"]["observation/image"][1])
    with pytest.raises(ValueError, match=r'00001-of-00002.*episode 1.*"steps/observation/image", step 2'):
        data[5]


@pytest.mark.parametrize("field", ["language_instruction", "task", "action"])
@pytest.mark.parametrize("step", [0, 2])
def test_an_instruction_that_is_not_utf_8_is_named_with_its_file_and_step(tmp_path, field, step):
    path = write_rlds(tmp_path, {"train": STORED}, shards=SHARDS)
    shard = shards_of(path)[1]
    replace_second(shard, with_columns(language_instruction=["lift"] * step + [b"caf\xe9"] * (5 - step)))
    cause = f'"steps/language_instruction", step {step}: it is not text in UTF-8'
    with pytest.raises(ValueError, match=f"{re.escape(str(shard))}.*episode 3.*{cause}"):
        read_field(path, field)
    assert_holds(read_all(path, {"exclude": [3]}), STORED[:3] + STORED[4:])


@pytest.mark.parametrize("counter", ["language_instruction", "is_first"])
def test_a_record_without_the_column_that_counts_steps_is_not_taken_for_an_empty_one(tmp_path, counter):
    whole = {"steps": {name: STORED[0]["steps"][name] for name in ["action", counter]}}
    lacking = record({"steps": {"action": whole["steps"]["action"]}}, features_of(whole))
    path = write_rlds(tmp_path, {"train": [whole, lacking, whole]}, shards=1)
    with pytest.raises(ValueError, match=f'00000-of-00001.*episode 1.*the record has no "steps/{counter}"'):
        epifeed.Dataset(path, {"fields": {"action": {}}})
    assert_holds(read_all(path, {"exclude": [1]}), [whole, whole])
    assert json.loads(command("check", path, "--json", status=1).stdout)["sound_episodes"] == [0, 2]


@pytest.mark.parametrize("steps", [15, 17])
def test_only_a_record_over_16_mib_has_its_checksum_left_to_check(tmp_path, steps):
    stored = episode(0, steps)
    stored["steps"]["cloud"] = np.arange(steps << 18, dtype=np.int32).reshape(steps, -1)
    path = write_rlds(tmp_path, {"train": [stored]}, features={"steps/cloud": Tensor((1 << 18,), "int32", "bytes")})
    assert_holds(read_all(path), [stored])
    command("check", path)

    (shard,) = shards_of(path)
    flip(shard, -1)
    if steps < 16:
        with pytest.raises(ValueError, match="checksum"):
            read_field(path, "action")
    else:
        assert_holds(read_all(path, batch_size=2, shuffle=True, cache_bytes=0), [stored])
    (fault,) = json.loads(command("check", path, "--json", status=1).stdout)["faults"]
    assert (fault["episode"], fault["file"], "checksum" in fault["cause"]) == (0, str(shard), True)
