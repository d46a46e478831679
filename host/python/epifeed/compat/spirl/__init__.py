"""SPiRL's trajectory datasets. See `docs/spirl.md`."""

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
