"""The reference has every recipe key, argument and flag, and its recipes work."""

import inspect
import json
import re
from importlib.resources import files

import pytest

import epifeed
import epifeed.ray
from support.manual import FENCE, blocks, record_demo, run_page
from support.paths import ROOT
from support.processes import command

RECIPE = "docs/reference/recipe.md"
SCHEMA = json.loads((files("epifeed") / "recipe.schema.json").read_text())
# The page explains these once in words, and the next page those of literal statistics.
RANGE_KEYS = {"start", "stop"}
LITERAL_STATISTICS = SCHEMA["definitions"]["Stats"]


def prose(page):
    return FENCE.sub("", (ROOT / page).read_text())


def code_words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))


def tables(node, above=()):
    """Each schema of a table, with the key that it stands under."""
    if isinstance(node, list):
        for entry in node:
            yield from tables(entry, above)
    elif isinstance(node, dict) and node is not LITERAL_STATISTICS:
        definition = re.fullmatch(r"#/definitions/(\w+)", node.get("$ref", ""))
        if definition and definition[0] not in above:
            yield from tables(SCHEMA["definitions"][definition[1]], (definition[0], *above))
        if "properties" in node:
            yield node, above[-1] if above else ""
        for key, value in node.get("properties", {}).items():
            yield from tables(value, (*above, key))
        yield from tables(
            [node.get(key) for key in ["allOf", "anyOf", "oneOf", "items", "additionalProperties"]], above
        )


def missing_keys(page_text):
    """Those without a row. A row may name a key under any table that has it, or stand for it by its own keys."""
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", page_text, re.MULTILINE))
    rows = set(re.findall(r"`([\w.]+)`", first_cells))
    spellings = {}
    for table, parent in tables(SCHEMA):
        for key, value in table["properties"].items():
            is_bound = key in RANGE_KEYS and table["properties"].keys() >= RANGE_KEYS
            is_switch = {"const": False} in value.get("anyOf", [])
            has_rows_below = any(tables(value)) and any(row.startswith(f"{key}.") for row in rows)
            if not (is_switch or is_bound or has_rows_below):
                spellings.setdefault((id(table), key), set()).add(
                    key if parent in ("", "fields") else f"{parent}.{key}"
                )
    return sorted(min(names) for names in spellings.values() if not names & rows)


def test_every_recipe_key_has_a_row():
    assert missing_keys(prose(RECIPE)) == []


@pytest.mark.parametrize("key", ["fps", "width", "split.seed", "where.steps", "blur.sigma", "datasets.weight"])
def test_a_missing_row_is_noticed(key):
    assert missing_keys(prose(RECIPE).replace(f"| `{key}` |", "| |")) == [key]


def test_every_statistic_is_named():
    assert LITERAL_STATISTICS["properties"].keys() <= code_words(prose("docs/reference/statistics.md"))


def test_the_recipe_pages_examples_give_their_fields(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_demo()
    # The example of poses needs another robot, which the tests of poses have.
    examples = [text for text in blocks(RECIPE, "toml") if "poses" not in text]
    assert examples
    for text in examples:
        (tmp_path / "example.toml").write_text(text)
        sample = epifeed.Dataset("demo/recording", "example.toml")[0]
        assert set(re.findall(r"\[fields\.(\w+)", text)) < sample.keys()
    run_page(RECIPE)
    assert capsys.readouterr().out == f"{files('epifeed') / 'recipe.schema.json'}\n"


@pytest.mark.parametrize("name", ["Loader", "Dataset", "Processor"])
def test_every_member_and_argument_of_a_class_is_named(name):
    kind = getattr(epifeed, name)
    members = {member for member in dir(kind) if not member.startswith("_")}
    calls = [getattr(kind, member) for member in members] + [kind] * (name != "Processor")
    arguments = {argument for call in calls if callable(call) for argument in inspect.signature(call).parameters}
    assert (members | arguments) - {"self"} - code_words(prose("docs/reference/python.md")) == set()


def test_every_export_is_named():
    assert set(epifeed.__all__) - {"__version__"} <= code_words(prose("docs/reference/python.md"))


def test_every_argument_of_the_ray_source_is_named():
    parameters = inspect.signature(epifeed.ray.read).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}
    assert names - code_words(prose("docs/guides/ray.md")) == set()


def test_every_key_of_a_report_and_of_info_is_named(buffer, tmp_path):
    loader = epifeed.Loader(buffer, disk_cache=tmp_path / "cache")
    report = loader.report()
    keys = {*report, *report["thread_seconds"], *report["memory_cache"], *report["disk_cache"]}
    assert keys - code_words(prose("docs/reference/python.md")) == set()
    assert loader.info.keys() - code_words(prose("docs/reference/commands.md")) == set()


def commands(*words):
    """Each command that takes no other after it, with its help."""
    usage = command(*words, "--help").stdout
    listed = re.search(r"^Commands:\n(.*?)\n\n", usage, re.MULTILINE | re.DOTALL)
    if not listed:
        yield words, usage
        return
    for name in re.findall(r"^  (?!help)(\w+)", listed[1], re.MULTILINE):
        yield from commands(*words, name)


def test_every_command_has_a_section_with_its_flags():
    shared, *sections = prose("docs/reference/commands.md").split("\n## ")
    sections = {section.split()[0]: section for section in sections}
    found = dict(commands())
    assert ("cache", "fill") in found
    for words, usage in found.items():
        flags = set(re.findall(r"^ +(--[\w-]+)", usage, re.MULTILINE))
        assert {*words, *flags} - code_words(shared + sections[words[0]]) == set(), words
