"""Connecting to PostgreSQL, and whose fault its errors are: the row's, the definition's, or nobody's."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from streamproc.model.errors import ItemError, StreamprocError, Transient

Connection = psycopg.Connection[Any]

# Where neither the connection string nor libpq's variable says otherwise.
_DEFAULTS: Final = {
    "connect_timeout": ("PGCONNECT_TIMEOUT", 10),
    "target_session_attrs": ("PGTARGETSESSIONATTRS", "read-write"),  # Of several hosts, the primary.
    "application_name": ("PGAPPNAME", "streamproc"),
    # A host that has vanished is noticed within half a minute.
    "keepalives_idle": ("", 10),
    "keepalives_interval": ("", 5),
    "keepalives_count": ("", 4),
    "tcp_user_timeout": ("", 30_000),
}
_MALFORMED: Final = (
    'the connection string is neither "postgresql://user@host/database" nor "host=... dbname=..."; '
    "in a URL, write a password's @ and / as %40 and %2F"
)
_AT_IN_PATH: Final = re.compile(r"postgres(ql)?://[^/?]*/[^?]*@")
# libpq gives no SQLSTATE for a refused login.
_LOGIN_REFUSED: Final = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|permission denied|not permitted to log in"
    r'|(role|database) ".*" does not exist|invalid \S+ value|invalid integer value'
)
# Beginnings of SQLSTATEs: connection, transaction state (a read-only server), rollback, resources, locks,
# operator intervention, system errors, a snapshot that is too old, internal errors.
_OUTAGES: Final = ("08", "25", "40", "53", "55P03", "55006", "57", "58", "72", "XX")
# Not supported, login, database, schema, names and rights, an object's state, configuration.
_FAULTS_OF_SETUP: Final = ("0A", "26", "28", "3D", "3F", "42", "55", "F0")


class SharedConnection:
    """Open for as long as a writer uses it."""

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._connection: Connection | None = None
        self._users = 0

    def acquire(self) -> Connection:
        if self._connection is None or self._connection.closed:
            self._connection = _connect(self._dsn)
        self._users += 1
        return self._connection

    def release(self) -> None:
        self._users -= 1
        if self._connection and not self._users:
            self._connection.close()


def _connect(dsn: str) -> Connection:
    try:
        given = conninfo_to_dict(dsn)
    except (psycopg.Error, ValueError):  # Its message may quote the password.
        raise StreamprocError(_MALFORMED) from None
    # A part of a password that is not escaped becomes the host, port or database, which errors quote.
    host, port = str(given.get("host", "")), str(given.get("port", ""))
    if "@" in host[1:] or port.strip("0123456789, ") or _AT_IN_PATH.match(dsn):
        raise StreamprocError(_MALFORMED)
    defaults = {name: value for name, (variable, value) in _DEFAULTS.items() if variable not in os.environ}
    settings: dict[str, Any] = {**defaults, **given, "client_encoding": "UTF8"}
    try:
        # With $1 for parameters, a % in a column's name means nothing.
        return psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **settings)
    except psycopg.Error as error:
        message = f"cannot connect to PostgreSQL: {_in_one_line(error)}"
        is_outage = isinstance(error, psycopg.OperationalError) and not _LOGIN_REFUSED.search(message)
        raise (Transient if is_outage else StreamprocError)(message) from None


@contextmanager
def blaming(*, rows: bool) -> Iterator[None]:
    """Turns psycopg's errors into ours. Only with `rows` can one be an item's."""
    try:
        yield
    except psycopg.Error as error:
        state, facts = error.sqlstate or "", error.diag
        message = "; ".join(filter(None, [facts.message_primary, facts.message_detail])) or _in_one_line(
            error
        )
        if state.startswith(_OUTAGES) or (not state and isinstance(error, psycopg.OperationalError)):
            raise Transient(f"PostgreSQL: {message}") from None
        by_row_policy = facts.source_function == "ExecWithCheckOptions"  # It has the code of a missing right.
        if rows and state and (by_row_policy or not state.startswith(_FAULTS_OF_SETUP)):
            raise ItemError(message, field=facts.column_name, code=state) from None
        raise StreamprocError(f"PostgreSQL: {message}") from None


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())
