"""W1, W2 and W3 beside the last release, with the same programs and inputs."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import field, w2, w3
from benchmarks.harness import PROGRAMS, Bench, Target
from benchmarks.peers.contest import Contender, Work, whole_processes
from benchmarks.released import CHECKOUT, release_folder, with_code_of
from benchmarks.w1 import W1


def calling(work: Work, name: str, target: str) -> Sequence[str]:
    params = {"name": name, "source": work.source, "target": target}
    calls = {"wait": w2.WAIT, "concurrency": w2.CONCURRENCY, "failing": 0}
    return work.bench.worker(PROGRAMS / "w2_topology.py", "--until-done", **params, **calls)


def from_folder(folder: Path, contender: Contender, work: Work, name: str, target: str) -> Sequence[str]:
    return with_code_of(folder, contender(work, name, target))


def measure(bench: Bench) -> Iterator[Target]:
    folders = {"the release": release_folder(bench), "now": CHECKOUT}
    jobs: dict[str, tuple[Contender, Work]] = {
        "W1": (field.streamproc, bench.shared(W1)),
        "W2": (calling, W1(bench, 150_000)),
        "W3": (w3.streamproc, bench.shared(w3.W3)),
    }
    for title, (contender, work) in jobs.items():
        entries = {name: (partial(from_folder, folder, contender), work) for name, folder in folders.items()}
        before, now = whole_processes(title, entries).values()
        yield Target(f"{title}, times the release's throughput", now["records/s"] / before["records/s"])
        yield Target(f"{title}, times the release's CPU", now["µs CPU/record"] / before["µs CPU/record"])
