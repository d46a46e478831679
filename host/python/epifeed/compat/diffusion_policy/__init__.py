"""Diffusion Policy's conversion, replay buffer and sampler. See `docs/diffusion-policy.md`."""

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
