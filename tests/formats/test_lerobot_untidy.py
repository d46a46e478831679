"""LeRobot datasets whose metadata and files disagree: the files win if that leaves no doubt, or else it is an error."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import epifeed
from support.samples import read_all, read_field
from support.writers.lerobot import FRONT, JOINTS, STATE, TASKS, Camera, picture_column, write_clips, write_lerobot
from support.writers.videos import numbered_frames, numbers_shown
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

FROM = f"videos/{FRONT}/from_timestamp"
TO = f"videos/{FRONT}/to_timestamp"


@pytest.fixture(params=["v2.1", "v3.0"])
def version(request):
    return request.param


@pytest.fixture
def data(tmp_path, version):
    return write_lerobot(tmp_path / "data", version)


@pytest.fixture
def v2(tmp_path):
    return write_lerobot(tmp_path / "data", "v2.1")


@pytest.fixture
def v3(tmp_path):
    return write_lerobot(tmp_path / "data", "v3.0")


def assert_reads_rightly(data, *episodes):
    """These episodes, or all."""
    episodes = episodes or tuple(data.lengths)
    got = read_all(data, {"episodes": episodes, "fields": {"action": {}, FRONT: {}}})
    rows = data.rows(*episodes)
    for name in ["action", "episode_index", "frame_index"]:
        assert_array_equal(got[name], data.columns[name][rows])
    assert_array_equal(numbers_shown(got[FRONT]), data.numbers[rows])
    assert got["task"].tolist() == [TASKS[index] for index in data.columns["task_index"][rows]]


def assert_warns_and_reads_rightly(data, warning):
    with pytest.warns(epifeed.DataWarning, match=warning):
        assert_reads_rightly(data)


def assert_refused(data, episode, cause):
    with pytest.raises(epifeed.Error, match=f"episode {episode}: .*{cause}"):
        read_all(data, {"episodes": [episode], "fields": {"action": {}, FRONT: {}}})


def test_episode_numbers_and_indices_may_have_gaps(tmp_path, version):
    index = np.concatenate([479 + np.arange(5), 900 + np.arange(7), 5000 + np.arange(4)])
    data = write_lerobot(tmp_path, version, {1: 5, 4: 7, 17: 4}, columns={"index": index})
    assert_reads_rightly(data)
    assert_reads_rightly(data, 4)
    with pytest.raises(ValueError, match="there is no episode 0"):
        epifeed.Dataset(data, {"episodes": [0]})


def test_episodes_and_tasks_may_be_listed_in_any_order(data):
    with data.editing_episodes() as episodes, data.editing_tasks() as tasks:
        episodes.reverse()
        tasks.reverse()
    assert_reads_rightly(data)


@pytest.mark.parametrize("column", ["frame_index", "episode_index", "index", "timestamp"])
def test_a_bookkeeping_column_may_be_absent(data, column):
    data.edit_tables(lambda table: table.drop_columns(column))
    assert_reads_rightly(data)


def test_without_task_index_an_episodes_only_task_serves(data):
    data.edit_tables(lambda table: table.drop_columns("task_index"))
    assert_reads_rightly(data)


def test_a_declared_column_that_no_table_has_matters_only_if_named(data):
    data.edit_tables(lambda table: table.drop_columns(STATE))
    assert_reads_rightly(data)
    with pytest.raises(epifeed.Error, match=f'"{STATE}" is declared, but no table has'):
        epifeed.Dataset(data, {"fields": {STATE: {}}})


def test_a_column_that_one_table_lacks_spoils_only_its_episodes(data):
    data.edit_tables(lambda table: table.drop_columns("action"), 3)
    assert_reads_rightly(data, 0, 1)
    assert_refused(data, 3, 'lacks the column "action"')


def test_an_undeclared_column_is_refused_with_the_remedy(data):
    with data.editing() as info:
        del info["features"][STATE]
    with pytest.raises(epifeed.Error, match="declare it"):
        epifeed.Dataset(data, {"fields": {STATE: {}}})


def test_tables_may_differ_in_the_order_of_columns_and_the_kind_of_list(data):
    def rearrange(table):
        action = table["action"].cast(pa.large_list(pa.float32()))
        return table.drop_columns("action").append_column("action", action)

    data.edit_tables(rearrange, 2)
    assert_reads_rightly(data)


def test_a_single_number_may_be_stored_as_a_list_of_one(data):
    for name in ["timestamp", "frame_index", "episode_index", "task_index"]:
        data.edit_column(name, lambda values: values[:, None])
    assert_reads_rightly(data)
    assert_array_equal(read_field(data, "timestamp"), data.columns["timestamp"], strict=True)


@pytest.mark.parametrize("declared", [{"dtype": "float64"}, {"dtype": "int64"}, {"shape": [7]}])
def test_the_table_wins_over_a_wrong_declaration(data, declared):
    with data.editing() as info:
        info["features"]["action"] |= declared
    with pytest.warns(epifeed.DataWarning, match=r'"action" is declared as .* but stored as float32 \[4\]'):
        assert_array_equal(read_field(data, "action"), data.columns["action"], strict=True)


def test_tables_of_different_precision_lose_nothing(data):
    data.edit_column("action", lambda values: values.astype(np.float64) + 1e-9, 2, 3)
    with pytest.warns(epifeed.DataWarning, match="stored as float64"):
        got = read_field(data, "action")
    assert_array_equal(got, data.columns["action"] + 1e-9 * data.rows(2, 3)[:, None], strict=True)


@pytest.mark.parametrize(
    ("declared", "warning"),
    [
        ({"info": {"video.codec": "av1"}}, "declared as av1, but its video is h264"),
        ({"shape": [480, 640, 3]}, r"declared as \[480, 640\], but its pictures are \[64, 64\]"),
    ],
)
def test_the_video_wins_over_a_wrong_declaration(data, declared, warning):
    with data.editing() as info:
        info["features"][FRONT] |= declared
    with pytest.warns(epifeed.DataWarning, match=warning):
        frames = read_field(data, FRONT)
    assert frames.shape[1:] == (64, 64, 3)
    assert_array_equal(numbers_shown(frames), data.numbers)


@pytest.mark.parametrize("names", [[JOINTS], {"motors": JOINTS}, dict(sorted(zip(JOINTS, range(4), strict=True)))])
def test_names_of_dimensions_may_be_nested_and_the_rate_a_float(data, names):
    with data.editing() as info:
        info["features"]["action"]["names"] = names
        info["fps"] = 10.0
    got = read_field(data, "action", seconds=[0], relative={"to": STATE, "absolute": ["elbow"]})
    assert_array_equal(got[:, 0], data.columns["action"] - data.columns[STATE] * [1, 0, 1, 1])


@pytest.mark.parametrize(
    ("version", "data_path", "video_path"),
    [
        ("v2.0", "ep{episode_index}.parquet", "{video_key}_{episode_index:02d}.mkv"),
        ("v2.1", "t/{episode_chunk}/{episode_index:04d}.parquet", "v/{episode_index:d}/{video_key}.mp4"),
        ("v3.0", "t/{chunk_index}_{file_index:06d}.parquet", "v/c{chunk_index:02d}/{video_key}/{file_index}.mp4"),
    ],
)
def test_the_stored_path_templates_are_followed(tmp_path, version, data_path, video_path):
    assert_reads_rightly(write_lerobot(tmp_path, version, data_path=data_path, video_path=video_path, chunks_size=3))


def test_a_picture_may_lie_beside_the_table_that_names_it(tmp_path):
    pictures = pattern((3, 10, 14, 3), np.uint8)
    for row, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{row}.png")
    cells = [{"bytes": None, "path": f"{row}.png"} for row in range(3)]
    columns = {"top": pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))}
    data = write_lerobot(tmp_path, "v2.1", {0: 3}, {}, columns, {"top": {"dtype": "image", "shape": [10, 14, 3]}})
    assert_array_equal(read_field(data, "top"), pictures)


def test_relative_refuses_names_in_another_order_until_columns_pair_them(data):
    with data.editing() as info:
        info["features"][STATE]["names"] = JOINTS[::-1]
    with pytest.raises(ValueError, match='"shoulder" lies at another position'):
        read_field(data, "action", relative={"to": STATE})
    got = read_field(data, "action", relative={"to": STATE, "columns": JOINTS})
    assert_array_equal(got, data.columns["action"] - data.columns[STATE][:, ::-1])


def test_a_16_bit_picture_that_is_not_declared_as_depth_is_read_with_a_warning(tmp_path):
    levels = pattern((3, 10, 14), np.uint8)
    columns = {"top": picture_column(levels * np.uint16(257))}
    features = {"dtype": "image", "shape": [10, 14, 3]}
    data = write_lerobot(tmp_path, "v2.1", {0: 3}, {}, columns, {"top": features})
    with pytest.warns(epifeed.DataWarning, match="16-bit.*is_depth_map"):
        assert_array_equal(read_field(data, "top"), levels[..., None].repeat(3, -1), strict=True)


def test_wrong_totals_are_only_a_warning(data):
    with data.editing() as info:
        info["total_episodes"] = 100
    assert_warns_and_reads_rightly(data, "total_episodes is 100")


def test_the_table_wins_over_a_wrong_length(data):
    with data.editing_episodes() as episodes:
        episodes[1]["length"] = 8
    assert_warns_and_reads_rightly(data, "episode 1: the table has 6 of its rows, but its length is given as 8")


def test_rows_are_found_despite_a_stale_file_number(v3):
    with v3.editing_episodes() as episodes:
        episodes[2]["data/file_index"] = 0
        episodes[3]["data/file_index"] = 7
    assert_warns_and_reads_rightly(v3, "episode 2: its rows are in .*file-001")


def test_rows_are_found_despite_wrong_bounds(v3):
    with v3.editing_episodes() as episodes:
        episodes[1]["dataset_to_index"] += 2
        episodes[2]["dataset_from_index"] += 2
    assert_reads_rightly(v3)


def test_a_leftover_copy_of_a_table_adds_no_rows(v3):
    shutil.copy(v3.tables[0], v3.tables[0].with_name("file-009.parquet"))
    assert_reads_rightly(v3)


@pytest.mark.parametrize("seconds", [0.1, -0.3, 1000])
def test_with_one_frame_a_row_the_clock_is_only_a_warning(data, seconds):
    data.edit_column("timestamp", lambda times: times + np.float32(seconds))
    assert_warns_and_reads_rightly(data, f"clock is {abs(seconds):.3f} s {'late' if seconds > 0 else 'early'}")


def test_with_frames_to_spare_each_row_gets_the_one_at_its_time(tmp_path, version):
    camera = Camera(frames={1: numbered_frames([7, 100, 7, 101, 7, 102, 7])})
    times = np.float32([0, 0.1, 0.2, 0.1, 0.3, 0.5, 0, 0.1, 0.2])
    data = write_lerobot(tmp_path, version, {0: 3, 1: 3, 2: 3}, {FRONT: camera}, {"timestamp": times})
    assert_warns_and_reads_rightly(data, "episode 1: the video has 7 frames for its 3 rows")
    data.edit_column("timestamp", lambda times: np.where(times > 0.4, times + np.float32(0.2), times))
    assert_refused(data, 1, "none at row 2's time")


def test_a_short_clip_is_refused_and_borrows_nothing_from_the_next(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={FRONT: Camera(frames={1: numbered_frames(range(100, 104))})})
    assert_refused(data, 1, "the video has 4 frames for its 6 rows")
    assert_reads_rightly(data, 0, 2, 3)


def test_frames_that_two_episodes_claim_go_to_neither(v3):
    with v3.editing_episodes() as episodes:
        episodes[2][FROM] -= 0.2
        episodes[2][TO] -= 0.2
    assert_refused(v3, 1, "episode 2 claims some of its frames")
    assert_refused(v3, 2, "episode 1 claims some of its frames")
    assert_reads_rightly(v3, 0, 3)


@pytest.mark.parametrize("first_clip", [4, 5, 7])
def test_episodes_that_lost_or_added_frames_have_moved_are_refused(tmp_path, first_clip):
    """With LeRobot's keyframe every 2 frames, a shift by 2 leaves a keyframe at every claimed start."""
    data = write_lerobot(tmp_path, "v3.0", dict.fromkeys(range(4), 6), {FRONT: Camera("av1")})
    clips = [range(first_clip), range(100, 106), range(200, 206)]
    write_clips(data.videos[FRONT, 0], map(numbered_frames, clips), "av1")
    assert_refused(data, 1, "")
    assert_refused(data, 2, "")
    assert_reads_rightly(data, 3)


