"""Which assignors a stateful node's member offers its classic group, as the group's other members allow.

Kafka admits a member only if all have an assignor in common, and librdkafka cannot offer an eager one beside
a cooperative one. So a group is all sticky, or all eager like the first release, and changes by emptying.
"""

from enum import StrEnum
from typing import Final

_CHANGE_SECONDS: Final = 5  # How long the others may take to leave too.
_MOST_CHANGES: Final = 3
_MOST_REFUSALS: Final = 8


class Offer(StrEnum):
    STICKY = "cooperative-sticky"
    # The first is only a sign: the group can choose it once no member is left that needs the second.
    RANGE_FOR_NOW = "roundrobin,range"
    RANGE = "range"


class Negotiation:
    """The member joins anew whenever `offer` changes, and after each refusal."""

    def __init__(self) -> None:
        self.offer = Offer.STICKY
        self._eager_offer = Offer.RANGE_FOR_NOW
        self._insists_until = -float("inf")
        self._changes = 0
        self._refusals = 0

    def refused(self, now: float) -> bool:
        """Returns whether to try again. If not, the group has members that take none of our offers."""
        if now >= self._insists_until:
            self._refusals += 1
            self.offer = self._eager_offer if self.offer is Offer.STICKY else Offer.STICKY
        return self._refusals <= _MOST_REFUSALS

    def admitted(self) -> None:
        self._refusals, self._insists_until = 0, -float("inf")

    def settle_for_range(self) -> None:
        """The group then stays on `range` for as long as this member is in it."""
        self.offer = self._eager_offer = Offer.RANGE

    def group_chose(self, assignor: str | None, now: float) -> None:
        """After a rebalance under `RANGE_FOR_NOW`. `None` if the group would not say."""
        if assignor == "range":
            return
        self._changes += 1
        if assignor is None or self._changes > _MOST_CHANGES:
            self.settle_for_range()
        else:
            self.offer, self._insists_until = Offer.STICKY, now + _CHANGE_SECONDS
