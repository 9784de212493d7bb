"""A dead letter, and how it is kept in a topic: the input byte for byte, with our headers after its own."""

import sys
import traceback
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, TracebackType
from typing import Final, Self, cast

import orjson

from streamproc.model.envelope import Envelope, seal
from streamproc.model.errors import NewerFormat, message_of, without_secrets
from streamproc.model.identity import Appearance
from streamproc.model.records import Headers, Message, Row

VERSION: Final = 1
MESSAGE_BYTES: Final = 2_048
STACKTRACE_BYTES: Final = 16_384
SUMMARY_BYTES: Final = 300  # Of a key or a message, in a list.

PACKAGE: Final = f"{Path(__file__).parents[1]}/"

_CONNECT: Final = "__connect.errors."
_OURS: Final = "__streamproc.errors."
_SUMMARY: Final = "_streamproc_stack"  # The attribute of an error whose frames were dropped.

# The errors of which Python prints more than a type and a message.
_ELABORATE: Final = (BaseExceptionGroup, SyntaxError) + (
    (AttributeError, ImportError, NameError) if sys.version_info >= (3, 12) else ()
)
_CAUSED: Final = "\nThe above exception was the direct cause of the following exception:\n\n"
_INTERRUPTED: Final = "\nDuring handling of the above exception, another exception occurred:\n\n"
_LONGEST_CHAIN: Final = 8
_DEEPEST_CACHED: Final = 64
_MOST_CACHED: Final = 256
# By the id of each frame's code and its instruction. An entry holds on to that code, so the ids stay its own.
# No lock: each use is one atomic call, and an entry that is lost is made again.
_formatted_frames: dict[tuple[int, ...], tuple[str, list[CodeType]]] = {}


@dataclass(frozen=True)
class DeadLetter:
    """An item that failed for good."""

    topology: str
    node: str
    step: str
    key: bytes | None
    value: bytes | None
    headers: Headers
    origin: Appearance  # Where the node first read it. Manual retries do not change this.
    error_type: str
    error_message: str
    stacktrace: str
    attempts: int
    time: float  # Of the failure, in epoch seconds.
    envelope: Envelope
    error: BaseException | None = None  # Only in the process where it was raised.

    @property
    def correlation_id(self) -> str:
        return str((self.envelope and self.envelope.get("lineage", {}).get("id")) or self.origin)

    @property
    def manual_retries(self) -> int:
        return int(self.envelope.get("retry", {}).get("count", 0))

    def to_row(self) -> Row:
        topic, partition, offset, timestamp = self.origin
        headers: Headers = [
            *self.headers,
            *_partition_headers(topic, partition),
            ("__connect.errors.offset", b"%d" % offset),
            *_failure_headers(
                self.error_type,
                self.error_message,
                self.stacktrace,
                self.topology,
                self.node,
                self.step,
                self.attempts,
            ),
            ("__streamproc.errors.time", orjson.dumps(float(self.time))),
            ("__streamproc.errors.correlation_id", self.correlation_id.encode()),
            ("__streamproc.errors.timestamp", b"%d" % timestamp),
            *_closing_headers(orjson.dumps(self.envelope) if self.envelope else b"{}", len(self.headers)),
        ]
        return self.value, self.key, int(self.time * 1000), headers

    @classmethod
    def from_message(cls, message: Message) -> Self | None:
        """`None` for a record that another program put in a shared topic."""
        headers = message.headers()
        if not headers or headers[-1][0] != f"{_OURS}version":
            return None
        try:
            return cls._from_headers(message, headers)
        except (KeyError, ValueError):
            return None

    @classmethod
    def _from_headers(cls, message: Message, headers: Headers) -> Self:
        last = dict(headers)

        def text(name: str) -> str:
            return (last[name] or b"").decode()

        if (version := int(text(f"{_OURS}version"))) > VERSION:
            raise NewerFormat("a dead letter", version, VERSION)
        return cls(
            topology=text(f"{_OURS}topology"),
            node=text(f"{_OURS}node"),
            step=text(f"{_OURS}step"),
            key=message.key(),
            value=message.value(),
            headers=headers[: int(text(f"{_OURS}input_headers"))],
            origin=Appearance(
                text(f"{_CONNECT}topic"),
                int(text(f"{_CONNECT}partition")),
                int(text(f"{_CONNECT}offset")),
                int(text(f"{_OURS}timestamp")),
            ),
            error_type=text(f"{_CONNECT}exception.class.name"),
            error_message=text(f"{_CONNECT}exception.message"),
            stacktrace=text(f"{_CONNECT}exception.stacktrace"),
            attempts=int(text(f"{_OURS}attempts")),
            time=float(text(f"{_OURS}time")),
            envelope=orjson.loads(text(f"{_OURS}envelope")),
        )

    def retry_row(self, corrected: bytes | None = None, *, letter_id: str | None = None) -> Row:
        """What a manual retry writes to the node's `.in` topic."""
        retry = self.origin._asdict() | {"count": self.manual_retries + 1, "letter": letter_id}
        envelope = self.envelope | {"retry": retry}
        if corrected is not None:
            envelope.pop("unreadable", None)
        value = self.value if corrected is None else corrected
        timestamp = self.envelope.get("stage", {}).get("timestamp", self.origin.timestamp)
        return value, self.key, max(timestamp, 0), seal(envelope, self.headers)


