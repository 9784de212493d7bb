"""W1's records as upserts into PostgreSQL, beside a bare loop with psycopg and beside Quix Streams' sink."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

import psycopg

from benchmarks.harness import PROGRAMS, Bench, Target, WrongOutput
from benchmarks.peers.contest import Contender, Work, contest, peer
from benchmarks.peers.environments import python_peer
from benchmarks.w1 import PARTITIONS, order
from localservices import PostgresServer
from streamproc.broker.kafka.config import consumer_settings

RECORDS = 200_000
WAYS = ("copy", "json", "unnest")

# Quix Streams always writes the last two. The others leave them empty.
TABLE = """
    CREATE TABLE orders (
        id bigint PRIMARY KEY, customer text, country text, cents bigint, paid boolean, note text,
        __key text, timestamp timestamp
    )"""


class Upserts:
    """Each row is inserted by the first half of the input, and updated by the second."""

    outputs: Sequence[str] = ()
    partitions = PARTITIONS

    def __init__(self, bench: Bench, dsn: str, records: int) -> None:
        self.bench = bench
        self._dsn = dsn
        self._rows = max(bench.size(records) // 2, 1)
        self.records = 2 * self._rows
        self.source = bench.topic(PARTITIONS)
        bench.fill(self.source, ((b"%d" % n, order(n, cents)) for cents in (1, 2) for n in range(self._rows)))

    def check(self, target: str) -> None:
        """It leaves the table empty for the next run."""
        with psycopg.connect(self._dsn, autocommit=True) as database:
            found = database.execute("SELECT count(*), min(cents), max(cents) FROM orders").fetchone()
            database.execute("TRUNCATE orders")
            database.execute("CHECKPOINT")
        if found != (self._rows, 2, 2):
            raise WrongOutput(f"the table's count, least and most cents are {found}, not {self._rows, 2, 2}")


def streamproc(dsn: str, work: Work, name: str, target: str) -> Sequence[str]:
    topology = PROGRAMS / "postgres_topology.py"
    return work.bench.worker(topology, "--until-done", name=name, source=work.source, dsn=dsn)


def measure(bench: Bench) -> Iterator[Target]:
    with PostgresServer(bench.folder / bench.name("postgres")) as server:
        with psycopg.connect(server.dsn) as database:
            database.execute(TABLE)
        full, part, tiny = (Upserts(bench, server.dsn, size) for size in (RECORDS, RECORDS // 2, 1000))
        bare = partial(peer, [sys.executable, str(PROGRAMS / "postgres_bare.py")], dsn=server.dsn)
        consumer = consumer_settings(bench.brokers, {}, "")
        entries: dict[str, tuple[Contender, Work]] = {
            "streamproc": (partial(streamproc, server.dsn), full),
            **{f"bare loop, {way}": (bare(way, consumer=consumer), full) for way in WAYS},
            "Quix Streams": (peer(python_peer("quix"), "postgres", port=server.port), part),
        }
        medians = contest("Upserts into PostgreSQL", tiny, entries)
    speeds = {name: figures["records/s"] for name, figures in medians.items()}
    ours, best = speeds["streamproc"], max((f"bare loop, {way}" for way in WAYS), key=speeds.__getitem__)
    yield Target(f"Upserts, share of the fastest bare loop ({best})", ours / speeds[best], at_least=0.7)
    yield Target("Upserts, times Quix Streams", ours / speeds["Quix Streams"], at_least=1)
