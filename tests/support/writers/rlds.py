"""RLDS as TensorFlow Datasets lays it out, written by protobuf and google-crc32c.

An episode is a dict. Its "steps" maps names to columns with a row for each step, and any other name to one value.
A `/` in a name nests it. A feature is known by its key in a record, such as "steps/observation/image".
"""

import functools
import io
import itertools
import json
import struct
import zlib
from dataclasses import dataclass

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from PIL import Image

from support.writers.zarrs import pattern

TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
HEADER_BYTES = 12
CHECKSUM_BYTES = 4

# `tf.train.Example` on the wire. Its map is spelt out as a list of entries, so that their order can be chosen.
MESSAGES = """
name: "example.proto"
message_type { name: "Strings" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT PACKING } }
message_type { name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 PACKING } }
message_type {
    name: "Feature"
    field { name: "strings" number: 1 type_name: "Strings" }
    field { name: "floats" number: 2 type_name: "Floats" }
    field { name: "integers" number: 3 type_name: "Integers" }
}
message_type {
    name: "Entry"
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "feature" number: 2 type_name: "Feature" }
}
message_type { name: "Features" field { name: "entries" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


@functools.cache
def message_class(name, packed=True):
    text = MESSAGES.replace("PACKING", "options { packed: true }" if packed else "")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def serialized(lists, packed=True, value_first=False):
    """A record's contents. `lists` maps keys to a kind ("strings", "floats" or "integers") and the values."""
    entry = message_class("Entry", packed)
    entries = []
    for key, (kind, values) in lists.items():
        parts = [entry(key=key).SerializeToString(), entry(feature={kind: {"value": values}}).SerializeToString()]
        entries.append(b"".join(parts[::-1] if value_first else parts))
    return message_class("Example")(features={"entries": entries}).SerializeToString()


def checksum(contents):
    crc = google_crc32c.value(bytes(contents))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(contents):
    """A record as a shard holds it."""
    length = struct.pack("<Q", len(contents))
    return b"".join([length, checksum(length), contents, checksum(contents)])


def records_of(shard):
    """The contents of each record in a shard's bytes."""
    records = []
    start = 0
    while start < len(shard):
        end = start + HEADER_BYTES + struct.unpack_from("<Q", shard, start)[0]
        records.append(shard[start + HEADER_BYTES : end])
        start = end + CHECKSUM_BYTES
    return records


def node(class_name, **details):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", **details}


def shape_node(shape):
    """Protobuf's JSON has 64-bit integers as strings, and omits an empty list."""
    return {"dimensions": [str(side) for side in shape]} if shape else {}


def picture_file(pixels, encoding="png"):
    """Of an array with its channels last. The four bytes of a float32 become a pixel's four channels."""
    pixels = np.ascontiguousarray(pixels)
    pixels = pixels.view(np.uint8) if pixels.dtype == np.float32 else pixels
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, encoding)
    return file.getvalue()


@dataclass(frozen=True)
class Tensor:
    """An unknown side is -1. `encoding` is "none", "bytes" or "zlib"."""

    shape: tuple = ()
    dtype: str = "float32"
    encoding: str = "none"

    def node(self):
        details = {"shape": shape_node(self.shape), "dtype": self.dtype, "encoding": self.encoding}
        return node("tensor_feature.Tensor", tensor=details)

    def lists(self, key, rows):
        if self.dtype == "string":
            return Text().lists(key, np.ravel(rows))
        if self.encoding == "none":
            values = np.asarray(rows, self.dtype).ravel()
            if values.dtype.kind == "f":
                return {key: ("floats", values.tolist())}
            return {key: ("integers", values.astype(np.int64).tolist())}
        strings = [np.asarray(row, self.dtype).tobytes() for row in rows]
        stored = ("strings", [zlib.compress(string) for string in strings] if self.encoding == "zlib" else strings)
        if self.shape.count(-1) < 2:
            return {key: stored}
        return {f"{key}/shape": ("integers", [side for row in rows for side in np.shape(row)]), f"{key}/value": stored}


@dataclass(frozen=True)
class Text:
    def node(self):
        return node("text_feature.Text", text={})

    def lists(self, key, rows):
        return {key: ("strings", [row if isinstance(row, bytes) else row.encode() for row in rows])}


@dataclass(frozen=True)
class Picture:
    """A row is an array, or a file that is passed through. With no `encoding`, none is declared and PNG is used."""

    shape: tuple
    dtype: str = "uint8"
    encoding: str | None = "png"

    def node(self):
        stated = {"encodingFormat": self.encoding} if self.encoding else {}
        return node("image_feature.Image", image={"shape": shape_node(self.shape), "dtype": self.dtype, **stated})

    def lists(self, key, rows):
        files = [row if isinstance(row, bytes) else picture_file(row, self.encoding or "png") for row in rows]
        return {key: ("strings", files)}


@dataclass(frozen=True)
class ClassLabel:
    classes: int

    def node(self):
        return node("class_label_feature.ClassLabel", classLabel={"numClasses": str(self.classes)})

    def lists(self, key, rows):
        return Tensor((), "int64").lists(key, rows)


@dataclass(frozen=True)
class Ragged:
    """A sequence within a step. Each row is a list of the inner feature's rows."""

    inner: Tensor

    def node(self):
        return node("sequence_feature.Sequence", sequence={"feature": self.inner.node(), "length": "-1"})

    def lists(self, key, rows):
        flat = self.inner.lists(f"{key}/ragged_flat_values", [value for row in rows for value in row])
        return {**flat, f"{key}/ragged_row_lengths_0": ("integers", [len(row) for row in rows])}


