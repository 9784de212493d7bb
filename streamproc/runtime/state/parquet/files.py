"""One partition's files, from their first row until they have left the state.

Every entry has its file's id in its key, and no two files share one. So a repartition can move each file
whole, to any partition.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final, Literal, Self

import orjson

from streamproc.connectors.parquet.chunks import Chunk
from streamproc.model.chance import chance
from streamproc.model.errors import NewerFormat
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.timekeeping import Timeline
from streamproc.topology.state_specs import ParquetSpec
from streamproc.windows.layout import ABSENT, AFTER_TIME, ALARM, PRESENT, WINDOW, Changes, pack_time
from streamproc.windows.values import StateError

VERSION: Final = 1

_FILE: Final = b"t"  # + id: its `File`.
_PIECE: Final = b"u"  # + id + number: its schema and then its chunks, each in as many pieces as it needs.
_LAST, _MORE = b".", b"+"  # A piece's first byte.
_KEY_ROOM: Final = 64
_DAY_MS: Final = 86_400_000
_DELETED_AT_ONCE: Final = 5000  # Pieces in one commit.
# Late rows may keep coming, as after a flush. So each further file of a window waits twice as long for more.
_FIRST_GAP_MS: Final = 1000
_LONGEST_GAP_MS: Final = 60_000
_GAPS_KEPT: Final = 1000


@dataclass
class File:
    name: str  # With its folders.
    start: int
    end: int
    is_late: bool  # Its window had closed when it began.
    alarm: int | None  # When the clock closes it.
    stage: Literal["open", "closed", "published"] = "open"
    pieces: int = 0
    rows: int = 0
    size: int = 0

    def stored(self) -> bytes:
        return orjson.dumps({"version": VERSION, **vars(self)})

    @classmethod
    def of(cls, stored: bytes) -> Self:
        fields = orjson.loads(stored)
        if (version := fields.pop("version")) > VERSION:
            raise NewerFormat("the state of a Parquet file", version, VERSION)
        return cls(**fields)


class PartitionFiles:
    """Only the task's loop calls it. `now` is the node's clock in milliseconds."""

    def __init__(self, line: Timeline, spec: ParquetSpec, schema: bytes, entry_limit: int) -> None:
        self.store = line.agenda.store
        self.home = line.due.home
        self._line = line
        self._spec = spec
        self._schema = schema
        self._piece_bytes = entry_limit - _KEY_ROOM
        self.open: dict[bytes, File] = {}  # These four are by id.
        self._closing: dict[bytes, File] = {}  # No commit names them yet.
        self.closed: dict[bytes, File] = {}
        self._published: deque[tuple[bytes, File]] = deque()  # With pieces left to delete.
        self.waiting_bytes = 0  # Of those that are closed.
        self._filling: dict[tuple[int, int], bytes] = {}  # The file that takes a window's next rows.
        self._gaps: dict[int, tuple[int, int]] = {}  # By a window's start: its last late alarm and gap.
        for entry, stored in self.store.scan(_FILE, _PIECE):
            self._take_over(entry[1:], File.of(stored))
        self.inherited = set(self.closed)  # An earlier owner may have begun to publish them.

    @property
    def waiting(self) -> int:
        return len(self._closing) + len(self.closed)

    @property
    def unfinished(self) -> bool:
        return bool(self.waiting or self._published)

    def add(self, start: int, chunk: Chunk, offset: int, now: int) -> None:
        """Rows of the window that starts then, from the record at `offset` or after it."""
        window, most = (start, start + self._spec.window.size_ms), self._spec.max_bytes
        if (id := self._filling.get(window)) and self.open[id].size + chunk.size > most:
            self.close(id)
        id = self._filling.get(window) or self._begin(*window, offset, now)
        file = self.open[id]
        file.rows += chunk.rows
        file.size += chunk.size
        self._append(id, file, chunk.data)
        if file.size >= most:
            self.close(id)

    def close(self, id: bytes) -> None:
        """It takes no more rows, and is published after the next commit."""
        if (file := self.open.pop(id, None)) is None:
            return
        if self._filling.get((file.start, file.end)) == id:
            del self._filling[file.start, file.end]
        file.stage, self._closing[id] = "closed", file
        self.waiting_bytes += file.size
        self._change({**dict.fromkeys(_deadlines(id, file), ABSENT), _FILE + id: file.stored()})

    def fell_due(self, entry: bytes) -> None:
        self.close(entry[AFTER_TIME:])

    def committed(self) -> None:
        self.closed |= self._closing
        self._closing.clear()
        self._delete_some()

    def published(self, id: bytes) -> None:
        file = self.closed.pop(id)
        self.inherited.discard(id)
        self.waiting_bytes -= file.size
        file.stage = "published"
        self._published.append((id, file))
        self._change({_FILE + id: file.stored()})
        self._delete_some()

    def _take_over(self, id: bytes, file: File) -> None:
        if file.stage == "published":
            self._published.append((id, file))
            self.home.request_commit()
        elif file.stage == "closed":
            self.closed[id] = file
            self.waiting_bytes += file.size
        else:
            self.open[id] = file
            if next(parts_of(self.store, id, file.pieces)) == self._schema:
                self._filling[file.start, file.end] = id

    def _begin(self, start: int, end: int, offset: int, now: int) -> bytes:
        # By its offset alone, a name would come again once the topic or the topology was made anew.
        token, day = chance.randbytes(8), datetime.fromtimestamp(start // 1000, UTC)
        folder = f"date={day:%Y-%m-%d}" + (f"/hour={day:%H}" if (end - start) % _DAY_MS else "")
        name = f"{folder}/part-{self.home.id.number}-{offset:012}-{token.hex()}.parquet"
        is_late, wait = end <= self._line.watermark.time, self._spec.max_wait_ms
        alarm = None if wait is None else now + wait
        if is_late:
            alarm = min(self._late_alarm(start, now), alarm or 2**62)
        id = self._filling[start, end] = pack_time(now) + token
        file = self.open[id] = File(name, start, end, is_late, alarm)
        self._change(dict.fromkeys(_deadlines(id, file), PRESENT))
        self._append(id, file, self._schema)
        return id

    def _late_alarm(self, start: int, now: int) -> int:
        last, gap = self._gaps.pop(start, (now, 0))
        alarm = min(max(last + gap, now), now + _LONGEST_GAP_MS)
        self._gaps[start] = alarm, min(max(2 * gap, _FIRST_GAP_MS), _LONGEST_GAP_MS)
        if len(self._gaps) > _GAPS_KEPT:
            del self._gaps[next(iter(self._gaps))]
        return alarm

    def _append(self, id: bytes, file: File, data: bytes) -> None:
        changes, step = {}, self._piece_bytes
        for at in range(0, len(data), step):
            flag = _MORE if at + step < len(data) else _LAST
            changes[_piece(id, file.pieces)] = flag + data[at : at + step]
            file.pieces += 1
        self._change({**changes, _FILE + id: file.stored()})

    def _delete_some(self) -> None:
        budget = _DELETED_AT_ONCE
        while self._published and budget:
            id, file = self._published[0]
            gone = range(max(file.pieces - budget, 0), file.pieces)
            file.pieces, budget = gone.start, budget - len(gone)
            changes = {_piece(id, number): ABSENT for number in gone}
            self._change({**changes, _FILE + id: file.stored() if file.pieces else ABSENT})
            if not file.pieces:
                self._published.popleft()

    def _change(self, changes: Changes) -> None:
        self._line.agenda.apply(changes)
        self.home.request_commit()


def parts_of(store: Store, id: bytes, pieces: int) -> Iterator[bytes]:
    """A file's schema, and then its chunks. For any thread. Raises `StateError`."""
    begun: list[bytes] = []
    for number in range(pieces):
        if not (piece := store.get(_piece(id, number))):
            raise StateError("the state lacks some of the rows of a Parquet file")
        begun.append(piece[1:])
        if piece[:1] == _LAST:
            yield b"".join(begun)
            begun = []


def _piece(id: bytes, number: int) -> bytes:
    return _PIECE + id + number.to_bytes(8)


def _deadlines(id: bytes, file: File) -> Iterator[bytes]:
    if not file.is_late:
        yield WINDOW + pack_time(file.end) + id
    if file.alarm is not None:
        yield ALARM + pack_time(file.alarm) + id
