"""robomimic's masks choose episodes, and `exclude` leaves odd ones out."""

import pickle

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.manual import blocks
from support.samples import anchors, read_all
from support.writers.hdf5s import demo, in_groups, write_h5

DEMOS = {number: demo(number, 4 + number % 5) for number in [0, 1, 2, 5, 10, 11]}
MASKS = {
    "train": [10, 0, 2, 5],
    "valid": [11, 1],
    "better": [1, 2, 10],
    "better_train": [10, 2],
    "better_valid": [1],
}
# robomimic writes the first.
FORMS = {
    "fixed": lambda names: np.array(names, "S"),
    "padded": lambda names: np.array(names, "S40"),
    "variable text": lambda names: np.array(names, h5py.string_dtype()),
    "variable bytes": lambda names: np.array(names, h5py.string_dtype("ascii")),
}


def write(path, masks=MASKS, demos=DEMOS, form="fixed", **options):
    lists = {f"mask/{name}": FORMS[form]([f"demo_{number}" for number in listed]) for name, listed in masks.items()}
    return write_h5(path, {**in_groups("data/demo_", demos), **lists}, **options)


def masked(mask, field=None, **keys):
    return {"fields": {"actions": field or {}}, "filter": {"mask": mask}, **keys}


def actions(*numbers):
    return np.concatenate([DEMOS[number]["actions"] for number in numbers])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("masks") / "low_dim.hdf5")


@pytest.mark.filterwarnings("error::epifeed.DataWarning")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": 3, "compression": "gzip"}, {"file": {"libver": "latest"}}],
    ids=["plain", "gzip", "latest"],
)
def test_a_mask_gives_the_episodes_that_it_lists(tmp_path, form, options):
    path = write(tmp_path / "demo.hdf5", form=form, **options)
    for mask, listed in MASKS.items():
        assert_array_equal(read_all(path, masked(mask))["actions"], actions(*sorted(listed)))


@pytest.mark.parametrize(
    ("recipe", "episodes"),
    [
        (masked("mask/valid"), [1, 11]),
        (masked("train", exclude=[2, 11]), [0, 5, 10]),
        (masked("train", episodes=[0, 1, 10]), [0, 10]),
        (masked("train", limit=2), [0, 2]),
        ({"filter": {"mask": "train", "min_length": 5}}, [2]),
    ],
    ids=str,
)
def test_a_mask_works_with_the_other_choices_of_episodes(path, recipe, episodes):
    assert epifeed.Dataset(path, recipe).episodes == episodes


def test_each_file_of_a_folder_goes_by_its_own_mask(tmp_path):
    write(tmp_path / "can/demo.hdf5", {"train": [1, 11]})
    write(tmp_path / "lift/demo.hdf5", {"train": []})
    write(tmp_path / "square/demo.hdf5", {"train": [0, 10]}, form="variable text")
    assert epifeed.Dataset(tmp_path, masked("train")).episodes == [1, 5, 12, 16]
    assert_array_equal(read_all(tmp_path, masked("train"))["actions"], actions(1, 11, 0, 10))


def test_a_file_without_the_mask_is_named_unless_its_episodes_are_left_out(tmp_path):
    write(tmp_path / "a.hdf5")
    write(tmp_path / "b.hdf5", {}, {0: DEMOS[0]})
    with pytest.raises(epifeed.Error, match=r'b\.hdf5: filter\.mask: there is no mask "valid"'):
        epifeed.Dataset(tmp_path, masked("valid"))
    assert epifeed.Dataset(tmp_path, masked("valid", exclude=[6])).episodes == [1, 5]


@pytest.mark.parametrize(
    ("mask", "part", "other"),
    [
        ("train", None, "train"),
        ("train", "validation", "valid"),
        ("train", "valid", "valid"),
        ("mask/train", "validation", "valid"),
        ("valid", "train", "train"),
        ("better_train", "validation", "better_valid"),
        ("train", "better", "better"),
    ],
)
def test_an_evaluation_takes_the_mask_of_its_part(path, mask, part, other):
    evaluation = epifeed.Loader(path, masked(mask), batch_size=64).evaluation(part=part)
    (batch,) = evaluation
    assert_array_equal(batch["actions"], actions(*sorted(MASKS[other])))


def test_a_mask_that_is_no_part_has_no_validation_episodes(path):
    """`valid` shares an episode with `better`, so it would validate on training data."""
    with pytest.raises(epifeed.Error, match="better"):
        epifeed.Dataset(path, masked("better")).evaluation(part="validation")


