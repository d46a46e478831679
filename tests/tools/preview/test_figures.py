"""What the page draws of numbers, windows, depth and point clouds."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import pixels, saved
from support.processes import command
from support.writers.hdf5s import write_robomimic
from support.writers.lerobot import JOINTS, write_lerobot
from support.writers.zarrs import pattern, write_buffer

NEAR = [40, 20, 90]
FAR = [250, 235, 60]


def figure(page, place, field):
    return page.locator(f"{place} [data-field='{field}']").first


def points_of(path):
    """Each step, and its height from the top."""
    return np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path.get_attribute("d")), float) - [0.5, 0]


def test_a_long_plot_keeps_a_spike_and_its_range_is_of_all_values_in_float64(page, tmp_path):
    action = np.sin(np.arange(2000, dtype=np.float32) / 9)[:, None]
    action[1001] = 500
    action[1502] = -70
    clock = 1_700_000_000.25 + np.arange(2000) / 4000
    path = write_buffer(tmp_path / "long.zarr", [2000], {"action": action, "clock": clock}, chunks=(500,))
    window = "[fields.action]\noffsets = { start = -2000, stop = 2000 }"
    with serving(path, "--recipe", saved(tmp_path, window)) as address:
        page.goto(address + "?count=1&step=1000")
        for place in ["#plots", ".card"]:
            expect(figure(page, place, "action").locator("figcaption")).to_contain_text("-70 to 500")
        steps, heights = points_of(figure(page, "#plots", "action").locator("path")).T
        assert (steps[heights.argmin()], steps[heights.argmax()]) == (1001, 1502)
        expect(figure(page, "#plots", "clock")).to_contain_text("1700000000.25 to 1700000000.75")
        expect(figure(page, "#plots", "clock").locator(".value")).to_have_text("1700000000.5")


def test_a_long_camera_window_shows_its_padded_end(page, tmp_path):
    path = write_buffer(tmp_path / "arm.zarr", [31], {"image": pattern((31, 24, 32, 3), np.uint8)})
    with serving(path, "--recipe", saved(tmp_path, "[fields.image]\noffsets = { start = 0, stop = 32 }")) as address:
        page.goto(address + "?count=31")
        first = page.locator(".card", has=page.get_by_text(re.compile("step 0$")))
        expect(first.locator(".frame.pad .tag")).to_have_text(["31 pad"])
        expect(first.locator("figcaption")).to_contain_text("1 of 32 steps padded")


def test_the_warnings_of_sample_reach_the_page(page, tmp_path):
    action = pattern((34, 4))
    action[:, 2] = 7
    written = write_lerobot(tmp_path / "arm", "v2.1", columns={"action": action}, total_frames=99)
    recipe = saved(tmp_path, '[fields.action]\nnormalize = "min-max"')
    printed = command("sample", written, "--recipe", recipe).stderr.splitlines()
    with serving(written, "--recipe", recipe) as address:
        page.goto(address)
        expect(page.locator("#warning-list .finding")).to_have_count(len(printed))
        remedies = page.locator("#warning-list .quiet").all_inner_texts()
        expect(page.locator("#warnings")).to_contain_text("constant")
    assert all(any(remedy in line for remedy in remedies) for line in printed)


def test_a_point_cloud_is_drawn_in_colour_and_can_be_turned(page, tmp_path):
    """A red rod along x, and a blue one along z."""
    cloud = np.zeros((5, 512, 6), np.float32)
    cloud[:, :256, 0] = cloud[:, 256:, 2] = np.linspace(-1, 1, 256)
    cloud[:, :256, 3] = cloud[:, 256:, 5] = 255
    with serving(write_buffer(tmp_path / "jar.zarr", [5], {"scene": cloud})) as address:
        page.goto(address + "?count=1")
        expect(figure(page, ".card", "scene").locator("canvas")).to_be_visible()
        canvas = figure(page, "#cameras", "scene").locator("canvas")

        def extent(colour):
            """Its height and width on the canvas."""
            return np.ptp(np.argwhere((pixels(canvas, 4) == [*colour, 255]).all(axis=-1)), axis=0)

        red, blue = extent([255, 0, 0]), extent([0, 0, 255])
        assert blue[0] > 200 > 8 > blue[1]
        box = canvas.bounding_box()
        page.mouse.move(box["x"] + 10, box["y"] + 10)
        page.mouse.down()
        page.mouse.move(box["x"] + 75, box["y"] + 10)
        page.evaluate("new Promise(requestAnimationFrame)")
        turned = extent([255, 0, 0])
    assert red[0] > 80 > 10 > turned[0]
    assert turned[1] > red[1]


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [("depth", np.uint16, ()), ("range", np.uint16, ()), ("z", np.float32, (1,)), ("depth", np.float64, ())],
)
def test_depth_has_a_depth_scale(page, name, dtype, channels, tmp_path):
    ramp = np.broadcast_to(np.linspace(300, 4300, 81), (4, 72, 81)).astype(dtype).reshape(4, 72, 81, *channels)
    with serving(write_buffer(tmp_path / "arm.zarr", [4], {name: ramp})) as address:
        page.goto(address + "?count=1")
        for place in [".card", "#cameras"]:
            expect(figure(page, place, name).locator(".scale span")).to_have_text(["300", "4300"])
            row = pixels(figure(page, place, name).locator("canvas"))[0]
            assert (row[0].tolist(), row[-1].tolist()) == (NEAR, FAR)
            assert (np.diff(row[:, 1]) > 0).all()


def test_the_legend_names_each_dimension_with_its_value_at_the_cursor(page, tmp_path):
    action = np.arange(136, dtype=np.float32).reshape(34, 4) / 2
    with serving(write_lerobot(tmp_path / "arm", "v2.1", columns={"action": action})) as address:
        page.goto(address + "?episode=1&step=2")
        expect(figure(page, "#plots", "action").locator(".name")).to_have_text(JOINTS)
        expect(figure(page, "#plots", "action").locator(".value")).to_have_text(["22", "22.5", "23", "23.5"])
        page.keyboard.press(".")
        expect(figure(page, "#plots", "action").locator(".value")).to_have_text(["24", "24.5", "25", "25.5"])


def test_the_user_picks_the_plotted_fields_and_the_url_keeps_them(page, tmp_path):
    arrays = {f"sensor_{number}": pattern((9, 2), salt=number) for number in range(8)}
    with serving(write_buffer(tmp_path / "arm.zarr", [9], arrays)) as address:
        page.goto(address)
        page.get_by_text("Plots: 6 of 8 fields").click()
        page.locator("#picks").get_by_label("sensor_7").check()
        page.locator("#picks").get_by_label("sensor_0").uncheck()
        expected = [f"sensor_{number}" for number in [1, 2, 3, 4, 5, 7]]
        expect(page.locator("#plots figcaption b")).to_have_text(expected)
        page.wait_for_url(lambda url: "sensor_7" in url and "sensor_0" not in url)
        page.reload()
        expect(page.locator("#plots figcaption b")).to_have_text(expected)


def test_fields_without_values_say_so(page, tmp_path):
    arrays = {"actions": pattern((9, 2)), "states": np.zeros((9, 0)), "force": np.full((9, 3), np.nan)}
    with serving(write_robomimic(tmp_path / "sim.hdf5", {0: arrays})) as address:
        page.goto(address + "?count=1")
        for place in [".card", "#plots"]:
            expect(figure(page, place, "states").locator("figcaption span")).to_have_text("empty")
            expect(figure(page, place, "force").locator("figcaption span")).to_have_text("no finite values")
