"""The user's table: its columns as they are now, and the statements that change it."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from psycopg import errors, sql

from streamproc.connectors.postgres.connection import Connection
from streamproc.model.errors import StreamprocError

_SCHEMA: Final = """
    SELECT n.nspname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass($1)"""
# Without its length or scale a type cuts nothing off, and the column's own rules apply on assignment.
_COLUMNS: Final = """
    SELECT a.attname, format_type(a.atttypid, -1), base.typname,
        coalesce((SELECT c.collisdeterministic FROM pg_collation AS c WHERE c.oid = a.attcollation), true),
        a.attidentity = 'a', base.modifier
    FROM pg_attribute AS a, LATERAL (
        WITH RECURSIVE layer AS (
            SELECT typname, typbasetype, typelem, typlen, greatest(a.atttypmod, typtypmod) AS modifier
            FROM pg_type WHERE oid = a.atttypid
            UNION ALL
            SELECT t.typname, t.typbasetype, t.typelem, t.typlen, greatest(l.modifier, t.typtypmod)
            FROM layer AS l JOIN pg_type AS t ON t.oid = coalesce(nullif(l.typbasetype, 0), l.typelem)
            WHERE l.typbasetype <> 0 OR l.typlen < 0
        )
        SELECT * FROM layer WHERE typbasetype = 0 AND (typelem = 0 OR typlen > 0) LIMIT 1
    ) AS base
    WHERE a.attrelid = $1::text::regclass AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''"""


class Column(NamedTuple):
    type: str  # In SQL, as the server has quoted it.
    kind: str  # The name of that type, or of what it is a domain or an array of.
    by_bytes: bool  # Texts are equal only if their bytes are.
    is_fixed: bool  # An identity that no update may set.
    modifier: int  # Its length, scale or precision, as the catalog packs it, or -1.


class Table:
    def __init__(self, connection: Connection, name: Sequence[str], key: Sequence[str]) -> None:
        self._connection = connection
        self._key = key
        self.name = self._quoted(*name)
        if (found := connection.execute(_SCHEMA, [self.name]).fetchone()) is None:
            raise StreamprocError(
                f'table {self.name} does not exist in database "{connection.info.dbname}"; create it, '
                "or check its schema and its capitals"
            )
        self.schema: str = found[0]
        self.name = self._quoted(self.schema, name[-1])
        self.columns: dict[str, Column] = {}

    def read_columns(self, needed: Sequence[str]) -> None:
        rows = self._connection.execute(_COLUMNS, [self.name])
        self.columns = {name: Column(*facts) for name, *facts in rows}
        if missing := [name for name in dict.fromkeys([*self._key, *needed]) if name not in self.columns]:
            raise StreamprocError(f"{self.lacks(missing)}; it has {', '.join(self.columns)}")

    def lacks(self, names: Sequence[str]) -> str:
        listed = ", ".join(f'"{name!s:.100}"' for name in names[:20])
        return f"table {self.name} has no column {listed} that can be written"

    def check_key(self) -> None:
        """Planning a statement finds its unique index, and runs nothing."""
        try:
            self._connection.execute(f"EXPLAIN {self.insert(self._key)}", ["[]"])
        except errors.InvalidColumnReference:
            raise StreamprocError(
                f"table {self.name} has no primary key or unique index on ({', '.join(self._key)}), "
                "which key= needs; add one"
            ) from None

    def insert(self, fields: Sequence[str]) -> str:
        """Its one parameter is a JSON array of rows with these fields. With a key, it upserts."""
        if not fields:
            return f"INSERT INTO {self.name} SELECT FROM json_array_elements($1::json)"
        statement = (
            f"INSERT INTO {self.name} ({self._listed(fields)}) OVERRIDING SYSTEM VALUE "
            f"SELECT * FROM {self._given(fields)}"
        )
        if not self._key:
            return statement
        changing = [name for name in fields if name not in self._key and not self.columns[name].is_fixed]
        changes = ", ".join(f"{name} = excluded.{name}" for name in map(self._quoted, changing))
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        return f"{statement} ON CONFLICT ({self._listed(self._key)}) DO {action}"

    def delete(self) -> str:
        same = " AND ".join(f"kept.{name} = given.{name}" for name in map(self._quoted, self._key))
        return f"DELETE FROM {self.name} AS kept USING {self._given(self._key)} WHERE {same}"

    def _given(self, fields: Sequence[str]) -> str:
        typed = ", ".join(f"{self._quoted(name)} {self.columns[name].type}" for name in fields)
        return f"json_to_recordset($1::json) AS given({typed})"

    def _listed(self, names: Sequence[str]) -> str:
        return ", ".join(map(self._quoted, names))

    def _quoted(self, *parts: str) -> str:
        return sql.Identifier(*parts).as_string(self._connection)
