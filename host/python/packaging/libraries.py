"""Finds the shared libraries that the module loads, and makes private copies of them for auditwheel to bundle."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import runtime
from packages import Environment, Package
from tools import run

# auditwheel leaves out the names that manylinux expects of a system: GLib, X11, zlib, the C++ runtime. But small
# containers lack some of them, and most systems' are too old for conda-forge's builds. It bundles any other name.
PREFIX = "epifeed_"


@dataclass(frozen=True)
class Library:
    path: str
    package: Package

    @property
    def private_name(self) -> str:
        return PREFIX + Path(self.path).name


def needed(binary: Path) -> list[str]:
    return run("patchelf", "--print-needed", binary).split()


def loaded_by(module: Path, environment: Environment) -> dict[str, Library]:
    """The environment's libraries that the module loads, directly or not, by the names that they are asked for."""
    found: dict[str, Library] = {}
    waiting = [name for name in needed(module) if name not in runtime.SONAMES]
    while waiting:
        name = waiting.pop()
        file = (environment.prefix / "lib" / name).resolve()
        if name not in found and file.is_file():
            path = str(file.relative_to(environment.prefix))
            found[name] = Library(path, environment.owner(path))
            waiting += needed(file)
    return found


def link_privately(module: Path, libraries: dict[str, Library], folder: Path) -> None:
    """Copies the libraries into `folder` under private names, and points them and the module at the copies."""
    folder.mkdir()
    for library in set(libraries.values()):
        shutil.copyfile(library.package.original(library.path), folder / library.private_name)
    names = {name: library.private_name for name, library in libraries.items()}
    copies = sorted(folder.iterdir())
    runtime.isolate(
        [folder / names[name] for name in runtime.SONAMES if name in names],
        [copy for copy in copies if set(needed(copy)) & set(runtime.SONAMES)],
        PREFIX,
        folder / "symbols.txt",
    )
    for copy in copies:
        _relink(copy, names, "$ORIGIN")
    # The module keeps the system's runtime: it needs nothing recent, and glibc unwinds its threads with that libgcc_s.
    _relink(module, {name: new for name, new in names.items() if name not in runtime.SONAMES}, str(folder))


def _relink(binary: Path, names: dict[str, str], search_path: str) -> None:
    changes = [word for name in needed(binary) if name in names for word in ("--replace-needed", name, names[name])]
    if changes:
        run("patchelf", *changes, binary)
    run("patchelf", "--force-rpath", "--set-rpath", search_path, binary)
