"""A static member's claim to its instance id.

Kafka refuses the id when a second worker has it, but also when nothing is wrong: the new protocol
keeps a dead member's id for the rest of its session, and a join that is sent twice fences its sender.
Either ends the client, so a member tries again with a new one, and gives up only if the refusals go on.
"""

from confluent_kafka import KafkaError

from streamproc.broker.interface import BrokerError
from streamproc.broker.kafka.watch import logger

_PAUSE_SECONDS = 2
_EPISODE_SECONDS = 75  # Longer than the 60 s that a broker allows a session, unless told otherwise.
# Each broken connection can make a member fence itself once, and those come in bursts. A twin never stops.
_MOST_FENCINGS = 5


def refuses_the_id(error: KafkaError) -> bool:
    return _is(error, KafkaError.UNRELEASED_INSTANCE_ID) or _is(error, KafkaError.FENCED_INSTANCE_ID)


class Claim:
    def __init__(self, group: str) -> None:
        self._group = group
        self._last_at = -float("inf")
        self._unreleased_since: float | None = None
        self._fencings = 0

    def next_try(self, refusal: KafkaError, now: float) -> float:
        """When to join again. Raises `BrokerError` once another worker must have the id."""
        if now - self._last_at > _EPISODE_SECONDS:
            self._unreleased_since, self._fencings = None, 0
        self._last_at = now
        if _is(refusal, KafkaError.FENCED_INSTANCE_ID):
            self._fencings += 1
            is_taken = self._fencings > _MOST_FENCINGS
        else:
            if self._unreleased_since is None:
                self._unreleased_since = now
            is_taken = now - self._unreleased_since > _EPISODE_SECONDS
        if is_taken:
            raise BrokerError(
                f'another worker in group "{self._group}" has the same --instance-id;'
                " give each worker an id of its own"
            )
        logger.info(
            'group "%s" has another holder of this --instance-id, and will be asked again', self._group
        )
        return now + _PAUSE_SECONDS


def _is(error: KafkaError, code: int) -> bool:
    """Fatal errors all have one code, so only the text tells them apart."""
    return KafkaError(code).str() in error.str()
