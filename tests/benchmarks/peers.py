"""The peers, as map-style datasets. Their libraries are imported on demand, since few environments have them all."""

import contextlib
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from work import RAW_RECORDING, Peer, Work

# Each holds a file and some pictures, so a worker cannot keep one for every video of a large dataset.
OPEN_DECODERS = 128


def import_libraries(peer: Peer) -> Callable[[Work], Any]:
    """Returns what opens the dataset, so that the imports can stay out of the timing."""
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms.v2 import Resize

    if not peer.is_lerobot:
        with contextlib.suppress(ImportError):  # Only a raw recording needs it.
            import zarr  # noqa: F401

        decoder = functools.partial(VideoDecoder, seek_mode=peer.seek)
        return lambda work: SeekingSteps(
            work, decoder, work.resize and Resize(work.resize, antialias=True), peer.reader == "resize-inside"
        )

    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    if peer.reader == "lance":
        import lancedb  # noqa: F401

    def open_lerobot(work: Work) -> Any:
        windows = [name for name, keys in work.fields.items() if "offsets" in keys]
        return LeRobotDataset(
            "local/benchmark",
            root=peer.path,
            delta_timestamps={name: [step / work.fps for step in work.offsets(name)] for name in windows} or None,
            image_transforms=work.resize and Resize(work.resize, antialias=True),
            video_backend="torchcodec",
            return_uint8=True,
        )

    return open_lerobot


class SeekingSteps:
    """Steps of videos or of a raw recording. Each video is asked once a batch, for its frames in ascending order."""

    def __init__(self, work: Work, decoder_class: Any, resize: Any, resize_inside: bool) -> None:
        self.work = work
        self.starts = [0, *itertools.accumulate(episode.steps for episode in work.episodes)]
        self.resize_after = None if resize_inside else resize
        inside = [resize] if resize and resize_inside else None
        self.decoder = functools.lru_cache(OPEN_DECODERS)(
            lambda path: decoder_class(path, num_ffmpeg_threads=torch.get_num_threads(), transforms=inside)
        )
        self.columns: dict[str, Any] = {}
        self.period: float | None = None
        if work.format == RAW_RECORDING:
            import zarr

            data = zarr.open(f"{work.path}/replay_buffer.zarr", mode="r")["data"]
            self.columns = {name: data[name][:] for name in work.fields if name not in work.cameras}
            self.period = float(data["timestamp"][1] - data["timestamp"][0])

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitems__(self, rows: list[int]) -> list[dict[str, Any]]:
        samples: list[dict[str, Any]] = []
        requests: dict[tuple[int, str], list[dict[str, Any]]] = defaultdict(list)
        for row, position in zip(rows, np.searchsorted(self.starts, rows, side="right") - 1, strict=True):
            episode = self.work.episodes[position]
            start = self.starts[position]
            sample: dict[str, Any] = {"episode_index": episode.number, "frame_index": row - start}
            for name, keys in self.work.fields.items():
                wanted = row - start + np.array(self.work.offsets(name))
                steps = wanted.clip(0, episode.steps - 1)
                if "offsets" in keys:
                    sample[f"{name}_is_pad"] = steps != wanted
                if name in self.columns:
                    sample[name] = self.columns[name][start + steps]
                else:
                    sample[name] = steps
                    requests[position, name].append(sample)
            samples.append(sample)
        for (position, camera), askers in requests.items():
            steps = np.unique([sample[camera] for sample in askers])
            pictures = self._pictures(self.work.episodes[position].videos[camera], steps.tolist())
            for sample in askers:
                sample[camera] = pictures[np.searchsorted(steps, sample[camera])]
        return samples

    def _pictures(self, video: str, steps: list[int]) -> Any:
        decoder = self.decoder(video)
        frames = steps
        if self.period is not None:
            # A recording's step shows the first frame that is not older than the step.
            frames_a_step = self.period * decoder.metadata.average_fps
            last = len(decoder) - 1
            frames = [min(math.ceil((step - 1e-5) * frames_a_step), last) for step in steps]
        pictures = decoder.get_frames_at(frames).data
        return self.resize_after(pictures) if self.resize_after else pictures
