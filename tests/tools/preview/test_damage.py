"""The page on a dataset of which a part cannot be read."""

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import digest, hosting, listed, saved, write_recipe
from support.processes import command
from support.writers.hdf5s import demo, write_h5, write_robomimic
from support.writers.lerobot import FRONT, WRIST, Camera, write_lerobot
from support.writers.zarrs import pattern, write_buffer

RECIPE = f'[fields.action]\nnormalize = "min-max"\n\n[fields."{FRONT}"]\n'


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def expect_left_out(page, number, line, dataset, recipe_text, tmp_path):
    """The page's samples are those of the recipe with the lines that it offers."""
    expect(page.locator("#exclusions code")).to_contain_text(line)
    expect(listed(page, number).locator(".fault")).to_be_visible()
    page.locator("#exclusions").get_by_role("button", name="Copy").click()
    mended = page.evaluate("navigator.clipboard.readText()") + "\n" + recipe_text
    expect(page.locator("#digest")).to_have_text(digest(dataset, saved(tmp_path, mended), "--count", 64))
    expect(page.locator("#command-note")).to_contain_text("Put the lines")
    expect(page.locator(".card .place", has_text=f"episode {number} ")).to_have_count(0)


def test_a_cut_video_shows_its_error_beside_the_episodes_own_plots_and_sound_cameras(page, tmp_path):
    written = write_lerobot(tmp_path / "arm", "v2.1", cameras={FRONT: Camera(), WRIST: Camera()})
    cut(written.videos[FRONT, 2])
    with serving(written, "--recipe", saved(tmp_path, "[fields.action]")) as address:
        page.goto(address + "?episode=0&step=4")
        expect(page.locator("#position")).to_contain_text("step 4 of 9")
        listed(page, 2).click()
        expect(page.locator("#position")).to_contain_text("step 0 of 12")
        expect(page.locator(f"#cameras [data-field='{FRONT}'] .error")).to_contain_text("episode_000002.mp4")
        expect(page.locator(f"#cameras [data-field='{WRIST}'] canvas")).to_be_visible()
        shown = page.locator("#plots [data-field=action] .value").all_inner_texts()
    np.testing.assert_allclose(np.array(shown, float), written.columns["action"][written.rows(2)][0], rtol=0.005)


@pytest.mark.parametrize("damage", ["missing video", "cut video", "missing table", "cut table"])
def test_samples_come_from_the_sound_episodes_of_lerobot_data(page, damage, tmp_path):
    written = write_lerobot(tmp_path / "arm", "v2.1")
    path = written.videos[FRONT, 1] if "video" in damage else written.tables[1]
    cut(path) if "cut" in damage else path.unlink()
    (tmp_path / "recipe.toml").write_text(RECIPE)
    with serving(written, "--recipe", tmp_path / "recipe.toml") as address:
        page.goto(address + "?count=64")
        expect_left_out(page, 1, "episodes = [0, 2, 3]", written, RECIPE, tmp_path)
        expect(page.locator("#exclusions")).to_contain_text(path.name)
        listed(page, 1).click()
        expect(page.locator("#cameras .error, #plots .error").first).to_contain_text(path.name)


def test_samples_come_from_the_sound_files_of_an_hdf5_folder(page, tmp_path):
    for number in range(3):
        write_h5(tmp_path / f"arm/episode_{number}.hdf5", {"action": pattern((9, 4), salt=number)})
    cut(tmp_path / "arm/episode_1.hdf5")
    with serving(tmp_path / "arm") as address:
        page.goto(address + "?count=64")
        expect_left_out(page, 1, "episodes = [0, 2]", tmp_path / "arm", "", tmp_path)


def test_a_cut_chunk_that_statistics_read_leaves_out_the_episodes_in_it(page, tmp_path):
    path = write_buffer(tmp_path / "arm.zarr", [9, 9, 9, 9], {"action": pattern((36, 2))})
    cut(path / "data/action/1.0")
    recipe = '[fields.action]\nnormalize = "min-max"\n'
    (tmp_path / "recipe.toml").write_text(recipe)
    with serving(path, "--recipe", tmp_path / "recipe.toml") as address:
        page.goto(address + "?count=64")
        expect_left_out(page, 1, "episodes = [2, 3]", path, recipe, tmp_path)


def test_a_recipe_that_leaves_only_damage_is_not_itself_at_fault(page, tmp_path):
    written = write_lerobot(tmp_path / "arm", "v2.1")
    written.tables[1].unlink()
    with serving(written) as address:
        page.goto(address)
        write_recipe(page, "episodes = [1]")
        expect(page.locator("#samples-error")).to_contain_text(written.tables[1].name)
        expect(page.locator("#recipe-error")).to_be_hidden()


def test_an_edit_does_not_blame_files_that_are_sound_among_its_own_episodes(page, tmp_path):
    for number, width in enumerate([3, 5, 3]):
        write_h5(tmp_path / f"arm/episode_{number}.hdf5", {"action": pattern((9, width))})
    with serving(tmp_path / "arm", "--recipe", saved(tmp_path, "episodes = [1]")) as address:
        page.goto(address)
        write_recipe(page, "episodes = [0, 2]")
        expect(page.locator("#recipe-error")).to_contain_text("line 1: episodes: these have other fields")


def test_an_export_shows_an_episode_without_the_large_fields_that_it_does_not_hold(page, tmp_path):
    large = {"obs/depth": pattern((9, 80, 90), np.uint16), "obs/wide_state": pattern((9, 160), np.float64)}
    path = write_robomimic(tmp_path / "sim.hdf5", {0: demo(0, 9) | large})
    recipe = saved(tmp_path, '[fields.actions]\n[fields."obs/wrist"]')
    command("preview", path, "--recipe", recipe, "--export", tmp_path / "site")
    with hosting(tmp_path / "site") as address:
        page.goto(address)
        expect(page.locator("#plots [data-field=actions] path")).to_have_count(7)
        expect(page.locator("#cameras canvas")).to_have_count(1)
        expect(page.locator("#episode-pane .error:visible")).to_have_count(0)
        expect(page.locator("#picks label:has(:disabled)")).to_have_text("obs/wide_state (not in this export)")

        write_recipe(page, '{"fields": {"obs/wide_state": {}}}')
        expect(page.locator("#recipe-error")).to_contain_text('this export has no rows of "obs/wide_state"')
