"""The life cycle that Kafka nodes, Redis and PostgreSQL share."""

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from localservices.errors import ServiceError
from localservices.ports import is_free, lasting_ports
from localservices.process import RecordedProcess

_START_TIMEOUT = 120.0
_STOP_TIMEOUT = 20.0


class Server(ABC):
    """One server process. Its ports, data, log and pid are kept in `directory`.

    A second object on the same directory controls the same server. With `detach`, the server leaves
    the caller's process group, and so outlives a Ctrl-C there.
    """

    user: str | None = None  # Who runs it, if not the caller.
    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL

    def __init__(self, name: str, directory: Path, port_names: Iterable[str], *, detach: bool) -> None:
        self.name = name
        self.directory = directory.resolve()
        self.log = self.directory / "server.log"
        self.ports = lasting_ports(self.directory, port_names)
        self._detach = detach
        self._process = RecordedProcess(self.directory / "pid")

    @abstractmethod
    def answers(self) -> bool:
        """Whether the server replies to a request now."""

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Write what the server needs to disk and return its command."""

    @property
    def pid(self) -> int | None:
        return self._process.pid

    def start(self) -> None:
        """Block until the server answers, launching it unless it is running."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Begin to start, without waiting."""
        if self.pid is not None:
            return
        for port in self.ports.values():
            if not is_free(port):
                raise ServiceError(
                    f"{self.name}: another program has taken port {port}; "
                    f"stop that, or remove {self.directory} to get new ports"
                )
        self._process.spawn(self._prepare(), log=self.log, detach=self._detach, user=self.user)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not self.answers():
            if self.pid is None:
                raise self._failure("exited while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"did not answer within {_START_TIMEOUT:.0f} s")
            time.sleep(0.05)

    def stop(self) -> None:
        """Shut down cleanly, or by force if that takes too long. The data stays."""
        self._process.send(self.stop_signal)
        self.thaw()
        if not self._process.wait(_STOP_TIMEOUT):
            self.kill()

    def kill(self) -> None:
        """Crash the server, and block until it is gone. The data stays."""
        self._process.send(self.kill_signal)
        if not self._process.wait(_STOP_TIMEOUT):
            raise ServiceError(f"{self.name}: process {self.pid} survived {self.kill_signal.name}")

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Suspend the server: connections stay open and nothing is answered."""
        self._process.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send(signal.SIGCONT)

    def _failure(self, what: str) -> ServiceError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-30:])
        return ServiceError(f"{self.name} {what}; {self.log} ends with:\n{tail}")
