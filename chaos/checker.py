"""Works out from the input alone what every output has to hold. It uses the standard library only."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Rows = Sequence[Mapping[str, Any]]

_SERVED = ("plain", "flaky", "stuck")
_DEAD_LETTERED = ("stuck", "hopeless")
_OUTCOMES = ("processed", "filtered", "skipped", "error_rows", "dead_lettered", "late")


@dataclass(frozen=True)
class Evidence:
    """The committed values of each topic, in their partitions' order, and what else the run left."""

    window_ms: int
    orders: Rows
    payments: Rows
    rejected: Rows
    enriched: Rows
    parts: Rows
    dead_letters: Rows
    late: Rows
    revenue: Rows
    paid: Rows
    archive: Rows  # The file sink's lines.
    accounting: Mapping[str, Mapping[str, Any]]  # The engine's own counts, by node.
    idempotency_keys: Mapping[int, set[str]]  # Those that the service saw, by order.

    def fated(self, *fates: str) -> Rows:
        return [order for order in self.orders if order["fate"] in fates]


def check(run: Evidence) -> list[str]:
    """Everything that is wrong."""
    served = [_order(order) for order in run.fated(*_SERVED)]
    parts = [(order["id"], part) for order in run.fated("plain", "stuck") for part in (1, 2)]
    return [
        *once("error hop", map(_order, run.fated("invalid")), map(_order, run.rejected)),
        *once("dead letters", map(_order, run.fated(*_DEAD_LETTERED)), map(_order, run.dead_letters)),
        *once("enriched", served, map(_order, run.enriched)),
        *once("file sink", served, map(_order, run.archive)),
        *once("parts", parts, ((row["id"], row["part"]) for row in run.parts)),
        *_in_order("enriched", run.enriched),
        *_in_order("parts", run.parts),
        *_in_order("file sink", run.archive),
        *_windows(run),
        *once("join", _pairs(run), ((_id(pair["left"]), _id(pair["right"])) for pair in run.paid)),
        *_side_effects(run),
        *_accounting(run),
    ]


def once(where: str, expected: Iterable[Hashable], found: Iterable[Hashable]) -> Iterator[str]:
    wanted, got = Counter(expected), Counter(found)
    faults = {
        "lost": list(wanted - got),
        "doubled": [each for each in got - wanted if each in wanted],
        "unexpected": [each for each in got if each not in wanted],
    }
    yield from (
        f"{where}: {len(items)} {fault}, such as {items[:3]}" for fault, items in faults.items() if items
    )


def _in_order(where: str, rows: Rows) -> Iterator[str]:
    """Orders are numbered as they were sent. A manual retry has no place among them."""
    latest: defaultdict[str, int] = defaultdict(int)
    overtaken = []
    for row in rows:
        if row["fate"] != "stuck":
            if row["id"] < latest[row["customer"]]:
                overtaken.append(row["id"])
            latest[row["customer"]] = max(row["id"], latest[row["customer"]])
    if overtaken:
        yield f"{where}: {len(overtaken)} out of order within their key, such as {overtaken[:3]}"


def _windows(run: Evidence) -> Iterator[str]:
    """Only a manual retry may be late, and then it is in no total."""
    late = {row["id"] for row in run.late}
    yield from once("late", (_order(o) for o in run.fated("stuck") if o["id"] in late), map(_order, run.late))
    totals: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for order in run.fated(*_SERVED):
        if order["id"] not in late:
            totals[order["region"], order["time"] // run.window_ms].append(order["cents"])
    expected = ((*window, len(cents), sum(cents)) for window, cents in totals.items())
    found = ((row["key"], round(row["start"] * 1000) // run.window_ms, *row["value"]) for row in run.revenue)
    yield from once("window totals", expected, found)


def _pairs(run: Evidence) -> Iterator[tuple[int | None, int | None]]:
    """An outer join. The payments marked `last` close the others' windows, and their own stays open."""
    payments = defaultdict(list)
    for payment in run.payments:
        if not payment["last"]:
            payments[payment["order"], payment["time"] // run.window_ms].append(payment["id"])
    for order in run.fated(*_SERVED, "hopeless"):
        for number in payments.pop((order["id"], order["time"] // run.window_ms), [None]):
            yield order["id"], number
    yield from ((None, number) for unmatched in payments.values() for number in unmatched)


def _side_effects(run: Evidence) -> Iterator[str]:
    keys = [run.idempotency_keys.get(order["id"], set()) for order in run.fated(*_SERVED)]
    if any(len(each) != 1 for each in keys) or len(set().union(*keys)) != len(keys):
        yield "service: orders and idempotency keys are not one to one"


def _accounting(run: Evidence) -> Iterator[str]:
    def count(*fates: str) -> int:
        return len(run.fated(*fates))

    served, valid = count(*_SERVED), count(*_SERVED, "hopeless")
    expected = {
        "validate": {"processed": valid, "filtered": count("void"), "error_rows": count("invalid")},
        "enrich": {"processed": served, "dead_lettered": count(*_DEAD_LETTERED)},
        "explain": {"processed": count("invalid")},
        "admit": {"processed": valid},
        "book": {"processed": served},
        "split": {"processed": served - count("flaky"), "skipped": count("flaky")},
        "archive": {"processed": served},
        "revenue": {"processed": served - len(run.late), "late": len(run.late)},
        "paid": {"processed": valid + len(run.payments)},
    }
    for node, counts in expected.items():
        for outcome in _OUTCOMES:
            if (said := run.accounting[node][outcome]) != counts.get(outcome, 0):
                yield f"accounting: {node} counts {said} {outcome}, and not {counts.get(outcome, 0)}"


def _order(row: Mapping[str, Any]) -> tuple[int, str, int]:
    return row["id"], row["customer"], row["cents"]


def _id(row: Mapping[str, Any] | None) -> int | None:
    return None if row is None else int(row["id"])
