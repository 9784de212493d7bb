"""Runs a node's jobs away from its loop, so that polling and commits go on whatever users' code does."""

import threading
from collections import deque
from collections.abc import Iterable
from typing import Final
from weakref import WeakKeyDictionary

from streamproc.resilience.evidence import next_mark
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.jobs import Attempt, ControlJob, Job, RecordBatch, drive
from streamproc.runtime.core.seams import Operator

_WORTH_A_WAKE: Final = 100


class Executor:
    """Takes jobs in order, at most `slots` at once. The task's loop calls it, and it never blocks.

    `queue`, `running` and `finished` have no lock. Each change is one atomic call, a job is popped by
    whichever side comes first, and the loop walks only over copies.
    """

    def __init__(self, node: NodeContext, operator: Operator, wake: threading.Event) -> None:
        self.slots = node.plan.concurrency
        self.queue: deque[Job] = deque()
        self.running: dict[Job, None] = {}  # Oldest first.
        self.finished: deque[Job] = deque()
        self._name = f"streamproc-{node.name}"
        self._operator = operator
        self._node = node
        self._wake = wake
        self._closed = False
        # The loop's alone: how many results each batch had when it last looked, and since when.
        self._progress: WeakKeyDictionary[Job, tuple[int, float]] = WeakKeyDictionary()

    def oldest_call(self, now: float) -> float:
        """Its age in seconds. A batch notes no times, so a call in one is aged from when it is first seen."""
        oldest = now
        for job in list(self.running):
            since = now if job.started is None else job.started
            if isinstance(job, RecordBatch) and (done := len(job.results)):
                seen, since = self._progress.get(job, (0, now))
                self._progress[job] = done, (since := since if seen == done else now)
            oldest = min(oldest, since)
        return now - oldest

    @property
    def contended(self) -> bool:
        """Whether anything waits for a slot."""
        return bool(self.queue)

    def submit(self, jobs: Iterable[Job]) -> None:
        self.queue.extend(jobs)
        self._rouse()

    def recall(self) -> list[Job]:
        """Take back the batches and attempts that have not begun."""
        taken = []
        try:
            while True:
                taken.append(self.queue.popleft())
        except IndexError:
            pass
        if controls := [job for job in taken if isinstance(job, ControlJob)]:
            self.submit(controls)
        return [job for job in taken if not isinstance(job, ControlJob)]

    def interrupt(self, job: Job) -> None:
        """Cancel the job's call, if that can be done."""

    def close(self) -> None:
        self._closed = True
        self._rouse()

    def _rouse(self) -> None:
        raise NotImplementedError

    def _next(self) -> Job | None:
        try:
            job = self.queue.popleft()
        except IndexError:
            return None
        job.started = self._node.clock.now()
        if job.ticket:
            job.began_mark = next_mark()
        self.running[job] = None
        return job

    def _hand_back(self, job: Job) -> None:
        if job.ticket:
            job.ended_mark = next_mark()
        del self.running[job]
        self.finished.append(job)
        # `run_once` has a fixed cost, so while the slots have work queued, successes add up first.
        can_wait = type(job) is Attempt and job.release is None and len(self.finished) < _WORTH_A_WAKE
        if not (can_wait and len(self.queue) >= self.slots) and not self._wake.is_set():
            self._wake.set()


class ThreadExecutor(Executor):
    def __init__(self, node: NodeContext, operator: Operator, wake: threading.Event) -> None:
        super().__init__(node, operator, wake)
        self._threads = 0
        self._submitted = 0  # At least; no more threads than that can ever be needed.
        self._work = threading.Condition()

    def _rouse(self) -> None:
        self._submitted += len(self.queue)
        while self._threads < min(self.slots, self._submitted) and not self._closed:
            self._threads += 1
            threading.Thread(target=self._serve, name=f"{self._name}-{self._threads}", daemon=True).start()
        with self._work:
            self._work.notify(self._threads if self._closed else len(self.queue))

    def _serve(self) -> None:
        released = threading.Event()
        while not self._closed:
            if (job := self._next()) is None:
                with self._work:
                    self._work.wait_for(lambda: self.queue or self._closed)
                continue
            self._run(job, released)
            del job  # Or an idle thread would keep a whole batch alive.

    def _run(self, job: Job, released: threading.Event) -> None:
        try:
            self._execute(job)
        except BaseException as error:
            job.crash = error
        if parked := job.failed:
            released.clear()
            job.release = released.set
        self._hand_back(job)
        while parked and not released.wait(1) and not self._closed:
            pass

    def _execute(self, job: Job) -> None:
        if isinstance(job, RecordBatch):
            job.began = self._node.monotonic()
            self._operator.process_batch(job, job.messages)
        elif isinstance(job, Attempt):
            drive(self._operator.attempt(job))
        elif isinstance(job, ControlJob):
            drive(job.work())


class ChainExecutor(ThreadExecutor):
    """Takes turns on one thread with the other nodes of its chain, so a batch can run their steps too."""

    def __init__(self, node: NodeContext, operator: Operator, wake: threading.Event) -> None:
        super().__init__(node, operator, wake)
        self._head = node.layout.chained_to or node.name
        self._thread = node.services.chain_threads.acquire(self._head)
        self._released = threading.Event()
        self._has_turn = False  # No lock: it is cleared before the queue is looked at, so no job is missed.

    @property
    def contended(self) -> bool:
        return bool(self.queue) or self._thread.unfinished > 1

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._node.services.chain_threads.release(self._head)

    def _rouse(self) -> None:
        if not (self._has_turn or self._closed):
            self._has_turn = True
            self._thread.submit(self._take_turn)

    def _take_turn(self) -> None:
        self._has_turn = False
        for _ in range(len(self.queue)):
            if not self._closed and (job := self._next()):
                self._run(job, self._released)
