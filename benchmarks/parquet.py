"""A million orders into Parquet beside a bare loop with pyarrow, and memory with ten times the window."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import duckdb
import orjson

from benchmarks.harness import PROGRAMS, Bench, Figures, Target, WrongOutput, per_record
from benchmarks.state_memory import BOUND_MB
from benchmarks.w1 import KEYS, PARTITIONS, RECORDS
from streamproc.broker.kafka.config import consumer_settings

WINDOW_MS = 3_600_000
FIRST_MS = 1_700_002_800_000  # A window's start.
SMALL_WINDOW = 500_000


class Orders:
    """W1's, but with notes that do not compress to nothing, spread evenly over that many windows."""

    def __init__(self, bench: Bench, records: int, windows: int) -> None:
        self.bench = bench
        self.records = bench.size(records)
        self.source = bench.topic(PARTITIONS)
        self._target = bench.folder / "lake"
        bench.fill(self.source, self._records(windows * WINDOW_MS))

    def streamproc(self) -> Figures:
        name, file = self.bench.name(), PROGRAMS / "parquet_topology.py"
        params = {"name": name, "source": self.source, "target": self._target, "window_ms": WINDOW_MS}
        figures = self._run(self.bench.worker(file, "--until-done", "--flush", **params))
        self.bench.delete(f"{name}.lake.changelog")
        return figures

    def bare(self) -> Figures:
        job = {
            "consumer": consumer_settings(self.bench.brokers, {}, self.bench.name()),
            "source": self.source,
            "target": str(self._target),
            "records": self.records,
            "window_ms": WINDOW_MS,
        }
        return self._run([sys.executable, str(PROGRAMS / "parquet_bare.py"), orjson.dumps(job).decode()])

    def _records(self, span: int) -> Iterator[tuple[bytes, bytes, int]]:
        random = Random(1)
        for number in range(self.records):
            key, note = f"c{number % KEYS}", random.randbytes(16).hex().ljust(110, "x")
            order = {"id": number, "customer": key, "country": "DE", "cents": number % 9973, "paid": True}
            yield key.encode(), orjson.dumps(order | {"note": note}), FIRST_MS + number * span // self.records

    def _run(self, command: Sequence[str]) -> Figures:
        usage = self.bench.timed(command)
        _check(self._target, self.records)
        shutil.rmtree(self._target)
        return per_record(usage, self.records)


def _check(folder: Path, records: int) -> None:
    query = "SELECT count(*), count(DISTINCT id), count_if(cents = id % 9973) FROM read_parquet(?)"
    found = duckdb.execute(query, [f"{folder}/*/*/*.parquet"]).fetchone()
    if found != (records,) * 3:
        raise WrongOutput(f"{folder} has these rows, ids and right amounts, and not {records:,}: {found}")


def measure(bench: Bench) -> Iterator[Target]:
    work = Orders(bench, RECORDS, windows=4)
    medians = bench.compare("Parquet", {"bare loop": work.bare, "streamproc": work.streamproc})
    share = medians["streamproc"]["records/s"] / medians["bare loop"]["records/s"]
    yield Target("Parquet, share of the bare loop's throughput", share, at_least=0.6)
    peaks = []
    for records in SMALL_WINDOW, 10 * SMALL_WINDOW:
        peaks.append((work := Orders(bench, records, windows=1)).streamproc()["MB"])
        print(f"  {work.records:,} rows in one window: {peaks[-1]:,.0f} MB", flush=True)
    # Between the two, the state's caches fill.
    yield Target("Parquet, MB with the larger window", peaks[1], at_most=BOUND_MB)
    yield Target("Parquet, memory with ten times the window", peaks[1] / peaks[0])
