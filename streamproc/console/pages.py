"""The overview, and the page of workers."""

from typing import Final

from aiohttp import web

from streamproc.console.attention import concerns
from streamproc.console.charts import history_of
from streamproc.console.visit import Visit, on_thread
from streamproc.metadata import control
from streamproc.ops.breakers import are_shared
from streamproc.ops.requests import count_requests
from streamproc.ops.totals import count_topology
from streamproc.topology.diagram import diagram_of
from streamproc.topology.picture import draw

_SPARK_POINTS: Final = 36


def overview(visit: Visit) -> web.Response:
    service = visit.service
    service.status_poller.wait_for_first()
    # Each is taken once, so that the page agrees with itself while new readings come in.
    status, layout, breakers = service.status, service.target.layout, service.breakers
    nodes = {each.node.name: each for each in status.nodes} if status else {}
    by_node = {name: count_requests(each, service.monitor) for name, each in nodes.items()}
    letters = {name: counts["waiting_manual_retry"] for name, counts in by_node.items()}
    steering = status.steering if status else {}
    pauses = {name: steering.get(control.pause_key(each.node.stored_name)) for name, each in nodes.items()}
    charted = name if (name := visit.fields.get("node")) in nodes else None
    return visit.page(
        "overview.html",
        status=status,
        stale=service.status_poller.is_stale,
        concerns=concerns(status, breakers, letters) if status else [],
        picture=draw(diagram_of(layout)),
        nodes=nodes,
        requests=by_node,
        totals=count_topology(layout, by_node),
        paused={name: pause for name, pause in pauses.items() if pause},
        charted=charted,
        history=history_of(service.rates, layout, charted),
        sparks=service.rates.history(list(nodes), most=_SPARK_POINTS),
        breakers={each.name: each for each in breakers},
        breakers_shared=are_shared(service.target.connection),
    )


def workers(visit: Visit) -> web.Response:
    service = visit.service
    service.status_poller.wait_for_first()
    return visit.page("workers.html", status=service.status, stale=service.status_poller.is_stale)


ROUTES: Final = [
    web.get("/", on_thread(overview)),
    web.get("/workers", on_thread(workers)),
]
