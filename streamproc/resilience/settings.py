"""Options with nothing left unset, as the runtime and policies read them, and their last defaults."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from streamproc.model.clock import Clock, SystemClock
from streamproc.resilience.backoff import Backoff
from streamproc.resilience.classifier import Rules

OnItemFailure = Literal["fail", "skip", "dead_letter", "hold"]
WhenOpen = Literal["fail", "pause"]

_NO_BACKOFF: Final = Backoff.none()
_NODE_BACKOFF: Final = Backoff.exponential(1, max_delay=30)
_SYSTEM_CLOCK: Final = SystemClock()


@dataclass(frozen=True, kw_only=True)
class ItemRetrySettings:
    max_retries: int = 0
    backoff: Backoff = _NO_BACKOFF
    transient: Rules | None = None


@dataclass(frozen=True, kw_only=True)
class NodeRestartSettings:
    max_restarts: int = 0
    backoff: Backoff = _NODE_BACKOFF
    max_replay_window: int = 10_000
    reset_after_items: int | None = None


@dataclass(frozen=True, kw_only=True)
class NodeRetrySettings:
    max_retries: int = 0
    backoff: Backoff = _NODE_BACKOFF
    transient: Rules | None = None


@dataclass(frozen=True, kw_only=True)
class BreakerSettings:
    name: str
    consecutive_failures: int | None = 5
    failure_rate: float | None = None
    minimum_calls: int = 20
    window: float = 30.0
    open_duration: float = 30.0
    half_open_probes: int = 1
    probe_successes: int = 1
    when_open: WhenOpen = "fail"
    max_pause: float | None = 300.0


@dataclass(frozen=True, kw_only=True)
class RateLimitSettings:
    name: str
    calls: int
    per: float = 1.0
    burst: int
    # Nodes that share a limit may differ in these two.
    cost: Callable[[Any], float] | None = field(default=None, compare=False)
    obey_retry_after: bool = field(default=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class ErrorLimitsSettings:
    max_errors: int | None = None
    max_percent: float | None = None
    min_rows: int = 0
    window: float | None = None


@dataclass(frozen=True, kw_only=True)
class Resilience:
    """One node's options, after inheritance. Durations are seconds."""

    item_retry: ItemRetrySettings = ItemRetrySettings()
    node_restart: NodeRestartSettings = NodeRestartSettings()
    node_retry: NodeRetrySettings = NodeRetrySettings()
    breaker: BreakerSettings | None = None
    rate_limit: RateLimitSettings | None = None  # The first, of a node that has several.
    other_rate_limits: tuple[RateLimitSettings, ...] = ()
    error_limits: ErrorLimitsSettings | None = None
    on_item_failure: OnItemFailure | Literal["error_hop"] = "fail"
    timeout: float | None = None
    clock: Clock = _SYSTEM_CLOCK

    @property
    def rate_limits(self) -> tuple[RateLimitSettings, ...]:
        return (self.rate_limit, *self.other_rate_limits) if self.rate_limit else ()
