"""The files that RDT reads from its working directory."""

import json
import os
from typing import Any

from ... import _native
from ..._errors import DataError, MissingFileError, UsageError

FREQUENCIES = "configs/dataset_control_freq.json"
STATISTICS = "configs/dataset_stat.json"
EMPTY_EMBEDDING = "data/empty_lang_embed.pt"
_BASE = "configs/base.yaml"
_USUAL_CHUNK = 64


def read_json(path: str) -> Any:
    try:
        return json.loads(_native.read_text(os.path.abspath(path)))
    except FileNotFoundError:
        raise MissingFileError(
            f"{os.path.abspath(path)}: no such file; run from the folder that holds configs/"
        ) from None
    except json.JSONDecodeError as error:
        raise DataError(f"{os.path.abspath(path)}: this is not JSON ({error}); mend the file") from None


def entry(table: Any, name: str, path: str) -> Any:
    if name not in table:
        raise UsageError(f"{path} has no entry for {name!r}; add one")
    return table[name]


def action_chunk_size() -> int:
    if not os.path.exists(_BASE):
        return _USUAL_CHUNK
    import yaml

    with open(_BASE, encoding="utf-8-sig") as file:
        try:
            return int(yaml.safe_load(file)["common"]["action_chunk_size"])
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{_BASE}: common.action_chunk_size cannot be read ({error!r}); mend the file") from None
