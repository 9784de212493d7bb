"""A key's state, as a page and in the API."""

from itertools import islice
from typing import Final

from aiohttp import web

from streamproc.console.inputs import Input, Text, parse
from streamproc.console.middleware import Refused
from streamproc.console.visit import Visit, json_response, on_thread
from streamproc.ops.state.reading import NodeState
from streamproc.ops.state.records import Row
from streamproc.ops.state.words import facts_of, value_text

_MOST_ENTRIES: Final = 200


class Lookup(Input):
    node: Text | None = None
    key: Text | None = None


def page(visit: Visit) -> web.Response:
    asked = parse(Lookup, visit.fields)
    rows, more = _look_up(visit, asked.node, asked.key) if asked.node and asked.key else ([], False)
    entries = [(value_text(row), list(facts_of(row))) for row in rows]
    # Not live: each look reads the node's whole changelog.
    return visit.page("state.html", asked=asked, entries=entries, more=more, live=False)


def answer(visit: Visit) -> web.Response:
    asked = parse(Lookup, visit.fields)
    if not (asked.node and asked.key):
        raise Refused(400, "give node and key")
    rows, more = _look_up(visit, asked.node, asked.key)
    return json_response({"lines": rows, "more": more})


def _look_up(visit: Visit, node: str, key: str) -> tuple[list[Row], bool]:
    rows = list(islice(NodeState(visit.service.target, node).of_key(key), _MOST_ENTRIES + 1))
    return rows[:_MOST_ENTRIES], len(rows) > _MOST_ENTRIES


ROUTES: Final = [web.get("/state", on_thread(page)), web.get("/api/state", on_thread(answer))]
