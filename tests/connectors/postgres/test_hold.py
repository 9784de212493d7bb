"""`Postgres` behind `on_item_failure="hold"`, whose parked rows come later and out of order."""

import pytest

from streamproc import Postgres, Record, Topology
from streamproc.testing import Driver
from tests.support.driving import outcomes


@pytest.mark.parametrize("behind_a_node", [False, True])
def test_released_rows_are_appended_once_and_in_order_through_crashes(database, behind_a_node):
    database("CREATE TABLE t (place serial, n int CHECK (n <> 3))")
    app = Topology("shop")
    rows = app.topic("in").transform("pass") if behind_a_node else app.topic("in")
    rows.to_sink("store", Postgres(database.dsn, "t"), on_item_failure="hold")
    with Driver(app, partitions=2) as driver:
        with driver.crash_before_commit(node="store"):
            driver.send("in", *(Record({"n": n}, key=n % 3) for n in range(300)))
        assert outcomes(driver, "store") == {"processed": 201, "dead_lettered": 1}
        database("ALTER TABLE t DROP CONSTRAINT t_n_check")
        with driver.crash_before_commit(node="store"):
            driver.retry(*driver.dead_letters("store"))
            assert database.column("SELECT count(*) FROM t") == [300]
            driver.send("in", {"n": 300}, key=0)
        assert outcomes(driver, "store") == {"processed": 301, "dead_lettered": 1}
        driver.send("in", {"n": 303}, key=0)
    assert database.column("SELECT n FROM t WHERE mod(n, 3) = 0 ORDER BY place") == list(range(0, 304, 3))
    assert database.column("SELECT count(*) FROM t") == [302]


def test_a_refused_change_holds_back_only_its_own_row(database):
    database("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0))")
    app = Topology("shop")
    app.topic("in").to_sink("store", Postgres(database.dsn, "t", key="id"), on_item_failure="hold")
    with Driver(app) as driver:
        changes = [(1, 1), (1, -2), (2, 1), (1, 3), (2, 2)]
        driver.send("in", *(Record({"id": id, "n": n}, key=id) for id, n in changes))
        assert database("SELECT * FROM t ORDER BY id") == [(1, 1), (2, 2)]
        driver.retry(*driver.dead_letters("store"), {"id": 1, "n": 2})
        assert database("SELECT * FROM t ORDER BY id") == [(1, 3), (2, 2)]
