"""A shop's alerts and live views: unpaid orders, guessed passwords, orders by name, and the day's takings.

    echo '{"id": "o1", "customer": "c1", "cents": 900, "at": "2026-01-31T09:00:00Z"}' |
        streamproc produce topologies/fraud.py fraud-orders --key id
    echo '{"id": "c1", "name": "Ada"}' | streamproc produce topologies/fraud.py fraud-customers --key id
    echo '{"order": "o1", "cents": 900, "at": "2026-01-31T09:20:00Z"}' |
        streamproc produce topologies/fraud.py fraud-payments
    echo '{"user": "c1", "ok": true, "at": "2026-01-31T08:59:00Z"}' |
        streamproc produce topologies/fraud.py fraud-logins
    streamproc run topologies/fraud.py --until-done --flush
    streamproc tail topologies/fraud.py fraud-unpaid --until-done

The other outputs are fraud-break-ins, fraud-order-view and fraud-takings. Orders and customers are keyed by
their ids.

Parameters:
    name          the topology's name, and the start of its topics' (fraud)
    disorder      seconds by which an event may come out of order (60)
    idle_timeout  seconds after which a silent partition holds no alert back (none)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from streamproc import Context, Joined, State, Stream, Timer, Topology, Tumbling, Within

TIME_TO_PAY = timedelta(minutes=15)
SUSPICIOUS_FAILURES = 3
FAILURES_KEPT_FOR = timedelta(minutes=10)


@dataclass(slots=True)
class Order:
    id: str
    customer: str
    cents: int
    at: datetime


@dataclass(slots=True)
class Payment:
    order: str
    cents: int
    at: datetime


@dataclass(slots=True)
class Login:
    user: str
    ok: bool
    at: datetime


@dataclass(slots=True)
class Customer:
    name: str


@dataclass(slots=True)
class BreakIn:
    user: str
    failures: int
    at: datetime


@dataclass(slots=True)
class Event:
    """What orders, payments and logins have in common."""

    at: datetime


def happened_at(event: Event) -> datetime:
    return event.at


def if_unpaid(pair: Joined[Order, Payment | None]) -> Order | None:
    return None if pair.right else pair.left


def watch_logins(login: Login, ctx: Context) -> BreakIn | None:
    if not login.ok:
        ctx.state["failures"] = ctx.state.get("failures", 0) + 1
        ctx.timers["forget"] = login.at + FAILURES_KEPT_FOR
        return None
    failures = ctx.state.pop("failures", 0)
    return BreakIn(login.user, failures, login.at) if failures >= SUSPICIOUS_FAILURES else None


def forget_failures(_: Timer, ctx: Context) -> None:
    ctx.state.clear()


def with_name(pair: Joined[Order, Customer]) -> dict[str, Any]:
    return {"order": pair.left.id, "cents": pair.left.cents, "name": pair.right.name}


def add_payment(cents: int, payment: Payment) -> int:
    return cents + payment.cents


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "fraud"), chain=True, on_item_failure="dead_letter")

    def events(topic: str) -> Stream[Any]:
        return app.topic(
            f"{app.name}-{topic}",
            event_time=happened_at,
            max_out_of_orderness=float(params.get("disorder", 60)),
            idle_timeout=float(params["idle_timeout"]) if "idle_timeout" in params else None,
        )

    orders, payments, logins = events("orders"), events("payments"), events("logins")

    # The 15 minutes start at each order. A fixed window's end could fall between an order and its payment.
    orders.join(
        "payment",
        payments,
        window=Within(0, TIME_TO_PAY),
        how="left",
        key=lambda order: order["id"],
        right_key=lambda payment: payment["order"],
    ).transform("unpaid", if_unpaid).to_topic(f"{app.name}-unpaid")

    # In order of time, so that a success that overtook the last failure still counts.
    logins.transform(
        "break-ins",
        watch_logins,
        key=lambda login: login.user,
        order="event_time",
        state=State(on_timer=forget_failures),
    ).to_topic(f"{app.name}-break-ins")

    # Unlike a look-up, this writes a customer's orders again when the name changes.
    app.topic(f"{app.name}-orders").join_table(
        "customer", app.topic(f"{app.name}-customers"), foreign_key=lambda order: order["customer"]
    ).transform("order-view", with_name).to_topic(f"{app.name}-order-view")

    payments.aggregate(
        "takings",
        key=lambda _: "shop",
        window=Tumbling(timedelta(days=1)),
        emit="updates",
        initial=int,
        fold=add_payment,
    ).to_topic(f"{app.name}-takings")
    return app
