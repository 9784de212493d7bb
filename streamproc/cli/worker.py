"""One worker process, from its signals to its outcome."""

import os
import sys
import threading
import time
from dataclasses import dataclass
from typing import Final, NoReturn

from streamproc.broker.settings import Connection
from streamproc.cli import watchdog
from streamproc.cli.failures import failure_of
from streamproc.cli.output import progress_bar
from streamproc.cli.signals import on_signals
from streamproc.model.errors import StreamprocError
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.worker.lifecycle import run_worker
from streamproc.telemetry.logs import LogSettings, writing_logs
from streamproc.topology.plan import Plan

_ACCOUNTING_SECONDS: Final = 60  # To read the totals and print them.
_LEAST_EXIT_SECONDS: Final = 1


@dataclass(frozen=True)
class WorkerExit:
    exit_code: int
    message: str = ""
    accountable: bool = False  # It ran to its end or to a halt, so the counts are worth printing.
    stuck: bool = False  # Threads are left that could crash the interpreter as it exits.
    deadline: float = 0.0  # The end of the grace period, on the monotonic clock.


def work(plan: Plan, connection: Connection, settings: RunSettings, logs: LogSettings) -> WorkerExit:
    deadline = 0.0

    def on_shutdown() -> None:
        nonlocal deadline
        deadline = time.monotonic() + settings.grace
        watchdog.arm(settings.grace)

    on_signals(plan.context.cancellation.set)
    watchdog.watch_signals(settings.grace)
    try:
        with (
            progress_bar(wanted=settings.until_done and settings.process == 0) as on_progress,
            writing_logs(logs, process=settings.process),
        ):
            ending = run_worker(plan, connection, settings, on_progress, on_shutdown)
    except StreamprocError as error:
        return WorkerExit(*failure_of(error), stuck=True)
    watchdog.arm(_ACCOUNTING_SECONDS)
    problems = list(ending.problems) if settings.until_done else []
    if settings.until_done and ending.halt:
        problems.append(f"halted: {ending.halt}; to go on: streamproc resume --topology {plan.layout.name}")
    return WorkerExit(
        1 if problems else 0,
        "\n".join(f"error: {problem}" for problem in problems),
        accountable=settings.until_done and (ending.done or bool(problems)),
        stuck=ending.abandoned_threads,
        deadline=deadline,
    )


def leave(result: WorkerExit) -> NoReturn:
    """Python waits for users' own threads and exit handlers, which here get the rest of the grace period."""

    def at_once() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(result.exit_code)

    if result.stuck:
        at_once()
    seconds = max(result.deadline - time.monotonic(), _LEAST_EXIT_SECONDS)
    timer = threading.Timer(seconds, at_once)
    timer.daemon = True
    timer.start()
    watchdog.arm(seconds)
    sys.exit(result.exit_code)
