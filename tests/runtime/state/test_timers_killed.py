"""Timers, stored items and updates in real processes on real Kafka."""

import json
import time
from collections import Counter, defaultdict

from tests.support.waiting import wait_until

JOB = """
import os, time
from streamproc import Context, State, Topology

def note(item, ctx: Context):
    time.sleep(0.001)
    ctx.timers[str(item["n"])] = ctx.event_time + 5
    return ["item", item["n"], ctx.event_time]

def ring(timer, ctx: Context):
    if timer.name == ctx.params.get("deadly"):
        os._exit(9)
    ctx.clock_timers.update({"again": ctx.now() + 3600})
    return ["timer", int(timer.name), timer.at]

def build(params):
    app = Topology(name := params["name"], chain=True)
    items = app.topic(f"{name}-in", event_time=lambda item: item["t"], max_out_of_orderness=10)
    calls = items.transform(
        "work", note, key=lambda item: f"k{item['n'] % 7}", state=State(on_timer=ring), order="event_time",
        on_item_failure="dead_letter",
    )
    calls.to_topic(f"{name}-calls")
    counts = calls.aggregate("count", window=None, initial=int, fold=lambda n, _: n + 1, emit=0.2)
    counts.transform("plain", lambda update: update["value"]).to_topic(f"{name}-counts")
    return app
"""


def items(count):
    start = int(time.time()) - count  # The broker deletes outputs with old timestamps.
    return [{"n": number, "t": start + number - number % 4 * 3} for number in range(count)]


def test_each_item_and_timer_runs_once_and_in_order_through_a_kill_and_a_rebalance(site):
    file, topics, count = site.write(JOB), site.topics, 3000
    topics.create(site.topic("in"), 3)
    topics.create(calls := site.topic("calls"), 3)
    topics.produce(site.topic("in"), items(count), key=lambda item: str(item["n"]))
    first = site.start(file)
    topics.wait_for(calls, 300)
    second = site.start(file)
    first.kill()
    topics.wait_for(calls, count)
    second.kill()
    accounting = site.finish(file, "--flush")

    by_key = defaultdict(list)
    for record in topics.read(calls):
        by_key[record.key()].append(json.loads(record.value()))
    found = Counter((kind, number) for each in by_key.values() for kind, number, _ in each)
    assert found == Counter((kind, number) for kind in ("item", "timer") for number in range(count))
    assert all(each == sorted(each, key=lambda call: (call[2], call[0])) for each in by_key.values())
    last = {record.key(): int(record.value()) for record in topics.read(site.topic("counts"))}
    assert last == {key: len(each) for key, each in by_key.items()}
    assert accounting["work"]["read"] == count
    assert site.status()["work"]["timers"] == {"processed": count}


def test_a_timer_that_kills_the_process_is_found_and_dead_lettered(embedded_site):
    site, file = embedded_site, embedded_site.write(JOB)
    lines = "\n".join(str(item).replace("'", '"') for item in items(20))
    site.cli("produce", file, site.topic("in"), params={}, stdin=lines.encode())

    def finished():
        return site.spawn("run", file, "--until-done", "--flush", params={"deadly": 11}).wait() == 0

    wait_until(finished, 40, "a run that survives")
    assert site.status()["work"]["timers"] == {"processed": 19, "dead_lettered": 1}
    (letter,) = site.cli("dlq", "list", "--topology", site.name, "--json").rows
    assert "the process died" in str(letter)
    site.cli("dlq", "retry", "--topology", site.name, "--id", letter["id"])
    assert site.finish(file)["count"]["read"] == 40
