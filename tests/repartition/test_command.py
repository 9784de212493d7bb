"""What `node repartition` accepts and refuses, and what it leaves behind."""

import pytest

from streamproc import DefinitionError
from streamproc.metadata import control
from streamproc.model.errors import NewerFormat, StreamprocError
from streamproc.model.records import Partition
from streamproc.repartition.move import Move
from streamproc.windows.layout import KEYED, pack_key, pack_time
from streamproc.windows.values import StateCodec
from tests.ops.shop import invoke
from tests.repartition import totals
from tests.repartition.support import Job
from tests.support.waiting import wait_until

USERS = 6


def items(numbers):
    return [{"n": n, "user": f"u{n % USERS}"} for n in numbers]


def begun(site, **params):
    job = Job(site, totals, folder=site.folder, **params)
    job.create("in", 2)
    job.send("in", items(range(12)))
    job.finish()
    return job


def latest(job):
    return {key: values[-1]["seen"] for key, values in job.read("out").items()}


def all_up_to(count):
    return {f"u{user}": list(range(user, count, USERS)) for user in range(USERS)}


def test_unread_items_of_two_partitions_are_merged_by_time_and_keep_their_idempotency_keys(embedded_site):
    job = begun(embedded_site)
    job.send("in", items(range(12, 24)))
    job.grow("in", 3)
    job.send("in", items(range(24, 36)))
    with pytest.raises(
        DefinitionError, match=r"from 2 to 3 partitions.* node repartition FILE --node totals"
    ):
        job.finish()
    done = job.repartition("totals", 3)
    assert "6 entries of state and 24 unread items" in done.stdout
    assert "entries of state written: 6" in done.stderr
    job.grow("in", 7)  # It no longer matters.
    job.send("in", items(range(36, 48)))
    job.finish(nodes=["totals"])
    assert latest(job) == all_up_to(48)
    assert all(f":{job.site.topic('in')}:" in each["id"] for each in job.read("out")["u0"][:6])


def test_items_that_have_settled_behind_one_that_waits_do_not_run_again(embedded_site):
    job = begun(embedded_site)
    job.send("in", [item | {"busy": item["n"] == 12} for item in items(range(12, 24))])
    worker = job.start()
    wait_until(lambda: sum(map(len, job.read("out").values())) == 22, 60, "all but one key's items")
    assert worker.stop() == 0
    assert "2 unread items" in job.repartition("totals", 3).stdout
    (job.site.folder / "mended").touch()
    job.finish()
    assert latest(job) == all_up_to(24)


def test_growth_of_its_own_topic_ends_a_run_until_done_and_is_mended_too(embedded_site):
    job = begun(embedded_site, keyed=1)
    job.send("in", [item | {"busy": item["n"] == 12} for item in items(range(12, 18))])
    worker = job.start("--until-done")
    wait_until(lambda: sum(map(len, job.read("out").values())) == 17, 60, "all but one item")
    job.grow(f"{job.site.name}.totals.in", 3)
    assert worker.wait() != 0
    assert "node repartition FILE --node totals --partitions 3" in worker.stderr
    job.repartition("totals", 3)
    (job.site.folder / "mended").touch()
    job.finish()
    assert latest(job) == all_up_to(18)


def test_a_worker_that_the_command_has_not_seen_stops_at_the_switch(embedded_site, monkeypatch):
    job = begun(embedded_site, keyed=1)
    job.send("in", items([12]))
    worker = job.start("--node", "totals-rekey")
    wait_until(lambda: job.status()["totals-rekey"]["processed"] == 13, 60, "the worker to run")
    monkeypatch.setattr(Move, "_refuse_workers", lambda _: None)
    job.repartition("totals", 3)
    assert worker.wait() != 0
    assert "has moved to new topics" in worker.stderr
    job.finish()
    assert latest(job) == all_up_to(13)


@pytest.mark.parametrize(("afterwards", "accepted"), [(2, True), (5, True), (4, False)])
def test_the_code_may_keep_its_partitions_or_say_the_new_count(embedded_site, afterwards, accepted):
    job = begun(embedded_site, keyed=1, partitions=2)
    job.repartition("totals", 5)
    job.params["partitions"] = afterwards
    planned = job.do("plan", status=0 if accepted else 2)
    assert accepted or "node repartition FILE --node totals --partitions 4" in planned.stderr
    if not accepted:
        job.repartition("totals", afterwards)
    job.send("in", items(range(12, 24)))
    job.finish()
    assert latest(job) == all_up_to(24)


