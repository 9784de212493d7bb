"""W1 beside Quix Streams, Bytewax, FastStream, Faust and Kafka Streams."""

from collections.abc import Iterator, Sequence

from benchmarks.harness import PROGRAMS, Bench, Target
from benchmarks.peers.contest import Work, contest, peer
from benchmarks.peers.environments import kafka_streams, python_peer
from benchmarks.w1 import W1

PYTHON_PEERS = ("Quix Streams", "Bytewax", "FastStream", "Faust")


def streamproc(work: Work, name: str, target: str) -> Sequence[str]:
    topology = PROGRAMS / "w1_topology.py"
    return work.bench.worker(topology, "--until-done", name=name, source=work.source, target=target)


def measure(bench: Bench) -> Iterator[Target]:
    full, part, small = bench.shared(W1), W1(bench, 300_000), W1(bench, 50_000)
    entries = {
        "streamproc": (streamproc, full),
        "Quix Streams": (peer(python_peer("quix"), "w1"), part),
        "Bytewax": (peer(python_peer("bytewax"), "w1"), part),
        "FastStream": (peer(python_peer("faststream"), "w1"), part),
        "Faust": (peer(python_peer("faust"), "w1"), small),
        "Kafka Streams": (peer(kafka_streams(), "w1"), full),
    }
    medians = contest("W1 beside its peers", W1(bench, 1000), entries)
    speeds = {name: figures["records/s"] for name, figures in medians.items()}
    best = max(PYTHON_PEERS, key=speeds.__getitem__)
    yield Target(f"W1, times the best Python peer ({best})", speeds["streamproc"] / speeds[best], at_least=3)
    for name in ("Quix Streams", "Kafka Streams"):
        yield Target(f"W1, times {name}, which is exactly once too", speeds["streamproc"] / speeds[name])
