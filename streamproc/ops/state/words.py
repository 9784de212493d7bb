"""A line of state for people, at the terminal and in the console."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Final

from streamproc.ops.state.records import Row
from streamproc.ops.text import json_line

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_SAID_ELSEWHERE: Final = ("key", "value", "item", "tombstone", "end", "format")


def key_text(row: Row) -> str:
    return row["key"] if type(row["key"]) is str else json_line(row["key"])


def value_text(row: Row) -> str:
    return json_line(row.get("value", row.get("item")))


def facts_of(row: Row) -> Iterator[tuple[str, str]]:
    if "origin" in row:
        yield "stored", f"{'a tombstone' if 'tombstone' in row else 'an item'} that waits for the watermark"
    for name, fact in row.items():
        if name == "start":
            yield "window", f"{_moment(fact)} to {_moment(row['end'])}"
        elif name in ("timers", "clock_timers"):
            kind = name.replace("_", " ").removesuffix("s")
            yield from ((f"{kind} {json_line(timer)}", _moment(at)) for timer, at in fact.items())
        elif name in ("time", "owed_update"):
            yield name.replace("_", " "), _moment(fact)
        elif name not in _SAID_ELSEWHERE and not name.endswith("_base64"):
            yield name.replace("_", " "), fact if name == "side" else json_line(fact)


def _moment(seconds: float) -> str:
    try:
        moment = _EPOCH + timedelta(seconds=seconds)
    except OverflowError:
        return str(seconds)
    return f"{moment:%Y-%m-%d %H:%M:%S.%f}"[:-3].removesuffix(".000") + "Z"
