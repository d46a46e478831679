"""Seeded damage. Odd seeds hit headers and indexes, and even ones anything."""

import random
import re
import resource

# What the structures of HDF5, zip, npy, MP4, Matroska, AVI, JPEG 2000, JPEG, PNG and TIFF begin with.
SIGNATURES = re.compile(
    b"\x89HDF|TREE|HEAP|SNOD|GCOL|OHDR|OCHK|FAHD|FADB|\1\0.\0\1\0\0\0"
    b"|PK[\1\3\5\6]|\x93NUMPY"
    b"|moov|mvhd|tkhd|elst|mdhd|stsd|avcC|av1C|hvcC|stts|stss|ctts|stsc|stsz|stco|mdat|tfhd|trun"
    b"|\x16\x54\xae\x6b|\x1f\x43\xb6\x75|\x1c\x53\xbb\x6b|avih|strh|strf|idx1"
    b"|jp2h|\xff\x4f\xff\x51|\xff[\xc0\xc4\xda]\0|IHDR|II\\*\0"
)
TEXT_VALUE = re.compile(rb'-?\d[\d.e+-]*|"[^"\n]*"(?!:)|\[[^][]*\]|null|true|false')
EXTREME_TEXTS = [
    *(str(number).encode() for number in [0, 1, -1, 2**16, 2**31, 2**32, 2**40, 2**63 - 1, -(2**63), 2**64 - 1]),
    *b'0.5 1e308 1e-308 NaN null true "" "\\u0000" "../x" [] {} [0] [[1]] [1,1,1,1,1,1]'.split(),
]


def is_text(content):
    return content.isascii() and b"\0" not in content and TEXT_VALUE.search(content) is not None


def structures(name, content):
    """The stretches of a file that are headers or indexes."""
    size = len(content)
    if is_text(content) or name.endswith(".pkl"):
        return [range(size)]
    found = [range(max(match.start() - 4, 0), match.start() + 96) for match in SIGNATURES.finditer(content)]
    if name.endswith(".mdb"):
        found += 3 * [range(page, page + 160) for page in range(0, size, resource.getpagesize())]
    elif name.endswith(".example"):
        found += [range(max(key.start() - 5, 0), key.end() + 12) for key in re.finditer(rb"steps/[a-z_]+", content)]
    elif name.endswith(".parquet"):
        found += (len(found) + 4) * [range(size - 8 - int.from_bytes(content[-8:-4], "little"), size)]
    # A compressor's header is at the start, and a shard's index at the end.
    return [*found, range(32), range(max(size - 64, 0), size)]


class Damager:
    """`files` maps names to sound contents."""

    def __init__(self, files):
        self.files = files
        self.structures = {name: structures(name, content) for name, content in files.items()}

    def __call__(self, seed):
        """The name of one file, and its damaged content."""
        draws = random.Random(seed)
        name = draws.choice(sorted(self.files))
        content = bytearray(self.files[name])
        if seed % 8 == 0:
            return name, content[: draws.randrange(len(content))]
        if seed % 2 and is_text(content):
            value = draws.choice(list(TEXT_VALUE.finditer(bytes(content))))
            content[value.start() : value.end()] = draws.choice(EXTREME_TEXTS)
            return name, content
        for _ in range(draws.choice([1, 1, 2, 6])):
            stretch = draws.choice(self.structures[name]) if seed % 2 else range(len(content))
            at = min(draws.choice(stretch), len(content) - 1)
            if seed % 4 != 3:
                content[at] = draws.choice([content[at] ^ 1 << draws.randrange(8), draws.randrange(256), 0, 255])
            elif name.endswith(".parquet"):
                _put_varint(content, at, draws)
            elif name.endswith(".example"):
                number = varint(_extreme(draws.choice([7, 14, 32, 64]), draws))
                content[at : at + len(number)] = number[: len(content) - at]
            else:
                _put_length(content, at, draws)
        return name, content


def _extreme(bits, draws):
    return draws.choice([0, 1, 2**bits - 1, 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2 ** draws.randrange(bits)])


def _put_length(content, at, draws):
    width = draws.choice([2, 4, 4, 8])
    number = _extreme(8 * width, draws).to_bytes(width, draws.choice(["little", "big"]))
    content[at : at + width] = number[: len(content) - at]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _put_varint(content, at, draws):
    """A number in Parquet's footer takes as many bytes as it needs, so the footer's length must follow."""
    number = varint(_extreme(draws.choice([32, 64]), draws))
    footer = int.from_bytes(content[-8:-4], "little")
    if len(content) - 8 - footer <= at < len(content) - 8:
        content[at : at + 1] = number
        content[-8:-4] = ((footer + len(number) - 1) % 2**32).to_bytes(4, "little")
    else:
        content[at : at + len(number)] = number[: len(content) - at]
