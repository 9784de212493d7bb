"""Runs a seeded fault schedule and checks the outcome. Exits with 1 if anything is wrong."""

import argparse
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from chaos.background import SoakFailed
from chaos.brokers import QUICK_START, three_brokers
from chaos.checker import BRANCHES
from chaos.schedule import schedule
from chaos.soak import PROTOCOLS, Report, Soak


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin no fault after this long")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="classic", help="of the consumer groups")
    parser.add_argument("--only", choices=BRANCHES, help="of the topology's branches, for a small machine")
    parser.add_argument("--break-commit", action="store_true", help="to see the checker fail")
    given = parser.parse_args()
    if given.faults < 0:
        parser.error("--faults cannot be negative")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no server is left behind.
    branches = [given.only] if given.only else BRANCHES
    faults = (each for each in schedule(given.seed) if "holds" in branches or "database" not in each.kind)
    os.environ.update(QUICK_START)
    folder = Path(tempfile.mkdtemp(prefix="streamproc-chaos-"))
    _say(f"seed {given.seed}, {given.protocol} protocol, logs in {folder}")
    try:
        with three_brokers(folder / "kafka") as cluster:
            soak = Soak(cluster, folder, given.seed, given.protocol, given.break_commit, _say, branches)
            report = soak.run(islice(faults, given.faults), given.seconds)
    except SoakFailed as failure:
        problems = [str(failure)]
    else:
        _describe(report)
        problems = report.problems
    if problems:
        print(*problems, f"FAILED; the logs and the brokers' data stay in {folder}", sep="\n")
        return 1
    shutil.rmtree(folder)
    print(f"PASSED: {report.faults.total()} faults, nothing lost or doubled, keys in order, totals exact")
    return 0


def _describe(report: Report) -> None:
    run = report.evidence
    print("faults:", ", ".join(f"{count} {kind}" for kind, count in sorted(report.faults.items())))
    print(f"input: {len(run.orders)} orders, {len(run.payments)} payments")
    for topic, count in sorted(report.during_faults.items()):
        print(f"{topic}: {len(getattr(run, topic))} records, {count} of them committed amid the faults")
    if "holds" not in run.branches:
        return
    print(f"tables: {len(run.ledger)} rows appended, {len(run.changes)} upserted")
    print(f"lake: {len(run.lake)} files")
    print("keys held:", ", ".join(f"{len(letters)} times in {node}" for node, letters in run.held.items()))


def _say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


if __name__ == "__main__":
    sys.exit(main())
