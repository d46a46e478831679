"""The preview page in a browser: live, and exported to a plain file server."""

import shlex

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import (
    digest,
    digest_of_shown_command,
    download,
    editor,
    faulty_line,
    hosting,
    pixels,
    sampled,
    saved,
    write_recipe,
)
from support.processes import command
from support.servers import FileServer
from support.writers.lerobot import FRONT, TASKS, write_lerobot
from support.writers.lmdbs import videos, write_lmdb

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
FIELD = "<b>force"
RECIPE = f"""\
[fields.action]
offsets = {{ start = 0, stop = 8 }}
normalize = "min-max"

[fields."{FIELD}"]
width = 4

[fields.camera]
from = "{FRONT}"
offsets = [-1, 0]
resize = [24, 32]
augment = {{ jitter = {{ brightness = [0.5, 0.5] }} }}
layout = "chw"
mean = [0.5, 0.4, 0.3]
std = 0.25
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Its path needs quoting, and a task and a field's name are markup."""
    force = np.arange(68, dtype=np.float32).reshape(34, 2)
    written = write_lerobot(tmp_path_factory.mktemp("preview") / "Ann's arm", "v2.1", columns={FIELD: force})
    with written.editing_tasks() as tasks:
        tasks[0]["task"] = MARKUP
    with written.editing_episodes() as episodes:
        for episode in episodes:
            episode["tasks"] = [MARKUP if task == TASKS[0] else task for task in episode["tasks"]]
    return written


@pytest.fixture(scope="module")
def recipe(dataset):
    path = dataset.root.with_name("recipe.toml")
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="module")
def live(dataset, recipe):
    with serving(dataset, "--recipe", recipe) as address:
        yield address


@pytest.fixture(scope="module")
def exported(dataset, recipe, tmp_path_factory):
    """Episodes 0 and 2, in a folder below the file server's root."""
    root = tmp_path_factory.mktemp("files")
    command("preview", dataset, "--recipe", recipe, "--export", root / "site", "--episodes", "0,2")
    with hosting(root) as address:
        yield address + "site/"


def test_a_new_seed_gives_the_digest_of_the_command_beside_it(page, live, dataset, recipe):
    page.goto(live + "?seed=3&count=5")
    expect(page.locator("#digest")).to_have_text(digest(dataset, recipe, "--seed", 3, "--count", 5))
    expect(page.locator(".card")).to_have_count(5)

    page.get_by_label("Seed").fill(str(2**64 - 1))
    words = shlex.split(page.locator("#command").inner_text())
    assert words == [
        "epifeed",
        "sample",
        str(dataset),
        "--recipe",
        str(recipe),
        "--seed",
        str(2**64 - 1),
        "--count",
        "5",
    ]
    expect(page.locator("#digest")).to_have_text(command(*words[1:]).stdout.split()[-1])


def test_a_dataset_served_over_http_gives_the_same_digest(page, dataset, recipe):
    with FileServer(dataset.root.parent) as files, serving(files.publish(dataset.root), "--recipe", recipe) as address:
        page.goto(address + "?episode=2&step=3")
        expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))
        assert digest_of_shown_command(page) == digest(dataset, recipe)
        expect(page.locator("#cameras canvas")).to_have_count(1)


def test_a_large_count_is_cut_to_the_limit_in_words(page, buffer, tmp_path):
    with serving(buffer, "--recipe", saved(tmp_path, "epoch_samples = 200\n[fields.action]")) as address:
        page.goto(address)
        page.get_by_label("Count").select_text()
        page.keyboard.type("100")
        page.keyboard.press("Tab")
        expect(page.locator(".card")).to_have_count(64)
        expect(page.get_by_label("Count")).to_have_value("100")
        expect(page.locator("#count-note")).to_contain_text("At most 64")
        expect(page.locator("#digest")).to_have_text(digest_of_shown_command(page))


@pytest.mark.parametrize("seed", [12_345_678, 2**64 - 1])
def test_a_long_seed_fits_its_box(page, live, seed):
    page.goto(f"{live}?seed={seed}")
    expect(page.get_by_label("Seed")).to_have_value(str(seed))
    assert page.get_by_label("Seed").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_samples_stop_at_the_end_of_the_epoch(page, live, dataset, recipe):
    page.goto(live + "?epoch=2&start=31")
    expect(page.locator("#digest")).to_have_text(digest(dataset, recipe, "--epoch", 2, "--start", 31))
    expect(page.locator(".card")).to_have_count(3)
    expect(page.get_by_label("Next samples")).to_be_disabled()

    page.get_by_label("Start").fill("34")
    expect(page.locator("#samples-error")).to_contain_text("An epoch has 34 samples")


