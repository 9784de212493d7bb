"""What every request passes before it reaches a page or the API, and how a refusal is answered."""

import time
from typing import Final
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from streamproc.console.access import Access
from streamproc.console.inputs import MOST_BODY_BYTES, form_of
from streamproc.console.visit import (
    ACCESS,
    NAME,
    SENT_FORMS,
    SERVICE,
    Visit,
    json_response,
    own_page,
    session_of,
)
from streamproc.model.errors import DefinitionError, StreamprocError
from streamproc.ops.letters import NoSuchLetter

OPERATOR_HEADER: Final = "Streamproc-Operator"
_ALREADY_SENT: Final = "that form had been sent already, so nothing was done again"
_BACK: Final = web.RequestKey("back", str)  # The page that a form was on.
_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "streamproc",
}


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@web.middleware
async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    access = request.app[ACCESS]
    if request.path == "/healthz":  # A probe comes by whatever address the pod has, and learns nothing.
        return await handler(request)
    if not access.knows_host(request.headers.get("Host", "")):
        return web.Response(status=421, text="the console does not go by this name; see --allow-host\n")
    try:
        if not _identify(request, access) and not _is_open_to_all(request):
            if _is_api(request):
                raise Refused(401, "send the console's token as Authorization: Bearer TOKEN")
            back = request.path_qs if request.method == "GET" else "/"
            raise web.HTTPSeeOther(f"/login?{urlencode({'next': back})}")
        if request.method not in ("GET", "HEAD") and request.match_info.http_exception is None:
            await _check_change(request, access)
            if not _is_api(request) and request.path not in ("/login", "/logout"):
                return await _handle_once(request, handler)
        return await handler(request)
    except Refused as refusal:
        return _refusal(request, refusal.status, str(refusal))
    except web.HTTPRequestEntityTooLarge:
        return _refusal(request, 413, f"a request may be at most {MOST_BODY_BYTES:,} bytes long")
    except web.HTTPClientError as error:
        return _refusal(request, error.status, f"{error.reason.lower()}: {request.method} {request.path}")
    except StreamprocError as error:
        return _refusal(request, _status_of(error), str(error))


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"


def _identify(request: web.Request, access: Access) -> bool:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if not access.needs_token or (scheme.lower() == "bearer" and access.is_token(token)):
        name: str | None = request.headers.get(OPERATOR_HEADER, "")
    else:
        name = access.name_in_session(session := session_of(request), time.time())
        if name is not None and not request.app[SERVICE].sessions.is_open(session):
            name = None
    if name is not None:
        request[NAME] = name
    return name is not None


async def _check_change(request: web.Request, access: Access) -> None:
    origin = request.headers.get("Origin")
    if origin is not None and not access.is_own_origin(origin, request.host):
        raise Refused(403, "a page of another site cannot make changes here")
    if request.path == "/login":
        return
    if access.read_only and request.path != "/logout":
        raise Refused(403, "this console is read-only")
    if _is_api(request):
        # No other site can send this type without asking first, and we never say yes.
        if request.content_type != "application/json":
            raise Refused(415, "send a JSON object, with Content-Type: application/json")
        return
    fields = dict(await form_of(request))
    request[_BACK] = own_page(fields.get("next", "/"))
    if not access.is_form_token(fields.get("csrf", ""), session_of(request)):
        raise Refused(403, "this form is out of date; go back, reload the page and try again")


async def _handle_once(request: web.Request, handler: Handler) -> web.StreamResponse:
    if "once" not in dict(await form_of(request)):  # No page of ours has sent it.
        return await handler(request)
    form = request.raw_path.encode(errors="backslashreplace") + b" " + await request.read()
    if (answer := await request.app[SENT_FORMS].answer(form, lambda: handler(request))) is not None:
        return answer
    visit = Visit(request, back=request[_BACK])
    return visit.go_back(visit.service.keep_notice(_ALREADY_SENT))


def _is_open_to_all(request: web.Request) -> bool:
    return request.path == "/login" or request.path.startswith("/static/")


def _is_api(request: web.Request) -> bool:
    return request.path.startswith("/api/")


def _status_of(error: StreamprocError) -> int:
    if isinstance(error, NoSuchLetter):
        return 404
    return 400 if isinstance(error, DefinitionError) else 503


def _refusal(request: web.Request, status: int, message: str) -> web.Response:
    if _is_api(request):
        response = json_response({"error": message}, status)
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response
    visit = Visit(request, back=request.get(_BACK, "/"))
    return visit.page("problem.html", status, message=message, answers_a_form=_BACK in request)
