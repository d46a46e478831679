"""A tiny input for every format and parser, and how to read it."""

import io
import json
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pyarrow as pa

import epifeed
from epifeed import _native
from support.processes import command
from support.writers.hdf5s import demo, trajectory, write_aloha, write_h5, write_robomimic, write_spirl
from support.writers.lerobot import FRONT, Camera, picture_column, write_lerobot
from support.writers.lmdbs import npz, video, write_lmdb
from support.writers.rlds import Picture, Tensor, features_of, framed, record, shards_of, write_rlds
from support.writers.videos import numbered_frames, write_video
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3, write_recording

imagecodecs.numcodecs.register_codecs(["imagecodecs_jpeg2k", "imagecodecs_jpegxl"], force=True, verbose=False)

FRAMES = numbered_frames(range(6))[:, ::4, ::4]
ARRAYS = {"action": pattern((6, 2)), "image": FRAMES}
H264 = "-c:v libx264 -pix_fmt yuv420p -g 3 -bf 1 -b_strategy 0 -bsf:v filter_units=remove_types=6"
RECIPE = """
episodes = [0, 1]
fps = 10
split = { validation = 0.5, part = "train", seed = 3 }
block_shuffle = { size = 2, blocks = 2 }
episode_weights = { 1 = 2.0 }
[fields.action]
offsets = { start = -1, stop = 3 }
normalize = "min-max"
width = 4
[fields.past]
from = ["action", "action"]
seconds = [-0.1, 0.0]
drop = { chance = 0.5 }
[fields.image]
offsets = [-1, 0]
resize = [12, 12]
crop = { mode = "random", size = [8, 8] }
mean = [0.5, 0.5, 0.5]
std = 0.25
"""
MIXTURE = """
epoch_samples = 9
clips = { length = 2, stride = 2, count = 2 }
[fields.action]
[fields.image]
resize = [8, 8]
[[datasets]]
path = "a.zarr"
weight = 2
episode_weights = { 0 = 0.5 }
[[datasets]]
path = "a.zarr"
weight = 1
absent = ["image"]
"""


@dataclass
class Target:
    """`files` are damaged one at a time. `save` puts such a file's content in place."""

    path: Path
    files: dict
    read: Callable
    save: Callable = lambda name, content: Path(name).write_bytes(content)
    # A recipe or a state that still parses may be refused by its key, and not by a file.
    names_keys: bool = False
    is_dataset: bool = False


