"""State from a release that recorded no classes, under code whose classes have changed."""

from dataclasses import make_dataclass
from decimal import Decimal

import pytest

from streamproc import DefinitionError, State
from streamproc.topology.streams import Stream
from tests.formats import job
from tests.formats.test_going_on import GOOD, finish_shop, topic


@pytest.fixture
def change_total(monkeypatch):
    """Gives the node "total" a class whose `sales` is called `count`, and further options."""

    def change(name, **more):
        kind = make_dataclass(name, [("count", int, 0), ("amount", Decimal, Decimal(0))])
        aggregate = Stream.aggregate

        def fold(total, row: job.Sale):
            return kind(total.count + 1, total.amount + Decimal(row.cents) / 100)

        def changed(stream, node, **options):
            own = {"initial": kind, "fold": fold, **more} if node == "total" else {}
            return aggregate(stream, node, **options | own)

        monkeypatch.setattr(Stream, "aggregate", changed)
        return kind

    return change


def test_its_windows_and_keyed_state_are_migrated(stored, change_total, monkeypatch):
    def padded(old, _):
        return {"seen": [*old["seen"], *[0] * 1000]}

    kind = change_total("Sum", version=2, migrate=lambda old, _: kind(old["sales"], old["amount"]))
    monkeypatch.setattr(job, "State", lambda **options: State(**options, version=2, migrate=padded))
    finish_shop(stored)
    totals = [row["value"] for row in topic(stored, "totals")]
    assert sum(each.get("count") or each["sales"] for each in totals) == len(GOOD)
    ranks = dict(topic(stored, "ranks"))
    assert {n: rank % 1000 for n, rank in ranks.items()} == {
        sale.n: sum(other.shop == sale.shop and other.n <= sale.n for other in GOOD) for sale in GOOD
    }
    assert ranks[job.LAST] // 1000 == 1


def test_a_field_with_no_place_is_warned_of_once(stored, change_total, caplog):
    change_total("Total")
    finish_shop(stored)
    assert caplog.text.count('node "total": stored state has the field Total.sales') == 1


def test_it_counts_as_version_1(stored, change_total):
    change_total("Total", version=2)
    with pytest.raises(DefinitionError, match='node "total" has state of version 1'):
        finish_shop(stored)
