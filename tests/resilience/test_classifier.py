import errno
import socket
import urllib.error
from email.message import Message
from email.utils import formatdate
from types import SimpleNamespace

import aiohttp
import httpx
import pytest
import redis
import requests

from streamproc.model.errors import ItemError, RetryExhausted, Transient
from streamproc.resilience.classifier import LONGEST_RETRY_AFTER, is_transient, retry_after


def httpx_error(status, headers):
    request = httpx.Request("GET", "http://127.0.0.1/")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(status, headers=headers))


def requests_error(status, headers):
    response = requests.Response()
    response.status_code = status
    response.headers.update(headers)
    return requests.HTTPError(response=response)


def aiohttp_error(status, headers):
    return aiohttp.ClientResponseError(None, (), status=status, headers=headers)


def urllib_error(status, headers):
    message = Message()
    for name, value in headers.items():
        message[name] = value
    return urllib.error.HTTPError("http://127.0.0.1/", status, "", message, None)


each_client = pytest.mark.parametrize("error", [httpx_error, requests_error, aiohttp_error, urllib_error])


def database_error(module, name, **attributes):
    """Stands in for a driver that is no dependency of ours: only names and attributes are looked at."""
    return type(name, (Exception,), {"__module__": module, **attributes})()


@each_client
def test_only_408_429_and_5xx_are_transient(error):
    statuses = (400, 401, 404, 408, 422, 429, 500, 503, 599)
    assert [status for status in statuses if is_transient(error(status, {}))] == [408, 429, 500, 503, 599]


@each_client
@pytest.mark.parametrize(
    ("header", "wait"),
    [
        ("7", 7),
        (formatdate(1_000_090, usegmt=True), 90),
        (formatdate(5, usegmt=True), 0),
        ("1e99", LONGEST_RETRY_AFTER),
        ("nan", None),
        ("soon", None),
    ],
)
def test_retry_after_is_read_as_seconds_or_a_date(error, header, wait):
    assert retry_after(error(429, {"Retry-After": header}), now=1_000_000) == wait


def test_our_own_transient_carries_its_wait():
    assert retry_after(Transient(retry_after=3), now=0) == 3
    assert retry_after(ValueError(), now=0) is None


DEADLOCK = database_error("psycopg.errors", "OperationalError", sqlstate="40P01")
DUPLICATE = database_error("asyncpg.exceptions", "PostgresError", sqlstate="23505")


@pytest.mark.parametrize(
    "error",
    [
        Transient(),
        TimeoutError(),
        ConnectionResetError(),
        socket.gaierror(),
        OSError(errno.EHOSTUNREACH, ""),
        urllib.error.URLError(ConnectionRefusedError()),
        httpx.ReadTimeout(""),
        httpx.RemoteProtocolError(""),
        requests.ConnectTimeout(),
        aiohttp.ServerDisconnectedError(),
        redis.ConnectionError(),
        ExceptionGroup("", [TimeoutError(), Transient()]),
        DEADLOCK,
        database_error("psycopg", "OperationalError", sqlstate=None),
        database_error("asyncpg.exceptions", "PostgresError", sqlstate="08003"),
        database_error("sqlalchemy.exc", "DBAPIError", connection_invalidated=False, orig=DEADLOCK),
        database_error("sqlalchemy.exc", "DBAPIError", connection_invalidated=True, orig=None),
    ],
    ids=repr,
)
def test_timeouts_lost_connections_and_deadlocks_are_transient(error):
    assert is_transient(error)


@pytest.mark.parametrize(
    "error",
    [
        ValueError(),
        ItemError("bad"),
        FileNotFoundError(errno.ENOENT, ""),
        urllib.error.URLError("unknown url type"),
        httpx.UnsupportedProtocol(""),
        requests.exceptions.MissingSchema(),
        redis.AuthenticationError(),
        ExceptionGroup("", [TimeoutError(), ValueError()]),
        DUPLICATE,
        database_error("sqlalchemy.exc", "DBAPIError", connection_invalidated=False, orig=DUPLICATE),
    ],
    ids=repr,
)
def test_all_else_is_permanent(error):
    assert not is_transient(error)


def raised_from(error, cause):
    error.__cause__ = cause
    return error


def test_an_error_is_judged_by_what_it_was_raised_from():
    wrapped = raised_from(RuntimeError(), raised_from(OSError(), httpx_error(429, {"Retry-After": "7"})))
    assert (is_transient(wrapped), retry_after(wrapped, now=0)) == (True, 7)
    assert retry_after(raised_from(Transient(), wrapped), now=0) == 7
    assert not is_transient(raised_from(RuntimeError(), httpx_error(404, {})))


def test_an_error_that_was_only_being_handled_does_not_count():
    with pytest.raises(ValueError) as raised:
        try:
            raise TimeoutError
        except TimeoutError:
            int("no number")
    assert isinstance(raised.value.__context__, TimeoutError)
    assert not is_transient(raised.value)


@pytest.mark.parametrize(
    "error",
    [
        ItemError("bad"),
        RetryExhausted("spent", TimeoutError()),
        httpx_error(404, {}),
        redis.AuthenticationError(),
    ],
    ids=repr,
)
def test_an_error_that_is_known_to_be_permanent_stays_so_whatever_its_cause(error):
    assert not is_transient(raised_from(error, TimeoutError()))


@pytest.mark.parametrize(
    ("attributes", "transient"),
    [
        ({"status_code": 503}, True),
        ({"status": "failed", "response": SimpleNamespace(status=429)}, True),
        ({"status_code": 401}, False),
        ({"status": 1}, False),
    ],
)
def test_any_client_may_put_a_status_on_its_error(attributes, transient):
    assert is_transient(type("SdkError", (Exception,), attributes)()) == transient


def test_a_circle_of_causes_or_a_broken_property_breaks_nothing():
    class Odd(Exception):
        headers = 5
        response = property(lambda self: 1 / 0)

    error = Odd()
    raised_from(error, raised_from(Odd(), error))
    assert (is_transient(error), retry_after(error, now=0)) == (False, None)


def test_a_users_rules_come_first():
    assert is_transient(KeyError(), LookupError)
    assert is_transient(TimeoutError(), (LookupError,))
    assert not is_transient(TimeoutError(), lambda error: False)
    assert is_transient(TimeoutError(), lambda error: None)
    assert is_transient(TimeoutError(), lambda error: error.status == 418)