def read(path, recipe=None):
    """A few samples from all over the dataset, however large it now claims to be."""
    data = epifeed.Dataset(path, recipe, threads=1)
    for index in sorted({step * (len(data) - 1) // 3 for step in range(4)}):
        data[index]


def contents(*paths):
    return {str(path): path.read_bytes() for path in paths}


def dataset(path, *patterns, recipes=(None,)):
    """Of a folder, the files that match a pattern are damaged."""
    path = Path(path)
    files = [file for glob in patterns or ["**/*"] for file in path.glob(glob)] if path.is_dir() else [path]
    files = [file for file in files if file.is_file() and file.name not in (".zgroup", "lock.mdb")]
    return Target(path, contents(*files), lambda: [read(path, recipe) for recipe in recipes], is_dataset=True)


def zarr_v2(folder):
    compressors = [None, numcodecs.Blosc("zstd"), numcodecs.Zstd(), numcodecs.GZip(), numcodecs.Zlib(), numcodecs.BZ2()]
    path = write_buffer(folder / "a.zarr", [4, 2], ARRAYS, chunks=3)
    for number, compressor in enumerate(compressors):
        other = write_buffer(folder / f"{number}.zarr", [6], {"x": pattern((6, 40)) // 99}, compressor=compressor)
        (other / "data/x").rename(path / f"data/x{number}")
        shutil.rmtree(other)
    notes = {"version": 1, "fps": 10, "episode_numbers": [3, 5], "texts": {}, "names": {"action": ["x", "y"]}}
    (path / "meta/.zattrs").write_text(json.dumps({"epifeed": notes}))
    return dataset(path)


def zarr_v3(folder):
    arrays = {
        "action": (ARRAYS["action"], {"chunks": (2, 2), "shards": (4, 2)}),
        "image": (FRAMES, {"chunks": (1, 16, 16, 3), "shards": (3, 16, 16, 3)}),
    }
    return dataset(write_buffer_v3(folder / "a.zarr", [4, 2], arrays), "*/*/zarr.json", "*/*/c/**/*")


def picture_chunks(folder, compressor):
    path = write_buffer(folder / "a.zarr", [2], {"image": FRAMES[:2]}, chunks=(1, 16, 16, 3), compressor=compressor)
    return dataset(path, "data/image/*")


def raw_recording(folder):
    write_recording(folder, [2])
    write_video(folder / "videos/0/0.mp4", FRAMES, H264)
    return dataset(folder, "videos/0/*", "*/data/timestamp/*", "*/meta/episode_ends/*")


def lone_video(name, options, frames=FRAMES):
    return lambda folder: dataset(write_video(folder / name, frames, f"{options} -fflags +bitexact"))


def lerobot(folder, version):
    cameras = {FRONT: Camera(frames={0: FRAMES[:4], 1: FRAMES[4:]})}
    write_lerobot(folder, version, {0: 4, 1: 2}, cameras).edit_tables(lambda table: table, store_schema=False)
    return dataset(folder, recipes=[None, {"stats": "stored", "fields": {"action": {"normalize": "min-max"}}}])


def lerobot_cells(folder):
    """Uncompressed, so that damage reaches the pictures and the levels of the lists."""
    columns = {kind: picture_column(FRAMES[:2, :8, :8], kind) for kind in ["PNG", "JPEG", "TIFF"]}
    features = {kind: {"dtype": "image", "shape": [8, 8, 3]} for kind in columns}
    columns |= {"said": pa.array([[{"role": "user", "content": "lift"}], []]), "note": np.array(["a", "b"])}
    written = write_lerobot(folder, "v2.1", {0: 2}, {}, columns, features | {"said": {"dtype": "language"}})
    written.edit_tables(lambda table: table, compression=None, store_schema=False, write_statistics=False)
    return dataset(folder, "data/*/*")


def episodes(path):
    return dataset(path, recipes=[None, {"clips": {"length": 3}}])


def hdf5(write, stored, **options):
    return lambda folder: episodes(write(folder / "a.h5", stored, **options))


def lmdb(folder, deflated):
    """Long keys make a tree of two levels, and one record lies on pages of its own."""
    records = {f"{number}".ljust(500, "x"): video(number, 70 if number == 3 else 1) for number in range(6)}
    return episodes(write_lmdb(folder / "db", records, deflated))


RLDS_FEATURES = {
    "steps/raw": Tensor((2,), "float64", "bytes"),
    "steps/deflated": Tensor((3,), "int16", "zlib"),
    "steps/jpeg": Picture((8, 8, 3), encoding="jpeg"),
    "steps/grey": Picture((-1, -1, 3)),
    "steps/depth": Picture((2, 2, 1), "float32"),
}


def rlds_episode(steps, has_text=True):
    """With a column of each encoding. Without text, the steps are counted from numbers."""
    columns = {
        "action": pattern((steps, 2)),
        "count": pattern((steps, 2), np.int64) - 30000,
        "raw": pattern((steps, 2), np.float64),
        "deflated": pattern((steps, 3), np.int16),
        "jpeg": FRAMES[:steps, :8, :8],
        "grey": FRAMES[:steps, :2, :2, :1],
        "depth": pattern((steps, 2, 2, 1)),
    }
    texts = {"language_instruction": ["lift", "lift", "drop"][:steps]} if has_text else {}
    return {"steps": columns | texts, "episode_metadata/file_path": "a.npy", "success": True}


def rlds(folder):
    return dataset(write_rlds(folder, {"train": list(map(rlds_episode, [3, 0, 2]))}, features=RLDS_FEATURES))


def rlds_records(folder, has_text=True, **wire):
    """Damage to a record is framed afresh, or the checksum would keep it from the parser and the decoders."""
    stored = [rlds_episode(steps, has_text) for steps in [3, 2]]
    features = features_of(stored[0], RLDS_FEATURES)
    path = write_rlds(folder, {"train": stored}, features=features, **wire)
    files = {f"{number}.example": record(one, features, **wire) for number, one in enumerate(stored)}
    shards = dict(zip(files, shards_of(path), strict=True))

    def save(name, content):
        shards[name].write_bytes(framed(content))

    return Target(path, files, lambda: read(path), save, is_dataset=True)


def torch_members(shape=(2, 4), strides=(4, 1)):
    """What `torch.save({"embeddings": tensor})` puts in its zip, spelt out because importing torch takes seconds."""

    def numbers(values):
        return b"(" + b"".join(b"\x8a\x08" + value.to_bytes(8, "little") for value in values) + b"t"

    def text(word):
        return b"X" + len(word).to_bytes(4, "little") + word

    storage = b"(" + text(b"storage") + b"ctorch\nFloatStorage\nq\2" + text(b"0") + text(b"cpu") + b"K\x08tQ"
    arguments = storage + b"K\0" + numbers(shape) + numbers(strides) + b"\x89ccollections\nOrderedDict\n)R"
    pickle = b"\x80\2}q\0" + text(b"embeddings") + b"ctorch._utils\n_rebuild_tensor_v2\nq\1(" + arguments + b"tRs."
    return {"a/data.pkl": pickle, "a/byteorder": b"little", "a/data/0": pattern((2, 4)).tobytes()}


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), bytes(content), compression)
    return file.getvalue()


def embedding(folder):
    """Damage to the pickle is zipped afresh, or the checksum would keep it from the parser."""
    path = folder / "a.pt"
    members = torch_members()
    path.write_bytes(zipped(members))
    data = write_robomimic(folder / "a.h5", [{"actions": pattern((1, 2))}], task=str(path))
    recipe = {"fields": {"task": {"embed": {"empty": path, "length": 3}}}}

    def save(name, content):
        path.write_bytes(zipped(members | {name: content}) if name in members else content)

    return Target(path, contents(path) | {"a/data.pkl": members["a/data.pkl"]}, lambda: read(data, recipe), save)


def instructions(folder):
    write_h5(folder / "a.h5", {"action": pattern((2, 2))})
    path = folder / "expanded_instruction_gpt-4-turbo.json"
    path.write_text(json.dumps({"instruction": "a", "simplified_instruction": ["b"], "expanded_instruction": ["c"]}))
    return Target(path, contents(path), lambda: read(folder, {"fields": {"task": {}}}))


def chunk_buffer(folder):
    chunk = folder / "chunk_0"
    chunk.mkdir()
    (chunk / "json_content_0.json").write_text(json.dumps({"dataset_name": "a", "instruction": "lift"}))
    (chunk / "sample_0.npz").write_bytes(npz({**video(0, 2), "columns": np.asfortranarray(pattern((2, 3)))}, True))
    files = contents(*chunk.iterdir())
    for name in files:
        Path(f"{name}.lock").touch()

    def take():
        (chunk / "dirty_bit").write_bytes(b"\0")
        # The public reader needs torch.
        _native.ChunkBuffer(str(folder), 1, 1, 0).take(0, ["a"])

    return Target(folder, files, take)


def recipes(folder, text):
    """As it was written, and resolved as a checkpoint keeps it."""
    write_buffer(folder / "a.zarr", [4, 2], ARRAYS)
    path = folder / "recipe"
    path.write_text(text)
    files = {"toml": text.encode(), "json": json.dumps(epifeed.Dataset(folder, path, threads=1).recipe).encode()}

    def first_batch():
        next(iter(epifeed.Loader(folder, path, batch_size=3, threads=1)))

    return Target(path, files, first_batch, lambda _, content: path.write_bytes(content), names_keys=True)


def statistics(folder):
    data = write_buffer(folder / "a.zarr", [4, 2], {"action": ARRAYS["action"]})
    path = folder / "stats.json"
    command("stats", data, "--out", path)
    path.write_text(json.dumps(json.loads(path.read_text())))
    fields = {mode: {"from": "action", "normalize": mode} for mode in ["min-max", "mean-std", "quantile"]}
    return Target(path, contents(path), lambda: read(data, {"stats": path, "fields": fields}), names_keys=True)


def loader_state(folder):
    data = write_buffer(folder / "a.zarr", [4, 2], {"action": ARRAYS["action"]})
    path = folder / "state.json"
    loader = epifeed.Loader(data, batch_size=2, threads=1)
    next(iter(loader))
    path.write_text(json.dumps(loader.state_dict()))

    def resume():
        try:
            state = json.loads(path.read_bytes())
        except ValueError:
            state = path.read_text(errors="replace")
        loader = epifeed.Loader(data, batch_size=2, threads=1)
        loader.load_state_dict(state)
        for _ in range(2):
            list(loader)

    return Target(path, contents(path), resume, names_keys=True)


TRAJECTORIES = [trajectory(0, 5, side=4), trajectory(1, 3, side=4)]
DEMOS = [demo(0, 5), demo(1, 3)]
TARGETS = {
    "zarr-v2": zarr_v2,
    "zarr-v3-sharded": zarr_v3,
    "zarr-zip": lambda folder: dataset(write_buffer(folder / "a.zip", [4, 2], ARRAYS)),
    "zarr-jpeg2000": lambda folder: picture_chunks(folder, imagecodecs.numcodecs.Jpeg2k(level=50)),
    "zarr-jpegxl": lambda folder: picture_chunks(folder, imagecodecs.numcodecs.Jpegxl(level=90)),
    "raw-recording": raw_recording,
    "mp4-h264": lone_video("a.mp4", H264),
    "mp4-fragmented": lone_video("a.mp4", f"{H264} -movflags frag_keyframe+empty_moov"),
    "mp4-av1": lone_video("a.mp4", "-c:v libaom-av1 -cpu-used 8 -pix_fmt yuv420p -g 3"),
    "mp4-hevc": lone_video("a.mp4", "-c:v libx265 -pix_fmt yuv420p -g 3 -x265-params log-level=none:pools=none:info=0"),
    "mkv": lone_video("a.mkv", H264),
    "avi": lone_video("a.avi", "-c:v mpeg4 -g 3 -bf 1"),
    "lerobot-v2.1": lambda folder: lerobot(folder, "v2.1"),
    "lerobot-v3.0": lambda folder: lerobot(folder, "v3.0"),
    "lerobot-pictures": lerobot_cells,
    "hdf5-contiguous": hdf5(write_spirl, TRAJECTORIES),
    "hdf5-gzip": hdf5(write_robomimic, DEMOS, task="lift", chunks=2, compression="gzip", shuffle=True),
    "hdf5-lzf": hdf5(write_spirl, TRAJECTORIES, chunks=3, compression="lzf"),
    "hdf5-latest": hdf5(write_robomimic, DEMOS, chunks=2, fletcher32=True, file={"libver": "v114"}),
    "hdf5-jpeg": hdf5(write_aloha, FRAMES[:2], form="padded uint8"),
    "hdf5-variable-length": hdf5(write_aloha, FRAMES[:2], form="variable length"),
    "lmdb": lambda folder: lmdb(folder, deflated=False),
    "lmdb-deflated": lambda folder: lmdb(folder, deflated=True),
    "rlds": rlds,
    "rlds-records": rlds_records,
    "rlds-unpacked": lambda folder: rlds_records(folder, has_text=False, packed=False, value_first=True),
    "embedding": embedding,
    "instructions": instructions,
    "chunk-buffer": chunk_buffer,
    "recipe": lambda folder: recipes(folder, RECIPE),
    "mixture": lambda folder: recipes(folder, MIXTURE),
    "statistics": statistics,
    "loader-state": loader_state,
}
