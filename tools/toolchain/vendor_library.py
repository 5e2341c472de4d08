"""Copies a prebuilt library under a private SONAME: PATCHELF SOURCE OUTPUT.

Libraries built by GCC 14+ import __cxa_call_terminate@CXXABI_1.3.15, which
older systems lack. It only ever ends the process, so it becomes std::terminate.
"""

import struct
import subprocess
import sys
import tempfile
from pathlib import Path

SHT_GNU_VERNEED = 0x6FFFFFFE


def replace_version_need(elf: bytearray, old: bytes, new: bytes) -> None:
    """Makes the requirement on version `old` one on `new`; patchelf cannot."""
    (table,), (size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + i * size) for i in range(count)]
    _, need, _, link = next(s for s in sections if s[0] == SHT_GNU_VERNEED)
    entries, next_need = {}, True
    while next_need:
        versions, first, next_need = struct.unpack_from("<2xH4xII", elf, need)
        entry = need + first
        for _ in range(versions):
            name, step = struct.unpack_from("<8xII", elf, entry)
            name += sections[link][1]
            entries[bytes(elf[name : elf.index(0, name)])] = entry
            entry += step
        need += next_need
    if old in entries:
        for field in (0, 8):  # vna_hash, vna_name
            to, source = entries[old] + field, entries[new] + field
            elf[to : to + 4] = elf[source : source + 4]


def main(patchelf: str, source: str, output: str) -> None:
    elf = bytearray(Path(source).read_bytes())
    replace_version_need(elf, b"CXXABI_1.3.15", b"GLIBCXX_3.4")
    Path(output).write_bytes(elf)
    with tempfile.NamedTemporaryFile("w") as renames:
        print("__cxa_call_terminate _ZSt9terminatev", file=renames, flush=True)
        subprocess.run([patchelf, "--rename-dynamic-symbols", renames.name, output], check=True)
    subprocess.run([patchelf, "--set-soname", Path(output).name, output], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
