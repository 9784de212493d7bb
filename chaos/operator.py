"""The person who deals with dead letters, by the `dlq` commands."""

import json
import random
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import psycopg
from confluent_kafka import Consumer, Message

from chaos.checker import corrected
from chaos.database import Database
from chaos.workers import Commands

_STUCK = ("retry", "--node=enrich", "--error=LookupError")


class Operator:
    """An order's `snag` names the node that refuses it, and what is to be done about its letter."""

    def __init__(self, commands: Commands, database: Database, seed: int, say: Callable[[str], None]) -> None:
        self._commands = commands
        self._database = database
        self._luck = random.Random(seed)
        self._say = say
        self._waiting: dict[str, dict[str, Any]] = {}  # The orders, by their letters' ids.
        self._seen: set[tuple[str, int]] = set()
        self._in_doubt = False

    def notice(self, letters: Iterable[Message]) -> bool:
        """Returns whether any waits. An order's second letter is left for the checker to find."""
        for letter in letters:
            if not letter.error():
                node, order = str(letter.topic()).split(".")[1], json.loads(letter.value() or b"")
                if order["snag"].startswith(node) and (node, order["id"]) not in self._seen:
                    self._seen.add((node, order["id"]))
                    self._waiting[f"{node}-{letter.partition()}-{letter.offset()}"] = order
        return bool(self._waiting)

    def work_amid_faults(self, letters: Consumer) -> None:
        """A command may fail, and one in four is killed, at any point of its work."""
        self.notice(letters.consume(10_000, 0))
        with suppress(psycopg.OperationalError):
            self._work(self._risk)

    def work(self) -> None:
        self._work(self._insist)

    def _work(self, run: Callable[[Iterable[str]], bytes | None]) -> None:
        run(_STUCK)
        if self._in_doubt:  # A letter that the failed command has resolved would be refused.
            if (listing := run(["list", "--json"])) is None:
                return
            listed = {json.loads(line)["id"] for line in listing.splitlines()}
            self._waiting = {id: order for id, order in self._waiting.items() if id in listed}
            self._in_doubt = False
        for ids, arguments in self._remedies():
            if ids and run([*arguments, *(f"--id={id}" for id in ids)]) is None:
                self._in_doubt = True
            else:
                for id in ids:
                    del self._waiting[id]

    def _remedies(self) -> Iterator[tuple[list[str], list[str]]]:
        def to(remedy: str) -> list[str]:
            return [id for id, order in self._waiting.items() if order["snag"].endswith(remedy)]

        yield to("cancel"), ["cancel"]
        for id in to("correct"):
            yield [id], ["retry", f"--value={json.dumps(corrected(self._waiting[id]))}"]
        for id in to("retry"):
            self._database.permit(self._waiting[id]["id"])
        yield to("retry"), ["retry"]

    def _risk(self, arguments: Iterable[str]) -> bytes | None:
        """The command's output, if it succeeds."""
        began, (verb, *options) = time.monotonic(), arguments
        patience = self._luck.uniform(0.3, 3) if self._luck.random() < 0.25 else 30
        with self._commands.dlq(verb, *options) as process:
            try:
                output, _ = process.communicate(timeout=patience)
            except subprocess.TimeoutExpired:
                process.kill()
                output = None
        self._say(f"dlq {verb} {options[-1]}: status {process.wait()} after {time.monotonic() - began:.1f} s")
        return None if process.returncode else output

    def _insist(self, arguments: Iterable[str]) -> bytes:
        return self._commands.await_success(self._commands.dlq(*arguments), "operator")
