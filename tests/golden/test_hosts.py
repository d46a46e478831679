"""Every host of the core gives the pinned bytes, and the embedding examples agree with the command."""

import contextlib
import json
import os
import re
import runpy
import struct
import subprocess
import sys
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from selenium.webdriver.support.wait import WebDriverWait

import epifeed
from support import browsing
from support.golden import clips, mixtures, rdt, windows
from support.golden.digests import EPOCH, SEED
from support.manual import blocks
from support.paths import ROOT
from support.writers.mixtures import SIZES, write_mixture

WEB = ROOT / "host/web"
PLAIN_PYTHON = ROOT / "docs/examples/plain_python.py"

DIFFUSION_POLICY = {
    "anchors": {"drop_last": 7},
    "fields": {
        "action": {"offsets": {"start": -1, "stop": 15}, "normalize": "min-max"},
        "state": {"offsets": [-1, 0], "normalize": "min-max", "dtype": "float32"},
        "image": {
            "offsets": [-1, 0],
            "resize": [24, 32],
            "crop": {"mode": "random", "size": [21, 28]},
            "layout": "chw",
            "mean": 0.5,
            "std": 0.5,
        },
    },
}
# Each case's dataset, recipe, count and digest. wasmtime-py converts lists byte by byte, so RDT's epoch is cut short.
CASES = {
    "diffusion-policy": (
        "buffer.zarr",
        "policy.json",
        12,
        "d81114fbc45f59247852cfece3f539850c54a0499f52d27838f4d0134b546d14",
    ),
    "spirl": ("rollouts", "spirl.toml", 9, clips.DIGESTS["spirl"]),
    "vimpac": ("tokens", "vimpac.toml", 9, clips.DIGESTS["vimpac"]),
    "rdt": ("aloha", "small.toml", 6, "12164aaaaa85713b254bb9e5850efd0b061814381bc0948738463b6ac6675744"),
    "video": ("videos", "video.json", 33, windows.DIGESTS["clips"]),
}


def run(*words, **options):
    """The last word that a program prints."""
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split()[-1]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each case's folder."""
    golden = windows.write_inputs(tmp_path_factory.mktemp("golden"))
    (golden / "policy.json").write_text(json.dumps(DIFFUSION_POLICY))
    (golden / "video.json").write_text(json.dumps({"fields": windows.CASES["clips"][1]}))
    found = {"diffusion-policy": golden, "video": golden}
    for module, cases in [(clips, ["spirl", "vimpac"]), (rdt, ["rdt"])]:
        found |= dict.fromkeys(cases, module.write_inputs(tmp_path_factory.mktemp("pages")))
    return found


class Site:
    """A running preview, as a source for the plain Python example."""

    def __init__(self, address):
        self.host = urlsplit(address).netloc
        site = json.loads(self.get("site.json"))
        self.catalog = site["catalog"]
        self.recipe = site["recipe"]

    def get(self, path):
        with contextlib.closing(HTTPConnection(self.host, timeout=60)) as connection:
            connection.request("GET", f"/{path}")
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body
        return body

    def rows(self, field, episode, start, count):
        body = self.get(f"rows/{field}/{episode}")
        stored = self.catalog["fields"][field]
        if stored["kind"] != "array":
            width = 4
        elif stored["dtype"] == "text":
            return json.loads(body)[start].encode()
        else:
            width = np.empty(stored["shape"], stored["dtype"]).nbytes
        return body[start * width : (start + count) * width]

    def frame(self, field, episode, step):
        body = self.get(f"frame/{field}/{episode}/{step}")
        at = 4 + struct.unpack_from("<I", body)[0]
        header = json.loads(body[4:at])
        planes = []
        for plane in header["planes"]:
            planes.append(SimpleNamespace(bytes=body[at : at + plane["length"]], stride=plane["stride"]))
            at += plane["length"]
        return SimpleNamespace(format=json.dumps(header["format"]), planes=planes)


@pytest.fixture(scope="module")
def in_wasmtime_py(component):
    example = runpy.run_path(str(PLAIN_PYTHON))
    core = example["Core"](component)

    def digest(address, count):
        site = Site(address)
        return core.call("digest", "", example["sample"](core, site, site.recipe, SEED, EPOCH, count))

    return digest


browser = browsing.browser
firefox = browsing.firefox


def in_chromium(chromium, address, count):
    with chromium.new_page() as page:
        page.goto(f"{address}?seed={SEED}&epoch={EPOCH}&count={count}")
        return page.locator("#digest", has_text=re.compile("^[0-9a-f]{64}$")).text_content()


def in_firefox(firefox, address, count):
    firefox.get(f"{address}?seed={SEED}&epoch={EPOCH}&count={count}")
    return WebDriverWait(firefox, 30, 0.05).until(lambda _: firefox.find_element("id", "digest").text)


