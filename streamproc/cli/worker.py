"""One worker process, from its signals to its outcome."""

import faulthandler
import os
import sys
from dataclasses import dataclass
from typing import Final, NoReturn

from streamproc.broker.settings import Connection
from streamproc.cli.failures import failure_of
from streamproc.cli.output import progress_bar
from streamproc.cli.signals import on_signals
from streamproc.model.errors import StreamprocError
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.worker.worker import run_worker
from streamproc.telemetry.logs import LogSettings, writing_logs
from streamproc.topology.plan import Plan

_OVERTIME_SECONDS: Final = 5
_STDERR: Final = 2


@dataclass(frozen=True)
class WorkerExit:
    exit_code: int
    message: str = ""
    accountable: bool = False  # It ran to its end or to a halt, so the counts are worth printing.
    stuck: bool = False  # Threads are left that would keep the interpreter from exiting.


def work(plan: Plan, connection: Connection, settings: RunSettings, logs: LogSettings) -> WorkerExit:
    def stop() -> None:
        plan.context.cancellation.set()
        # This timer needs no GIL, so it also ends a process that hangs in a library or in its own exit.
        faulthandler.dump_traceback_later(settings.grace + _OVERTIME_SECONDS, exit=True, file=_STDERR)

    on_signals(stop)
    try:
        with (
            progress_bar(wanted=settings.until_done and settings.process == 0) as on_progress,
            writing_logs(logs, process=settings.process),
        ):
            ending = run_worker(plan, connection, settings, on_progress)
    except StreamprocError as error:
        return WorkerExit(*failure_of(error), stuck=True)
    problems = list(ending.problems) if settings.until_done else []
    if settings.until_done and ending.halt:
        problems.append(f"halted: {ending.halt}; to go on: streamproc resume --topology {plan.layout.name}")
    return WorkerExit(
        1 if problems else 0,
        "\n".join(f"error: {problem}" for problem in problems),
        accountable=settings.until_done and (ending.done or bool(problems)),
        stuck=ending.abandoned_threads,
    )


def leave(result: WorkerExit) -> NoReturn:
    if result.stuck:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(result.exit_code)
    sys.exit(result.exit_code)