def test_a_split_beside_a_mask_divides_the_masks_episodes(path):
    data = epifeed.Dataset(path, masked("train", split={"validation": 0.5, "part": "train"}))
    assert sorted(data.episodes + data.evaluation(part="validation").episodes) == sorted(MASKS["train"])


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_validation_keeps_the_statistics_of_the_training_mask(path, engine):
    recipe = masked("train", {"normalize": "mean-std"}, stats_over="episodes")
    (batch,) = epifeed.Loader(path, recipe, batch_size=64, engine=engine).evaluation(part="validation")
    trained = actions(*MASKS["train"]).astype(np.float64)
    assert_allclose(batch["actions"], (actions(1, 11) - trained.mean(0)) / trained.std(0), atol=1e-6)


def test_an_evaluation_keeps_its_mask_when_it_is_pickled(path):
    copy = pickle.loads(pickle.dumps(epifeed.Dataset(path, masked("train")).evaluation(part="validation")))
    assert_array_equal([copy[at]["actions"] for at in range(len(copy))], actions(1, 11))


def test_a_state_resumes_until_the_mask_is_written_anew(tmp_path):
    def loader():
        return epifeed.Loader(tmp_path / "demo.hdf5", masked("train"), batch_size=4, seed=1)

    write(tmp_path / "demo.hdf5")
    first = loader()
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    resumed = loader()
    resumed.load_state_dict(state)
    assert anchors(resumed) == anchors(batches) != []

    write(tmp_path / "new.hdf5", {"train": [0, 1, 2, 5]}).replace(tmp_path / "demo.hdf5")
    with pytest.raises(ValueError, match="episodes"):
        loader().load_state_dict(state)


def test_excluded_episodes_of_another_width_do_not_decide_a_fields_shape(tmp_path):
    narrow = {number: {"actions": np.zeros((4, 3), np.float32)} for number in [3, 4]}
    path = write(tmp_path / "demo.hdf5", {}, {2: {"actions": actions(2)}, **narrow})
    recipe = {"fields": {"actions": {"normalize": "min-max"}}, "exclude": [3, 4], "stats_over": "episodes"}
    expected = 2 * (actions(2) - actions(2).min(0)) / np.ptp(actions(2), axis=0) - 1
    assert_allclose(read_all(path, recipe)["actions"], expected, atol=1e-6)


@pytest.mark.parametrize("keys", [{"exclude": [1]}, {"filter": {"mask": "train"}}], ids=["exclude", "mask"])
def test_a_damaged_episode_that_is_left_out_is_never_read(tmp_path, keys):
    path = write(tmp_path / "demo.hdf5", {"train": [0, 2, 5, 10, 11]}, fletcher32=True)
    with h5py.File(path) as file:
        start = file["data/demo_1/actions"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"damage")
    recipe = {"fields": {"actions": {"normalize": "mean-std"}}, "stats_over": "episodes"}
    with pytest.raises(epifeed.Error, match="demo_1"):
        read_all(path, recipe)
    sound = actions(0, 2, 5, 10, 11).astype(np.float64)
    assert_allclose(read_all(path, recipe | keys)["actions"], (sound - sound.mean(0)) / sound.std(0), atol=1e-6)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (np.array([b"demo_0", b"demo_3"]), r'demo\.hdf5: "mask/odd" lists "demo_3"'),
        (np.array([0, 1]), r'demo\.hdf5: "mask/odd" is no list of names'),
        (np.array([[b"demo_0"]]), "is no list of names"),
        ("demo_0", "is no list of names"),
        (np.array([], "S"), "no samples"),
        (np.array([]), "no samples"),
    ],
    ids=["a deleted episode", "numbers", "a table", "one text", "no names", "no floats"],
)
def test_an_unusable_mask_is_refused_only_to_a_recipe_that_names_it(tmp_path, stored, message):
    path = write(tmp_path / "demo.hdf5")
    with h5py.File(path, "a") as file:
        file["mask/odd"] = stored
    assert epifeed.Dataset(path, masked("valid")).episodes == [1, 11]
    with pytest.raises(epifeed.Error, match=message):
        epifeed.Dataset(path, masked("odd"))


def test_a_missing_mask_is_refused_with_those_that_there_are(path):
    with pytest.raises(epifeed.Error, match=r'no mask "val"; choose from better, .*train, valid'):
        epifeed.Dataset(path, masked("val"))
    with pytest.raises(epifeed.Error, match='no mask "test"'):
        epifeed.Dataset(path, masked("train")).evaluation(part="test")


def test_the_pages_example_trains_and_validates_on_the_two_masks(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    names = {"epifeed": epifeed}
    exec(blocks("docs/guides/deployment.md", "python")[1], names)
    assert (names["robomimic"].episodes, names["held_out"].episodes) == ([0, 2, 5, 10], [1, 11])


def test_another_format_has_no_masks(buffer):
    with pytest.raises(epifeed.Error, match=r"filter\.mask: the format zarr has no masks"):
        epifeed.Dataset(buffer, {"filter": {"mask": "train"}})
