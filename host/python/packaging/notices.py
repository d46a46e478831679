"""The licence notices of all that the wheel holds beside epifeed's own code.

They go into `third-party-libraries.txt`, `third-party-crates.txt` and `third-party-javascript.txt`, in the wheel's
`dist-info/licenses`. A part that lacks a text which its licence asks for stops the wheel from being written.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import crates
from libraries import Library
from packages import Environment
from tools import ROOT, Refused, run

PREFACES = {
    "libraries": """\
The shared libraries in epifeed.libs: FFmpeg, and what it loads.

This software uses libraries from the FFmpeg project, under the GNU Lesser General Public License, version 3 or
later. It is based in part on the work of the FreeType Team and of the Independent JPEG Group.

They are conda-forge's builds. Each conda package holds its recipe and patches in info/recipe. Their code is
unchanged here: files were renamed, and so were the symbols of the GCC runtime. You may replace a library with a
compatible build of your own under the same file name.
""",
    "crates": """\
The Rust crates in epifeed/_native.abi3.so, and the C libraries that they compile into it.

This software is based in part on the work of the Independent JPEG Group.
""",
    "javascript": "The code of others in the preview page, which epifeed/_native.abi3.so holds.\n",
}

# Beside the packages that the page imports, jco writes its own support code into the bindings, and esbuild its helpers.
PAGE_GENERATORS = ("@bytecodealliance/jco-transpile", "esbuild")

# Crates that carry a C library without its licence, and the conda package of that library.
PACKAGES_OF_CRATES = {"blosc-src": "blosc"}


@dataclass(frozen=True)
class Notice:
    title: str
    licence: str
    facts: dict[str, str]
    texts: list[Path]

    def __str__(self) -> str:
        facts = {"Licence": self.licence, **self.facts}
        head = ["=" * 100, self.title, *(f"{name}: {value}" for name, value in facts.items() if value)]
        texts = [
            f"\n----- {path.parent.name}/{path.name}\n\n{path.read_text('utf-8', 'replace')}" for path in self.texts
        ]
        return "\n".join([*head, *texts, ""])


def of_libraries(libraries: set[Library], environment: Environment) -> list[Notice]:
    notices = []
    for package in sorted({library.package for library in libraries}, key=lambda package: package.name):
        facts = {
            "Libraries": ", ".join(
                sorted(Path(library.path).name for library in libraries if library.package == package)
            ),
            "Source": package.source(),
            "Conda package": f"conda-forge::{package.name}={package.version}={package.build}",
        }
        texts = environment.licence_files(package) or _standard_texts(package.name, package.licence)
        if any(path.name == "COPYING.LGPLv3" for path in texts):
            # That licence is a list of additions to this one, and asks for a copy of both.
            texts = [*texts, *_standard_texts(package.name, "GPL-3.0")]
        notices.append(Notice(f"{package.name} {package.version}", package.licence, facts, texts))
    return notices


def of_crates(environment: Environment) -> list[Notice]:
    version = run("rustc", "--version").split()[1]
    facts = {"Source": f"https://github.com/rust-lang/rust/tree/{version}/library"}
    texts = [_rust_documents() / "COPYRIGHT-library.html", *_standard_texts("Rust", "MIT OR Apache-2.0")]
    notices = [Notice(f"Rust's standard library {version}", "MIT OR Apache-2.0", facts, texts)]
    linked = crates.linked()
    for crate in linked:
        facts = {
            "Authors": ", ".join(crate.authors),
            "Source": f"https://crates.io/crates/{crate.name}/{crate.version}",
        }
        texts = crate.licence_files() or _borrowed_texts(crate, linked, environment)
        notices.append(Notice(f"{crate.name} {crate.version}", crate.licence, facts, texts))
    return notices


def of_page() -> list[Notice]:
    web = ROOT / "host/web"
    bundled = web / "generated/bundled.json"
    if not bundled.is_file():
        raise Refused("the page was not built: run `pixi run web-tools`, and build again")
    notices = []
    for path in [*(f"node_modules/{name}" for name in PAGE_GENERATORS), *json.loads(bundled.read_bytes())]:
        folder = web / path
        manifest = json.loads((folder / "package.json").read_bytes())
        name = manifest["name"]
        version = manifest["version"]
        licence = manifest["license"]
        facts = {"Source": f"https://www.npmjs.com/package/{name}/v/{version}"}
        texts = sorted(folder.glob("LICEN[CS]E*")) or _standard_texts(name, licence)
        notices.append(Notice(f"{name} {version}", licence, facts, texts))
    return notices


def write(kind: str, notices: Iterable[Notice], dist_info: Path) -> None:
    name = f"third-party-{kind}.txt"
    (dist_info / "licenses").mkdir(exist_ok=True)
    (dist_info / "licenses" / name).write_text("\n".join([PREFACES[kind], *map(str, notices)]), "utf-8")
    metadata = dist_info / "METADATA"
    # The first empty line ends the headers.
    metadata.write_bytes(metadata.read_bytes().replace(b"\n\n", f"\nLicense-File: {name}\n\n".encode(), 1))


def _borrowed_texts(crate: crates.Crate, linked: list[crates.Crate], environment: Environment) -> list[Path]:
    """For a crate that was published without its texts."""
    if crate.name in PACKAGES_OF_CRATES:
        return environment.licence_files(environment.named(PACKAGES_OF_CRATES[crate.name]))
    if crate.licence == "WTFPL":  # Asks for no notice.
        return []
    for other in linked:
        is_sibling = crate.repository and (other.repository, other.licence) == (crate.repository, crate.licence)
        if is_sibling and (texts := other.licence_files()):
            return texts
    return _standard_texts(crate.name, crate.licence)


def _rust_documents() -> Path:
    return Path(run("rustc", "--print", "sysroot").strip()) / "share/doc/rust"


def _standard_texts(name: str, licence: str) -> list[Path]:
    """Rust's toolchain has the texts of the common licences, named as in SPDX."""

    def family(identifier: str) -> str:
        return identifier.removesuffix("-only").removesuffix("-or-later")

    named = set(map(family, re.findall(r"[\w.-]+", licence)))
    texts = [path for path in sorted(_rust_documents().glob("licenses/*.txt")) if family(path.stem) in named]
    if not texts:
        raise Refused(f'{name} comes without the text of its licence, "{licence}"')
    return texts
