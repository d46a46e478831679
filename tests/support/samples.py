"""Ways of reading and comparing samples that many tests share."""

import numpy as np

import epifeed


def fingerprint(sample):
    """Equal only for samples with the same names, dtypes, shapes and bytes."""
    arrays = {name: np.asarray(values) for name, values in sample.items()}
    return tuple((name, array.dtype.str, array.shape, array.tobytes()) for name, array in sorted(arrays.items()))


def fingerprints(batches):
    """One for each sample of the batches, in order."""
    return [
        fingerprint({name: values[row] for name, values in batch.items()})
        for batch in batches
        for row in range(len(batch["frame_index"]))
    ]


def anchors(batches):
    """The episode and step of each sample of the batches, in order."""
    return [
        pair
        for batch in batches
        for pair in zip(batch["episode_index"].tolist(), batch["frame_index"].tolist(), strict=True)
    ]


def read_all(path, recipe=None, **options):
    """One epoch as one batch, sorted into stored order however it was read."""
    batches = list(epifeed.Loader(path, recipe, **{"batch_size": 64, "shuffle": False, **options}))
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.lexsort([joined["frame_index"], joined["episode_index"]])
    return {name: values[order] for name, values in joined.items()}


def read_field(path, name, **keys):
    """All steps of one field, with these recipe keys."""
    return read_all(path, {"fields": {name: keys}})[name]


def read_scattered(path, recipe=None, **options):
    """Like `read_all`, but nearly every read has to begin afresh somewhere else."""
    return read_all(path, recipe, **{"batch_size": 1, "shuffle": True, "cache_bytes": 0, "threads": 2, **options})
