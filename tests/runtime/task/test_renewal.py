"""Probes and suspects' attempts get freshly opened resources."""

import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from streamproc import Breaker, ItemRetry, Topology, batch
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT, keyed, outcomes, values


class Connection:
    lost = closed = False

    def ask(self, value):
        assert not self.closed
        if self.lost or value < 0:
            raise ConnectionError("the connection is lost")
        return value


class Server:
    def __init__(self):
        self.connections = []
        self.refusals = 0
        self.down = False

    @property
    def open_now(self):
        return [each for each in self.connections if not each.closed]

    @contextmanager
    def connect(self):
        if self.down:
            self.refusals += 1
            raise ConnectionRefusedError("no server")
        self.connections.append(connection := Connection())
        yield connection
        connection.closed = True

    @asynccontextmanager
    async def connect_async(self):
        with self.connect() as connection:
            yield connection


def client(server, shape="plain", retries=3, connect=None, work=None, **options):
    app = Topology("t", on_item_failure="dead_letter")
    connection = app.resource(connect or (server.connect_async if shape == "async" else server.connect))

    def ask(value, ctx):
        return work(value, lambda: ctx[connection]) if work else ctx[connection].ask(value)

    async def ask_async(value, ctx):
        return ask(value, ctx)

    def ask_all(values, ctx):
        return [ask(value, ctx) for value in values]

    app.topic("in").transform(
        "work",
        {"plain": ask, "async": ask_async, "batch": batch(ask_all, max_size=5, max_wait=0)}[shape],
        item_retry=ItemRetry(max_retries=retries, backoff=NO_WAIT),
        breaker=Breaker("db", when_open="pause", max_pause=None),
        **options,
    ).to_topic("out")
    return app


@pytest.mark.parametrize("shape", ["plain", "async", "batch"])
@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize("items", [1, 20], ids=["suspect", "probe"])
def test_a_lost_connection_is_replaced_once(shape, concurrency, items):
    server = Server()
    with Driver(client(server, shape, concurrency=concurrency)) as driver:
        server.connections[0].lost = True
        driver.send("in", *keyed(range(items)))
        driver.advance(30)
        driver.send("in", *keyed([100]))
        assert outcomes(driver) == {"processed": items + 1}
        assert [each.closed for each in server.connections] == [True, False]
    assert server.open_now == []


def test_a_failure_to_open_is_a_failed_probe(caplog):
    server = Server()
    with Driver(client(server)) as driver:
        server.down = server.connections[0].lost = True
        driver.send("in", *keyed(range(10)))
        driver.advance(90)
        assert (server.refusals, outcomes(driver)) == (3, {})
        server.down = False
        driver.advance(30)
        assert (outcomes(driver), len(server.open_now)) == ({"processed": 10}, 1)
    assert "could not open its resources anew: ConnectionRefusedError: no server" in caplog.text


def test_a_failure_to_open_for_a_suspect_counts_toward_the_breaker_and_not_against_the_item():
    server = Server()
    with Driver(client(server, retries=0)) as driver:
        server.down = server.connections[0].lost = True
        driver.send("in", 1)
        driver.advance(60)
        assert (server.refusals, driver._tasks[0].gate.circuit.state) == (4, "open")
        server.down = False
        driver.advance(30)
        assert values(driver) == [1]


def test_resources_that_no_call_uses_are_closed_before_new_ones_are_opened():
    server = Server()

    def connect_alone():
        assert server.open_now == []
        return server.connect()

    with Driver(client(server, retries=0, connect=connect_alone)) as driver:
        driver.send("in", *keyed(range(-1, 500)))
        assert outcomes(driver) == {"processed": 500, "dead_lettered": 1}
        assert len(server.connections) == 2


def test_a_call_keeps_its_resources_to_its_end_and_then_they_close():
    server, may_end = Server(), threading.Event()

    def work(value, connection):
        first = connection()
        if value == 1:
            may_end.wait()
        assert connection() is first
        return first.ask(value)

    app = client(server, retries=0, work=work, concurrency=2)
    with Driver(app, patience=0.3, when_stuck="ignore") as driver:
        try:
            driver.send("in", *keyed([1, -2]))
            while len(server.connections) < 2:
                driver.advance(30)
            assert not server.connections[0].closed
        finally:
            may_end.set()
        while not server.connections[0].closed:
            driver.advance()
        assert values(driver) == [1]
