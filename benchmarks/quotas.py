"""How much of a metered service's quota three live workers and a backfill use, and how often it refuses."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from benchmarks.harness import Bench, Target, WrongOutput

if TYPE_CHECKING:
    from classify_service import Call

TOPOLOGIES = Path(__file__).parents[1] / "topologies"
FILE = TOPOLOGIES / "classify.py"
WORKERS = 3
SECONDS = 40
BACKFILL = 1500  # Reviews. It ends while the live job's backlog lasts.
LIVE = 40_000
CUT = datetime(2026, 1, 1, tzinfo=UTC)


class Quota(NamedTuple):
    requests: int  # Both for each second.
    tokens: int


# A full batch has about 550 tokens.
QUOTAS = {"tokens": Quota(requests=40, tokens=8000), "requests": Quota(requests=15, tokens=20_000)}


def measure(bench: Bench) -> Iterator[Target]:
    sys.path.insert(0, str(TOPOLOGIES))
    from classify import sample_reviews

    source, old = bench.topic(2 * WORKERS), bench.size(BACKFILL)
    stamps = [int(moment.timestamp() * 1000) for moment in (CUT - timedelta(days=1), CUT)]
    reviews = sample_reviews(old + LIVE)
    bench.fill(
        source,
        ((b"%d" % each["id"], json.dumps(each).encode(), stamps[each["id"] >= old]) for each in reviews),
    )
    for tighter in bench.chosen(list(QUOTAS)):
        quota = QUOTAS[tighter]
        calls, began, ended = _run(bench, source, quota, old)
        served = [call for call in calls if call.status is not HTTPStatus.TOO_MANY_REQUESTS]
        timed = [call for call in served if began <= call.at < ended]
        used = Quota(len(timed), sum(call.tokens for call in timed))
        shares = [spent / (rate * (ended - began)) for spent, rate in zip(used, quota, strict=True)]
        print(f"{len(calls):,} calls; {shares[0]:.2f} of the requests and {shares[1]:.2f} of the tokens used")
        yield Target(f"share of the quota used, with {tighter} the tighter", max(shares), at_least=0.9)
        yield Target("calls refused, %", 100 - 100 * len(served) / len(calls), at_most=1)


def _run(bench: Bench, source: str, quota: Quota, old: int) -> tuple[Sequence["Call"], float, float]:
    """All calls, and the span in which to count them: it leaves out the first burst."""
    from classify_service import serving

    live, backfill = bench.name("live"), bench.name("backfill")
    options = "--redis", bench.redis_url, "--log-level", "error"
    with serving(*quota) as service, ExitStack() as stack:
        shared = {"source": source, "service": service.url, "account": bench.name(), **quota._asdict()}

        def start(*more: str, **params: str) -> "subprocess.Popen[bytes]":
            command = bench.worker(FILE, *options, *more, **shared, **params)
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(process.terminate)
            return process

        for _ in range(WORKERS):
            start(name=live, start=CUT.isoformat())
        catching_up = start("--until-done", name=backfill, end=CUT.isoformat())
        deadline = time.monotonic() + 60
        while not service.calls and time.monotonic() < deadline:
            time.sleep(0.1)
        began = time.monotonic() + 2
        time.sleep(2 + bench.size(SECONDS))
        ended = time.monotonic()
        if catching_up.wait(120):
            raise WrongOutput(f"the backfill exited with {catching_up.returncode}")
    _check(bench, live, backfill, old)
    return service.calls, began, ended


def _check(bench: Bench, live: str, backfill: str, old: int) -> None:
    def ids(name: str) -> list[int]:
        topics = f"{name}.labelled", f"{name}.classify.dlq"
        return [json.loads(each.value() or b"")["id"] for topic in topics for each in bench.read(topic)]

    if sorted(ids(backfill)) != list(range(old)):
        raise WrongOutput("the backfill has not settled each review before its end, once")
    if not (newer := ids(live)) or min(newer) < old or len(newer) != len(set(newer)):
        raise WrongOutput("the live job has settled none, or an old review, or one twice")
