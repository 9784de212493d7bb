"""The pages that show dead letters, what was done about them, and lineage."""

import base64
import re
from contextlib import suppress
from dataclasses import replace
from typing import Final

from aiohttp import web
from pydantic import Field

from streamproc.console.inputs import Listing, Paging, Text, Trace, parse
from streamproc.console.visit import Visit, on_thread
from streamproc.model.errors import DefinitionError
from streamproc.ops.actions import outcome_of
from streamproc.ops.corrections import shown_value
from streamproc.ops.letter_index import LetterIndex
from streamproc.ops.letters import MOST_IDS, STATUS_FILTERS, NoSuchLetter, Selection, Summary, key_labels
from streamproc.ops.lineage import NOT_FOUND, Found

_KEY_WIDTH: Final = 36  # A UUID.
_NOT_FOR_A_TEXT_BOX: Final = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


class _Requests(Listing):
    ticked: list[Text] = Field([], max_length=MOST_IDS)


def requests(visit: Visit) -> web.Response:
    service, problem = visit.service, None
    index = service.monitor.index
    trimmed = {name: visit.fields.get(name, "").strip() or None for name in ("search", "since", "until")}
    asked = parse(_Requests, visit.fields | trimmed)
    service.letter_poller.wait_for_first()
    error_types = sorted({kind for _, _, kind in index.tallies(Selection(status="all"))})
    meant = _as_meant(asked, index, error_types)
    try:
        selection = meant.selection(asked.status)
        if service.letter_poller.has_succeeded:
            service.monitor.check(selection)
    except DefinitionError as error:  # The form stays, to be mended.
        selection, problem = Selection(), str(error)
    by_status = dict.fromkeys(STATUS_FILTERS, 0)
    for (status, _, _), count in index.tallies(replace(selection, status="all")).items():
        for name in (name for name, statuses in STATUS_FILTERS.items() if status in statuses):
            by_status[name] += count
    asked = asked.within(by_status[selection.status])
    letters = index.newest(selection, asked.limit, asked.skip)
    # Newer letters may have pushed a ticked one off its page.
    ticked = [_summary(index, each) for each in dict.fromkeys(asked.ticked)]
    strays = [each for each in ticked if each and each.status == selection.status and each not in letters]
    return visit.page(
        "requests.html",
        http_status=400 if problem else 200,
        problem=problem,
        asked=asked,
        filters=asked.model_dump(exclude_defaults=True, exclude={"page", "ticked"}),
        picked=meant.model_dump(exclude_defaults=True, exclude={"page", "limit", "status", "ticked"}),
        by_status=by_status,
        groups=index.groups(selection),
        letters=letters,
        strays=strays,
        keys=key_labels(strays + letters, _KEY_WIDTH),
        error_types=error_types,
    )


def _as_meant(asked: Listing, index: LetterIndex, error_types: list[str]) -> Listing:
    """The menu of errors offers full names. The box for a key also takes an id, and forgives stray spaces."""
    changes: dict[str, object] = {}
    if asked.error in error_types and not asked.error_type:
        changes |= {"error": None, "error_type": asked.error}
    if asked.key and not index.count(Selection(key=asked.key, status="all")):
        text = asked.key.strip()
        is_id = not asked.ids and _summary(index, text)
        changes |= {"key": None, "ids": [text]} if is_id else {"key": text or None}
    return asked.model_copy(update=changes)


def _summary(index: LetterIndex, maybe_id: str) -> Summary | None:
    with suppress(NoSuchLetter):
        return index.get(maybe_id)
    return None


def letter(visit: Visit) -> web.Response:
    return letter_page(visit, visit.request.match_info["id"])


def letter_page(visit: Visit, letter_id: str, problem: str | None = None) -> web.Response:
    service = visit.service
    summary, content = service.letter(letter_id)
    value = shown_value(service.target, content)
    # Avro can happen to be valid UTF-8, and a text box would replace its zero bytes.
    is_binary = value.encoding == "base64" or _NOT_FOR_A_TEXT_BOX.search(value.text)
    return visit.page(
        "letter.html",
        http_status=400 if problem else 200,
        problem=problem,
        typed=visit.fields if problem else {},
        letter=summary,
        content=content,
        value=value,
        binary=base64.encodebytes(content.value or b"").decode().strip() if is_binary else None,
        history=service.monitor.history(summary),
        node=next((each for each in service.nodes if each.node.name == summary.node), None),
    )


def activity(visit: Visit) -> web.Response:
    asked = parse(Paging, visit.fields)
    visit.service.letter_poller.wait_for_first()
    found = visit.service.monitor.index.actions(asked.limit + 1, asked.skip)
    actions = [(each, outcome_of(each)) for each in found[: asked.limit]]
    return visit.page("activity.html", asked=asked, actions=actions, more=len(found) > asked.limit)


def lineage(visit: Visit) -> web.Response:
    service, found = visit.service, Found([], False, [])
    asked = parse(Trace, visit.fields | {"id": visit.fields.get("id", "").strip() or None})
    if service.target.layout.lineage_topic and (asked.key or asked.id):
        key = None if asked.id else asked.key
        found = service.trace(key, asked.id, asked.limit)
        if not found.paths and key and key != key.strip():
            found = service.trace(key.strip(), None, asked.limit)
    # Not live: each look reads the whole lineage topic.
    return visit.page("lineage.html", asked=asked, found=found, not_found=NOT_FOUND, live=False)


ROUTES: Final = [
    web.get("/requests", on_thread(requests)),
    web.get("/requests/{id}", on_thread(letter)),
    web.get("/activity", on_thread(activity)),
    web.get("/lineage", on_thread(lineage)),
]
