"""What a list of augmentation steps draws: order, chances, picks, who shares a draw, presets and refusals."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageEnhance, ImageOps

import epifeed
from support.samples import read_all
from support.writers.zarrs import pattern, write_buffer

COUNT = 600
PICTURE = pattern((12, 20, 3), np.uint8)
MIRROR = {"flip": "horizontal"}
ROTATE = {"rotate": [-40, 40]}
DIM = {"jitter": {"brightness": [0.2, 0.9]}}

# Steps that draw nothing, with Pillow's. The colour ones clip and round, so their order shows.
FIXED = [
    ({"jitter": {"brightness": [2, 2]}}, lambda picture: ImageEnhance.Brightness(picture).enhance(2)),
    ({"jitter": {"contrast": [0.625, 0.625]}}, lambda picture: ImageEnhance.Contrast(picture).enhance(0.625)),
    (MIRROR, ImageOps.mirror),
    ({"jitter": {"saturation": [4, 4]}}, lambda picture: ImageEnhance.Color(picture).enhance(4)),
]
# One of each kind that draws an amount.
DRAWING = [DIM, {"noise": {}}, {"blur": {"chance": 1}}, {"sharpness": [0, 4]}, ROTATE, {"crop": 0.5}]

PRESETS = {
    "lerobot": [
        {
            "pick": 3,
            "of": [
                {"jitter": {"brightness": [0.8, 1.2]}},
                {"jitter": {"contrast": [0.8, 1.2]}},
                {"jitter": {"saturation": [0.5, 1.5]}},
                {"jitter": {"hue": [-0.05, 0.05]}},
                {"sharpness": [0.5, 1.5]},
                {"affine": {"rotate": [-5, 5], "shift": [0.05, 0.05]}},
            ],
        }
    ],
    "groot": [
        {"crop": 230 / 256, "group": "groot"},
        {
            "jitter": {
                "brightness": [0.7, 1.3],
                "contrast": [0.6, 1.4],
                "saturation": [0.5, 1.5],
                "hue": [-0.08, 0.08],
            },
            "group": "groot",
        },
    ],
}


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Every step shows the one picture."""
    frames = np.broadcast_to(PICTURE, (COUNT, *PICTURE.shape))
    return write_buffer(tmp_path_factory.mktemp("copies") / "a.zarr", [COUNT], {"image": frames}, chunks=(100,))


def cameras(path, *augments, offsets=(0, 1), seed=0, **keys):
    """For each `augment`, the windows of a field that has it. The engines must agree on them."""
    fields = {f"camera_{at}": {"from": "image", "offsets": offsets, "augment": one} for at, one in enumerate(augments)}
    recipe = {"fields": fields, **keys}
    native, wasm = (read_all(path, recipe, engine=name, seed=seed) for name in ["native", "wasm"])
    for name in fields:
        assert_array_equal(native[name], wasm[name], strict=True)
    return [native[name] for name in fields]


def pictures(path, *steps, **keys):
    return cameras(path, {"steps": steps}, offsets=[0], **keys)[0][:, 0]


def same(first, second):
    return (first == second).all(axis=(-3, -2, -1))


def by_pillow(positions):
    picture = Image.fromarray(PICTURE)
    for position in positions:
        picture = FIXED[position][1](picture)
    return np.asarray(picture)


def assert_share(count, chance):
    """Within four standard deviations."""
    assert abs(count - COUNT * chance) <= 4 * (COUNT * chance * (1 - chance)) ** 0.5


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 0, 1)])
def test_steps_apply_in_the_order_of_the_list(copies, order):
    got = pictures(copies, *({**FIXED[position][0], "chance": 1} for position in order))
    assert same(got, by_pillow(order)).all()


@pytest.mark.parametrize("pick", [None, 1, 2, 3, 4])
def test_every_pick_is_as_likely_and_keeps_the_order_of_the_list(copies, pick):
    got = pictures(copies, {"of": [step for step, _ in FIXED], **({"pick": pick} if pick else {})})
    subsets = {by_pillow(subset).tobytes(): subset for subset in itertools.combinations(range(4), pick or 1)}
    counts = Counter(subsets[picture.tobytes()] for picture in got)
    for subset in itertools.combinations(range(4), pick or 1):
        assert_share(counts[subset], 1 / len(subsets))


