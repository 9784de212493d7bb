"""A worker's id: the same after a restart, and never shared by two live workers."""

import fcntl
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamproc.model.errors import DefinitionError, StreamprocError
from streamproc.model.lock_folder import lock_folder


@contextmanager
def worker_id(topology: str, instance_id: str | None, process: int = 0) -> Iterator[str]:
    """`--instance-id`, else the host's name and the lowest slot that no other worker here has locked.

    Each of `--processes` has slots of its own, so that its id does not depend on which starts first.
    """
    if instance_id is not None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,63}", instance_id):
            raise DefinitionError(
                f"--instance-id {instance_id!r} is not allowed: use 1 to 63 letters, digits, '.', '-' and '_'"
            )
        yield instance_id
        return
    with ExitStack() as stack:
        try:
            slot = _lock_lowest_slot(f"{topology}.{process}", stack)
        except OSError as error:
            raise StreamprocError(
                f"cannot lock a worker id in the temporary folder ({error}); set TMPDIR or pass --instance-id"
            ) from None
        yield f"{re.sub(r'[^A-Za-z0-9._-]', '-', socket.gethostname())}-{slot}"


def _lock_lowest_slot(name: str, stack: ExitStack) -> int:
    # Not under --data-dir, which two workers of one host need not share.
    folder = lock_folder()
    slot = 0
    while True:
        lock = stack.enter_context((folder / f"{name}.{slot}.lock").open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It ends with the process, however that ends.
            return slot
        except BlockingIOError:
            slot += 1
