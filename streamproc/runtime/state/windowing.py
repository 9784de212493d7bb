"""An aggregate's or a join's watermarks, and the closing of its windows as they move."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Final

from streamproc.metadata.extra import BUSY, FLUSHED
from streamproc.model.envelope import Envelope
from streamproc.model.errors import CodecUnavailable
from streamproc.model.weights import ROW_BYTES
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES, CODEC_WAIT, CommitHook
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import TIME, WATERMARKS, WatermarkEmitter, watermark_readers
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.windows.assigners import Session
from streamproc.windows.layout import ABSENT, WINDOW, WINDOWS_END, time_of, window_prefix
from streamproc.windows.watermarks import FLUSH, NEVER, Ends, Mover, Origin, Progress, Upstream, Watermark

_MOVER: Final = "mover"  # In a checkpoint's `extra`: the watermark, then its mover.
_CROWDED_CHARACTERS: Final = 400  # Saved watermarks longer than this leave no room for it.
_SLICE: Final = 5000  # The entries to close in one `run_once`.

# What a window's entry comes to. It gets the store, the entry and its value.
Close = Callable[[Store, bytes, bytes], Sequence[Write]]


class PartitionWatermark:
    """One partition's watermark. It moves only while none of the partition's items is running."""

    def __init__(
        self, home: PartitionState, source: Origin | Upstream, emitter: WatermarkEmitter, saved: Progress
    ) -> None:
        self.home = home  # The partition whose checkpoint keeps it.
        self.source = source
        self.emitter = emitter
        self.time, self.idle = saved
        # An older release leaves a saved mover as it is, while it moves the watermark.
        moved_to, *mover = home.extra.get(_MOVER, [None])
        self.mover = Mover(*mover) if moved_to == self.time else None
        self.closing = bool(home.extra.get(BUSY))  # Windows that have closed are still in the store.
        self.flushing = False
        self.closed_to = self.time  # The watermark when they were last looked for.
        self.cursor = WINDOW  # No entry lies before it, only deletions, which are slow to pass over.

    def passed(self, latest: Mover) -> None:
        """Items have settled, and this one has the highest event time."""
        if isinstance(self.source, Origin):
            self.source.passed(latest)
            self.move_to(self.source.time, latest)

    def move_to(self, time: int, mover: Mover | None) -> None:
        if time > self.time:
            self.time, self.mover = time, mover

    def follow_source(self) -> None:
        time, idle = self.source.progress()
        if time > self.time or idle != self.idle:
            self.move_to(time, self.source.mover())
            self.idle = idle
            self.home.request_commit()


class Windowing(CommitHook):
    """Closes windows as a commit is prepared. If they are many, their partition waits until all are done."""

    saves_much = True

    def __init__(self, node: NodeContext, task: TaskState, manager: StateManager, close: Close) -> None:
        plan = node.services.plan
        self._node = node
        self._task = task
        self._manager = manager
        self._close_entry = close
        self._window = routes.window_of(node.plan)
        self._rules = routes.own_time(node.plan)
        self._ends = Ends(routes.windows_from(plan, node.plan))
        self._writers = routes.writers_to(plan, node.plan)
        self._readers = watermark_readers(node)
        self._resume_at: float | None = None  # Set while a codec's registry is down.
        self._closed_bytes = 0  # In this `run_once`, by all partitions together.
        self._may_hint = node.services.settings.until_done and not node.services.settings.flush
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
            emitter = WatermarkEmitter(self._node, self._task, self._readers, partition.id, said)
            self.watermarks[partition.id.number] = PartitionWatermark(partition, source, emitter, saved)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        node, number = self._node, partition.id.number
        current, store = self.watermarks.get(number), self._manager.stores.get(number)
        unflushed = clean and node.stopping and node.services.flushes.ends_of(node.name) is None
        if (
            self._may_hint
            and unflushed
            and current
            and store
            and any(store.scan(current.cursor, WINDOWS_END))
        ):
            self._may_hint = False
            node.log.info('node "%s" keeps windows open for later input; --flush closes them', node.name)
        if partition.own:
            self.watermarks.pop(number, None)

    def ready(self, partition: PartitionState) -> bool:
        current = self.watermarks.get(partition.id.number)
        return current is not None and not current.closing and not self._owes_flush(partition.id.number)

    @property
    def busy(self) -> bool:
        closing = any(current.closing for current in self.watermarks.values())
        return closing and self._resume_at is None and not self._node.stopping

    def next_at(self) -> float | None:
        origins = (
            current.source for current in self.watermarks.values() if isinstance(current.source, Origin)
        )
        return min(filter(None, (self._resume_at, *(origin.next_at for origin in origins))), default=None)

    def on_watermark(self, partition: PartitionState, watermark: Envelope) -> None:
        current = self.watermarks[partition.id.number]
        if isinstance(current.source, Upstream):
            current.source.note(Watermark.from_envelope(watermark))
            current.follow_source()
        self._task.wake.set()

    def tick(self, now: float, *, held: bool) -> None:
        self._closed_bytes = 0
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
                and not current.home.key_queues.in_batch
                and not self._items(number)
            ):
                current.flushing = current.closing = True
            if restored and current.closing and self.busy:
                self._close(number, current)
                self._task.outbox.urgent = True  # Each commit lets the cache go to the disk.
                self._task.wake.set()

    def prepare(self) -> None:
        for number, current in self.watermarks.items():
            home = current.home
            if self._window.next_end(current.closed_to) <= current.time:
                current.closed_to, current.closing = current.time, True
                if number in self._manager.stores:
                    self._close(number, current)
            progress = Progress(current.time, current.idle)
            if not current.closing:
                current.emitter.emit(self._onward(progress), current.mover)
            if home.changed and isinstance(current.source, Upstream):
                home.save(WATERMARKS, current.source.save())
            home.save(TIME, [progress.time, int(progress.idle)])
            if home.changed:
                crowded = len(str(home.extra.get(WATERMARKS))) > _CROWDED_CHARACTERS
                mover = None if crowded else current.mover
                home.save(_MOVER, mover and [current.time, *mover.save()])
            home.save(BUSY, int(current.closing))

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
        if self._closed_bytes > BATCH_BYTES:
            return
        store, count = self._manager.stores[number], 0
        stop = WINDOWS_END if current.flushing else window_prefix(current.time + 1)
        current.home.request_commit()
        for entry, stored in islice(store.scan(current.cursor, stop), _SLICE):
            try:
                self._task.outbox.add(writes := self._close_entry(store, entry, stored))
            except CodecUnavailable as error:
                self._node.log.warning('node "%s" waits to close a window: %s', self._node.name, error)
                self._resume_at = self._node.clock.now() + CODEC_WAIT
                break
            store.put(entry, ABSENT)
            current.cursor, count = entry, count + 1
            self._closed_bytes += (len(stored) + len(entry) + ROW_BYTES) * (len(writes) or 1)
            if self._closed_bytes > BATCH_BYTES or count == _SLICE:
                break
        else:
            current.closing = False
        if count:  # A flush moves time on only as far as the windows that it closes.
            current.move_to(time_of(current.cursor), FLUSH)
        if not current.closing:
            current.closed_to = current.time
            if current.flushing:
                current.flushing = False
                for partition in self._manager.partitions_of(number):
                    partition.save(FLUSHED, partition.window.offset)

    def _owes_flush(self, number: int) -> bool:
        if not (ends := self._node.services.flushes.ends_of(self._node.name)):
            return False
        partitions = self._manager.partitions_of(number)
        return all(each.window.offset >= ends[each.id] for each in partitions) and any(
            each.extra.get(FLUSHED, -1) < ends[each.id] for each in partitions
        )

    def _items(self, number: int) -> bool:
        return any(partition.items for partition in self._manager.partitions_of(number))

    def _onward(self, progress: Progress) -> Progress:
        """A result is stamped just before its window's end, but a pair with the time of one of its items."""
        if self._node.kind != "join" or isinstance(self._window, Session):
            return progress
        first_open = self._window.next_end(progress.time) - self._window.size_ms
        return progress._replace(time=max(first_open, NEVER))
