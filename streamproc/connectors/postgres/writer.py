"""One partition's writer. Each batch is one transaction: the epoch's check, the position, and the rows."""

from collections.abc import Iterator, Sequence

from streamproc.connectors.partitioned import RowRefused, SinkBatch, SinkPartition
from streamproc.connectors.postgres import grouping
from streamproc.connectors.postgres.connection import SharedConnection, blaming
from streamproc.connectors.postgres.positions import PositionRow
from streamproc.connectors.postgres.table import Table
from streamproc.connectors.postgres.values import Row, as_row, encode_rows, field_names, key_as_row


class TableWriter:
    def __init__(
        self,
        shared: SharedConnection,
        table: Sequence[str],
        key: Sequence[str],
        partition: SinkPartition,
        *,
        allow_rounding: bool,
    ) -> None:
        self._shared = shared
        self._key = key
        self._allows_rounding = allow_rounding
        self._declared = field_names(partition.value_type)
        self._connection = shared.acquire()
        try:
            with blaming(rows=False):
                self._table = Table(self._connection, table, key)
                self._table.read_columns(self._declared)
                if key:
                    self._table.check_key()
                self._row = PositionRow(self._connection, self._table.schema, partition)
                self.position = self._row.claim()
        except BaseException:
            self.close()
            raise

    def write(self, batch: SinkBatch) -> None:
        table = self._table
        with blaming(rows=True), self._connection.transaction():
            with blaming(rows=False):
                self._row.advance(None if self._key else batch.position)  # Changes by key may simply replay.
                table.read_columns(self._declared)  # Each time, so that ALTER TABLE needs no restart.
            # A key that was rounded would merge rows, and its tombstone would find none.
            may_round = table.columns.keys() - self._key if self._allows_rounding else ()
            statements: dict[grouping.Shape, str] = {}
            for shape, rows in self._groups(batch):
                if shape not in statements:
                    statements[shape] = table.delete() if shape is None else table.insert(shape)
                columns = {name: table.columns[name] for name in (self._key if shape is None else shape)}
                # A delete's plan depends on the table's size, so one made while it was empty is not kept.
                prepare = False if shape is None else None
                self._connection.execute(
                    statements[shape], [encode_rows(rows, columns, may_round).decode()], prepare=prepare
                )

    def close(self) -> None:
        self._shared.release()

    def _groups(self, batch: SinkBatch) -> Iterator[grouping.Group]:
        rows = [
            value if type(value) is dict else self._row_at(batch, index)
            for index, value in enumerate(batch.values)
        ]
        shapes = [
            None if value is None else tuple(row) for value, row in zip(batch.values, rows, strict=True)
        ]
        columns = self._table.columns
        for shape in dict.fromkeys(shapes):
            if unknown := [name for name in shape or () if name not in columns]:
                problem = self._table.lacks(unknown)
                raise RowRefused(shapes.index(shape), problem, field=str(unknown[0]), code="no_column")
        for name in self._key:
            if None in (parts := [row.get(name) for row in rows]):
                problem = f'the key\'s column "{name}" has no value'
                raise RowRefused(parts.index(None), problem, field=name, code="no_key")
        if not (self._key and rows):
            return grouping.appends(shapes, rows)
        types = {name: columns[name].type if columns[name].by_bytes else "" for name in self._key}
        return grouping.changes(shapes, rows, types)

    def _row_at(self, batch: SinkBatch, index: int) -> Row:
        if (value := batch.values[index]) is None:
            return key_as_row(batch.record(index).key, self._key, index)
        return as_row(value, index)
