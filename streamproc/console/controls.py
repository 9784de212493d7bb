"""The overview's buttons. Each goes back to its page with a notice, which is shown only while it is true."""

from collections.abc import Callable
from typing import Final

from aiohttp import web

from streamproc.console.inputs import Input, Steering, Text, parse
from streamproc.console.visit import Visit, on_thread
from streamproc.ops import steering
from streamproc.ops.target import control_entries


class Named(Input):
    name: Text


def steer(visit: Visit) -> web.Response:
    node = parse(Steering, visit.fields).node
    return _steered(visit, visit.service.steer(visit.request.match_info["verb"], node, visit.operator))


def lift(visit: Visit) -> web.Response:
    return _steered(
        visit, steering.lift(visit.service.target, visit.request.match_info["key"], visit.operator)
    )


def force_breaker(visit: Visit) -> web.Response:
    """The pages send the name as a field, since a browser would take "." or ".." out of a path."""
    service, place = visit.service, visit.request.match_info
    name = place.get("name") or parse(Named, visit.fields).name

    def is_true() -> bool:
        breakers = (each for each in service.breakers if each.name == name)
        return any(each.forced if place["verb"] == "open" else each.state == "closed" for each in breakers)

    return _done(visit, service.force_breaker(place["verb"], name, visit.operator), is_true)


def _steered(visit: Visit, said: str) -> web.Response:
    service = visit.service
    holds = steering.holds(control_entries(service.target.broker, service.target.layout.name))
    return _done(
        visit, said, lambda: bool(service.status and steering.holds(service.status.steering) == holds)
    )


def _done(visit: Visit, said: str, is_true: Callable[[], bool]) -> web.Response:
    visit.service.hurry()
    return visit.go_back(visit.service.keep_notice(said, is_true))


ROUTES: Final = [
    web.post("/{verb:pause|resume}", on_thread(steer)),
    web.post("/lift/{key:halt|pause}", on_thread(lift)),
    web.post("/breakers/{verb:open|close}", on_thread(force_breaker)),
    web.post("/breakers/{name:[^/]+}/{verb:open|close}", on_thread(force_breaker)),
]
