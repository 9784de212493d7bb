"""Checks of single option values. Each names the field that it refuses and returns the plain value."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, cast, get_args

from streamproc.model.clock import Duration, seconds
from streamproc.model.errors import DefinitionError

Check = Callable[[object, str], object]


def count(minimum: int) -> Check:
    def check(value: object, field: str) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
            raise DefinitionError(f"{field} must be a whole number, {minimum} or more, not {value!r}")
        return value

    return check


def number(allowed: Callable[[float], bool], wording: str) -> Check:
    def check(value: object, field: str) -> float:
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not math.isfinite(value)
            or not allowed(value)
        ):
            raise DefinitionError(f"{field} must be a number {wording}, not {value!r}")
        return float(value)

    return check


def duration(*, positive: bool = False) -> Check:
    return lambda value, field: seconds(cast(Duration, value), field, positive=positive)


def one_of(literal: object) -> Check:
    choices = get_args(literal)

    def check(value: object, field: str) -> object:
        if value not in choices:
            listed = ", ".join(f'"{choice}"' for choice in choices)
            raise DefinitionError(f"{field} must be one of {listed}, not {value!r}")
        return value

    return check


def instance(kind: type) -> Check:
    def check(value: object, field: str) -> object:
        if not isinstance(value, kind):
            raise DefinitionError(f"{field} must be {kind.__name__}(...), not {value!r}")
        return value

    return check


def flag(value: object, field: str) -> object:
    if not isinstance(value, bool):
        raise DefinitionError(f"{field} must be True or False, not {value!r}")
    return value


def plain_function(value: object, field: str) -> object:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise DefinitionError(f"{field} must be a plain function of the value, not {value!r}")
    return value


def optional(check: Check) -> Check:
    return lambda value, field: None if value is None else check(value, field)


def shared_name(value: object, field: str) -> str:
    """The name of a breaker or rate limit. It goes into Redis keys, logs and terminals."""
    if not isinstance(value, str) or not 0 < len(value) <= 200 or not value.isprintable():
        raise DefinitionError(f"{field} must be 1 to 200 printable characters, not {value!r:.80}")
    return value


def check_values(
    values: Mapping[str, object], checks: Mapping[str, Check], owner: str = ""
) -> dict[str, Any]:
    """The plain values. Refuses all the bad ones at once."""
    plain: dict[str, Any] = {}
    problems: list[str] = []
    for field, value in values.items():
        try:
            plain[field] = checks[field](value, owner + field)
        except DefinitionError as error:
            problems += error.problems
    if problems:
        raise DefinitionError(*problems)
    return plain


def check_fields(options: object, checks: Mapping[str, Check], *, skip: object = ...) -> None:
    """Replace a frozen dataclass's fields by their plain values, but for those that hold `skip`."""
    given = {field: value for field in checks if (value := getattr(options, field)) is not skip}
    vars(options).update(check_values(given, checks, f"{type(options).__name__}."))
