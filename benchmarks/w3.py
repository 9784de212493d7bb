"""W3: a tumbling count over a million of W1's records and 10,000 keys, beside three peers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import orjson

from benchmarks.harness import PROGRAMS, Bench, Target, WrongOutput
from benchmarks.peers.contest import Contender, Work, contest, peer
from benchmarks.peers.environments import kafka_streams, python_peer
from benchmarks.w1 import KEYS, PARTITIONS, RECORDS, order

WINDOW_MS = 60_000
RECORDS_PER_WINDOW = 100_000
FIRST_MS = 1_700_000_040_000  # A window's start.


class W3:
    """The input ends with a later record for each key, because Bytewax keeps a watermark for each."""

    outputs: Sequence[str] = ("",)

    def __init__(self, bench: Bench, records: int = RECORDS, keys: int = KEYS) -> None:
        self.bench = bench
        self.partitions = PARTITIONS
        self.source = bench.topic(PARTITIONS)
        keys = bench.size(keys)
        counted = [(b"c%d" % (n % keys), _time_of(n)) for n in range(bench.size(records))]
        self._closing_time = _window_of(counted[-1][1]) + 2 * WINDOW_MS
        closing = [(b"c%d" % n, self._closing_time) for n in range(keys)]
        self.records = len(counted) + len(closing)
        self.expected = Counter((key, _window_of(time)) for key, time in counted)
        rows = enumerate(chain(counted, closing))
        bench.fill(self.source, ((key, order(n, 1000), time) for n, (key, time) in rows))

    def check(self, topic: str) -> None:
        """One result for each key and window, with the exact count. The last window may stay open."""
        left = dict(self.expected)
        for message in self.bench.read(topic):
            result = orjson.loads(message.value() or b"")
            start = _milliseconds(result["start"])
            if start < self._closing_time and left.pop((message.key() or b"", start), 0) != result["value"]:
                raise WrongOutput(f"{topic} has a wrong or repeated result for {message.key()!r}: {result}")
        if left:
            raise WrongOutput(f"{topic} lacks {len(left):,} results")


def streamproc(work: Work, name: str, target: str) -> Sequence[str]:
    params = {"name": name, "source": work.source, "target": target, "window_ms": WINDOW_MS}
    return work.bench.worker(PROGRAMS / "w3_topology.py", "--until-done", **params)


def counting(program: Sequence[str]) -> Contender:
    def command(work: Work, name: str, target: str) -> Sequence[str]:
        assert isinstance(work, W3)
        return peer(program, "w3", window_ms=WINDOW_MS, results=len(work.expected))(work, name, target)

    return command


def measure(bench: Bench) -> Iterator[Target]:
    full, part = bench.shared(W3), W3(bench, 300_000)
    entries = {
        "streamproc": (streamproc, full),
        "Quix Streams": (counting(python_peer("quix")), part),
        "Bytewax": (counting(python_peer("bytewax")), part),
        "Kafka Streams": (counting(kafka_streams()), full),
    }
    medians = contest("W3", W3(bench, 1000, keys=100), entries)
    lead = {name: medians["streamproc"]["records/s"] / each["records/s"] for name, each in medians.items()}
    yield Target("W3, times Quix Streams", lead["Quix Streams"], at_least=3)
    yield Target("W3, times Bytewax", lead["Bytewax"], at_least=1.5)
    yield Target("W3, times Kafka Streams", lead["Kafka Streams"])


def _time_of(number: int) -> int:
    return FIRST_MS + number * WINDOW_MS // RECORDS_PER_WINDOW


def _window_of(time: int) -> int:
    return time - time % WINDOW_MS


def _milliseconds(start: float) -> int:
    """streamproc gives seconds."""
    return int(start if start >= FIRST_MS else start * 1000)
