"""This version opens what each version has stored, and goes on from it."""

import csv
import json
import logging
import re
import shutil
from collections import Counter
from contextlib import closing
from decimal import Decimal
from itertools import groupby
from pathlib import Path

import pytest

from streamproc import Incomplete, RunContext
from streamproc.broker.settings import Connection, open_broker
from streamproc.fleet import open_fleet
from streamproc.ops.target import Target
from streamproc.progress import checkpoint
from streamproc.repartition.move import Move
from streamproc.topology.plan import make_plan
from tests.formats import job, samples
from tests.ops.shop import finish, invoke

GOOD = [job.sale(n) for n in range(1, job.LAST + 1) if n not in job.BAD_NUMBER | job.EXTRA_CELL]


def operate(site, *arguments, topology="shop"):
    return invoke(site, *arguments, "--topology", topology)


def topic(site, name, topology="shop"):
    return [
        row["value"] for row in operate(site, "tail", name, "--until-done", "--json", topology=topology).rows
    ]


def letters(site):
    rows = operate(site, "dlq", "show", "--all", "--status", "all", "--json").rows
    return {row["value"]["n"]: row for row in rows}


def finish_shop(site):
    job.write_sales(".", job.LAST)
    operate(site, "resume")
    finish(site, job.shop(mended=True), flush=True, instance_id="worker")


def window(sale):
    return sale.shop, sale.at - sale.at % 100


def expected_visits():
    visits = []
    for sale in sorted(GOOD, key=lambda sale: (sale.shop, sale.at)):
        if visits and visits[-1][0] == sale.shop and sale.at < visits[-1][2]:
            visits[-1][2:] = sale.at + 60, visits[-1][3] + 1
        else:
            visits.append([sale.shop, sale.at, sale.at + 60, 1])
    return visits


@pytest.mark.parametrize("local_state", ["kept", "lost"])
def test_a_worker_finishes_open_windows_and_half_read_sources_with_the_right_totals(
    stored, local_state, caplog
):
    if local_state == "lost":
        shutil.rmtree(".streamproc/state")
    caplog.set_level(logging.INFO, "streamproc")
    finish_shop(stored)
    restored = re.findall(r"restored partition \d from (its local copy|\d+ changelog)", caplog.text)
    assert [how == "its local copy" for how in restored] == [local_state == "kept"] * 8
    check_totals(stored)


def test_repartitioned_nodes_finish_with_the_right_totals(stored):
    connection = Connection.resolve(None, None, Path(".streamproc"))
    plan = make_plan(job.shop(mended=True)._graph, RunContext())
    with closing(open_broker(connection)) as broker:
        for name, partitions in {"total": 3, "visit": 1, "rank": 5, "match": 3}.items():
            assert Move(Target(connection, broker, plan.layout, plan), name, partitions).run("tester").entries
    finish_shop(stored)
    check_totals(stored)


def check_totals(stored):
    totals = [
        (r["key"], r["start"], r["value"]["sales"], r["value"]["amount"]) for r in topic(stored, "totals")
    ]
    windows = [(place, list(sales)) for place, sales in groupby(sorted(GOOD, key=window), window)]
    assert sorted((*total[:3], Decimal(total[3])) for total in totals) == [
        (*place, len(sales), Decimal(sum(sale.cents for sale in sales)) / 100) for place, sales in windows
    ]
    assert sorted(list(row.values()) for row in topic(stored, "visits")) == expected_visits()
    assert sorted(topic(stored, "ranks")) == [
        [sale.n, sum(other.shop == sale.shop and other.n <= sale.n for other in GOOD)] for sale in GOOD
    ]
    pairs = [(row["left"]["n"], row["right"] and row["right"]["n"]) for row in topic(stored, "matches")]
    assert Counter(pairs) == Counter(
        (sale.n, refund)
        for sale in GOOD
        for refund in [n for n in job.REFUNDED if window(job.sale(n)) == window(sale)] or [None]
    )
    accounts = {row["node"]: row for row in operate(stored, "status", "--json").rows}
    assert [accounts["parse"][name] for name in ("read", "processed", "error_rows")] == [60, 57, 3]
    assert not any(row["late"] or row["lag"] for row in accounts.values())


