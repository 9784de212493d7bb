"""A worker always ends: whatever its steps leave behind, and whenever it is told to."""

import asyncio
import os
import signal
import threading
from pathlib import Path

import pytest
from confluent_kafka import Producer

from streamproc import RunContext, Topology
from streamproc.broker.interface import BrokerUnavailable
from streamproc.broker.sqlite import SqliteBroker
from streamproc.testing import Driver
from tests.runtime.worker.test_run_from_python import Numbers
from tests.support.waiting import wait_until

LEAVING = """
    import asyncio, atexit, ctypes, multiprocessing, threading, time
    from pathlib import Path
    from streamproc import Chunk, ItemRetry, Topology

    class One:
        finite = True

        def read(self, position, context):
            yield Chunk([1], {})

    async def to_thread(value):
        await asyncio.to_thread(time.sleep, 1000)

    def own_thread(value):
        threading.Thread(target=time.sleep, args=(1000,), daemon=False).start()

    def holds_the_gil(value):
        libc = ctypes.PyDLL(None)
        # One C call both says so and hangs, so that the signal is sure to come after it.
        libc.system(b"touch began; while [ ! -e over ]; do sleep 0.1; done")

    def ends_a_child(value):
        context = multiprocessing.get_context("fork")
        began = context.Event()
        child = context.Process(target=lambda: (began.set(), time.sleep(1)))
        child.start()
        began.wait()
        child.terminate()
        child.join()
        time.sleep(7)
        Path("outlived").touch()

    def build(params):
        atexit.register(Path("exit handlers ran").touch)
        app, timeout = Topology(params["name"]), 0.2 if params["step"] == "to_thread" else None
        options = {"timeout": timeout, "item_retry": ItemRetry(max_retries=0), "on_item_failure": "skip"}
        app.source("one", One()).deliver("work", globals()[params["step"]], **options)
        return app
"""


def test_a_thread_left_by_a_timed_out_to_thread_holds_up_nothing(embedded_site):
    site = embedded_site
    counts = site.finish(site.write(LEAVING), "--grace", 1000, params={"step": "to_thread"})
    assert counts["work"]["skipped"] == 1
    assert (site.folder / "exit handlers ran").exists()


def test_a_steps_own_thread_gets_the_grace_period_and_no_more(embedded_site):
    site = embedded_site
    counts = site.finish(site.write(LEAVING), "--grace", 2, params={"step": "own_thread"})
    assert counts["work"]["processed"] == 1


def test_a_call_that_holds_the_gil_before_the_signal_comes_is_shown_and_killed(embedded_site):
    site = embedded_site
    worker = site.start(site.write(LEAVING), "--grace", 0, params={"step": "holds_the_gil"})
    try:
        wait_until((site.folder / "began").exists)
        assert worker.stop() == -signal.SIGKILL
    finally:
        (site.folder / "over").touch()
    assert "in holds_the_gil" in worker.stderr


def test_a_signal_to_a_steps_forked_child_is_none_to_the_worker(embedded_site):
    site = embedded_site
    worker = site.start(site.write(LEAVING), "--grace", 0, params={"step": "ends_a_child"})
    wait_until(lambda: worker.returncode is not None or (site.folder / "outlived").exists())
    assert worker.returncode is None


def test_sigterm_ends_a_worker_that_still_waits_to_start(site):
    file = site.write(LEAVING)
    site.finish(file, params={"step": "to_thread"})
    # As a worker leaves it that dies in a commit. A starting one has to wait that transaction out.
    other = Producer({"bootstrap.servers": site.brokers, "transactional.id": f"{site.name}.other"})
    other.init_transactions(60)
    other.begin_transaction()
    other.produce(f"{site.name}.control", None, "x", partition=0)
    other.flush()
    worker = site.start(file, "--grace", 3, params={"step": "to_thread"})
    threads = Path(f"/proc/{worker.pid}/task")
    wait_until(lambda: any("rdk:" in each.read_text() for each in threads.glob("*/comm")))
    assert worker.stop() == 0
    assert "Thread 0x" not in worker.stderr
    other.abort_transaction(60)


def test_run_returns_although_the_broker_never_closes(tmp_path, unique, monkeypatch):
    never, context = threading.Event(), RunContext()
    monkeypatch.setattr(SqliteBroker, "close", lambda _: never.wait())
    app = Topology(unique)
    app.source("numbers", Numbers()).deliver("work", lambda value: context.cancellation.set())
    try:
        app.run(context=context, data_dir=tmp_path, grace=1)
        assert context.cancellation.is_set()
    finally:
        never.set()


def test_a_task_that_cannot_be_made_leaves_no_thread_and_no_descriptor(monkeypatch):
    def refuse(*_, **__):
        raise BrokerUnavailable("down")

    async def work(value):
        await asyncio.sleep(0)

    app = Topology("t")
    app.topic("in").deliver("unmade", work)
    monkeypatch.setattr(SqliteBroker, "consumer", refuse)

    def fail_to_start():
        with pytest.raises(BrokerUnavailable):
            Driver(app)
        wait_until(lambda: not any("unmade" in thread.name for thread in threading.enumerate()), 10)
        return len(os.listdir("/proc/self/fd"))

    assert fail_to_start() >= [fail_to_start() for _ in range(5)][-1]
