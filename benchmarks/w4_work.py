"""W4's input, the programs that run on it, and the check of what they write."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import orjson
from confluent_kafka import Message

from benchmarks.harness import PROGRAMS, Bench, WrongOutput
from benchmarks.peers.contest import Contender, Work, peer
from benchmarks.w1 import KEYS, PARTITIONS

# The benchmarks keep to these sizes, so that they can share inputs.
FEW, USUAL, MANY = 250_000, 1_000_000, 2_500_000

ROUTED, UNROUTED = ("-large", "-small", "-failed"), ("-kept", "-failed")

_NOTE = "x" * 140
_TIERS = ("gold", "silver", "bronze")
_ERROR = "negative amount"

Failures = Literal["dead_letter", "error_row"]


@dataclass(frozen=True)
class W4:
    """An input, and what a program has to make of it. `replace` gives another job on the same input."""

    bench: Bench
    source: str
    records: int
    bad_one_in: int = 100  # 0 for none.
    failures: Failures = "dead_letter"
    partitions: int = PARTITIONS
    outputs: Sequence[str] = ROUTED

    def order(self, number: int) -> dict[str, Any]:
        bad = self.bad_one_in and number % self.bad_one_in == 0
        return {
            "n": number,
            "customer": f"k{number % KEYS}",
            "cents": -1 if bad else number % 1000,
            "note": _NOTE,
        }

    def record(self, number: int) -> tuple[bytes, bytes]:
        order = self.order(number)
        return order["customer"].encode(), orjson.dumps(order)

    def is_screened(self, number: int) -> bool:
        return number % 10 == 3 and self.order(number)["cents"] >= 0

    def check(self, target: str) -> None:
        """Each order that is not screened out once, whole, in the right topic and under its key."""
        seen = bytearray(map(self.is_screened, range(self.records)))
        for output in self.outputs:
            for message in self.bench.read(target + output):
                value = orjson.loads(message.value() or b"")
                if seen[value["n"]] or not self._is_right(output, message, value):
                    raise WrongOutput(f"{target}{output} has a wrong or repeated record: {value}")
                seen[value["n"]] = True
        if missing := seen.count(0):
            raise WrongOutput(f"the outputs of {target} lack {missing:,} records")

    def _is_right(self, output: str, message: Message, value: dict[str, Any]) -> bool:
        """Worked out apart from the programs' own steps, so that a fault in those shows."""
        order = self.order(value["n"])
        if message.key() != order["customer"].encode() or (order["cents"] < 0) != (output == "-failed"):
            return False
        if output != "-failed":
            order["total"] = order["cents"] * 6 // 5
            order["tier"] = _TIERS[value["n"] % KEYS % 3]
            return value == order and output in ("-kept", "-large" if order["cents"] >= 500 else "-small")
        if self.failures == "error_row":
            return order.items() <= value.items() and _ERROR in value.get("error_description", "")
        return value == order and _ERROR in str(message.headers())


def orders(bench: Bench, records: int, bad_one_in: int = 100) -> W4:
    """Filled once in a run."""
    return bench.shared(_filled, records, bad_one_in)


def _filled(bench: Bench, records: int, bad_one_in: int) -> W4:
    work = W4(bench, bench.topic(PARTITIONS), bench.size(records), bad_one_in)
    bench.fill(work.source, map(work.record, range(work.records)))
    return work


def streamproc(shape: Literal["chained", "unchained", "one_node"], *, until_done: bool = True) -> Contender:
    def command(work: Work, name: str, target: str) -> Sequence[str]:
        assert isinstance(work, W4)
        params = {"name": name, "source": work.source, "target": target, "failures": work.failures}
        options = ["--until-done"] if until_done else []
        return work.bench.worker(PROGRAMS / "w4_topology.py", *options, shape=shape, **params)

    return command


def other(program: Sequence[str]) -> Contender:
    """A peer, or the bare loop."""

    def command(work: Work, name: str, target: str) -> Sequence[str]:
        assert isinstance(work, W4)
        results = work.records - sum(map(work.is_screened, range(work.records)))
        return peer(program, "w4", failures=work.failures, results=results)(work, name, target)

    return command


bare_loop = other([sys.executable, str(PROGRAMS / "w4_bare.py")])