def inferred(rows):
    """Bytes are taken for picture files, and arrays of uint8 with three sides are stored as PNG."""
    first = rows[0] if len(rows) else None
    if isinstance(first, str) or (first is None and isinstance(rows, list)):
        return Text()
    if isinstance(first, bytes):
        file = Image.open(io.BytesIO(first))
        return Picture((file.height, file.width, len(file.getbands())), encoding=file.format.lower())
    rows = np.asarray(rows)
    if rows.dtype == np.uint8 and rows.ndim == 4:
        return Picture(rows.shape[1:])
    return Tensor(rows.shape[1:], rows.dtype.name)


def columns_of(episode):
    """The rows of each key. A value of the whole episode is one row."""
    columns = {key: [value] for key, value in episode.items() if key != "steps"}
    return columns | {f"steps/{name}": rows for name, rows in episode["steps"].items()}


def features_of(episode, given=None):
    """The feature of each key: the given one, or else one that suits the episode's values."""
    return {key: (given or {}).get(key) or inferred(rows) for key, rows in columns_of(episode).items()}


def record(episode, features, **wire):
    """The contents of an episode's record. `wire` goes to `serialized`."""
    lists = {}
    for key, rows in columns_of(episode).items():
        lists |= features[key].lists(key, rows)
    return serialized(lists, **wire)


def features_json(features):
    def described(name, branch, is_top):
        if not isinstance(branch, dict):
            return branch.node()
        if is_top and name == "steps":
            return node("dataset_feature.Dataset", sequence={"feature": dictionary(branch), "length": "-1"})
        return dictionary(branch)

    def dictionary(branches, is_top=False):
        children = {name: described(name, branch, is_top) for name, branch in branches.items()}
        return node("features_dict.FeaturesDict", featuresDict={"features": children})

    tree = {}
    for key, feature in features.items():
        *parents, name = key.split("/")
        functools.reduce(lambda branch, parent: branch.setdefault(parent, {}), parents, tree)[name] = feature
    return dictionary(tree, is_top=True)


def shard_name(name, split, shard, count, template=TEMPLATE):
    index, total = f"{shard:05}", f"{count:05}"
    numbers = {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
    return template.format(DATASET=name, SPLIT=split, FILEFORMAT="tfrecord", **numbers)


def shard_lengths(episodes, shards):
    if not isinstance(shards, int):
        return list(shards)
    count = min(shards, len(episodes))
    return [len(episodes) // count + (shard < len(episodes) % count) for shard in range(count)]


def write_rlds(root, splits, name="arm", version="1.0.0", shards=2, features=None, template=TEMPLATE, **wire):
    """Writes `root/name/version`, and returns that folder. `splits` maps each split's name to its episodes.

    `shards` is the most files for a split, whose first ones take any odd episodes, or a list of each file's episodes.
    A dict has either for each split. With a list, the episodes may be a generator: only one is held at a time.
    `features` overrides, by key, what is inferred from the first episode. An episode after the first may be the bytes
    that `record` returns, which is the quick way to write many. `wire` goes to `serialized`.
    """
    folder = root / name / version
    folder.mkdir(parents=True, exist_ok=True)
    declared = None
    listed = []
    for split, episodes in splits.items():
        lengths = shard_lengths(episodes, shards[split] if isinstance(shards, dict) else shards)
        unwritten = iter(episodes)
        size = 0
        for shard, length in enumerate(lengths):
            with open(folder / shard_name(name, split, shard, len(lengths), template), "wb") as file:
                for episode in itertools.islice(unwritten, length):
                    declared = declared or features_of(episode, features)
                    contents = episode if isinstance(episode, bytes) else record(episode, declared, **wire)
                    size += len(contents)
                    file.write(framed(contents))
        counts = {"shardLengths": [str(length) for length in lengths], "numBytes": str(size)} if lengths else {}
        listed.append({"name": split, "filepathTemplate": template, **counts})
    info = {"name": name, "version": version, "fileFormat": "tfrecord", "moduleName": "__main__", "splits": listed}
    (folder / "dataset_info.json").write_text(json.dumps(info, indent=2))
    (folder / "features.json").write_text(json.dumps(features_json(declared or features), indent=2))
    return folder


def shards_of(folder, split="train"):
    return sorted(folder.glob(f"*-{split}.tfrecord-*"))


def episode(number, steps, size=(12, 16)):
    """An arm's episode, whose values follow from its number. Its first two actions are the number and the step."""
    action = pattern((steps, 4), salt=number)
    action[:, 0] = number
    action[:, 1] = np.arange(steps)
    columns = {
        "observation/image": pattern((steps, *size, 3), np.uint8, number),
        "observation/state": pattern((steps, 3), salt=number + 500),
        "action": action,
        "is_first": np.arange(steps) == 0,
        "language_instruction": [["open the drawer", "stack the cups", "wipe the table"][number % 3]] * steps,
    }
    return {
        "steps": columns,
        "episode_metadata/file_path": f"day{number % 2}/run{number}.npy",
        "success": number % 2 == 0,
    }


def episodes(lengths, first=0, size=(12, 16)):
    return [episode(number, steps, size) for number, steps in enumerate(lengths, first)]
