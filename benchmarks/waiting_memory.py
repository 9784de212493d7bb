"""Peak memory of a worker whose items wait through an outage, or have very many outputs."""

from collections.abc import Iterable, Iterator

import orjson
from confluent_kafka import Producer

from benchmarks.harness import PROGRAMS, Bench, Target, WrongOutput

BOUND_MB = 400
OUTAGE_SECONDS = 10
LARGE = b"x" * 100_000
POINTS = orjson.dumps({"points": [{"x": n % 100, "y": [1, 2]} for n in range(5000)]})  # 95 KB.
MOMENT_MS = 1_700_000_040_000


def measure(bench: Bench) -> Iterator[Target]:
    many = bench.size(6000)
    for place in ("keys", "headers"):
        source = bench.topic(1)
        _fill_large(bench, source, many, place)
        yield _run(bench, f"100 KB in {place}", "waiting", source, many, outage=OUTAGE_SECONDS)
    many = bench.size(1000)
    for what, shape in (("first", "waiting"), ("second", "waiting_later")):
        source = _filled(bench, ((b"%d" % n, POINTS) for n in range(many)))
        yield _run(bench, f"95 KB waiting in the {what} step", shape, source, many, outage=OUTAGE_SECONDS)
    many = bench.size(1_000_000)
    for shape in ("generator", "batch", "keyed"):
        yield _run(bench, f"one item's outputs, {shape}", shape, _filled(bench, [(b"k", b"%d" % many)]), many)
    yield _run(bench, "an endless generator", "generator", _filled(bench, [(b"k", b"0"), (b"k", b"1")]), 1)
    yield _join(bench)
    keys, overlap = bench.size(200), 5000
    source = _filled(bench, ((b"%d" % n, b"0", MOMENT_MS) for n in range(keys)))
    yield _run(bench, "windows closing at once", "windows", source, keys * overlap, overlap=overlap)


def _join(bench: Bench) -> Target:
    """One item meets all the others, which a first run has stored."""
    many, name, other = bench.size(300_000), bench.name(), bench.topic(1)
    source = _filled(bench, ((b"k", orjson.dumps("x" * 100), MOMENT_MS) for _ in range(many)))
    params = {"name": name, "shape": "join", "source": source, "other": other, "target": bench.topic(1)}
    bench.timed(bench.worker(PROGRAMS / "memory_topology.py", "--until-done", **params))
    bench.fill(other, [(b"k", orjson.dumps("y" * 1000), MOMENT_MS)])
    return _run(bench, "one item's outputs, join", "join", source, many, name=name, other=other)


def _run(bench: Bench, what: str, shape: str, source: str, outputs: int, **more: object) -> Target:
    target = bench.topic(1)
    params = {"name": bench.name(), "shape": shape, "source": source, "target": target, **more}
    usage = bench.timed(bench.worker(PROGRAMS / "memory_topology.py", "--until-done", "--flush", **params))
    if (found := sum(1 for _ in bench.read(target))) != outputs:
        raise WrongOutput(f"{what}: {found:,} outputs, not {outputs:,}")
    bench.delete(source, target)
    return Target(f"MB with {what} ({usage.seconds:.0f} s)", usage.peak_mb, at_most=BOUND_MB)


def _filled(bench: Bench, records: Iterable[tuple[bytes, bytes] | tuple[bytes, bytes, int]]) -> str:
    bench.fill(topic := bench.topic(1), records)
    return topic


def _fill_large(bench: Bench, topic: str, count: int, place: str) -> None:
    producer = Producer({"bootstrap.servers": bench.brokers})
    for number in range(count):
        key = b"%d" % number + (LARGE if place == "keys" else b"")
        producer.produce(topic, b"0", key, headers={"large": LARGE} if place == "headers" else None)
        if number % 500 == 0:
            producer.flush()
    producer.flush()
