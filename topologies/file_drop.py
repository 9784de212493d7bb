"""Watches a folder for CSV files of payments, validates each row, and delivers it to a ledger.

    mkdir -p drop
    printf 'Payment ID;Account;Day;Amount\\n1;ACME;31.01.2026;12,50\\n2;ACME;soon;-3\\n' > drop/january.csv
    streamproc run topologies/file_drop.py

Parameters:
    name        the topology's name (file_drop)
    folder      where files are dropped (drop)
    out         the folder for ledger.sqlite and rejected.csv (out/<name>)
    every       seconds between looks at the folder (5)
    stable_for  seconds for which a file has to stay the same before it is read (2)
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from streamproc import Context, ErrorLimits, Files, Record, Topology, batch


class Payment(BaseModel):
    payment_id: int
    account: str = Field(min_length=1)
    day: date
    amount: Decimal = Field(gt=0, decimal_places=2)


def validate(payment: Payment) -> Payment:
    return payment


def locate(row: Record[dict[str, Any]]) -> dict[str, Any]:
    """Put the file and the line, which travel as headers, where the reader of the CSV file sees them."""
    assert isinstance(row.headers, list)
    return {name: value.decode() for name, value in row.headers if name in ("file", "line")} | row.value


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "file_drop"), chain=True)
    out = Path(params.get("out", f"out/{app.name}"))

    @contextmanager
    def open_ledger() -> Iterator[sqlite3.Connection]:
        out.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(out / "ledger.sqlite", check_same_thread=False)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS payments (item PRIMARY KEY, id, account, day, cents)"
            )
            yield database

    ledger = app.resource(open_ledger)

    def book(payments: list[Payment], ctx: Context) -> None:
        # A step may run again after a crash. The key makes the second time change nothing.
        rows = [
            (item.idempotency_key, each.payment_id, each.account, str(each.day), int(each.amount * 100))
            for each, item in zip(payments, ctx.members, strict=True)
        ]
        with ctx[ledger] as database:
            database.executemany("INSERT OR IGNORE INTO payments VALUES (?, ?, ?, ?, ?)", rows)

    files = Files(
        Path(params.get("folder", "drop")) / "*.[cC][sS][vV]",
        every=float(params.get("every", 5)),
        stable_for=float(params.get("stable_for", 2)),
    )
    valid = app.source("watch", files).transform(
        "validate", validate, error_limits=ErrorLimits(max_percent=50, min_rows=100, window=3600)
    )
    valid.errors().transform("locate", locate).to_csv("rejected", out / "rejected.csv")
    valid.deliver("book", batch(book, max_size=500, max_wait=0.2), on_item_failure="dead_letter")
    return app
