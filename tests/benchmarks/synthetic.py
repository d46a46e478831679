"""Large datasets that are quick to make, since their pictures are tiny or their files are hard links to one."""

import io
import itertools
import json
import os
import sys
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from PIL import Image

FPS = 15
HEIGHT = 180
WIDTH = 320
KEYFRAME_INTERVAL = 10
CAMERAS = ["observation.images.left", "observation.images.right", "observation.images.wrist"]
VECTORS = ["action", "observation.state"]
DIMENSIONS = 8
TASKS = 1000

VIDEOS_A_TABLE = 4
TABLES_A_LISTING = 10
CHUNK_ROWS = 1 << 15
TINY_PICTURE = (4, 4, 3)
PICTURES_A_CHUNK = 1 << 12
JPEG_SIDE = 64
JPEG_FILES = 256
EPISODES_AN_INSTRUCTION = 10


def write_video(path: Path, frames: int) -> None:
    """H.264 of a moving texture. One keyframe interval is encoded, and its packets are repeated."""
    texture = np.random.default_rng(0).integers(64, 192, (HEIGHT // 10, WIDTH // 10, 3), np.uint8)
    texture = texture.repeat(10, axis=0).repeat(10, axis=1)
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, options={"bf": "0", "crf": "30", "sc_threshold": "0"})
        context = stream.codec_context
        context.height = HEIGHT
        context.width = WIDTH
        context.pix_fmt = "yuv420p"
        for shift in range(KEYFRAME_INTERVAL):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, shift, axis=1), "rgb24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(encoded.getvalue())) as source, av.open(str(path), "w", format="mp4") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        payloads = [bytes(packet) for packet in source.demux(video=0) if packet.size]
        for frame, payload in zip(range(frames), itertools.cycle(payloads)):
            packet = av.Packet(payload)
            packet.stream = stream
            packet.time_base = Fraction(1, FPS)
            packet.is_keyframe = frame % len(payloads) == 0
            packet.pts = frame
            packet.dts = frame
            packet.duration = 1
            target.mux(packet)


def write_videos(folder: Path, count: int, frames: int = 300) -> None:
    write_video(folder / "0.mp4", frames)
    for number in range(1, count):
        os.link(folder / "0.mp4", folder / f"{number}.mp4")


def _empty_buffer(folder: Path, steps: int, episode_steps: int = 300) -> Any:
    root = zarr.open_group(str(folder), mode="w")
    root.array("meta/episode_ends", np.append(np.arange(episode_steps, steps, episode_steps), steps))
    return root


def write_pictures(folder: Path, steps: int) -> None:
    """A replay buffer of tiny pictures of noise. No two chunks are alike, so a cache cannot share their entries."""
    shape = (steps, *TINY_PICTURE)
    image = _empty_buffer(folder, steps).zeros(
        "data/image", shape=shape, chunks=(PICTURES_A_CHUNK, *TINY_PICTURE), dtype="u1"
    )
    rng = np.random.default_rng(0)
    for first in range(0, steps, PICTURES_A_CHUNK):
        rows = min(PICTURES_A_CHUNK, steps - first)
        image[first : first + rows] = rng.integers(0, 256, (rows, *TINY_PICTURE), np.uint8)


def write_buffer(folder: Path, steps: int) -> None:
    """A replay buffer in which every action of a row is the row's number modulo `CHUNK_ROWS`."""
    root = _empty_buffer(folder, steps)
    action = root.zeros("data/action", shape=(steps, DIMENSIONS), chunks=(CHUNK_ROWS, DIMENSIONS), dtype="f4")
    action[:CHUNK_ROWS] = np.arange(min(steps, CHUNK_ROWS)).repeat(DIMENSIONS).reshape(-1, DIMENSIONS)
    for chunk in range(1, action.nchunks):
        os.link(folder / "data/action/0.0", folder / f"data/action/{chunk}.0")


