"""`Postgres` when servers and workers are killed, frozen and replaced."""

import psycopg
import pytest

from localservices import PostgresServer
from streamproc import Fenced, NodeFailed, Postgres, SinkBatch, SinkPartition, Transient
from tests.connectors.postgres.test_rows import into
from tests.support.driving import outcomes
from tests.support.postgres import Database
from tests.support.waiting import wait_until

TWO_SINKS = """
from streamproc import Postgres, Topology

def build(params):
    app = Topology(params["name"], on_item_failure="dead_letter")
    rows = app.topic(app.name + "-in")
    rows.to_sink("append", Postgres(params["dsn"], "log"))
    rows.to_sink("upsert", Postgres(params["dsn"], "latest", key="id"))
    return app
"""

# While a test holds advisory lock 1, a write stands still in the middle of its transaction.
TABLES = """
CREATE TABLE log (id int, n int CHECK (n % 100 <> 13));
CREATE TABLE latest (id int PRIMARY KEY, n int);
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
CREATE TRIGGER gate AFTER INSERT ON log EXECUTE FUNCTION gate();
CREATE TRIGGER gate AFTER INSERT ON latest EXECUTE FUNCTION gate();
"""


@pytest.fixture
def server(tmp_path):
    with PostgresServer(tmp_path / "primary") as server:
        yield server


def test_a_crash_a_read_only_spell_and_a_failover_fail_no_item(server, tmp_path):
    primary = Database(server.dsn, "public")
    primary("CREATE TABLE t (n int)")
    with PostgresServer(tmp_path / "standby", standby_of=server) as other:
        standby = Database(other.dsn, "public")
        both = f"host=127.0.0.1,127.0.0.1 port={other.port},{server.port} user=postgres"

        def waits_until(repair, number):
            driver.send("in", *[{"n": number}] * 50)
            driver.advance(3)
            assert driver.counts("store")["read"] == 50 * number
            repair()
            driver.advance(1)
            assert outcomes(driver, "store") == {"processed": 50 * (number + 1)}

        def read_only(state):
            primary(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
            primary("SELECT pg_reload_conf()")
            wait_until(lambda: primary.column("SHOW transaction_read_only") == [state])

        with into(both) as driver:
            server.kill()
            waits_until(server.start, 0)
            read_only("on")
            waits_until(lambda: read_only("off"), 1)
            wait_until(lambda: standby.column("SELECT count(*) FROM t") == [100], what="the standby")
            server.kill()
            driver.crash()  # A worker that starts in an outage waits too.
            waits_until(lambda: standby("SELECT pg_promote()"), 2)
        assert standby("SELECT n, count(*) FROM t GROUP BY n ORDER BY n") == [(0, 50), (1, 50), (2, 50)]
        # It has gone on in batches.
        assert standby.column("SELECT count(DISTINCT xmin::text) FROM t")[0] < 10
    with pytest.raises(NodeFailed, match="cannot connect to PostgreSQL"):
        into(both).advance(3600)


def test_an_earlier_epoch_can_neither_write_nor_open_and_a_reset_shuts_out_the_former_id(database):
    def opened(epoch, id="first"):
        names = {"topology": "t", "node": "n", "topic": "in", "number": 0, "value_type": None}
        writers.append(
            Postgres(database.dsn, "t", key="id").open_partition(SinkPartition(id=id, epoch=epoch, **names))
        )
        return writers[-1]

    database("CREATE TABLE t (id int PRIMARY KEY)")
    writers, batch = [], SinkBatch([{"id": 1}], "", None)
    old, new = opened(1), opened(2)
    with pytest.raises(Fenced):
        old.write(batch)
    with pytest.raises(Fenced):
        opened(1)
    with psycopg.connect(database.dsn) as newer:  # Its transaction is not an earlier owner's to end.
        newer.execute("UPDATE streamproc_positions SET position = NULL")
        with pytest.raises(Transient, match="lock timeout"):
            opened(1)
    opened(1, "after the reset")
    with pytest.raises(Fenced):
        new.write(batch)
    assert database("SELECT * FROM t") == []
    for writer in writers:
        writer.close()


def test_frozen_and_killed_workers_and_a_killed_server_leave_each_row_once(site, server):
    database, params = Database(server.dsn, "public"), {"dsn": server.dsn}
    database(TABLES)
    file, topic = site.write(TWO_SINKS), site.topics.create(site.topic("in"), partitions=2)
    sent = []

    def send(count):
        numbers = range(len(sent), len(sent) + count)
        site.topics.produce(topic, [{"id": n % 50, "n": n} for n in numbers], key=lambda row: str(row["id"]))
        sent.extend(numbers)

    def is_right():
        return database.column("SELECT n FROM latest ORDER BY n") == sent[-50:] and database.column(
            "SELECT n FROM log ORDER BY n"
        ) == [n for n in sent if n % 100 != 13]

    send(100)
    first = site.start(file, params=params)
    wait_until(is_right, 120)
    with psycopg.connect(server.dsn) as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        send(300)
        waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        wait_until(lambda: database.column(waiting) == [2], 60, "both sinks to be within a transaction")
        first.freeze()
    send(300)
    second = site.start(file, params=params)
    wait_until(is_right, 120, "the successor to get past the frozen worker's locks")
    first.thaw()
    first.wait_for_log("goes back to its checkpoint")
    for sink in "append", "upsert":
        group = f"{site.name}.{sink}"
        wait_until(lambda group=group: sum(map(bool, site.topics.members(group).values())) == 2, 120)
    assert is_right()

    server.kill()
    send(3000)
    wait_until(lambda: "cannot connect to PostgreSQL" in str(site.status()["append"]["notes"]), 60)
    server.start()
    wait_until(lambda: database.column("SELECT count(*) FROM log")[0] > 900, 60)
    first.kill()
    second.kill()
    counts = site.finish(file, params=params)
    assert is_right()
    assert (counts["append"]["processed"], counts["append"]["dead_lettered"]) == (3663, 37)
    assert (counts["upsert"]["processed"], counts["upsert"]["dead_lettered"]) == (3700, 0)

    database("ALTER TABLE log DROP CONSTRAINT log_n_check")
    site.cli("dlq", "retry", file, "--node", "append", "--all", params=params)
    site.finish(file, params=params)
    assert database.column("SELECT n FROM log ORDER BY n") == sent
