"""Resilience options as users write them, and their inheritance.

A field that is left unset comes from the topology, then the profile, then `settings.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from typing import Any, ClassVar, Final, Literal, TypedDict

from streamproc.model.clock import Clock, Duration
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.resilience.backoff import Backoff
from streamproc.resilience.checks import Check, count, duration, instance, number, one_of, optional
from streamproc.resilience.classifier import Rules, check_rules
from streamproc.resilience.policy import Policy, check_policy
from streamproc.resilience.settings import (
    BreakerSettings,
    ErrorLimitsSettings,
    ItemRetrySettings,
    OnItemFailure,
    RateLimitSettings,
    WhenOpen,
)
from streamproc.resilience.settings import Resilience as Resilience

Profile = Literal["default", "high_throughput"]


class Unset(Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "<inherited>"


UNSET: Final = Unset.UNSET


class _Options:
    _checks: ClassVar[Mapping[str, Check]]

    def __post_init__(self) -> None:
        checks.check_fields(self, self._checks, skip=UNSET)


@dataclass(frozen=True, kw_only=True)
class ItemRetry(_Options):
    """Try an item's failed step again. `transient` adds to what counts as worth it."""

    max_retries: int | Unset = UNSET
    backoff: Backoff | Unset = UNSET
    transient: Rules | Unset | None = UNSET

    _checks: ClassVar = {
        "max_retries": count(0),
        "backoff": instance(Backoff),
        "transient": optional(check_rules),
    }


@dataclass(frozen=True, kw_only=True)
class NodeRestart(_Options):
    """Reopen a failed node's resources and go on from its checkpoint."""

    max_restarts: int | Unset = UNSET
    backoff: Backoff | Unset = UNSET
    max_replay_window: int | Unset = UNSET
    reset_after_items: int | Unset | None = UNSET

    _checks: ClassVar = {
        "max_restarts": count(0),
        "backoff": instance(Backoff),
        "max_replay_window": count(1),
        "reset_after_items": optional(count(1)),
    }


@dataclass(frozen=True, kw_only=True)
class NodeRetry(_Options):
    """Set a node up again when it failed before it had consumed anything."""

    max_retries: int | Unset = UNSET
    backoff: Backoff | Unset = UNSET
    transient: Rules | Unset | None = UNSET

    _checks: ClassVar = ItemRetry._checks


