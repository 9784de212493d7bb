"""When files appear, where, and with what, on the driver."""

import os
from dataclasses import dataclass
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from streamproc import DefinitionError, Lineage, NodeFailed, Record, Session, Topology, Tumbling
from streamproc.connectors.parquet import chunks
from streamproc.connectors.parquet.lake import Lake
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.parquet import files, publisher
from streamproc.testing import Driver
from tests.parquet.conftest import HOUR, NOON, files_in, ids_in, query
from tests.support.driving import outcomes, values


def writer(lake, topology=None, **options):
    app = Topology("t", **(topology or {}))
    options = {"schema": {"id": int, "note": str | None}, **options}
    app.topic("in", max_out_of_orderness=0).to_parquet("lake", lake, **options)
    return app


def row(id, seconds=0, **fields):
    return Record({"id": id, **fields}, key=f"k{id}", timestamp=NOON + seconds)


def entries(driver):
    managers = (hook for task in driver._tasks for hook in task.state.hooks if isinstance(hook, StateManager))
    return [
        entry for each in managers for store in each.stores.values() for entry, _ in store.scan(b"a", b"{")
    ]


def test_a_file_appears_when_its_window_closes_in_the_folder_of_its_start(lake):
    with Driver(writer(lake, window=Tumbling(2 * HOUR))) as driver:
        driver.send("in", row(1), row(2, 2 * HOUR - 1), Record(None, key="gone"))
        assert not files_in(lake)
        assert outcomes(driver, "lake") == {"processed": 2, "filtered": 1}
        driver.send("in", row(3, 13 * HOUR))
        assert query(lake, "id, date, hour") == [(1, "2023-11-15", "12"), (2, "2023-11-15", "12")]
        driver.flush()
        assert query(lake, "id, date, hour")[2:] == [(3, "2023-11-16", "00")]
        assert len(files_in(lake)) == 2
        assert entries(driver) == []


def test_windows_of_whole_days_have_no_hour(lake):
    with Driver(writer(lake, window=Tumbling(24 * HOUR))) as driver:
        driver.send("in", row(1))
        driver.flush()
    assert [str(path.parent.relative_to(lake)) for path in files_in(lake)] == ["date=2023-11-15"]


def test_late_rows_make_further_files_in_their_own_folder_and_ever_fewer(lake):
    with Driver(writer(lake)) as driver:
        driver.send("in", row(0), row(1000, HOUR))
        driver.send("in", row(1))
        assert query(lake, "id, hour") == [(0, "12"), (1, "12")]
        for id in range(2, 62):
            driver.send("in", row(id))
            driver.advance(0.25)
        assert ids_in(lake) == list(range(62))
        assert len(files_in(lake)) == 6  # The first two, and after 1, 3, 7 and 15 s.
        assert outcomes(driver, "lake") == {"processed": 63}


def test_max_wait_counts_from_a_files_first_row_through_a_crash(lake):
    with Driver(writer(lake, max_wait=60)) as driver:
        driver.send("in", row(1))
        driver.advance(59)
        driver.send("in", row(2))
        driver.crash()
        assert not files_in(lake)
        driver.advance(1)
        assert ids_in(lake) == [1, 2]


def test_files_come_close_to_max_bytes_and_keep_the_order_of_their_rows(lake):
    with Driver(writer(lake, max_bytes=20_000)) as driver:
        driver.send("in", *(row(id, note="x" * 88) for id in range(1000)))
        assert len(files_in(lake)) >= 4
        driver.flush()
    parts = sorted(pq.read_table(path)["id"].to_pylist() for path in files_in(lake))
    assert [id for part in parts for id in part] == list(range(1000))
    assert all(170 <= len(part) <= 200 for part in parts[:-1])


def test_rows_larger_than_a_changelog_record_and_many_small_chunks_arrive(lake, monkeypatch):
    monkeypatch.setattr(files, "_DELETED_AT_ONCE", 3)
    monkeypatch.setattr(chunks, "_MOST_BATCHES", 4)
    notes = [Random(id).randbytes(400_000 if id < 8 else 5).hex() for id in range(30)]
    with Driver(writer(lake)) as driver:
        driver.send("in", *(row(id, note=notes[id]) for id in range(8)))
        for id in range(8, 30):
            driver.send("in", row(id, note=notes[id]))
        driver.crash()
        driver.flush()
        assert entries(driver) == []
    assert query(lake, "id, note") == list(enumerate(notes))