def test_episodes_before_the_frames_that_a_shared_video_lost_are_read_if_keyframes_are_rare(tmp_path):
    data = write_lerobot(tmp_path, "v3.0", dict.fromkeys(range(3), 5))
    write_clips(data.videos[FRONT, 0], map(numbered_frames, [range(5), range(100, 105)]))
    assert_reads_rightly(data, 0, 1)
    assert_refused(data, 2, "")


def test_rows_whose_episode_index_and_index_name_different_episodes_are_refused(tmp_path):
    data = write_lerobot(tmp_path, "v3.0", {0: 6, 1: 6})
    data.edit_column("episode_index", lambda episodes: 1 - episodes)
    assert_refused(data, 0, "which the metadata gives to episode 1")


def test_times_that_are_a_little_off_pick_the_same_frames(v3):
    with v3.editing_episodes() as episodes:
        for entry, drift in zip(episodes, [0, 0.03, -0.03, 0.001], strict=True):
            entry[FROM] += drift
            entry[TO] += drift
    assert_reads_rightly(v3)


def test_a_null_video_time_spoils_only_its_episode(v3):
    with v3.editing_episodes() as episodes:
        episodes[1][FROM] = None
    assert_refused(v3, 1, "is null")
    assert_reads_rightly(v3, 0, 2, 3)


