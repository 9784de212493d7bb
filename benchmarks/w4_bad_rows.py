"""W4's steps in one node, with 1 % bad rows and with none."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Bench, Target
from benchmarks.peers.contest import whole_processes
from benchmarks.w4_work import UNROUTED, USUAL, orders, streamproc


def measure(bench: Bench) -> Iterator[Target]:
    entries = {
        name: (streamproc("one_node"), replace(orders(bench, USUAL, bad_one_in), outputs=UNROUTED))
        for name, bad_one_in in (("no bad rows", 0), ("1 % bad rows", 100))
    }
    clean, bad = whole_processes("W4's steps in one node", entries).values()
    share = bad["records/s"] / clean["records/s"]
    yield Target("W4 in one node with 1 % bad rows, share of the throughput with none", share, at_least=0.85)
