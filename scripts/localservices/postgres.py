"""A PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from localservices.errors import ServiceError
from localservices.ports import HOST
from localservices.probes import postgres_answers
from localservices.process import account
from localservices.server import Server
from localservices.system import require


class PostgresServer(Server):
    """Lets the user `postgres` in without a password. As a context, runs until the exit.

    PostgreSQL refuses to run as root, and another user may be unable to reach `directory`. So its data is
    in a temporary folder, which `directory` links to, until `remove_data`. With `standby_of`, it begins as
    a copy of that running server, and follows it until `SELECT pg_promote()`.
    """

    user = "nobody" if os.geteuid() == 0 else None
    stop_signal = signal.SIGINT  # After SIGTERM it would wait for its clients.
    kill_signal = signal.SIGQUIT  # SIGKILL would leave its children and its shared memory behind.

    def __init__(self, directory: Path, *, detach: bool = False, standby_of: Self | None = None) -> None:
        super().__init__("PostgreSQL", directory, ["plain"], detach=detach)
        self.port = self.ports["plain"]
        self.dsn = f"postgresql://postgres@{HOST}:{self.port}/postgres"
        self._data = self.directory / "data"
        self._primary = standby_of
        self._frozen_children: list[int] = []

    def answers(self) -> bool:
        return postgres_answers(HOST, self.port)

    def freeze(self) -> None:
        """Each session is a process of its own, which would go on answering. It needs Linux."""
        super().freeze()
        self._frozen_children = self._process.children()
        self._signal_children(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_children(signal.SIGCONT)  # First: while their parent is frozen, their ids stay theirs.
        self._frozen_children = []
        super().thaw()

    def kill(self) -> None:
        self.thaw()  # Only SIGKILL reaches a frozen process.
        super().kill()

    def _signal_children(self, number: signal.Signals) -> None:
        for pid in self._frozen_children:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def remove_data(self) -> None:
        if self._data.is_symlink():
            shutil.rmtree(self._data.resolve(), ignore_errors=True)
            self._data.unlink()

    def _prepare(self) -> list[str]:
        programs = Path(require("initdb")).resolve().parent
        if not (self._data / "PG_VERSION").exists():
            self._initialise(programs)
        settings = f"listen_addresses={HOST}", f"port={self.port}", "unix_socket_directories=", "fsync=off"
        return [
            str(programs / "postgres"),
            "-D",
            str(self._data.resolve()),
            *(f"--{each}" for each in settings),
        ]

    def _initialise(self, programs: Path) -> None:
        self.remove_data()
        data = tempfile.mkdtemp(prefix="streamproc-postgres.")
        self._data.symlink_to(data)
        if self.user:
            shutil.chown(data, self.user)
        command = ["initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        if self._primary:
            source = f"--dbname={self._primary.dsn}"
            command = ["pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast"]
        done = subprocess.run(
            [programs / command[0], *command[1:], "--no-sync", f"--pgdata={data}"],
            cwd=data,
            capture_output=True,
            text=True,
            check=False,
            **account(self.user),
        )
        if done.returncode:
            raise ServiceError(f"PostgreSQL could not make its data folder {data}:\n{done.stderr}")

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        self.remove_data()
