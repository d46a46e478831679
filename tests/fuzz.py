"""Reads damaged inputs of every format, and prints how they ended. The exit status is 1 if any ended badly.

A small input of each format and parser is damaged 2,000 times, from fixed seeds: it is cut short, its bytes are
changed, or extreme numbers take the place of its lengths. Half of the hits are in headers and indexes. Each input is
read in a worker that may use 1 GiB and 10 seconds of CPU. A crash, a panic, a hang, more memory, or an error that names
no file is listed with its seed. The tests run the first 64 seeds of each.

To look at one fault: `python tests/fuzz.py FORMAT --first SEED --count 1 --keep FOLDER`.
"""

import argparse
import collections
import os
import sys
import tempfile
from pathlib import Path

from fuzzing.search import SOUND, search
from fuzzing.targets import TARGETS

ROW = "{:<22}{:>8}{:>9}{:>8}{:>13}".format


def cpu_seconds():
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", choices=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--count", type=int, default=2000, help="inputs for each format")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave each format's last input")
    given = parser.parse_args()

    faults = []
    print(ROW("Format", "Read", "Refused", "Faults", "CPU seconds"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EPIFEED_CACHE_DIR"] = f"{scratch}/cache"
        for name in given.formats or TARGETS:
            folder = Path(given.keep or scratch, name).absolute()
            start = cpu_seconds()
            folder.mkdir(parents=True)
            outcomes = search(TARGETS[name](folder), range(given.first, given.first + given.count))
            counts = collections.Counter(outcome.kind for outcome in outcomes.values())
            own = [(name, seed, *outcome) for seed, outcome in outcomes.items() if outcome.kind not in SOUND]
            print(ROW(name, counts["read"], counts["refused"], len(own), f"{cpu_seconds() - start:.1f}"), flush=True)
            faults += own
    for name, seed, kind, text in faults:
        print(f"{name}, seed {seed}: {kind}: {' '.join(text.split())}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
