"""Replacing samples whose data is damaged or missing, the same way wherever and however a run goes."""

import itertools
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.manual import blocks
from support.samples import anchors, fingerprints
from support.writers.hdf5s import write_aloha
from support.writers.lerobot import FRONT, write_lerobot
from support.writers.mixtures import mixed, places, write_mixture
from support.writers.videos import numbered_frames, packet_places, write_folder
from support.writers.zarrs import pattern, write_buffer

pytestmark = pytest.mark.filterwarnings("ignore::epifeed.DataWarning")

LENGTHS = [14, 9, 12]
STORED = [(episode, step) for episode, length in enumerate(LENGTHS) for step in range(length)]
CROP = {"resize": [16, 16], "crop": {"mode": "random", "size": [9, 9]}}
SETTINGS = [
    {"threads": 1, "batch_size": 1, "cache_bytes": 0},
    {"threads": 2, "batch_size": 35},
    {"threads": 5, "batch_size": 3},
    {"threads": 5, "batch_size": 4, "cache_bytes": 0},
    {"threads": 3, "batch_size": 8, "cache_bytes": 6000},
    {"threads": 3, "batch_size": 6, "engine": "wasm"},
]


class Case:
    """A sound dataset and a way to spoil one file of it, which takes these samples with it."""

    def __init__(self, path, fields, file, lost, change=None):
        self.path = path
        self.recipe = {"fields": fields}
        self.file = file
        self.lost = set(lost)
        self.content = file.read_bytes()
        self.change = change

    def open(self, **options):
        """A file vanishes after the opening. Damage comes before it, or it would count as a change of the data."""
        self.mend()
        if self.change is not None:
            self.spoil()
        loader = epifeed.Loader(self.path, self.recipe, **{"seed": 5, "max_substitutions": 1000, **options})
        if self.change is None:
            self.spoil()
        return loader

    def mend(self):
        self.file.write_bytes(self.content)

    def spoil(self):
        if self.change is None:
            self.file.unlink(missing_ok=True)
        else:
            self.file.write_bytes(self.change(self.content))


def of_episode(number):
    return [anchor for anchor in STORED if anchor[0] == number]


def write_zarr(folder):
    arrays = {"action": pattern((35, 2)), "image": pattern((35, 20, 20, 3), np.uint8)}
    return write_buffer(folder / "b.zarr", LENGTHS, arrays)


def picture_chunk(folder):
    """The chunk has rows 7 to 13. No window reaches into it from the next episode."""
    path = write_zarr(folder)
    fields = {"action": {}, "image": {"offsets": [0, 2], **CROP}}
    return Case(path, fields, path / "data/image/1.0.0.0", STORED[5:14], lambda _: b"rubbish")


def number_chunk(folder):
    """The rest of a small column, which is read into memory many chunks at a time, is not lost with it."""
    path = write_zarr(folder)
    return Case(path, {"action": {}, "image": CROP}, path / "data/action/2.0", STORED[14:21], lambda _: b"rubbish")


def video_packet(folder):
    """The second keyframe of episode 0 is step 12."""
    path = write_folder(folder, LENGTHS)
    at, size = packet_places(path / "000.mp4")[12]
    return Case(
        path, {"video": CROP}, path / "000.mp4", STORED[12:14], lambda b: b[:at] + b"\xff" * size + b[at + size :]
    )


def vanished_video(folder):
    data = write_lerobot(folder, "v2.1", dict(enumerate(LENGTHS)))
    return Case(folder, {"action": {}, FRONT: CROP}, data.videos[FRONT, 1], of_episode(1))


def vanished_table(folder):
    data = write_lerobot(folder, "v2.1", dict(enumerate(LENGTHS)))
    return Case(folder, {"action": {}, FRONT: CROP}, data.tables[2], of_episode(2))


def vanished_hdf5(folder):
    files = [write_aloha(folder / f"episode_{n}.hdf5", numbered_frames(range(k))) for n, k in enumerate(LENGTHS)]
    return Case(folder, {"action": {}, "observations/images/top": CROP}, files[1], of_episode(1))


@pytest.fixture(
    scope="module", params=[picture_chunk, number_chunk, video_packet, vanished_video, vanished_table, vanished_hdf5]
)
def case(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("spoilt"))


@pytest.fixture
def chunk(tmp_path):
    return picture_chunk(tmp_path)


def run(loader, epochs=2):
    return [batch for _ in range(epochs) for batch in loader]


def test_the_default_is_to_stop(case):
    loader = case.open(max_substitutions=0)
    with pytest.raises(epifeed.Error, match=case.file.name):
        list(loader)
    assert loader.substitutions == []


