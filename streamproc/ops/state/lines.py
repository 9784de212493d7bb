"""The lines of a file that is to be imported, and their fields."""

import base64
import io
import json
from collections.abc import Collection, Generator
from contextlib import suppress
from datetime import datetime
from typing import IO, Any, Final

import orjson

from streamproc.connectors.values.numbers import decode_verbatim
from streamproc.model.errors import ItemError, NewerFormat
from streamproc.windows.event_time import to_milliseconds

FORMAT: Final = 1  # Of an exported line.
_MOST_CHARACTERS: Final = 64 << 20  # Far more than a record holds. It keeps a wrong file out of memory.
_LAST_MS: Final = 253_402_300_799_999  # The end of the year 9999.
_ONE_A_LINE: Final = "write one JSON object on each line"


class BadLine(Exception):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"line {number}: {cause}")


class Line:
    """Its methods raise `ValueError` with the cause."""

    def __init__(self, number: int, fields: dict[str, Any]) -> None:
        self.number = number
        self.fields = fields

    def __contains__(self, name: str) -> bool:
        """Other systems write null for what they do not have."""
        return self.fields.get(name) is not None

    @property
    def is_exact(self) -> bool:
        """An export wrote it, so nothing in it is converted."""
        return "format" in self

    def allow(self, names: Collection[str]) -> None:
        """A misspelt field must not lose a timer."""
        if self.is_exact and (version := self.whole("format", 1)) > FORMAT:
            raise ValueError(str(NewerFormat("it", version, FORMAT)))
        for name, value in self.fields.items():
            if name not in names and name not in ("format", "partition") and value is not None:
                known = ", ".join(each for each in names if not each.endswith("_base64"))
                raise ValueError(f'this node has no use for the field "{name:.80}"; it takes {known}')

    def required(self, name: str) -> Any:
        if name not in self.fields:
            raise ValueError(f'there is no field "{name}"')
        return self.fields[name]

    def whole(self, name: str, least: int = 0) -> int:
        if type(value := self.required(name)) is not int or not least <= value < 2**63:
            raise ValueError(f'"{name}" is a whole number from {least} on, not {brief(value)}')
        return value

    def time(self, name: str) -> int:
        return milliseconds_of(self.required(name), f'"{name}"')

    def side(self) -> int:
        if (side := self.required("side")) not in ("left", "right"):
            raise ValueError(f'"side" is "left" or "right", not {brief(side)}')
        return int(side == "right")

    def raw(self, name: str) -> bytes:
        try:
            return base64.b64decode(self.fields[name], validate=True)
        except (ValueError, TypeError):
            raise ValueError(f'"{name}" is not base64') from None


def milliseconds_of(given: Any, what: str) -> int:
    moment = given
    with suppress(ValueError, ItemError):
        if isinstance(given, str):
            moment = float(given) if given.replace(".", "", 1).isdigit() else datetime.fromisoformat(given)
        if 0 <= (time := to_milliseconds(moment)) <= _LAST_MS:
            return time
    hint = (
        "; if it is in milliseconds, divide it by 1000" if type(moment) in (int, float) and moment > 0 else ""
    )
    raise ValueError(
        f"{what} is epoch seconds or an ISO 8601 time from 1970 to 9999, not {brief(given)}{hint}"
    )


def brief(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.80}"


def read_lines(data: IO[bytes]) -> Generator[Line, None, None]:
    """Raises `BadLine`."""
    buffered = io.BufferedReader(data)  # type: ignore[type-var]
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "surrogateescape")
    number = 0
    try:
        while line := text.readline(_MOST_CHARACTERS):
            number += 1
            if len(line) == _MOST_CHARACTERS:
                raise BadLine(number, f"it has over {_MOST_CHARACTERS:,} characters; {_ONE_A_LINE}")
            # Files that were joined have a byte order mark at the start of each part.
            if line := line.lstrip("\ufeff").strip():
                yield Line(number, _fields_in(line, number))
    except UnicodeError:
        raise BadLine(number or 1, "it is not UTF-8 text; save the file as UTF-8") from None
    finally:
        text.detach().detach()  # Or they would close `data`, which may be standard input.


def _fields_in(line: str, number: int) -> dict[str, Any]:
    if line.startswith("["):
        raise BadLine(number, f"it begins a list; {_ONE_A_LINE}, as jq -c '.[]' does")
    try:
        fields = decode_verbatim(line.encode())
    except orjson.JSONDecodeError as error:
        rest = line[error.colno - 1 :]
        place = f"at column {error.colno}" + (f", before {rest[:20]!r}" if rest else "")
        advice = 'write {"$float": "nan"} or null' if rest.startswith("NaN") else _ONE_A_LINE
        raise BadLine(number, f"not JSON {place}: {error.msg}; {advice}") from None
    if type(fields) is not dict:
        raise BadLine(number, f'it is not an object with "key" and "value", but {brief(fields)}')
    return fields
