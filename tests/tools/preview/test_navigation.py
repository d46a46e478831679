"""Getting about the page: the filter, the keys, playback, and windows of each size."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import listed
from support.writers.lerobot import write_lerobot
from support.writers.zarrs import pattern, write_buffer

STEPS = 900


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Thirty episodes with a square camera. The first two take a minute and a half to play."""
    lengths = [STEPS, STEPS, *[1] * 28]
    arrays = {f"state_{number}": pattern((sum(lengths), 12), salt=number) for number in range(6)}
    arrays["image"] = pattern((sum(lengths), 32, 32, 3), np.uint8)
    with serving(write_buffer(tmp_path_factory.mktemp("long") / "arm.zarr", lengths, arrays)) as address:
        yield address


def step_shown(page):
    expect(page.locator("#cameras")).to_have_attribute("aria-busy", "false")
    return int(page.locator("#position").inner_text().split()[1])


def play_a_little(page):
    start = page.locator("#position").inner_text()
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Pause")
    expect(page.locator("#position")).not_to_have_text(start)


def test_the_filter_knows_every_task_in_any_order_and_the_keys_follow_it(page, tmp_path):
    """Episodes 1 and 3 open the drawer, and 3 picks up the cube first."""
    tasks = np.repeat([0, 1, 2, 0, 1], [9, 6, 12, 3, 4])
    with serving(write_lerobot(tmp_path / "arm", "v2.1", cameras={}, columns={"task_index": tasks})) as address:
        page.goto(address)
        page.get_by_label("Filter episodes").fill("DRAWER  open")
        expect(page.locator("#episodes button b")).to_have_text(["1", "3"])
        page.keyboard.press("Enter")
        for key, episode in [("j", 1), ("j", 3), ("j", 3), ("k", 1), ("k", 1)]:
            page.keyboard.press(key)
            expect(page.locator("#episode-title")).to_have_text(f"Episode {episode}")


def test_a_samples_link_and_the_step_keys_end_playback(page, long):
    page.goto(long)
    expect(page.locator("#position")).to_contain_text("step 0")
    link = page.locator(".card .place", has_text="episode 0 ").first
    play_a_little(page)
    link.click()
    expect(page.locator("#play")).to_have_text("Play")
    assert step_shown(page) == int(link.inner_text().split()[-1])

    play_a_little(page)
    page.keyboard.press(",")
    expect(page.locator("#play")).to_have_text("Play")
    paused = step_shown(page)
    page.keyboard.press(",")
    assert step_shown(page) == paused - 1


def test_space_after_a_click_on_an_episode_plays_on(page, long):
    page.goto(long)
    expect(page.locator("#position")).to_contain_text("step 0")
    listed(page, 1).click()
    for key in ".....":
        page.keyboard.press(key)
    expect(page.locator("#position")).to_contain_text("step 5 of")
    play_a_little(page)
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    assert step_shown(page) > 5


@pytest.mark.parametrize("size", [(1280, 800), (900, 700), (390, 844)])
def test_the_list_the_camera_and_the_slider_are_seen_together(page, long, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto(long)
    page.locator(".card .place").first.click()
    for part in ["#episodes", "#cameras canvas", "#step", "#plots .plot"]:
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]


def test_a_narrow_window_has_a_tab_for_each_pane(page, long):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(long)
    for tab, part in [("Episode", "#step"), ("Recipe", "#recipe"), ("Samples", "#seed")]:
        page.locator("#tabs").get_by_role("button", name=tab).click()
        expect(page.locator(part)).to_be_in_viewport()
        expect(page.locator(".pane:visible")).to_have_count(1)


def test_a_drag_by_touch_moves_the_cursor_all_the_way(page, long):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(long + "?episode=0")
    box = page.locator("#plots .plot").first.bounding_box()
    screen = page.context.new_cdp_session(page)
    for kind, share in [("touchStart", 0.1), *(("touchMove", share) for share in np.linspace(0.15, 0.8, 14))]:
        point = {"x": box["x"] + share * box["width"], "y": box["y"] + 20}
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator("#position")).to_have_text(re.compile(f"step (719|720) of {STEPS}"))