@pytest.mark.parametrize(
    ("step", "chance"),
    [
        (DIM, 1),
        ({**DIM, "chance": 0}, 0),
        ({**DIM, "chance": 0.2}, 0.2),
        (MIRROR, 0.5),
        ({**MIRROR, "chance": 0.9}, 0.9),
        ({"of": [MIRROR]}, 1),
        ({"of": [MIRROR, DIM], "chance": 0.3}, 0.3),
    ],
)
def test_a_step_applies_with_its_chance(copies, step, chance):
    assert_share((~same(pictures(copies, step), PICTURE)).sum(), chance)


def test_the_chances_of_steps_are_independent(copies):
    got = pictures(copies, MIRROR, {"flip": "vertical"})
    for outcome in [PICTURE, PICTURE[::-1], PICTURE[:, ::-1], PICTURE[::-1, ::-1]]:
        assert_share(same(got, outcome).sum(), 0.25)


def test_the_chance_of_a_list_is_one_draw_for_the_whole_sample(copies):
    steps = [{**DIM, "per": "frame"}]
    sometimes = np.concatenate(cameras(copies, *[{"steps": steps, "chance": 0.3}] * 2), 1)
    always = np.concatenate(cameras(copies, *[{"steps": steps}] * 2), 1)
    is_changed = same(sometimes, always).all(1)
    assert_share(is_changed.sum(), 0.3)
    assert same(sometimes[~is_changed], PICTURE).all()


@pytest.mark.parametrize("step", [*DRAWING, MIRROR, {"pick": 2, "of": DRAWING}], ids=lambda step: next(iter(step)))
@pytest.mark.parametrize(
    ("scope", "in_window", "across_fields"),
    [
        ({"per": "frame"}, False, False),
        ({}, True, False),
        ({"per": "window"}, True, False),
        ({"group": "a"}, True, True),
    ],
    ids=["frame", "default", "window", "group"],
)
def test_a_draw_is_shared_by_a_frame_a_window_or_a_group(copies, step, scope, in_window, across_fields):
    first, second = cameras(copies, *[{"steps": [{**step, **scope}]}] * 2)
    # Two flips agree half of the time, and other draws seldom.
    for agreeing, is_shared in [(same(first[:, 0], first[:, 1]), in_window), (same(first, second), across_fields)]:
        assert agreeing.all() if is_shared else agreeing.mean() < 0.6
    assert same(first[1:], first[:-1]).mean() < 0.6


def test_groups_of_other_names_draw_apart(copies):
    left, right, wrist = cameras(copies, *({"steps": [{**ROTATE, "group": name}]} for name in ["a", "a", "b"]))
    assert_array_equal(left, right)
    assert same(left, wrist).mean() < 0.02


def test_a_group_draws_alike_in_lists_that_differ_otherwise(copies):
    shared = {**ROTATE, "group": "a", "chance": 0.5}
    others = [{"rotate": [0, 0]}, {"sharpness": [1, 1], "group": "a"}]
    assert_array_equal(*cameras(copies, {"steps": [shared]}, {"steps": [*others, shared]}))


