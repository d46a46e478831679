"""Gives the bundled libraries a C++ runtime of their own, which shares nothing with the system's.

They need a newer one than most systems have. A new file name does not keep two runtimes apart: the loader merges
their "unique" symbols, and torch makes the system's global, so each would run on the other's data.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

from tools import run

SONAMES = ("libstdc++.so.6", "libgcc_s.so.1")
VERSIONS = (b"GLIBCXX_", b"CXXABI_", b"GCC_")

VERSIONS_DEFINED = 0x6FFFFFFD
VERSIONS_NEEDED = 0x6FFFFFFE


def isolate(runtime: list[Path], users: list[Path], prefix: str, table: Path) -> None:
    """Renames the symbols and symbol versions of the runtime's libraries, in them and in those that use them."""
    symbols = set()
    for library in runtime:
        run("strip", "--strip-unneeded", library)
        listed = run("nm", "--dynamic", "--defined-only", "--without-symbol-versions", "--portability", library)
        # Symbols of type A are the names of versions.
        symbols |= {name for name, kind, *_ in map(str.split, listed.splitlines()) if kind != "A"}
    table.write_text("".join(f"{name} {prefix}{name}\n" for name in sorted(symbols)))
    for library in {*runtime, *users}:
        _rename_versions(library)
        run("patchelf", "--rename-dynamic-symbols", table, library)


def _rename_versions(library: Path) -> None:
    """auditwheel takes a need for GLIBCXX_3.4.30 as a need for a recent system, whichever file meets it.

    patchelf cannot rename versions. Lower case has the same length, so it is written in place.
    """
    elf = bytearray(library.read_bytes())
    for name_at, hash_at in _versions(elf):
        name = elf[name_at : elf.index(0, name_at)]
        if name.upper().startswith(VERSIONS):
            elf[name_at : name_at + len(name)] = name.lower()
            struct.pack_into("<I", elf, hash_at, _elf_hash(name.lower()))
    library.write_bytes(elf)


def _versions(elf: bytearray) -> Iterator[tuple[int, int]]:
    """Where a 64-bit little-endian ELF file keeps the name and the hash of each version that it defines or needs."""
    start, size, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [struct.unpack_from("<4xI16xQ8xII", elf, start + number * size) for number in range(count)]
    for kind, entry, link, entries in sections:
        if kind == VERSIONS_DEFINED:
            for _ in range(entries):
                first, step = struct.unpack_from("<12xII", elf, entry)
                (name,) = struct.unpack_from("<I", elf, entry + first)
                yield sections[link][1] + name, entry + 8
                entry += step
        elif kind == VERSIONS_NEEDED:
            for _ in range(entries):
                needs, first, step = struct.unpack_from("<2xH4xII", elf, entry)
                need = entry + first
                for _ in range(needs):
                    name, onward = struct.unpack_from("<8xII", elf, need)
                    yield sections[link][1] + name, need
                    need += onward
                entry += step


def _elf_hash(name: bytearray) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value
