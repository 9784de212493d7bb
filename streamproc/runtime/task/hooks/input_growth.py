"""Stops a node with state once a topic that it reads has gained partitions.

From 2 partitions to 3, keys also move between the old two, and would meet empty state there. Looking now and
then would let some through. So the count is asked for before each commit of input from a user's topic.
Our own producers learn of new partitions only after minutes, so for `.in` now and then will do.
"""

from contextlib import suppress
from typing import Final

from streamproc.broker.interface import BrokerError, WriteFailed
from streamproc.metadata.generations import outgrown
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.seams import CommitHook

_LOOK_SECONDS: Final = 2.0
_PATIENCE_SECONDS: Final = 1.0  # The transaction may be open. Without an answer by then, it commits.


class InputGrowth(CommitHook):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._thread = SideThread(f"{node.name}-growth")
        self._look_at = node.monotonic() + _LOOK_SECONDS
        self._found: str | None = None  # No lock: the side thread sets it, and nothing clears it.
        self._stopped = False  # And nothing is left of what had run since the last commit.

    @property
    def blocked(self) -> str | None:
        return self._found

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._found and not self._stopped:
            self._stop()
        if not (self._found or self._thread.unfinished) and self._node.monotonic() >= self._look_at:
            self._thread.submit(self._look)

    def prepare(self) -> None:
        has_read = any(each.changed and not each.own for each in self._task.partitions.values())
        slow = self._thread.unfinished > 1  # One look may be under way, but more say that no answer comes.
        if has_read and not (self._found or slow):
            with suppress(TimeoutError):
                self._thread.call(self._look, _PATIENCE_SECONDS)
        if self._found and not self._stopped:
            self._stop()

    def close(self, seconds: float) -> None:
        self._thread.close(0)

    def _look(self) -> None:
        layout, services = self._node.layout, self._node.services
        self._look_at = self._node.monotonic() + _LOOK_SECONDS
        with suppress(BrokerError):
            counts = {**services.partition_counts, **services.broker.partition_counts(layout.topics)}
            self._found = self._found or outgrown(layout, counts)

    def _stop(self) -> None:
        node, self._stopped = self._node, True
        node.log.error('node "%s" has stopped: %s', node.name, self._found)
        if node.services.settings.until_done:  # It would never be.
            node.services.shutdown.problems.append(f'node "{node.name}" has stopped: {self._found}')
            node.services.shutdown.request()
        raise WriteFailed("its input has gained partitions")
