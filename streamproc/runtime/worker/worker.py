"""A running worker: a thread for each node's task, and three that watch over them."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Final

from streamproc.broker.interface import BrokerError, BrokerUnavailable, WriteFailed
from streamproc.metadata import control
from streamproc.model.errors import NodeFailed, StreamprocError, describe
from streamproc.runtime.core.services import Services
from streamproc.runtime.core.shutdown import Stage
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.runtime.worker.completion import Completion
from streamproc.runtime.worker.failure_log import FailureLog
from streamproc.runtime.worker.housekeeping import REPORT_SECONDS, Housekeeping
from streamproc.runtime.worker.monitor import WorkerMonitor
from streamproc.runtime.worker.reports import worker_name
from streamproc.runtime.worker.rollout import Rollout
from streamproc.topology.node_plan import NodePlan

log = logging.getLogger("streamproc.engine")

OnProgress = Callable[[float, float, str], None]

WATCH_SECONDS: Final = 0.2
_COMPLETION_SECONDS: Final = 0.5


class Worker:
    """Its threads share no lock: each adds or removes only its own entries, and reads copies of the rest."""

    def __init__(
        self,
        services: Services,
        rollout: Rollout,
        monitor: WorkerMonitor,
        nodes: Sequence[NodePlan],
        folder: Path,
        on_progress: OnProgress | None,
    ) -> None:
        self._services = services
        self._shutdown = services.shutdown
        self._rollout = rollout
        self._monitor = monitor
        self._nodes = nodes
        self._folder = folder
        self._on_progress = on_progress
        names = [node.name for node in nodes]
        self._completion = Completion(services, names) if services.settings.until_done else None
        self._tasks: dict[str, StreamTask] = {}
        self._task_threads: list[threading.Thread] = []
        self._threads: list[threading.Thread] = []
        self._given_up: set[str] = set()
        self._failures = FailureLog(services, worker_name(services))
        self._tasks_ended = threading.Event()
        self.done = self.calls_left = False

    @property
    def halt(self) -> str | None:
        entry = self._rollout.entries.get(control.HALT)
        return entry["reason"] if entry else None

    @property
    def tasks_alive(self) -> bool:
        return any(thread.is_alive() for thread in self._task_threads)

    @property
    def threads_alive(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def run(self) -> None:
        """Returns once a shutdown has been requested, and its threads have ended or `Stage.JOIN` is over."""
        if self._shutdown.requested.is_set():
            return
        self._task_threads = [self._spawn(node.name, partial(self._run_node, node)) for node in self._nodes]
        self._spawn("watch", self._watch)
        self._spawn("chores", self._keep_house)
        self._spawn("monitor", partial(self._monitor.watch, self._services, self._tasks))
        self._shutdown.requested.wait()
        self._join(self._task_threads)
        self._tasks_ended.set()
        self._join(self._threads)

    def _run_node(self, plan: NodePlan) -> None:
        """A node that a later deploy has retired leaves its group, or its partitions would stall."""
        requested = self._shutdown.requested
        stood_down = partial(self._rollout.why_stood_down, plan.layout.stored_name)
        while not requested.is_set() and plan.name not in self._given_up:
            if reason := stood_down():
                log.info('node "%s" is %s', plan.name, reason)
                while stood_down() and not requested.wait(WATCH_SECONDS):
                    pass
                continue
            try:
                task = StreamTask(self._services, plan)
            except BrokerUnavailable as error:
                log.warning('node "%s" will try again: %s', plan.name, error)
                self._monitor.cannot_start(plan.name, str(error))
                requested.wait(1)
            except Exception as error:
                self._fail(plan.name, error)
            else:
                self._serve(task, stood_down)

    def _serve(self, task: StreamTask, stood_down: Callable[[], object]) -> None:
        name, shutdown = task.node.name, self._shutdown
        self._tasks[name] = task
        self._monitor.started(task)
        try:
            while not (shutdown.requested.is_set() or task.supervisor.failure or stood_down()):
                task.run_once()
            if failure := task.supervisor.failure:
                self._node_failed(name, failure, dispensable=task.supervisor.dispensable)
            task.drain(shutdown.deadline(Stage.DRAIN))
        except StreamprocError as error:
            self._fail(name, error)
        except Exception as error:
            log.exception('node "%s" met an unexpected error', name)
            self._fail(name, NodeFailed(name, describe(error)))
        finally:
            del self._tasks[name]
            if not task.close(shutdown.deadline(Stage.CLOSE)):
                self.calls_left = True

    def _fail(self, task: str, error: Exception) -> None:
        self._failures.note(task, error)
        self._shutdown.request(error)

    def _node_failed(self, task: str, failure: NodeFailed, *, dispensable: bool) -> None:
        """The failure may be that of a stage in the task."""
        self._failures.note(task, failure)
        if dispensable:
            log.error("%s; as its policy says, the worker goes on without it", failure)
            self._shutdown.problems.append(str(failure))
            self._given_up.add(task)
        if not dispensable or len(self._given_up) == len(self._nodes):
            self._shutdown.request(failure)

    def _watch(self) -> None:
        shutdown, monotonic, checked_at = self._shutdown, self._services.clock.monotonic, 0.0
        while not shutdown.requested.is_set():
            news = shutdown.may_be_done.wait(WATCH_SECONDS)
            shutdown.may_be_done.clear()
            with suppress(BrokerUnavailable):
                self._rollout.refresh()
                if self._completion and (news or monotonic() - checked_at > _COMPLETION_SECONDS):
                    checked_at = monotonic()
                    self._check(self._completion)

    def _check(self, completion: Completion) -> None:
        self.done = completion.is_done(self._given_up)
        if self._on_progress:
            self._on_progress(*completion.progress)
        if self.done or self.halt:
            self._shutdown.request()

    def _keep_house(self) -> None:
        seen: dict[str, StreamTask] = {}
        with closing(Housekeeping(self._services, self._rollout, self._folder)) as chores:
            wait = 0.0
            while True:
                ended = self._tasks_ended.wait(wait)
                seen |= dict(self._tasks)
                try:
                    chores.publish_layout()
                    nodes = [node.name for node in self._nodes if ended or node.name in self._tasks]
                    chores.publish_failures(self._failures, nodes, ended=ended)
                    if wait and not self._shutdown.requested.is_set():
                        chores.report(list(self._tasks.values()))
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
                self._shutdown.request(error)

        thread = threading.Thread(target=guarded, name=f"streamproc-{name}", daemon=True)
        self._threads.append(thread)
        thread.start()
        return thread

    def _join(self, threads: Sequence[threading.Thread]) -> None:
        for thread in threads:
            thread.join(self._shutdown.seconds_left(Stage.JOIN))