# Letters share the headers that they have in common. Making and collecting them anew is slow.


@lru_cache(maxsize=_MOST_CACHED)
def _partition_headers(topic: str, partition: int) -> Headers:
    return _encoded(_CONNECT, {"topic": topic, "partition": partition})


@lru_cache(maxsize=32)
def _failure_headers(
    kind: str, message: str, stacktrace: str, topology: str, node: str, step: str, attempts: int
) -> Headers:
    return [
        ("__connect.errors.exception.class.name", kind.encode()),
        ("__connect.errors.exception.message", message.encode()),
        ("__connect.errors.exception.stacktrace", stacktrace.encode()),
        *_step_headers(topology, node, step, attempts),
    ]


@lru_cache(maxsize=_MOST_CACHED)
def _step_headers(topology: str, node: str, step: str, attempts: int) -> Headers:
    return _encoded(_OURS, {"topology": topology, "node": node, "step": step, "attempts": attempts})


@lru_cache(maxsize=32)
def _closing_headers(envelope: bytes, input_headers: int) -> Headers:
    # The input's own headers may have our very names, if it came from a dead-letter topic.
    return _encoded(
        _OURS, {"envelope": envelope.decode(), "input_headers": input_headers, "version": VERSION}
    )


def _encoded(prefix: str, values: dict[str, object]) -> Headers:
    return [(prefix + name, str(value).encode()) for name, value in values.items()]


def error_texts(error: BaseException) -> tuple[str, str, str]:
    """An error's type, message and stack trace, each of bounded size."""
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    trace = _plain_trace(error) or "".join(map(_safe, _without_our_frames(error).format()))
    return clip(name, 256), clip(message_of(error), MESSAGE_BYTES), clip(trace, STACKTRACE_BYTES)


def drop_frames(error: BaseException) -> None:
    """Free the frames of an error and its causes, with all their variables. `error_texts` stays the same."""
    if error.__traceback__ is None:
        return
    vars(error)[_SUMMARY] = _without_our_frames(error)
    pending, seen = [error], set()
    while pending:
        if id(part := pending.pop()) not in seen:
            seen.add(id(part))
            BaseException.with_traceback(part, None)
            members = part.exceptions if isinstance(part, BaseExceptionGroup) else ()
            pending += [each for each in (part.__cause__, part.__context__, *members) if each is not None]


def _plain_trace(error: BaseException) -> str | None:
    """What `traceback` would print, many times faster. `None` for an error that is not of the usual sort."""
    trace = ""
    if error.__traceback__ is None:
        return None
    for _ in range(_LONGEST_CHAIN):
        if isinstance(error, _ELABORATE) or hasattr(error, "__notes__"):
            return None
        try:
            kind, message = type(error), str(error)
            in_sight = kind.__module__ in ("builtins", "__main__")
            name = kind.__qualname__ if in_sight else kind.__module__ + "." + kind.__qualname__
        except Exception:
            return None
        trace = (
            _frames(error.__traceback__) + _safe(f"{name}: {message}\n" if message else f"{name}\n") + trace
        )
        if error.__cause__ is not None:
            error, trace = error.__cause__, _CAUSED + trace
        elif error.__context__ is not None and not error.__suppress_context__:
            error, trace = error.__context__, _INTERRUPTED + trace
        else:
            return trace
    return None


def _frames(first: TracebackType | None) -> str:
    codes: list[CodeType] = []
    places: list[int] = []
    entry = first
    while entry is not None:
        codes.append(code := entry.tb_frame.f_code)
        places += id(code), entry.tb_lasti
        entry = entry.tb_next
    if cached := _formatted_frames.get(key := tuple(places)):
        return cached[0]
    stack = traceback.extract_tb(first)
    _drop_our_frames(stack)
    text = "".join(["Traceback (most recent call last):\n", *map(_safe, stack.format())]) if stack else ""
    if len(_formatted_frames) >= _MOST_CACHED:
        _formatted_frames.clear()
    if len(codes) <= _DEEPEST_CACHED:
        _formatted_frames[key] = text, codes
    return text


def _safe(line: str) -> str:
    return clip(without_secrets(line), MESSAGE_BYTES)


def _drop_our_frames(stack: traceback.StackSummary) -> None:
    """The engine's frames would bury the few lines that tell the reader anything."""
    stack[:] = [frame for frame in stack if not frame.filename.startswith(PACKAGE)]


def _without_our_frames(error: BaseException) -> traceback.TracebackException:
    if error.__traceback__ is None and _SUMMARY in vars(error):
        return cast("traceback.TracebackException", vars(error)[_SUMMARY])
    whole = traceback.TracebackException.from_exception(error, lookup_lines=False, compact=True)
    pending = [whole]
    while pending:
        part = pending.pop()
        _drop_our_frames(part.stack)
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return whole


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of valid UTF-8. The middle goes, since both ends of a trace matter."""
    if len(text) <= limit and text.isascii():
        return text
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    gap = " [...] "
    half = (limit - len(gap)) // 2
    return data[:half].decode(errors="ignore") + gap + data[-half:].decode(errors="ignore")
