"""Lets a package above core refuse a version of core that it does not work with."""

from _npukit import version


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(".")]


def check_core(name: str, versions: tuple[str, str]) -> None:
    """Raises ImportError for npukit-NAME unless core is at least the first of `versions`, and below the second."""
    oldest, too_new = versions
    if not _numbers(oldest) <= _numbers(version.VERSION) < _numbers(too_new):
        raise ImportError(f"npukit-{name} needs npukit-core>={oldest},<{too_new}, but {version.VERSION} is installed")