@dataclass(frozen=True)
class Breaker(_Options):
    """A circuit breaker around every attempt. All nodes that give the same name share it."""

    name: str
    _: KW_ONLY
    consecutive_failures: int | Unset | None = UNSET
    failure_rate: float | Unset | None = UNSET
    minimum_calls: int | Unset = UNSET
    window: Duration | Unset = UNSET
    open_duration: Duration | Unset = UNSET
    half_open_probes: int | Unset = UNSET
    probe_successes: int | Unset = UNSET
    when_open: WhenOpen | Unset = UNSET
    max_pause: Duration | Unset | None = UNSET

    _checks: ClassVar = {
        "name": checks.shared_name,
        "consecutive_failures": optional(count(1)),
        "failure_rate": optional(number(lambda rate: 0 < rate <= 1, "above 0 and at most 1")),
        "minimum_calls": count(1),
        "window": duration(positive=True),
        "open_duration": duration(positive=True),
        "half_open_probes": count(1),
        "probe_successes": count(1),
        "when_open": one_of(WhenOpen),
        "max_pause": optional(duration()),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.consecutive_failures is None and self.failure_rate is None:
            raise DefinitionError(_never_trips(self.name))


@dataclass(frozen=True)
class RateLimit(_Options):
    """At most `calls` tokens in `per`, over all nodes that give the same name.

    A call takes one, or `cost(value)` for each of its items. `burst` may be taken at once after a quiet
    spell; by default it is `calls`. With `obey_retry_after`, a Retry-After stops the limit until then.
    """

    name: str
    _: KW_ONLY
    calls: int
    per: Duration | Unset = UNSET
    burst: int | Unset = UNSET
    cost: Callable[[Any], float] | Unset | None = UNSET
    obey_retry_after: bool | Unset = UNSET

    _checks: ClassVar = {
        "name": checks.shared_name,
        "calls": count(1),
        "per": duration(positive=True),
        "burst": count(1),
        "cost": optional(checks.plain_function),
        "obey_retry_after": checks.flag,
    }


@dataclass(frozen=True, kw_only=True)
class ErrorLimits(_Options):
    """Halt the topology when too many of a node's items fail. `None` is no limit, and 0 allows none."""

    max_errors: int | Unset | None = UNSET
    max_percent: float | Unset | None = UNSET
    min_rows: int | Unset = UNSET
    window: Duration | Unset | None = UNSET

    _checks: ClassVar = {
        "max_errors": optional(count(0)),
        "max_percent": optional(number(lambda percent: 0 <= percent <= 100, "from 0 to 100")),
        "min_rows": count(0),
        "window": optional(duration(positive=True)),
    }


class ResilienceKeywords(TypedDict, total=False):
    """What a topology and a node both take. `None` on a node switches off what the topology set."""

    item_retry: ItemRetry
    node_restart: NodeRestart
    node_retry: NodeRetry
    breaker: Breaker | None
    rate_limit: RateLimit | Sequence[RateLimit] | None
    error_limits: ErrorLimits | None
    on_item_failure: OnItemFailure
    timeout: Duration | None
    policy: Policy | type[Policy] | None
    clock: Clock


def _check_clock(clock: object, field: str) -> object:
    if isinstance(clock, type) or not callable(getattr(clock, "now", None)):
        raise DefinitionError(f"{field} must be an object with a now() method, not {clock!r}")
    return clock


def _check_rate_limits(limits: object, field: str) -> object:
    if not isinstance(limits, list | tuple):
        return instance(RateLimit)(limits, field)
    for place, limit in enumerate(limits):
        instance(RateLimit)(limit, f"each of {field}")
        if any(limit.name == earlier.name for earlier in limits[:place]):
            raise DefinitionError(f'{field} has "{limit.name}" twice; give each limit a name of its own')
    return limits


_KEYWORDS: Final[Mapping[str, Check]] = {
    "item_retry": instance(ItemRetry),
    "node_restart": instance(NodeRestart),
    "node_retry": instance(NodeRetry),
    "breaker": optional(instance(Breaker)),
    "rate_limit": optional(_check_rate_limits),
    "error_limits": optional(instance(ErrorLimits)),
    "on_item_failure": one_of(OnItemFailure),
    "timeout": optional(duration(positive=True)),
    "policy": optional(check_policy),
    "clock": _check_clock,
}

_PROFILES: Final[Mapping[Profile, Resilience]] = {
    "default": Resilience(
        item_retry=ItemRetrySettings(max_retries=3, backoff=Backoff.exponential(0.2, max_delay=30))
    ),
    "high_throughput": Resilience(),
}


def check_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    """The keywords' plain values. Refuses all unknown keywords and bad values at once."""
    if unknown := sorted(keywords.keys() - _KEYWORDS.keys()):
        raise DefinitionError(*(f"{keyword}= is not an option" for keyword in unknown))
    return checks.check_values(keywords, _KEYWORDS)


def resolve(profile: Profile, topology: ResilienceKeywords, node: ResilienceKeywords) -> Resilience:
    one_of(Profile)(profile, "profile")
    merged: dict[str, Any] = {}
    for keywords in (topology, node):
        for keyword, value in check_keywords(keywords).items():
            if keyword == "rate_limit":
                merged[keyword] = _inherit_limits(merged.get(keyword, []), value)
            elif isinstance(value, _Options):
                merged[keyword] = (merged.get(keyword) or {}) | _given(value)
            elif keyword != "policy":
                merged[keyword] = value

    base = _PROFILES[profile]
    for layer in ("item_retry", "node_restart", "node_retry"):
        merged[layer] = replace(getattr(base, layer), **merged.get(layer, {}))
    if breaker := merged.get("breaker"):
        merged["breaker"] = breaker = BreakerSettings(**breaker)
        if breaker.consecutive_failures is None and breaker.failure_rate is None:
            raise DefinitionError(_never_trips(breaker.name))
    limits = [RateLimitSettings(**{"burst": each["calls"]} | each) for each in merged.pop("rate_limit", ())]
    if limits:
        merged |= {"rate_limit": limits[0], "other_rate_limits": tuple(limits[1:])}
    if merged.get("error_limits") is not None:
        merged["error_limits"] = ErrorLimitsSettings(**merged["error_limits"])
    return replace(base, **merged)


def _given(options: _Options) -> dict[str, Any]:
    return {field: setting for field, setting in vars(options).items() if setting is not UNSET}


def _inherit_limits(
    defaults: Sequence[dict[str, Any]], own: RateLimit | Sequence[RateLimit] | None
) -> list[dict[str, Any]]:
    """Each from the default of its name. A lone one also takes its pace from a lone default of another."""
    by_name = {each["name"]: each for each in defaults}
    if not isinstance(own, RateLimit):
        return [by_name.get(limit.name, {}) | _given(limit) for limit in own or ()]
    lone = defaults[0] if len(defaults) == 1 and not defaults[0].get("cost") else {}
    pace = {field: lone[field] for field in ("per", "burst") if field in lone}
    return [by_name.get(own.name, pace) | _given(own)]


def _never_trips(name: str) -> str:
    return f'Breaker "{name}" could never open: set consecutive_failures or failure_rate'