def test_rows_out_of_order_are_not_paired_with_frames(v2):
    v2.edit_tables(lambda table: table.take([0, 2, 1, 3, 4, 5]), 1)
    assert_refused(v2, 1, "not in the order of frame_index")


def test_an_episode_whose_rows_lie_apart_is_refused(v3):
    v3.edit_tables(lambda table: table.take(pc.sort_indices(table["frame_index"])), 0)
    assert_refused(v3, 0, "its rows lie in several places")
    assert_reads_rightly(v3, 2, 3)


@pytest.mark.parametrize("row", [None, [1.0, 2.0, 3.0], []])
def test_a_null_or_ragged_row_is_refused(v2, row):
    def spoil(table):
        rows = table["action"].to_pylist()
        return table.set_column(0, "action", pa.array([*rows[:2], row, *rows[3:]], pa.list_(pa.float32())))

    v2.edit_tables(spoil, 1)
    assert_refused(v2, 1, "a null, or other than 4 values")


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-20])])
def test_a_missing_or_cut_table_is_refused_and_not_skipped(data, spoil):
    spoil(data.tables[3])
    assert_reads_rightly(data, 0, 1)
    with pytest.raises(epifeed.Error, match=data.tables[3].name):
        read_field(data, "action")


@pytest.mark.parametrize("change", [list.pop, lambda tasks: tasks.append({"task_index": 2, "task": "Another"})])
def test_a_task_with_no_text_or_two_is_refused(data, change):
    with data.editing_tasks() as tasks:
        change(tasks)
    assert_refused(data, 2, "task_index 2 has no text here, or more than one")
    assert_reads_rightly(data, 0, 1)


