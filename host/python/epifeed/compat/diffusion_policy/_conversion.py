"""From a raw recording to a replay buffer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ... import _native
from ..._arguments import PathLike, absolute, to_json, whole
from ..._errors import UsageError
from . import _stores
from ._arrays import Archive, Group
from ._buffer import ReplayBuffer


def real_data_to_replay_buffer(
    dataset_path: PathLike,
    out_store: Any = None,
    out_resolutions: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    lowdim_keys: Iterable[str] | None = None,
    image_keys: Iterable[str] | None = None,
    lowdim_compressor: Any = None,
    image_compressor: Any = None,
    n_decoding_threads: int = 0,
    n_encoding_threads: int = 0,
    max_inflight_tasks: int = 0,
    verify_read: bool = True,
) -> ReplayBuffer:
    """Converts a raw recording, and returns a buffer of what was written.

    Args:
        dataset_path: The folder with `replay_buffer.zarr` and `videos`.
        out_store: None for memory, a path, or a zarr 2 store. A buffer that is there is replaced.
        out_resolutions: (width, height) for all cameras, or a dict of them by `camera_<number>`.
        lowdim_keys: The arrays to copy. None is all.
        image_keys: The cameras to convert, by the number after the last `_`. None is all.
        lowdim_compressor: A numcodecs codec. None is no compression.
        image_compressor: A numcodecs or imagecodecs codec. None is JPEG 2000 at 50 dB.
        n_decoding_threads: 0 or less is one a core.
        n_encoding_threads: Likewise.
        max_inflight_tasks: The most pictures that wait to be compressed. 0 or less is five an encoding thread.
        verify_read: Decode each chunk again as a check.
    """
    sizes = out_resolutions if isinstance(out_resolutions, Mapping) else {}
    settings = {
        "keys": None if lowdim_keys is None else list(lowdim_keys),
        "cameras": None if image_keys is None else [_camera(key) for key in image_keys],
        "size": None if out_resolutions is None or isinstance(out_resolutions, Mapping) else _size(out_resolutions),
        "sizes": {name: _size(pair) for name, pair in sizes.items() if str(name).startswith("camera_")},
        "compressor": _stores.compressor_name(lowdim_compressor),
        "image_compressor": None if image_compressor is None else _stores.compressor_name(image_compressor),
        "encode_threads": _count("n_encoding_threads", n_encoding_threads),
        "max_inflight": _count("max_inflight_tasks", max_inflight_tasks),
        "verify": bool(verify_read),
        "as_original": True,
    }
    store = {} if out_store is None else out_store
    threads = _count("n_decoding_threads", n_decoding_threads)
    _native.convert(absolute(dataset_path), _stores.destination(store), to_json("the arguments", settings), threads)
    return ReplayBuffer(Group(Archive(store)))


def _count(name: str, count: int) -> int | None:
    return whole(name, count, bits=32) if count > 0 else None


def _camera(key: str) -> str:
    number = str(key).rsplit("_", 1)[-1]
    if not number.isdecimal():
        raise UsageError(f"image_keys: {key!r} does not end in a camera's number; write it as 'camera_0'")
    return f"camera_{int(number)}"


def _size(pair: Any) -> list[int]:
    """Height and width."""
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise UsageError(f"out_resolutions: give (width, height), not {pair!r}")
    return [whole("a resolution", side, least=1, bits=32) for side in (pair[1], pair[0])]