def test_cards_show_levels_padding_masks_and_the_place_in_the_episode(page, live, dataset, recipe, tmp_path):
    levels = RECIPE.split("layout")[0]
    calm = levels.replace("augment = {", "augment = { chance = 0,")
    before, after = (sampled(tmp_path, dataset, saved(tmp_path, text), "--count", 34) for text in [calm, levels])
    row = int(np.flatnonzero((after["episode_index"] == 1) & (after["frame_index"] == 0))[0])

    page.goto(f"{live}?start={row}&count=1")
    expect(page.locator(".card .place")).to_have_text("episode 1 · step 0")
    np.testing.assert_array_equal(pixels(page.locator(".card .before canvas").last), before["camera"][row, 1])
    np.testing.assert_array_equal(pixels(page.locator(".card .after canvas").last), after["camera"][row, 1])
    expect(page.locator(".card .after .frame")).to_have_class(["frame pad", "frame "])
    assert page.locator(".card [data-field=action] .band.pad").evaluate("band => band.style.left") == "75%"
    assert page.locator(".card .bars .band.masked").evaluate("band => band.style.left") == "50%"
    assert "action: 0 to 5 of 6 steps" in page.locator(".timeline").get_attribute("aria-label")

    page.locator(".card .place").click()
    expect(page.locator("#episode-title")).to_have_text("Episode 1")


def test_hidden_tokens_are_dark_and_show_before_masking(page, tmp_path):
    path = write_lmdb(tmp_path / "tokens", videos([7, 9]))
    recipe = saved(tmp_path, "clips = { length = 3 }\n[fields.tokens]\nmask_tokens = { rate = 0.4, token = 8196 }")
    hidden = sampled(tmp_path, path, recipe, "--count", 1)["tokens_labels"][0] != -100
    with serving(path, "--recipe", recipe) as address:
        page.goto(address + "?count=1")
        expect(page.locator(".card canvas")).to_have_count(6)
        dark = np.array([pixels(canvas).max(axis=-1) < 64 for canvas in page.locator(".card canvas").all()])
    assert hidden.any()
    np.testing.assert_array_equal(dark, [*np.zeros_like(hidden), *hidden])


def test_an_edited_recipe_redraws_and_its_errors_show_at_their_line(page, live, dataset, recipe, tmp_path):
    page.goto(live)
    for right, wrong, message, line in [("resize", "resise", 'unknown key "resise"', "11"), ("= 4", "= = 4", "", "6")]:
        write_recipe(page, RECIPE.replace(right, wrong))
        expect(faulty_line(page)).to_have_text(line)
        expect(page.locator("#recipe-error")).to_contain_text(message)
        expect(page.locator("#digest")).to_be_empty()

    edited = RECIPE.replace("stop = 8", "stop = 3").replace("[24, 32]", "[12, 20]")
    write_recipe(page, edited)
    expect(page.locator("#digest")).to_have_text(digest(dataset, saved(tmp_path, edited)))
    expect(page.locator("#recipe-error")).to_be_hidden()
    expect(page.locator("#command")).to_contain_text("--recipe preview.toml")

    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))


def test_the_scrubber_shows_each_step_and_plays_to_the_end(page, live, dataset, tmp_path):
    stored = sampled(tmp_path, dataset, saved(tmp_path, f'episodes = [2]\n[fields."{FRONT}"]'), "--count", 12)
    page.goto(live)
    page.locator("#episodes button").nth(2).click()
    expect(page.locator("#position")).to_contain_text("step 0 of 12")
    page.get_by_label("Step", exact=True).fill("7")
    expect(page.locator("#position")).to_have_text("step 7 of 12 · 0.70 s")
    np.testing.assert_array_equal(pixels(page.locator("#cameras canvas")), stored[FRONT][stored["frame_index"] == 7][0])
    expect(page.locator("#plots [data-field=action] path")).to_have_count(4)
    assert page.locator("#plots").evaluate("plots => plots.style.getPropertyValue('--cursor')") == "62.5%"

    page.get_by_role("button", name="Play").click()
    expect(page.locator("#position")).to_contain_text("step 11 of 12")
    expect(page.locator("#play")).to_have_text("Play")


