"""Reads a file to its end, and makes the entries of a store from it. Nothing here writes to the broker."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import IO

from streamproc.model.errors import DefinitionError, ItemError
from streamproc.ops.state.kind import Entry, Kind, Piece
from streamproc.ops.state.lines import BadLine, Line, read_lines
from streamproc.ops.state.sorter import Sorted, Sorter
from streamproc.windows.layout import check_sizes, pack_key, unpack_key


class CheckedFile:
    """`canonical` says whether the node gets one spelling for equal keys."""

    def __init__(self, kind: Kind, *, entry_limit: int, canonical: bool) -> None:
        self.lines = self.keys = 0
        self._kind = kind
        self._entry_limit = entry_limit
        self._canonical = canonical
        self._fields = dict.fromkeys(["key", "key_base64", *kind.fields])
        self._entries = Sorter()

    def read(self, data: IO[bytes], source: str) -> None:
        """Raises `DefinitionError` at the first fault."""
        try:
            with closing(Sorter()) as pieces, closing(read_lines(data)) as lines:
                pieces.add(piece for line in lines for piece in self._pieces(line))
                self._entries.add(self._put_together(pieces.in_order()))
        except BadLine as fault:
            raise DefinitionError(f"{source}, {fault}. Nothing was imported") from None
        if not self.lines:  # As a failed export leaves it.
            raise DefinitionError(f"{source} has no lines. Nothing was imported")

    def entries(self) -> Iterator[Entry]:
        return ((entry, value) for _, _, entry, _, value in self._entries.as_added() if value)

    def lacks(self, key: bytes | None) -> bool:
        return not self._entries.has(pack_key(key))

    def close(self) -> None:
        self._entries.close()

    def _pieces(self, line: Line) -> list[Sorted]:
        kind = self._kind
        try:
            line.allow(self._fields)
            key = written = kind.keys.bytes_of(line, "key")
            if key is None and not kind.has_null_key:
                raise ValueError('its "key" is null, and this node keeps nothing without a key')
            if key is not None and self._canonical and not line.is_exact:
                key = kind.keys.shared(key, line.fields["key"])
            changes = kind.pieces(key, line, None if written == key else written)
            check_sizes(changes, self._entry_limit - len(key or b""))
        except (ValueError, ItemError) as error:
            raise BadLine(line.number, str(error)) from None
        except RecursionError:
            raise BadLine(line.number, "it is nested too deeply") from None
        self.lines += 1
        return [(pack_key(key), 0, entry, line.number, value) for entry, value in changes.items()]

    def _put_together(self, pieces: Iterable[Sorted]) -> Iterator[Sorted]:
        for packed, group in groupby(pieces, itemgetter(0)):
            self.keys += 1
            for entry, value in self._kind.entries(unpack_key(packed), self._each_once(group)):
                yield packed, 0, entry, 0, value

    def _each_once(self, pieces: Iterable[Sorted]) -> Iterator[Piece]:
        before = Piece(b"", 0, b"")
        for _, _, entry, number, value in pieces:
            if entry == before.entry and entry[0] not in self._kind.repeated:
                raise BadLine(
                    number, f"line {before.line} has given the same key this state already; keep one of them"
                )
            yield (before := Piece(entry, number, value))
