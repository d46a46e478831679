"""The recipe's editor: where it marks errors, and what it saves."""

import json

import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import digest, digest_of_shown_command, download, editor, faulty_line, saved, write_recipe
from support.writers.hdf5s import in_groups, write_h5
from support.writers.lerobot import FRONT, write_lerobot
from support.writers.zarrs import pattern

RECIPE = "[fields.action]\noffsets = [0, 1]\n"
CAMERA = f'[fields."{FRONT}"]\n'

# Each recipe, the line of its error, and a part of the message.
ERRORS = [
    ("# [fields.action] has width = 2\n[fields.action]\n# width = 9\nwidth = 2", 4, "width"),
    (f'[fields.a]\nfrom = "action"\nwidth = 8\n{CAMERA}[fields.action]\nwidth = 2', 6, "width"),
    ('[fields.width]\nfrom = "action"\n\nwidth = "wide"', 4, "width"),
    (f"{RECIPE}\n{CAMERA}flip = 'vertical'\nresise = [8, 8]", 6, "resise"),
    (f"{CAMERA}resize = [8, 8]\n\n[fields.\"{FRONT}\".crop]\nsize = [4, 4]\nmode = 'randon'", 6, "randon"),
    ("[fields.action]\noffsets = [0, 1\n\n[fields.task]\n", 2, "never closed"),
    (f"{RECIPE}\n[fields.{FRONT}]\n", 4, f'"{FRONT}"'),
    (f"{RECIPE}\n[fields.acton]\n", 4, "acton"),
    (json.dumps({"fields": {"a": {"from": "action", "width": 8}, "action": {"width": 2}}}, indent=1), 8, "width"),
    ('{\n"fields": {\n"action": {}}}\n}', 4, "not valid JSON"),
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("edited") / "arm", "v2.1")


@pytest.fixture(scope="module")
def live(dataset):
    """Its recipe is saved as on Windows."""
    recipe = dataset.root.with_name("recipe.toml")
    recipe.write_text(RECIPE, encoding="utf-8-sig", newline="\r\n")
    with serving(dataset, "--recipe", recipe) as address:
        yield address


@pytest.mark.parametrize(("text", "line", "message"), ERRORS)
def test_an_error_marks_its_own_line(page, live, text, line, message):
    page.goto(live)
    write_recipe(page, text)
    expect(page.locator("#recipe-error")).to_contain_text(message)
    expect(faulty_line(page)).to_have_text(str(line))
    expect(page.locator("#recipe-error")).to_contain_text(f"line {line}")


def test_a_long_line_leaves_the_numbers_and_the_mark_in_view(page, live):
    page.goto(live)
    write_recipe(page, f"[fields.action]\nofsets = {list(range(100))}")
    expect(faulty_line(page)).to_have_text("2")
    expect(faulty_line(page)).to_be_in_viewport(ratio=0.9)


def test_a_reset_can_be_undone(page, live, dataset, tmp_path):
    edited = RECIPE.replace("1]", "3]")
    page.goto(live)
    expect(page.get_by_role("button", name="Reset")).to_be_disabled()
    write_recipe(page, edited)
    for undo in [page.get_by_role("button", name="Undo").click, lambda: editor(page).press("Control+z")]:
        page.get_by_role("button", name="Reset").click()
        expect(page.locator("#digest")).to_have_text(digest(dataset, saved(tmp_path, RECIPE)))
        expect(page.locator("#command")).to_contain_text("recipe.toml")
        undo()
        expect(page.locator("#digest")).to_have_text(digest(dataset, saved(tmp_path, edited)))


@pytest.mark.parametrize(
    "text",
    [
        "stats = 'stats/all.json' # stats = 'x.json'\n[fields.action]\nnormalize = 'min-max'\n",
        '[fields]\naction = { normalize = "min-max", stats = "stats/all.json" }\ntimestamp.stats = "computed"\n'
        'timestamp.normalize = "min-max"\n',
        '{"fields": {"action": {"normalize": "min-max", "stats": "stats/all.json"}}}',
    ],
)
def test_a_saved_recipe_finds_the_files_of_the_served_one(page, dataset, text, tmp_path, monkeypatch):
    project = tmp_path / 'Ann\'s "project"'
    (project / "stats").mkdir(parents=True)
    (project / "stats/all.json").write_text(json.dumps({"action": {"min": [-7] * 4, "max": [9] * 4}}))
    monkeypatch.chdir(tmp_path)
    with serving(dataset, "--recipe", saved(project, text).relative_to(tmp_path)) as address:
        page.goto(address)
        write_recipe(page, text + "\n")
        expect(page.locator("#command-note")).to_be_visible()
        download(page, tmp_path)
        expect(page.locator("#digest")).to_have_text(digest_of_shown_command(page))


def test_the_command_has_the_episode_layout_that_was_given(page, tmp_path):
    path = write_h5(tmp_path / "runs.h5", in_groups("runs/take", [{"action": pattern((9, 2), salt=k)} for k in (0, 1)]))
    with serving(path, "--episode-layout", "groups:runs/take*") as address:
        page.goto(address)
        expect(page.locator("#command")).to_contain_text("--episode-layout 'groups:runs/take*'")
        expect(page.locator("#digest")).to_have_text(digest_of_shown_command(page))
