"""Where the workers of one user on one host keep the files that they lock against each other."""

import os
import tempfile
from pathlib import Path

from streamproc.model.errors import StreamprocError


def lock_folder() -> Path:
    try:
        folder = Path(tempfile.gettempdir()) / f"streamproc-{os.getuid()}"
    except FileNotFoundError:  # Python tries to write in each candidate, and does not say why it could not.
        raise StreamprocError(
            "no temporary folder can be written, as the disk is full or read-only; "
            "free some space, or set TMPDIR"
        ) from None
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
