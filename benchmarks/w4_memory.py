"""Peak memory of chained W4, with ten times the backlog."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Target
from benchmarks.peers.contest import run
from benchmarks.w4_work import FEW, MANY, orders, streamproc


def measure(bench: Bench) -> Iterator[Target]:
    # Once each, because peak memory hardly varies.
    peaks = []
    for work in (orders(bench, FEW), orders(bench, MANY)):
        peaks.append(run(streamproc("chained"), work).peak_mb)
        print(f"  chained W4 on {work.records:,} records: {peaks[-1]:.0f} MB", flush=True)
    yield Target("W4 chained, peak memory with ten times the backlog", peaks[1] / peaks[0], at_most=1.2)
