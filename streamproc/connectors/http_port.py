"""Which source a port belongs to.

The workers of one source share its port, and the system spreads requests over them. It would as readily
spread them over two different sources, so a file says whose the port is.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamproc.model.errors import StreamprocError
from streamproc.model.lock_folder import lock_folder


@contextmanager
def claim_port(host: str, port: int, owner: str) -> Iterator[None]:
    name = lock_folder() / f"port-{port}"
    with name.open("a") as listeners:
        with name.with_suffix(".turn").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            with suppress(BlockingIOError):
                fcntl.flock(listeners, fcntl.LOCK_EX | fcntl.LOCK_NB)
                name.write_text(owner)
            fcntl.flock(listeners, fcntl.LOCK_SH)
            if (found := name.read_text()) != owner:
                raise StreamprocError(
                    f'cannot listen on {host}:{port}, which "{found}" has; give each Http its own port='
                )
        yield