def test_only_the_lost_samples_are_replaced_and_each_is_reported(case):
    case.mend()
    sound = run(epifeed.Loader(case.path, case.recipe, seed=5))
    loader = case.open(batch_size=8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = run(loader)
    pairs = enumerate(zip(fingerprints(sound), fingerprints(got), strict=True))
    changed = [at for at, (before, after) in pairs if before != after]
    assert changed == [at for at, anchor in enumerate(anchors(sound)) if anchor in case.lost]
    assert case.lost.isdisjoint(anchors(got))

    reports = loader.substitutions
    assert [(report["epoch"], report["position"]) for report in reports] == [divmod(at, 35) for at in changed]
    assert [STORED[report["sample"]] for report in reports] == [anchors(sound)[at] for at in changed]
    assert [STORED[report["substitute"]] for report in reports] == [anchors(got)[at] for at in changed]
    assert all(case.file.name in report["error"] for report in reports)
    assert [(w.category, case.file.name in str(w.message)) for w in caught] == len(changed) * [
        (epifeed.DataWarning, True)
    ]


def test_substitutes_depend_on_no_setting(case):
    first = case.open()
    expected = fingerprints(run(first))
    for settings in SETTINGS:
        loader = case.open(**settings)
        assert fingerprints(run(loader)) == expected, settings
        assert loader.substitutions == first.substitutions, settings


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 4), (3, 5)])
def test_ranks_stay_in_step_and_give_what_one_rank_does(case, world_size, batch_size):
    expected = fingerprints(case.open())
    passes = []
    for rank in range(world_size):
        passes.append(list(case.open(batch_size=batch_size, rank=rank, world_size=world_size)))
    batches = [batch for step in zip(*passes, strict=True) for batch in step]
    assert {len(batch["frame_index"]) for batch in batches} == {batch_size}
    assert fingerprints(batches)[:35] == expected


