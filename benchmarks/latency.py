"""From a record's sending to its committed output, at half the throughput that the bare loop reaches.

Both programs commit every 0.1 s. The sender and the reader share the machine with them and the broker.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from benchmarks.harness import Bench, Figures, Target
from benchmarks.latency_hop import Hop
from benchmarks.w1 import W1

SECONDS = 4


def measure(bench: Bench) -> Iterator[Target]:
    rate = bench.shared(W1).bare()["records/s"] / 2

    def run(program: Callable[[Hop], Sequence[str]]) -> Figures:
        hop = Hop(bench)
        with hop.running(program(hop)):
            hop.load(1000, 100)  # Until it has started.
            hop.load(rate, int(rate / 2))
            cuts = statistics.quantiles(hop.load(rate, int(rate * SECONDS)), n=100)
        hop.check_and_close()
        return {"ms at p50": cuts[49] * 1000, "ms at p99": cuts[98] * 1000}

    contenders = {"bare loop": partial(run, Hop.bare), "streamproc": partial(run, Hop.streamproc)}
    bare, ours = bench.compare(f"One hop at {rate:,.0f} records/s", contenders).values()
    yield Target("p99 latency, times the bare loop's", ours["ms at p99"] / bare["ms at p99"], at_most=1.5)
