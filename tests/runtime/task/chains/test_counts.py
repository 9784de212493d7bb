"""A stage's counts commit in its head's checkpoint, and are shown under its own name."""

from collections import Counter

import pytest

from streamproc import ErrorLimits, Tumbling
from streamproc.metadata import counts
from streamproc.model.errors import NewerFormat
from streamproc.model.records import Outcome
from streamproc.runtime.worker.readings import node_samples, statuses_by_node
from streamproc.telemetry.metrics import Metric
from tests.runtime.task.chains.support import chained, headed, same
from tests.support.driving import Script, keyed, outcomes


def test_metrics_and_waiting_items_go_by_the_stages_name():
    app, head = headed()
    head.transform("stage", Script({1: "P", 2: "T"}), on_item_failure="skip").to_topic("out")
    with chained(app) as driver:
        driver.send("in", *keyed(range(4)))
        for task in driver._tasks:
            task._reported_at = 0.0
        driver.advance()
        statuses = statuses_by_node(driver._tasks)

    def samples(name, metric):
        found = node_samples({}, driver._plan.layout.node(name), statuses[name], metric, {})
        return {each.labels.get("outcome"): each.value for each in found if each.value}

    assert samples("head", Metric.ITEMS) == {"processed": 3}
    assert samples("stage", Metric.ITEMS) == {"processed": 2, "skipped": 1}
    for metric in (Metric.RETRIES, Metric.WAITING):
        assert (samples("head", metric), samples("stage", metric)) == ({}, {None: 1})
    (waiting,) = statuses["stage"].report["waiting"]
    assert (waiting["partition"], waiting["offset"]) == (str(next(iter(statuses["head"].positions))), 2)


def test_the_longest_chains_largest_counts_fit_beside_all_else_that_a_head_saves():
    limits = ErrorLimits(max_percent=50, window=60)
    app, stream = headed(state=True, error_limits=limits, on_item_failure="skip")
    stream = stream.transform("stage", same, on_item_failure="dead_letter")
    for number in range(11):
        stream = stream.transform(f"stage-{number:02}", same, on_item_failure="dead_letter")
    stream.aggregate("count", window=Tumbling(5), initial=int, fold=lambda n, _: n + 1).to_topic("out")
    most = 10**13 - 1000
    with chained(app) as driver:
        stages = driver._tasks[0].processors[1:]
        assert len(stages) == 12
        large = Counter(dict.fromkeys([Outcome.PROCESSED, Outcome.FILTERED, Outcome.DEAD_LETTERED], most))
        for each in driver._tasks[0].state.partitions.values():
            each.save(counts.STAGES, counts.stored_counts({stage.node.name: large for stage in stages}))
        for _ in range(13):
            driver.send("in", 1, key="k")
            driver.advance(5)
        assert outcomes(driver, "stage-10")["processed"] % most == 13


def test_counts_in_a_newer_format_are_refused_before_anything_runs(monkeypatch):
    script = Script("S")
    app, head = headed()
    head.deliver("stage", script)
    driver = chained(app)
    with monkeypatch.context() as newer:
        newer.setattr(counts, "VERSION", counts.VERSION + 1)
        driver.send("in", 1)
    with pytest.raises(NewerFormat, match="counts of a chain"):
        driver.counts("stage")
    with pytest.raises(NewerFormat, match="counts of a chain"):
        driver.crash()
    driver._end(commit=False)
    assert script.calls == [1]
