"""`run --processes N`: several workers that live and die together."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from streamproc.cli.common import Settings
from streamproc.cli.failures import failure_of
from streamproc.cli.signals import on_signals
from streamproc.cli.worker import WorkerExit, leave, work
from streamproc.model.errors import StreamprocError
from streamproc.runtime.core.settings import RunSettings
from streamproc.telemetry.logs import LogSettings


def supervise(count: int, file: str, settings: Settings, run: RunSettings, logs: LogSettings) -> WorkerExit:
    """The first failure stops the others, and is the result."""
    spawn = multiprocessing.get_context("spawn")  # Kafka's clients do not survive a fork.
    children: dict[BaseProcess, Connection] = {}
    stopping = False

    def stop() -> None:
        nonlocal stopping
        stopping = True
        for child in list(children):
            child.terminate()

    on_signals(stop)
    for number in range(count):
        ours, theirs = spawn.Pipe(duplex=False)
        arguments = theirs, file, settings, replace(run, process=number), logs
        started = spawn.Process(target=_child, args=arguments, name=f"process {number}")
        started.start()
        theirs.close()
        children[started] = ours
    if stopping:
        stop()
    results = []
    while children:
        # With a timeout, because a step's own child may hold both of these open.
        wait([*children.values(), *(child.sentinel for child in children)], timeout=1)
        for child in [each for each, pipe in children.items() if pipe.poll() or not each.is_alive()]:
            results.append(_result(child, children[child], stopping))
            children.pop(child).close()
            if results[-1].exit_code and not stopping:
                stop()
    failed = [result for result in results if result.exit_code]
    accountable = any(result.accountable for result in results)
    return replace(failed[0], stuck=False) if failed else WorkerExit(0, accountable=accountable)


def _result(child: BaseProcess, pipe: Connection, stopping: bool) -> WorkerExit:
    try:
        result: WorkerExit | None = pipe.recv() if pipe.poll() else None
    except EOFError:
        result = None
    child.join()
    code = child.exitcode or 0
    if result is not None:
        return result
    if stopping and -code in (signal.SIGTERM, signal.SIGINT):  # It had not yet begun to work.
        return WorkerExit(0)
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return WorkerExit(1, f"error: {child.name} (pid {child.pid}) {how}, so the others were stopped")


def _child(pipe: Connection, file: str, settings: Settings, run: RunSettings, logs: LogSettings) -> None:
    threading.Thread(target=_stop_with_parent, name="streamproc-parent", daemon=True).start()
    try:
        result = work(settings.plan(file), settings.connection, run, logs)
    except StreamprocError as error:
        result = WorkerExit(*failure_of(error))
    with suppress(BrokenPipeError):
        pipe.send(result)
    leave(result)


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
