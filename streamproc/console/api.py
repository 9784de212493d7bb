"""The JSON API. Each answer rests on a reading that began after its request."""

from dataclasses import asdict
from typing import Final

from aiohttp import web

from streamproc.console.inputs import Cancel, Input, Listing, Paging, Retry, Steering, Trace, parse
from streamproc.console.jobs import Job
from streamproc.console.middleware import Refused
from streamproc.console.visit import Visit, json_response, on_thread
from streamproc.metadata import control
from streamproc.ops.letters import Letter, Selection
from streamproc.ops.monitor import action_json
from streamproc.ops.requests import count_requests

_JOB_WAIT_SECONDS: Final = 10


def status(visit: Visit) -> web.Response:
    service = visit.service
    parse(Input, visit.fields)
    service.require_fresh(service.status_poller, service.letter_poller)
    assert service.status
    nodes = [
        each.to_json()
        | {"rate": service.rates.of(each.node.name), "requests": count_requests(each, service.monitor)}
        for each in service.nodes
    ]
    halt = service.status.steering.get(control.HALT)
    return json_response({"topology": service.target.layout.name, "halt": halt, "nodes": nodes})


def graph(visit: Visit) -> web.Response:
    return json_response(visit.service.target.layout.to_json())


def workers(visit: Visit) -> web.Response:
    service = visit.service
    service.require_fresh(service.status_poller)
    assert service.status
    return json_response({"workers": [{"id": name, **each} for name, each in service.status.workers.items()]})


def breakers(visit: Visit) -> web.Response:
    visit.service.require_fresh(visit.service.breaker_poller)
    return json_response({"breakers": [asdict(each) for each in visit.service.breakers]})


def letters(visit: Visit) -> web.Response:
    asked, selection = _listing(visit)
    index = visit.service.monitor.index
    found = [each.to_json() for each in index.newest(selection, asked.limit, asked.skip)]
    return json_response({"total": index.count(selection), "page": asked.page, "letters": found})


def groups(visit: Visit) -> web.Response:
    _, selection = _listing(visit)
    return json_response(
        {"groups": [each.to_json() for each in visit.service.monitor.index.groups(selection)]}
    )


def letter(visit: Visit) -> web.Response:
    found = _letter(visit)
    history = [each.to_json() for each in visit.service.monitor.history(found.summary)]
    return json_response(found.to_json() | {"history": history})


def value(visit: Visit) -> web.Response:
    found = _letter(visit)
    headers = {"Content-Disposition": f'attachment; filename="{found.summary.id}.bin"'}
    return web.Response(body=found.content.value, content_type="application/octet-stream", headers=headers)


def actions(visit: Visit) -> web.Response:
    asked, service = parse(Paging, visit.fields), visit.service
    service.require_fresh(service.letter_poller)
    found = service.monitor.index.actions(asked.limit, asked.skip)
    return json_response({"page": asked.page, "actions": [action_json(each) for each in found]})


def lineage(visit: Visit) -> web.Response:
    asked = parse(Trace, visit.fields)
    if (asked.key is None) == (asked.id is None):
        raise Refused(400, "give either key or id")
    paths, more, notes = visit.service.trace(asked.key, asked.id, asked.limit)
    found = [{"id": path.id, "key": path.key, "hops": [hop.to_json() for hop in path.hops]} for path in paths]
    return json_response({"paths": found, "more": more, "notes": notes})


def resolve(visit: Visit) -> web.Response:
    is_retry = visit.request.match_info["verb"] == "retry"
    asked = parse(Retry if is_retry else Cancel, visit.fields)
    resolution = visit.service.prepare("retry" if is_retry else "cancel", asked, visit.operator)
    if asked.dry_run:
        return json_response(resolution.to_json(dry_run=True))
    started = visit.service.jobs.start(resolution)
    if not resolution.order.rate:
        started.ended.wait(_JOB_WAIT_SECONDS)
    facts = started.to_json()
    return json_response(facts, 202 if facts["running"] else 503 if facts["error"] else 200)


def job(visit: Visit) -> web.Response:
    return json_response(find_job(visit).to_json())


def stop_job(visit: Visit) -> web.Response:
    found = find_job(visit)
    found.resolution.stop(visit.operator)
    found.ended.wait(_JOB_WAIT_SECONDS)
    return json_response(found.to_json())


def steer(visit: Visit) -> web.Response:
    node = parse(Steering, visit.fields).node
    return json_response(
        {"message": visit.service.steer(visit.request.match_info["verb"], node, visit.operator)}
    )


def force_breaker(visit: Visit) -> web.Response:
    parse(Input, visit.fields)
    place = visit.request.match_info
    return json_response(
        {"message": visit.service.force_breaker(place["verb"], place["name"], visit.operator)}
    )


def find_job(visit: Visit) -> Job:
    if found := visit.service.jobs.get(visit.request.match_info["id"]):
        return found
    raise Refused(404, "this console knows no such job")


def _listing(visit: Visit) -> tuple[Listing, Selection]:
    asked, service = parse(Listing, visit.fields), visit.service
    selection = asked.selection(asked.status)
    service.require_fresh(service.letter_poller)
    service.monitor.check(selection)
    return asked, selection


def _letter(visit: Visit) -> Letter:
    visit.service.require_fresh(visit.service.letter_poller)
    return visit.service.monitor.letter(visit.request.match_info["id"])


ROUTES: Final = [
    web.get("/api/status", on_thread(status)),
    web.get("/api/graph", on_thread(graph)),
    web.get("/api/workers", on_thread(workers)),
    web.get("/api/breakers", on_thread(breakers)),
    web.get("/api/letters", on_thread(letters)),
    web.get("/api/groups", on_thread(groups)),
    web.get("/api/letters/{id}", on_thread(letter)),
    web.get("/api/letters/{id}/value", on_thread(value)),
    web.get("/api/actions", on_thread(actions)),
    web.get("/api/lineage", on_thread(lineage)),
    web.get("/api/jobs/{id}", on_thread(job)),
    web.post("/api/{verb:retry|cancel}", on_thread(resolve)),
    web.post("/api/jobs/{id}/stop", on_thread(stop_job)),
    web.post("/api/{verb:pause|resume}", on_thread(steer)),
    web.post("/api/breakers/{name:[^/]+}/{verb:open|close}", on_thread(force_breaker)),
]
