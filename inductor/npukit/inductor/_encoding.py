"""A program as a string in generated code, which Inductor's caches keep on disk for other processes."""

import base64
import zlib

from _npukit import vm


def encode(program: vm.Program) -> str:
    """Compressed, so that it takes little room beside its listing in the logs."""
    return base64.b64encode(zlib.compress(program.serialize())).decode()


def decode(name: str, encoded: str) -> vm.Program:
    """Raises ValueError unless `encode` wrote the string, for the same instruction set."""
    try:
        return vm.Program.deserialize(zlib.decompress(base64.b64decode(encoded, validate=True)))
    except (ValueError, zlib.error) as error:
        advice = "Delete Inductor's cache (TORCHINDUCTOR_CACHE_DIR), and compile again."
        raise ValueError(f"The compiled program {name} cannot be read: {error}. {advice}") from error
