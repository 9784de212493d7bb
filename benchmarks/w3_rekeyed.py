"""W3, and the same count by a key from the value, which moves records between partitions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy

from benchmarks.harness import Bench, Target
from benchmarks.peers.contest import Work, whole_processes
from benchmarks.w1 import KEYS
from benchmarks.w3 import W3, streamproc


def rekeying(work: Work, name: str, target: str) -> Sequence[str]:
    return [*streamproc(work, name, target), "--param", f"new_keys={work.bench.size(KEYS)}"]


def measure(bench: Bench) -> Iterator[Target]:
    work = bench.shared(W3)
    # Each key has one new key, so the counts are the same. It has another name, and so another partition.
    renamed = copy(work)
    renamed.expected = Counter({(b"r" + key[1:], start): n for (key, start), n in work.expected.items()})
    entries = {"W3": (streamproc, work), "re-keyed": (rekeying, renamed)}
    keyed, rekeyed = whole_processes("A count", entries).values()
    share = rekeyed["records/s"] / keyed["records/s"]
    yield Target("A re-keyed count, share of W3's throughput", share, at_least=0.5)