def test_cameras_of_different_sizes_in_a_group_crop_the_same_part(tmp_path):
    def ramp(width):
        return np.broadcast_to(np.arange(0, 240, 240 // width, np.uint8)[:, None], (50, 4, width, 3))

    path = write_buffer(tmp_path / "a.zarr", [50], {"narrow": ramp(60), "wide": ramp(240)})
    field = {"augment": {"steps": [{"crop": 0.5, "group": "a"}]}}
    got = read_all(path, {"fields": {"narrow": field, "wide": field}})
    narrow, wide = (got[name][:, 0, 0, 0].astype(int) for name in ["narrow", "wide"])
    assert np.abs(narrow - wide).max() <= 4
    assert np.ptp(wide) > 90


@pytest.mark.parametrize("step", [*DRAWING, MIRROR, {"pick": 2, "of": DRAWING[:4]}], ids=lambda step: next(iter(step)))
def test_adding_steps_of_other_kinds_moves_no_draw(copies, step):
    step = {**step, "chance": 0.7}
    kinds = {key for one in step.get("of", [step]) for key in one}
    idle = [{**other, "chance": 0} for other in [*DRAWING, MIRROR] if kinds.isdisjoint(other)]
    assert_array_equal(pictures(copies, *idle, step, *idle), pictures(copies, step))


def test_a_second_step_of_a_kind_has_its_own_draws_and_moves_none_before_it(copies):
    assert_array_equal(pictures(copies, MIRROR, {**MIRROR, "chance": 0}), pictures(copies, MIRROR))
    assert_share(same(pictures(copies, MIRROR, MIRROR), PICTURE).sum(), 0.5)


def test_a_crop_step_and_the_fields_crop_draw_apart(tmp_path):
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None], (COUNT, 1, 200, 3))
    path = write_buffer(tmp_path / "a.zarr", [COUNT], {"image": ramp}, chunks=(100,))
    keys = [{"augment": {"steps": [{"crop": 0.5}]}}, {"crop": {"mode": "random", "size": [1, 100]}}]
    step, box, both = (
        read_all(path, {"fields": {"image": one}})["image"][:, 0, 0, 0] for one in [*keys, keys[0] | keys[1]]
    )
    assert abs(np.corrcoef(step, box)[0, 1]) < 0.2
    assert np.abs(step + box / 2 - both).max() <= 1


def test_draws_follow_the_seed_and_the_epoch_but_not_the_way_of_reading(copies):
    recipe = {"fields": {"image": {"augment": {"preset": "lerobot"}}}}
    first = read_all(copies, recipe)["image"]
    assert_array_equal(read_all(copies, recipe, shuffle=True, batch_size=7, threads=3, cache_bytes=0)["image"], first)
    assert same(read_all(copies, recipe, seed=1)["image"], first).mean() < 0.02
    data = epifeed.Dataset(copies, recipe)
    assert_array_equal(data[5]["image"], first[5])
    data.set_epoch(1)
    assert not same(data[5]["image"], first[5])


@pytest.mark.parametrize(("name", "across_fields"), [("lerobot", False), ("groot", True)])
def test_a_preset_is_its_list_written_out(copies, name, across_fields):
    first, second = named = cameras(copies, *[{"preset": name}] * 2)
    assert_array_equal(named, cameras(copies, *[{"steps": PRESETS[name]}] * 2))
    assert_array_equal(first[:, 0], first[:, 1])
    assert same(first, second).mean().round(1) == across_fields
    assert same(first, PICTURE).mean() < 0.02


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 2), (3, 65)], ids=str)
def test_the_engines_agree_on_every_step_at_tiny_sizes(tmp_path, size):
    frames = pattern((40, *size, 3), np.uint8)
    path = write_buffer(tmp_path / "a.zarr", [40], {"image": frames})
    for got in cameras(path, {"preset": "lerobot"}, {"preset": "groot"}, {"steps": [*DRAWING, MIRROR]}, offsets=[0]):
        assert got.shape == (40, 1, *size, 3)
        assert same(got[:, 0], frames).mean() < 0.5


@pytest.mark.parametrize(
    "augment",
    [
        {"preset": "lerobot"},
        {"preset": "groot", "chance": 0.9},
        {"steps": [{**MIRROR, "chance": 1}, ROTATE, DIM]},
        {"steps": [{"crop": 0.5, "chance": 0.9}]},
        {"steps": [{"of": [{"crop": 0.5}, ROTATE]}]},
    ],
)
def test_an_evaluation_leaves_out_every_step_but_a_certain_crop(copies, augment):
    assert same(cameras(copies, augment, evaluation=True)[0], PICTURE).all()


