"""RDT's dataset and collator, and a producer for its chunk buffer. See `docs/rdt.md`."""

from ._collator import DataCollatorForVLAConsumerDataset
from ._dataset import VLAConsumerDataset
from ._writer import ChunkBufferWriter

__all__ = ["ChunkBufferWriter", "DataCollatorForVLAConsumerDataset", "VLAConsumerDataset"]
