"""What the preview's server refuses, and what an export writes."""

import http.client
import json
import re
import zlib
from urllib.parse import urlsplit

import numpy as np
import pytest

from support.browsing import serving
from support.processes import command
from support.samples import read_field

MARK = {"X-Epifeed": "1"}
RECIPE = '[fields.action]\nnormalize = "min-max"\nstats = "named.json"\n'


@pytest.fixture(scope="module")
def folder(buffer, tmp_path_factory):
    """A recipe, the statistics that it names, and equally good ones that it does not."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "recipe.toml").write_text(RECIPE)
    for name in ["named.json", "other.json"]:
        (folder / name).write_text(json.dumps({"action": {"min": [-7, -7], "max": [9, 9]}}))
    return folder


@pytest.fixture(scope="module")
def address(buffer, folder):
    with serving(buffer, "--recipe", folder / "recipe.toml") as address:
        yield urlsplit(address)


def ask(address, path, body=None, headers=None):
    """Sends the path as it is written, and gives the status and the body."""
    connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def size_of(site):
    return sum(path.stat().st_size for path in site.rglob("*") if path.is_file())


def test_it_listens_on_loopback_and_serves_stored_rows(address, buffer):
    assert address.hostname == "127.0.0.1"
    fields = [field["name"] for field in json.loads(ask(address, "/site.json")[1])["catalog"]["fields"]]
    assert ask(address, f"/rows/{fields.index('action')}/2") == (200, read_field(buffer, "action")[27:40].tobytes())


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost", 200), ("127.0.0.1", 200), ("example.invalid", 403), ("localhost.example.invalid", 403)],
)
def test_only_its_own_names_pass_as_the_host_header(address, host, status):
    assert ask(address, "/site.json", headers={"Host": f"{host}:{address.port}"})[0] == status


def test_paths_outside_the_site_are_not_found(address, folder, buffer):
    recipe = folder / "recipe.toml"
    files = ["/recipe.toml", f"/{recipe}", f"/../{folder.name}/recipe.toml", f"/%2e%2e/{folder.name}/recipe.toml"]
    others = ["/.zgroup", f"/{buffer.name}/.zgroup", "/rows/0/../../.zgroup", "/rows/99/0", "/rows/0/4", "/rows/0/-1"]
    assert {path: ask(address, path)[0] for path in files + others} == dict.fromkeys(files + others, 404)


def test_a_request_for_another_site_or_dataset_is_refused(address):
    stamp = ask(address, "/stamp")[1].decode()
    assert json.loads(ask(address, "/site.json")[1])["stamp"] == stamp
    assert ask(address, f"/datasets/0/rows/0/0?stamp={stamp}") == ask(address, "/rows/0/0")
    assert ask(address, f"/rows/0/0?stamp={stamp}0")[0] == 409
    assert ask(address, "/datasets/1/rows/0/0")[0] == 404


def test_oversized_requests_are_refused_and_the_server_goes_on(address):
    assert ask(address, "/resolve", RECIPE + "#" * (2 << 20), MARK)[0] == 413
    assert ask(address, "/site.json", headers={"X-Long": "x" * (64 << 10)})[0] == 400
    assert ask(address, "/resolve", RECIPE, MARK)[0] == 200


def test_a_post_that_another_site_could_send_is_refused(address):
    assert ask(address, "/resolve", RECIPE)[0] == 403


def test_a_posted_recipe_names_only_the_files_of_the_served_one(address, folder):
    status, body = ask(address, "/resolve", RECIPE + "offsets = [0, 1]", MARK)
    assert (status, json.loads(body)["recipe"]["fields"]["action"]["stats"]["max"]) == (200, [9, 9])
    for text in [
        RECIPE.replace("named.json", "other.json"),
        RECIPE.replace("named.json", str(folder / "other.json")),
        RECIPE.replace("named.json", "absent.json"),
        'stats = "other.json"\n[fields.action]\nnormalize = "min-max"',
        '[fields.action]\ntokenize = { file = "other.json" }',
    ]:
        status, body = ask(address, "/resolve", text, MARK)
        assert (status, b"only the files that the served one names" in body) == (400, True), text


def test_an_export_states_its_size_and_holds_only_the_chosen_episodes_without_loss(buffer, tmp_path):
    site = tmp_path / "site"
    done = command("preview", buffer, "--export", site, "--episodes", "2")
    stated = float(re.search(r"will take about ([\d.]+) MB", done.stderr)[1])
    assert stated == pytest.approx(size_of(site) / 1e6, abs=0.1)
    assert {path.name for path in [*site.glob("rows/*/*"), *site.glob("prepared/*/*")]} == {"2"}
    assert str(buffer.parent) not in (site / "site.json").read_text()
    assert b"/.cargo/" not in b"".join(module.read_bytes() for module in site.glob("*.wasm"))
    assert "image" in json.loads(json.loads((site / "site.json").read_text())["recipe_text"])["fields"]

    distance, *steps = zlib.decompress((site / "prepared/0/2/5").read_bytes())
    levels = np.cumsum(np.reshape(steps, (-1, distance)), axis=0) % 256
    np.testing.assert_array_equal(levels.reshape(24, 32, 3), read_field(buffer, "image")[27 + 5])


def test_an_export_past_the_limit_is_refused_before_anything_is_written(buffer, tmp_path):
    done = command("preview", buffer, "--export", tmp_path / "site", "--max-mb", "0.1", status=2)
    assert "will take about" in done.stderr
    assert "--max-mb" in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_export_leaves_a_folder_that_is_not_empty_as_it_is(buffer, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "not an empty folder" in command("preview", buffer, "--export", tmp_path, status=2).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("index.html", "mine")]
