"""Other people's text, made safe and short enough to show."""

import re
from typing import Final

# Control characters, line separators, the marks that reorder the text around them, and what XML refuses.
UNSAFE: Final = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def inert(text: str, keep: str = "") -> str:
    """Spell out every character that a terminal would obey, except those in `keep`."""
    return UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def shorten(text: str, width: int) -> str:
    """On one line."""
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 1]}…"
