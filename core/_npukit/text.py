"""Puts what a user gave into a message."""


def printable(text: str) -> str:
    r"""Variables and paths are bytes, and messages are UTF-8. A byte that is not shows as `\xff`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
