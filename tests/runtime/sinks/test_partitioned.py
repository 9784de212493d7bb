"""The engine's side of a partitioned sink, with a store in memory."""

import random
import runpy
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import orjson
import pytest

from streamproc import DefinitionError, Fenced, Lineage, NodeFailed, Record, RowRefused, Topology
from streamproc.model.errors import NewerFormat
from streamproc.runtime.sinks.write_log import WriteLog
from streamproc.testing import Driver
from tests.support.driving import keyed, outcomes
from tests.support.workers import ROOT


class Memory:
    def __init__(self):
        self.rows, self.positions, self.epochs, self.sizes = [], {}, {}, []
        self.before = self.after = lambda batch: None
        self.open = 0

    def open_partition(self, partition):
        if self.epochs.get(partition.id, 0) > partition.epoch:
            raise Fenced("on opening")
        self.epochs[partition.id] = partition.epoch
        self.open += 1

        def write(batch):
            self.sizes.append(len(batch.values))
            if self.epochs[partition.id] != partition.epoch:
                raise Fenced("on writing")
            self.before(batch)
            self.rows += batch.values
            self.positions[partition.id] = batch.position
            self.after(batch)

        return SimpleNamespace(position=self.positions.get(partition.id), write=write, close=self.close)

    def close(self):
        self.open -= 1


def driving(sink, *, behind_a_node=False, partitions=1, **topology):
    app = Topology("t", on_item_failure="dead_letter", **topology)
    stream = app.topic("in")
    (stream.transform("pass") if behind_a_node else stream).to_sink("work", sink)
    return Driver(app, partitions=partitions)


@pytest.mark.parametrize("behind_a_node", [False, True])
def test_each_partition_has_a_writer_and_there_is_no_gathering_node(behind_a_node):
    sink = Memory()
    with driving(sink, behind_a_node=behind_a_node, partitions=3) as driver:
        driver.send("in", *keyed(range(30)))
        assert (sorted(sink.rows), len(sink.positions)) == (list(range(30)), 3)
        with pytest.raises(DefinitionError, match="has no node"):
            driver.counts("work-gather")
    assert sink.open == 0


def test_a_writer_can_see_keys_headers_timestamps_and_tombstones():
    sink, seen = Memory(), []
    sink.after = lambda batch: seen.extend(map(batch.record, range(len(batch.values))))
    records = [Record(value, key="k", headers=[("h", b"1")], timestamp=5.0) for value in (1, None)]
    with driving(sink) as driver:
        driver.send("in", *records)
    assert seen == records


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_stored_once_through_refusals_lost_answers_and_crashes(seed):
    sink, chance, sent = Memory(), random.Random(seed), 0

    def refuse(batch):
        if bad := [index for index, value in enumerate(batch.values) if value % 17 == 0]:
            raise RowRefused(bad[-1], "no") if seed % 2 else ValueError("no")

    def lose_the_answer(batch):
        if chance.random() < 0.1:
            raise ConnectionResetError

    def send():
        nonlocal sent
        driver.send("in", *keyed(range(sent, sent := sent + chance.randrange(1, 60))))
        driver.advance(chance.randrange(3))

    sink.before, sink.after = refuse, lose_the_answer
    lineage = {"lineage": Lineage(sample_every=3)} if seed == 3 else {}
    with driving(sink, behind_a_node=seed > 1, partitions=2, **lineage) as driver:
        for _ in range(5):
            send()
            with driver.crash_before_commit(node="work"):
                send()
        driver.advance(100)
        good = [n for n in range(sent) if n % 17]
        assert sorted(sink.rows) == good
        assert outcomes(driver) == {"processed": len(good), "dead_lettered": sent - len(good)}
        sink.after = lambda batch: None
        driver.send("in", *keyed(range(1, 17)))
        assert all(len(position) < 150 for position in sink.positions.values())


def test_a_named_row_costs_no_halving():
    sink = Memory()

    def refuse(batch):
        if 70 in batch.values:
            raise RowRefused(batch.values.index(70), "no")

    sink.before = refuse
    with driving(sink) as driver:
        driver.send("in", *range(5))  # The first polls are short.
        sink.sizes.clear()
        driver.send("in", *range(100))
        assert sink.sizes == [100, 70, 1, 29]


