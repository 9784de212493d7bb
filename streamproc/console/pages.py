"""The pages that only show."""

from collections import Counter
from typing import Final

from aiohttp import web

from streamproc.console.visit import Visit, on_thread
from streamproc.metadata import control
from streamproc.ops.breakers import are_shared
from streamproc.topology.diagram import diagram_of
from streamproc.topology.picture import draw

_FIRST_READING_SECONDS: Final = 2


def overview(visit: Visit) -> web.Response:
    service = visit.service
    service.status_poller.wait_for(1, _FIRST_READING_SECONDS)
    steering = service.status.steering if service.status else {}
    # Counted once, so that the page agrees with itself while new letters come in.
    by_node = {node.name: service.requests(node.name) for node in service.target.layout.nodes}
    return visit.page(
        "overview.html",
        picture=draw(diagram_of(service.target.layout)),
        nodes={each.node.name: each for each in service.nodes},
        requests=by_node,
        totals=sum(by_node.values(), Counter()),
        paused={
            each.node.name for each in service.nodes if control.pause_key(each.node.stored_name) in steering
        },
        breakers={each.name: each for each in service.breakers},
        breakers_shared=are_shared(service.target.connection),
    )


def workers(visit: Visit) -> web.Response:
    service = visit.service
    service.status_poller.wait_for(1, _FIRST_READING_SECONDS)
    return visit.page("workers.html", workers=service.status.workers if service.status else {})


ROUTES: Final = [
    web.get("/", on_thread(overview)),
    web.get("/workers", on_thread(workers)),
]
