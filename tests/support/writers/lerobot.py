"""LeRobot datasets of v2.0, v2.1 and v3.0, written with pyarrow and PyAV, and ways of spoiling them afterwards."""

import contextlib
import functools
import io
import json
import os
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support.writers.videos import SIDE, numbered_frames
from support.writers.zarrs import pattern

VERSIONS = ["v2.0", "v2.1", "v3.0"]
FPS = 10
STATE = "observation.state"
FRONT = "observation.images.front"
WRIST = "observation.images.wrist"
JOINTS = ["shoulder", "elbow", "wrist", "gripper"]
TASKS = ["Pick up the cube", "Open the drawer", "把杯子放下"]
LENGTHS = {0: 9, 1: 6, 2: 12, 3: 7}

# The encoder, its pixel format and its options.
CODECS = {
    "av1": ("libsvtav1", "yuv420p", {"g": "2", "crf": "20", "preset": "12", "svtav1-params": "lp=1"}),
    "h264": ("libx264", "yuv420p", {"g": "5", "crf": "16", "bf": "2", "b_strategy": "0", "sc_threshold": "0"}),
    "hevc": ("libx265", "yuv420p", {"g": "4", "crf": "16", "x265-params": "log-level=none:pools=none"}),
    "depth": ("libx265", "gray12le", {"g": "2", "x265-params": "lossless=1:log-level=none:pools=none"}),
}
TEMPLATES = {
    "v2": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    },
    "v3": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
}


@dataclass
class Camera:
    """A video feature. Step k of episode e shows `base` + 100 e + k, unless `frames` gives each episode's own."""

    codec: str = "h264"
    base: int = 0
    episodes_per_file: int = 3
    frames: dict = field(default_factory=dict)
    info: dict = field(default_factory=dict)


@dataclass
class Written:
    """A dataset on disk, and the NumPy columns that went into it."""

    root: Path
    version: str
    lengths: dict
    columns: dict
    tables: dict = field(default_factory=dict)
    videos: dict = field(default_factory=dict)

    def __fspath__(self):
        return str(self.root)

    __str__ = __fspath__

    def rows(self, *episodes):
        return np.isin(self.columns["episode_index"], episodes)

    @property
    def numbers(self):
        """What each row's frame shows."""
        return 100 * self.columns["episode_index"] + self.columns["frame_index"]

    def window(self, offsets):
        """For each row, the rows at these offsets, held within its episode, and which of them are padding."""
        steps = self.columns["frame_index"][:, None]
        last = np.array([self.lengths[episode] - 1 for episode in self.columns["episode_index"]])[:, None]
        held = np.clip(steps + offsets, 0, last)
        return np.arange(len(steps))[:, None] - steps + held, held != steps + offsets

    @contextlib.contextmanager
    def editing(self, name="info.json"):
        """Yields a file under `meta` as plain values, a list of rows unless it is JSON, and then saves them."""
        path = self.root / "meta" / name
        if path.suffix == ".json":
            content = json.loads(path.read_text())
        elif path.suffix == ".jsonl":
            content = [json.loads(line) for line in path.read_text().splitlines()]
        else:
            content = pq.read_table(path).to_pylist()
        yield content
        save(path, content)

    def editing_episodes(self):
        return self.editing("episodes/chunk-000/file-000.parquet" if self.version == "v3.0" else "episodes.jsonl")

    def editing_tasks(self):
        return self.editing("tasks.parquet" if self.version == "v3.0" else "tasks.jsonl")

    def edit_tables(self, change, *episodes, **options):
        """Rewrites the files that hold these episodes, or all. `change` maps a pyarrow table to another."""
        for path in {self.tables[episode] for episode in episodes or self.tables}:
            pq.write_table(change(pq.read_table(path)), path, **options)

    def edit_column(self, name, change, *episodes):
        """`change` maps the column's values in one file to new ones."""

        def replace(table):
            values = change(np.array(table[name].to_pylist(), self.columns[name].dtype))
            return table.set_column(table.schema.get_field_index(name), name, to_arrow(values))

        self.edit_tables(replace, *episodes)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(line) + "\n" for line in content))
    else:
        pq.write_table(pa.Table.from_pylist(content), path)


def to_arrow(values):
    if not isinstance(values, np.ndarray):
        return values
    array = pa.array(values.ravel())
    for side in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, side)
    return array


def picture_column(pictures, kind="PNG", **options):
    """Whole picture files, in the struct that Hugging Face's `Image` feature stores."""

    def cell(picture):
        file = io.BytesIO()
        Image.fromarray(picture).save(file, kind, **options)
        return {"bytes": file.getvalue(), "path": None}

    return pa.array(map(cell, pictures), pa.struct({"bytes": pa.binary(), "path": pa.string()}))


def encode(frames, codec):
    return _encode(frames.tobytes(), frames.dtype.str, frames.shape, codec)


