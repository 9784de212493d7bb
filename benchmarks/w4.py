"""W4: validate, price, enrich, screen and route, with 1 % bad rows, beside the bare loop and three peers."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Target
from benchmarks.peers.contest import WHOLE, contest
from benchmarks.peers.environments import kafka_streams, python_peer
from benchmarks.w4_work import FEW, MANY, USUAL, bare_loop, orders, other, streamproc


def measure(bench: Bench) -> Iterator[Target]:
    few, usual = orders(bench, FEW), orders(bench, USUAL)
    entries = {
        "bare loop": (bare_loop, usual),
        "chained": (streamproc("chained"), usual),
        "bare loop on fewer": (bare_loop, few),
        "unchained": (streamproc("unchained"), few),
        "Bytewax": (other(python_peer("bytewax")), few),
        "Quix Streams": (other(python_peer("quix")), few),
        "Kafka Streams": (other(kafka_streams()), orders(bench, MANY)),
    }
    medians = contest("W4", orders(bench, 1000), entries)
    for ours, bare, least in (("chained", "bare loop", 0.5), ("unchained", "bare loop on fewer", 0.13)):
        share = medians[ours][WHOLE] / medians[bare][WHOLE]
        yield Target(f"W4 {ours}, share of the bare loop's throughput", share, at_least=least)
    lead = {name: medians["chained"]["records/s"] / each["records/s"] for name, each in medians.items()}
    best = min("Bytewax", "Quix Streams", key=lead.__getitem__)
    yield Target(f"W4 chained, times the best Python peer ({best})", lead[best], at_least=2)
    for name in ("Quix Streams", "Kafka Streams"):
        yield Target(f"W4 chained, times {name}, which is exactly once too", lead[name])
