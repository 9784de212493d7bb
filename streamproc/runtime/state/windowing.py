"""An aggregate's or a join's watermarks, and the closing of its windows as they move."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Final

from streamproc.model.errors import CodecUnavailable
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES, CODEC_WAIT, CommitHook
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import TIME, WATERMARKS, WatermarkEmitter, watermark_readers
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.runtime.worker.completion import BUSY, FLUSHED
from streamproc.windows.assigners import Session
from streamproc.windows.layout import ABSENT, WINDOW, WINDOWS_END, time_of, window_prefix
from streamproc.windows.watermarks import NEVER, Ends, Origin, Progress, Upstream, Watermark

_SLICE: Final = 5000  # The entries to close in one turn.

# Writes what a window's entry comes to. It gets the store, the entry and its value.
Close = Callable[[Store, bytes, bytes], None]


class PartitionWatermark:
    """One partition's watermark. It moves only while none of the partition's items is running."""

    def __init__(
        self, home: PartitionState, source: Origin | Upstream, emitter: WatermarkEmitter, saved: Progress
    ) -> None:
        self.home = home  # The partition whose checkpoint keeps it.
        self.source = source
        self.emitter = emitter
        self.time, self.idle = saved
        self.closing = bool(home.extra.get(BUSY))  # Windows that have closed are still in the store.
        self.flushing = False
        self.closed_to = self.time  # The watermark when they were last looked for.
        self.cursor = WINDOW  # No entry lies before it, only deletions, which are slow to pass over.

    def passed(self, time: int) -> None:
        """Items have settled, the latest of them at this time."""
        if isinstance(self.source, Origin):
            self.source.passed(time)
            self.time = max(self.time, self.source.time)

    def follow_source(self) -> None:
        time, idle = self.source.progress()
        if time > self.time or idle != self.idle:
            self.time, self.idle, self.home.changed = max(time, self.time), idle, True


class Windowing(CommitHook):
    """Closes windows as a commit is prepared. If they are many, their partition waits until all are done."""

    def __init__(self, host: Host, manager: StateManager, close: Close) -> None:
        plan = host.shared.plan
        self._host = host
        self._manager = manager
        self._close_entry = close
        self._window = routes.window_of(host.plan)
        self._rules = routes.own_time(host.plan)
        self._ends = Ends(routes.windows_from(plan, host.plan))
        self._writers = routes.writers_to(plan, host.plan)
        self._readers = watermark_readers(host)
        self._resume_at: float | None = None  # Set while a codec's registry is down.
        self._may_hint = host.shared.settings.until_done and not host.shared.settings.flush
        self.watermarks: dict[int, PartitionWatermark] = {}

    def assigned(self, partition: PartitionState) -> None:
        if partition.own:
            saved = Progress(*partition.extra.get(TIME, ()))
            source = (
                Origin(self._rules, self._ends, saved.time)
                if self._rules
                else Upstream(self._writers, partition.extra.get(WATERMARKS))
            )
            said = Progress(idle=saved.idle) if partition.extra.get(BUSY) else self._onward(saved)
            emitter = WatermarkEmitter(self._host, self._readers, partition.id, said)
            self.watermarks[partition.id.number] = PartitionWatermark(partition, source, emitter, saved)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        host, number = self._host, partition.id.number
        current, store = self.watermarks.get(number), self._manager.stores.get(number)
        unflushed = clean and host.shared.stopping.is_set() and host.name not in host.shared.flushes
        if (
            self._may_hint
            and unflushed
            and current
            and store
            and any(store.scan(current.cursor, WINDOWS_END))
        ):
            self._may_hint = False
            host.log.info('node "%s" keeps windows open for later input; --flush closes them', host.name)
        if partition.own:
            self.watermarks.pop(number, None)

    def ready(self, partition: PartitionState) -> bool:
        current = self.watermarks.get(partition.id.number)
        return current is not None and not current.closing and not self._owes_flush(partition.id.number)

    @property
    def busy(self) -> bool:
        closing = any(current.closing for current in self.watermarks.values())
        return closing and self._resume_at is None and not self._host.shared.stopping.is_set()

    def next_at(self) -> float | None:
        origins = (
            current.source for current in self.watermarks.values() if isinstance(current.source, Origin)
        )
        return min(filter(None, (self._resume_at, *(origin.next_at for origin in origins))), default=None)

    def on_watermark(self, partition: PartitionState, watermark: Any) -> None:
        current = self.watermarks[partition.id.number]
        if isinstance(current.source, Upstream):
            current.source.note(Watermark.from_json(watermark))
            current.follow_source()
        self._host.wake.set()

    def tick(self, now: float, *, held: bool) -> None:
        if self._resume_at is not None and now >= self._resume_at:
            self._resume_at = None
        for number, current in self.watermarks.items():
            restored = number in self._manager.stores
            if isinstance(current.source, Origin) and (current.source.rules.idle_timeout or current.idle):
                partitions = self._manager.partitions_of(number)
                drained = restored and not held and all(partition.drained for partition in partitions)
                current.source.observe(now, sum(partition.end for partition in partitions), drained=drained)
                current.follow_source()
            if (
                restored
                and self._owes_flush(number)
                and not current.home.key_queues.batch
                and not self._items(number)
            ):
                current.flushing = current.closing = True
            if restored and current.closing and self.busy:
                self._close(number, current)
                self._host.outbox.urgent = True  # Each commit lets the cache go to the disk.
                self._host.wake.set()

    def prepare(self) -> None:
        for number, current in self.watermarks.items():
            home = current.home
            if self._window.next_end(current.closed_to) <= current.time:
                current.closed_to, current.closing = current.time, True
                if number in self._manager.stores:
                    self._close(number, current)
            progress = Progress(current.time, current.idle)
            if not current.closing:
                current.emitter.emit(self._onward(progress))
            saved: dict[str, Any] = {TIME: [progress.time, int(progress.idle)], BUSY: int(current.closing)}
            if home.changed and isinstance(current.source, Upstream):
                saved[WATERMARKS] = current.source.save()
            if not saved.items() <= home.extra.items():
                home.extra |= saved
                home.changed = True

    def report(self) -> Mapping[str, Any]:
        if not self.watermarks:
            return {}
        number, current = min(self.watermarks.items(), key=lambda each: (each[1].idle, each[1].time))
        facts: dict[str, Any] = {"watermark": current.time / 1000} if current.time > NEVER else {}
        if holder := self._holder(number, current):
            reached = datetime.fromtimestamp(max(current.time, 0) // 1000, UTC)
            how_far = f"is at {reached:%Y-%m-%dT%H:%M:%SZ}" if facts else "has no watermark yet"
            facts["note"] = f"windows wait for {holder}, which {how_far}"
        return facts

    def _holder(self, number: int, current: PartitionWatermark) -> str | None:
        if current.idle or not (partitions := self._manager.partitions_of(number)):
            return None
        if isinstance(current.source, Origin):
            return str(partitions[0].id)
        if not (slowest := current.source.slowest()):
            return None
        writer = self._writers[slowest[0]]
        topic = slowest[0].partition(":")[2] or writer.layout.topics[0]
        return f'source "{writer.name}"' if writer.node.kind == "source" else f"{topic}[{slowest[1]}]"

    def _close(self, number: int, current: PartitionWatermark) -> None:
        store, weight, count = self._manager.stores[number], 0, 0
        stop = WINDOWS_END if current.flushing else window_prefix(current.time + 1)
        current.home.changed = True
        for entry, stored in islice(store.scan(current.cursor, stop), _SLICE):
            try:
                self._close_entry(store, entry, stored)
            except CodecUnavailable as error:
                self._host.log.warning('node "%s" waits to close a window: %s', self._host.name, error)
                self._resume_at = self._host.clock.now() + CODEC_WAIT
                break
            store.put(entry, ABSENT)
            current.cursor, weight, count = entry, weight + len(stored), count + 1
            if weight > BATCH_BYTES or count == _SLICE:
                break
        else:
            current.closing = False
        if count:  # A flush moves time on only as far as the windows that it closes.
            current.time = max(current.time, time_of(current.cursor))
        if not current.closing:
            current.closed_to = current.time
            if current.flushing:
                current.flushing = False
                for partition in self._manager.partitions_of(number):
                    partition.extra[FLUSHED], partition.changed = partition.window.offset, True

    def _owes_flush(self, number: int) -> bool:
        if not (ends := self._host.shared.flushes.get(self._host.name)):
            return False
        partitions = self._manager.partitions_of(number)
        return all(partition.window.offset >= ends[partition.id] for partition in partitions) and any(
            partition.extra.get(FLUSHED, -1) < ends[partition.id] for partition in partitions
        )

    def _items(self, number: int) -> bool:
        return any(partition.items for partition in self._manager.partitions_of(number))

    def _onward(self, progress: Progress) -> Progress:
        """A result is stamped just before its window's end, but a pair with the time of one of its items."""
        if self._host.plan.node.kind != "join" or isinstance(self._window, Session):
            return progress
        first_open = self._window.next_end(progress.time) - self._window.size_ms
        return progress._replace(time=max(first_open, NEVER))