def test_nothing_is_published_before_the_commit_that_names_it(lake):
    with Driver(writer(lake)) as driver:
        with driver.crash_before_commit():
            driver.send("in", row(1), row(2, HOUR))
            assert not files_in(lake)
        assert ids_in(lake) == [1]


def test_a_file_that_was_published_just_before_a_crash_stays_as_it_is(lake):
    lake.touch()
    with Driver(writer(lake)) as driver:
        driver.send("in", row(1), row(2, HOUR))
        lake.unlink()
        with driver.crash_before_commit():
            driver.advance(20)
            (path,) = files_in(lake)
            before = path.stat()
            path.with_name(f".{path.name}.00.tmp").write_bytes(b"PAR1 of a killed worker")
        assert list(path.parent.iterdir()) == [path]
        assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("through_subtree", [False, True])
def test_a_write_that_fails_halfway_leaves_no_file(lake, monkeypatch, through_subtree):
    row_groups = chunks.row_groups

    def failing(schema, parts):
        yield next(row_groups(schema, parts)).slice(0, 1)
        raise OSError("no space left")

    files = SubTreeFileSystem(str(lake.parent), LocalFileSystem())
    with Driver(writer(lake.name, filesystem=files) if through_subtree else writer(lake)) as driver:
        monkeypatch.setattr(chunks, "row_groups", failing)
        driver.send("in", row(1), row(2), row(3, HOUR))
        assert [name for _, _, names in os.walk(lake) for name in names] == []
        monkeypatch.undo()
        driver.advance(1)
        assert ids_in(lake) == [1, 2]


def test_a_store_that_is_down_fails_no_item_and_in_the_end_stops_the_input(lake, monkeypatch):
    monkeypatch.setattr(publisher, "_MOST_WAITING_FILES", 3)
    lake.touch()
    with Driver(writer(lake, on_item_failure="dead_letter")) as driver:
        for id in range(6):
            driver.send("in", row(id, id * HOUR))
        driver.advance(600)
        report = driver._tasks[0].describe()
        assert (report["files_waiting"], report["blocked"]) == (3, f"3 files wait for {lake}")
        assert f"cannot write to {lake}" in report["notes"][-1]
        assert outcomes(driver, "lake") == {"processed": 4}
        lake.unlink()
        driver.advance(15)
        driver.flush()
        assert outcomes(driver, "lake") == {"processed": 6}
    assert ids_in(lake) == list(range(6))


def test_an_outage_ends_for_a_worker_whose_waiting_files_have_gone_to_another(lake):
    with Driver(writer(lake)) as driver:
        lake.touch()
        driver.send("in", row(1), row(2, HOUR))
        (task,) = driver._tasks
        assert "cannot write" in str(task.describe())
        task.member.revoked(list(task.state.partitions))
        lake.unlink()
        driver.advance(60)
        assert task.next_at() is None  # With a time in the past, its loop would never wait.
        assert "cannot write" not in str(task.describe())


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("key:top/secret@bucket/x?token=hush", "bucket/x"),
        ("bucket/x?token=top@secret", "..."),
        ("key:secret?hush@bucket/x", "..."),
    ],
)
def test_a_uri_that_cannot_work_fails_the_node_at_once_and_shows_no_key(given, shown):
    with pytest.raises(NodeFailed) as raised:
        Driver(writer(f"nowhere://{given}"))
    assert f"cannot write to nowhere://{shown}" in str(raised.value)
    assert not any(word in str(raised.value) for word in ("secret", "hush"))


