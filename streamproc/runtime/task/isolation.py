"""After repeated deaths, a node commits before every few items, until it has found the one that kills."""

from collections.abc import Callable, Sequence

from streamproc.runtime.core.context import Host
from streamproc.runtime.core.jobs import Attempt, Job, Run
from streamproc.runtime.core.partition import Lane


class Isolation:
    def __init__(self, host: Host, commit: Callable[[], None]) -> None:
        self._host = host
        self._commit = commit
        self._striding: set[Lane] = set()  # The lanes of the stride that is under way.
        self._locked = False
        self._convictions = 0  # Those in this process that the node has heard of.

    def allowance(self, *, busy: bool) -> int | None:
        """How many items may start now, if there is a limit."""
        if self._striding and not busy:
            self._end_stride()
        if self._convictions != self._host.shared.convictions:
            self._clear_lanes()
        strides = []
        for lane in self._host.lanes.values():
            if lane.drained and lane.guard.suspicion.starts:  # Nothing is left here that could kill.
                lane.guard.clear()
                lane.changed = True
            if lane.guard.stride and (lane.backlog or lane.items):
                strides.append(lane.guard.stride)
        if not strides:
            return 0 if self._striding else None
        if busy:
            return 0
        # One suspect at a time in the whole process, or another node's killer would frame this one's item.
        if min(strides) == 1 and not self._locked:
            self._locked = self._host.shared.alone.acquire(blocking=False)
            return int(self._locked)
        return min(strides)

    def begin_stride(self, jobs: Sequence[Job]) -> None:
        """Commit what is about to run. The jobs must not start if this raises."""
        for job in jobs:
            if isinstance(job, Run):
                self._enter_stride(job.lane, job.messages[0].offset())
            elif isinstance(job, Attempt):
                for flow in job.flows:
                    self._enter_stride(flow.item.lane, flow.item.offset)
        if jobs:
            self._commit()
        elif not self._striding:
            self.unlock()

    def acquit_all(self) -> None:
        """The killer is found, which explains the deaths that were held against other lanes and nodes too."""
        self._host.shared.convictions += 1
        self._clear_lanes()

    def unlock(self) -> None:
        if self._locked:
            self._locked = False
            self._host.shared.alone.release()

    def _clear_lanes(self) -> None:
        self._convictions = self._host.shared.convictions
        for lane in self._host.lanes.values():
            lane.guard.clear()
            lane.changed = True

    def _enter_stride(self, lane: Lane, offset: int) -> None:
        self._striding.add(lane)
        if lane.guard.stride:
            lane.guard.begin_stride(offset)
            lane.changed = True

    def _end_stride(self) -> None:
        for lane in self._striding:
            if lane.guard.stride:
                lane.guard.survived_stride()
                lane.changed = True
        self._striding.clear()
        try:
            self._commit()
        finally:
            self.unlock()
