"""`Postgres` behind `on_item_failure="hold"`, whose parked rows come later and out of order."""

import pytest

from streamproc import Postgres, Record, Topology
from streamproc.connectors.postgres.writer import TableWriter
from streamproc.model.errors import StreamprocError
from streamproc.testing import Driver
from tests.repartition.support import Job
from tests.runtime.state.hold import ledger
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
        driver.retry(*driver.dead_letters("store"), value={"id": 1, "n": 2})
        assert database("SELECT * FROM t ORDER BY id") == [(1, 3), (2, 2)]


def finish_without_settling(job, monkeypatch):
    """The run ends between the database's commit and its own."""
    write = TableWriter.write

    def write_and_fail(writer, batch):
        write(writer, batch)
        raise StreamprocError("cut short")

    with monkeypatch.context() as patch, pytest.raises(StreamprocError, match="cut short"):
        patch.setattr(TableWriter, "write", write_and_fail)
        job.finish()


def test_rows_that_never_settled_are_not_appended_again_after_a_repartition(
    database, embedded_site, monkeypatch
):
    database('CREATE TABLE t ("user" text, n int CHECK (n > 0))')
    job = Job(embedded_site, ledger, dsn=database.dsn)
    job.create("in", 1)
    job.send("in", ({"user": "ann", "n": n} for n in range(10)))
    job.finish()
    job.do("dlq", "cancel", "--all")
    finish_without_settling(job, monkeypatch)  # Those are parked...
    job.repartition("book", 3)
    job.finish()
    job.send("in", ({"user": f"user{n}", "n": n} for n in range(10, 30)))
    finish_without_settling(job, monkeypatch)  # ...and these unread.
    assert database.column("SELECT count(*) FROM t") > [9]
    database("ALTER TABLE t RENAME TO away")
    assert "cannot be moved without its store" in job.repartition("book", 2, status=2).stderr
    database("ALTER TABLE away RENAME TO t")
    job.repartition("book", 2)
    job.finish()
    assert database.column("SELECT n FROM t ORDER BY n") == list(range(1, 30))
    assert job.status()["book"]["processed"] == 29


def test_rows_that_never_settled_are_not_appended_again_as_hold_comes_and_goes(
    database, embedded_site, monkeypatch
):
    database('CREATE TABLE t ("user" text, n int)')
    job = Job(embedded_site, ledger, dsn=database.dsn, failure="dead_letter")
    job.create("in", 2)
    for first, failure in (0, "hold"), (10, "dead_letter"):
        job.send("in", ({"user": f"user{n}", "n": n} for n in range(first, first + 10)))
        finish_without_settling(job, monkeypatch)
        job.params["failure"] = failure
    job.finish()
    assert database.column("SELECT n FROM t ORDER BY n") == list(range(20))
