"""The checker, on a small run whose right outcome is written out here."""

import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chaos.checker import BRANCHES, Evidence, check
from chaos.lake import LakeWatcher
from chaos.schedule import BROKER_FAULTS, HAND, OTHER_FAULTS, schedule

ROOT = Path(__file__).parents[2]
FATES = ["plain", "flaky", "stuck", "hopeless", "invalid", "void"]
SNAGS = ["ledger retry", "post correct", "lake cancel", "latest cancel", "", ""]
FIRST, SECOND, STUCK, HOPELESS, INVALID, VOID = ORDERS = [
    {"id": n, "customer": "c", "region": "r", "cents": 10**n, "time": time, "fate": fate, "snag": snag}
    for n, time, fate, snag in zip(range(1, 7), [20, 10, 30, 41, 50, 60], FATES, SNAGS, strict=True)
]
CORRECTED = SECOND | {"cents": 101}
FILE = "date=1970-01-01/hour=00/part-0.parquet"
PAYMENT, STRAY = PAYMENTS = [
    {"id": 1, "order": 1, "time": 5, "last": False},
    {"id": 2, "order": 2, "time": 1005, "last": False},
]


def counts(**given):
    return (
        dict.fromkeys(["processed", "filtered", "skipped", "error_rows", "dead_lettered", "late"], 0) | given
    )


RIGHT = Evidence(
    branches=BRANCHES,
    window_ms=1000,
    quiet_ms=10,
    orders=ORDERS,
    payments=PAYMENTS,
    rejected=[INVALID],
    enriched=[STUCK, FIRST, SECOND],
    parts=[order | {"part": part} for order in (FIRST, STUCK) for part in (1, 2)],
    dead_letters=[STUCK, HOPELESS],
    late=[STUCK],
    revenue=[{"key": "r", "start": 0.0, "value": [2, 110]}],
    paid=[
        {"left": FIRST, "right": PAYMENT},
        {"left": None, "right": STRAY},
        *({"left": order, "right": None} for order in (SECOND, STUCK, HOPELESS)),
    ],
    posted=[
        order | {"balance": balance}
        for order, balance in [(FIRST, 10), (CORRECTED, 111), (STUCK, 1111), (HOPELESS, 11111)]
    ],
    timeline=[
        *(order | {"quiet": False} for order in (SECOND, FIRST)),
        *(order | {"quiet": quiet} for order in (STUCK, HOPELESS) for quiet in (False, True)),
    ],
    archive=[FIRST, SECOND, STUCK],
    ledger=[FIRST, SECOND, STUCK, HOPELESS],
    latest=[STUCK],
    changes=[FIRST, SECOND, STUCK, SECOND, STUCK],
    lake={FILE: [[FIRST, SECOND]]},
    litter=[],
    held={"ledger": [FIRST], "post": [SECOND], "lake": [STUCK], "latest": [HOPELESS]},
    accounting={
        "validate": counts(processed=4, filtered=1, error_rows=1),
        "enrich": counts(processed=3, dead_lettered=2),
        "explain": counts(processed=1),
        "admit": counts(processed=4),
        "book": counts(processed=3),
        "split": counts(processed=2, skipped=1),
        "archive": counts(processed=3),
        "revenue": counts(processed=2, late=1),
        "paid": counts(processed=6),
        "watch": counts(processed=4),
        "post": counts(processed=4, dead_lettered=1),
        "ledger": counts(processed=4, dead_lettered=1),
        "latest": counts(processed=3, dead_lettered=1),
        "lake": counts(processed=2, dead_lettered=1),
    },
    idempotency_keys={1: {"a"}, 2: {"b"}, 3: {"c"}},
)


def problems(**changes):
    return "\n".join(check(replace(RIGHT, **changes)))


def test_a_right_run_has_no_problem():
    assert check(RIGHT) == []


