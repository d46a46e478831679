"""Diffusion Policy's conversion, replay buffer and sampler. See `docs/guides/diffusion-policy.md`.

`ReplayBuffer` stands for that of `diffusion_policy.common.replay_buffer`, and `real_data_to_replay_buffer` for that of
`diffusion_policy.real_world.real_data_conversion`. `SequenceSampler`, `get_val_mask` and `downsample_mask` stand for
those of `diffusion_policy.common.sampler`. The original's `LinearNormalizer` takes a buffer's arrays as they are, and
`fit_normalizer` gives the same parameters without it.

A store is a path, a zarr-python 2 store or a dict, and neither zarr nor imagecodecs has to be installed. Buffers and
samplers can be pickled, and work in forked and spawned workers. `ReplayBuffer.create_from_path` adds the arguments
`threads`, `cache_bytes`, `disk_cache` and `disk_cache_bytes`.

What stays with the original:
    - Recording does. `create_empty_numpy`, `create_empty_zarr`, `add_episode`, `extend`, `drop_episode`, `pop_episode`,
      `update_meta` and `mode="a"` raise an error that says so. The kitchen and low-dimensional robomimic datasets build
      their buffers that way, so they keep the original's `ReplayBuffer`, which this `SequenceSampler` accepts.
    - There is no `set_chunks` or `set_compressors`. Pass `chunks` and `compressors` when you copy or save.
    - An array on disk is read-only. One in a memory store can be assigned to and resized, unless it is compressed as
      JPEG 2000 or JPEG XL.

Differences in converting:
    - A video that is over 10 steps short, or an episode that lacks a camera, is an error that names the path. The
      original gives black pictures.
    - A conversion that fails leaves nothing that opens. The original leaves a buffer with black pictures.
    - If the first episode has only one step, the period comes from the first episode that has two. The original takes
      wrong frames throughout.
    - Other files among the videos are ignored, where the original crashes.
    - Decoded colours are rounded to nearest. The original's are about one level too dark.

Differences in sampling:
    - `episode_ends` that decrease, or an `episode_mask` of the wrong length, raise a ValueError. The original goes on.
    - An empty episode, or a buffer in which no window fits, gives no windows. The original crashes.
    - Integers beyond `key_first_k` are 0, and not a NaN that was cast to their type.
    - Changing a sample never changes the buffer, as it can in the original.
    - Forked workers read a zip by position. In the original they share one file position.
    - Fitting a normaliser to NaN or infinity raises a ValueError. The original gives unusable parameters.
"""

from ._buffer import ReplayBuffer
from ._conversion import real_data_to_replay_buffer
from ._normalizer import fit_normalizer
from ._sampler import SequenceSampler, downsample_mask, get_val_mask

__all__ = [
    "ReplayBuffer",
    "SequenceSampler",
    "downsample_mask",
    "fit_normalizer",
    "get_val_mask",
    "real_data_to_replay_buffer",
]