def test_an_evaluation_of_the_groot_preset_is_its_crop_centred(copies):
    expected = Image.fromarray(PICTURE[:11, 1:19]).resize((20, 12), Image.Resampling.BILINEAR)
    [got] = cameras(copies, {"preset": "groot"}, evaluation=True)
    assert np.abs(got.astype(int) - np.asarray(expected)).max() <= 1


def test_steps_come_before_resizing_and_leave_the_background_alone(copies):
    field = {"offsets": [-COUNT, 0], "pad": "background", "background": [10, 127, 200], "fit": "contain"}
    field |= {"resize": [10, 10], "augment": {"steps": [FIXED[0][0]]}}
    got = read_all(copies, {"fields": {"image": field}})["image"]
    expected = np.full((2, 10, 10, 3), field["background"])
    expected[1, 2:8] = Image.fromarray(by_pillow([0])).resize((10, 6), Image.Resampling.BILINEAR)
    assert np.abs(got - expected).max() <= 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({}, "a step has one of"),
        ({**MIRROR, **ROTATE}, "a step has one of"),
        ("flip", "expected a table"),
        ({"brightness": [0.8, 1.2]}, 'unknown key "brightness"; choose from jitter'),
        ({"rotate": 5}, "rotate: .*length 2"),
        ({"rotate": [5, -5]}, "rotate: .*the lower first"),
        ({"rotate": [0, 400]}, "rotate: give values from -360 to 360"),
        ({"sharpness": [-1, 1]}, "sharpness: give values from 0 to 16"),
        ({"flip": "both"}, "horizontal, vertical"),
        ({"flip": True}, "horizontal"),
        ({"crop": 0}, "crop: give the share"),
        ({"crop": 1.5}, "crop: give the share"),
        ({"affine": {"fill": [1, 2, 3]}}, "affine: give `rotate`"),
        ({"affine": {"shift": [-0.05, 0.05]}}, r"affine.shift: .*\[height, width\]"),
        ({"affine": {"scale": [0, 1]}}, "affine.scale: give values from 0.1"),
        ({"affine": {"shear": [0, 90]}}, "affine.shear: give values from -60"),
        ({"jitter": {}}, "jitter: give `brightness`"),
        ({"pick": 2}, "pick: list the steps"),
        ({"pick": 0, "of": [MIRROR]}, "pick: give from 1 to 1"),
        ({"pick": 3, "of": [MIRROR, DIM]}, "pick: give from 1 to 2"),
        ({"of": []}, "of: give from 1 to 32"),
        ({"of": [DIM, {**MIRROR, "chance": 1}]}, r"of\[1\]: give an augmentation alone"),
        ({"of": [{"of": [MIRROR]}]}, r"of\[0\]: give an augmentation alone"),
        ({"of": [{"crop": 2}]}, r"of\[0\]: crop"),
        ({**DIM, "of": [MIRROR]}, "not both"),
        ({**DIM, "chance": 2}, "chance: give values from 0 to 1"),
        ({**DIM, "per": "sample"}, "frame, window"),
        ({**DIM, "per": "frame", "group": "a"}, "leave out `per`"),
    ],
)
def test_a_wrong_step_is_refused_by_its_place(copies, step, message):
    with pytest.raises(ValueError, match=rf"fields\.image.*steps\[1\].*{message}"):
        epifeed.Dataset(copies, {"fields": {"image": {"augment": {"steps": [MIRROR, step]}}}})


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ({"steps": []}, "from 1 to 32"),
        ({"steps": [MIRROR] * 33}, "from 1 to 32"),
        ({"preset": "openpi"}, "choose from lerobot"),
        ({"preset": "groot", "steps": [MIRROR]}, "not both"),
        ({"preset": "groot", "shared": True}, "only `chance` goes with"),
        ({"steps": [MIRROR], "noise": {}}, "only `chance` goes with"),
        ({"preset": "groot", "chance": 2}, "chance: give values from 0 to 1"),
    ],
)
def test_a_wrong_list_is_refused(copies, augment, message):
    with pytest.raises(ValueError, match=rf"fields\.image.*augment.*{message}"):
        epifeed.Dataset(copies, {"fields": {"image": {"augment": augment}}})
