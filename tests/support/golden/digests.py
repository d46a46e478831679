"""How a pinned digest is worked out, and the settings that must not change it."""

import hashlib
import struct

SEED = 7
EPOCH = 2
SETTINGS = [
    *({"engine": engine, "threads": threads} for engine in ["native", "wasm"] for threads in [1, 2, 5]),
    {"cache_bytes": 0, "threads": 1},
    {"cache_bytes": 0, "threads": 5},
    {"cache_bytes": 1, "threads": 2},
    {"cache_bytes": 30_000, "threads": 5},
    {"cache_bytes": 30_000, "threads": 2, "engine": "wasm"},
]


def digest(batches):
    """The digest that the command prints, worked out apart from it."""
    chain = ""
    for batch in batches:
        for row in range(len(batch["frame_index"])):
            parts = [chain.encode()]
            for name, values in sorted(batch.items()):
                if isinstance(values, list):
                    text = values[row].encode()
                    parts += [name.encode(), b"text", b"", struct.pack("<I", len(text)) + text]
                else:
                    shape = struct.pack(f"<{values.ndim - 1}Q", *values.shape[1:])
                    parts += [name.encode(), values.dtype.name.encode(), shape, values[row].tobytes()]
            chain = hashlib.sha256(b"".join(struct.pack("<Q", len(part)) + part for part in parts)).hexdigest()
    return chain
