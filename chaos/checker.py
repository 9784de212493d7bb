"""Works out from the input alone what every output has to hold. It uses the standard library only."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

Rows = Sequence[Mapping[str, Any]]

BRANCHES = ("windows", "holds")  # The parts of the topology that a run may leave out.
HOLDERS = ("post", "ledger", "latest", "lake")

_SERVED = ("plain", "flaky", "stuck")
_VALID = (*_SERVED, "hopeless")
_DEAD_LETTERED = ("stuck", "hopeless")
_OUTCOMES = ("processed", "filtered", "skipped", "error_rows", "dead_lettered", "late")


@dataclass(frozen=True)
class Evidence:
    """The committed values of each topic, in their partitions' order, and what else the run left."""

    branches: Sequence[str]
    window_ms: int
    quiet_ms: int
    orders: Rows
    payments: Rows
    rejected: Rows
    enriched: Rows
    parts: Rows
    dead_letters: Rows
    late: Rows
    revenue: Rows
    paid: Rows
    posted: Rows
    timeline: Rows
    archive: Rows  # The file sink's lines.
    ledger: Rows  # The appending sink's table, in the order of insertion.
    latest: Rows  # The upserting sink's table,
    changes: Rows  # and every version that its rows have had, in order.
    lake: Mapping[str, Sequence[Rows | None]]  # Each Parquet file, as often as it differed. `None` is broken.
    litter: Sequence[str]  # The other files in their folder, at the end.
    held: Mapping[str, Rows]  # The dead letters of the nodes that hold keys.
    accounting: Mapping[str, Mapping[str, Any]]  # The engine's own counts, by node.
    idempotency_keys: Mapping[int, set[str]]  # Those that the service saw, by order.

    def fated(self, *fates: str) -> Rows:
        return [order for order in self.orders if order["fate"] in fates]

    def snagged(self, node: str) -> Rows:
        return [order for order in self.orders if order["snag"].startswith(node)]

    def through(self, node: str) -> Rows:
        """The orders that get through a node that holds keys, as the operator leaves them."""
        return [
            corrected(order) if order["snag"] == f"{node} correct" else order
            for order in self.fated(*(_SERVED if node == "lake" else _VALID))
            if order["snag"] != f"{node} cancel"
        ]


def corrected(order: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**order, "snag": "", "weight": 1, "cents": order["cents"] + 1}


