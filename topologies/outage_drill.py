"""Three workers call a service that goes down and comes back, and that fails five items every time.

    eval "$(scripts/services up)"       # Or set STREAMPROC_BROKERS and STREAMPROC_REDIS_URL yourself.
    python topologies/outage_drill.py

The drill starts the service and the workers, and checks that the outage cost no item anything.

Parameters of the topology alone:
    name     the topology's name, and its breaker's (outage_drill)
    service  the URL to call
"""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import aiohttp
import click

from streamproc import Backoff, Breaker, Context, ItemRetry, Topology

WORKERS = 3
KEYS = 500
OPEN_SECONDS = 1.0
PATIENCE_SECONDS = 240


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "outage_drill"), chain=True)
    service = params.get("service", "http://127.0.0.1:8080")
    http = app.resource(lambda: aiohttp.ClientSession(service, raise_for_status=True))

    async def enrich(item: dict[str, Any], ctx: Context) -> dict[str, Any]:
        async with ctx[http].get(f"/{item['id']}") as response:
            return item | {"tier": await response.text()}

    app.topic(f"{app.name}-in").transform(
        "enrich",
        enrich,
        concurrency=16,
        item_retry=ItemRetry(max_retries=3, backoff=Backoff.exponential(0.05)),
        breaker=Breaker(
            app.name, consecutive_failures=10, open_duration=OPEN_SECONDS, when_open="pause", max_pause=None
        ),
        on_item_failure="dead_letter",
    ).to_topic(f"{app.name}-out")
    return app


class Drill:
    def __init__(self, name: str, items: int) -> None:
        from outage_service import Service

        self.name = name
        self.items = items
        self.read = 0
        self.broken = [1, items // 4, items // 2, items * 3 // 4, items - 1]
        self.service = Service(self.broken, answers=items // 4, probes=4, quiet=OPEN_SECONDS * 0.9)
        self.workers: list[subprocess.Popen[bytes]] = []

    def run(self) -> None:
        produce = "produce", __file__, f"{self.name}-in", "--key", "key", "--partitions", str(2 * WORKERS)
        self.ask(*produce)
        with ExitStack() as stack:
            for _ in range(WORKERS):
                self.workers.append(stack.enter_context(subprocess.Popen(self.command("run", __file__))))
                stack.callback(self.workers[-1].terminate)
            self.wait_for("every worker to have a share", lambda node: self.sharers(node) == WORKERS)
            items = ({"id": number, "key": f"k{number % KEYS}"} for number in range(self.items))
            self.ask(*produce, stdin="".join(f"{json.dumps(item)}\n" for item in items))
            self.wait_for("every item to settle", self.has_settled)

    def has_settled(self, node: Mapping[str, Any]) -> bool:
        """No success follows the last item to show that it is at fault, so an operator has to say so."""
        stands_still, self.read = node["read"] == self.read, node["read"]
        if stands_still and node["suspects"] and self.read > self.items // 2:
            print("only suspects hold work up; closing the breaker gives them a last attempt", flush=True)
            close = sys.executable, "-m", "streamproc", "breaker", "close", self.name
            subprocess.run(close, check=True)
        return bool(self.read == self.items)

    def findings(self) -> dict[str, bool]:
        outputs = self.rows("tail", __file__, f"{self.name}-out", "--until-done")
        letters = self.rows("tail", __file__, f"{self.name}.enrich.dlq", "--until-done")
        dead = sorted(letter["value"]["id"] for letter in letters)
        # The sort is stable, so it leaves each key's items in the order in which they were written.
        by_key = sorted((output["value"]["id"] for output in outputs), key=lambda number: number % KEYS)
        expected = sorted(set(range(self.items)) - set(self.broken), key=lambda n: (n % KEYS, n))
        early, gaps = self.service.calls_before_trip, self.service.probe_gaps
        return {
            f"the dead letters are the five broken items: {dead}": dead == self.broken,
            f"the other {len(outputs):,} items came out once each, in key order": by_key == expected,
            f"after {len(early)} failed calls, only probes reached the service, "
            f"at least {min(gaps, default=0):.2f} s apart": min(gaps, default=0) >= OPEN_SECONDS * 0.9,
        }

    def wait_for(self, what: str, is_reached: Callable[[dict[str, Any]], bool]) -> None:
        print(f"waiting for {what}", flush=True)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_reached(self.rows("status", __file__)[0]):
            if any(worker.poll() is not None for worker in self.workers):
                raise click.ClickException("a worker has ended")
            if time.monotonic() > deadline:
                raise click.ClickException(f"waited {PATIENCE_SECONDS} s for {what}")
            time.sleep(1)

    def sharers(self, node: Mapping[str, Any]) -> int:
        holdings = (" ".join(report["partitions"]) for report in node["workers"].values())
        return sum(f"{self.name}-in" in partitions for partitions in holdings)

    def rows(self, *arguments: str) -> list[Any]:
        return [json.loads(line) for line in self.ask(*arguments, "--json").splitlines()]

    def ask(self, *arguments: str, stdin: str = "") -> str:
        done = subprocess.run(self.command(*arguments), input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise click.ClickException(done.stderr.strip().removeprefix("error: "))
        return done.stdout

    def command(self, *arguments: str) -> list[str]:
        params = f"--param=name={self.name}", f"--param=service={self.service.url}"
        return [sys.executable, "-m", "streamproc", *arguments, *params]


@click.command()
@click.option("--name", default=lambda: f"drill-{uuid.uuid4().hex[:8]}", help="One that has not been used.")
@click.option("--items", type=click.IntRange(min=2000), default=20_000, show_default=True)
def main(name: str, items: int) -> None:
    """Run the outage drill. Exits with 1 if one of its checks fails."""
    if not (os.environ.get("STREAMPROC_BROKERS") and os.environ.get("STREAMPROC_REDIS_URL")):
        raise click.UsageError('the drill needs Kafka and Redis; first run: eval "$(scripts/services up)"')
    drill = Drill(name, items)
    drill.run()
    findings = drill.findings()
    for finding, holds in findings.items():
        print(f"{'ok' if holds else 'FAILED'}: {finding}")
    sys.exit(0 if all(findings.values()) else 1)


if __name__ == "__main__":
    main()
