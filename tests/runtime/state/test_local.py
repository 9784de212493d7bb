import os
import resource
from contextlib import closing, contextmanager

import pytest
from rocksdict import Options, Rdict

from streamproc.runtime.state import local as local_module
from streamproc.runtime.state.local import FOLDER, KEPT_SECONDS, LocalCopy, LocalState
from streamproc.telemetry.system import Shortages
from streamproc.windows.layout import LOCAL_POSITION
from streamproc.windows.values import StateError
from tests.support.waiting import wait_until

COUNTING = """
    import resource

    from streamproc import Topology
    from streamproc.runtime.state import local, manager

    def count(item, ctx):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]

    def build(params):
        if "limit" in params:
            resource.setrlimit(resource.RLIMIT_NOFILE, (int(params["limit"]),) * 2)
        local.KEPT_SECONDS, manager._TIDY_SECONDS = float(params.get("kept", 3600)), 0
        app = Topology(name := params["name"])
        app.topic(f"{name}-in").transform("count", count, state=True).to_topic(f"{name}-out")
        return app
"""
SHOWING_ITS_LIMITS = """
    from resource import RLIMIT_NOFILE, getrlimit, setrlimit

    from streamproc import Topology

    setrlimit(RLIMIT_NOFILE, (64, 512))
    app = Topology("limits")
    app.topic("in").deliver("show", lambda _: print(getrlimit(RLIMIT_NOFILE)))
"""


@contextmanager
def opened(directory):
    with closing(LocalState(directory)) as local:
        list(local.open())
        yield local


@contextmanager
def no_descriptors_left():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.dup(0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def entries(local, number):
    return dict(LocalCopy(local, number).scan(b"", b"\xff", 1000))


def write_version_1(folder, changes):
    with closing(Rdict(str(folder), Options(raw_mode=True))) as old:
        for key, value in changes.items():
            old[key] = value


def send(site, keys):
    site.topics.produce(site.topic("in"), range(keys), key=str)


def test_a_copy_is_removed_once_its_partition_has_been_away_for_long_without_a_break(tmp_path):
    with opened(tmp_path) as local:
        for number in range(3):
            LocalCopy(local, number).write({b"k": b"v"})
    with opened(tmp_path) as local:
        assert local.remove_unused({0}, 0) == local.remove_unused({0, 2}, KEPT_SECONDS - 1) == []
        assert local.remove_unused({0}, KEPT_SECONDS) == [1]
    with opened(tmp_path) as local:
        assert [entries(local, number) for number in range(3)] == [{b"k": b"v"}, {}, {b"k": b"v"}]


def test_copies_of_version_1_are_converted_and_one_that_is_cut_short_has_no_position(tmp_path, monkeypatch):
    monkeypatch.setattr(local_module, "_CONVERTED_AT_ONCE", 3)
    state = {LOCAL_POSITION: b"1 2 3", **{b"k%d" % n: b"v" for n in range(10)}}
    with opened(tmp_path) as local:  # A rollback to the earlier release leaves both versions.
        LocalCopy(local, 7).write({LOCAL_POSITION: b"1 2 1", b"outdated": b"v"})
    write_version_1(tmp_path / "7", state)
    with closing(LocalState(tmp_path)) as local, closing(local.open()) as steps:
        next(steps)
        assert list(entries(local, 7)) == [b"k0", b"k1"]
    write_version_1(tmp_path / "8", state)
    (tmp_path / "8" / "CURRENT").write_text("nonsense")
    with opened(tmp_path) as local:
        assert (local.numbers, entries(local, 7)) == ({7}, state)
    assert os.listdir(tmp_path) == [FOLDER]


def test_running_out_of_descriptors_is_named_and_costs_no_state(tmp_path, caplog):
    with opened(tmp_path) as local:
        LocalCopy(local, 0).write({b"k": b"v"})
    with no_descriptors_left():
        Shortages([]).check(0)
        with pytest.raises(StateError, match=r"run out of file descriptors.*ulimit -n"):
            list(LocalState(tmp_path).open())
    assert "the number of file descriptors is low: 0 of" in caplog.text
    with opened(tmp_path) as local:
        assert entries(local, 0) == {b"k": b"v"}


def test_a_worker_raises_its_soft_limit_on_descriptors(embedded_site):
    site = embedded_site
    file = site.write(SHOWING_ITS_LIMITS)
    site.cli("produce", file, "in", stdin="1")
    assert "(512, 512)" in site.cli("run", file, "--until-done").stdout


def test_a_node_with_many_partitions_goes_on_from_its_local_state_with_few_descriptors(site):
    file = site.write(COUNTING)
    site.topics.create(site.topic("in"), 24)
    for _ in range(2):
        send(site, 400)
        site.finish(file, params={"limit": 128})
    log = site.processes[-1].stderr
    assert "from its local copy" in log and "changelog records" not in log
    assert sorted(site.topics.values(site.topic("out"))) == [1] * 400 + [2] * 400


def test_a_worker_removes_the_state_that_has_moved_and_restores_it_if_it_comes_back(site):
    file = site.write(COUNTING)
    site.topics.create(site.topic("in"), 2)
    send(site, 10)
    first = site.start(file, params={"kept": 0.5})
    site.topics.wait_for(site.topic("out"), 10)
    second = site.start(file, "--data-dir=other")
    first.wait_for_log("removed the local state of partitions")
    assert second.stop() == 0
    wait_until(lambda: "changelog records" in first.stderr.partition("removed the")[2], 120, "a restore")
    send(site, 10)
    assert sorted(site.topics.wait_for(site.topic("out"), 20)) == [1] * 10 + [2] * 10
