"""Ends librdkafka's clients within a time limit.

Closing one can wait for a silent broker, and destroying one joins threads that may be stuck. So both
happen on a side thread, and never on the caller's, in the garbage collector or as the interpreter exits.
"""

from collections.abc import Callable
from concurrent.futures import wait

from streamproc.model.side_thread import SideThread

CLOSE_SECONDS = 5  # Enough for a member to leave its group amid a rebalance.


def close_clients(*closes: Callable[[], object]) -> None:
    """Makes the calls side by side. One that takes too long goes on alone; errors concern nobody now."""
    threads = [SideThread("kafka-close") for _ in closes]
    futures = [thread.submit(close) for thread, close in zip(threads, closes, strict=True)]
    for thread in threads:
        thread.close(0)
    wait(futures, CLOSE_SECONDS)
