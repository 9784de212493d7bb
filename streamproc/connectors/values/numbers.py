"""Reading JSON without losing digits.

orjson reads an integer past 64 bits as a float, and says nothing. So text with a long run of digits goes to
the standard library's parser, which is five times slower.
"""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any, Final, Self

import orjson


def _zeros_for(characters: bytes) -> bytes:
    return bytes(ord("0" if byte in characters else " ") for byte in range(256))


_INTEGER: Final = _zeros_for(b"-0123456789")
_FRACTION: Final = _zeros_for(b".0123456789")
_PAST_64_BITS: Final = b"0" * 20  # With its sign.
_PAST_A_FLOAT: Final = b"0" * 16
_STRIDE: Final = 4
_SAMPLED_RUN: Final = _PAST_64_BITS[::_STRIDE]
_PAST_ORJSON: Final = re.compile(rb"(\d{300})\d+")


class Numeral(float):
    """A JSON number with its text, which `encode_json` writes again as it is."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    @property
    def is_rounded(self) -> bool:
        return Decimal(self.text) != Decimal(repr(self))


def has_long_integer(data: bytes) -> bool:
    """It may be wrong only by saying yes."""
    return data.translate(_INTEGER).find(_PAST_64_BITS) >= 0


def any_has_long_integer(batch: Iterable[bytes]) -> bool:
    """A look at every fourth byte clears most batches."""
    joined = b" ".join(batch)
    return _SAMPLED_RUN in joined[::_STRIDE].translate(_INTEGER) and has_long_integer(joined)


def has_long_number(data: bytes) -> bool:
    """Whether a float might not hold one of its numbers."""
    return data.translate(_FRACTION).find(_PAST_A_FLOAT) >= 0


def decode_json(data: bytes) -> Any:
    """Integers are exact, and other numbers are floats. Raises `orjson.JSONDecodeError`."""
    return parse(data, float) if has_long_integer(data) else orjson.loads(data)


def decode_verbatim(data: bytes) -> Any:
    """For a value that is only written again: a number that a float would round is a `Numeral`."""
    return parse(data, _unrounded) if has_long_number(data) else orjson.loads(data)


def parse(data: bytes, fraction: Callable[[str], Any]) -> Any:
    # orjson still says what is valid: the other parser takes NaN and lone surrogates.
    try:
        orjson.loads(data)
    except orjson.JSONDecodeError:
        orjson.loads(_PAST_ORJSON.sub(rb"\1", data))
    try:
        return _decoder(fraction).decode(data.decode())
    except RecursionError:
        raise orjson.JSONDecodeError("it is nested too deeply", "", 0) from None
    except ValueError:
        raise orjson.JSONDecodeError("an integer has more digits than Python reads", "", 0) from None


@lru_cache(maxsize=8)
def _decoder(fraction: Callable[[str], Any]) -> json.JSONDecoder:
    """Making one costs as much as a small value does. Threads may share it, as they do `json.loads`'s."""
    return json.JSONDecoder(parse_float=fraction)


def _unrounded(text: str) -> float:
    number = float(text)
    return numeral if repr(number) != text and (numeral := Numeral(text)).is_rounded else number
