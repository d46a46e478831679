"""The wheel in dist/ as its users meet it, in the environments that install_wheel.sh makes: `pixi run test-wheel`."""

import email
import importlib
import json
import re
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest

from support.paths import ROOT, TESTS
from support.processes import command
from support.writers.lerobot import FRONT, write_lerobot
from support.writers.videos import H264, write_numbered

BARE = ROOT / "target/venvs/bare"
OPENPI = ROOT / "target/venvs/openpi"
TRAINING = ROOT / "target/venvs/training"

# What every manylinux system has.
SYSTEM = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)[.-]")

CODECS = {
    "h264.mp4": H264,
    "hevc.mp4": "-c:v libx265 -x265-params log-level=none:pools=none -pix_fmt yuv420p",
    "av1.mp4": "-c:v libsvtav1 -preset 10 -svtav1-params lp=1 -pix_fmt yuv420p",
    "vp9.webm": "-c:v libvpx-vp9 -cpu-used 4 -pix_fmt yuv420p",
    "ffv1.mkv": "-c:v ffv1",
}

NEWLY_MAPPED = """
import json, numpy, shutil  # shutil loads Python's own bzip2 and lzma
def mapped():
    return {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps") if ".so" in line}
before = mapped()
import epifeed
print(json.dumps(sorted(mapped() - before)))
"""

# Each library does some work of its own, since two copies of a runtime clash in use rather than in loading.
TOGETHER = """
import ctypes, importlib, io, json, pathlib, sys
video, *order = sys.argv[1:]
globals().update({name: importlib.import_module(name) for name in order})

(batch,) = epifeed.Loader(video, batch_size=20, shuffle=False, output="torch")
with av.open(video) as container:
    from_av = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
capture = cv2.VideoCapture(video)
from_cv2 = [capture.read()[1][..., ::-1].copy() for _ in range(20)]
with h5py.File(io.BytesIO(), "w") as file:
    from_h5py = file.create_dataset("video", data=batch["video"].numpy(), compression="gzip")[:]
try:
    torch.ones(12345) @ torch.ones(3)
except RuntimeError as error:
    message = str(error)

# This starts and ends threads on the wheel's own C++ runtime.
(path,) = pathlib.Path(epifeed.__file__).parents[1].glob("epifeed.libs/*jxl_threads*")
jxl = ctypes.CDLL(str(path))
jxl.JxlThreadParallelRunnerCreate.restype = ctypes.c_void_p
jxl.JxlThreadParallelRunnerDestroy(ctypes.c_void_p(jxl.JxlThreadParallelRunnerCreate(None, ctypes.c_size_t(2))))

from support.writers.videos import numbers_shown
shown = [[int(numbers_shown(frame)) for frame in frames] for frames in (from_av, from_cv2, from_h5py)]
print(json.dumps({"file": epifeed.__file__, "shown": shown, "message": message}))
"""


@pytest.fixture
def alone(tmp_path):
    """The whole environment of a process that knows nothing of pixi."""
    return {"HOME": str(tmp_path), "PYTHONPATH": str(TESTS)}


