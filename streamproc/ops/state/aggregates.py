"""Aggregates: a line for each accumulator."""

from collections.abc import Iterable, Iterator

from streamproc.ops.state.kind import Entry, Kind, Piece, seconds, window_end
from streamproc.ops.state.lines import BadLine, Line
from streamproc.ops.state.records import Row
from streamproc.ops.state.values import Values, value_fields
from streamproc.topology.layout import NodeLayout
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.state_specs import AggregateSpec
from streamproc.windows.layout import (
    AFTER_TIME,
    ALARM,
    DEADLINE,
    KEYED,
    PENDING,
    PRESENT,
    SESSIONS,
    SPELLING,
    TIME_BYTES,
    WINDOW,
    Changes,
    pack_key,
    pack_time,
    time_of,
    window_prefix,
)


class _Aggregate(Kind):
    has_null_key = True
    repeated = SPELLING + PENDING

    def __init__(self, node: NodeLayout, plan: NodePlan | None, now: int) -> None:
        super().__init__(node, plan, now)
        self.spec: AggregateSpec | None = plan.node.spec if plan else None
        self._values = Values(self.spec.logic.codec, self.spec.logic) if self.spec else None

    def bounds(self, entry: bytes, stored: bytes) -> tuple[Row, bytes]:
        """An entry's times, and its accumulator."""
        raise NotImplementedError

    def placed(self, packed: bytes, line: Line, accumulator: bytes) -> Entry:
        raise NotImplementedError

    def spelling_of(self, entry: bytes) -> bytes:
        return SPELLING + entry

    def key_of(self, entry: bytes) -> bytes | None:
        entry = entry.removeprefix(SPELLING)
        if entry[:1] == WINDOW:
            return entry[AFTER_TIME:]
        return entry[1:] if entry[:1] in (KEYED, PENDING) else None

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        beside: Changes = {}
        for entry, stored in entries:  # The windows come last.
            if entry[:1] == WINDOW:
                yield self._row(key, entry, stored, beside)
            else:
                beside[entry] = stored
        if stored := beside.get(entry := KEYED + pack_key(key), b""):
            yield self._row(key, entry, stored, beside)

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        assert self._values
        entry, stored = self.placed(pack_key(key), line, self._values.accumulator(line))
        pieces = {entry: stored}
        if written := self.keys.bytes_of(line, "written_key") if "written_key" in line else written:
            pieces[self.spelling_of(entry)] = written
        if "owed_update" in line and self.spec and self.spec.update_interval is not None:
            pieces[PENDING + _end_of(entry)] = pack_time(line.time("owed_update"))
        return pieces

    def entries(self, key: bytes | None, pieces: Iterable[Piece]) -> Iterator[Entry]:
        owed, before = {}, b""
        for entry, _, value in pieces:
            if entry[:1] == PENDING:
                owed[entry[1:]] = value
            elif entry != before:
                yield (before := entry), value
        if owed:
            yield PENDING + pack_key(key), max(owed.values()) + b"".join(owed)
            yield ALARM + pack_time(self.now) + pack_key(key), PRESENT

    def _row(self, key: bytes | None, entry: bytes, stored: bytes, beside: Changes) -> Row:
        times, accumulator = self.bounds(entry, stored)
        row = value_fields(accumulator) | times
        if written := beside.get(self.spelling_of(entry)):
            row |= self.keys.fields("written_key", written)
        note = beside.get(PENDING + pack_key(key), b"")
        if note and _end_of(entry) in (
            note[at : at + TIME_BYTES] for at in range(0, len(note), TIME_BYTES)[1:]
        ):
            row["owed_update"] = seconds(int.from_bytes(note[:TIME_BYTES]))
        return row


def _end_of(entry: bytes) -> bytes:
    return entry[1:AFTER_TIME] if entry[:1] == WINDOW else pack_time(0)


_SHARED = ("value", "version", "written_key", "written_key_base64", "owed_update")


class AllTime(_Aggregate):
    fields = (*_SHARED, "time")

    def bounds(self, entry: bytes, stored: bytes) -> tuple[Row, bytes]:
        return {"time": seconds(int.from_bytes(stored[:TIME_BYTES]))}, stored[TIME_BYTES:]

    def placed(self, packed: bytes, line: Line, accumulator: bytes) -> Entry:
        if self._ttl is not None and "time" not in line:
            raise ValueError(
                'the node\'s ttl counts in event time, so a line needs the "time" of its last item'
            )
        return KEYED + packed, pack_time(line.time("time") if "time" in line else 0) + accumulator

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        pieces = super().pieces(key, line, written)
        if self._ttl is not None:
            pieces[DEADLINE + pack_time(line.time("time") + self._ttl) + pack_key(key)] = PRESENT
        return pieces

    @property
    def _ttl(self) -> int | None:
        return self.spec.logic.ttl if self.spec else None


class Windows(_Aggregate):
    fields = (*_SHARED, "start", "end")

    def bounds(self, entry: bytes, stored: bytes) -> tuple[Row, bytes]:
        end = time_of(entry)
        return {"start": seconds(end - self.lengths[0]), "end": seconds(end)}, stored

    def placed(self, packed: bytes, line: Line, accumulator: bytes) -> Entry:
        end = window_end(line, self.lengths[0], self.lengths[-1], self.node.details["window"])
        return window_prefix(end) + packed, accumulator


class Sessions(_Aggregate):
    fields = Windows.fields

    def key_of(self, entry: bytes) -> bytes | None:
        return entry[1:] if entry[:1] == SPELLING else super().key_of(entry)

    def spelling_of(self, entry: bytes) -> bytes:
        return SPELLING + entry[AFTER_TIME:]

    def bounds(self, entry: bytes, stored: bytes) -> tuple[Row, bytes]:
        start = int.from_bytes(stored[:TIME_BYTES])
        return {"start": seconds(start), "end": seconds(time_of(entry))}, stored[TIME_BYTES:]

    def placed(self, packed: bytes, line: Line, accumulator: bytes) -> Entry:
        start, end, gap = line.time("start"), line.time("end"), self.lengths[0]
        if end - start < gap:
            raise ValueError(
                f'a session\'s "end" is {seconds(gap)} s after its last item, and this one is shorter'
            )
        return window_prefix(end) + packed, pack_time(start) + accumulator

    def entries(self, key: bytes | None, pieces: Iterable[Piece]) -> Iterator[Entry]:
        sessions: list[Piece] = []

        def noted() -> Iterator[Piece]:
            for piece in pieces:
                if piece.entry[:1] == WINDOW:
                    start, end = piece.value[:TIME_BYTES], _end_of(piece.entry)
                    if sessions and start < sessions[-1].value[TIME_BYTES:]:
                        raise BadLine(piece.line, f"its session overlaps that of line {sessions[-1].line}")
                    sessions.append(piece._replace(value=start + end))
                yield piece

        yield from super().entries(key, noted())
        yield SESSIONS + pack_key(key), b"".join(each.value for each in sessions)
