"""Most state is dicts, lists, text and numbers. Its stored form can be had without a walk in Python."""

import marshal
from typing import Any, Final

import orjson

_TAGGED: Final = b'["list",'
_EMPTY: Final = b'["list"]'
_AS_BRACKETS: Final = bytes.maketrans(b"{}", b"[]")
_NO_BRACKETS: Final = bytes(set(range(256)) - set(b"[]{}"))
_LEVELS_PEELED: Final = 4


def encode_plain(value: Any, deepest: int) -> bytes | None:
    """`None` unless the value is surely of that sort, and nested less deep."""
    try:
        marshal.dumps(value)  # It refuses every subclass, such as an enum that equals a number.
        data = orjson.dumps(value, None, orjson.OPT_APPEND_NEWLINE)[:-1]
    except (TypeError, ValueError):
        return None
    has_lists = b"[" in data
    if (has_lists or b"null" in data) and orjson.loads(
        data
    ) != value:  # A tuple, or a float that is no number.
        return None
    if len(data) > 2 * deepest and not _is_shallow(data, deepest):
        return None
    if not has_lists:
        return data
    if b"\\" in data or b"[" in b"".join(data.split(b'"')[1::2]):  # A bracket may be a part of some text.
        return None
    return data.replace(b"[", _TAGGED).replace(_TAGGED + b"]", _EMPTY)


def untagged_text(data: bytes) -> bytes | None:
    """As ordinary JSON, if it has no tag but that of lists. Within text, a quote would be escaped."""
    if not (brackets := data.count(b"[")):
        return data
    if brackets != data.count(_TAGGED[:-1]):
        return None
    return data.replace(_EMPTY, b"[]").replace(_TAGGED, b"[")


def _is_shallow(data: bytes, deepest: int) -> bool:
    shape = data.translate(_AS_BRACKETS, _NO_BRACKETS)
    for _ in range(_LEVELS_PEELED):
        shape = shape.replace(b"[]", b"")
    return shape.count(b"[") + _LEVELS_PEELED < deepest
