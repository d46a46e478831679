"""Turns the wheel that maturin built into one that needs nothing but Python, glibc and the C++ runtime.

The module was linked against one FFmpeg. What is bundled is the FFmpeg of another environment, with the same
sonames, so nothing is compiled again. The first is a GPL build, since the tests need its encoders, and the second is
an LGPL build. Change their versions in pixi.toml together. libjpeg-turbo and zstd are linked and bundled in the same
way. Builds without pixi compile the copies in their crates instead.

The result's tag is manylinux_2_28_x86_64. Its libraries have names of their own, so other packages may load theirs
in any order. `pixi run test-wheel` installs it into new virtual environments and tests it there.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import checks
import libraries
import notices
from packages import Environment
from tools import ROOT, Refused, run

MODULE = "epifeed/_native.abi3.so"


def repair(raw: Path, environment: Environment, scratch: Path) -> Path:
    python = environment.prefix / "bin/python"
    tree = _unpack(raw, scratch / "raw")
    bundled = libraries.loaded_by(tree / MODULE, environment)
    checks.require_no_gpl({library.package.name: library.package.licence for library in bundled.values()})

    listed = {
        "libraries": notices.of_libraries(set(bundled.values()), environment),
        "crates": notices.of_crates(environment),
        "javascript": notices.of_page(),
    }
    (dist_info,) = tree.glob("*.dist-info")
    for kind, parts in listed.items():
        checks.require_no_gpl({part.title: part.licence for part in parts})
        notices.write(kind, parts, dist_info)
    for inventory in dist_info.glob("sboms/*.json"):
        # maturin names our own crates by their folders on this machine.
        inventory.write_bytes(inventory.read_bytes().replace(ROOT.as_uri().encode(), b"file://"))

    libraries.link_privately(tree / MODULE, bundled, scratch / "private")
    run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", scratch)
    # Asked for no platform, auditwheel gives the oldest manylinux tag that the symbols allow.
    run(python, "-I", "-m", "auditwheel", "repair", *scratch.glob("*.whl"), "--wheel-dir", scratch / "repaired")
    (wheel,) = (scratch / "repaired").iterdir()

    tree = _unpack(wheel, scratch / "checked")
    checks.require_nothing_of_this_machine(tree / MODULE, tree / "epifeed.libs")
    checks.require_lgpl_ffmpeg(tree / "epifeed.libs")
    return wheel


def _unpack(wheel: Path, folder: Path) -> Path:
    run(sys.executable, "-m", "wheel", "unpack", wheel, "--dest", folder)
    (tree,) = folder.iterdir()
    return tree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="from `maturin build --auditwheel skip`")
    parser.add_argument("--environment", type=Path, required=True, help="holds auditwheel and the FFmpeg to bundle")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write in; earlier wheels are removed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            wheel = repair(arguments.wheel, Environment(arguments.environment), Path(scratch))
        except Refused as refusal:
            sys.exit(f"error: {refusal}")
        arguments.out.mkdir(parents=True, exist_ok=True)
        for earlier in arguments.out.glob("epifeed-*.whl"):
            earlier.unlink()
        print(shutil.move(wheel, arguments.out / wheel.name))


if __name__ == "__main__":
    main()
