"""Builds RDT's drop-in dataset in a working directory that `support.writers.rdt` has filled."""

from transformers import PreTrainedTokenizerFast, SiglipImageProcessor

from epifeed.compat.rdt import VLAConsumerDataset


def dataset(config=None, cls=VLAConsumerDataset, processor=None, **arguments):
    """Without masking, unless asked."""
    usual = {
        "config": {"tokenizer_max_length": 64, "image_aspect_ratio": "pad", **(config or {})},
        "tokenizer": PreTrainedTokenizerFast(tokenizer_file="tokenizer.json", pad_token="<pad>"),
        "image_processor": SiglipImageProcessor(size={"height": 16, "width": 16}, **(processor or {})),
    }
    sizes = {"num_cameras": 3, "img_history_size": 2, "cond_mask_prob": 0, "use_hdf5": True, "hdf5_dir": "aloha"}
    return cls(**{**usual, **sizes, **arguments})
