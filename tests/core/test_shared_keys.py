"""A dataset of a mixture switches a shared key off with `false`, or replaces it with one of another kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.samples import fingerprints
from support.writers.hdf5s import demo, in_groups, write_h5
from support.writers.mixtures import places

DEMOS = [demo(number, steps) for number, steps in enumerate([6, 9, 4, 7])]
ACTIONS = np.concatenate([arrays["actions"] for arrays in DEMOS])
ALL = [0, 1, 2, 3]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two files with the same episodes. Only the first has masks."""
    folder = tmp_path_factory.mktemp("shared")
    masks = {"mask/train": np.array([b"demo_0", b"demo_2", b"demo_3"]), "mask/valid": np.array([b"demo_1"])}
    write_h5(folder / "masked.h5", in_groups("data/demo_", DEMOS) | masks)
    write_h5(folder / "plain.h5", in_groups("data/demo_", DEMOS))
    return folder


def mixture(shared, own):
    datasets = [{"path": "masked.h5", "fps": 10}, {"path": "plain.h5", "fps": 10, **own}]
    return {"fields": {"actions": {}}, **shared, "datasets": datasets}


def of_field(shared, own):
    return mixture({"fields": {"actions": shared}}, {"fields": {"actions": own}})


def values(folder, recipe, engine="native"):
    """Each dataset's actions, in stored order."""
    (batch,) = epifeed.Loader(folder, recipe, batch_size=64, shuffle=False, engine=engine)
    return [batch["actions"][batch["dataset_index"] == dataset] for dataset in range(2)]


@pytest.mark.parametrize(
    ("key", "value", "episodes"),
    [
        ("episodes", [1, 3], [1, 3]),
        ("exclude", [1], [0, 2, 3]),
        ("limit", 1, [0]),
        ("filter", {"mask": "train"}, [0, 2, 3]),
        ("anchors", {"drop_last": 6}, [1, 3]),
    ],
)
def test_a_top_level_key_stays_on_for_the_other_datasets(folder, key, value, episodes):
    drawn = places(epifeed.Loader(folder, mixture({key: value}, {key: False})))
    assert sorted({episode for dataset, episode, _ in drawn if dataset == 0}) == episodes
    assert sum(dataset == 1 for dataset, _, _ in drawn) == len(ACTIONS)


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(
    ("shared", "key", "changed"),
    [
        ({"normalize": "mean-std", "stats": {"mean": 1, "std": 2}}, ["normalize", "stats"], (ACTIONS - 1) / 2),
        ({"divide": [4] * 7}, ["divide"], ACTIONS / 4),
        ({"subtract": 3}, ["subtract"], ACTIONS - 3),
        ({"dimensions": [6, 5, 4, 3, 2, 1, 0]}, ["dimensions"], ACTIONS[:, ::-1]),
        ({"relative": {"to": "actions"}}, ["relative"], 0 * ACTIONS),
    ],
    ids=["normalize", "divide", "subtract", "dimensions", "relative"],
)
def test_a_fields_key_stays_on_for_the_other_datasets(folder, shared, key, changed, engine):
    first, second = values(folder, of_field(shared, dict.fromkeys(key, False)), engine)
    assert_allclose(first, changed, 1e-6)
    assert_array_equal(second, ACTIONS)


def test_switching_a_key_off_is_the_same_as_never_sharing_it(folder, tmp_path):
    (tmp_path / "off.toml").write_text("""
        split = { validation = 0.25, part = "train" }

        [fields."obs/wrist"]
        resize = [8, 8]
        flip = "horizontal"

        [[datasets]]
        path = "masked.h5"

        [[datasets]]
        path = "plain.h5"
        split = false
        fields."obs/wrist".flip = false
    """)
    own = {"split": {"validation": 0.25, "part": "train"}, "fields": {"obs/wrist": {"flip": "horizontal"}}}
    spelt = {
        "fields": {"obs/wrist": {"resize": [8, 8]}},
        "datasets": [{"path": "masked.h5", **own}, {"path": "plain.h5"}],
    }
    first, second = (epifeed.Loader(folder, recipe, batch_size=8) for recipe in [tmp_path / "off.toml", spelt])
    expected = fingerprints(second)
    batches = iter(first)
    assert fingerprints([next(batches)]) == expected[:8]
    second.load_state_dict(first.state_dict())
    assert fingerprints(second) == fingerprints(batches) == expected[8:]


@pytest.mark.parametrize(
    ("shared", "own", "steps"),
    [
        ({"seconds": [0.0, 0.05], "between": "linear"}, {"offsets": [0, 2]}, [0, 2]),
        ({"offsets": [0, 1]}, {"seconds": [0.0, 0.3]}, [0, 3]),
        ({"seconds": [0.0, 0.1], "between": "linear"}, {"between": False}, [0, 1]),
        ({"offsets": [0, 1]}, {"offsets": False, "seconds": [0.1, 0.2]}, [1, 2]),
    ],
    ids=str,
)
def test_a_datasets_own_window_replaces_the_shared_one(folder, shared, own, steps):
    assert_array_equal(values(folder, of_field(shared, own))[1][0], ACTIONS[steps])


def test_false_is_a_value_for_a_constant(folder):
    recipe = mixture(
        {"fields": {"actions": {}, "is_real": {"constant": True}}}, {"fields": {"is_real": {"constant": False}}}
    )
    (batch,) = epifeed.Loader(folder, recipe, batch_size=64)
    assert_array_equal(batch["is_real"], batch["dataset_index"] == 0)


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_a_dataset_that_holds_nothing_out_gives_no_validation_samples(folder, engine):
    recipe = mixture({"filter": {"mask": "train"}}, {"filter": False})
    recipe["datasets"].reverse()
    loader = epifeed.Loader(folder, recipe, engine=engine)
    assert loader.episodes == [ALL, [0, 2, 3]]
    validation = loader.evaluation(part="validation")
    assert validation.episodes == [[], [1]]
    assert places(validation) == [(1, 1, step) for step in range(9)]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (mixture({}, {"limit": False}), r"datasets\[1\]: limit: "),
        (mixture({"limit": False}, {}), "^limit: "),
        (mixture({"limit": 1}, {"limit": True}), r"datasets\[1\]: limit: "),
        (mixture({"limit": 1}, {"limt": False}), r'datasets\[1\]: .*"limt"'),
        (mixture({"filter": {"mask": "train"}}, {"filter": {"mask": False}}), r"datasets\[1\]: filter\.mask: "),
        (mixture({"filter": {"mask": "train"}}, {}), r"datasets\[1\].*no mask"),
        (of_field({}, False), r"datasets\[1\]: fields\.actions: "),
        (of_field({}, {"clip": False}), r"datasets\[1\]: fields\.actions\.clip: "),
        (
            of_field({"normalize": "min-max", "clip": [-1, 1]}, {"normalize": False}),
            r"datasets\[1\]: .*clip: .*`normalize`",
        ),
        (of_field({"offsets": [0, 1]}, {"offsets": False}), r"datasets\[0\].*datasets\[1\]"),
    ],
    ids=[
        "a key that is not shared",
        "at the top",
        "true",
        "a misspelt key",
        "inside a table",
        "a mask that stays on",
        "a whole field",
        "a field's key that is not shared",
        "a key that another needs",
        "a shape that then differs",
    ],
)
def test_a_switch_that_cannot_work_is_refused_by_dataset_and_key(folder, recipe, message):
    with pytest.raises(epifeed.Error, match=message):
        epifeed.Dataset(folder, recipe)
