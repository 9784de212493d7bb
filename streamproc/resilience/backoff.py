"""The wait before a retry or a restart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Literal, Self

from streamproc.model.chance import chance
from streamproc.model.clock import Duration, seconds
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks

Kind = Literal["none", "constant", "linear", "exponential", "custom"]
Jitter = Literal["none", "full", "equal"]

# A century: an uncapped curve has to stay a number that can be added to a time.
_LONGEST: Final = 100 * 365 * 86400.0

_CHECKS: Final = {
    "kind": checks.one_of(Kind),
    "base_delay": checks.duration(),
    "factor": checks.number(lambda factor: factor >= 1, "of 1 or more"),
    "max_delay": checks.optional(checks.duration()),
    "jitter": checks.one_of(Jitter),
}


@dataclass(frozen=True, kw_only=True)
class Backoff:
    """Make one with a class method, and adjust it with `dataclasses.replace`.

    `max_delay` caps the delay after jitter; `None` or 0 is no cap. "full" jitter waits between nothing
    and the delay, "equal" between half of it and all of it.
    """

    kind: Kind = "none"
    base_delay: Duration = 0.0
    factor: float = 2.0
    max_delay: Duration | None = None
    jitter: Jitter = "none"
    custom_delay: Callable[[int], Duration] | None = None

    def __post_init__(self) -> None:
        checks.check_fields(self, _CHECKS)
        if self.kind == "custom" and not callable(self.custom_delay):
            raise DefinitionError(
                f"Backoff.custom_delay must be a function of the retry number, not {self.custom_delay!r}"
            )

    @classmethod
    def none(cls) -> Self:
        return cls()

    @classmethod
    def constant(cls, delay: Duration, *, jitter: Jitter = "none") -> Self:
        return cls(kind="constant", base_delay=delay, jitter=jitter)

    @classmethod
    def linear(cls, step: Duration, *, max_delay: Duration | None = None, jitter: Jitter = "equal") -> Self:
        return cls(kind="linear", base_delay=step, max_delay=max_delay, jitter=jitter)

    @classmethod
    def exponential(
        cls,
        base_delay: Duration,
        *,
        factor: float = 2.0,
        max_delay: Duration | None = None,
        jitter: Jitter = "full",
    ) -> Self:
        return cls(
            kind="exponential", base_delay=base_delay, factor=factor, max_delay=max_delay, jitter=jitter
        )

    @classmethod
    def custom(cls, delay_for_retry: Callable[[int], Duration]) -> Self:
        """Wait what the function returns for the retry's number, without jitter."""
        return cls(kind="custom", custom_delay=delay_for_retry)

    def delay_for(self, retry: int) -> float:
        """Seconds to wait before a retry. The first retry is number 1."""
        if retry < 1:
            raise ValueError(f"retries are numbered from 1, not {retry}")
        if self.kind == "custom" and self.custom_delay:
            delay = seconds(self.custom_delay(retry), "the result of Backoff.custom_delay")
        else:
            delay = self._jittered(min(self._curve(retry), _LONGEST))
        return min(delay, seconds(self.max_delay or 0, "max_delay") or _LONGEST)

    def _curve(self, retry: int) -> float:
        base = seconds(self.base_delay, "base_delay")
        if self.kind == "none" or base == 0:
            return 0.0
        if self.kind == "constant":
            return base
        try:
            return base * (retry if self.kind == "linear" else self.factor ** (retry - 1))
        except OverflowError:
            return _LONGEST

    def _jittered(self, delay: float) -> float:
        if self.jitter == "none":
            return delay
        return chance.uniform(0 if self.jitter == "full" else delay / 2, delay)
