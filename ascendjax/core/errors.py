"""The package's one exception type, and helpers that word its messages."""

from collections.abc import Iterable


class AscendError(ValueError):
    """This is raised for a call that the chip would refuse, or would silently get wrong."""


def listed(items: Iterable[object], last: str = "and") -> str:
    """Join items for a message, with the word `last` before the final one.

    >>> listed(["A2", "A3", "350"])
    'A2, A3 and 350'
    """
    words = [str(item) for item in items]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {last} {words[-1]}"


def printable(text: str) -> str:
    """Spell out control characters, line breaks included."""
    if text.isprintable():
        return text
    # `ascii` gives the escape sequence between quotes, which the slice removes.
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def reason_of(error: Exception) -> str:
    """Describe an error in one sentence, without the number that an `OSError` starts with."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
