"""What is recorded of an item's way through each kind of node."""

import pytest

from streamproc import (
    Backoff,
    Chunk,
    ItemRetry,
    Lineage,
    NodeFailed,
    NodeRestart,
    Record,
    RunContext,
    Topology,
    batch,
)
from streamproc.runtime.observe.observer import SampledItems
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT, Script, keyed, values
from tests.telemetry.support import chain, every_item, hops, same


def test_lineage_is_off_until_it_is_asked_for():
    with Driver(chain(None, same, same)) as driver:
        driver.send("in", 1)
        assert driver.read("t.b.in")[0].headers == []
        with pytest.raises(Exception, match="neither reads nor writes"):
            driver.read("t.lineage")


def test_each_hop_names_the_one_before_it_and_the_last_is_terminal():
    with Driver(chain(every_item(), same, same, same)) as driver:
        driver.send("in", Record(1, key="4711", headers={"mine": "kept"}))
        a, b, c = hops(driver)
        assert driver.read("out")[0].headers == [("mine", b"kept")]
    assert [each.node for each in (a, b, c)] == ["a", "b", "c"]
    assert (a.parent, b.parent, c.parent) == (None, a.hop, b.hop)
    assert {(each.id, each.key, each.outcome) for each in (a, b, c)} == {("in:0:0:1", "4711", "emitted")}
    assert [each.terminal for each in (a, b, c)] == [False, False, True]
    assert c.written_to == ["out"]


def test_case_36_an_item_skipped_after_two_retries_has_one_terminal_record():
    retry = ItemRetry(max_retries=2, backoff=Backoff.constant(5))
    with Driver(chain(every_item(), Script("T"), item_retry=retry, on_item_failure="skip")) as driver:
        driver.send("in", 1)
        assert hops(driver) == []
        driver.advance(10)
        (record,) = hops(driver)
    assert (record.terminal, record.outcome, record.retries, record.error) == (
        True,
        "skipped",
        2,
        "Transient",
    )
    assert record.exited - record.entered == 10


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_item_that_succeeds_on_a_retry_goes_on_under_its_id(concurrency):
    app = chain(
        every_item(), Script("TS"), same, item_retry=ItemRetry(backoff=NO_WAIT), concurrency=concurrency
    )
    with Driver(app) as driver:
        driver.send("in", 1)
        a, b = hops(driver)
    assert (a.outcome, a.retries, a.error, b.retries, b.parent) == ("emitted", 1, None, 0, a.hop)


def test_fan_out_ends_in_one_terminal_record_for_each_branch():
    async def twice(value):
        yield value
        yield -value

    app = Topology("t", lineage=every_item())
    both = app.topic("in").transform("twice", twice)
    both.transform("positive", lambda value: value if value > 0 else None).to_topic("out")
    both.deliver("send", lambda value: None)
    with Driver(app) as driver:
        driver.send("in", 1)
        first, *ends = hops(driver)
    assert (first.cardinality, first.outputs, first.terminal) == ("many", 2, False)
    assert sorted((each.node, each.outcome) for each in ends) == [
        ("positive", "emitted"),
        ("positive", "filtered"),
        ("send", "consumed"),
        ("send", "consumed"),
    ]
    assert all(each.terminal and each.parent == first.hop for each in ends)
    assert len({each.hop for each in ends}) == 4


def test_an_error_row_carries_the_trail_on():
    app = Topology("t", lineage=every_item())
    app.topic("in").transform("check", Script("P")).errors().deliver("report", lambda row: None)
    with Driver(app) as driver:
        driver.send("in", {"n": 1})
        check, report = hops(driver)
    assert (check.outcome, check.terminal, check.error) == ("error_hop", False, "ValueError")
    assert (report.parent, report.terminal) == (check.hop, True)


def test_a_dead_letter_has_the_correlation_id_and_the_input_as_it_came():
    with Driver(chain(every_item(), same, Script("P"), on_item_failure="dead_letter")) as driver:
        driver.send("in", 1)
        (letter,), (_, last) = driver.dead_letters("b"), hops(driver)
    assert (last.outcome, last.terminal, last.written_to) == ("dead_lettered", True, ["t.b.dlq"])
    assert (letter.correlation_id, letter.headers) == (last.id, [])


