"""Whether the samples that a timed loader gave are those that `epifeed.Dataset` gives for the same steps."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from work import Work

import epifeed

# In levels of 255. epifeed resizes before it converts colour, and the peers after.
WORST_PIXEL = 64
MEAN_PIXEL = 2.5


def disagreements(work: Work, specimens: Mapping[str, Any], from_peer: bool) -> list[str]:
    """A peer's pictures always have their channels first, and may differ a little. All else is exact."""
    layout = {"layout": "chw"} if from_peer else {}
    fields = {name: keys | layout if name in work.cameras else keys for name, keys in work.fields.items()}
    data = epifeed.Dataset(work.path, {"fields": fields}, cache_bytes=0)
    starts = itertools.accumulate((episode.steps for episode in work.episodes), initial=0)
    first_row = dict(zip((episode.number for episode in work.episodes), starts, strict=False))

    found = []
    for row, (episode, step) in enumerate(zip(specimens["episode_index"], specimens["frame_index"], strict=True)):
        expected = data[first_row[episode] + step]
        for name, values in specimens.items():
            if fault := _difference(expected[name], values[row], lossy=from_peer and name in work.cameras):
                found.append(f"{name} at step {step} of episode {episode} {fault}")
    return found


def _difference(expected: Any, given: Any, lossy: bool) -> str | None:
    # The peers keep or drop axes of length 1 by their own rules.
    expected = np.squeeze(expected)
    given = np.squeeze(given)
    if given.shape != expected.shape or given.dtype.kind != expected.dtype.kind:
        return f"is {given.dtype}{list(given.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not lossy:
        # LeRobot turns float64 into float32.
        same = np.array_equal(expected.astype(given.dtype), given, equal_nan=given.dtype.kind == "f")
        return None if same else "has other values"
    gaps = np.abs(expected.astype(np.int16) - given)
    if gaps.max() > WORST_PIXEL or gaps.mean() > MEAN_PIXEL:
        return f"differs by {gaps.mean():.1f} levels on average, and by up to {gaps.max()}"
    return None
