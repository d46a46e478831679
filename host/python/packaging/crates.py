"""The Rust crates that are linked into the module or the component, and the C libraries that they hold."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools import ROOT, run

LICENCE_NAME = re.compile(r"(un)?licen[cs]es?|copying|copyright|notice|patents|readme\.ijg", re.IGNORECASE)
CODE = {".rs", ".c", ".h", ".py", ".sh", ".cmake", ".toml"}
NOT_BUILT = {"contrib", "examples", "programs", "release", "tests"}


@dataclass(frozen=True, order=True)
class Crate:
    name: str
    version: str
    licence: str
    authors: tuple[str, ...]
    repository: str
    folder: Path

    def licence_files(self) -> list[Path]:
        """At any depth, since a crate that compiles a C library carries that library's source and licence."""
        return sorted(path for path in self.folder.rglob("*") if _is_licence(path, self.folder))


def _is_licence(path: Path, crate: Path) -> bool:
    parts = path.relative_to(crate).parts
    is_named_so = any(map(LICENCE_NAME.match, parts[-2:]))
    return is_named_so and path.suffix not in CODE and NOT_BUILT.isdisjoint(parts) and path.is_file()


def linked() -> list[Crate]:
    host = run("rustc", "--print", "host-tuple").strip()
    return sorted(_linked_into("epifeed-python", host) | _linked_into("epifeed-core", "wasm32-unknown-unknown"))


def _linked_into(root: str, target: str) -> set[Crate]:
    # maturin has just fetched the crates of every platform.
    options = ["--offline", "--locked", "--format-version=1", f"--filter-platform={target}"]
    metadata = json.loads(run("cargo", "metadata", "--manifest-path", ROOT / "Cargo.toml", *options))
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    reached: set[str] = set()
    waiting = [key for key, package in packages.items() if package["name"] == root]
    while waiting:
        key = waiting.pop()
        if key not in reached and not any("proc-macro" in part["kind"] for part in packages[key]["targets"]):
            reached.add(key)
            # The other kinds are "build" and "dev", which like macros are not in what is built.
            waiting += [edge["pkg"] for edge in edges[key] if any(use["kind"] is None for use in edge["dep_kinds"])]
    return {_crate(packages[key]) for key in reached - set(metadata["workspace_members"])}


def _crate(package: dict[str, Any]) -> Crate:
    folder = Path(package["manifest_path"]).parent
    licence = package["license"] or ""
    repository = package["repository"] or ""
    return Crate(package["name"], package["version"], licence, tuple(package["authors"]), repository, folder)
