"""The checker, on a small run whose right outcome is written out here."""

import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest

from chaos.checker import Evidence, check
from chaos.schedule import BROKER_FAULTS, HAND, OTHER_FAULTS, schedule

ROOT = Path(__file__).parents[2]
FIRST, SECOND, STUCK, HOPELESS, INVALID, VOID = ORDERS = [
    {"id": number, "customer": "c", "region": "r", "cents": 10**number, "time": number, "fate": fate}
    for number, fate in enumerate(["plain", "flaky", "stuck", "hopeless", "invalid", "void"], 1)
]
PAYMENT, STRAY = PAYMENTS = [
    {"id": 1, "order": 1, "time": 5, "last": False},
    {"id": 2, "order": 2, "time": 1005, "last": False},
]


def counts(**given):
    return (
        dict.fromkeys(["processed", "filtered", "skipped", "error_rows", "dead_lettered", "late"], 0) | given
    )


RIGHT = Evidence(
    window_ms=1000,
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
    archive=[FIRST, SECOND, STUCK],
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
    },
    idempotency_keys={1: {"a"}, 2: {"b"}, 3: {"c"}},
)


def problems(**changes):
    return "\n".join(check(replace(RIGHT, **changes)))


def test_a_right_run_has_no_problem():
    assert check(RIGHT) == []


@pytest.mark.parametrize(
    "output", ["rejected", "enriched", "parts", "dead_letters", "revenue", "paid", "archive"]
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
    ],
)
def test_a_subtler_fault_is_named(changes, words):
    assert words in problems(**changes)


def test_nothing_that_runs_or_judges_the_soak_imports_the_engine():
    code = "import sys, chaos.__main__; sys.exit('streamproc' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": f"{ROOT}:{ROOT / 'scripts'}"}, check=True)


def test_a_seed_fixes_the_schedule_and_its_first_faults_are_of_every_kind():
    faults = list(islice(schedule(7), HAND + 1))
    assert faults == list(islice(schedule(7), HAND + 1)) != list(islice(schedule(8), HAND + 1))
    assert {fault.kind for fault in faults} == {*BROKER_FAULTS, *OTHER_FAULTS}
