"""RDT's `DataCollatorForVLAConsumerDataset`."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import _native

_stacker = functools.cache(_native.Stacker)
# By address, the arrays that items' pictures were cut from, and that no batch has taken yet.
_offered: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()


def offer_stacked(images: NDArray[Any]) -> None:
    """If the collator is given just these pictures in their order, it hands out this memory."""
    _offered[images.ctypes.data] = images


def _already_stacked(pictures: list[Any]) -> NDArray[Any] | None:
    start, size = pictures[0].data_ptr(), pictures[0].nbytes
    whole = _offered.pop(start, None)
    lie_in_order = all(
        picture.data_ptr() == start + at * size and picture.is_contiguous() for at, picture in enumerate(pictures)
    )
    return whole if whole is not None and lie_in_order and whole.nbytes == len(pictures) * size else None


def _stacked(pictures: list[Any]) -> Any:
    """Fresh memory costs more than the copy. A worker needs shared memory, and elsewhere ours is recycled."""
    kind = (pictures[0].shape, torch.float32, True)
    if torch.utils.data.get_worker_info() is not None or any((p.shape, p.dtype, p.is_cpu) != kind for p in pictures):
        return torch.utils.data.default_collate(pictures)
    if (whole := _already_stacked(pictures)) is None:
        # After `torch.stack`, its threads would spin on the cores that are decoding the next batch.
        whole = _stacker().join([picture.detach().numpy().ravel().view(np.uint8) for picture in pictures])
    return torch.from_numpy(whole.view(np.float32).reshape(len(pictures), *kind[0]))


def _padded(sequences: list[Any], pad: int) -> tuple[Any, Any]:
    """The tensors filled up to the longest, and a mask of their own rows."""
    first = sequences[0]
    rows = torch.cat([*(sequence.to(first) for sequence in sequences), first.new_full((1, *first.shape[1:]), pad)])
    # The core pads the rows' numbers, so that the tensors keep their device and their gradients.
    numbers = np.arange(len(rows), dtype=np.int64)
    *parts, filler = np.split(numbers, np.cumsum([len(sequence) for sequence in sequences]))
    longest = max(map(len, parts))
    padded, mask = _native.pad_ragged([part.view(np.uint8) for part in parts], filler.nbytes, filler.tobytes(), longest)
    places = torch.from_numpy(padded.view(np.int64)).reshape(len(parts), longest)
    return rows[places], torch.from_numpy(mask.view(bool)).reshape(places.shape)


class DataCollatorForVLAConsumerDataset:
    """Stacks items, and pads their token ids or embeddings to the longest.

    Under a DataLoader with `num_workers=0`, a batch's `images` may share their memory with those of its items, so that
    changing either in place changes both. That happens for the first batch that is made of exactly the items of one
    `__getitems__` call, in their order and outside a worker, and only for files that have all of the cameras. In any
    other case the collator copies.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def __call__(self, instances: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        vectors = ("states", "actions", "state_elem_mask", "state_norm")
        batch = {key: torch.stack([torch.as_tensor(item[key]) for item in instances]) for key in vectors}
        pictures = _stacked([picture for item in instances for picture in item["images"]])
        batch["images"] = pictures.unflatten(0, (len(instances), -1))
        batch["data_indices"] = [item["data_idx"] for item in instances]
        batch["ctrl_freqs"] = torch.tensor([item["ctrl_freq"] for item in instances])

        if "input_ids" in instances[0]:
            ids, _ = _padded([item["input_ids"] for item in instances], self.tokenizer.pad_token_id)
            return {**batch, "input_ids": ids, "lang_attn_mask": ids != self.tokenizer.pad_token_id}
        embeddings = [item["lang_embed"] for item in instances]
        widest = functools.reduce(torch.promote_types, (embedding.dtype for embedding in embeddings))
        padded, mask = _padded([embedding.to(widest) for embedding in embeddings], 0)
        return {**batch, "lang_embeds": padded, "lang_attn_mask": mask}
