"""Damaged HDF5 and LMDB files give a result, or an error that names them. They never crash or hang the process.

For a longer search, run this file: `python tests/test_damage.py FOLDER KIND FIRST_SEED COUNT`.
"""

import faulthandler
import random
import re
import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import epifeed
from support import run_python
from writers.hdf5s import demo, trajectory, write_aloha, write_robomimic, write_spirl
from writers.lmdbs import video, write_lmdb
from writers.videos import numbered_frames

CASES_A_KIND = 250
MEMORY_BYTES = 3 << 30
SECONDS_A_CASE = 20
TRAJECTORIES, DEMOS = [trajectory(0, 5, side=4), trajectory(1, 3, side=4)], [demo(0, 5), demo(1, 3)]
RECORDS = {f"{number}".ljust(300, "x"): video(number, 1 + number % 7 // 6 * 70) for number in range(14)}
WRITERS = {
    "contiguous": lambda folder: write_spirl(folder / "a.h5", TRAJECTORIES),
    "gzip": lambda folder: write_robomimic(folder / "a.h5", DEMOS, "lift", chunks=2, compression="gzip", shuffle=True),
    "lzf": lambda folder: write_spirl(folder / "a.h5", TRAJECTORIES, chunks=3, compression="lzf", fletcher32=True),
    "latest": lambda folder: write_robomimic(folder / "a.h5", DEMOS, chunks=2, file={"libver": "latest"}),
    "jpeg": lambda folder: write_aloha(folder / "a.h5", numbered_frames([1, 2])[:, :16, :16], "variable length"),
    "lmdb": lambda folder: write_lmdb(folder / "db", RECORDS) / "data.mdb",
    "deflated lmdb": lambda folder: write_lmdb(folder / "db", RECORDS, deflated=True) / "data.mdb",
}
# What the structures of HDF5, zip and npy begin with. The last is the first message of an old HDF5 dataset.
SIGNATURES = re.compile(b"\x89HDF|TREE|HEAP|SNOD|GCOL|OHDR|OCHK|FAHD|FADB|PK[\1\3\5]|\x93NUMPY|\1\0.\0\1\0\0\0")


def structures(content, is_lmdb):
    """Where headers and indexes begin."""
    pages = range(0, len(content), resource.getpagesize()) if is_lmdb else []
    return [*(match.start() for match in SIGNATURES.finditer(content)), *pages, *pages, *pages]


def damage(content, starts, seed):
    draws, content = random.Random(seed), bytearray(content)
    if seed % 8 == 0:
        return content[: draws.randrange(len(content))]
    for _ in range(draws.choice([1, 1, 2, 6])):
        at = draws.choice(starts) + draws.randrange(160) if seed % 2 else draws.randrange(len(content))
        at = min(at, len(content) - 1)
        content[at] = draws.choice([content[at] ^ 1 << draws.randrange(8), draws.randrange(256), 0, 255])
    return content


def read(path):
    """A few samples from all over the dataset, however large it now claims to be."""
    for recipe in [None, {"clips": {"length": 3}}]:
        data = epifeed.Dataset(path, recipe, threads=2)
        for index in np.linspace(0, len(data) - 1, min(len(data), 14)).astype(int):
            data[index]


def search(folder, kind, first_seed, count):
    """Prints each seed with its outcome. It limits the memory of the process that it runs in."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore", epifeed.DataWarning)
    path = WRITERS[kind](Path(folder))
    read(path)
    content = path.read_bytes()
    starts = structures(content, "lmdb" in kind)
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        print(seed, end=" ", flush=True)
        faulthandler.dump_traceback_later(SECONDS_A_CASE, exit=True)
        path.write_bytes(damage(content, starts, seed))
        try:
            read(path)
            print("read")
        except epifeed.Error as error:
            print("refused" if str(path) in str(error) and "internal failure" not in str(error) else repr(error))


@pytest.mark.parametrize("kind", WRITERS)
def test_damage_gives_a_result_or_an_error_that_names_the_file(tmp_path, kind):
    printed = run_python("import sys, test_damage; test_damage.search(*sys.argv[1:])", tmp_path, kind, 0, CASES_A_KIND)
    outcomes = dict(line.split(" ", 1) for line in printed.splitlines())
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome not in ("read", "refused")} == {}
    assert (len(outcomes), set(outcomes.values())) == (CASES_A_KIND, {"read", "refused"})


if __name__ == "__main__":
    search(*sys.argv[1:])
