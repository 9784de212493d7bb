"""The forms that retry, cancel, stop a job, and sign in or out."""

import time
from typing import Final

from aiohttp import web

from streamproc.console.access import SESSION_SECONDS
from streamproc.console.api import find_job
from streamproc.console.confirming import ask, prepare
from streamproc.console.letter_pages import letter_page
from streamproc.console.service import BUTTON_SECONDS
from streamproc.console.visit import ACCESS, Visit, cookie_name, on_thread, see_other, session_of
from streamproc.model.errors import DefinitionError
from streamproc.ops.text import shorten


def resolve(visit: Visit) -> web.Response:
    """What cannot be undone, or takes more than the letters that were ticked, is shown as a dry run first."""
    fields, service = dict(visit.fields), visit.service
    confirmed = fields.pop("confirmed", None)
    try:
        resolution = prepare(visit, fields)
    except DefinitionError as error:
        if "value" in fields and len(fields.get("ids", ())) == 1:
            return letter_page(visit, fields["ids"][0], str(error))  # With what was typed.
        raise
    order = resolution.order
    if resolution.total and not confirmed and not (order.verb == "retry" and order.selection.ids):
        return ask(visit, resolution, fields)
    job = service.jobs.doing(order) or service.jobs.start(resolution)
    if not order.rate and job.ended.wait(BUTTON_SECONDS):
        service.hurry()
    return visit.go_back(job.id)


def stop_job(visit: Visit) -> web.Response:
    job = find_job(visit)
    job.resolution.stop(visit.operator)
    job.ended.wait(BUTTON_SECONDS)
    return visit.go_back(job.id)


def login_page(visit: Visit) -> web.Response:
    if not visit.request.app[ACCESS].needs_token:
        return see_other(visit.back)
    return visit.page("login.html", signed_in=False, live=False, back=visit.back)


def login(visit: Visit) -> web.Response:
    access, name = visit.request.app[ACCESS], shorten(visit.fields.get("name", ""), 60)
    if not access.is_token(visit.fields.get("token", "")):
        return visit.page("login.html", 401, signed_in=False, back=visit.back, name=name, wrong=True)
    visit.service.sessions.end(session_of(visit.request))  # Its cookie is about to be replaced.
    visit.service.sessions.begin(session := access.session(name, time.time()))
    response = see_other(visit.back)
    response.set_cookie(
        cookie_name(visit.request),
        session,
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="Lax",
        secure=visit.request.headers.get("Origin", "").startswith("https:"),  # TLS ends at a proxy.
    )
    return response


def logout(visit: Visit) -> web.Response:
    visit.service.sessions.end(session_of(visit.request))
    response = see_other("/login")
    response.del_cookie(cookie_name(visit.request))
    return response


ROUTES: Final = [
    web.post("/{verb:retry|cancel}", on_thread(resolve)),
    web.post("/jobs/{id}/stop", on_thread(stop_job)),
    web.get("/login", on_thread(login_page)),
    web.post("/login", on_thread(login)),
    web.post("/logout", on_thread(logout)),
]
