"""Polling, and backpressure: a lane that holds too much is paused until it has worked off half."""

import time
from typing import Final

from streamproc.broker.interface import OffsetOutOfRange
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.task.dispatch import RUN_LENGTH
from streamproc.runtime.task.group_member import Session

# A pause throws away what the client has fetched ahead. So a node that keeps up is never paused: it
# polls for a full batch only when it is short of work, and otherwise just enough to stay in its group.
_SHORT_OF_WORK: Final = 2 * RUN_LENGTH
_TRICKLE: Final = 200
_TRICKLE_SECONDS: Final = 0.1
_FULL_BACKLOG: Final = 10_000
_FULL_BACKLOGS: Final = 100_000  # Of all lanes together.


class Intake:
    def __init__(self, host: Host, session: Session) -> None:
        self._host = host
        self._session = session
        self._paused: set[Lane] = set()
        self._polled_at = 0.0
        self._record_bytes = host.plan.max_buffer_bytes // 64  # As last seen. At first, assume large ones.
        self.fetches = 0
        self.fetched_at = 0.0

    @property
    def hungry(self) -> bool:
        moving = [lane for lane in self._host.lanes.values() if not lane.stalled and lane not in self._paused]
        return sum(len(lane.backlog) for lane in moving) < _SHORT_OF_WORK

    def poll(self, timeout: float) -> None:
        self._pause_or_resume()
        hungry = self.hungry
        if not (hungry or timeout or time.monotonic() - self._polled_at > _TRICKLE_SECONDS):
            return None
        fitting = max(self._host.plan.max_buffer_bytes // 4 // max(self._record_bytes, 1), 1)
        try:
            batches = self._session.consumer.poll(min(RUN_LENGTH if hungry else _TRICKLE, fitting), timeout)
        except OffsetOutOfRange as error:
            return self._session.skip_lost_range(error.partition)
        finally:
            self._polled_at = time.monotonic()
        for fetched in batches:
            self.fetches, self.fetched_at = self.fetches + 1, self._polled_at
            if (lane := self._host.lanes.get(fetched.partition)) is None:
                continue
            before = lane.bytes
            if gone := lane.receive(fetched):
                self._host.log.warning(
                    'node "%s" gives up %d unsettled records that were compacted out of %s, from offset %d',
                    *(self._host.name, len(gone), lane.partition, gone[0]),
                )
            if fetched.messages:
                self._record_bytes = (lane.bytes - before) // len(fetched.messages)
        return None

    def _pause_or_resume(self) -> None:
        lanes = self._host.lanes.values()
        self._paused.intersection_update(lanes)
        loaded = [lane for lane in lanes if lane.backlog or lane.items or lane in self._paused]
        for lane in loaded:
            fill = max(
                lane.bytes * len(loaded) / self._host.plan.max_buffer_bytes,
                len(lane.backlog) / min(_FULL_BACKLOG, _FULL_BACKLOGS / len(loaded)),
            )
            if fill >= 1 and lane not in self._paused:
                self._paused.add(lane)
                self._session.consumer.pause([lane.partition])
            elif fill <= 0.5 and lane in self._paused:
                self._paused.remove(lane)
                self._session.consumer.resume([lane.partition])
