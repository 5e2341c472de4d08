"""Copies a prebuilt library under a private SONAME: PATCHELF SOURCE OUTPUT.

Libraries built by a recent GCC import a few symbols that GCC 8's libraries lack. The copy takes them from backports.cc.
"""

import struct
import subprocess
import sys
import tempfile
from pathlib import Path

SHT_GNU_VERNEED = 0x6FFFFFFE
BACKPORTS_LIBRARY = "libnpukit_backports.so"
# The vendored libraries that another of them needs.
VENDORED = {"libhwy.so.1": "libnpukit_hwy.so"}
# For each version, its symbols and their replacements.
BACKPORTS = {
    b"CXXABI_1.3.13": {
        "_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv": "NpukitRetainException",
        "_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv": "NpukitReleaseException",
    },
    b"CXXABI_1.3.15": {"__cxa_call_terminate": "NpukitCallTerminate"},
    b"GCC_12.0.0": {"__extendhfdf2": "NpukitWidenHalf"},
    b"GLIBCXX_3.4.29": {"_ZSt28__throw_bad_array_new_lengthv": "NpukitThrowBadArrayNewLength"},
}


def version_needs(elf: bytearray) -> list[dict[bytes, int]]:
    """For each library that `elf` needs, where the entry of each version is."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count = struct.unpack_from("<HH", elf, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + i * size) for i in range(count)]
    _, need, _, link = next(section for section in sections if section[0] == SHT_GNU_VERNEED)
    libraries = []
    next_need = True
    while next_need:
        versions, first, next_need = struct.unpack_from("<2xH4xII", elf, need)
        entries = {}
        entry = need + first
        for _ in range(versions):
            name, step = struct.unpack_from("<8xII", elf, entry)
            name += sections[link][1]
            entries[bytes(elf[name : elf.index(0, name)])] = entry
            entry += step
        libraries.append(entries)
        need += next_need
    return libraries


def drop_new_versions(elf: bytearray) -> dict[str, str]:
    """Makes each need of a backported version repeat an older one, which patchelf cannot. Returns what to rename."""
    renames: dict[str, str] = {}
    for entries in version_needs(elf):
        for version in entries.keys() & BACKPORTS.keys():
            older = entries[min(entries.keys() - BACKPORTS.keys())]
            for field in (0, 8):  # vna_hash, vna_name
                target = entries[version] + field
                elf[target : target + 4] = elf[older + field : older + field + 4]
            renames |= BACKPORTS[version]
    return dict(sorted(renames.items()))


def main(patchelf: str, source: str, output: str) -> None:
    elf = bytearray(Path(source).read_bytes())
    renames = drop_new_versions(elf)
    Path(output).write_bytes(elf)
    if renames:
        subprocess.run(
            [patchelf, *(part for old in renames for part in ("--clear-symbol-version", old)), output], check=True
        )
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(f"{old} {new}\n" for old, new in renames.items())
            table.flush()
            subprocess.run([patchelf, "--rename-dynamic-symbols", table.name, output], check=True)
        subprocess.run([patchelf, "--add-needed", BACKPORTS_LIBRARY, output], check=True)
    for old, new in VENDORED.items():
        subprocess.run([patchelf, "--replace-needed", old, new, output], check=True)
    subprocess.run([patchelf, "--set-soname", Path(output).name, output], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