def test_an_episode_that_is_listed_twice_is_refused(data):
    with data.editing_episodes() as episodes:
        episodes.append(episodes[1])
    assert_refused(data, 1, "listed twice")


def test_a_dataset_without_its_info_file_is_not_taken_for_a_folder_of_videos(data):
    (data.root / "meta/info.json").unlink()
    with pytest.raises(epifeed.Error, match=r"info\.json"):
        epifeed.Dataset(data)


def test_a_colour_video_that_is_declared_as_depth_is_refused(tmp_path):
    data = write_lerobot(tmp_path, cameras={FRONT: Camera(info={"video.is_depth_map": True})})
    assert_refused(data, 0, "does not hold 12-bit codes")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"codebase_version": "v1.6"}, 'codebase_version is "v1.6"'),
        ({"codebase_version": "v4.0"}, 'codebase_version is "v4.0"'),
        ({"storage_format": "lance"}, 'storage_format is "lance"'),
        ({"fps": 0}, "fps is 0"),
        ({"features": None}, "lists no features"),
        ({"data_path": "data/{shard}.parquet"}, "cannot be filled in"),
        ({"data_path": "../data/{episode_index}.parquet"}, "leads out of the dataset"),
        ({"video_path": "/{video_key}.mp4"}, "leads out of the dataset"),
    ],
)
def test_an_info_file_that_cannot_be_followed_is_refused(data, settings, cause):
    with data.editing() as info:
        info.update(settings)
    with pytest.raises(ValueError, match=rf"info\.json: .*{cause}") as caught:
        epifeed.Dataset(data)
    assert isinstance(caught.value, epifeed.Error)