def test_an_item_that_fails_its_node_is_recorded_as_failed_and_ends_after_the_restart():
    restart = NodeRestart(max_restarts=1, backoff=NO_WAIT)
    with Driver(chain(every_item(), Script("PS"), node_restart=restart)) as driver:
        driver.send("in", 1)
        assert [(each.outcome, each.terminal) for each in hops(driver)] == [
            ("failed", False),
            ("emitted", True),
        ]


def test_the_failure_that_stops_a_worker_is_recorded():
    driver = Driver(chain(every_item(), Script("P")))
    with pytest.raises(NodeFailed):
        driver.send("in", 1)
    assert [each.outcome for each in hops(driver)] == ["failed"]


def test_a_one_to_one_batch_keeps_its_items_apart():
    with Driver(chain(every_item(), batch(same, max_size=3), same)) as driver:
        driver.send("in", *keyed(range(3)))
        assert {each.key: each.id for each in hops(driver, "b")} == {f"k{n}": f"in:0:{n}:1" for n in range(3)}


def test_a_batch_that_merges_its_items_names_the_sampled_ones_even_if_its_last_is_not():
    total = batch(lambda numbers: [sum(numbers)], max_size=40, one_to_one=False)
    with Driver(chain(Lineage(sample_every=10), total, same)) as driver:
        driver.send("in", *range(40))
        *absorbed, carrier = hops(driver, "a")
        (onward,) = hops(driver, "b")
    assert [each.outcome for each in absorbed] == ["aggregated"] * 4
    assert (carrier.offset, carrier.contributors) == (39, [each.id for each in absorbed])
    assert onward.parent == carrier.hop


def test_a_source_gives_a_record_one_id_for_all_its_readers_and_a_sink_consumes_it(tmp_path):
    class Numbers:
        finite = True

        def read(self, position, context):
            if not position:
                yield Chunk(list(range(30)), position={"next": 30})

    app = Topology("t", lineage=Lineage(sample_every=10))
    numbers = app.source("numbers", Numbers())
    numbers.to_jsonl("file", tmp_path / "out.jsonl")
    numbers.transform("copy", same).to_topic("out")
    with Driver(app) as driver:
        ids = {node: [each.id for each in hops(driver, node)] for node in ("numbers", "file", "copy")}
        assert {each.outcome for each in hops(driver, "file")} == {"consumed"}
    assert len(set(ids["numbers"])) == 3
    assert ids["numbers"] == ids["file"] == ids["copy"]
    assert (tmp_path / "out.jsonl").read_text().split() == [str(n) for n in range(30)]


def test_sampling_changes_no_output_and_no_count():
    def uneven(number):
        if number % 13 == 0:
            raise ValueError
        return None if number % 5 == 0 else Record(number, key="x") if number % 7 == 0 else number

    def run(lineage):
        with Driver(chain(lineage, same, uneven, on_item_failure="skip")) as driver:
            driver.send("in", *range(600))
            return driver.read("out"), driver.counts("b")

    assert run(Lineage(sample_every=3)) == run(None)


@pytest.mark.parametrize("place", ["options", "context"])
def test_a_sink_gets_the_records_in_place_of_the_topic(place):
    records = []
    lineage = every_item(sink=records.append if place == "options" else None)
    context = RunContext(lineage_sink=records.append if place == "context" else None)
    with Driver(chain(lineage, same, same), context=context) as driver:
        driver.send("in", 1)
        assert hops(driver) == []
    assert sorted(each.node for each in records) == ["a", "b"]


def test_a_sink_that_raises_costs_only_its_record(caplog):
    records = []

    async def sink(record):
        records.append(1 / record.offset)

    with Driver(chain(every_item(sink=sink), same)) as driver:
        driver.send("in", 1, 2)
        assert (values(driver), records) == ([1, 2], [1])
    assert "the lineage sink lost a record: ZeroDivisionError" in caplog.text


def test_sampled_items_in_a_chain_do_not_have_the_backlog_looked_through_for_each(monkeypatch):
    looked_at, pick = [], SampledItems.pick

    def counting(self, batch):
        looked_at.append(len(batch.messages))
        return pick(self, batch)

    monkeypatch.setattr(SampledItems, "pick", counting)
    with Driver(chain(Lineage(sample_every=50), same, same, chain=True)) as driver:
        driver.send("in", *range(4000))
        assert sorted(values(driver)) == list(range(4000))
    assert 4000 <= sum(looked_at) < 10 * 4000
