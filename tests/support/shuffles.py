"""Reads the order of a shuffle from a dataset of row numbers, and measures how well it mixes."""

import numpy as np

import epifeed
from support.writers.zarrs import write_buffer

EPISODES = 1000
STEPS = 400
ROWS = EPISODES * STEPS
BATCH = 64
NEAR = 8


def write_counter(folder):
    """Each step holds its own row number."""
    return write_buffer(folder / "b.zarr", EPISODES * [STEPS], {"row": np.arange(ROWS)}, chunks=(ROWS,))


def rows(path, rule=None, epoch=0, keys=None, **options):
    loader = epifeed.Loader(path, {"block_shuffle": rule, **(keys or {})}, **{"batch_size": 50_000, **options})
    loader.set_epoch(epoch)
    return np.concatenate([batch["row"] for batch in loader])


def randomness(order):
    """Episodes in a batch and in 100; the percentage with a neighbour in their batch, and in the 10 before it."""
    episodes = [
        np.mean([len(np.unique(part // STEPS)) for part in order[: ROWS // span * span].reshape(-1, span)])
        for span in [BATCH, 100 * BATCH]
    ]
    batch_of = np.argsort(order).reshape(EPISODES, STEPS) // BATCH
    padded = np.pad(batch_of, [(0, 0), (NEAR, NEAR)], constant_values=ROWS)
    lags = batch_of - np.array([padded[:, at : at + STEPS] for at in range(2 * NEAR + 1) if at != NEAR])
    return [*episodes, 100 * (lags == 0).any(0).mean(), 100 * ((lags > 0) & (lags <= 10)).any(0).mean()]