@pytest.fixture
def run(alone):
    def run(*words):
        done = subprocess.run(list(map(str, words)), env=alone, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def wheel():
    (path,) = ROOT.glob("dist/epifeed-*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "host/python/packaging")
    return importlib.import_module("checks")


def described(wheel, name):
    (path,) = (path for path in wheel.namelist() if path.endswith(f".dist-info/{name}"))
    return wheel.read(path).decode()


def test_one_wheel_serves_every_python_from_3_10_on_glibc_2_28(wheel, run):
    assert wheel.filename.endswith("-cp310-abi3-manylinux_2_28_x86_64.whl")
    assert run(BARE / "bin/python", "--version").startswith("Python 3.10.")


def test_it_holds_the_whole_package_and_nothing_else(wheel):
    sources = ROOT / "host/python"
    expected = {str(path.relative_to(sources)) for path in sources.glob("epifeed/**/*") if path.is_file()}
    held = {name for name in wheel.namelist() if not re.match(r"epifeed(\.libs|-.*\.dist-info)/|.*/$", name)}
    assert held == {name for name in expected if "__pycache__" not in name}


def test_it_loads_its_own_libraries_and_only_the_c_and_cxx_runtimes_from_outside(wheel, run):
    mapped = map(Path, json.loads(run(BARE / "bin/python", "-c", NEWLY_MAPPED)))
    names = {path.name for path in mapped if not SYSTEM.match(path.name) and "lib-dynload" not in path.parts}
    assert names == {Path(name).name for name in wheel.namelist() if ".so" in name}


def test_no_library_asks_for_another_from_the_system_or_from_a_fixed_folder():
    binaries = list(BARE.glob("lib/*/site-packages/epifeed*/*.so*"))
    dynamic = subprocess.check_output(["readelf", "--dynamic", *binaries], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) - {path.name for path in binaries}
    assert [name for name in needed if not SYSTEM.match(name)] == []
    assert set(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic)) == {"$ORIGIN", "$ORIGIN/../epifeed.libs"}


@pytest.mark.parametrize(("name", "known"), [("libstdc++", "__cxa_throw"), ("libgcc_s", "_Unwind_Resume")])
def test_its_cxx_runtime_shares_no_symbol_with_another(name, known):
    def symbols(path):
        listed = subprocess.check_output(["nm", "-DP", "--defined-only", "--without-symbol-versions", path], text=True)
        return {line.split()[0] for line in listed.splitlines()}

    (own,) = BARE.glob(f"lib/*/site-packages/epifeed.libs/*{name}-*")
    other = symbols(next(Path(sys.prefix).glob(f"lib/{name}.so.*")))
    assert known in other
    assert symbols(own) & other == set()


@pytest.mark.parametrize("name", CODECS)
def test_its_ffmpeg_decodes_to_the_same_bytes_as_the_one_that_the_other_tests_use(tmp_path, run, name):
    video = write_numbered(tmp_path / name, range(20), CODECS[name])
    assert run(BARE / "bin/epifeed", "sample", video, "--count", 20) == command("sample", video, "--count", 20).stdout


def test_it_holds_the_component(clips, run):
    digest = run(BARE / "bin/epifeed", "sample", clips, "--engine", "wasm").splitlines()[-1]
    assert digest == command("sample", clips).stdout.splitlines()[-1]


def test_the_openpi_drop_in_runs_on_numpy_1_alone(tmp_path, run):
    script = (
        "import sys, numpy, epifeed.compat.openpi as module;"
        "item = module.LeRobotDataset(sys.argv[1], delta_timestamps={'action': [0, 0.1]})[8];"
        "print(numpy.__version__[:4], item['action_is_pad'].tolist(), item[sys.argv[2]].shape)"
    )
    printed = run(OPENPI / "bin/python", "-c", script, write_lerobot(tmp_path / "robot"), FRONT)
    assert printed == "1.26 [False, True] (3, 64, 64)\n"


def test_it_holds_the_page(clips, alone):
    words = [BARE / "bin/epifeed", "preview", clips, "--port", "0", "--no-open"]
    with subprocess.Popen(words, env=alone, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(address) as page, direct.open(address + "epifeed.core.wasm") as core:
                assert page.read() == (ROOT / "host/web/page/index.html").read_bytes()
                assert core.read().startswith(b"\0asm")
        finally:
            server.kill()


@pytest.mark.parametrize("order", ["epifeed torch h5py av cv2", "cv2 av h5py torch epifeed"])
def test_it_shares_a_process_with_libraries_that_bring_their_own_ffmpeg_and_runtime(tmp_path, run, order):
    video = write_numbered(tmp_path / "video.mp4", range(20))
    result = json.loads(run(TRAINING / "bin/python", "-c", TOGETHER, video, *order.split()))
    assert Path(result["file"]).is_relative_to(TRAINING)
    assert result["shown"] == [list(range(20))] * 3
    assert "12345" in result["message"]


def test_every_bundled_library_has_a_notice_with_its_source_and_a_licence_text(wheel):
    _, *notices = described(wheel, "licenses/third-party-libraries.txt").split("=" * 100 + "\n")
    listed = {name for notice in notices for name in re.search(r"^Libraries: (.*)", notice, re.M)[1].split(", ")}
    bundled = (re.fullmatch(r"epifeed\.libs/epifeed_(.*)-[0-9a-f]{8}(\..*)", name) for name in wheel.namelist())
    assert listed == {found[1] + found[2] for found in bundled if found}
    for notice in notices:
        assert re.search(r"^Source: https?://", notice, re.M), notice[:200]
        assert re.search(r"copyright|permission", notice.partition("\n----- ")[2], re.I), notice[:200]


@pytest.mark.parametrize(
    ("kind", "title", "text"),
    [
        ("libraries", "ffmpeg", "GNU LESSER GENERAL PUBLIC LICENSE"),
        ("libraries", "ffmpeg", "GNU GENERAL PUBLIC LICENSE\n\nVersion 3"),
        ("crates", "Rust's standard library", "The Rust Project Developers"),
        ("crates", "wasmtime", "LLVM Exceptions"),
        ("crates", "wit-bindgen", "Apache License"),
        ("crates", "turbojpeg-sys", "Thomas G. Lane"),
        ("crates", "openjpeg-sys", "Universite catholique de Louvain"),
        ("crates", "blosc-src", "Francesc Alted"),
        ("javascript", "@bytecodealliance/jco-transpile", "Apache License"),
    ],
)
def test_the_notices_reach_c_libraries_the_component_and_the_page(wheel, kind, title, text):
    name = f"third-party-{kind}.txt"
    assert name in email.message_from_string(described(wheel, "METADATA")).get_all("License-File")
    (notice,) = (part for part in described(wheel, f"licenses/{name}").split("=" * 100) if f"\n{title} " in part[:50])
    assert text in notice


@pytest.mark.parametrize(
    ("expression", "allowed"),
    [
        ("LGPL-2.1-or-later", True),
        ("GPL-2.0-only OR FTL", True),
        ("GPL-3.0-only WITH GCC-exception-3.1", True),
        ("(GPL-2.0-only OR MIT) AND Zlib", True),
        ("MIT/Apache-2.0", True),
        ("GPL-2.0-or-later", False),
        ("GPL v2 or later", False),
        ("AGPL-3.0-only", False),
        ("(MIT OR Zlib) AND GPL-3.0-only", False),
        ("MIT AND (GPL-2.0-only OR GPL-3.0-only)", False),
        ("", False),
    ],
)
def test_a_licence_passes_only_if_it_offers_terms_other_than_the_gpl(checks, expression, allowed):
    assert checks.avoids_gpl(expression) == allowed


def test_an_ffmpeg_that_reports_the_gpl_is_refused(checks):
    with pytest.raises(checks.Refused, match='libavutil reports the licence "GPL version'):
        checks.require_lgpl_ffmpeg(Path(sys.prefix) / "lib")


def test_bundling_the_gpl_build_is_refused_and_leaves_no_wheel(tmp_path):
    (raw,) = ROOT.glob("target/wheel/*.whl")
    words = [sys.executable, ROOT / "host/python/packaging/repair.py", raw, "--environment", sys.prefix]
    done = subprocess.run([*words, "--out", tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.search(r"only under the GPL.*ffmpeg \(GPL.*x264 \(GPL.*x265 \(GPL", done.stderr)
    assert list(tmp_path.iterdir()) == []
