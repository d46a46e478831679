"""Samples a zarr replay buffer through the component, without the epifeed package.

    python plain_python.py COMPONENT.wasm BUFFER.zarr RECIPE.json

The last line is the digest that `epifeed sample` prints. It needs wasmtime and zarr.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import zarr
from wasmtime import Engine, Store
from wasmtime.component import Component, Linker, Variant

INTERFACE = "epifeed:core/sampling@0.1.0"


class Source(Protocol):
    """Fields and episodes are positions in the catalog."""

    catalog: dict[str, Any]

    def rows(self, field: int, episode: int, start: int, count: int) -> bytes: ...

    def frame(self, field: int, episode: int, step: int) -> SimpleNamespace: ...


class Core:
    """An instance of the component. A WIT record is any object with its fields as attributes."""

    def __init__(self, path: Path) -> None:
        engine = Engine()
        self.store = Store(engine)
        self.instance = Linker(engine).instantiate(self.store, Component(engine, path.read_bytes()))
        self.interface = self.instance.get_export_index(self.store, INTERFACE)

    def call(self, name: str, *arguments: object) -> Any:
        index = self.instance.get_export_index(self.store, name, self.interface)
        function = None if index is None else self.instance.get_func(self.store, index)
        if function is None:
            raise LookupError(f"the component has no {name} in {INTERFACE}")
        result = function(self.store, *arguments)
        function.post_return(self.store)
        if isinstance(result, Variant):
            raise ValueError(f"{result.tag}: {result.payload}")
        return result


def sample(core: Core, source: Source, recipe: dict[str, Any], seed: int, epoch: int, count: int) -> list[Any]:
    """The first `count` samples of an epoch, as the component's tensors."""
    sampler = core.call("[static]sampler.open", json.dumps(source.catalog), json.dumps(recipe))
    description = json.loads(core.call("[method]sampler.describe", sampler))
    picks = core.call("[method]sampler.order", sampler, seed, epoch, True, 0, min(count, description["samples"]))
    plan = core.call("[method]sampler.plan", sampler, seed, epoch, picks)

    rows = []
    for read in plan.reads:
        wanted = description["inputs"][read.input]
        if wanted["picture"] is None:
            rows.append(source.rows(wanted["field"], read.episode, read.start, read.count))
        else:
            frame = source.frame(wanted["field"], read.episode, read.start)
            rows.append(core.call("[method]sampler.prepare", sampler, read.input, frame))

    batch: list[Any] = core.call("[method]sampler.assemble", sampler, plan.token, rows)
    sampler.drop(core.store)
    return batch


class ReplayBuffer:
    def __init__(self, path: str) -> None:
        root = zarr.open_group(path, mode="r")
        ends = root["meta/episode_ends"][:].tolist()
        self.starts = [0, *ends]
        names, self.arrays = zip(*root["data"].arrays(), strict=True)
        self.catalog: dict[str, Any] = {
            "episodes": [{"number": number, "steps": end - self.starts[number]} for number, end in enumerate(ends)],
            "fields": [
                {
                    "name": name,
                    "dtype": array.dtype.name,
                    "shape": array.shape[1:],
                    "kind": "picture" if array.dtype == "uint8" and array.ndim == 4 else "array",
                }
                for name, array in zip(names, self.arrays, strict=True)
            ],
        }

    def rows(self, field: int, episode: int, start: int, count: int) -> bytes:
        first = self.starts[episode] + start
        values = self.arrays[field][first : first + count]
        return bytes(values.astype(values.dtype.newbyteorder("<")).tobytes())

    def frame(self, field: int, episode: int, step: int) -> SimpleNamespace:
        height, width, channels = self.arrays[field].shape[1:]
        layout = {"height": height, "width": width, "encoding": {"packed": {"dtype": "uint8", "channels": channels}}}
        plane = SimpleNamespace(bytes=self.rows(field, episode, step, 1), stride=width * channels)
        return SimpleNamespace(format=json.dumps(layout), planes=[plane])


def main() -> None:
    component, path, recipe_file = sys.argv[1:]
    core = Core(Path(component))
    batch = sample(core, ReplayBuffer(path), json.loads(Path(recipe_file).read_text()), seed=0, epoch=0, count=8)
    for tensor in batch:
        print(tensor.name, tensor.dtype, tensor.shape)
    print(core.call("digest", "", batch))


if __name__ == "__main__":
    main()
