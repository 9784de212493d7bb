"""Event time in a node that has no window, but lies on the way to one."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Final

from streamproc.model.errors import CodecUnavailable
from streamproc.model.records import Message
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Flow, Item
from streamproc.runtime.core.jobs import Attempt, Run
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import Operator, Participant
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import MARKS, TIME, Announcer, marked_readers
from streamproc.runtime.event_time.stamps import Stamper
from streamproc.windows.watermarks import NEVER, Ends, Mark, Origin, Progress, Upstream

_MOST_PEAKS: Final = 10_000


class _MarkFirst(CodecUnavailable):
    """Ends a run before a straggler, so that the mark which makes it late can go ahead of it.

    As with a codec that is down, the item has to wait, so no operator may take it for a bad one.
    """


class Entry:
    """A partition of the user's topic. Its watermark is that of the items before the checkpoint."""

    def __init__(self, origin: Origin, announcer: Announcer) -> None:
        self.origin = origin
        self.announcer = announcer
        self.highest = NEVER  # Of all that has been stamped, settled or not.
        self.peaks: deque[tuple[int, int]] = deque()  # Each item that raised it, as offset and time.
        self.waited_at = -1  # The offset of the last straggler that waited for a mark.
        self.urgent = False
        self._ahead: list[tuple[int, int]] = []  # Peaks that the checkpoint has yet to pass.

    def catch_up(self, checkpoint: int) -> None:
        ahead = self._ahead + [self.peaks.popleft() for _ in range(len(self.peaks))]
        if ahead:
            self.origin.passed(max((time for offset, time in ahead if offset < checkpoint), default=NEVER))
            ahead = [peak for peak in ahead if peak[0] >= checkpoint]
            # Behind a stuck item they pile up. Forgetting some only makes the watermark's steps larger.
            self._ahead = ahead[::-2][::-1] if len(ahead) > _MOST_PEAKS else ahead


class Timekeeper(Participant):
    """Stamps what comes from the user's topics, and passes watermarks on as marks."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._readers = marked_readers(host)
        self._ends = Ends(routes.windows_from(host.shared.plan, host.plan))
        self._writers = routes.writers_to(host.shared.plan, host.plan)
        self._stampers = {
            topic: Stamper(routes.rules_of(read), host.clock, inlet.codec, host.inlets.annotation)
            for topic, inlet in host.plan.inlets.items()
            if (read := inlet.user_topic) and (self._readers or read.event_time)
        }
        self._entries: dict[Lane, Entry] = {}
        self._relays: dict[Lane, tuple[Upstream, Announcer]] = {}
        self._heard: set[Lane] = set()  # Relays with marks that are not saved yet.
        self._run: Run | None = None
        if self._stampers:
            host.inlets.stamp = self._stamp

    def assigned(self, lane: Lane) -> None:
        if not self._readers:
            return
        if not lane.own:
            said = Progress(*lane.extra.get(TIME, ()))
            origin = Origin(self._stampers[lane.partition.topic].rules, self._ends, said.time)
            self._entries[lane] = Entry(origin, Announcer(self._host, self._readers, lane.partition, said))
        elif self._writers:
            upstream = Upstream(self._writers, lane.extra.get(MARKS))
            announcer = Announcer(self._host, self._readers, lane.partition, upstream.progress())
            self._relays[lane] = upstream, announcer

    def dropped(self, lane: Lane, *, clean: bool) -> None:
        self._entries.pop(lane, None)
        self._relays.pop(lane, None)
        self._heard.discard(lane)

    def tick(self, now: float, *, held: bool) -> None:
        for lane, entry in self._entries.items():
            before = entry.origin.progress()
            entry.origin.observe(now, lane.end, drained=lane.drained and not held)
            if entry.urgent or entry.origin.progress() != before:
                self._announce(lane, entry)

    def next_at(self) -> float | None:
        return min(filter(None, (entry.origin.next_at for entry in self._entries.values())), default=None)

    def mark(self, lane: Lane, mark: Any) -> None:
        if lane in self._relays:
            upstream, announcer = self._relays[lane]
            upstream.note(Mark.from_json(mark))
            self._heard.add(lane)
            if upstream.single:  # With more writers, once a commit is enough, and marks do not multiply.
                announcer.announce(upstream.progress())

    def prepare(self) -> None:
        for lane, entry in self._entries.items():
            self._announce(lane, entry)
        while self._heard:
            upstream, announcer = self._relays[lane := self._heard.pop()]
            announcer.announce(upstream.progress())
            lane.extra[MARKS] = upstream.save()

    def report(self) -> Mapping[str, Any]:
        times = [entry.origin.progress().time for entry in self._entries.values()]
        times += [upstream.progress().time for upstream, _ in self._relays.values()]
        return {"watermark": min(times) / 1000} if times and min(times) > NEVER else {}

    def run(self, operator: Operator, run: Run) -> None:
        """In the executor. It keeps marks and stragglers in the order in which they happened."""
        lane = run.lane
        if lane.marks and not lane.items:
            return
        self._run = run
        try:
            operator.run(run)
        finally:
            self._run = None
        if run.failure and isinstance(run.failure.error, _MarkFirst):
            if entry := self._entries.get(lane):
                entry.waited_at, entry.urgent = run.failure.item.offset, True
            run.failure = None

    def _announce(self, lane: Lane, entry: Entry) -> None:
        if lane.track.run is None:  # Or what came before the straggler may have yet to settle.
            entry.urgent = False
        entry.catch_up(lane.window.offset)
        progress = entry.origin.progress()
        entry.announcer.announce(progress)
        if (saved := [entry.origin.time, int(progress.idle)]) != lane.extra.get(TIME):
            lane.extra[TIME], lane.changed = saved, True

    def _stamp(self, lane: Lane, message: Message, value: Any) -> int:
        topic = self._host.inlets.of(Item(lane, message)).topic if lane.own else lane.partition.topic
        if (stamper := self._stampers.get(topic)) is None:
            return message.timestamp()[1]
        time = stamper.time_of(value, message.value(), message.timestamp()[1])
        if entry := self._entries.get(lane):
            if time > entry.highest:
                entry.highest = time
                entry.peaks.append((message.offset(), time))
            elif (
                time < (watermark := entry.highest - stamper.rules.out_of_orderness_ms)
                and self._run
                and not lane.items
                and entry.waited_at != message.offset()
                and entry.announcer.owes_mark_before(time, watermark)
            ):
                raise _MarkFirst
        return time or 1  # To the producer, 0 means now.


class Timed(Operator):
    """A node's operator, with its runs under the timekeeper's eye."""

    def __init__(self, inner: Operator, keeper: Timekeeper) -> None:
        self._inner = inner
        self._keeper = keeper
        self.topic = inner.topic

    def process(self, flow: Flow) -> None:
        self._inner.process(flow)

    async def attempt(self, job: Attempt) -> None:
        await self._inner.attempt(job)

    def run(self, run: Run) -> None:
        self._keeper.run(self._inner, run)