def test_a_store_that_times_out_on_large_batches_gets_smaller_ones():
    sink = Memory()

    def time_out(batch):
        if len(batch.values) > 20:
            raise TimeoutError

    sink.before = time_out
    with driving(sink) as driver:
        driver.send("in", *range(100))
        driver.advance(60)
    assert sink.rows == list(range(100))


@pytest.mark.parametrize("change", [{"offset": 99}, {"topic": "another"}], ids=["cut short", "made anew"])
def test_the_position_of_another_log_skips_nothing(change):
    sink = Memory()
    with driving(sink) as driver:
        for partition in driver._tasks[0].state.partitions.values():
            partition.set_topic_id(partition.topic_id or "this")
            partition.save("writer", partition.extra["writer"] | change)
        driver.advance()
        with driver.crash_before_commit():
            driver.send("in", 1)
    assert sink.rows == [1, 1]


def test_a_rightful_owner_that_is_fenced_takes_a_higher_epoch():
    sink = Memory()
    with driving(sink) as driver:
        driver.send("in", 1)
        sink.epochs[next(iter(sink.positions))] += 2
        driver.send("in", 2)
        assert sink.rows == [1]
        driver.advance(2)
        assert sink.rows == [1, 2]


def test_a_store_that_has_lost_confirmed_rows_is_reported(caplog):
    sink = Memory()
    with driving(sink) as driver:
        driver.send("in", 1)
        behind = dict(sink.positions)
        driver.send("in", 2)
        driver.crash()
        assert "has lost rows" not in caplog.text
        sink.positions = behind
        driver.crash()
        assert "has lost rows of in[0]" in caplog.text


def test_a_fault_of_the_sink_itself_fails_the_node_and_no_item():
    sink = Memory()
    sink.before = lambda batch: open("/")  # noqa: SIM115
    driver = driving(sink)
    with pytest.raises(NodeFailed, match="cannot write: IsADirectoryError"):
        driver.send("in", 1)
    assert outcomes(driver) == {}


def test_the_position_is_exact_and_small_in_whatever_order_items_come():
    chance, position, committed = random.Random(1), None, 0
    log, unsettled, stored, settled = WriteLog(0), list(range(3000)), [], []
    chance.shuffle(unsettled)
    while unsettled or settled:
        items = [unsettled.pop(chance.randrange(min(len(unsettled), 30))) for _ in unsettled[:8]]
        items = [n for n in items if n % 7]  # The others are refused.
        stored += [n for n in items if n not in log.unclaimed.get("t:0", ())]
        position = log.position_after({"t:0": items})
        log.stored({"t:0": items})
        settled += items
        assert len(position) < 3000
        if chance.random() < 0.2:
            unsettled, settled, log = settled + unsettled, [], WriteLog(committed)
            assert log.load(position)
        elif chance.random() < 0.5:
            settled, committed = [], log.last
            log.committed = committed
    assert sorted(stored) == [n for n in range(3000) if n % 7]
    assert orjson.loads(position)["unclaimed"] == {}


def test_a_newer_position_is_refused():
    with pytest.raises(NewerFormat):
        WriteLog(0).load('{"v": 2}')


def test_the_manuals_sink_is_exactly_once(tmp_path, monkeypatch):
    _, section = (ROOT / "docs/connectors.md").read_text().split("## A sink in every worker")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text(section.split("```")[1].removeprefix("python"))
    with Driver(runpy.run_path("job.py")["app"]) as driver, driver.crash_before_commit():
        driver.send("payments", {"cents": 1}, {"cents": -2}, Record(None), {"cents": 3})
    assert outcomes(driver, "ledger") == {"processed": 2, "filtered": 1, "dead_lettered": 1}
    with closing(sqlite3.connect("ledger.sqlite")) as database:
        assert database.execute("SELECT * FROM ledger").fetchall() == [(1,), (3,)]
