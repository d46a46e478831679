"""Databases of npz records as VIMPAC keeps them, written by lmdb and NumPy."""

import io

import lmdb
import numpy as np

from support.writers.zarrs import pattern


def npz(arrays, deflated=False):
    file = io.BytesIO()
    (np.savez_compressed if deflated else np.savez)(file, **arrays)
    return file.getvalue()


def video(number, steps, variant=0, grid=(4, 4)):
    """The first three tokens of a frame are its step, the video's number and the variant. All are below 8192."""
    tokens = (pattern((steps, *grid), np.int64, number + 31 * variant) % 8192).astype(np.int16)
    tokens[:, 0, 0] = np.arange(steps)
    tokens[:, 0, 1] = number
    tokens[:, 0, 2] = variant
    return {"tokens": tokens, "label": np.array(10 * number + variant)}


def videos(lengths, variant=0, grid=(4, 4)):
    return {f"v{number:02}": video(number, steps, variant, grid) for number, steps in enumerate(lengths)}


def write_lmdb(path, records, deflated=False, **options):
    """A record is a dict of arrays, or its bytes. The map is declared as 1 TiB, as VIMPAC's writer declares it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(path), map_size=1 << 40, sync=False, **options) as database, database.begin(write=True) as edit:
        for key, record in records.items():
            edit.put(key.encode(), record if isinstance(record, bytes) else npz(record, deflated))
    return path
