"""`Postgres`, as a topology names it."""

import threading
from collections.abc import Sequence

from streamproc.connectors.extras import missing_extra
from streamproc.connectors.partitioned import PartitionWriter, SinkPartition
from streamproc.model.errors import DefinitionError, StreamprocError


class Postgres:
    """Writes each value to an existing table, column by field.

    With `key`, one column or several, it upserts, and a tombstone deletes by the record's key. Without, it
    appends, exactly once. `table` is "name", "schema.name" or a pair of those, spelled as in the catalog.
    A number or a time with more decimal places than its column keeps is refused, unless `allow_rounding`.
    """

    _needs_extra = ("psycopg", "postgres")

    def __init__(
        self,
        dsn: str,
        table: str | tuple[str, str],
        *,
        key: str | Sequence[str] | None = None,
        allow_rounding: bool = False,
    ) -> None:
        if not isinstance(dsn, str):
            raise DefinitionError(f"Postgres needs a connection string, not a {type(dsn).__name__}")
        parts = table.split(".") if isinstance(table, str) else table
        if not _are_names(parts) or len(parts) > 2:
            raise DefinitionError('table must be "name", "schema.name" or a pair (schema, name)')
        columns = [key] if isinstance(key, str) else key
        if columns is not None and not (_are_names(columns) and len(set(columns)) == len(columns)):
            raise DefinitionError(f"key must be a column's name or a list of different ones, not {key!r}")
        if not isinstance(allow_rounding, bool):
            raise DefinitionError(f"allow_rounding must be True or False, not {allow_rounding!r}")
        self._dsn = dsn
        self._allows_rounding = allow_rounding
        self.table = tuple(parts)
        self.key = tuple(columns or ())
        self.takes_tombstones = bool(self.key)
        self.keeps_position = not self.key
        self._threads = threading.local()  # A node's writers share a thread, and so can share a connection.

    def __repr__(self) -> str:
        return f"Postgres(table={'.'.join(self.table)!r}, key={self.key or None!r})"

    def open_partition(self, partition: SinkPartition) -> PartitionWriter:
        if problem := missing_extra(self):
            raise StreamprocError(problem)
        from streamproc.connectors.postgres.connection import SharedConnection
        from streamproc.connectors.postgres.writer import TableWriter

        if not hasattr(self._threads, "connection"):
            self._threads.connection = SharedConnection(self._dsn)
        shared = self._threads.connection
        return TableWriter(shared, self.table, self.key, partition, allow_rounding=self._allows_rounding)


def _are_names(names: object) -> bool:
    if not isinstance(names, list | tuple) or not names:
        return False
    return all(isinstance(name, str) and name and "\0" not in name for name in names)
