"""A PostgreSQL of the soak's own, with tables that refuse some orders and remember what was written when."""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import dict_row

from chaos.checker import Rows
from localservices import PostgresServer

_COLUMNS = """
    id integer NOT NULL, customer text NOT NULL, fate text, time bigint, region text, cents integer,
    weight numeric, snag text"""
_SCHEMA = f"""
    CREATE TABLE permits (id integer PRIMARY KEY);
    CREATE TABLE ledger (
        place bigserial, {_COLUMNS}, CHECK (snag NOT IN ('ledger correct', 'ledger cancel'))
    );
    CREATE TABLE latest (
        {_COLUMNS}, PRIMARY KEY (customer), CHECK (snag NOT IN ('latest correct', 'latest cancel'))
    );
    CREATE TABLE changes (place bigserial, {_COLUMNS});

    CREATE FUNCTION demand_permit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.snag = TG_TABLE_NAME || ' retry' AND NOT EXISTS (SELECT FROM permits WHERE id = NEW.id) THEN
            RAISE 'order % has no permit', NEW.id;
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER permit BEFORE INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION demand_permit();
    CREATE TRIGGER permit BEFORE INSERT ON latest FOR EACH ROW EXECUTE FUNCTION demand_permit();

    CREATE FUNCTION note_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO changes SELECT nextval('changes_place_seq'), NEW.*;
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE ON latest FOR EACH ROW EXECUTE FUNCTION note_change();
"""


class Database:
    """Each call connects anew, and raises `psycopg.OperationalError` while the server is down."""

    def __init__(self, server: PostgresServer) -> None:
        self.server = server
        self._run(_SCHEMA)

    def permit(self, order: int) -> None:
        self._run("INSERT INTO permits VALUES (%s) ON CONFLICT DO NOTHING", [order])

    def written(self) -> tuple[int, int]:
        """How many rows the appending sink has written, and how many the upserting one."""
        (row,) = self._run("SELECT (SELECT count(*) FROM ledger) a, (SELECT count(*) FROM changes) b")
        return row["a"], row["b"]

    def tables(self) -> dict[str, Rows]:
        orders = {"ledger": "place", "changes": "place", "latest": "customer"}
        return {table: self._run(f"SELECT * FROM {table} ORDER BY {by}") for table, by in orders.items()}

    def _run(self, statement: str, parameters: Sequence[Any] | None = None) -> Rows:
        with psycopg.connect(self.server.dsn, autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []
