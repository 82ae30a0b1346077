"""The package's one exception type."""

from collections.abc import Iterable


class AscendError(ValueError):
    """A call that the chip would refuse, or would silently get wrong."""


def listed(items: Iterable[object], last: str = "and") -> str:
    """Join items for a message.

    >>> listed(["A2", "A3", "350"])
    'A2, A3 and 350'
    """
    words = [str(item) for item in items]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def printable(text: str) -> str:
    """Spell out control characters, line breaks included."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def reason_of(error: Exception) -> str:
    """An error in one sentence, without the number that an `OSError` starts with."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
