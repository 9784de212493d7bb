"""One request, as a page or an API call sees it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from streamproc.console.access import Access
from streamproc.console.inputs import fields_of, form_of, json_of
from streamproc.console.rendering import templates
from streamproc.console.sent_forms import SentForms
from streamproc.console.service import Service
from streamproc.ops.actions import local_operator
from streamproc.ops.text import inert, json_line, shorten

ACCESS: Final = web.AppKey("access", Access)
SENT_FORMS: Final = web.AppKey("sent_forms", SentForms)
SERVICE: Final = web.AppKey("service", Service)
NAME: Final = web.RequestKey("name", str)  # What the visitor calls themselves. Unset until they are let in.
_ABOUT_THE_FORM: Final = ("csrf", "once")


@dataclass(frozen=True)
class Visit:
    request: web.Request
    fields: dict[str, Any] = field(default_factory=dict)  # Of the query, the form or the JSON body.
    back: str = "/"  # The page that a form was on.

    @property
    def service(self) -> Service:
        return self.request.app[SERVICE]

    @property
    def operator(self) -> str:
        name = shorten(inert(self.request[NAME]), 60)
        if self.request.app[ACCESS].needs_token:
            return f"{name or 'a token holder'} (console, {self.request.remote})"
        return f"{name or local_operator()} (console)"

    def page(self, template: str, http_status: int = 200, **values: object) -> web.Response:
        request, access = self.request, self.request.app[ACCESS]
        is_get = request.method == "GET"
        shared: dict[str, object] = {"signed_in": NAME in request, "access": access}
        if NAME in request:
            shared |= {
                "service": self.service,
                "layout": self.service.target.layout,
                "totals": self.service.requests(),
                "visitor": request[NAME],
                "csrf": access.form_token(session_of(request)),
                "once": request.app[SENT_FORMS].stamp,
                "here": str(request.rel_url.without_query_params("notice", "ticked"))
                if is_get
                else self.back,
                "live": is_get and http_status == 200,
                "notice": self.service.notice(said := request.query.get("notice", "")),
                "noticed_job": self.service.jobs.get(said),
            }
        text = templates.get_template(template).render(shared | values)
        return web.Response(text=text, status=http_status, content_type="text/html")

    def go_back(self, notice_id: str) -> web.Response:
        return see_other(self.back_with(notice=notice_id))

    def back_with(self, **query: str | Sequence[str]) -> str:
        added = urlencode(query, doseq=True)
        return f"{self.back}{'&' if '?' in self.back else '?'}{added}" if added else self.back


def cookie_name(request: web.Request) -> str:
    return request.app[ACCESS].cookie_name(request.host, request.app[SERVICE].target.layout.name)


def session_of(request: web.Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def on_thread(view: Callable[[Visit], web.Response]) -> Handler:
    """Views may wait for the broker, and the server must not."""

    async def handler(request: web.Request) -> web.Response:
        if request.method != "POST":
            fields = fields_of(pair for pair in request.query.items() if pair[0] != "notice")
        elif request.path.startswith("/api/"):
            return await asyncio.to_thread(view, Visit(request, await json_of(request)))
        else:
            fields = fields_of(pair for pair in await form_of(request) if pair[0] not in _ABOUT_THE_FORM)
        back = own_page(fields.pop("next", "/"))
        return await asyncio.to_thread(view, Visit(request, fields, back))

    return handler


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(text=json_line(value) + "\n", status=status, content_type="application/json")


def see_other(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def own_page(path: str) -> str:
    """Browsers read "//host" and "/\\host" as another site."""
    is_plain = path.isascii() and path.isprintable() and "\\" not in path
    return path if is_plain and path.startswith("/") and not path.startswith("//") else "/"
