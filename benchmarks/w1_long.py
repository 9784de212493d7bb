"""W1 with two million records, where start-up counts for less."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Target
from benchmarks.w1 import W1


def measure(bench: Bench) -> Iterator[Target]:
    work = W1(bench, 2_000_000)
    bare, ours = bench.compare("A long W1", {"bare loop": work.bare, "streamproc": work.streamproc}).values()
    share = ours["records/s"] / bare["records/s"]
    yield Target("W1 with two million records, share of the bare loop's throughput", share, at_least=0.8)
