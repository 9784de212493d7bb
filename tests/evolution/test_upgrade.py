"""One job goes from release 112796d to this code, back, and forth again, always with work unsettled."""

import json
import re
import time
from collections import Counter
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from urllib.request import urlopen

from tests.evolution.till import Sale
from tests.support.waiting import wait_until
from tests.support.workers import TIMEOUT

FILE = Path(__file__).with_name("till.py")
BAD = 5  # The last digit of a row that cannot be parsed. A charge is declined at 3, and has to wait at 8.
PAGES = "/ /requests /workers /activity /lineage?key=a /api/status /api/workers /api/breakers /api/actions"


class Till:
    def __init__(self, site):
        self.site = site
        self.start = int(time.time()) // 100 * 100 - 86_400
        self.params = {"start": self.start}
        self.sales, self.refunds = [], []
        site.topics.produce(site.topics.create(site.topic("towns")), "ABCD", key=str.lower)
        site.topics.create(site.topic("refunds"), 2)
        # The first refund lies before `start=`, in a window that has sales.
        self.params["start"] += 25
        self._refund([Sale(0, "b", self.start + 5, 0)])

    def worker(self, disk, code):
        return self.site.start(FILE, f"--data-dir={disk}", params=self.params, env=code)

    def do(self, code, *command):
        return self.site.cli(*command, "--topology", self.site.name, env=code)

    def sell(self):
        """Ten more rows. The one that waited goes on, and the next one is left waiting."""
        first = len(self.sales)
        batch = [Sale(n, "abcd"[n % 4], self.start + 13 * n, 100 + n) for n in range(first, first + 10)]
        self.sales += batch
        self.refunds += batch[2::3]
        self._refund(batch[2::3])
        lines = [f"{s.n},{s.shop},{s.at},{'many' if s.n % 10 == BAD else s.cents}\n" for s in batch]
        draft = self.site.write("".join(["n,shop,at,cents\n", *lines]), "draft")
        draft.rename(self.site.folder / f"sales-{first:03}.csv")
        self.site.write("", f"free-{first - 2}")

    def wait(self, *workers):
        def caught_up():
            assert [each.returncode for each in workers] == [None] * len(workers)
            ranked = len(self.output("ranks")) == len(self.good)
            return ranked and any(self.site.folder.glob(f"tried-{len(self.sales) - 2}-*"))

        wait_until(caught_up, TIMEOUT, f"{len(self.sales)} sales")

    def operate(self, code):
        """Reads all that the other code's workers have written, and retries their dead letters."""
        nodes = {row["node"] for row in self.do(code, "status", "--json").rows}
        assert nodes >= {"rows", "parse", "charge", "charges", "total", "rank", "place", "match"}
        plan = self.site.cli("plan", FILE, "--json", params=self.params, env=code)
        assert {row["change"] for row in plan.rows} == {"unchanged"}
        self.do(code, "dlq", "retry", "--all")
        console = self.site.spawn("console", "--topology", self.site.name, "--http", "0", env=code)
        console.wait_for_log("is at http")
        url = re.search(r"http://[\d.:]+", console.stderr)[0]
        for page in PAGES.split():
            with urlopen(url + page, timeout=TIMEOUT) as answer:
                assert answer.status == 200
        console.kill()
        assert "Traceback" not in console.stderr

    @property
    def good(self):
        return [sale for sale in self.sales if sale.n % 10 != BAD]

    def output(self, suffix):
        return self.site.topics.values(self.site.topic(suffix))

    def _refund(self, sales):
        records = (
            {"value": json.dumps({"n": s.n, "at": s.at}), "key": s.shop, "timestamp": s.at * 1000}
            for s in sales
        )
        self.site.topics.produce_raw(self.site.topic("refunds"), records)


def window(sale):
    return sale.shop, sale.at - sale.at % 100


def test_a_job_is_upgraded_rolled_back_and_upgraded_again_with_exact_results(site, release, redis_url):
    site.env["STREAMPROC_REDIS_URL"] = redis_url
    till, this = Till(site), {}

    till.sell()
    old = till.worker("one", release)
    till.wait(old)
    till.operate(this)

    new = till.worker("two", this)
    new.wait_for_log("restored partition")
    till.sell()
    till.wait(old, new)
    till.sell()
    old.kill()
    till.wait(new)
    till.operate(release)

    assert new.stop() == 0
    old = till.worker("two", release)
    till.sell()
    till.wait(old)
    old.kill()

    till.sell()
    site.write("", f"free-{len(till.sales) - 2}")
    new = till.worker("two", this)
    site.topics.wait_for(f"{site.name}.charge.dlq", 5, TIMEOUT)
    till.do(release, "dlq", "retry", "--all")
    assert new.stop() == 0
    accounts = site.finish(FILE, "--flush", "--data-dir=two", params=till.params)

    assert [accounts["parse"][name] for name in ("read", "processed", "error_rows")] == [50, 45, 5]
    assert not any(row["late"] for row in accounts.values())
    check_outputs(till)
    for code in (this, release):
        letters = till.do(code, "dlq", "list", "--status", "all", "--json").rows
        assert [letter["status"] for letter in letters] == ["finished"] * 5


def check_outputs(till):
    good, folder = till.good, till.site.folder
    charges = list(map(json.loads, (folder / "charges.jsonl").read_text().splitlines()))
    assert sorted(row["n"] for row in charges) == [sale.n for sale in good]
    # Both versions gave an item that waited the same idempotency key.
    keys = {f"tried-{row['n']}-{row['id']}" for row in charges}
    assert {file.name for file in folder.glob("tried-*")} <= keys
    assert len(till.output("rejects")) == 5
    assert sorted(till.output("ranks")) == [
        [sale.n, sum(other.shop == sale.shop and other.n <= sale.n for other in good)] for sale in good
    ]
    places = [(row["left"]["n"], row["right"]) for row in till.output("places")]
    assert sorted(places) == [(sale.n, sale.shop.upper()) for sale in good]
    totals = [
        (r["key"], r["start"], r["value"]["sales"], Decimal(r["value"]["amount"]))
        for r in till.output("totals")
    ]
    windows = [(place, list(sales)) for place, sales in groupby(sorted(good, key=window), window)]
    assert sorted(totals) == [
        (*place, len(sales), Decimal(sum(sale.cents for sale in sales)) / 100) for place, sales in windows
    ]
    pairs = [(row["left"]["n"], row["right"] and row["right"]["n"]) for row in till.output("matches")]
    assert Counter(pairs) == Counter(
        (sale.n, refund)
        for sale in good
        for refund in [each.n for each in till.refunds if window(each) == window(sale)] or [None]
    )
    ranked = Counter(
        r["id"] for r in till.site.topics.values(f"{till.site.name}.lineage") if r["node"] == "rank"
    )
    assert list(ranked.values()) == [1] * len(good)
