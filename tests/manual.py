"""The fenced blocks of the README and the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page):
    """Each block's language and text, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
