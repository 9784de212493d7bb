"""Which sign-ins have not been signed out of.

The list is of those that are open, not of those that have ended, so that losing it lets nobody back in.
It is on disk rather than in the broker, because signing in and out has to work while that is down.
"""

import hashlib
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from streamproc.console.access import SESSION_SECONDS
from streamproc.model.errors import StreamprocError

log = logging.getLogger("streamproc.console")


class Sessions:
    """An empty file for each, named by its cookie's digest. Threads and consoles may share the folder."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "console" / "sessions-v1"
        self._unsaved: set[Path] = set()

    def begin(self, session: str) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._forget_expired()
            self._file(session).touch()
        except OSError as error:
            log.warning("this sign-in will end with the console, as --data-dir is not writable: %s", error)
            self._unsaved.add(self._file(session))

    def is_open(self, session: str) -> bool:
        return self._file(session) in self._unsaved or os.path.exists(self._file(session))

    def end(self, session: str) -> None:
        self._unsaved.discard(file := self._file(session))
        try:
            if self.is_open(session):
                file.unlink(missing_ok=True)
        except OSError as error:
            raise StreamprocError(
                f"you are still signed in: cannot delete {file} ({error.strerror}); change the token"
            ) from None

    def _file(self, session: str) -> Path:
        return self._folder / hashlib.sha256(session.encode(errors="backslashreplace")).hexdigest()

    def _forget_expired(self) -> None:
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - SESSION_SECONDS:
                    file.unlink()
