"""Users' text, made harmless to show."""

_LONGEST = 60


def printable(text: str) -> str:
    """With escapes for the characters that would steer a terminal, break a line or turn it round."""
    return "".join(mark if mark.isprintable() else mark.encode("unicode_escape").decode() for mark in text)


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
