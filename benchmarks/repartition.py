"""Restoring a count of 500,000 keys, and then of 5 million, and moving it from 4 partitions to 6."""

import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.harness import PROGRAMS, Bench, Target, Usage, WrongOutput
from benchmarks.state_memory import BOUND_MB, FEW, MANY, MOMENT_MS
from streamproc.metadata import chunks
from streamproc.windows.layout import AFTER_TIME

BEFORE, AFTER = 4, 6
TOPOLOGY = PROGRAMS / "w3_topology.py"


class Round(NamedTuple):
    restore: Usage
    bare: Usage
    move: Usage


def measure(bench: Bench) -> Iterator[Target]:
    rounds = {keys: _round(bench, keys) for keys in map(bench.size, (FEW, MANY))}
    few, many = rounds.values()
    for keys, (restore, bare, move) in rounds.items():
        ratio = restore.seconds / bare.seconds
        yield Target(f"Restore of {keys:,} keys, times a bare read into RocksDB", ratio, at_most=1.5)
        yield Target(f"Restore of {keys:,} keys, MB", restore.peak_mb, at_most=BOUND_MB)
        yield Target(f"Repartition of {keys:,} keys, MB", move.peak_mb, at_most=BOUND_MB)
    yield Target(
        "Restore, time for ten times the keys", many.restore.seconds / few.restore.seconds, at_most=12
    )
    yield Target("Repartition, time for ten times the keys", many.move.seconds / few.move.seconds, at_most=12)


def _round(bench: Bench, keys: int) -> Round:
    """Each time is that of a whole process, with its start and its end."""
    name, source, target = bench.name(), bench.topic(BEFORE), bench.topic(BEFORE)
    params = {"name": name, "source": source, "target": target, "window_ms": 60_000}
    worker, data = bench.worker(TOPOLOGY, "--until-done", **params), bench.folder / "data"
    # Multiplying by a prime visits each key once, in no order that suits the disk.
    bench.fill(source, ((b"%d" % (n * 7_368_787 % keys), b"0", MOMENT_MS) for n in range(keys)))
    bench.timed(worker)

    shutil.rmtree(data)
    again = min(keys, 100)  # So that the worker is done only once each partition has been restored.
    bench.fill(source, ((b"%d" % n, b"0", MOMENT_MS) for n in range(again)))
    restore = bench.timed(worker)
    shutil.rmtree(data)
    arguments = [bench.brokers, f"{name}.count.changelog", str(data)]
    bare = bench.timed([sys.executable, str(PROGRAMS / "restore_bare.py"), *arguments])
    shutil.rmtree(data)

    command = bench.worker(TOPOLOGY, "--node", "count", "--partitions", str(AFTER), "--yes", **params)
    command[command.index("run") : command.index("run") + 1] = ["node", "repartition"]
    move = bench.timed(command)
    _check(bench, changelog := f"{name}.count.g2.changelog", keys, again)
    bench.delete(source, target, changelog)
    found = Round(restore, bare, move)
    figures = (
        f"{what} {each.seconds:.1f} s, {each.peak_mb:.0f} MB" for what, each in found._asdict().items()
    )
    print(f"  {keys:,} keys: {'; '.join(figures)}", flush=True)
    return found


def _check(bench: Bench, changelog: str, keys: int, again: int) -> None:
    counts = bytearray(keys)
    for message in bench.read(changelog):
        for entry, value in chunks.unpack(message.value() or b"").items():
            counts[int(entry[AFTER_TIME + 1 :])] += int(value)
    if counts != b"\2" * again + b"\1" * (keys - again):
        raise WrongOutput(f"{changelog} does not have each key's count once")