@functools.cache
def _encode(raw, dtype, shape, codec):
    os.environ.setdefault("SVT_LOG", "1")
    encoder, pixel_format, options = CODECS[codec]
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(encoder, FPS, options=dict(options))
        context = stream.codec_context
        (context.height, context.width) = shape[1:3]
        context.pix_fmt = pixel_format
        context.thread_count = 1
        for picture in np.frombuffer(raw, dtype).reshape(shape):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24" if picture.ndim == 3 else pixel_format)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def write_clips(path, clips, codec="h264", delay=0):
    """Encodes each array of frames alone and joins the packets, as LeRobot does. The first is `delay` frames late."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as joined:
        stream = None
        start = Fraction(delay, FPS)
        for frames in clips:
            with av.open(io.BytesIO(encode(frames, codec))) as clip:
                stream = stream or joined.add_stream_from_template(clip.streams.video[0], opaque=True)
                for packet in clip.demux(video=0):
                    if packet.size:
                        shift = int(start / packet.time_base)
                        packet.pts = packet.pts + shift
                        packet.dts = packet.dts + shift
                        packet.stream = stream
                        joined.mux(packet)
            start += Fraction(len(frames), FPS)


def statistics(columns, rows=slice(None)):
    entries = {}
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
            part = values[rows].astype(np.float64).reshape(-1, *(values.shape[1:] or [1]))
            entries[name] = {key: getattr(part, key)(0).tolist() for key in ["min", "max", "mean", "std"]}
            entries[name]["count"] = [len(part)]
    return entries


def write_lerobot(root, version="v3.0", lengths=LENGTHS, cameras=None, columns=None, features=None, **settings):
    """`columns` are added to the usual ones or replace them; one that is a pyarrow array needs its `features`.

    `settings` go into info.json. In v3 a table holds two episodes, and its row groups ignore their bounds.
    """
    cameras = {FRONT: Camera()} if cameras is None else cameras
    total = sum(lengths.values())
    steps = np.concatenate([np.arange(length) for length in lengths.values()])
    episodes = np.repeat(list(lengths), list(lengths.values()))
    columns = {
        "action": pattern((total, 4)),
        STATE: pattern((total, 4), salt=1),
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": episodes,
        "index": np.arange(total),
        "task_index": episodes % len(TASKS),
        **(columns or {}),
    }
    info = {
        "codebase_version": version,
        "fps": FPS,
        "total_episodes": len(lengths),
        "total_frames": total,
        "chunks_size": 1000,
        "features": {**_features(columns, cameras), **(features or {})},
        **TEMPLATES[version[:2]],
        **settings,
    }
    save(root / "meta/info.json", info)

    written = Written(root, version, lengths, columns)
    listing = {}
    for episode, length in lengths.items():
        tasks = [TASKS[index] for index in np.unique(columns["task_index"][written.rows(episode)])]
        listing[episode] = {"episode_index": episode, "tasks": tasks, "length": length}
    _write_tables(written, info, listing)
    for key, camera in cameras.items():
        _write_videos(written, info, listing, key, camera)
    _write_metadata(written, list(listing.values()))
    return written


def _features(columns, cameras):
    features = {}
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            dtype = "string" if values.dtype.kind == "U" else values.dtype.name
            names = JOINTS if name in ("action", STATE) and values.shape[1:] == (len(JOINTS),) else None
            features[name] = {"dtype": dtype, "shape": values.shape[1:] or [1], "names": names}
    for key, camera in cameras.items():
        depth = camera.codec == "depth"
        info = {"video.codec": "hevc" if depth else camera.codec, "video.is_depth_map": depth, **camera.info}
        shape = [SIDE, SIDE, 1 if depth else 3]
        names = ["height", "width", "channels"]
        features[key] = {"dtype": "video", "shape": shape, "names": names, "info": info}
    return features


def _files(written, info, template, episodes_per_file, **names):
    """Yields each file's path, its episodes, and its chunk and file numbers."""
    episodes = list(written.lengths)
    size = episodes_per_file if written.version == "v3.0" else 1
    for number, start in enumerate(range(0, len(episodes), size)):
        slot = dict(zip(["chunk_index", "file_index"], divmod(number, info["chunks_size"]), strict=True))
        first = {"episode_index": episodes[start], "episode_chunk": episodes[start] // info["chunks_size"]}
        path = written.root / info[template].format(**slot, **first, **names)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path, episodes[start : start + size], slot if written.version == "v3.0" else {}


def _write_tables(written, info, listing):
    whole = pa.table({name: to_arrow(values) for name, values in written.columns.items()})
    for path, episodes, slot in _files(written, info, "data_path", 2):
        part = whole.filter(written.rows(*episodes))
        pq.write_table(part, path, row_group_size=max(len(part) // 3, 4) if slot else None)
        for episode in episodes:
            written.tables[episode] = path
            if slot:
                index = written.columns["index"][written.rows(episode)].tolist()
                listing[episode] |= {f"data/{name}": number for name, number in slot.items()}
                listing[episode] |= {"dataset_from_index": index[0], "dataset_to_index": index[-1] + 1}


def _write_videos(written, info, listing, key, camera):
    for path, episodes, slot in _files(written, info, "video_path", camera.episodes_per_file, video_key=key):
        clips = []
        start = 0.0
        for episode in episodes:
            numbered = numbered_frames(camera.base + written.numbers[written.rows(episode)])
            clips.append(camera.frames.get(episode, numbered))
            written.videos[key, episode] = path
            end = start + len(clips[-1]) / FPS
            if slot:
                entry = {**slot, "from_timestamp": start, "to_timestamp": end}
                listing[episode] |= {f"videos/{key}/{name}": value for name, value in entry.items()}
            start = end
        write_clips(path, clips, camera.codec)


def _write_metadata(written, listing):
    meta = written.root / "meta"
    tasks = [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]
    shared = written.version == "v3.0"
    save(meta / ("episodes/chunk-000/file-000.parquet" if shared else "episodes.jsonl"), listing)
    save(meta / ("tasks.parquet" if shared else "tasks.jsonl"), tasks)
    if written.version == "v2.1":
        lines = [{"episode_index": e, "stats": statistics(written.columns, written.rows(e))} for e in written.lengths]
        save(meta / "episodes_stats.jsonl", lines)
    else:
        save(meta / "stats.json", statistics(written.columns))
