"""The errors that users raise, catch or read."""

import re
import sys
from collections.abc import Sequence
from typing import Final

from streamproc.model.hints import hint_for

# HTTP clients quote the URL in their errors, and many services take their keys in it.
_URL_PASSWORD: Final = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,1024}@")
_URL_QUERY_VALUE: Final = re.compile(r"([?&][\w.%\[\]-]{1,64}=)[^\s&'\"]+")


class StreamprocError(Exception):
    """A failure whose message says all there is to say: commands print it without a traceback."""


class DefinitionError(StreamprocError, ValueError):
    """A topology, option or argument that cannot work. It lists every problem that was found."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems: Sequence[str] = problems


class NewerFormat(StreamprocError):
    """Stored data that a later release wrote."""

    def __init__(self, what: str, found: object, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this release reads up to {known}; upgrade streamproc"
        )


class NodeFailed(StreamprocError):
    """A node has failed for good, which stops its worker. `__cause__` holds the reason."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(f'node "{node}" failed: {reason}')
        self.node = node


class RecordsGone(NodeFailed):
    """Records that a lane needs have been deleted. That is a loss only if the lane is still this worker's."""


class RetryExhausted(StreamprocError):
    """Item retry, node restart or node retry has run out. `__cause__` holds the last error."""

    def __init__(self, attempts: int, last: BaseException) -> None:
        super().__init__(f"gave up after {attempts} attempts: {describe(last)}")
        self.attempts = attempts
        self.__cause__ = last


class BreakerOpen(StreamprocError):
    """A breaker has refused a call, which fails the node and never the item."""


class Incomplete(StreamprocError):
    """A run with `until_done` has met a halt, or has left input unread."""


class CodecUnavailable(Exception):
    """What a codec depends on is down. The item waits for it, and spends no retry."""


class Transient(Exception):
    """Raise this from a step to say that trying again may work, no sooner than `retry_after` seconds."""

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ItemError(Exception):
    """Raise this from a step to say what is wrong with the item. It is permanent."""

    def __init__(self, message: str, *, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.code = code


def without_secrets(text: str) -> str:
    """Masks the passwords and query values of URLs."""
    if "@" in text:
        text = _URL_PASSWORD.sub(r"\1***@", text)
    return _URL_QUERY_VALUE.sub(r"\1***", text) if "=" in text else text


def message_of(error: BaseException) -> str:
    pydantic_core = sys.modules.get("pydantic_core")
    try:
        if pydantic_core and isinstance(
            error, pydantic_core.ValidationError
        ):  # Its own text buries the cause.
            found = error.errors(include_url=False, include_context=False, include_input=False)
            fields = [".".join(map(str, each["loc"])) for each in found]
            return "; ".join(
                f"{field}: {each['msg']}" if field else each["msg"]
                for field, each in zip(fields, found, strict=True)
            )
        hint = hint_for(error)
        return without_secrets(f"{error}: {hint}" if hint else str(error))
    except Exception:  # A user's broken __str__ must not take the node down with it.
        return "<unprintable>"


def describe(error: BaseException) -> str:
    """The error's type and message, as one would write them in a sentence."""
    message = message_of(error)
    if isinstance(error, StreamprocError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
