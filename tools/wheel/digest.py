"""digest.py OUTPUT FILE...: writes a digest of the files' contents, which depends on neither their paths nor order."""

import hashlib
import sys
from pathlib import Path

HEX_DIGITS = 16  # Enough to tell builds apart, and short enough for an error message.


def main(output: str, *files: str) -> None:
    """Writes the digest as hexadecimal text."""
    digests = sorted(hashlib.sha256(Path(file).read_bytes()).digest() for file in files)
    combined = hashlib.sha256(b"".join(digests))
    Path(output).write_text(combined.hexdigest()[:HEX_DIGITS])


if __name__ == "__main__":
    main(*sys.argv[1:])
