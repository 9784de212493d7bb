"""Memory with 100,000 items parked behind held keys and with a million, and the pace of the other keys."""

from collections.abc import Iterator

import orjson

from benchmarks.harness import PROGRAMS, Bench, Target, Usage, WrongOutput, per_record

FEW, MANY = 100_000, 1_000_000
OTHERS = 1_000_000
HELD_KEYS = 10
BOUND_MB = 400
PROGRAM = PROGRAMS / "hold_topology.py"


def measure(bench: Bench) -> Iterator[Target]:
    others = bench.size(OTHERS)
    free = _Job(bench)
    alone = free.run_others(others)
    peaks = {}
    for count in map(bench.size, (FEW, MANY)):
        job = _Job(bench)
        parking = job.park(count)
        beside = job.run_others(others) if count == bench.size(MANY) else None
        releasing = job.release(count, others if beside else 0)
        for what, usage in ("parked", parking), ("released", releasing):
            figures = ", ".join(f"{value:,.0f} {unit}" for unit, value in per_record(usage, count).items())
            print(f"  {count:,} items {what}: {figures}", flush=True)
        peaks[count] = max(parking.peak_mb, releasing.peak_mb)
        if beside:
            yield Target("Hold, other keys' pace beside the parked items", alone.seconds / beside.seconds)
    yield Target(f"Hold, MB with {max(peaks):,} parked", peaks[max(peaks)], at_most=BOUND_MB)
    yield Target("Hold, memory with ten times as many parked", peaks[max(peaks)] / peaks[min(peaks)])


class _Job:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._source, self._target = bench.topic(1), bench.topic(1)
        self._params = {"name": bench.name(), "source": self._source, "target": self._target}

    def park(self, count: int) -> Usage:
        """Each key's first item is negative."""
        numbers = range(-HELD_KEYS, count)
        self._bench.fill(self._source, ((b"held%d" % (n % HELD_KEYS), _value(n)) for n in numbers))
        return self._run()

    def run_others(self, count: int) -> Usage:
        self._bench.fill(self._source, ((b"%d" % (n % 1000), _value(n)) for n in range(count)))
        return self._run()

    def release(self, count: int, others: int) -> Usage:
        command = self._bench.worker(PROGRAM, **self._params)
        at = command.index("run")
        self._bench.timed([*command[:at], "dlq", "retry", *command[at + 1 :], "--all"])
        usage = self._run(mended=1)
        following, total = {b"held%d" % (n % HELD_KEYS): n for n in range(-HELD_KEYS, 0)}, 0
        for total, message in enumerate(self._bench.read(self._target), 1):
            if (key := message.key() or b"") in following:
                if int(message.value() or b"") != following[key]:
                    raise WrongOutput(f"output {total:,} is out of its key's order")
                following[key] += HELD_KEYS
        if total != HELD_KEYS + count + others:
            raise WrongOutput(f"{total:,} outputs, not {HELD_KEYS + count + others:,}")
        self._bench.delete(self._source, self._target)
        return usage

    def _run(self, **more: object) -> Usage:
        return self._bench.timed(self._bench.worker(PROGRAM, "--until-done", **self._params, **more))


def _value(number: int) -> bytes:
    return orjson.dumps({"n": number, "text": f"{number * 7_368_787:x}".ljust(180, "x")})
