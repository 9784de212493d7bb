"""The table `streamproc_positions`: each partition's epoch and position, which commit with its rows."""

from contextlib import suppress
from typing import Final

from psycopg import errors, sql

from streamproc.connectors.partitioned import Fenced, SinkPartition
from streamproc.connectors.postgres.connection import Connection
from streamproc.model.errors import NewerFormat, StreamprocError

VERSION: Final = 1

_CREATE: Final = """
    CREATE TABLE {0} (
        id text PRIMARY KEY, version integer NOT NULL, topology text NOT NULL, node text NOT NULL,
        topic text NOT NULL, partition integer NOT NULL, epoch bigint NOT NULL, position text
    )"""
_SAME_PARTITION: Final = "(p.topology, p.node, p.topic, p.partition) = ($3, $4, $5, $6)"
_CLAIM: Final = f"""
    INSERT INTO {{0}} AS p (id, epoch, topology, node, topic, partition, version)
    VALUES ($1, $2, $3, $4, $5, $6, {VERSION})
    ON CONFLICT (id) DO UPDATE SET epoch = $2 WHERE p.epoch <= $2
    RETURNING version, position"""
# From before the node's offsets were reset. A worker of that time may only be frozen.
_FENCE_FORMER_IDS: Final = f"""
    UPDATE {{0}} AS p SET epoch = greatest(p.epoch + 1, $2) WHERE p.id <> $1 AND {_SAME_PARTITION}"""
# A row's xmax is the transaction that is changing it.
_END_EARLIER_OWNER: Final = f"""
    SELECT pg_terminate_backend(a.pid) FROM {{0}} AS p JOIN pg_stat_activity AS a ON a.backend_xid = p.xmax
    WHERE {_SAME_PARTITION} AND (p.id <> $1 OR p.epoch <= $2) AND a.usename = session_user"""
# The settings last for the transaction. A frozen worker's locks may be in the way of other partitions, whose
# owners do not end it. And Kafka must not hear of a commit that a crash can still undo.
_ADVANCE: Final = """
    UPDATE {0} SET position = $3 WHERE id = $1 AND epoch = $2
    RETURNING set_config('TimeZone', 'UTC', true),
        set_config('idle_in_transaction_session_timeout', '60s', true),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END"""


class PositionRow:
    def __init__(self, connection: Connection, schema: str, partition: SinkPartition) -> None:
        self._connection = connection
        self._name = sql.Identifier(schema, "streamproc_positions").as_string(connection)
        self._partition = each = partition
        self._parameters = (each.id, each.epoch, each.topology, each.node, each.topic, each.number)

    def claim(self) -> str | None:
        """Shut out earlier owners. Returns the position that they have left."""
        self._create()
        try:
            return self._claim()
        except errors.LockNotAvailable:  # One has frozen within a transaction, and would never let go.
            self._connection.execute(_END_EARLIER_OWNER.format(self._name), self._parameters)
            return self._claim()

    def advance(self, position: str | None) -> None:
        """First in a write's transaction. Its lock keeps a new owner from reading the position meanwhile."""
        parameters = (self._partition.id, self._partition.epoch, position)
        if not self._connection.execute(_ADVANCE.format(self._name), parameters).rowcount:
            raise self._fenced()

    def _claim(self) -> str | None:
        execute = self._connection.execute
        with self._connection.transaction():
            # Nobody else can see a row that is being inserted, and so end a worker that freezes here.
            execute("SET LOCAL lock_timeout = '1s'; SET LOCAL idle_in_transaction_session_timeout = '5s'")
            is_new = not execute(f"SELECT FROM {self._name} WHERE id = $1", [self._partition.id]).rowcount
            if is_new:
                execute(_FENCE_FORMER_IDS.format(self._name), self._parameters)
            if (row := execute(_CLAIM.format(self._name), self._parameters).fetchone()) is None:
                raise self._fenced()
            if row[0] > VERSION:
                raise NewerFormat(f"a row of {self._name}", row[0], VERSION)
        position: str | None = row[1]
        return position

    def _create(self) -> None:
        """Only if it is missing, as even IF NOT EXISTS takes the right to create tables."""
        if self._connection.execute("SELECT WHERE to_regclass($1) IS NOT NULL", [self._name]).rowcount:
            return
        try:
            with suppress(errors.DuplicateTable, errors.DuplicateObject, errors.UniqueViolation):  # A race.
                self._connection.execute(_CREATE.format(self._name))
        except errors.InsufficientPrivilege:
            statement = " ".join(_CREATE.split()).format(self._name)
            raise StreamprocError(
                f"table {self._name} is missing, and this role may not create it; have it made with "
                f"{statement}, and grant SELECT, INSERT and UPDATE on it"
            ) from None

    def _fenced(self) -> Fenced:
        return Fenced(f"another worker has taken over {self._partition.topic}[{self._partition.number}]")
