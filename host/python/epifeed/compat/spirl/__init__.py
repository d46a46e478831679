"""SPiRL's trajectory datasets, in place of `spirl.components.data_loader`. See `docs/guides/spirl.md`.

The classes take the original's arguments and `dataset_spec`, and add `seed`. Those that read images also add `threads`,
`cache_bytes`, `disk_cache` and `disk_cache_bytes`. Items draw afresh on every pass until you call `set_epoch`, and
`state_dict` saves how far they are.

`get_data_loader` needs PyTorch. It makes batches on threads, unless each item needs Python code, and then it uses
`n_worker` processes.

Subclasses:
    - Overrides of `__getitem__`, `__len__`, `get_sample`, `get_data_loader`, `_get_filenames`, `_filter_filenames`,
      `_load_h5_files`, `_split_with_percentage` and `_get_subsampler` are honoured. The constructor of a `VideoDataset`
      already calls `__len__`.
    - Overrides of `_get_raw_data` and `_subsample_data` are honoured too, as is a subsampler of your own. Whole
      trajectories then pass through Python, and neither cache keeps them. A pickle of such a dataset compares only its
      episodes with the files, and not their values.
    - Overrides of `_crop_rand_subseq`, `_sample_max_len_video`, `_maybe_pad`, `_randomize_length`,
      `_preprocess_images`, `_load_data` and a `VideoDataset`'s `_get_samples_per_file` are refused at construction.
    - Changing `filenames` after construction is an error.

Differences from the original:
    - Random choices come from `seed`. NumPy's global generator, which the original uses, is left as it was.
    - Each file may have its own number of trajectories. The original assumes that all have as many as the first.
    - Preloading gives the same items as reading from disk. The original loads one trajectory of each file, and serves
      its first crop for ever.
    - If `dataset_size` exceeds the trajectories, the indices wrap around. The original raises an IndexError in
      mid-epoch.
    - Fractions that miss 1 by rounding, and a percentage of 0, are accepted. The original crashes.
    - An empty split raises a RuntimeError that names the phase, and not an IndexError.
    - When cropping with `randomize_length`, `pad_mask` has `subseq_len` rows like the other arrays, and not
      `max_seq_len`.
    - If a trajectory has under 3 valid steps, `randomize_length` keeps those there are. The original marks 3, or
      crashes.
    - A trajectory that is shorter than the crop raises a ValueError that names the file. That happens at construction,
      unless items pass through Python. The original asserts when the item is fetched.
    - Brackets in `data_dir` are part of the path, and not a pattern.
"""

from ._base import AttrDict, Dataset, GlobalSplitDataset
from ._generated import GeneratedVideoDataset, RandomVideoDataset
from ._subsamplers import Aggregator, DataSubsampler, FixedFreqSubsampler, SumAggregator
from ._video import (
    GlobalSplitActionSequenceDataset,
    GlobalSplitStateSequenceDataset,
    GlobalSplitVideoDataset,
    MixedVideoDataset,
    PreloadGlobalSplitVideoDataset,
    PreloadVideoDataset,
    VideoDataset,
)

__all__ = [
    "Aggregator",
    "AttrDict",
    "DataSubsampler",
    "Dataset",
    "FixedFreqSubsampler",
    "GeneratedVideoDataset",
    "GlobalSplitActionSequenceDataset",
    "GlobalSplitDataset",
    "GlobalSplitStateSequenceDataset",
    "GlobalSplitVideoDataset",
    "MixedVideoDataset",
    "PreloadGlobalSplitVideoDataset",
    "PreloadVideoDataset",
    "RandomVideoDataset",
    "SumAggregator",
    "VideoDataset",
]