@pytest.mark.parametrize("packet", [4, 8, 11, 16, 20])
def test_which_frames_a_damaged_packet_takes_depends_on_no_setting(tmp_path, packet):
    """These are B-frames that nothing refers to, which some reads decode and others skip."""
    path = write_folder(tmp_path, [26]) / "000.mp4"
    (at, size) = packet_places(path)[packet]
    content = path.read_bytes()
    path.write_bytes(content[: at + size // 2] + b"\xff" * (size - size // 2) + content[at + size :])
    lost = set()
    for settings in [*SETTINGS, {"shuffle": False, "batch_size": 1, "cache_bytes": 0}]:
        loader = epifeed.Loader(path, max_substitutions=26, **settings)
        list(loader)
        lost.add(frozenset(report["sample"] for report in loader.substitutions))
    assert len(lost) == 1


def test_a_substitute_is_a_whole_and_true_sample(chunk):
    chunk.recipe = {"fields": {"action": {}, "image": {"offsets": [0, 2]}}}
    sound = list(epifeed.Loader(chunk.path, chunk.recipe, shuffle=False))
    by_anchor = dict(zip(STORED, fingerprints(sound), strict=True))
    got = run(chunk.open())
    assert fingerprints(got) == [by_anchor[anchor] for anchor in anchors(got)]


def test_substitutes_change_with_the_epoch_and_cover_the_sound_samples(chunk):
    loader = chunk.open()
    run(loader, 40)
    counts = np.bincount([report["substitute"] for report in loader.substitutions], minlength=35)
    assert_array_equal(counts > 0, [anchor not in chunk.lost for anchor in STORED])
    assert counts.max() < 30


def test_a_substitute_gets_other_draws_than_the_same_sample_in_its_own_place(chunk):
    chunk.recipe["fields"] |= {f"crop_{number}": {"from": "image", **CROP} for number in range(4)}
    samples = fingerprints(run(chunk.open(), 5))
    assert len(set(samples)) == len(samples)


def test_a_resumed_or_pickled_loader_makes_the_same_substitutions(chunk):
    loader = chunk.open(batch_size=4)
    resumed = epifeed.Loader(chunk.path, chunk.recipe, seed=5, max_substitutions=1000, batch_size=7)
    batches = iter(loader)
    list(itertools.islice(batches, 3))
    resumed.load_state_dict(loader.state_dict())
    copy = pickle.loads(pickle.dumps(loader))
    assert fingerprints(resumed) == fingerprints(copy) == fingerprints(batches)


@pytest.mark.parametrize("threads", [1, 4])
def test_batches_that_were_only_made_ahead_are_not_counted(chunk, threads):
    loader = chunk.open(batch_size=5, shuffle=False, threads=threads, max_substitutions=9)
    batches = iter(loader)
    next(batches)
    assert loader.substitutions == []
    list(batches)
    assert [report["position"] for report in loader.substitutions] == list(range(5, 14))


@pytest.mark.parametrize("threads", [1, 4])
def test_the_batch_that_would_pass_the_budget_raises_and_the_state_stays_at_it(chunk, threads):
    loader = chunk.open(batch_size=5, shuffle=False, threads=threads, max_substitutions=9 + 7)
    list(loader)
    batches = iter(loader)
    list(itertools.islice(batches, 2))
    for _ in range(2):
        with pytest.raises(epifeed.Error, match=r"1\.0\.0\.0.*max_substitutions"):
            next(batches)
        assert (len(loader.substitutions), loader.state_dict()["position"]) == (14, 10)
    chunk.mend()
    assert anchors(batches) == STORED[10:]


def test_a_dataset_with_no_sound_sample_raises(chunk):
    loader = chunk.open(max_substitutions=2**31)
    for file in chunk.file.parent.glob("*.0.0.0"):
        file.write_text("rubbish")
    with pytest.raises(epifeed.Error, match=r"\.0\.0\.0"):
        next(iter(loader))


def test_a_substitute_is_of_the_same_dataset_in_a_mixture(tmp_path):
    folder = write_mixture(tmp_path)
    recipe = mixed([5, 3, 2])
    sound = places(run(epifeed.Loader(folder, recipe)))
    (folder / "arm.zarr/data/image/2.0.0.0").write_text("rubbish")
    native, wasm = (run(epifeed.Loader(folder, recipe, 7, engine=e, max_substitutions=99)) for e in ["native", "wasm"])
    assert fingerprints(native) == fingerprints(wasm)
    changed = [(before, after) for before, after in zip(sound, places(native), strict=True) if before != after]
    assert {before for before, _ in changed} == {(0, 2, step) for step in range(1, 8)}
    assert {after[0] for _, after in changed} == {0}


@pytest.mark.parametrize("keys", [{"episodes": [0, 2]}, {"episode_weights": {1: 0}}], ids=str)
def test_a_substitute_is_never_of_an_episode_that_the_recipe_leaves_out(chunk, keys):
    chunk.recipe |= keys
    loader = chunk.open()
    assert {episode for episode, _ in anchors(run(loader, 8))} == {0, 2}
    assert len(loader.substitutions) >= 8 * 9


def test_damage_that_opening_meets_is_an_error(tmp_path):
    case = number_chunk(tmp_path)
    case.spoil()
    with pytest.raises(epifeed.Error, match=r"action/2\.0"):
        epifeed.Loader(case.path, {"fields": {"action": {"normalize": "min-max"}}}, max_substitutions=99)


def test_a_file_that_the_system_will_not_open_is_an_error(chunk):
    loader = chunk.open()
    chunk.file.unlink()
    chunk.file.symlink_to(chunk.file.name)
    with pytest.raises(OSError, match=r"1\.0\.0\.0"):
        list(loader)
    assert loader.substitutions == []


def test_a_file_that_changes_during_the_run_is_an_error(chunk):
    loader = epifeed.Loader(chunk.path, chunk.recipe, max_substitutions=1000)
    chunk.spoil()
    with pytest.raises(OSError, match="has changed since"):
        list(loader)
    assert loader.substitutions == []


def test_a_dataset_that_has_gone_is_an_error_though_cached_samples_could_stand_in(chunk):
    loader = epifeed.Loader(chunk.path, chunk.recipe, batch_size=1, shuffle=False, threads=1, max_substitutions=1000)
    batches = iter(loader)
    next(batches)
    chunk.path.rename(chunk.path.with_name("unmounted"))
    with pytest.raises(OSError, match="bring the dataset back"):
        list(batches)
    assert loader.substitutions == []


@pytest.mark.parametrize(
    "options", [{"max_substitutions": -1}, {"max_substitutions": 0.5}, {"each_once": True}], ids=str
)
def test_a_wrong_budget_or_one_for_an_exact_evaluation_is_refused(chunk, options):
    with pytest.raises(epifeed.Error, match="max_substitutions"):
        chunk.open(**options)


def test_the_pages_example_runs(chunk, monkeypatch):
    chunk.spoil()
    monkeypatch.chdir(chunk.path.rename(chunk.path.with_name("damaged.zarr")).parent)
    (example,) = blocks("docs/guides/damaged-data.md", "python")
    names = {}
    exec(example, names)
    assert len(names["loader"].substitutions) == 7
