"""An aggregate's or a join's watermarks, and the closing of its windows as they move."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Final

from streamproc.model.errors import CodecUnavailable
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import CODEC_WAIT, RUN_BYTES, Participant
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import MARKS, TIME, Announcer, marked_readers
from streamproc.runtime.state.manager import Keeper
from streamproc.runtime.state.store import Store
from streamproc.runtime.worker.completion import BUSY, FLUSHED
from streamproc.windows.assigners import Session
from streamproc.windows.layout import ABSENT, WINDOW, WINDOWS_END, time_of, window_prefix
from streamproc.windows.watermarks import NEVER, Ends, Mark, Origin, Progress, Upstream

_SLICE: Final = 5000  # The entries to close in one turn.

# Writes what a window's entry comes to. It gets the store, the entry and its value.
Close = Callable[[Store, bytes, bytes], None]


class Tide:
    """One partition's watermark. It moves only while none of the partition's items is running."""

    def __init__(self, home: Lane, source: Origin | Upstream, announcer: Announcer, saved: Progress) -> None:
        self.home = home  # The lane whose checkpoint keeps it.
        self.source = source
        self.announcer = announcer
        self.watermark, self.idle = saved
        self.closing = bool(home.extra.get(BUSY))  # Windows that have closed are still in the store.
        self.flushing = False
        self.closed_to = self.watermark  # The watermark when they were last looked for.
        self.cursor = WINDOW  # No entry lies before it, only deletions, which are slow to pass over.

    def passed(self, time: int) -> None:
        """Items have settled, the latest of them at this time."""
        if isinstance(self.source, Origin):
            self.source.passed(time)
            self.watermark = max(self.watermark, self.source.time)

    def follow_source(self) -> None:
        time, idle = self.source.progress()
        if time > self.watermark or idle != self.idle:
            self.watermark, self.idle, self.home.changed = max(time, self.watermark), idle, True


class Windowing(Participant):
    """Closes windows as a commit is prepared. If they are many, their partition waits until all are done."""

    def __init__(self, host: Host, keeper: Keeper, close: Close) -> None:
        plan = host.shared.plan
        self._host = host
        self._keeper = keeper
        self._close_entry = close
        self._window = routes.window_of(host.plan)
        self._rules = routes.own_time(host.plan)
        self._ends = Ends(routes.windows_from(plan, host.plan))
        self._writers = routes.writers_to(plan, host.plan)
        self._readers = marked_readers(host)
        self._resume_at: float | None = None  # Set while a codec's registry is down.
        self._may_hint = host.shared.settings.until_done and not host.shared.settings.flush
        self.tides: dict[int, Tide] = {}

    def assigned(self, lane: Lane) -> None:
        if lane.own:
            saved = Progress(*lane.extra.get(TIME, ()))
            source = (
                Origin(self._rules, self._ends, saved.time)
                if self._rules
                else Upstream(self._writers, lane.extra.get(MARKS))
            )
            said = Progress(idle=saved.idle) if lane.extra.get(BUSY) else self._onward(saved)
            announcer = Announcer(self._host, self._readers, lane.partition, said)
            self.tides[lane.partition.number] = Tide(lane, source, announcer, saved)

    def dropped(self, lane: Lane, *, clean: bool) -> None:
        host, number = self._host, lane.partition.number
        tide, store = self.tides.get(number), self._keeper.stores.get(number)
        unflushed = clean and host.shared.stopping.is_set() and host.name not in host.shared.flushes
        if self._may_hint and unflushed and tide and store and any(store.scan(tide.cursor, WINDOWS_END)):
            self._may_hint = False
            host.log.info('node "%s" keeps windows open for later input; --flush closes them', host.name)
        if lane.own:
            self.tides.pop(number, None)

    def ready(self, lane: Lane) -> bool:
        tide = self.tides.get(lane.partition.number)
        return tide is not None and not tide.closing and not self._owes_flush(lane.partition.number)

    @property
    def busy(self) -> bool:
        closing = any(tide.closing for tide in self.tides.values())
        return closing and self._resume_at is None and not self._host.shared.stopping.is_set()

    def next_at(self) -> float | None:
        origins = (tide.source for tide in self.tides.values() if isinstance(tide.source, Origin))
        return min(filter(None, (self._resume_at, *(origin.next_at for origin in origins))), default=None)

    def mark(self, lane: Lane, mark: Any) -> None:
        tide = self.tides[lane.partition.number]
        if isinstance(tide.source, Upstream):
            tide.source.note(Mark.from_json(mark))
            tide.follow_source()
        self._host.wake.set()

    def tick(self, now: float, *, held: bool) -> None:
        if self._resume_at is not None and now >= self._resume_at:
            self._resume_at = None
        for number, tide in self.tides.items():
            restored = number in self._keeper.stores
            if isinstance(tide.source, Origin) and (tide.source.rules.idle_timeout or tide.idle):
                lanes = self._keeper.lanes_of(number)
                drained = restored and not held and all(lane.drained for lane in lanes)
                tide.source.observe(now, sum(lane.end for lane in lanes), drained=drained)
                tide.follow_source()
            if restored and self._owes_flush(number) and not tide.home.track.run and not self._items(number):
                tide.flushing = tide.closing = True
            if restored and tide.closing and self.busy:
                self._close(number, tide)
                self._host.outbox.urgent = True  # Each commit lets the cache go to the disk.
                self._host.wake.set()

    def prepare(self) -> None:
        for number, tide in self.tides.items():
            home = tide.home
            if self._window.next_end(tide.closed_to) <= tide.watermark:
                tide.closed_to, tide.closing = tide.watermark, True
                if number in self._keeper.stores:
                    self._close(number, tide)
            progress = Progress(tide.watermark, tide.idle)
            if not tide.closing:
                tide.announcer.announce(self._onward(progress))
            saved: dict[str, Any] = {TIME: [progress.time, int(progress.idle)], BUSY: int(tide.closing)}
            if home.changed and isinstance(tide.source, Upstream):
                saved[MARKS] = tide.source.save()
            if not saved.items() <= home.extra.items():
                home.extra |= saved
                home.changed = True

    def report(self) -> Mapping[str, Any]:
        if not self.tides:
            return {}
        number, tide = min(self.tides.items(), key=lambda each: (each[1].idle, each[1].watermark))
        facts: dict[str, Any] = {"watermark": tide.watermark / 1000} if tide.watermark > NEVER else {}
        if holder := self._holder(number, tide):
            reached = datetime.fromtimestamp(max(tide.watermark, 0) // 1000, UTC)
            how_far = f"is at {reached:%Y-%m-%dT%H:%M:%SZ}" if facts else "has no watermark yet"
            facts["note"] = f"windows wait for {holder}, which {how_far}"
        return facts

    def _holder(self, number: int, tide: Tide) -> str | None:
        if tide.idle or not (lanes := self._keeper.lanes_of(number)):
            return None
        if isinstance(tide.source, Origin):
            return str(lanes[0].partition)
        if not (slowest := tide.source.slowest()):
            return None
        writer = self._writers[slowest[0]]
        topic = slowest[0].partition(":")[2] or writer.layout.topics[0]
        return f'source "{writer.name}"' if writer.node.kind == "source" else f"{topic}[{slowest[1]}]"

    def _close(self, number: int, tide: Tide) -> None:
        store, weight, count = self._keeper.stores[number], 0, 0
        stop = WINDOWS_END if tide.flushing else window_prefix(tide.watermark + 1)
        tide.home.changed = True
        for entry, stored in islice(store.scan(tide.cursor, stop), _SLICE):
            try:
                self._close_entry(store, entry, stored)
            except CodecUnavailable as error:
                self._host.log.warning('node "%s" waits to close a window: %s', self._host.name, error)
                self._resume_at = self._host.clock.now() + CODEC_WAIT
                break
            store.put(entry, ABSENT)
            tide.cursor, weight, count = entry, weight + len(stored), count + 1
            if weight > RUN_BYTES or count == _SLICE:
                break
        else:
            tide.closing = False
        if count:  # A flush moves time on only as far as the windows that it closes.
            tide.watermark = max(tide.watermark, time_of(tide.cursor))
        if not tide.closing:
            tide.closed_to = tide.watermark
            if tide.flushing:
                tide.flushing = False
                for lane in self._keeper.lanes_of(number):
                    lane.extra[FLUSHED], lane.changed = lane.window.offset, True

    def _owes_flush(self, number: int) -> bool:
        if not (ends := self._host.shared.flushes.get(self._host.name)):
            return False
        lanes = self._keeper.lanes_of(number)
        return all(lane.window.offset >= ends[lane.partition] for lane in lanes) and any(
            lane.extra.get(FLUSHED, -1) < ends[lane.partition] for lane in lanes
        )

    def _items(self, number: int) -> bool:
        return any(lane.items for lane in self._keeper.lanes_of(number))

    def _onward(self, progress: Progress) -> Progress:
        """A result is stamped just before its window's end, but a pair with the time of one of its items."""
        if self._host.plan.node.kind != "join" or isinstance(self._window, Session):
            return progress
        first_open = self._window.next_end(progress.time) - self._window.size_ms
        return progress._replace(time=max(first_open, NEVER))
