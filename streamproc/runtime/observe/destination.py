"""Where a node's lineage records go: the lineage topic, or a function of the user's."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from inspect import iscoroutine
from typing import Any, Final

from streamproc.model.errors import describe
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.seams import CommitHook
from streamproc.telemetry.lineage import Lineage, LineageRecord, encode_record

MOST_WAITING: Final = 50_000
_CLOSING_SHARE: Final = 0.2  # Of the grace period.


def destination(host: Host, options: Lineage) -> Callable[[Mapping[str, Any]], None]:
    plan = host.shared.plan
    if sink := options.sink or plan.context.lineage_sink:
        host.hooks.append(feeder := SinkFeeder(host, sink))
        return feeder.add
    topic, outbox = str(plan.layout.lineage_topic), host.outbox
    return lambda facts: outbox.extend(topic, [(encode_record(facts), facts["id"].encode(), 0, None)])


class SinkFeeder(CommitHook):
    """The sink hears only of what is committed, so a crash may cost it records but never repeats one."""

    def __init__(self, host: Host, sink: Callable[[LineageRecord], object]) -> None:
        self._host = host
        self._sink = sink
        self._thread = SideThread(f"{host.name}-lineage", host.wake.set)
        self._uncommitted: list[Mapping[str, Any]] = []
        self._handed: deque[tuple[Future[None], int]] = deque()
        self._waiting = 0

    def add(self, facts: Mapping[str, Any]) -> None:
        self._uncommitted.append(facts)

    def committed(self) -> None:
        if self._uncommitted:
            records, self._uncommitted = self._uncommitted, []
            self._handed.append((self._thread.submit(partial(self._feed, records)), len(records)))
            self._waiting += len(records)

    def rolled_back(self) -> None:
        self._uncommitted = []

    def tick(self, now: float, *, held: bool) -> None:
        if self._uncommitted and not any(partition.changed for partition in self._host.partitions.values()):
            self._host.outbox.urgent = True  # A refused request changes no checkpoint.
        while self._handed and self._handed[0][0].done():
            self._waiting -= self._handed.popleft()[1]

    @property
    def busy(self) -> bool:
        return bool(self._handed)

    @property
    def blocked(self) -> str | None:
        return "the lineage sink is behind" if self._waiting > MOST_WAITING else None

    def close(self) -> None:
        wait([future for future, _ in self._handed], self._host.shared.settings.grace * _CLOSING_SHARE)
        self._thread.close()

    def _feed(self, records: list[Mapping[str, Any]]) -> None:
        for facts in records:
            try:
                if iscoroutine(returned := self._sink(LineageRecord(**facts))):
                    import asyncio

                    asyncio.run(returned)
            except Exception as error:
                self._host.log.warning(
                    'node "%s": the lineage sink lost a record: %s', self._host.name, describe(error)
                )
