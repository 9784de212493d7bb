"""A file marked `alone` has the machine to itself, while the other parallel test processes wait.

It is for three brokers with sessions of a few seconds. Beside other tests on two cores, they time out for
want of CPU.
"""

import fcntl
from contextlib import ExitStack
from pathlib import Path

import pytest

_held = ExitStack()
_module = None


def is_alone(item):
    return item.get_closest_marker("alone") is not None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """First, so that the wait is no part of a test's time limit."""
    global _module
    if hasattr(item.config, "workerinput") and _module != item.path:
        _module, folder = item.path, Path(item.config.option.basetemp).parent
        with (folder / "queue.lock").open("w") as queue:  # Or files that share would always come first.
            fcntl.flock(queue, fcntl.LOCK_EX)
            machine = _held.enter_context((folder / "machine.lock").open("w"))
            fcntl.flock(machine, fcntl.LOCK_EX if is_alone(item) else fcntl.LOCK_SH)
    try:
        return (yield)
    finally:
        if nextitem is None or nextitem.path != item.path:
            _module = None
            _held.close()
