"""The pages that only show."""

from collections import Counter
from dataclasses import replace
from typing import Final

from aiohttp import web

from streamproc.console.inputs import Listing, Paging, Trace, parse
from streamproc.console.visit import Visit, on_thread
from streamproc.metadata import control
from streamproc.model.errors import DefinitionError
from streamproc.ops.breakers import are_shared
from streamproc.ops.corrections import shown_value
from streamproc.ops.letters import STATUS_FILTERS, Selection
from streamproc.ops.lineage import NOT_FOUND, find_paths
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


def requests(visit: Visit) -> web.Response:
    service, problem = visit.service, None
    monitor, asked = service.monitor, parse(Listing, visit.fields)
    service.letter_poller.wait_for(1, _FIRST_READING_SECONDS)
    try:
        selection = asked.selection(asked.status)
        if service.letter_poller.has_succeeded:
            monitor.check(selection)
    except DefinitionError as error:  # The form stays, to be mended.
        selection, problem = Selection(), str(error)
    by_status = dict.fromkeys(STATUS_FILTERS, 0)
    for (status, _, _), count in monitor.index.tallies(replace(selection, status="all")).items():
        for name in (name for name, statuses in STATUS_FILTERS.items() if status in statuses):
            by_status[name] += count
    return visit.page(
        "requests.html",
        http_status=400 if problem else 200,
        problem=problem,
        asked=asked,
        filters=asked.model_dump(exclude_defaults=True, exclude={"page"}),
        by_status=by_status,
        groups=monitor.index.groups(selection),
        letters=monitor.index.newest(selection, asked.limit, asked.skip),
        error_types=sorted({kind for _, _, kind in monitor.index.tallies(Selection(status="all"))}),
    )


def letter(visit: Visit) -> web.Response:
    return letter_page(visit, visit.request.match_info["id"])


def letter_page(visit: Visit, letter_id: str, problem: str | None = None) -> web.Response:
    service = visit.service
    if service.monitor.index.get(letter_id) is None:
        service.require_fresh(service.letter_poller)
    summary, content = service.monitor.letter(letter_id)
    return visit.page(
        "letter.html",
        http_status=400 if problem else 200,
        problem=problem,
        typed=visit.fields if problem else {},
        letter=summary,
        content=content,
        value=shown_value(service.target, content),
        history=service.monitor.history(summary),
        node=next((each for each in service.nodes if each.node.name == summary.node), None),
    )


def workers(visit: Visit) -> web.Response:
    service = visit.service
    service.status_poller.wait_for(1, _FIRST_READING_SECONDS)
    return visit.page("workers.html", workers=service.status.workers if service.status else {})


def activity(visit: Visit) -> web.Response:
    asked = parse(Paging, visit.fields)
    visit.service.letter_poller.wait_for(1, _FIRST_READING_SECONDS)
    found = visit.service.monitor.index.actions(asked.limit + 1, asked.skip)
    return visit.page(
        "activity.html", asked=asked, actions=found[: asked.limit], more=len(found) > asked.limit
    )


def lineage(visit: Visit) -> web.Response:
    asked, target = parse(Trace, visit.fields), visit.service.target
    paths = None
    if target.layout.lineage_topic and (asked.key or asked.id):
        paths = find_paths(target, key=None if asked.id else asked.key, id=asked.id)
    # Not live: each look reads the whole lineage topic.
    return visit.page("lineage.html", asked=asked, paths=paths, not_found=NOT_FOUND, live=False)


ROUTES: Final = [
    web.get("/", on_thread(overview)),
    web.get("/requests", on_thread(requests)),
    web.get("/requests/{id}", on_thread(letter)),
    web.get("/workers", on_thread(workers)),
    web.get("/activity", on_thread(activity)),
    web.get("/lineage", on_thread(lineage)),
]
