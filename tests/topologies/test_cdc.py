import subprocess
import sys
from datetime import datetime
from decimal import Decimal

from tests.support.postgres import database  # noqa: F401
from tests.support.workers import ROOT

CDC = ROOT / "topologies" / "cdc.py"


def printed(what):
    return subprocess.run([sys.executable, CDC, what], capture_output=True, text=True, check=True).stdout


def test_the_view_follows_both_tables_and_takes_a_refused_order_once_it_may(embedded_site, database):  # noqa: F811
    site, params = embedded_site, {"dsn": database.dsn}
    database(printed("table"))
    for table in "customers", "orders":
        site.cli("produce", CDC, f"{site.name}.{table}", "--key", "id", params={}, stdin=printed(table))
    assert site.finish(CDC, params=params)["store"]["dead_lettered"] >= 1
    assert database.column("SELECT id FROM order_view ORDER BY id") == [n for n in range(1, 100) if n != 13]
    assert database("SELECT * FROM order_view WHERE id = 10") == [
        (10, Decimal("10.10"), datetime(2023, 11, 14, 22, 13, 20, 10), "Ann", "ann@example.org")
    ]
    database("ALTER TABLE order_view DROP CONSTRAINT order_view_total_check")
    site.cli("dlq", "retry", CDC, "--node", "store", "--all", params=params)
    site.finish(CDC, params=params)
    assert database("SELECT total, customer FROM order_view WHERE id = 13") == [
        (Decimal("-0.01"), "Customer 4")
    ]
