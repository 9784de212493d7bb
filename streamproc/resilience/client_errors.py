"""What the errors of network and database clients say about trying again.

They are recognised by their attributes, or by package and class name, so that no client is imported.
"""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final

from streamproc.model.errors import ItemError, StreamprocError, Transient

_LONGEST_CHAIN: Final = 20  # Causes can form a circle.
_NETWORK_ERRNOS: Final = {
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENETRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENOTCONN,
    errno.EADDRNOTAVAIL,
}
# Beside class 08, the connection errors.
_TRANSIENT_SQLSTATES: Final = {
    "25006",  # read_only_sql_transaction, as from a primary that has become a standby
    "25P03",  # idle_in_transaction_session_timeout
    "40001",  # serialization_failure
    "40P01",  # deadlock_detected
    "53300",  # too_many_connections
    "55P03",  # lock_not_available, as after lock_timeout
    "57014",  # query_canceled, as after statement_timeout
    "57P01",  # admin_shutdown
    "57P02",  # crash_shutdown
    "57P03",  # cannot_connect_now
    "57P05",  # idle_session_timeout
}
_TRANSIENT_MYSQL_ERRORS: Final = {
    *(2002, 2003, 2005),  # Cannot connect.
    *(1053, 1927, 2006, 2013, 2055, 4031),  # The server has shut down, or the connection is lost.
    *(1040, 1203, 1226),  # Too many connections or queries.
    *(1205, 1969, 3024),  # A lock or a statement timed out.
    1213,  # Deadlock.
}
# AWS sends these with status 400, as it does the codes that have "throttl" in them.
_TRANSIENT_AWS_CODES: Final = {
    "BandwidthLimitExceeded",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "TooManyRequestsException",
    "TransactionInProgressException",
}
_TRANSIENT_GRPC_CODES: Final = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED"}

# Where clients keep the answer's status and headers. A name is an attribute or a mapping's key.
_STATUS_PATHS: Final = (
    "status_code",
    "status",
    "response.status_code",
    "response.status",
    "response.ResponseMetadata.HTTPStatusCode",
)
_STATUS_HOLDERS: Final = tuple(dict.fromkeys(path.partition(".")[0] for path in _STATUS_PATHS))
_HEADER_PATHS: Final = ("headers", "response.headers", "response.ResponseMetadata.HTTPHeaders")


def _at(value: Any, path: str) -> Any:
    try:
        for name in path.split("."):
            value = value[name] if isinstance(value, Mapping) else getattr(value, name)
    except Exception:  # A property may raise anything.
        return None
    return value


def _http_status(error: object) -> bool | None:
    for path in _STATUS_PATHS if _may_have_status(error) else ():
        if isinstance(status := _at(error, path), int) and 400 <= status < 600:
            return status in (408, 429) or status >= 500
    return None


def _may_have_status(error: object) -> bool:
    """Most errors have none, and each path that `_at` misses costs an exception."""
    try:
        for name in _STATUS_HOLDERS:
            if hasattr(error, name):
                return True
    except Exception:
        return True
    return hasattr(type(error), "__getitem__")


def _aws_answer(error: Any) -> bool | None:
    code = str(_at(error, "response.Error.Code"))
    return "throttl" in code.lower() or code in _TRANSIENT_AWS_CODES or _http_status(error)


def _grpc_status(error: Any) -> bool:
    if not hasattr(error, "code"):
        return False
    # A message past the size limit has the code of throttling.
    return error.code().name in _TRANSIENT_GRPC_CODES and "larger than max" not in (error.details() or "")


def _mysql_number(error: Any) -> bool:
    return bool(error.args) and error.args[0] in _TRANSIENT_MYSQL_ERRORS


def _sqlstate(error: Any) -> str:
    return str(getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or "")


def _server_refused(error: Any) -> bool:
    state = _sqlstate(error)
    # 08P01 is a protocol violation, such as a wrong number of parameters.
    return state in _TRANSIENT_SQLSTATES or (state.startswith("08") and state != "08P01")


def _connection_lost_or_refused(error: Any) -> bool:
    """An operational error that has no SQLSTATE never reached the server."""
    return not _sqlstate(error) or _server_refused(error)


def _connection_closed(error: Any) -> bool:
    return "closed" in str(error) and "connection" in str(error)


def _wrapped_driver_error(error: Any) -> bool:
    if error.connection_invalidated:
        return True
    verdict = _verdict(error.orig)
    return _server_refused(error.orig) or by_default(error.orig) if verdict is None else verdict


