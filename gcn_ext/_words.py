"""Pieces of messages."""

from collections.abc import Sequence


def listed(names: Sequence[object], most: int = 12) -> str:
    more = f" and {len(names) - most} more" * (len(names) > most)
    return ", ".join(map(str, names[:most])) + more


def shown(text: str) -> str:
    """A piece of a file, short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
