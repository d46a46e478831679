"""The page when its server is slow, stopped or replaced, or its recipe changes on disk."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import digest, digest_of_shown_command, editor, faulty_line, hosting, listed, saved, write_recipe
from support.processes import command
from support.writers.hdf5s import write_h5
from support.writers.lerobot import write_lerobot
from support.writers.zarrs import pattern

RECIPE = "[fields.action]\noffsets = [0, 1]\n"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("first") / "arm", "v2.1")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """It differs only in its values."""
    columns = {"action": pattern((34, 4), salt=9)}
    return write_lerobot(tmp_path_factory.mktemp("second") / "arm", "v2.1", columns=columns)


def open_settled(page, address):
    page.goto(address)
    expect(page.locator("#position")).to_contain_text("step 0 of 9")
    expect(page.locator("#findings")).not_to_contain_text("Checking")


def expect_nothing_of_the_last_episode(page):
    expect(page.locator("#cameras canvas, #plots figure")).to_have_count(0)
    expect(page.locator("#position")).to_be_empty()


def test_an_episode_that_is_slow_to_come_shows_that_it_is_loading(page, dataset):
    with serving(dataset) as address:
        held = []
        page.context.route("**/frame/*/2/*", lambda route: held.append(route))
        open_settled(page, address + "?count=1&start=33#recipe=[fields.action]")
        listed(page, 2).click()
        expect(page.locator("#episode-title")).to_have_text("Episode 2")
        expect(page.locator("#cameras")).to_have_text("Loading…")
        expect_nothing_of_the_last_episode(page)
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()
        expect(page.locator("#position")).to_contain_text("step 0 of 12")


def test_a_lost_server_is_named_as_such_and_the_page_goes_on_when_it_is_back(page, dataset, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    with serving(dataset, "--recipe", tmp_path / "recipe.toml") as address:
        open_settled(page, address)
    edited = RECIPE.replace("1]", "2]")
    write_recipe(page, edited)
    listed(page, 2).click()
    expect(page.locator("#site-error")).to_contain_text("The server does not answer")
    expect(page.locator("#status")).to_have_text("Waiting for the server")
    expect(page.locator("#recipe-error")).to_be_hidden()
    expect_nothing_of_the_last_episode(page)

    with serving(dataset, "--recipe", tmp_path / "recipe.toml", port=urlsplit(address).port):
        expect(page.locator("#digest")).to_have_text(digest(dataset, saved(tmp_path, edited)))
        expect(page.locator("#position")).to_contain_text("step 0 of 12")
        expect(page.locator("#site-error")).to_be_hidden()


def test_a_server_that_hangs_counts_as_lost_until_it_answers_again(page, dataset):
    with serving(dataset) as address:
        open_settled(page, address)
        page.context.route("**/*", lambda _route: None)
        page.keyboard.press("s")
        expect(page.locator("#site-error")).to_contain_text("The server does not answer")
        page.context.unroute("**/*")
        expect(page.locator("#site-error")).to_be_hidden()
        expect(page.locator("#digest")).to_have_text(digest_of_shown_command(page))


def test_another_dataset_on_the_same_port_asks_for_a_reload(page, dataset, other):
    with serving(dataset) as address:
        open_settled(page, address)
    with serving(other, port=urlsplit(address).port):
        page.keyboard.press("j")
        expect(page.locator("#site-error")).to_contain_text("Reload")
        expect(page.locator("#panes")).to_be_hidden()
        page.get_by_role("button", name="Reload").click()
        expect(page.locator("#dataset")).to_have_text(str(other))
        expect(page.locator("#digest")).to_have_text(digest_of_shown_command(page))


@pytest.mark.parametrize("key", ["j", "s"])
def test_another_export_at_the_same_address_asks_for_a_reload(page, dataset, other, key, tmp_path):
    command("preview", dataset, "--export", tmp_path / "site")
    with hosting(tmp_path / "site") as address:
        open_settled(page, address)
        shutil.rmtree(tmp_path / "site")
        command("preview", other, "--export", tmp_path / "site")
        page.keyboard.press(key)
        expect(page.locator("#site-error")).to_contain_text("Reload")
        expect(page.locator("#panes")).to_be_hidden()


def test_a_reload_shows_the_recipe_as_it_is_on_disk(page, dataset, tmp_path):
    recipe = saved(tmp_path, RECIPE)
    with serving(dataset, "--recipe", recipe) as address:
        page.goto(address)
        expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))

        recipe.write_text(RECIPE.replace("1]", "5]"))
        page.reload()
        expect(editor(page)).to_contain_text("[0, 5]")
        expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))

        recipe.write_text(RECIPE.replace("offsets", "ofsets"))
        page.keyboard.press("s")
        page.get_by_role("button", name="Reload").click()
        expect(page.locator("#recipe-error")).to_contain_text('unknown key "ofsets"')
        expect(faulty_line(page)).to_have_text("2")
        expect(page.locator("#digest")).to_be_empty()


def test_a_reload_reads_the_statistics_that_the_recipe_names_again(page, dataset, tmp_path):
    recipe = saved(tmp_path, RECIPE + 'normalize = "min-max"\nstats = "stats.json"')
    stats = '{"action": {"min": [0, 0, 0, 0], "max": [1, 1, 1, LAST]}}'
    (tmp_path / "stats.json").write_text(stats.replace("LAST", "1"))
    with serving(dataset, "--recipe", recipe) as address:
        earlier = digest(dataset, recipe)
        (tmp_path / "stats.json").write_text(stats.replace("LAST", "9"))
        page.goto(address)
        expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))
        assert digest(dataset, recipe) != earlier


def test_a_reload_puts_a_changed_recipe_in_place_of_an_edit_of_the_old_one(page, dataset, tmp_path):
    recipe = saved(tmp_path, RECIPE)
    with serving(dataset, "--recipe", recipe) as address:
        page.goto(address)
        write_recipe(page, RECIPE.replace("1]", "2]"))
        page.wait_for_url("**/*#recipe=*")
        page.reload()
        expect(editor(page)).to_contain_text("[0, 2]")

        recipe.write_text(RECIPE.replace("1]", "5]"))
        page.reload()
        expect(page.locator("#digest")).to_have_text(digest(dataset, recipe))
        page.get_by_role("button", name="Undo").click()
        expect(editor(page)).to_contain_text("[0, 2]")


def test_a_reload_shows_the_dataset_as_it_is_on_disk(page, tmp_path):
    def record(number):
        return write_h5(tmp_path / f"arm/episode_{number}.hdf5", {"action": pattern((9, 4), salt=number)})

    record(0)
    record(1).write_bytes(b"cut")
    with serving(tmp_path / "arm") as address:
        page.goto(address)
        expect(page.locator("#exclusions code")).to_have_text("episodes = [0]")
        record(1)
        record(2)
        page.reload()
        expect(page.locator("#status")).to_contain_text("of 27 samples")
        expect(page.locator("#findings")).to_have_text("No faults found.")
        expect(page.locator("#digest")).to_have_text(digest_of_shown_command(page))