def test_keys_change_the_state_and_the_url_restores_it(page, live, dataset, tmp_path):
    page.goto(live + "?count=2")
    expect(page.locator(".card")).to_have_count(2)
    for key in ["s", "s", "s", "S", "e", "n", "j", "j", ".", ".", ".", ",", "r", "Control+End", *"#seed", "Escape"]:
        page.keyboard.press(key)
    page.wait_for_url(lambda url: url.endswith("%23seed"))
    assert page.url.startswith(live + "?seed=2&epoch=1&start=2&count=2&episode=2&step=2#recipe=")

    page.reload()
    arguments = ["--seed", 2, "--epoch", 1, "--start", 2, "--count", 2]
    expect(page.locator("#digest")).to_have_text(digest(dataset, saved(tmp_path, RECIPE), *arguments))
    expect(editor(page).locator(".cm-line")).to_have_text((RECIPE + "#seed").splitlines())
    expect(page.locator("#position")).to_contain_text("step 2 of 12")


def test_markup_in_tasks_and_field_names_stays_text(page, exported):
    """The file server sends no content policy that could hide a fault."""
    page.goto(exported + "?count=21")
    expect(page.locator("#episodes button").first).to_contain_text(MARKUP)
    expect(page.locator("#samples")).to_contain_text(MARKUP)
    for part in ["#samples", "#outputs", "#plots"]:
        expect(page.locator(part)).to_contain_text(FIELD)
    expect(page.locator("body script, body img")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_an_export_samples_from_its_own_files_with_the_same_digest(page, exported, dataset, tmp_path):
    asked = []
    page.context.on("request", lambda request: asked.append(request.url))
    page.goto(exported + "?seed=4&episode=2&step=5")
    expected = digest(dataset, saved(tmp_path, "episodes = [0, 2]\n" + RECIPE), "--seed", 4)
    expect(page.locator("#digest")).to_have_text(expected)
    expect(page.locator("#episodes button")).to_have_count(2)
    expect(page.locator("#position")).to_contain_text("step 5 of 12")
    expect(page.locator("#cameras canvas")).to_have_attribute("width", "32")
    assert all(url.startswith(exported) for url in asked)

    assert digest(dataset, download(page, tmp_path), "--seed", 4) == expected

    write_recipe(page, f'{{"episodes": [0], "fields": {{"{FRONT}": {{"resize": [5, 5]}}}}}}')
    expect(page.locator("#recipe-error")).to_contain_text("this export has no pictures")


def test_findings_are_listed_and_mark_their_episode(page, tmp_path):
    written = write_lerobot(tmp_path / "damaged", "v2.1")
    written.videos[FRONT, 1].write_bytes(b"not a video")
    with serving(written, "--recipe", saved(tmp_path, "[fields.action]")) as address:
        page.goto(address + "?episode=1")
        expect(page.locator("#findings")).to_contain_text("episode_000001.mp4")
        expect(page.locator("#faults")).to_have_text("1 fault")
        expect(page.locator("#episodes button:has(.fault) b")).to_have_text(["1"])
        expect(page.locator("#cameras .error")).to_contain_text("episode_000001.mp4")
        expect(page.locator(".card")).to_have_count(8)


def test_the_page_recovers_from_a_worker_that_runs_out_of_memory(page, live, dataset, recipe):
    page.goto(live)
    write_recipe(page, "[fields.action]\nwidth = 100_000_000")
    expect(page.locator("#samples-error")).to_contain_text("memory")

    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))
    expect(page.locator("#samples-error")).to_be_hidden()


def test_the_page_recovers_from_a_worker_that_never_answers(page, live, dataset, recipe):
    page.clock.install()
    page.route("**/worker.js", lambda route: route.fulfill(content_type="text/javascript", body="for (;;);"), times=1)
    with page.expect_worker():
        page.goto(live)
    page.clock.fast_forward(31_000)
    expect(page.locator("#samples-error")).to_contain_text("took more than 30 s")

    page.get_by_label("Seed").fill("1")
    expect(page.locator("#digest")).to_have_text(digest(dataset, recipe, "--seed", 1))
