"""W4's steps in one node when every record fails, beside the bare loop and Quix Streams."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Bench, Target
from benchmarks.peers.contest import WHOLE, contest
from benchmarks.peers.environments import python_peer
from benchmarks.w4_work import ROUTED, Failures, bare_loop, orders, other, streamproc

TITLES: dict[Failures, str] = {
    "dead_letter": "Every record dead-lettered",
    "error_row": "Every record an error row",
}


def measure(bench: Bench) -> Iterator[Target]:
    outputs = (*ROUTED, "-kept")  # Those of all three programs.
    for failures, title in TITLES.items():
        tiny, part, full = (
            replace(orders(bench, records, bad_one_in=1), failures=failures, outputs=outputs)
            for records in (1000, 40_000, 150_000)
        )
        entries = {
            "bare loop": (bare_loop, full),
            "streamproc": (streamproc("one_node"), full),
            "Quix Streams": (other(python_peer("quix")), part),
        }
        bare, ours, quix = contest(title, tiny, entries).values()
        yield Target(
            f"{title}, share of the bare loop's throughput", ours[WHOLE] / bare[WHOLE], at_least=0.15
        )
        yield Target(f"{title}, times Quix Streams", ours["records/s"] / quix["records/s"], at_least=1)
