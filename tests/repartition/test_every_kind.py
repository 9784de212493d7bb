"""A topology whose nodes are widened and narrowed gives what one gives that is left alone."""

import json
import random

import pytest

from streamproc.repartition import state
from streamproc.repartition.scratch import Scratch
from streamproc.repartition.standing import Standing
from streamproc.topology.entry_keys import key_reader
from tests.repartition import kinds
from tests.repartition.support import Job
from tests.support.workers import Site

USERS = [f"u{number}" for number in range(12)]
IN_ORDER = ("steps", "ordered", "running")
ANY_ORDER = ("sliding", "behind", "sessions", "own_time", "respelled", "windows", "near", "ever")
LATEST = ("waiting", "rows", "foreign")


def send(job, part):
    chance = random.Random(part)
    numbers = range(part * 60, part * 60 + 60)
    events = [{"n": n, "user": chance.choice(USERS), "at": 1000 + n + chance.randrange(5)} for n in numbers]
    job.send("events", events)
    job.send("plain", events)
    job.send("visits", [{"n": n, "user": chance.choice(USERS), "at": 1000 + n} for n in numbers[::3]])


def started(site):
    job = Job(site, kinds)
    for topic in ("events", "plain", "visits"):
        job.create(topic, 2)
    send(job, 0)
    job.finish()
    return job


def names(job, wanted):
    with job.target() as target:
        return [node.name for node in target.layout.nodes if wanted(node)]


def entries(job, name):
    with job.target() as target:
        scratch, old = (
            Scratch(job.site.folder / "scratch"),
            Standing.of(target.broker, target.layout.node(name)),
        )
        shelves = state.restored(target.broker, old, scratch, pytest.fail, lambda *_: None)
        found = [entry for shelf in shelves for entry, _ in state.entries_on(scratch, shelf)]
        scratch.close()
        return dict(zip(found, map(key_reader(target.plan.nodes[name]), found), strict=True))


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    job = started(Site(tmp_path_factory.mktemp("untouched"), "kinds"))
    for part in (1, 2, 3):
        send(job, part)
    job.finish(flush=True)
    return job


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    job = started(Site(tmp_path_factory.mktemp("moved"), "kinds"))
    stateful = names(job, lambda node: node.stateful)
    job.held = {name: entries(job, name) for name in stateful}
    send(job, 1)
    job.finish(
        nodes=names(job, lambda node: node.kind == "rekey")
    )  # So our own topics have unread items too.
    job.grow("events", 3)
    send(job, 2)
    for name in stateful:
        job.repartition(name, 5)
    job.finish()
    job.closed_by_then = job.read("sliding")
    send(job, 3)
    for number, name in enumerate(stateful):
        job.repartition(name, 1 + number % 3)
    job.finish(flush=True)
    return job


@pytest.mark.parametrize("output", [*IN_ORDER, *ANY_ORDER, *LATEST])
def test_each_key_gets_the_same_results(untouched, moved, output):
    def results(job):
        found = job.read(output)
        if output in LATEST:
            return {key: values[-1] for key, values in found.items() if values[-1]}
        if output == "sessions":  # Which of two sessions an item has bridged first depends on the order.
            return {
                key: [(v["start"], v["end"], sorted(v["value"])) for v in each] for key, each in found.items()
            }
        if output == "respelled":  # Its key is spelled as the window's first item had it.
            return sorted((v["start"], v["value"]) for each in found.values() for v in each)
        return {
            key: each if output in IN_ORDER else sorted(map(json.dumps, each)) for key, each in found.items()
        }

    assert len(results(untouched)) >= 5
    assert results(moved) == results(untouched)


def test_windows_close_on_the_time_of_the_items_that_were_unread(moved):
    assert max(start for results in moved.closed_by_then.values() for start, _ in results) == 1100


def test_the_counts_of_nodes_stages_and_timers_go_on(untouched, moved):
    before, after = untouched.status(), moved.status()
    for name in ("steps", "ordered", "sliding", "shown", "behind", "running", "windows", "near"):
        assert [after[name][each] for each in ("read", "processed", "late")] == [
            before[name][each] for each in ("read", "processed", "late")
        ]
    assert after["sliding"]["timers"] == before["sliding"]["timers"] != {}


def test_every_entry_names_the_key_that_it_belongs_to(moved):
    keys = {user.encode() for user in USERS} | {b"%d" % number for number in range(5)}
    assert {name: set(held.values()) - keys for name, held in moved.held.items()} == {
        name: set() for name in moved.held
    }
    letters = {name: bytes(sorted({entry[0] for entry in held})) for name, held in moved.held.items()}
    expected = {
        "steps": b"ek",
        "ordered": b"ckpw",
        "sessions": b"lsw",
        "waiting": b"cklp",
        "respelled": b"lnw",
    }
    expected |= {"running": b"dk", "windows": b"lw", "near": b"jlw", "ever": b"ijl", "foreign-match": b"imrs"}
    assert {name: letters[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["sliding", "sessions", "respelled", "windows", "near"])
def test_closed_windows_leave_no_lineage_or_index_behind(moved, name):
    assert moved.held[name]
    assert entries(moved, name) == {}
