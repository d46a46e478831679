"""The conda packages of an environment: which owns a file, and where its source and licence texts are."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tools import Refused

FIRST_SOURCE = re.compile(r"^ *source:\n(?:.*\n)*?.*?(\w+://\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    build: str
    licence: str
    files: frozenset[str]
    cached: Path

    def original(self, name: str) -> Path:
        """A file or folder as it was published. Installing writes this machine's paths into some libraries."""
        if not (self.cached / "info").is_dir():
            raise Refused(f"{self.name} is no longer in pixi's cache: run `pixi reinstall --environment wheel`")
        return self.cached / name

    def source(self) -> str:
        # rattler-build writes the first, and conda-build the second.
        for recipe in map(self.original, ["info/recipe/rendered_recipe.yaml", "info/recipe/meta.yaml"]):
            if recipe.is_file() and (found := FIRST_SOURCE.search(recipe.read_text("utf-8"))):
                return found[1]
        raise Refused(f"the recipe of {self.name} {self.version} does not say where its source is")

    def licence_files(self) -> list[Path]:
        declared = sorted(path for path in self.original("info/licenses").rglob("*") if path.is_file())
        # PCRE2's declared file only points to the one among its documents.
        return declared + sorted(self.original("share/doc").glob("*/LICEN[CS]E*"))


class Environment:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix.resolve()
        records = [json.loads(path.read_bytes()) for path in sorted(self.prefix.glob("conda-meta/*.json"))]
        if not records:
            raise Refused(f"{prefix} is not an installed environment: run `pixi install --environment wheel`")
        self.packages = [
            Package(
                record["name"],
                record["version"],
                record["build"],
                record.get("license", ""),
                frozenset(record["files"]),
                Path(record["extracted_package_dir"]),
            )
            for record in records
        ]

    def owner(self, name: str) -> Package:
        for package in self.packages:
            if name in package.files:
                return package
        raise Refused(f"no package installed {self.prefix / name}, so its licence is unknown")

    def named(self, name: str) -> Package:
        for package in self.packages:
            if package.name == name:
                return package
        raise Refused(f"{self.prefix} lacks the package {name}")

    def licence_files(self, package: Package) -> list[Path]:
        """A recipe that makes several packages may put the texts in only one of them."""
        siblings = (other for other in self.packages if other.version == package.version and other.licence_files())
        holders = (other for other in siblings if other.source() == package.source())
        return package.licence_files() or next(holders, package).licence_files()