def test_keys_in_json_keep_their_producers_spelling(embedded_site):
    job = Job(embedded_site, totals, key_codec="json")
    job.create("in", 2)
    keys = ['{"b": 1, "a": 2.0}', '{"a":2,"b":1}']
    job.send("in", [{"n": n, "user": key} for n, key in enumerate(keys)])
    job.finish()
    job.repartition("totals", 4)
    job.send("in", [{"n": 2 + n, "user": key} for n, key in enumerate(keys)])
    job.finish()
    assert sorted(latest(job).values()) == [[0, 2], [1, 3]]


def test_a_key_with_state_in_two_partitions_is_refused_and_nothing_changes(embedded_site):
    job = begun(embedded_site)
    for partition in (0, 1):
        job.send("in", [{"n": 99, "user": "twice"}], partition)
    job.finish()
    assert "key 'twice' has state in two partitions" in job.repartition("totals", 4, status=2).stderr
    job.send("in", items(range(12, 18)))
    job.finish()
    assert latest(job) == all_up_to(18) | {"twice": [99]}


@pytest.mark.parametrize(
    ("topic", "problem"), [("{}-in", "were deleted unread"), ("{}.totals.changelog", "has a gap")]
)
def test_lost_records_are_refused_unless_the_loss_is_accepted(embedded_site, topic, problem):
    job = begun(embedded_site)
    job.send("in", items(range(12, 24)))
    with job.broker() as broker:
        broker.purge(broker.offsets([Partition(topic.format(job.site.name), 0)], "end"))
    assert problem in job.repartition("totals", 3, status=2).stderr
    assert problem in job.repartition("totals", 3, "--accept-data-loss").stderr
    job.send("in", items(range(24, 30)))
    job.finish()
    whole = [seen == all_up_to(30)[key] for key, seen in latest(job).items()]
    assert len(whole) == USERS and any(whole) and not all(whole)


def test_a_node_that_runs_during_the_move_keeps_its_old_topics(embedded_site):
    job = begun(embedded_site)

    def run_a_worker(what, count):
        if what == "unread items written":
            job.send("in", items(range(12, 18)))
            job.finish()

    with job.target() as target, pytest.raises(StreamprocError, match="keeps its old topics"):
        Move(target, "totals", 3).run("tester", run_a_worker)
    assert "generation 3" in job.repartition("totals", 3).stdout
    job.send("in", items(range(18, 24)))
    job.finish()
    assert latest(job) == all_up_to(24)


def test_entries_can_be_given_to_a_node_that_has_never_run_and_beside_those_that_it_has(embedded_site):
    def give(key, seen, keep):
        entry = KEYED + pack_key(key), pack_time(0) + StateCodec([]).encode({"seen": seen})
        with job.target() as target:
            Move(target, "totals", entries=[entry], keep=keep).run("tester")

    job = Job(embedded_site, totals)
    job.create("in", 2)
    job.send("in", items(range(6)))
    give(b"u0", [-1], None)
    job.finish()
    give(b"u1", [-2], lambda key: key != b"u1")
    job.send("in", items(range(6, 12)))
    job.finish()
    assert latest(job) == all_up_to(12) | {"u0": [-1, 0, 6], "u1": [-2, 7]}


def test_bad_requests_say_why(embedded_site):
    job = Job(embedded_site, totals, keyed=1)
    job.create("in", 2)
    assert "has never run" in job.repartition("totals", 3, status=2).stderr
    job.finish()
    assert "keeps no state" in job.repartition("totals-rekey", 3, status=2).stderr
    assert 'no node "total"' in job.repartition("total", 3, status=2).stderr
    assert "from 1 to 10,000, not 0" in job.repartition("totals", 0, status=2).stderr
    asked = job.do("node", "repartition", "--node", "totals", "--partitions", 3, status=2)
    assert "from 2 partitions to 3; add --yes" in asked.stderr
    assert "has 2 partitions already" in job.repartition("totals", 2).stdout


def test_a_dropped_node_starts_afresh_under_its_first_topics(embedded_site):
    job = begun(embedded_site, keyed=1)
    job.repartition("totals", 3)
    dropped = invoke(job.site, "node", "drop", "--topology", job.site.name, "--node", "totals", "--yes")
    assert "totals.g2.changelog" in dropped.stdout
    job.send("in", items(range(12, 18)))
    job.finish()
    assert latest(job) == {f"u{user}": [12 + user] for user in range(USERS)}


def test_a_generation_has_a_version_that_releases_without_generations_refuse():
    key = control.generation_key("totals")
    value = control.control_row(key, {"number": 2})[0]
    assert control.decode_entry("t.control", value, key) == {"number": 2}
    with pytest.raises(NewerFormat, match="reads up to 1"):
        control.decode_entry("t.control", value)
    with pytest.raises(NewerFormat, match="reads up to 2"):
        control.decode_entry("t.control", value.replace(b'"v":2', b'"v":3'), key)
