"""The row that a failed item becomes on an error hop."""

import base64
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Final

from streamproc.model.errors import CodecUnavailable, DefinitionError, ItemError, RetryExhausted, message_of

SEPARATOR: Final = "; "
# An error row has to fit in a record, whatever the error says.
MAX_LISTED: Final = 50
MAX_TEXT: Final = 500


@dataclass(frozen=True)
class ErrorFields:
    """The names of the fields that an error row adds. `None` leaves one out."""

    count_field: str | None = "error_count"
    description_field: str | None = "error_description"
    fields_field: str | None = "error_fields"
    codes_field: str | None = "error_codes"

    def __post_init__(self) -> None:
        named = {option: name for option, name in asdict(self).items() if name is not None}
        for option, name in named.items():
            if not isinstance(name, str) or not name:
                raise DefinitionError(f"{option} must be a field name or None, not {name!r}")
        if len(set(named.values())) < len(named):
            raise DefinitionError(f"the fields of an error row need different names, not {named}")


_Problem = tuple[str, str, str]  # Its description, field and code.


def error_row(
    fields: ErrorFields, error: BaseException, raw: bytes | None, decode: Callable[[bytes], Any]
) -> dict[str, Any]:
    """The input plus its errors. `decode` is the codec's own, without validation."""
    problems = list(_problems(error))
    descriptions, names, codes = map(_bounded, problems[0]) if len(problems) == 1 else _listed(problems)
    added: dict[Any, Any] = {
        fields.count_field: len(problems),
        fields.description_field: descriptions,
        fields.fields_field: names,
        fields.codes_field: codes,
    }
    added.pop(None, None)
    row = _input(raw, decode)
    if not added.keys().isdisjoint(row):
        row = {"input" if "value" in added else "value": row}
    return row | added


def problems_by_field(error: BaseException) -> dict[str, str]:
    """The key "" stands for the item as a whole."""
    return {_bounded(field): _bounded(text) for text, field, _ in islice(_problems(error), MAX_LISTED)}


def _listed(problems: list[_Problem]) -> Iterator[str]:
    for part in range(3):
        yield SEPARATOR.join([_bounded(each[part]) for each in problems[:MAX_LISTED]])


def _input(raw: bytes | None, decode: Callable[[bytes], Any]) -> dict[str, Any]:
    if raw is None:
        return {"value": None}
    try:
        value = decode(raw)
    except CodecUnavailable:
        raise
    except Exception:
        value = raw
    if type(value) is dict or isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, bytes):
        return {"value": value}
    try:
        return {"raw": value.decode()}
    except UnicodeDecodeError:
        return {"raw_base64": base64.b64encode(value).decode()}


def _problems(error: BaseException) -> Iterator[_Problem]:
    pydantic_core = sys.modules.get("pydantic_core")
    if isinstance(error, RetryExhausted) and error.__cause__:
        yield from _problems(error.__cause__)
    elif isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _problems(member)
    elif isinstance(error, ItemError):
        yield message_of(error), error.field or "", error.code or type(error).__name__
    elif pydantic_core and isinstance(error, pydantic_core.ValidationError):
        for each in error.errors(include_url=False, include_context=False, include_input=False):
            yield each["msg"], ".".join(map(str, each["loc"])), each["type"]
    else:
        yield message_of(error) or type(error).__name__, "", type(error).__name__


def _bounded(text: object) -> str:
    """Short, valid as UTF-8, and free of the separator, so that the three lists stay in step."""
    whole = str(text)
    short = whole if len(whole) <= MAX_TEXT else whole[: MAX_TEXT - 1] + "…"
    short = short.replace(SEPARATOR, ", ")
    return short if short.isascii() else short.encode(errors="backslashreplace").decode()
