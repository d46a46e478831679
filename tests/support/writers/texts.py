"""Episodes with instructions, and a tokenizer for them, written by tokenizers."""

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from support.writers.hdf5s import demo, write_robomimic

TEXTS = ["lift the bowl", "open the ﬁrst drawer ß"]
INSTRUCTIONS = "expanded_instruction_gpt-4-turbo.json"


def write_tokenizer(path):
    """One of T5's kind: 0 pads, 1 ends a text and 2 is unknown."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁the", "▁lift", "▁open", "er", *"abcdefghijklmnopqrstuvwxyz"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.save(str(path))
    return tokenizer


def write_tasks(folder, texts):
    """An episode of 300 steps for each text."""
    for number, text in enumerate(texts):
        write_robomimic(folder / f"tasks/{number}.hdf5", [demo(number, 300)], task=text)
    return folder / "tasks"
