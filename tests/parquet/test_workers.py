"""Real workers on Kafka, killed and frozen, writing to a folder and to an S3 server."""

import json
import signal
import subprocess
import sys

import duckdb
import pyarrow.dataset
import pyarrow.parquet as pq

from tests.parquet.conftest import HOUR, NOON, files_in, ids_in, query
from tests.support.waiting import wait_until

TOPOLOGY = """
    import os, signal
    from streamproc import Topology
    from streamproc.connectors.parquet import chunks
    from streamproc.connectors.parquet.lake import Lake

    def build(params):
        if moment := params.get("signal"):
            arrange(*moment.split(":"))
        app = Topology(params["name"])
        events = app.topic(f"{app.name}-in", event_time=lambda event: event["at"], max_out_of_orderness=0)
        events.to_parquet(
            "lake",
            os.environ["LAKE"],
            schema={"id": int, "at": int},
            max_bytes=int(params.get("max_bytes", 4000)),
            on_item_failure="dead_letter",
        )
        return app

    def arrange(name, moment):
        '''The worker signals itself within its second file, or right after it.'''
        owner, function = (chunks, "row_groups") if moment == "within" else (Lake, "publish")
        real, calls = getattr(owner, function), []

        def count():
            calls.append(1)
            if len(calls) == 2:
                os.write(2, b"signalled\\n")
                os.kill(os.getpid(), getattr(signal, name))

        def within(*arguments):
            yield from real(*arguments)
            count()

        def after(*arguments, **options):
            real(*arguments, **options)
            count()

        setattr(owner, function, within if moment == "within" else after)
"""


def send(site, ids, partitions=3, hour=None):
    events = ({"id": id, "at": NOON + (id // 1000 if hour is None else hour) * HOUR} for id in ids)
    records = ({"value": json.dumps(each), "partition": each["id"] % partitions} for each in events)
    site.topics.produce_raw(site.topic("in"), records)


def set_up(site, lake, partitions=3):
    site.env["LAKE"] = str(lake)
    site.topics.create(site.topic("in"), partitions)
    return site.write(TOPOLOGY)


def die(site, file, moment):
    assert site.start(file, params={"signal": f"SIGKILL:{moment}"}).wait() == -signal.SIGKILL


def test_kills_and_a_frozen_worker_leave_no_double_no_gap_and_no_changed_file(site, lake):
    file, seen = set_up(site, lake), {}

    def look():
        for path in (paths := files_in(lake)):
            pq.read_table(path)
            facts = path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()
            assert seen.setdefault(path, facts) == facts
        assert sorted(seen) == paths
        return ids_in(lake)

    send(site, range(3000))
    for moment in "within", "after":
        die(site, file, moment)
        assert 0 < len(look()) < 3000
    frozen = site.start(file, params={"signal": "SIGSTOP:within"})
    frozen.wait_for_log("signalled")
    send(site, range(3000, 5000))
    other = site.start(file, "--data-dir", site.folder / "other")
    wait_until(lambda: set(look()) >= set(range(4000)), 60, "the other worker to take over")
    frozen.thaw()
    frozen.wait_for_log("goes back to its checkpoint")
    send(site, range(5000, 6000))
    other.kill()
    assert frozen.stop() == 0
    assert site.finish(file, "--flush")["lake"]["processed"] == 6000
    assert look() == list(range(6000))
    assert query(lake, "DISTINCT hour::int - id // 1000") == [(12,)]
    assert not list(lake.rglob(".*"))


def test_an_s3_server_that_is_down_fails_no_item_and_kills_leave_each_row_once(site, s3):
    file = set_up(site, s3.uri)
    send(site, range(2000))
    waiting = site.start(file, "--until-done", params={"signal": "SIGKILL:within"})
    waiting.wait_for_log("cannot write to s3://lake/events")
    s3.start()
    assert waiting.wait() == -signal.SIGKILL
    assert len([name for name in s3.names() if name.endswith(".parquet")]) <= 1
    die(site, file, "after")
    counts = site.finish(file, "--flush")["lake"]
    assert (counts["processed"], counts["dead_lettered"]) == (2000, 0)
    assert all(name.endswith(".parquet") for name in s3.names())
    events = pyarrow.dataset.dataset("lake/events", filesystem=s3.files, partitioning="hive")
    found = duckdb.from_arrow(events.to_table()).project("id, hour").order("id").fetchall()
    assert found == [(id, 12 + id // 1000) for id in range(2000)]
    assert not any(s3.secret in each.stdout + each.stderr for each in site.processes)


def test_until_done_leaves_open_windows_which_a_repartition_moves_and_a_flush_writes(site, lake):
    file, params = set_up(site, lake, partitions=2), {"max_bytes": 10**6}
    send(site, range(1500), partitions=2)
    site.topics.produce(site.topic("in"), [{"id": "x", "at": NOON + HOUR}])
    first = site.cli("run", file, "--until-done", params=params)
    assert "--flush closes them" in first.stderr
    assert ids_in(lake) == list(range(1000))
    refusal = site.cli("state", "list", file, "--node", "lake", params=params, status=None)
    assert refusal.returncode and "keeps no state by key" in refusal.stderr

    site.cli("node", "repartition", file, "--node", "lake", "--partitions", 3, "--yes", params=params)
    site.cli("dlq", "retry", file, "--node", "lake", "--all", params=params)
    send(site, range(1500, 1600), partitions=2, hour=0)
    assert site.finish(file, params=params)["lake"]["dead_lettered"] == 2
    assert ids_in(lake) == [*range(1000), *range(1500, 1600)]
    assert site.finish(file, "--flush", params=params)["lake"]["processed"] == 1600
    assert ids_in(lake) == list(range(1600))


def test_pyarrow_is_imported_only_when_it_is_used():
    code = (
        "import sys, streamproc, streamproc.testing, streamproc.runtime.assembly; "
        "streamproc.Files('*.parquet'); assert 'pyarrow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
