"""One checked run of a query, in streamproc or in Flink, and what it cost."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import NamedTuple

from benchmarks.harness import Usage
from benchmarks.nexmark.site import DISORDER
from benchmarks.nexmark.work import Job
from benchmarks.peers.contest import with_outputs
from benchmarks.peers.environments import FLINK, flink

WARM_UP = 0.4  # The share of the input that is not counted against Flink.

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Cost:
    events: float  # Those that were measured.
    cpu_seconds: float  # What those took.
    whole: Usage
    outputs: int

    def __post_init__(self) -> None:
        if self.events <= 0 or self.cpu_seconds <= 0:
            raise SystemExit("a run was too short to measure; raise --scale")

    @property
    def per_event(self) -> float:
        return self.cpu_seconds / self.events

    def __str__(self) -> str:
        return (
            f"{self.per_event * 1e6:.1f} µs CPU/event, {1 / self.per_event:,.0f} events a CPU second; "
            f"in all {self.whole.cpu_seconds:.1f} CPU seconds, {self.whole.seconds:.1f} s, "
            f"{self.whole.peak_mb:,.0f} MB, {self.outputs:,} outputs"
        )


class _Note(NamedTuple):
    """A line from Progress.java."""

    events: float
    cpu_seconds: float
    compiling: float


def streamproc_usage(job: Job) -> Usage:
    bench = job.bench
    with with_outputs(job) as (name, target):
        params = {"name": name, "queries": job.query, "source": job.source, "target": target}
        command = bench.worker("benchmarks.nexmark.topology", "--until-done", "--flush", **params)
        usage = bench.timed(command, cwd=_ROOT)
        job.check(target)
    return usage


def in_streamproc(job: Job, tiny: Job) -> Cost:
    """What it takes for the `tiny` job is its cost to start and stop, and is taken off."""
    overhead, whole = streamproc_usage(tiny), streamproc_usage(job)
    return Cost(job.records - tiny.records, whole.cpu_seconds - overhead.cpu_seconds, whole, job.written)


def in_flink(job: Job) -> Cost:
    """From the end of the warm-up until just before the input ends, less what the JIT compilers still use."""
    bench = job.bench
    with with_outputs(job) as (name, target):
        folder = bench.folder / name
        folder.mkdir()
        script, progress = folder / "job.sql", folder / "progress"
        text = "".join((FLINK / "nexmark" / f"{part}.sql").read_text() for part in ("events", job.query))
        names = {"name": name, "brokers": bench.brokers, "source": job.source, "disorder": DISORDER}
        script.write_text(Template(text).substitute(names, target=f"{target}-{job.query}"))
        whole = bench.timed([*flink(), str(script), str(folder), str(progress)])
        job.check(target)
        notes = [_Note(*map(float, line.split())) for line in progress.read_text().splitlines()]
        shutil.rmtree(folder)
    first = next(note for note in notes if note.events >= job.records * WARM_UP)
    last = max((note for note in notes if note.events < job.records), default=first)
    cpu_seconds = last.cpu_seconds - first.cpu_seconds - (last.compiling - first.compiling)
    return Cost(last.events - first.events, cpu_seconds, whole, job.written)
