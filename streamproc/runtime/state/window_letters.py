"""What a window was about to emit, as the value of its dead letter. A manual retry emits it from there."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import orjson


class Outgoing(Protocol):
    """An output that is still in the form of state: a named tuple of bytes, numbers, flags and `None`."""

    @property
    def key(self) -> bytes | None: ...

    @property
    def time(self) -> int: ...

    def _asdict(self) -> dict[str, Any]: ...


T = TypeVar("T")


def to_letter(outgoing: Iterable[Outgoing]) -> bytes:
    return orjson.dumps([each._asdict() for each in outgoing], default=_written)


def from_letter(letter: bytes, make: Callable[..., T]) -> list[T]:
    return [make(**{name: _read(value) for name, value in each.items()}) for each in orjson.loads(letter)]


def _written(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(data).decode()}


def _read(value: Any) -> Any:
    if isinstance(value, dict):
        return b64decode(value["base64"])
    return value.encode() if isinstance(value, str) else value