# Packages whose errors have the names and meanings of another's.
_FORKS: Final = {"httpx2": "httpx", "MySQLdb": "pymysql"}
# The entry for the most derived class decides. Its `None` leaves it to the status, and then to the cause.
_VERDICTS: Final[dict[str, bool | Callable[[Any], bool | None]]] = {
    "builtins.TimeoutError": True,
    "builtins.ConnectionError": True,
    "builtins.OSError": lambda error: error.errno in _NETWORK_ERRNOS or None,
    "builtins.BaseExceptionGroup": lambda group: all(map(by_default, group.exceptions)),
    "socket.gaierror": True,
    "socket.herror": True,
    "ssl.SSLEOFError": True,
    "ssl.SSLZeroReturnError": True,
    "asyncio.IncompleteReadError": True,
    "http.IncompleteRead": True,
    "http.BadStatusLine": True,
    "urllib.HTTPError": _http_status,
    "urllib.ContentTooShortError": True,
    "urllib.URLError": lambda error: by_default(error.reason),
    "urllib3.TimeoutError": True,
    "urllib3.ProtocolError": True,
    "urllib3.MaxRetryError": True,
    "httpx.TransportError": True,
    "httpx.UnsupportedProtocol": False,
    "httpx.LocalProtocolError": False,
    "requests.ConnectionError": True,
    "requests.Timeout": True,
    "requests.ChunkedEncodingError": True,
    "requests.RetryError": True,
    "aiohttp.ClientConnectionError": True,
    "aiohttp.ClientPayloadError": True,
    "botocore.ClientError": _aws_answer,
    "botocore.ConnectionError": True,
    "botocore.IncompleteReadError": True,
    "botocore.HTTPClientError": lambda error: by_default(error.kwargs.get("error")),
    "grpc.RpcError": _grpc_status,
    "pymysql.MySQLError": _mysql_number,
    "pymysql.InterfaceError": lambda error: error.args == (0, ""),  # The connection is closed.
    "psycopg.Error": _server_refused,
    "psycopg.OperationalError": _connection_lost_or_refused,
    "psycopg2.Error": _server_refused,
    "psycopg2.OperationalError": _connection_lost_or_refused,
    "psycopg2.InterfaceError": _connection_closed,
    "asyncpg.PostgresError": _server_refused,
    "asyncpg.InterfaceError": _connection_closed,
    "sqlalchemy.DBAPIError": _wrapped_driver_error,
    "sqlalchemy.DisconnectionError": True,
    "sqlalchemy.TimeoutError": True,
    "sqlite3.OperationalError": lambda error: getattr(error, "sqlite_errorname", "").startswith(
        "SQLITE_BUSY"
    ),
    "redis.ConnectionError": True,
    "redis.AuthenticationError": False,
    "redis.AuthorizationError": False,
    "redis.TimeoutError": True,
    "redis.WatchError": True,
    "redis.TryAgainError": True,
    "redis.ClusterDownError": True,
    "redis.ReadOnlyError": True,
}


def causes(error: object) -> Iterator[object]:
    """The error, and those that it was raised `from`. One that was only being handled is no cause."""
    for _ in range(_LONGEST_CHAIN):
        yield error
        if (error := getattr(error, "__cause__", None)) is None:
            return


def by_default(error: object) -> bool:
    """Whether it is transient. The outermost error that has a verdict decides."""
    for cause in causes(error):
        if (verdict := _verdict(cause)) is not None:
            return verdict
    return False


def _verdict(error: object) -> bool | None:
    error_class: type = type(error)
    if (rule := _rule_for(error_class)) is not None:
        with suppress(Exception):  # Such as a subclass that lacks what the rule looks at.
            if (verdict := rule if isinstance(rule, bool) else rule(error)) is not None:
                return verdict
    return _http_status(error)


@lru_cache(maxsize=256)
def _rule_for(error_class: type) -> bool | Callable[[Any], bool | None] | None:
    if issubclass(error_class, Transient | ItemError | StreamprocError):
        return issubclass(error_class, Transient)
    for kind in error_class.__mro__:
        package = kind.__module__.partition(".")[0]
        if (rule := _VERDICTS.get(f"{_FORKS.get(package, package)}.{kind.__name__}")) is not None:
            return rule
    return None


def headers_of(error: Any) -> dict[str, Any]:
    """Those of the answer that the error stands for, or gRPC's trailing metadata. Names are in lower case."""
    with suppress(Exception):  # They are whatever the client made them.
        found = next(filter(None, (_at(error, path) for path in _HEADER_PATHS)), None)
        return {
            name.lower(): value for name, value in (found.items() if found else error.trailing_metadata())
        }
    return {}
