"""A worker's life: start, run, and the stages of its shutdown.

All of it happens on a side thread. The calling thread only waits, so it keeps to the grace period
whatever hangs, and whenever the stop comes.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Final

from streamproc.broker.settings import Connection, open_broker
from streamproc.fleet import open_fleet
from streamproc.model.clock import SystemClock
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.core.shutdown import Shutdown, Stage
from streamproc.runtime.worker.garbage import rare_collections
from streamproc.runtime.worker.identity import worker_id
from streamproc.runtime.worker.monitor import WorkerMonitor
from streamproc.runtime.worker.startup import as_they_run, chosen_nodes, prepare
from streamproc.runtime.worker.worker import WATCH_SECONDS, OnProgress, Worker
from streamproc.telemetry.system import raise_descriptor_limit
from streamproc.topology.plan import Plan

log = logging.getLogger("streamproc.engine")

_STARTING_SECONDS: Final = 1.0  # A worker that has not yet started has nothing to commit.


@dataclass(frozen=True)
class Ending:
    done: bool = False  # With `until_done`: the input is used up.
    halt: str | None = None
    problems: Sequence[str] = ()
    abandoned_threads: bool = False  # Calls that outlasted the grace period are still running.


def run_worker(
    plan: Plan,
    connection: Connection,
    settings: RunSettings,
    on_progress: OnProgress | None = None,
    on_shutdown: Callable[[], None] = lambda: None,
) -> Ending:
    """Runs until `plan.context.cancellation` is set. Raises `NodeFailed` once all nodes have stopped."""
    shutdown = Shutdown(settings.grace, SystemClock(), on_shutdown)
    life = _Life(plan, connection, settings, shutdown, on_progress)
    with rare_collections():
        thread = SideThread("worker")
        living = thread.submit(life.live)
        try:
            while not shutdown.requested.wait(WATCH_SECONDS) and not plan.context.cancellation.is_set():
                pass
        finally:
            shutdown.request()
            wait([living], min(_STARTING_SECONDS, shutdown.seconds_left(Stage.RELEASE)))
            # One that is made after this look finds the request, and starts no task.
            if (worker := life.worker) or shutdown.errors:
                wait([living], shutdown.seconds_left(Stage.RELEASE))
            thread.close(0)
    if shutdown.errors:
        raise shutdown.errors[0]
    if living.done():
        living.result()
    if worker is None:
        return Ending(abandoned_threads=not living.done())
    if worker.tasks_alive:
        log.warning("the grace period is over; what has not been committed will run again")
    abandoned = worker.calls_left or worker.threads_alive or not living.done()
    return Ending(worker.done, worker.halt, list(dict.fromkeys(shutdown.problems)), abandoned)


@dataclass
class _Life:
    plan: Plan
    connection: Connection
    settings: RunSettings
    shutdown: Shutdown
    on_progress: OnProgress | None
    worker: Worker | None = None  # Set once, when it has started.

    def live(self) -> None:
        with ExitStack() as telemetry, ExitStack() as clients:
            try:
                self.worker = self._start(telemetry, clients)
                self.worker.run()
            except BaseException as error:
                self.shutdown.request(error)
            if self.worker and self.worker.threads_alive:  # Closing a client that is in use could crash.
                clients.pop_all()

    def _start(self, telemetry: ExitStack, clients: ExitStack) -> Worker:
        plan, connection, settings = self.plan, self.connection, self.settings
        raise_descriptor_limit()
        nodes, folder = chosen_nodes(plan, settings), connection.data_dir
        monitor = telemetry.enter_context(WorkerMonitor(plan, settings, nodes, folder))
        name = clients.enter_context(worker_id(plan.layout.name, settings.instance_id, settings.process))
        broker = clients.enter_context(closing(open_broker(connection)))
        if not connection.brokers:
            log.info("no brokers are named, so this runs on the embedded log in %s", broker.location)
        fleet = open_fleet(connection.redis_url, None if connection.brokers else folder)
        clients.callback(fleet.close)
        state_dir = folder / "state" / plan.layout.name / f"{name}.{settings.process}"
        services, rollout = prepare(plan, settings, broker, fleet, name, state_dir, self.shutdown)
        clients.callback(rollout.close)
        nodes = as_they_run(services.plan, nodes)
        monitor.adopt(services.plan, nodes)
        return Worker(services, rollout, monitor, nodes, folder, self.on_progress)
