"""The `streamproc` processes: workers, and the operator's commands."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from chaos.background import SoakFailed
from chaos.network import Network

ROOT = Path(__file__).parent.parent
GRACE = 10
_EXIT_SECONDS = 60
_SCRIBE_SECONDS = 5
_FULL_DISK = re.compile(r"^error: .*(File too large|the disk is full).*free ", re.MULTILINE)
_FINISH_SECONDS = 600  # Many deaths in a row leave a node taking one item at a time.


class Commands:
    """`module` is what `python -m` runs for the workers that meet the faults."""

    def __init__(
        self, folder: Path, env: Mapping[str, str], params: Mapping[str, object], module: str
    ) -> None:
        self.folder = folder
        self._env = {**os.environ, **env, "PYTHONPATH": str(ROOT), "PYTHONFAULTHANDLER": "1"}
        self._params = params
        self._module = module
        self._scribes: dict[str, subprocess.Popen[bytes]] = {}

    def worker(self, life: str, *options: str, stdout: int | None = None) -> "subprocess.Popen[bytes]":
        params = [f"--param={name}={value}" for name, value in {**self._params, "worker": life}.items()]
        run = ["run", str(ROOT / "chaos" / "topology.py"), f"--grace={GRACE}", *params, *options]
        return self._spawn("streamproc" if "--until-done" in options else self._module, run, life, stdout)

    def dlq(self, *arguments: str) -> "subprocess.Popen[bytes]":
        command = ["dlq", *arguments, f"--topology={self._params['name']}"]
        return self._spawn("streamproc", command, "operator", subprocess.PIPE)

    def finish(self, life: str) -> dict[str, dict[str, Any]]:
        """One worker, until the input is used up. Returns its accounting, by node."""
        process = self.worker(life, "--until-done", "--json", stdout=subprocess.PIPE)
        return {row["node"]: row for row in map(json.loads, self.await_success(process, life).splitlines())}

    def await_success(self, process: "subprocess.Popen[bytes]", log: str) -> bytes:
        try:
            output, _ = process.communicate(timeout=_FINISH_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(log, f"did not end within {_FINISH_SECONDS} s") from None
        finally:
            process.kill()
        if process.returncode:
            raise self.failure(log, f"ended with status {process.returncode}")
        return output

    def failure(self, log: str, what: str) -> SoakFailed:
        return SoakFailed(f"{log} {what}:\n{self.end_of_log(log)}")

    def end_of_log(self, log: str) -> str:
        """Of a process that has ended, all of it has been written first."""
        with suppress(subprocess.TimeoutExpired):
            self._scribes[log].wait(_SCRIBE_SECONDS)
        return (self.folder / f"{log}.log").read_text(errors="replace")[-3000:]

    def _spawn(
        self, module: str, arguments: list[str], log: str, stdout: int | IO[bytes] | None = None
    ) -> "subprocess.Popen[bytes]":
        # Another process writes the log, so that it goes on when this one's disk is full.
        with (self.folder / f"{log}.log").open("ab") as file:
            scribe = self._scribes[log] = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        assert scribe.stdin
        with scribe.stdin as output:
            return subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=stdout or output,
                stderr=output,
            )


class Worker:
    """A place for one process at a time, with a state folder. The first is a static member of its groups."""

    def __init__(self, commands: Commands, number: int, network: Network) -> None:
        self._commands = commands
        self._number = number
        self._lives = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._stop_by: float | None = None
        self.data_dir = commands.folder / f"data-{number}"
        self.network = network
        self.frozen = False
        self.full_disk_stops = 0
        self._met_full_disk = False

    @property
    def life(self) -> str:
        return f"worker-{self._number}-{self._lives}"

    @property
    def gone(self) -> bool:
        return self._process is None

    @property
    def undisturbed(self) -> bool:
        return not (self.gone or self.frozen or self._stop_by)

    def start(self) -> None:
        self._lives += 1
        identity = ["--instance-id=static"] if self._number == 0 else []
        places = [f"--data-dir={self.data_dir}", f"--brokers={self.network.brokers}"]
        self._process = self._commands.worker(self.life, *places, *identity)
        self._met_full_disk = False

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = self._stop_by = None

    def terminate(self) -> None:
        self._send(signal.SIGTERM)
        self._stop_by = time.monotonic() + _EXIT_SECONDS

    def freeze(self) -> None:
        self._send(signal.SIGSTOP)
        self.frozen = True

    def thaw(self) -> None:
        self._send(signal.SIGCONT)
        self.frozen = False

    def limit_files(self, size: int | None) -> None:
        """A limit on the size of its files stands in for a full disk, as it needs no right to mount one."""
        if self._process and self._process.poll() is None:
            self._met_full_disk |= size is not None
            with suppress(ProcessLookupError):
                _, most = resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE)
                resource.prlimit(
                    self._process.pid, resource.RLIMIT_FSIZE, (most if size is None else size, most)
                )

    def watch(self) -> None:
        """Only a full disk may end a worker, which has to say so. None may ignore SIGTERM."""
        status = self._process.poll() if self._process else None
        if status is None:
            if self._stop_by and time.monotonic() > self._stop_by:
                raise self._commands.failure(self.life, f"still runs {_EXIT_SECONDS} s after SIGTERM")
        elif self._stop_by and status in (0, -signal.SIGTERM):  # The latter, before it has its handler.
            self._process = self._stop_by = None
        elif status == 1 and self._met_full_disk and _FULL_DISK.search(self._commands.end_of_log(self.life)):
            self.full_disk_stops += 1
            if self._stop_by:
                self._process = self._stop_by = None
            else:
                self.start()
        else:
            raise self._commands.failure(self.life, f"ended with status {status}")

    def _send(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)
