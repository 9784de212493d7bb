"""Which failures are worth another try, and when."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any, Final

from streamproc.model.errors import DefinitionError, Transient, describe
from streamproc.resilience.client_errors import by_default, causes, headers_of

log = logging.getLogger(__name__)

# Types add to the default rules. A predicate's True or False is final, and its None leaves it to them.
Rules = type[BaseException] | Sequence[type[BaseException]] | Callable[[Any], bool | None]

# A server must not be able to park a key for good.
LONGEST_RETRY_AFTER: Final = 86400.0


def _by_rules(error: BaseException, rules: Rules) -> bool | None:
    if isinstance(rules, type):
        return isinstance(error, rules) or None
    if isinstance(rules, Sequence):
        return isinstance(error, tuple(rules)) or None
    try:
        return rules(error)
    except Exception as broken:  # Such as `error.status` on an error that has none.
        log.warning("the transient= predicate raised %s; the default rules decide", describe(broken))
        return None


def is_transient(error: BaseException, rules: Rules | None = None) -> bool:
    verdict = None if rules is None else _by_rules(error, rules)
    return by_default(error) if verdict is None else bool(verdict)


def check_rules(rules: object, field: str) -> object:
    if callable(rules) and not isinstance(rules, type):
        return rules
    kinds = tuple(rules) if isinstance(rules, list | tuple | set | frozenset) else (rules,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise DefinitionError(f"{field} must be exception types or a function of the error, not {rules!r}")
    return kinds


def retry_after(error: BaseException, now: float) -> float | None:
    """The seconds that the error, or a cause of it, asks to be left alone for, if it does."""
    for each in causes(error):
        wait = each.retry_after if isinstance(each, Transient) else _asked_for(headers_of(each), now)
        if isinstance(wait, int | float) and not math.isnan(wait):
            return min(max(wait, 0.0), LONGEST_RETRY_AFTER)
    return None


def _asked_for(headers: dict[str, Any], now: float) -> float | None:
    for name in ("retry-after-ms", "grpc-retry-pushback-ms"):
        with suppress(KeyError, TypeError, ValueError):
            return float(headers[name]) / 1000
    value = headers.get("retry-after")
    if not isinstance(value, str):
        return None
    with suppress(ValueError):
        return float(value)
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    return None
