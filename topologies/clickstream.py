"""Page views, gathered into each visitor's sessions, and the number of sessions that end each hour.

    echo '{"visitor": "v1", "page": "/", "at": "2026-01-31T09:00:00Z"}' |
        streamproc produce topologies/clickstream.py clickstream-clicks
    streamproc run topologies/clickstream.py --until-done --flush
    streamproc tail topologies/clickstream.py clickstream-sessions --until-done

Parameters:
    name          the topology's name, and the start of its topics' (clickstream)
    gap           seconds without a click that end a session (1800)
    disorder      seconds by which a click may come out of order (60)
    idle_timeout  seconds after which a silent partition holds no session open (none)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from streamproc import Session, Topology, Tumbling

CHECKOUT = "/checkout"


@dataclass(slots=True)
class Click:
    visitor: str
    page: str
    at: datetime


@dataclass(slots=True)
class Visit:
    clicks: int = 0
    landing: tuple[datetime, str] | None = None  # The earliest click, which need not come first.
    bought: bool = False


def clicked_at(click: Click) -> datetime:
    return click.at


def add_click(visit: Visit, click: Click) -> Visit:
    return join_visits(visit, Visit(1, (click.at, click.page), click.page == CHECKOUT))


def join_visits(one: Visit, other: Visit) -> Visit:
    landings = [visit.landing for visit in (one, other) if visit.landing]
    return Visit(one.clicks + other.clicks, min(landings, default=None), one.bought or other.bought)


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "clickstream"), chain=True, on_item_failure="dead_letter")
    clicks = app.topic(
        f"{app.name}-clicks",
        event_time=clicked_at,
        max_out_of_orderness=float(params.get("disorder", 60)),
        idle_timeout=float(params["idle_timeout"]) if "idle_timeout" in params else None,
    )
    sessions = clicks.aggregate(
        "sessions",
        key=lambda click: click.visitor,
        window=Session(float(params.get("gap", 1800))),
        initial=Visit,
        fold=add_click,
        merge=join_visits,
    )
    sessions.to_topic(f"{app.name}-sessions")
    sessions.late().to_topic(f"{app.name}-late")
    sessions.aggregate(
        "hourly",
        key=lambda session: "bought" if session.value["bought"] else "browsed",
        window=Tumbling(3600),
        initial=int,
        fold=lambda count, _: count + 1,
    ).to_topic(f"{app.name}-hourly")
    return app