def test_a_deploy_may_change_the_schema_and_the_window_of_open_files(lake):
    with Driver(writer(lake)) as driver:
        driver.send("in", row(1, note="old"))
        driver.deploy(writer(lake, schema={"id": int, "size": float}))
        driver.send("in", row(2, size=1.5))
        driver.deploy(writer(lake, schema={"id": int, "size": float}, window=Tumbling(60)))
        driver.send("in", row(3, size=2.5))
        driver.flush()
    assert query(lake, "id, note, size") == [(1, "old", None), (2, None, 1.5), (3, None, 2.5)]
    assert len(files_in(lake)) == 3


def test_state_of_a_newer_release_is_refused(lake, monkeypatch):
    driver = Driver(writer(lake))
    monkeypatch.setattr(files, "VERSION", 2)
    driver.send("in", row(1))
    monkeypatch.undo()
    with pytest.raises(Exception, match="Parquet file has format version 2"):
        driver.crash()
    driver.close()


@dataclass
class Click:
    id: int
    at: float


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("own_time", [False, True])
def test_a_typed_stream_behind_a_hop_with_an_error_hop_and_lineage(lake, chain, own_time):
    def click(value) -> Click:
        return Click(value["id"], NOON + value["hour"] * HOUR)

    app = Topology("t", chain=chain, lineage=Lineage(sample_every=2))
    clicks = app.topic("in", max_out_of_orderness=0).transform("click", click)
    times = {"event_time": lambda click: click.at, "max_out_of_orderness": 0} if own_time else {}
    clicks.to_parquet("lake", lake, **times).errors().transform("note", lambda row: row).to_topic("out")
    with Driver(app) as driver:
        sent = [(1, 0), (1.5, 0), (2, 0), (3, 1)]
        driver.send("in", *(row(id, 0 if own_time else hour * HOUR, hour=hour) for id, hour in sent))
        assert query(lake, "id, hour") == [(1, "12"), (2, "12")]
        assert [(each["id"], each["error_fields"]) for each in values(driver)] == [(1.5, "id")]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loop_decides", [False, True])
def test_dirty_disordered_input_with_crashes_gives_each_good_row_once(lake, seed, loop_decides):
    random, good, letters = Random(seed), {}, []
    topology = {"dead_letters": letters.append} if loop_decides else {}
    app = writer(lake, topology, max_bytes=600, max_wait=5, on_item_failure="dead_letter")
    with Driver(app, partitions=3) as driver:
        for first in range(0, 400, 40):
            rows = []
            for id in range(first, first + 40):
                seconds, bad = id * 30 + random.randrange(HOUR), random.random() < 0.1
                rows.append(random.choice([b"{", row(id, note=5), row(id, x=1)]) if bad else row(id, seconds))
                good |= {} if bad else {id: f"{12 + seconds // HOUR}"}
            if random.random() < 0.4:
                with driver.crash_before_commit():
                    driver.send("in", *rows)
            else:
                driver.send("in", *rows)
            driver.advance(random.randrange(4))
        driver.flush()
        assert outcomes(driver, "lake") == {"processed": len(good), "dead_lettered": 400 - len(good)}
    assert query(lake, "id, hour") == sorted(good.items())


def test_a_draft_is_never_put_over_a_file_that_appeared_meanwhile(lake):
    table = pa.table({"id": [1]})

    def while_frozen():
        (lake / "d" / "f.parquet").write_bytes(b"the next owner's")
        yield table

    Lake(str(lake), None, "zstd").publish("d/f.parquet", table.schema, while_frozen, again=False)
    assert [path.read_bytes() for path in (lake / "d").iterdir()] == [b"the next owner's"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"schema": None}, "its columns are not known"),
        ({"window": Session(5)}, "window must be Tumbling"),
        ({"max_bytes": 0}, "max_bytes"),
        ({"max_bytes": 5 << 30}, "4 GiB or less"),
        ({"max_wait": 0}, "max_wait"),
        ({"compression": "zip"}, "compression"),
        ({"filesystem": "s3"}, "filesystem must be"),
        ({"concurrency": 2}, "concurrency= is for transform"),
        ({"topology": {"guarantee": "at_least_once"}}, 'needs guarantee="exactly_once"'),
    ],
)
def test_what_cannot_work_is_refused_at_build(lake, options, problem):
    with pytest.raises(DefinitionError, match=f'node "lake": .*{problem}'):
        Driver(writer(lake, **options))