def test_unsettled_items_a_manual_retry_and_file_sinks_go_on_exactly_once(stored):
    finish_shop(stored)
    charges = list(map(json.loads, Path("charges.jsonl").read_text().splitlines()))
    assert sorted(row["n"] for row in charges) == [sale.n for sale in GOOD if sale.n not in (5, 7)]
    assert {row["n"] for row in charges if row["attempt"] == 2} == job.STUCK
    (retried,) = (row for row in charges if row["manual"])
    assert retried["id"] == f"shop.charge:shop.charge.in:1:0:{job.sale(3).at}000"
    with Path("rejects.csv").open(newline="") as file:
        rejects = list(csv.DictReader(file))
    assert len(rejects) == 3
    assert sum("it has 5 cells" in row["error_description"] for row in rejects) == 1


def test_dead_letters_keep_their_history_and_can_be_retried(stored):
    before = letters(stored)
    assert {n: row["status"] for n, row in before.items()} == {3: "queued", 5: "cancelled", 7: "waiting"}
    assert (before[7]["error_type"], before[7]["error_message"]) == ("ValueError", "declined")
    assert before[5]["history"][0]["action"]["by"] == "operator@host"
    operate(stored, "dlq", "retry", "--all")
    finish_shop(stored)
    after = {n: row["status"] for n, row in letters(stored).items()}
    assert after == {3: "finished", 5: "cancelled", 7: "finished"}


def test_the_layout_is_still_that_of_the_code_and_its_pauses_hold(stored):
    file = stored.write("from tests.formats.job import shop\napp = shop(mended=True)")
    assert {row["change"] for row in invoke(stored, "plan", file, "--json").rows} == {"unchanged"}
    rows = operate(stored, "status", "--json").rows
    assert {row["node"] for row in rows if row["blocked"] == "paused by operator@host"} == {
        "parse",
        "charge",
        "total",
    }


def test_lineage_that_was_begun_is_carried_on(stored):
    begun = {record["id"] for record in topic(stored, "shop.lineage") if record["node"] == "rows"}
    finish_shop(stored)
    records = topic(stored, "shop.lineage")
    ranked = {record["id"] for record in records if record["node"] == "rank" and record["terminal"]}
    rejected = {record["id"] for record in records if record["outcome"] == "error_hop"}
    assert begun and begun <= ranked | rejected
    contributors = {id_ for r in records if r["node"] == "total" for id_ in r.get("contributors", ())}
    assert begun - rejected <= contributors
    assert "rank" in operate(stored, "trace", "--id", min(begun - rejected)).stdout


def test_a_halt_holds_until_it_is_resumed(stored):
    with pytest.raises(Incomplete, match="max_errors=1 broke at row 3"):
        finish(stored, job.strict())
    operate(stored, "resume", topology="strict")
    finish(stored, job.strict())
    assert topic(stored, "inverses", "strict") == [1, 0.5, 0.25]


def test_the_fleet_file_keeps_its_breakers_and_error_counts(stored):
    with closing(open_fleet(None, Path(".streamproc"))) as fleet:
        breakers = {name: (view.state, view.forced) for name, view in fleet.store.breakers().items()}
        assert breakers == {"held": ("open", True), "payments": ("closed", False)}
        assert fleet.error_counts("strict.invert").known["numbers[0]"]["buckets"] == [[0, 3, 2]]


def test_redis_keeps_its_breakers_rate_limits_and_error_counts(stored_redis, private_redis):
    with closing(open_fleet(private_redis.url, None)) as fleet:
        breakers = {name: (view.state, view.forced) for name, view in fleet.store.breakers().items()}
        assert breakers == {"held": ("open", True), "tripped": ("open", False)}
        grant = fleet.store.lease_tokens(samples.SPENT, wanted=1, batch=1, oldest=0)
        assert grant.first_in > samples.CENTURIES / 2
        assert fleet.error_counts("shop.parse").known == {"shop.parse.in[0]": samples.ERROR_COUNT}


def test_a_checkpoint_comes_back_with_every_field(fixtures):
    metadata = (fixtures / "checkpoint.txt").read_text()
    assert checkpoint.decode(samples.CHECKPOINT.offset, metadata) == samples.CHECKPOINT


def test_state_values_come_back_with_their_types(fixtures):
    encoded = json.loads((fixtures / "state-values.json").read_text())
    decoded = {name: samples.CODEC.decode(text.encode()) for name, text in encoded.items()}
    assert repr(decoded) == repr(samples.VALUES)


def test_the_fixtures_name_no_folder_of_the_machine_that_wrote_them(fixtures):
    for file in fixtures.iterdir():
        content = file.read_bytes().replace(job.SALES.encode(), b"")
        assert not re.search(rb"/(home|root|tmp|usr|var|work|Users)/|site-packages", content), file
