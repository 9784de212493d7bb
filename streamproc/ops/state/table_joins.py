"""Joins of tables: a line for each row, and for what links the rows of a join by a foreign key."""

from collections.abc import Iterable, Iterator
from typing import Final

from streamproc.ops.state.joins import Scratch
from streamproc.ops.state.kind import Entry, Kind, Piece, seconds
from streamproc.ops.state.lines import Line, brief
from streamproc.ops.state.records import Row, Spelling
from streamproc.topology.state_specs import SIDES
from streamproc.windows import table_join
from streamproc.windows.layout import KEYED, Changes, pack_key, pack_time
from streamproc.windows.table_join import GROUP, RIGHT, ROW, SUBSCRIBER, Claims, References, Rows

_OTHER_KEYS: Final = Spelling(None, is_key=True)  # A node does not know the other table's codec.
_ROW_FIELDS: Final = ("value", "value_base64", "side")


class _OneEntry(Kind):
    def key_of(self, entry: bytes) -> bytes | None:
        return pack_key(entry[1:]) if entry[:1] in (KEYED, RIGHT) else None

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        (scratch := Scratch()).changes.update(entries)
        return self.rows_in(scratch, key or b"")

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        self.put(scratch := Scratch(), key or b"", line)
        return scratch.changes

    def rows_in(self, entries: Scratch, key: bytes) -> Iterator[Row]:
        raise NotImplementedError

    def put(self, entries: Scratch, key: bytes, line: Line) -> None:
        raise NotImplementedError


class SameKey(_OneEntry):
    fields = _ROW_FIELDS

    def rows_in(self, entries: Scratch, key: bytes) -> Iterator[Row]:
        for side, row in zip(SIDES, Rows(entries).of(key), strict=True):
            if row is not None:
                yield self.items.fields("value", row) | {"side": side}

    def put(self, entries: Scratch, key: bytes, line: Line) -> None:
        Rows(entries).put(key, self.items.bytes_of(line, "value"), is_left=not line.side())


class Subscriptions(_OneEntry):
    fields = ("value", "value_base64", "claim")

    def rows_in(self, entries: Scratch, key: bytes) -> Iterator[Row]:
        if reference := References(entries).of(key):
            yield _OTHER_KEYS.fields("value", reference[1]) | {"claim": reference[0]}

    def put(self, entries: Scratch, key: bytes, line: Line) -> None:
        References(entries).put(key, _claim(line), _OTHER_KEYS.bytes_of(line, "value"))


class Results(_OneEntry):
    fields = ("value", "claim")

    def rows_in(self, entries: Scratch, key: bytes) -> Iterator[Row]:
        claim, in_result = Claims(entries).of(key)
        yield {"value": in_result, "claim": claim}

    def put(self, entries: Scratch, key: bytes, line: Line) -> None:
        claim = _claim(line)
        if type(in_result := line.required("value")) is not bool:
            raise ValueError(f'"value" says whether the row is in the result, and is not {brief(in_result)}')
        Claims(entries).put(key, claim, in_result=in_result)


class Matching(Kind):
    """Its pieces sort the left rows that are owed a pair first, as they have to be numbered."""

    fields = (*_ROW_FIELDS, "left_key", "left_key_base64", "claim", "owed_update")
    repeated = GROUP

    def key_of(self, entry: bytes) -> bytes | None:
        if entry[:1] == SUBSCRIBER:
            return pack_key(entry[table_join.AFTER_NUMBER :])
        return pack_key(entry[1:]) if entry[:1] in (GROUP, RIGHT) else None

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        group = table_join.Group()
        for entry, stored in entries:
            if entry[:1] == GROUP:
                group = table_join.Group.of(stored)
            elif entry[:1] == RIGHT:
                yield self.items.fields("value", stored[1:]) | {"side": "right"}
            else:
                left = table_join.Subscriber.of(stored)
                row = self.items.fields("value", left.row) | {"side": "left"}
                row |= _OTHER_KEYS.fields("left_key", left.key) | {"claim": left.claim}
                is_owed = int.from_bytes(entry[1 : table_join.AFTER_NUMBER]) < group.owed
                yield row | {"owed_update": seconds(group.time)} if is_owed else row

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        assert key is not None
        row = self.items.bytes_of(line, "value") or b""
        if line.side():
            return {RIGHT + key: ROW + row}
        claim, left_key = _claim(line), _OTHER_KEYS.bytes_of(line, "left_key") or b""
        pieces = {table_join.place_of(key, left_key): b""}  # So that a second line for the row is noticed.
        owed = pack_time(line.time("owed_update")) if "owed_update" in line else b""
        return pieces | {
            GROUP + (b"0" + owed if owed else b"1"): table_join.Subscriber(left_key, claim, row).packed()
        }

    def entries(self, key: bytes | None, pieces: Iterable[Piece]) -> Iterator[Entry]:
        assert key is not None
        size = owed = time = 0
        for entry, _, stored in pieces:
            if entry[:1] == RIGHT:
                yield entry, stored
            elif entry[:1] == GROUP:
                yield from table_join.subscriber_entries(key, size, stored)
                size += 1
                if entry[1:2] == b"0":
                    owed, time = size, int.from_bytes(entry[2:])
        scratch = Scratch()
        table_join.Matches(scratch).restore(key, table_join.Group(size, owed, time, 1))
        yield from scratch.changes.items()


def _claim(line: Line) -> int:
    if "claim" not in line:
        raise ValueError(
            'there is no "claim". The three nodes of a join by a foreign key take only their own exports; '
            "to bring tables from elsewhere, write their rows to the join's input topics"
        )
    return line.whole("claim")


PARTS: Final[dict[str, type[Kind]]] = {
    "rows": SameKey,
    "subscribe": Subscriptions,
    "match": Matching,
    "resolve": Results,
}
