"""A process recorded in a file, so that a later run can signal it and never a stranger."""

import contextlib
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class RecordedProcess:
    def __init__(self, record: Path) -> None:
        self._record = record
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """The id of the recorded process while it lives. A reused id does not count."""
        if self._child is not None and self._child.poll() is not None:
            self._child = None
        try:
            pid, _, started = self._record.read_text().partition(" ")
        except FileNotFoundError:
            return None
        return int(pid) if pid.isdigit() and _start_time(int(pid)) == started else None

    def spawn(self, command: Sequence[str], *, log: Path, detach: bool, user: str | None = None) -> None:
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                cwd="/" if user else log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=detach,
                **account(user),
            )
        self._record.write_text(f"{self._child.pid} {_start_time(self._child.pid)}")

    def send(self, number: signal.Signals) -> None:
        if (pid := self.pid) is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            if number == signal.SIGSTOP and self._child is not None:
                # On a busy machine its threads would go on answering for a moment.
                os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def children(self) -> list[int]:
        """Only on Linux."""
        found, line = [], f"\nPPid:\t{self.pid}\n"
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # It has just ended.
                if line in Path(f"/proc/{pid}/status").read_text(errors="replace"):
                    found.append(int(pid))
        return found

    def wait(self, timeout: float) -> bool:
        """Return whether the process ended in time."""
        deadline = time.monotonic() + timeout
        while self.pid is not None:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        if self._child is not None:
            self._child.wait()
        return True


def account(user: str | None) -> dict[str, Any]:
    """The arguments that make `subprocess` run a program as that user, in none of the caller's groups."""
    return {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []} if user else {}


def _start_time(pid: int) -> str | None:
    """When a live process started, which tells it from any other with the same id."""
    if not Path("/proc/self/stat").exists():
        return _start_time_from_ps(pid)
    try:
        # The command name before the fields may itself hold spaces and brackets.
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    state, threads, started = fields[0], fields[17], fields[19]
    # A zombie holds its ports until its last thread is gone.
    return None if state == "Z" and int(threads) <= 1 else started


def _start_time_from_ps(pid: int) -> str | None:
    command = ["env", "LC_ALL=C", "TZ=UTC", "ps", "-o", "stat=", "-o", "lstart=", "-p", str(pid)]
    fields = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return " ".join(fields[1:]) if fields and not fields[0].startswith("Z") else None
