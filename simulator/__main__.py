"""Runs the engine through simulated faults, and checks its promises. Exits with 1 if one is broken."""

import argparse
import hashlib
import logging
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from simulator.outages import Outages
from simulator.scenario import Report
from simulator.storm import Storm


def main() -> int:
    given = _arguments()
    if given.verbose:
        logging.basicConfig(level=logging.INFO, stream=sys.stdout, format=f"{'':10} log: %(message)s")
    else:
        logging.disable()
    reports: list[Report] = []
    number, left, began = given.scenario, given.faults, time.process_time()
    while not reports or left > 0:
        kind = Outages if given.outages else Storm
        scenario = kind(
            given.seed, number, break_commit=given.break_commit, show=print if given.verbose else None
        )
        faults = min(left, kind.most_faults)
        with tempfile.TemporaryDirectory(prefix="streamproc-simulator-") as folder:
            reports.append(report := scenario.run(faults, Path(folder)))
        if report.problems:
            print(*scenario.stages, *report.problems[:20], sep="\n")
            flags = " --outages" * given.outages + " --break-commit" * given.break_commit
            again = f"--seed {given.seed} --scenario {number} --faults {faults}{flags} -v"
            print(f"FAILED; to see it all: scripts/simulate {again}", flush=True)
            if not given.keep_going:
                break
        number, left = number + 1, left - faults
    _summarise(reports, time.process_time() - began)
    return int(any(report.problems for report in reports))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--scenario", type=int, default=0, help="the first of the seed's scenarios to run")
    parser.add_argument("--outages", action="store_true", help="only outages, under each set of options")
    parser.add_argument("--keep-going", action="store_true", help="after a scenario has failed")
    parser.add_argument("--break-commit", action="store_true", help="to see the checks fail")
    parser.add_argument("-v", "--verbose", action="store_true", help="print all that happens")
    given = parser.parse_args()
    if given.faults < 0:
        parser.error("--faults cannot be negative")
    return given


def _summarise(reports: list[Report], cpu_seconds: float) -> None:
    def total(field: str) -> float:
        return float(sum(getattr(report, field) for report in reports))

    faults: Counter[str] = sum((report.faults for report in reports), Counter())
    print("faults:", ", ".join(f"{count:,} {kind}" for kind, count in sorted(faults.items())) or "none")
    print(
        f"work: {total('items'):,.0f} items in {total('seconds'):,.0f} virtual seconds; "
        f"{total('outputs'):,.0f} outputs, {total('outputs_amid_faults'):,.0f} of them amid the faults"
    )
    print(f"speed: {faults.total() / cpu_seconds:,.0f} faults for each second of CPU", file=sys.stderr)
    if not any(report.problems for report in reports):
        print(f"PASSED: {faults.total():,} faults in {len(reports):,} scenarios")
    print(hashlib.sha256(b"".join(report.digest for report in reports)).hexdigest())


if __name__ == "__main__":
    sys.exit(main())
