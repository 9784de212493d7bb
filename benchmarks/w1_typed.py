"""W1 with a pydantic model, beside a bare loop that validates in the same way."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Bench, Target
from benchmarks.w1 import W1


def measure(bench: Bench) -> Iterator[Target]:
    work = bench.shared(W1)
    contenders = {
        "bare loop": partial(work.bare, typed=True),
        "streamproc": partial(work.streamproc, typed=1),
    }
    medians = bench.compare("W1 with a typed model", contenders)
    ratio = medians["streamproc"]["records/s"] / medians["bare loop"]["records/s"]
    yield Target("typed W1, share of the bare loop's throughput", ratio, at_least=0.85)