@pytest.mark.parametrize("case", CASES)
def test_every_host_gives_the_pinned_digest(case, folders, in_wasmtime_py, browser, firefox, monkeypatch):
    dataset, recipe, count, pinned = CASES[case]
    monkeypatch.chdir(folders[case])
    options = f"--recipe {recipe} --seed {SEED} --epoch {EPOCH} --count {count}".split()
    with browsing.serving(dataset, "--recipe", recipe) as address:
        digests = {
            "native": run("epifeed", "sample", dataset, *options, "--engine", "native"),
            "wasmtime": run("epifeed", "sample", dataset, *options, "--engine", "wasm"),
            "node": run("node", WEB / "examples/preview-site.mjs", address, SEED, EPOCH, count),
            "wasmtime-py": in_wasmtime_py(address, count),
            "chromium": in_chromium(browser, address, count),
            "firefox": in_firefox(firefox, address, count),
        }
    assert digests == dict.fromkeys(digests, pinned)


def test_the_javascript_hosts_give_a_mixtures_digest(browser, firefox, tmp_path):
    folder = write_mixture(tmp_path)
    recipe = tmp_path / "mixture.json"
    recipe.write_text(json.dumps(mixtures.CASES["everything"][1]))
    native = run("epifeed", "sample", folder, *f"--recipe {recipe} --seed {SEED} --epoch {EPOCH} --count 40".split())
    with browsing.serving(folder, "--recipe", recipe) as address:
        digests = {
            "node": run("node", WEB / "examples/preview-site.mjs", address, SEED, EPOCH, 40),
            "chromium": in_chromium(browser, address, 40),
            "firefox": in_firefox(firefox, address, 40),
        }
    assert digests == dict.fromkeys(digests, native)


def test_a_mixture_in_wasmtime_py_gives_the_pinned_digest(component, tmp_path):
    folder = write_mixture(tmp_path)
    core = runpy.run_path(str(PLAIN_PYTHON))["Core"](component)
    recipe = epifeed.Loader(folder, mixtures.CASES["everything"][1]).recipe
    with contextlib.ExitStack() as stack:
        sites = [Site(stack.enter_context(browsing.serving(folder / entry["path"]))) for entry in recipe["datasets"]]
        sampler = core.call("[static]sampler.open", json.dumps([site.catalog for site in sites]), json.dumps(recipe))

        def call(method, *arguments):
            return core.call(f"[method]sampler.{method}", sampler, *arguments)

        def row(read):
            wanted = description["inputs"][read.input]
            site = sites[wanted["dataset"]]
            if wanted["picture"] is None:
                return site.rows(wanted["field"], read.episode, read.start, read.count)
            return call("prepare", read.input, site.frame(wanted["field"], read.episode, read.start))

        description = json.loads(call("describe"))
        picks = call("order", SEED, EPOCH, True, 0, description["samples"])
        plan = call("plan", SEED, EPOCH, picks)
        batch = call("assemble", plan.token, list(map(row, plan.reads)))
    assert core.call("digest", "", batch) == mixtures.DIGESTS["everything"]

    others = [call("substitute", SEED, EPOCH, pick, 0).sample for pick in picks]
    samples = [pick.sample for pick in picks]
    ends = np.cumsum(SIZES)
    assert others != samples
    assert np.digitize(others, ends).tolist() == np.digitize(samples, ends).tolist()


@pytest.mark.parametrize("language", ["node", "python", "rust"])
def test_an_example_prints_the_commands_digest(language, buffer, component, tmp_path):
    recipe = tmp_path / "recipe.json"
    recipe.write_text(blocks("docs/guides/embedding.md", "json")[0])
    # Any import of our package then fails.
    (tmp_path / "epifeed.py").write_text("raise ImportError")
    program = {
        "node": ["node", WEB / "examples/replay-buffer.mjs"],
        "python": [sys.executable, PLAIN_PYTHON, component],
        "rust": [ROOT / "target/release/examples/batches"],
    }[language]
    printed = run(*program, buffer, recipe, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert printed == run("epifeed", "sample", buffer, "--recipe", recipe)


@pytest.mark.usefixtures("component")
def test_the_packages_own_tests_pass():
    done = subprocess.run(
        ["node", "--test", "test/package.test.mjs"], cwd=WEB, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.usefixtures("component")
def test_the_pages_javascript_prints_what_its_comment_says():
    script = blocks("docs/guides/embedding.md", "js")[0]
    printed = subprocess.check_output(["node", "--input-type=module", "--eval", script], cwd=WEB, text=True, timeout=60)
    assert re.fullmatch(r"\[ 3, 2, 2 \] Float32Array\(12\) \[.*\] [0-9a-f]{64}\n", printed, re.DOTALL)
