"""Where a `repo_id` lies: in a folder, or on the Hub at one commit."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from ..._arguments import PathLike, absolute, anchored
from ..._errors import MissingFileError, UsageError, warn

# The tags that LeRobot gives a dataset's formats, the newest first.
VERSIONS = ("v3.0", "v2.1", "v2.0")


@dataclass(frozen=True)
class Location:
    """`path` is a folder or a URL. `revision` is the branch, tag or commit that it was found under, if on the Hub."""

    path: str
    revision: str | None = None

    @property
    def is_local(self) -> bool:
        return not _is_url(self.path)


def locate(
    repo_id: str,
    root: PathLike | None = None,
    revision: str | None = None,
    force_cache_sync: bool = False,
    subfolder: str | None = None,
    token: str | bool | None = None,
    trusts_old_downloads: bool = False,
    usual_tags: Sequence[str] = VERSIONS,
) -> Location:
    """The folder that LeRobot would read, or else what it would download.

    LeRobot once downloaded into the plain folder, whatever the revision, and now passes over what it left there.
    Its older versions read that, as `trusts_old_downloads` does. Without a `revision`, `usual_tags` are tried in turn.
    """
    if not isinstance(repo_id, str):
        raise UsageError(f"repo_id must be one name, not {repo_id!r}; to mix datasets, use a recipe with `datasets`")
    below = _below(subfolder)
    folder = absolute(root or os.path.join(_home(), repo_id)).rstrip("/")
    if _is_url(folder):
        if revision:
            raise UsageError(
                "`revision` does not apply to a `root` that is a URL; write it there, as OWNER/NAME@REVISION"
            )
        return Location(anchored(folder + below))

    is_there = os.path.isfile(f"{folder}{below}/meta/info.json")
    is_old_download = not root and os.path.exists(f"{folder}/.cache/huggingface/download")
    if is_there and not force_cache_sync and (trusts_old_downloads or not is_old_download):
        return Location(folder + below)

    _require_usual_token(token)
    try:
        location = _on_the_hub(repo_id, revision, usual_tags, below)
    except (OSError, UsageError) as error:
        if is_there:
            raise
        raise type(error)(f"{folder}{below} has no meta/info.json, so the Hub was tried: {error}") from None
    if root and not is_there:
        warn(f"{folder}{below} has no meta/info.json, so {location.path} is read; nothing is downloaded to `root`")
    return location


def _is_url(path: str) -> bool:
    return not path.startswith("/")


def _home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = os.environ.get("HF_HOME") or os.path.join(caches, "huggingface")
    return os.environ.get("HF_LEROBOT_HOME") or os.path.join(hugging_face, "lerobot")


def _below(subfolder: str | None) -> str:
    if subfolder is None:
        return ""
    if "\\" in subfolder or any(part in ("", ".", "..") for part in subfolder.split("/")):
        raise UsageError(f"subfolder must be a path within the dataset, such as 'a/b', not {subfolder!r}")
    return f"/{subfolder}"


def _require_usual_token(token: str | bool | None) -> None:
    """A token that is an argument would have to travel in pickles."""
    if token not in (None, True, os.environ.get("HF_TOKEN")):
        raise UsageError("`token` cannot choose the Hub's token; leave it out, and set HF_TOKEN or run `hf auth login`")


def _on_the_hub(repo_id: str, revision: str | None, usual_tags: Sequence[str], below: str) -> Location:
    def at(name: str | None) -> Location:
        """None is the default branch."""
        written = "" if name is None else f"@{quote(name, safe='')}"
        return Location(anchored(f"hf://datasets/{repo_id}{written}{below}"), name or "main")

    failures = []
    for candidate in _candidates(revision) if revision else [*usual_tags, None]:
        try:
            return at(candidate)
        except MissingFileError as error:
            failures.append(error)
    raise failures[0 if revision else -1]


def _candidates(revision: str) -> list[str | None]:
    """A version stands for itself or an earlier one of its major number."""
    version = re.fullmatch(r"v?(\d+)\.(\d+)", revision)
    if version is None:
        return [revision]
    tag = f"v{version[1]}.{version[2]}"
    return [tag, *(other for other in VERSIONS if other.startswith(f"v{version[1]}.") and other < tag)]
