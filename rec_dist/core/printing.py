"""Text to show: users' own, made harmless, and sizes."""

_LONGEST = 60


def printable(text: str) -> str:
    """With escapes for the characters that would steer a terminal, break a line or turn it round."""
    return "".join(mark if mark.isprintable() else mark.encode("unicode_escape").decode() for mark in text)


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def size_text(size: float) -> str:
    scale, unit = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / scale:,.1f} {unit}"
