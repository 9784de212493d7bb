"""The page that lists what a retry or a cancellation would touch, and holds the order to those letters."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Final, Literal

from aiohttp import web

from streamproc.console.inputs import Cancel, Paging, Retry, parse
from streamproc.console.middleware import Refused
from streamproc.console.rendering import link
from streamproc.console.visit import ACCESS, Visit, on_thread, see_other
from streamproc.metadata.dead_letters import SUMMARY_BYTES
from streamproc.model.errors import DefinitionError
from streamproc.ops.letters import key_labels
from streamproc.ops.resolving import Resolution

_LISTED: Final = 200


def prepare(visit: Visit, fields: dict[str, Any]) -> Resolution:
    """`seen` says how far the index had read when the letters were listed."""
    verb: Literal["retry", "cancel"] = "retry" if visit.request.match_info["verb"] == "retry" else "cancel"
    asked = parse(Retry if verb == "retry" else Cancel, {n: v for n, v in fields.items() if n != "seen"})
    if not asked.ids and not asked.all:
        raise DefinitionError("no dead letter was ticked")
    index_id, _, seen = fields.get("seen", "").partition(".")
    is_ours = index_id == visit.service.monitor.index.id and seen.isdecimal() and len(seen) < 19
    if index_id and not is_ours:
        raise DefinitionError(
            "the console has restarted or followed a deploy since that list; pick them again"
        )
    return visit.service.prepare(verb, asked, visit.operator, int(seen) if is_ours else None)


def ask(visit: Visit, resolution: Resolution, fields: dict[str, Any]) -> web.Response:
    """A browser is sent to an address, since it cannot go Back to the answer to a form."""
    selection = resolution.order.selection
    if not selection.ids:
        # An age would move on, and a letter that is committed late may have failed long ago.
        times = {name: _exactly(getattr(selection, name)) for name in ("since", "until")}
        fields = fields | times | {"seen": f"{visit.service.monitor.index.id}.{resolution.last_seq}"}
    fields = {name: value for name, value in fields.items() if value is not None}
    if "text/html" in visit.request.headers.get("Accept", ""):
        return see_other(link(f"/confirm/{resolution.order.verb}", fields, next=visit.back))
    return _listing(visit, resolution, fields, Paging(page=1, limit=_LISTED))


def confirm(visit: Visit) -> web.Response:
    if visit.request.app[ACCESS].read_only:
        raise Refused(403, "this console is read-only")
    fields = dict(visit.fields)
    paging = parse(Paging, {"page": fields.pop("page", 1), "limit": _LISTED})
    if "value" in fields:
        raise DefinitionError("a value is corrected on its dead letter's page")
    try:
        resolution = prepare(visit, fields)
    except DefinitionError as error:  # As when one comes Back here after confirming.
        return _over(visit, str(error))
    if job := visit.service.jobs.doing(resolution.order):
        return _over(visit, f"this is under way: {job.message}")
    if not resolution.total:
        return _over(visit, "none of these dead letters is waiting any more")
    return _listing(visit, resolution, fields, paging)


def _listing(visit: Visit, resolution: Resolution, fields: dict[str, Any], paging: Paging) -> web.Response:
    selection, paging = resolution.order.selection, paging.within(resolution.total)
    listed = replace(selection, last_seq=resolution.last_seq)
    letters = visit.service.monitor.index.newest(listed, paging.limit, paging.skip)
    came_from_list = visit.back.partition("?")[0] == "/requests" and "ticked=" not in visit.back
    return visit.page(
        "confirm.html",
        live=False,
        resolution=resolution,
        fields=fields,
        paging=paging,
        letters=letters,
        keys=key_labels(letters, 2 * SUMMARY_BYTES),
        back=visit.back,
        back_with_ticks=visit.back_with(ticked=selection.ids if came_from_list else ()),
    )


def _over(visit: Visit, why: str) -> web.Response:
    return visit.page("confirm.html", live=False, why=why, back=visit.back)


def _exactly(seconds: float | None) -> str | None:
    return (
        None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
    )


ROUTES: Final = [web.get("/confirm/{verb:retry|cancel}", on_thread(confirm))]
