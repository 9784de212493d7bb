"""A worker: a thread for each of its nodes, and three that watch over them.

The calling thread makes no call to the broker once the nodes have started, so that it can always keep
to the grace period.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final

from streamproc.broker.interface import BrokerError, BrokerUnavailable, WriteFailed
from streamproc.broker.settings import Connection, open_broker
from streamproc.fleet import open_fleet
from streamproc.metadata import control
from streamproc.model.clock import SystemClock
from streamproc.model.errors import NodeFailed, StreamprocError, describe
from streamproc.runtime.core.services import Services
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.runtime.worker.completion import Completion
from streamproc.runtime.worker.garbage import rare_collections
from streamproc.runtime.worker.housekeeping import REPORT_SECONDS, Housekeeping
from streamproc.runtime.worker.identity import worker_id
from streamproc.runtime.worker.monitor import WorkerMonitor
from streamproc.runtime.worker.rollout import Rollout
from streamproc.runtime.worker.startup import chosen_nodes, prepare
from streamproc.topology.plan import NodePlan, Plan

log = logging.getLogger("streamproc.engine")

OnProgress = Callable[[float, float, str], None]

_WATCH_SECONDS: Final = 0.2
_COMPLETION_SECONDS: Final = 0.5
# Of the grace period: how long calls may go on, and when to give up on the broker and on resources.
_CALLS_SHARE: Final = 0.6
_CLOSING_SHARE: Final = 0.9
_LEAST_GRACE: Final = 0.5


@dataclass(frozen=True)
class Ending:
    done: bool = False  # With `until_done`: the input is used up.
    halt: str | None = None
    problems: Sequence[str] = ()
    abandoned_threads: bool = False  # Calls that outlasted the grace period are still running.


def run_worker(
    plan: Plan, connection: Connection, settings: RunSettings, on_progress: OnProgress | None = None
) -> Ending:
    """Runs until `plan.context.cancellation` is set. Raises `NodeFailed` once all nodes have stopped."""
    nodes = chosen_nodes(plan, settings)
    with WorkerMonitor(plan, settings, nodes, connection.data_dir) as monitor, ExitStack() as stack:
        stack.enter_context(rare_collections())
        name = stack.enter_context(worker_id(plan.layout.name, settings.instance_id, settings.process))
        broker = stack.enter_context(closing(open_broker(connection)))
        if not connection.brokers:
            log.info("no brokers are named, so this runs on the embedded log in %s", broker.location)
        fleet = open_fleet(connection.redis_url, None if connection.brokers else connection.data_dir)
        stack.callback(fleet.close)
        state_dir = connection.data_dir / "state" / plan.layout.name / f"{name}.{settings.process}"
        services, rollout = prepare(plan, settings, broker, fleet, name, state_dir, SystemClock())
        worker = Worker(services, rollout, nodes, connection.data_dir, on_progress)
        try:
            return worker.run(monitor)
        finally:
            if worker.threads_alive:  # Closing a client under a thread that uses it could crash.
                stack.pop_all()


class Worker:
    def __init__(
        self,
        services: Services,
        rollout: Rollout,
        nodes: Sequence[NodePlan],
        folder: Path,
        on_progress: OnProgress | None,
    ) -> None:
        self._services = services
        self._rollout = rollout
        self._nodes = nodes
        self._folder = folder
        self._on_progress = on_progress
        self._threads: list[threading.Thread] = []
        self._given_up: set[str] = set()
        self._errors: list[BaseException] = []
        self._done = self._calls_left = False
        self._stop_lock = threading.Lock()
        self._stopped_at = 0.0
        self._nodes_ended = threading.Event()
        self.tasks: dict[str, StreamTask] = {}

    @property
    def threads_alive(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def run(self, monitor: WorkerMonitor) -> Ending:
        services, cancellation = self._services, self._services.plan.context.cancellation
        completion = None
        if services.settings.until_done:
            names = [node.name for node in self._nodes]
            completion = Completion(
                services.broker,
                services.plan.layout,
                services.partition_counts,
                names,
                flushes=services.flushes,
                flush_all=services.settings.flush,
            )
        nodes = [self._spawn(node.name, partial(self._run_node, node, monitor)) for node in self._nodes]
        self._spawn("watch", partial(self._watch, completion))
        self._spawn("chores", self._keep_house)
        self._spawn("monitor", partial(monitor.watch, services, self.tasks))
        try:
            while not services.shutdown.requested.wait(_WATCH_SECONDS) and not cancellation.is_set():
                pass
        finally:
            self._stop()
            self._join(nodes)
            self._nodes_ended.set()
            self._join(self._threads)
        if self._errors:
            raise self._errors[0]
        if any(thread.is_alive() for thread in nodes):
            log.warning("the grace period is over; what has not been committed will run again")
        halt = services.control.entries.get(control.HALT)
        return Ending(
            self._done,
            halt["reason"] if halt else None,
            list(dict.fromkeys([*services.shutdown.problems, *(completion.problems if completion else ())])),
            self._calls_left or self.threads_alive,
        )

    def _run_node(self, plan: NodePlan, monitor: WorkerMonitor) -> None:
        """A node that a later deploy has retired leaves its group, or its partitions would stall."""
        services = self._services
        stood_down = partial(self._rollout.why_stood_down, plan.layout.stored_name)
        while not services.shutdown.requested.is_set() and plan.name not in self._given_up:
            if reason := stood_down():
                log.info('node "%s" is %s', plan.name, reason)
                while stood_down() and not services.shutdown.requested.wait(_WATCH_SECONDS):
                    pass
            else:
                self._serve(plan, monitor, stood_down)

    def _serve(self, plan: NodePlan, monitor: WorkerMonitor, stood_down: Callable[[], object]) -> None:
        if (task := self._start_node(plan)) is None:
            return
        monitor.started(task)
        try:
            while not (self._services.shutdown.requested.is_set() or task.supervisor.failure or stood_down()):
                task.run_once()
            if failure := task.supervisor.failure:
                self._node_failed(failure, dispensable=task.supervisor.dispensable)
            task.stop(self._deadline(_CALLS_SHARE))
        except StreamprocError as error:
            self._stop(error)
        except Exception as error:
            log.exception('node "%s" met an unexpected error', plan.name)
            self._stop(NodeFailed(plan.name, describe(error)))
        finally:
            del self.tasks[plan.name]
            self._calls_left |= not task.close(self._deadline(_CLOSING_SHARE - 0.1))

    def _start_node(self, plan: NodePlan) -> StreamTask | None:
        while not self._services.shutdown.requested.is_set():
            try:
                self.tasks[plan.name] = StreamTask(self._services, plan)
                return self.tasks[plan.name]
            except BrokerUnavailable as error:
                log.warning('node "%s" will try again: %s', plan.name, error)
                self._services.shutdown.requested.wait(1)
        return None

    def _node_failed(self, failure: NodeFailed, *, dispensable: bool) -> None:
        if not dispensable:
            return self._stop(failure)
        log.error("%s; as its policy says, the worker goes on without it", failure)
        self._services.shutdown.problems.append(str(failure))
        self._given_up.add(failure.node)
        return self._stop(failure) if len(self._given_up) == len(self._nodes) else None

    def _watch(self, completion: Completion | None) -> None:
        services, checked_at = self._services, 0.0
        with closing(services.control):
            while not services.shutdown.requested.is_set():
                news = services.shutdown.may_be_done.wait(_WATCH_SECONDS)
                services.shutdown.may_be_done.clear()
                with suppress(BrokerUnavailable):
                    services.control.refresh()
                    if completion and (news or time.monotonic() - checked_at > _COMPLETION_SECONDS):
                        checked_at = time.monotonic()
                        self._check(completion)

    def _check(self, completion: Completion) -> None:
        self._done = completion.is_done(self._given_up)
        if self._on_progress:
            self._on_progress(*completion.progress)
        if self._done or control.HALT in self._services.control.entries:
            self._stop()

    def _keep_house(self) -> None:
        seen: dict[str, StreamTask] = {}
        with closing(Housekeeping(self._services, self._rollout, self._folder)) as chores:
            wait = 0.0
            while True:
                ended = self._nodes_ended.wait(wait)
                seen |= dict(self.tasks)
                try:
                    chores.publish_layout()
                    if wait and not self._services.shutdown.requested.is_set():
                        chores.report(list(self.tasks.values()))
                    chores.purge(seen.values(), at_once=ended)
                except (BrokerUnavailable, WriteFailed) as error:
                    log.debug("housekeeping will try again: %s", error)
                except BrokerError as error:
                    log.warning("housekeeping failed: %s", error)
                if ended:
                    return
                wait = REPORT_SECONDS if wait else REPORT_SECONDS / 2

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._stop(error)

        thread = threading.Thread(target=guarded, name=f"streamproc-{name}", daemon=True)
        self._threads.append(thread)
        thread.start()
        return thread

    def _stop(self, error: BaseException | None = None) -> None:
        with self._stop_lock:
            if error is not None:
                self._errors.append(error)
            self._stopped_at = self._stopped_at or time.monotonic()
        self._services.shutdown.requested.set()
        self._services.shutdown.may_be_done.set()

    def _deadline(self, share: float) -> float:
        grace = max(self._services.settings.grace, _LEAST_GRACE)
        return (self._stopped_at or time.monotonic()) + grace * share

    def _join(self, threads: Sequence[threading.Thread]) -> None:
        for thread in threads:
            thread.join(max(self._deadline(_CLOSING_SHARE) - time.monotonic(), 0))
