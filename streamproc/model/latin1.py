"""Bytes inside our JSON formats. Latin-1 has a character for each byte, and leaves ASCII readable."""

from collections.abc import Iterable

from streamproc.model.records import Headers


def to_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


def from_text(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def headers_to_texts(headers: Headers | None) -> list[tuple[str, str | None]] | None:
    return [(name, to_text(data)) for name, data in headers] if headers else None


def headers_from_texts(texts: Iterable[tuple[str, str | None]] | None) -> Headers | None:
    return [(name, from_text(text)) for name, text in texts] if texts else None