def check(run: Evidence) -> list[str]:
    """Everything that is wrong."""
    served = [_order(order) for order in run.fated(*_SERVED)]
    parts = [(order["id"], part) for order in run.fated("plain", "stuck") for part in (1, 2)]
    checks = {"windows": (_windows, _join), "holds": (_held, _upserts, _lake, _timeline)}
    return [
        *once("error hop", map(_order, run.fated("invalid")), map(_order, run.rejected)),
        *once("dead letters", map(_order, run.fated(*_DEAD_LETTERED)), map(_order, run.dead_letters)),
        *once("enriched", served, map(_order, run.enriched)),
        *once("file sink", served, map(_order, run.archive)),
        *once("parts", parts, ((row["id"], row["part"]) for row in run.parts)),
        *_in_order("enriched", run.enriched),
        *_in_order("parts", run.parts),
        *_in_order("file sink", run.archive),
        *(problem for branch in run.branches for each in checks[branch] for problem in each(run)),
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


def _in_order(where: str, rows: Rows, *, but: str | None = "stuck") -> Iterator[str]:
    """Orders are numbered as they were sent. Without hold, a manual retry has no place among them."""
    latest: defaultdict[str, int] = defaultdict(int)
    overtaken = []
    for row in rows:
        if row["fate"] != but:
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


def _join(run: Evidence) -> Iterator[str]:
    return once("join", _pairs(run), ((_id(pair["left"]), _id(pair["right"])) for pair in run.paid))


def _pairs(run: Evidence) -> Iterator[tuple[int | None, int | None]]:
    """An outer join. The payments marked `last` close the others' windows, and their own stays open."""
    payments = defaultdict(list)
    for payment in run.payments:
        if not payment["last"]:
            payments[payment["order"], payment["time"] // run.window_ms].append(payment["id"])
    for order in run.fated(*_VALID):
        for number in payments.pop((order["id"], order["time"] // run.window_ms), [None]):
            yield order["id"], number
    yield from ((None, number) for unmatched in payments.values() for number in unmatched)


def _held(run: Evidence) -> Iterator[str]:
    """A retried or corrected order keeps its place among its customer's."""
    for node in HOLDERS:
        yield from once(f"letters of {node}", map(_order, run.snagged(node)), map(_order, run.held[node]))
    for node, rows in ("post", run.posted), ("ledger", run.ledger):
        yield from once(node, map(_order, run.through(node)), map(_order, rows))
        yield from _in_order(node, rows, but=None)
    balances, expected = Counter[str](), []
    for order in run.through("post"):
        balances[order["customer"]] += order["cents"]
        expected.append((order["id"], balances[order["customer"]]))
    yield from once("balances", expected, ((row["id"], row["balance"]) for row in run.posted))


def _upserts(run: Evidence) -> Iterator[str]:
    """After a crash a row may go back, and through its changes again. It may never skip one."""
    wanted = _by_customer(run.through("latest"))
    yield from once("latest", (_order(orders[-1]) for orders in wanted.values()), map(_order, run.latest))
    yield from once("changes", map(_order, run.through("latest")), set(map(_order, run.changes)))
    places = {order["id"]: place for orders in wanted.values() for place, order in enumerate(orders)}
    early = [
        after["id"]
        for rows in _by_customer(run.changes).values()
        for before, after in pairwise([{"id": None}, *rows])
        if places.get(after["id"], -1) > places.get(before["id"], -1) + 1
    ]
    if early:
        yield f"changes: {len(early)} out of order within their key, such as {early[:3]}"


def _lake(run: Evidence) -> Iterator[str]:
    def folder(row: Mapping[str, Any]) -> str:
        start = row["time"] // run.window_ms * run.window_ms
        return f"{datetime.fromtimestamp(start / 1000, UTC):date=%Y-%m-%d/hour=%H}/"

    files = {name: versions[-1] or () for name, versions in run.lake.items()}
    found = (_order(row) for rows in files.values() for row in rows)
    yield from once("lake", map(_order, run.through("lake")), found)
    faults = {
        "partial": [name for name, versions in run.lake.items() if None in versions],
        "changed": [name for name, versions in run.lake.items() if len(versions) > 1],
        "not of one window": [
            name
            for name, rows in files.items()
            if len({row["time"] // run.window_ms for row in rows}) > 1
            or not all(name.startswith(folder(row)) for row in rows)
        ],
        "left behind": run.litter,
    }
    for fault, names in faults.items():
        if names:
            yield f"lake: {len(names)} files {fault}, such as {names[:3]}"


def _timeline(run: Evidence) -> Iterator[str]:
    """A customer's orders by time, and a timer after each that no other follows within `quiet_ms`."""
    expected: list[Mapping[str, Any]] = []
    for orders in _by_customer(sorted(run.fated(*_VALID), key=lambda order: order["time"])).values():
        for order, following in zip(orders, [*orders[1:], None], strict=True):
            expected.append({**order, "quiet": False})
            if following is None or following["time"] > order["time"] + run.quiet_ms:
                expected.append({**order, "quiet": True})

    def events(rows: Rows) -> Iterator[Hashable]:
        return ((row["id"], row["quiet"]) for row in rows)

    if problems := list(once("timeline", events(expected), events(run.timeline))):
        yield from problems
        return
    wanted, found = _by_customer(expected), _by_customer(run.timeline)
    if mixed := [key for key in wanted if [*events(wanted[key])] != [*events(found[key])]]:
        yield f"timeline: {len(mixed)} keys out of time order, such as {mixed[:3]}"


def _by_customer(rows: Rows) -> Mapping[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["customer"]].append(row)
    return groups


def _side_effects(run: Evidence) -> Iterator[str]:
    keys = [run.idempotency_keys.get(order["id"], set()) for order in run.fated(*_SERVED)]
    if any(len(each) != 1 for each in keys) or len(set().union(*keys)) != len(keys):
        yield "service: orders and idempotency keys are not one to one"


def _accounting(run: Evidence) -> Iterator[str]:
    def count(*fates: str) -> int:
        return len(run.fated(*fates))

    served, valid = count(*_SERVED), count(*_VALID)
    expected = {
        "validate": {"processed": valid, "filtered": count("void"), "error_rows": count("invalid")},
        "enrich": {"processed": served, "dead_lettered": count(*_DEAD_LETTERED)},
        "explain": {"processed": count("invalid")},
        "admit": {"processed": valid},
        "book": {"processed": served},
        "split": {"processed": served - count("flaky"), "skipped": count("flaky")},
        "archive": {"processed": served},
    }
    if "windows" in run.branches:
        expected["revenue"] = {"processed": served - len(run.late), "late": len(run.late)}
        expected["paid"] = {"processed": valid + len(run.payments)}
    if "holds" in run.branches:
        expected["watch"] = {"processed": valid}
        for node in HOLDERS:
            expected[node] = {"processed": len(run.through(node)), "dead_lettered": len(run.snagged(node))}
    for node, counts in expected.items():
        for outcome in _OUTCOMES:
            if (said := run.accounting[node][outcome]) != counts.get(outcome, 0):
                yield f"accounting: {node} counts {said} {outcome}, and not {counts.get(outcome, 0)}"


def _order(row: Mapping[str, Any]) -> tuple[int, str, int]:
    return row["id"], row["customer"], row["cents"]


def _id(row: Mapping[str, Any] | None) -> int | None:
    return None if row is None else int(row["id"])
