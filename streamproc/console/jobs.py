"""Retries and cancellations that go on after their request has been answered."""

import threading
from dataclasses import replace
from typing import Any, Final

from streamproc.model.errors import DefinitionError, describe
from streamproc.ops.resolving import Order, Resolution

_MOST_RUNNING: Final = 4  # They take turns under one transactional id, so more would only get in the way.
_KEPT: Final = 100


class Job:
    def __init__(self, resolution: Resolution) -> None:
        self.id = resolution.id
        self.resolution = resolution
        self.error: str | None = None
        self.ended = threading.Event()
        threading.Thread(target=self._run, name="streamproc-job", daemon=True).start()

    @property
    def message(self) -> str:
        resolution = self.resolution
        if self.ended.is_set():
            return self.error or resolution.report()
        doing = "retrying" if resolution.order.verb == "retry" else "cancelling"
        return f"{doing} {resolution.done:,} of {resolution.total:,} ({resolution.order.selection})"

    def to_json(self) -> dict[str, Any]:
        facts = {"job": self.id, "running": not self.ended.is_set(), "message": self.message}
        return facts | {"error": self.error} | self.resolution.to_json(dry_run=False)

    def _run(self) -> None:
        try:
            self.resolution.run()
        except Exception as error:
            self.error = describe(error)
        finally:
            self.ended.set()


class Jobs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[str, Job] = {}

    @property
    def running(self) -> list[Job]:
        return [job for job in list(self._jobs.values()) if not job.ended.is_set()]

    def doing(self, order: Order) -> Job | None:
        """The running job with this very order, from whomever and at whatever rate."""
        for job in self.running:
            if replace(job.resolution.order, by=order.by, rate=order.rate) == order:
                return job
        return None

    def start(self, resolution: Resolution) -> Job:
        with self._lock:
            if len(self.running) >= _MOST_RUNNING:
                raise DefinitionError(f"{_MOST_RUNNING} jobs are under way; wait for one to end, or stop it")
            for old in [job for job in self._jobs.values() if job.ended.is_set()][:-_KEPT]:
                del self._jobs[old.id]
            job = Job(resolution)
            self._jobs[job.id] = job
            return job

    def get(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def close(self, timeout: float) -> bool:
        """Returns whether all have ended."""
        for job in self.running:
            job.resolution.stop("the console, as it shut down")
        return all(job.ended.wait(timeout) for job in self.running)
