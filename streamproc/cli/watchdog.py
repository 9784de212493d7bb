"""Ends a worker process that outlives its grace period, and shows where it hung.

Python's own timer needs no GIL to fire, but does to be set. So a second, tiny process hears of the signal
from the C handler, through the wakeup descriptor, and kills a worker in which no Python code could run.
That process runs this file, which therefore imports nothing of the package.
"""

import faulthandler
import os
import signal
import sys
import time
from typing import Final

OVERTIME_SECONDS: Final = 5
_STDERR: Final = 2
_STOPS: Final = (signal.SIGTERM, signal.SIGINT)
_SHOW_STACKS: Final = signal.SIGXCPU  # It would end the process anyway, so no library uses it.


def arm(grace: float) -> None:
    """Print every thread's stack and exit with 1, unless the process ends in time or this is set anew."""
    faulthandler.dump_traceback_later(grace + OVERTIME_SECONDS, exit=True, file=_STDERR)


def watch_signals(grace: float) -> None:
    """Start the second process. Call it on the main thread, once Python handles the signals."""
    theirs, ours = os.pipe()
    command = [sys.executable, "-I", "-S", __file__, str(grace + OVERTIME_SECONDS + 1), str(os.getpid())]
    streams = [(os.POSIX_SPAWN_DUP2, theirs, 0), (os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=streams, setsigmask=_STOPS)
    os.close(theirs)
    os.set_blocking(ours, False)
    faulthandler.register(_SHOW_STACKS, _STDERR)
    signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
    # Or a signal to a step's forked child would pass for one to the worker.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


def _watch(seconds: float, worker: int) -> None:
    while (heard := os.read(0, 1)) and heard[0] not in _STOPS:
        pass
    for number, wait in ((_SHOW_STACKS, seconds), (signal.SIGKILL, 0.5)):
        deadline = time.monotonic() + wait
        while os.getppid() == worker and time.monotonic() < deadline:
            time.sleep(0.1)
        if os.getppid() == worker:
            os.kill(worker, number)


if __name__ == "__main__":
    _watch(float(sys.argv[1]), int(sys.argv[2]))
