"""The JSON Schema in the package accepts the recipes that epifeed does, and finds the slips that it does."""

import json
from importlib.resources import files

import pytest
import tomllib
from jsonschema import Draft7Validator

import epifeed
from support.golden.windows import CASES
from support.manual import EXAMPLES, PAGES, blocks

SCHEMA = json.loads((files("epifeed") / "recipe.schema.json").read_text())
VALIDATOR = Draft7Validator(SCHEMA)


def field(**keys):
    return {"fields": {"action": keys}}


def test_it_is_a_valid_schema_that_explains_every_key_of_a_recipe_and_a_field():
    Draft7Validator.check_schema(SCHEMA)
    keys = SCHEMA["properties"] | SCHEMA["definitions"]["FieldRecipe"]["properties"]
    assert [key for key, value in keys.items() if "description" not in value] == []


def test_the_manuals_recipes_are_valid():
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    texts += [file.read_text() for file in EXAMPLES.glob("*.toml")]
    assert texts
    for text in texts:
        VALIDATOR.validate(tomllib.loads(text))


@pytest.mark.parametrize("case", CASES)
def test_a_golden_recipe_is_valid(case):
    VALIDATOR.validate(json.loads(json.dumps({"fields": CASES[case][1]})))


def test_a_resolved_recipe_is_valid(buffer):
    VALIDATOR.validate(epifeed.Dataset(buffer, field(normalize="quantile", offsets=range(3))).recipe)


@pytest.mark.parametrize(
    "recipe",
    [
        field(crop={"mode": "centre", "size": [4, 4]}, augment={"preset": "gr00t"}),
        field(poses=[{"rotation": [0, "y", -1], "stored": "euler-ZYX"}], pad=-1, clip=[None, 1], stats="a.json#b"),
        {
            "split": {"validation": 0.1, "part": "test"},
            "datasets": [{"path": "a", "split": False, **field(flip=False)}],
        },
    ],
    ids=["other spellings", "several forms", "switched off"],
)
def test_a_less_usual_recipe_is_valid(recipe):
    VALIDATOR.validate(recipe)


@pytest.mark.parametrize(
    "recipe",
    [
        {"field": {}},
        {"split": {"validation": 0.1}},
        {"datasets": [{"weight": 1}]},
        {"datasets": [{"path": ".", **field(ofsets=[0])}]},
        {"datasets": [{"path": ".", "epoch_samples": 5}]},
        field(normalise="min-max"),
        field(normalize="minmax"),
        field(offsets={"start": 0, "end": 4}),
        field(offsets=[0.5]),
        field(offsets={"start": 0, "stop": 4, "rate": 5}),
        field(dimensions={"start": "x", "stop": "z"}),
        field(at={"future": 3}),
        field(pad="zeros"),
        field(stats="saved"),
        field(resize=[224]),
        field(augment={"steps": [{"jitter": {"brightnes": [1, 1]}}]}),
    ],
    ids=json.dumps,
)
def test_a_slip_is_refused_by_the_schema_and_by_epifeed(buffer, recipe):
    assert not VALIDATOR.is_valid(recipe)
    with pytest.raises(ValueError, match=next(iter(recipe))):
        epifeed.Dataset(buffer, recipe)