def write_lerobot(root: Path, episodes: int, episodes_a_video: int) -> None:
    """LeRobot v3.0 with three cameras and episodes of 100 to 500 steps. `episodes` is a multiple of `episodes_a_video`.

    Each episode is a row group, as when LeRobot records. Every video has the same lengths, so that one file serves all.
    """
    rng = np.random.default_rng(0)
    in_video = rng.integers(100, 501, episodes_a_video)
    lengths = np.tile(in_video, episodes // episodes_a_video)
    numbers = np.arange(episodes)
    ends = lengths.cumsum()
    video_ends = np.resize(in_video.cumsum(), episodes)
    videos = numbers // episodes_a_video
    episodes_a_table = episodes_a_video * VIDEOS_A_TABLE
    tasks = [f"Put object {number} in its place" for number in range(TASKS)]

    listing = {
        "episode_index": numbers,
        "tasks": [[tasks[number % TASKS]] for number in range(episodes)],
        "length": lengths,
        "dataset_from_index": ends - lengths,
        "dataset_to_index": ends,
        **_slots("data", numbers // episodes_a_table),
        **_slots("meta/episodes", numbers // (episodes_a_table * TABLES_A_LISTING)),
    }
    for camera in CAMERAS:
        listing |= _slots(f"videos/{camera}", videos)
        listing[f"videos/{camera}/from_timestamp"] = (video_ends - lengths) / FPS
        listing[f"videos/{camera}/to_timestamp"] = video_ends / FPS
    for name, statistic in itertools.product(VECTORS, ["min", "max", "mean", "std", "q01", "q99"]):
        listing[f"stats/{name}/{statistic}"] = _vectors(rng, episodes)
    whole = pa.table(listing)
    size = episodes_a_table * TABLES_A_LISTING
    for file, first in enumerate(range(0, episodes, size)):
        pq.write_table(whole.slice(first, size), _numbered(root / "meta/episodes", file, "parquet"))
    pq.write_table(pa.table({"task_index": range(TASKS), "task": tasks}), root / "meta/tasks.parquet")
    (root / "meta/info.json").write_text(json.dumps(_info(episodes, int(ends[-1]))))

    for file, first in enumerate(range(0, episodes, episodes_a_table)):
        part = slice(first, first + episodes_a_table)
        _write_table(_numbered(root / "data", file, "parquet"), numbers[part], lengths[part], ends[part], rng)
    paths = [_numbered(root / "videos" / camera, file, "mp4") for camera in CAMERAS for file in range(videos[-1] + 1)]
    write_video(paths[0], int(in_video.sum()))
    for path in paths[1:]:
        os.link(paths[0], path)


def _slots(prefix: str, files: Any) -> dict[str, Any]:
    return {f"{prefix}/chunk_index": files // 1000, f"{prefix}/file_index": files % 1000}


def _numbered(folder: Path, file: int, extension: str) -> Path:
    path = folder / f"chunk-{file // 1000:03}" / f"file-{file % 1000:03}.{extension}"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _vectors(rng: np.random.Generator, rows: int) -> Any:
    return pa.FixedSizeListArray.from_arrays(rng.random(rows * DIMENSIONS, np.float32), DIMENSIONS)


def _write_table(path: Path, numbers: Any, lengths: Any, ends: Any, rng: np.random.Generator) -> None:
    starts = ends - lengths
    rows = np.arange(starts[0], ends[-1])
    steps = rows - starts.repeat(lengths)
    episodes = numbers.repeat(lengths)
    columns = {name: _vectors(rng, len(rows)) for name in VECTORS} | {"timestamp": (steps / FPS).astype(np.float32)}
    table = pa.table(
        columns | {"frame_index": steps, "episode_index": episodes, "index": rows, "task_index": episodes % TASKS}
    )
    with pq.ParquetWriter(path, table.schema) as writer:
        for start, length in zip(starts - starts[0], lengths, strict=True):
            writer.write_table(table.slice(start, length))


def _info(episodes: int, steps: int) -> dict[str, Any]:
    features: dict[str, Any] = {name: {"dtype": "float32", "shape": [DIMENSIONS], "names": None} for name in VECTORS}
    for name in ["timestamp", "frame_index", "episode_index", "index", "task_index"]:
        features[name] = {"dtype": "float32" if name == "timestamp" else "int64", "shape": [1], "names": None}
    for camera in CAMERAS:
        features[camera] = {"dtype": "video", "shape": [HEIGHT, WIDTH, 3], "names": ["height", "width", "channels"]}
    return {
        "codebase_version": "v3.0",
        "fps": FPS,
        "total_episodes": episodes,
        "total_frames": steps,
        "total_tasks": TASKS,
        "chunks_size": 1000,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": features,
    }


def write_rlds(root: Path, episodes: int, shards: int) -> None:
    """RLDS in `root/arm`, with columns like those of Open X-Embodiment's sets and episodes of 20 to 60 steps."""
    # A script's path has only its own folder. The other datasets need nothing from the tests.
    sys.path.append(str(Path(__file__).parents[1]))
    from support.writers import rlds

    rng = np.random.default_rng(0)
    jpegs = [_jpeg(rng) for _ in range(JPEG_FILES)]
    instructions = -(-episodes // EPISODES_AN_INSTRUCTION)
    unwritten = (_rlds_episode(number, rng.integers(instructions), jpegs, rng) for number in range(episodes))
    lengths = [len(part) for part in np.array_split(np.arange(episodes), shards)]
    rlds.write_rlds(root, {"train": unwritten}, name="arm", shards=lengths)


def _jpeg(rng: np.random.Generator) -> bytes:
    blotches = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
    file = io.BytesIO()
    blotches.resize((JPEG_SIDE, JPEG_SIDE)).save(file, "JPEG", quality=85)
    return file.getvalue()


def _rlds_episode(number: int, instruction: int, jpegs: list[bytes], rng: np.random.Generator) -> dict[str, Any]:
    steps = int(rng.integers(20, 61))
    is_last = np.arange(steps) == steps - 1
    success = number % 4 != 0
    columns = {
        "observation/image": [jpegs[file] for file in rng.integers(len(jpegs), size=steps)],
        "observation/state": rng.random((steps, DIMENSIONS), np.float32),
        "observation/joint_position": rng.random((steps, 7), np.float32),
        "observation/gripper_closed": rng.random((steps, 1), np.float32),
        "action": rng.random((steps, 7), np.float32),
        "language_instruction": [f"pick object {instruction} from the top drawer and place it on the counter"] * steps,
        "reward": (is_last & success).astype(np.float32),
        "discount": np.ones(steps, np.float32),
        "is_first": np.arange(steps) == 0,
        "is_last": is_last,
        "is_terminal": is_last & success,
    }
    return {
        "steps": columns,
        "episode_metadata/episode_id": number,
        "episode_metadata/file_path": f"recordings/day{number // 500}/episode{number}.npy",
        "episode_metadata/success": success,
    }
