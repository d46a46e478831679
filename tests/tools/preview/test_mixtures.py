"""The page of a mixture, live and exported."""

import json

import pytest
from playwright.sync_api import expect

from support.browsing import serving
from support.previews import digest, download, faulty_line, hosting, sampled, saved, write_recipe
from support.processes import command
from support.writers.lerobot import write_lerobot
from support.writers.mixtures import DATASETS, mixed, write_mixture
from support.writers.zarrs import pattern, write_buffer

PATHS = [dataset["path"] for dataset in DATASETS]
TWO_ARMS = """\
[fields.action]
width = 8

[[datasets]]
path = "left"

[[datasets]]
path = "right"
fields.action.width = 8
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_mixture(tmp_path_factory.mktemp("mixture"))
    (folder / "mixture.json").write_text(json.dumps(mixed([5, 3, 2])))
    return folder


@pytest.fixture(params=["live", "exported"])
def address(request, folder, tmp_path):
    arguments = [folder, "--recipe", folder / "mixture.json"]
    if request.param == "exported":
        command("preview", *arguments, "--export", tmp_path / "site")
    with serving(*arguments) if request.param == "live" else hosting(tmp_path / "site") as address:
        yield address


@pytest.fixture
def arms(tmp_path):
    (tmp_path / "arms.toml").write_text(TWO_ARMS)
    return [write_lerobot(tmp_path / name, "v2.1", cameras={}) for name in ["left", "right"]]


def test_each_sample_names_its_dataset_and_leads_to_its_episode(page, address, folder, tmp_path):
    batch = sampled(tmp_path, folder, folder / "mixture.json", "--count", 12)
    page.goto(address + "?count=12")
    expect(page.locator("#digest")).to_have_text(digest(folder, folder / "mixture.json", "--count", 12))
    expect(page.locator(".card .origin")).to_have_text([PATHS[index] for index in batch["dataset_index"]])
    assert digest(folder, download(page, tmp_path), "--count", 12) == page.locator("#digest").inner_text()

    row = batch["dataset_index"].tolist().index(2)
    card = page.locator(".card").nth(row)
    expect(card.locator("[data-field=front] figcaption")).to_contain_text("absent")
    card.locator(".place").click()
    expect(page.locator("#episode-title")).to_have_text(f"sim.hdf5 · Episode {batch['episode_index'][row]}")
    expect(page.locator("#position")).to_contain_text(f"step {batch['frame_index'][row]} of")
    expect(page.locator("#cameras [data-field='obs/wrist'] canvas")).to_be_visible()
    expect(page.locator("#plots [data-field=actions] path")).to_have_count(7)


def test_an_edit_may_drop_a_dataset_but_not_add_one(page, arms, tmp_path):
    with serving(tmp_path, "--recipe", tmp_path / "arms.toml") as address:
        page.goto(address)
        alone = TWO_ARMS.replace('[[datasets]]\npath = "left"\n', "")
        write_recipe(page, alone)
        expect(page.locator("#digest")).to_have_text(digest(tmp_path, saved(tmp_path, alone)))
        expect(page.locator(".card .origin")).to_have_text(["right"] * 8)

        write_recipe(page, TWO_ARMS.replace("right", "../elsewhere"))
        expect(page.locator("#recipe-error")).to_contain_text("only those that the served one reads")


@pytest.mark.parametrize(("right", "line"), [("\nwidth = 8", "2"), (".width = 8", "9")])
def test_an_error_marks_the_shared_key_or_the_datasets_own(page, arms, right, line, tmp_path):
    with serving(tmp_path, "--recipe", tmp_path / "arms.toml") as address:
        page.goto(address)
        write_recipe(page, TWO_ARMS.replace(right, right.replace("8", "2")))
        expect(faulty_line(page)).to_have_text(line)


def test_a_damaged_episode_is_left_out_of_its_own_dataset(page, arms, tmp_path):
    arms[1].tables[2].unlink()
    with serving(tmp_path, "--recipe", tmp_path / "arms.toml") as address:
        page.goto(address)
        expect(page.locator("#exclusions")).to_contain_text("1 damaged episode of right")
        expect(page.locator("#episodes button:has(.fault) .about")).to_contain_text(["right"])
        mended = TWO_ARMS + page.locator("#exclusions code").inner_text()
        expect(page.locator("#digest")).to_have_text(digest(tmp_path, saved(tmp_path, mended)))


def test_an_export_tells_datasets_with_one_name_apart(page, tmp_path):
    paths = [write_buffer(tmp_path / f"{steps}/arm.zarr", [steps], {"action": pattern((steps, 2))}) for steps in (5, 9)]
    recipe = saved(tmp_path, "".join(f'[[datasets]]\npath = "{path}"\n' for path in paths))
    command("preview", tmp_path, "--recipe", recipe, "--export", tmp_path / "site")
    with hosting(tmp_path / "site") as address:
        page.goto(address)
        expect(page.locator("#episodes .about")).to_have_text(["arm.zarr", "1/arm.zarr"])
        write_recipe(page, '{"datasets": [{"path": "1/arm.zarr"}]}')
        expect(page.locator("#status")).to_contain_text("of 9 samples")