@pytest.mark.parametrize(
    "output",
    [
        *("rejected", "enriched", "parts", "dead_letters", "revenue", "paid", "archive"),
        *("posted", "timeline", "ledger", "latest"),
    ],
)
def test_one_record_lost_or_doubled_in_any_output_is_named(output):
    rows = getattr(RIGHT, output)
    assert "1 lost" in problems(**{output: rows[:-1]})
    assert "1 doubled" in problems(**{output: [*rows, rows[-1]]})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"enriched": [SECOND, FIRST, STUCK]}, "enriched: 1 out of order"),
        ({"archive": [SECOND, STUCK, FIRST]}, "file sink: 1 out of order"),
        ({"revenue": [{"key": "r", "start": 0.0, "value": [2, 111]}]}, "window totals: 1 unexpected"),
        ({"late": []}, "window totals: 1 lost"),
        ({"late": [STUCK, SECOND]}, "late: 1 unexpected"),
        ({"dead_letters": [STUCK, HOPELESS, FIRST]}, "dead letters: 1 unexpected"),
        ({"idempotency_keys": {1: {"a", "z"}, 2: {"b"}, 3: {"c"}}}, "idempotency keys"),
        ({"idempotency_keys": {1: {"a"}, 2: {"a"}, 3: {"c"}}}, "idempotency keys"),
        ({"accounting": {**RIGHT.accounting, "paid": counts(processed=7)}}, "paid counts 7 processed"),
        ({"ledger": [SECOND, FIRST, STUCK, HOPELESS]}, "ledger: 1 out of order"),
        ({"ledger": [FIRST, SECOND, HOPELESS, STUCK]}, "ledger: 1 out of order"),
        ({"posted": RIGHT.posted[::-1]}, "post: 3 out of order"),
        ({"posted": [row | {"cents": 10 ** row["id"]} for row in RIGHT.posted]}, "post: 1 unexpected"),
        ({"posted": [*RIGHT.posted[:3], HOPELESS | {"balance": 11211}]}, "balances: 1 unexpected"),
        ({"held": {**RIGHT.held, "ledger": [FIRST, FIRST]}}, "letters of ledger: 1 doubled"),
        ({"held": {**RIGHT.held, "post": []}}, "letters of post: 1 lost"),
        ({"held": {**RIGHT.held, "latest": [HOPELESS, FIRST]}}, "letters of latest: 1 unexpected"),
        ({"latest": [SECOND]}, "latest: 1 lost"),
        ({"changes": [FIRST, STUCK]}, "changes: 1 lost"),
        ({"changes": [FIRST, SECOND, STUCK, HOPELESS]}, "changes: 1 unexpected"),
        ({"changes": [SECOND, FIRST, SECOND, STUCK]}, "changes: 1 out of order"),
        ({"changes": [FIRST, SECOND, STUCK, FIRST, STUCK]}, "changes: 1 out of order"),
        ({"lake": {FILE: [[FIRST]]}}, "lake: 1 lost"),
        ({"lake": {**RIGHT.lake, f"{FILE}2": [[FIRST]]}}, "lake: 1 doubled"),
        ({"lake": {FILE: [[FIRST, SECOND, STUCK]]}}, "lake: 1 unexpected"),
        ({"lake": {FILE: [[FIRST, SECOND | {"time": 1000}]]}}, "1 files not of one window"),
        ({"lake": {FILE.replace("=00", "=01"): [[FIRST, SECOND]]}}, "1 files not of one window"),
        ({"timeline": [RIGHT.timeline[1], RIGHT.timeline[0], *RIGHT.timeline[2:]]}, "1 keys out of time"),
        ({"timeline": [*RIGHT.timeline, FIRST | {"quiet": True}]}, "timeline: 1 unexpected"),
        ({"accounting": {**RIGHT.accounting, "lake": counts(processed=2)}}, "lake counts 0 dead_lettered"),
    ],
)
def test_a_subtler_fault_is_named(changes, words):
    assert words in problems(**changes)


def parquet(*rows):
    pq.write_table(pa.Table.from_pylist(rows), stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


WHOLE = parquet(FIRST, SECOND)


@pytest.mark.parametrize(
    ("contents", "faults"),
    [
        ([WHOLE, WHOLE], []),
        ([WHOLE[:-20], WHOLE], ["partial", "changed"]),
        ([WHOLE, None, WHOLE], ["partial", "changed"]),
        ([parquet(FIRST), WHOLE], ["changed"]),
    ],
)
def test_a_parquet_file_that_was_ever_partial_gone_or_different_is_named(tmp_path, contents, faults):
    watcher, path = LakeWatcher(tmp_path), tmp_path / FILE
    path.parent.mkdir(parents=True)
    for content in contents:
        path.write_bytes(content) if content else path.unlink()
        watcher.look()
    found = problems(lake=watcher.versions(), litter=watcher.litter()).splitlines()
    assert found == [f"lake: 1 files {fault}, such as {[FILE]}" for fault in faults]


def test_a_draft_that_is_left_in_the_lake_is_named(tmp_path):
    (tmp_path / ".part-0.parquet.1f.tmp").touch()
    assert "1 files left behind" in problems(litter=LakeWatcher(tmp_path).litter())


def test_nothing_that_runs_or_judges_the_soak_imports_the_engine():
    code = "import sys, chaos.__main__; sys.exit('streamproc' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": f"{ROOT}:{ROOT / 'scripts'}"}, check=True)


def test_a_seed_fixes_the_schedule_and_its_first_faults_are_of_every_kind():
    faults = list(islice(schedule(7), HAND + 1))
    assert faults == list(islice(schedule(7), HAND + 1)) != list(islice(schedule(8), HAND + 1))
    assert {fault.kind for fault in faults} == {*BROKER_FAULTS, *OTHER_FAULTS}
