"""What a worker leaves in the control topic about its nodes' failures, and about their recovery."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import Final

from streamproc.metadata.control import Entry
from streamproc.metadata.dead_letters import clip
from streamproc.metadata.failures import failed_key, recovered_key, standing_failure
from streamproc.model.errors import NodeFailed, describe
from streamproc.runtime.core.services import Services

_RECOVERED_SECONDS: Final = 600.0  # Longer than a worker that fails over and over is likely to last.
_ERROR_BYTES: Final = 2500


class FailureLog:
    """Any thread may `note`, which only appends. The rest belongs to the worker's chores."""

    def __init__(self, services: Services, worker: str) -> None:
        self._services = services
        self._worker = worker
        self._unwritten: deque[tuple[str, Entry]] = deque()
        self._inherited = {node.name: self._standing(node.name) for node in services.plan.layout.nodes}
        self._watched: dict[str, tuple[Entry, float]] = {}  # With the time since which the node has run here.

    def note(self, task: str, error: BaseException) -> None:
        """The error may be that of a stage in the task."""
        services = self._services
        name = error.node if isinstance(error, NodeFailed) and error.node in services.plan.nodes else task
        entry = {
            "time": services.clock.now(),
            "error": clip(describe(error).removeprefix(f'node "{name}" failed: '), _ERROR_BYTES),
            "worker": self._worker,
            "life": services.poison_pills.life,
        }
        self._unwritten.append((failed_key(self._stored_name(name)), entry))

    def due(self, nodes: Collection[str], *, ended: bool) -> Iterator[tuple[str, Entry]]:
        """Entries to write. `nodes` run here, or did until the end. A failure comes again if that raises."""
        while self._unwritten:
            yield self._unwritten[0]
            self._unwritten.popleft()
        services, now = self._services, self._services.clock.monotonic()
        for name in nodes:
            failure = self._standing(name)
            if failure is None or failure["life"] == services.poison_pills.life:
                continue
            if name not in self._watched or self._watched[name][0] != failure:
                self._watched[name] = failure, now
            went_well = ended and not (services.shutdown.errors or services.shutdown.problems)
            has_lasted = not ended and now - self._watched[name][1] > _RECOVERED_SECONDS
            if has_lasted or (went_well and failure == self._inherited[name]):
                yield recovered_key(self._stored_name(name)), {"failed_at": failure["time"]}

    def _standing(self, name: str) -> Entry | None:
        return standing_failure(self._services.control.entries, self._stored_name(name))

    def _stored_name(self, name: str) -> str:
        return self._services.plan.layout.node(name).stored_name
