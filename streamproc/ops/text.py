"""Other people's bytes and text, made fit to show."""

import base64
import re
from datetime import UTC, datetime
from typing import Any, Final, Literal, NamedTuple

import orjson

from streamproc.connectors.values.numbers import decode_json
from streamproc.model.records import Headers
from streamproc.model.text import UNSAFE
from streamproc.model.text import inert as inert
from streamproc.model.text import shorten as shorten

_SPANS: Final = (("d", 86_400), ("h", 3600), ("min", 60))


def json_line(value: object) -> str:
    """One line of JSON that is safe to print."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", orjson.dumps(value).decode())


class Payload(NamedTuple):
    """Bytes as text, with nothing lost: no value, empty bytes and JSON `null` stay apart."""

    encoding: Literal["none", "json", "text", "base64"]
    text: str

    @classmethod
    def of(cls, data: bytes | None, *, maybe_json: bool = True) -> "Payload":
        if data is None:
            return cls("none", "")
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return cls("base64", base64.b64encode(data).decode())
        return cls("json" if maybe_json and is_json(data) else "text", text)

    def __str__(self) -> str:
        if self.encoding == "base64":
            return f"(base64) {self.text}"
        return "(none)" if self.encoding == "none" else self.text or "(empty)"

    def to_json(self) -> Any:
        if self.encoding == "json":
            # Passed on unparsed, so that long numbers keep their digits.
            return orjson.Fragment(re.sub(r"[\t\r\n]", " ", self.text))
        return None if self.encoding == "none" else self.text


def is_json(data: bytes) -> bool:
    try:
        decode_json(data)
    except orjson.JSONDecodeError:
        return False
    return True


def record_json(key: bytes | None, value: bytes | None, headers: Headers | None) -> dict[str, Any]:
    shown_key, shown_value = Payload.of(key, maybe_json=False), Payload.of(value)
    return {
        "key": shown_key.to_json(),
        "value": shown_value.to_json(),
        "headers": [[name, _header_json(content)] for name, content in headers or ()],
        "key_encoding": shown_key.encoding,
        "value_encoding": shown_value.encoding,
    }


def _header_json(content: bytes | None) -> Any:
    shown = Payload.of(content, maybe_json=False)
    return {"base64": shown.text} if shown.encoding == "base64" else shown.to_json()


def moment(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def duration(seconds: float) -> str:
    unit, size = next((span for span in _SPANS if seconds >= span[1]), ("s", 1))
    return f"{max(seconds, 0) // size:,.0f} {unit}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
