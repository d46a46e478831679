"""RDT's dataset and collator, and a producer for its chunk buffer. See `docs/guides/rdt.md`.

The dataset and the collator take the original's arguments, and `VLAConsumerDataset` lists those that it adds. Like the
original, it reads `configs/*.json` from the working directory. It calls the tokenizer that you give it, but only reads
the image processor's settings and never calls it.

Items draw afresh on every pass until you call `set_epoch`, and `state_dict` saves how far they are. The seed does not
decide which sample the buffer or your own reader hands over.

The chunk buffer:
    The dataset follows the `flock` protocol of RDT's own producer, so the buffer needs a file system with `flock`. A
    consumer that is killed loses the sample that it had taken, and blocks nobody.

Your own reader:
    The built-in reader of HDF5 has the original's 14 columns, gripper scales and cameras, and exchanges red and blue as
    the original does. For another robot, pass your `HDF5VLADataset` as `hdf5_dataset`. It needs `len()`, and a
    `get_item()` that returns a dict of these:

        meta                                        A dict with `dataset_name` and `instruction`.
        state, actions                              Arrays of [1, 128] and [steps, 128].
        state_indicator, state_std, state_norm      Arrays of [128].
        cam_high, cam_right_wrist, cam_left_wrist   uint8 RGB of [history, height, width, 3], the oldest frame first.
        cam_high_mask, and so on for each camera    Which of its frames are valid.

Subclasses:
    You may override `__getitem__` and `__len__`. An override of `_safe_load`, `_load_data_from_chunk` or `pairwise` is
    refused at construction. Settings are fixed at construction, so assigning `image_aug` or the like has no effect.

Differences from the original:
    - A wrong setting or an overlong instruction raises a ValueError with the cause. The original tries other items
      without limit.
    - An unreadable sample in the buffer raises a ValueError that names the file. The original returns the previous
      sample again.
    - While the buffer is empty, the dataset sleeps, can be stopped with Ctrl-C, and in the end raises a TimeoutError.
      The original spins.
    - If two consumers choose the same slot, only one gets it, and not both.
    - If `img_history_size` is less than the stored history, an item has the newest frames, and not the oldest.
    - If an episode lacks a camera, that camera is background, with a warning. The original leaves the episode out.
    - Masked `states` keep their dtype, and do not become float64.
    - A `.pt` embedding is parsed without running code, and is not unpickled. It must hold a bare tensor, or a dict with
      `embeddings`.
"""

from ._collator import DataCollatorForVLAConsumerDataset
from ._dataset import VLAConsumerDataset
from ._writer import ChunkBufferWriter

__all__ = ["ChunkBufferWriter", "DataCollatorForVLAConsumerDataset", "VLAConsumerDataset"]
