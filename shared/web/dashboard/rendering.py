"""Turning templates into responses."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from shared.units import count_of, exact_duration, format_duration, format_size
from shared.web import sessions
from shared.web.dashboard.summary import takes_writes
from shared.web.problems import problem_response
from shared.wire.blobs import Page
from shared.wire.certainty import PROMOTED, counts_are_current, outage_of, problem_of, replacement_of
from shared.wire.errors import GeoblobError, printable
from shared.wire.failures import NOT_BLOBS
from shared.wire.keys import CONTROL_CHARACTER

STATIC_FOLDER = Path(__file__).with_name("static")
PAGES = {
    "/": "Overview",
    "/blobs": "Blobs",
    "/folders": "Folders",
    "/failures": "Failures",
    "/trash": "Trash",
    "/activity": "Activity",
}
PATHS = (*PAGES, "/blob", "/restore")

_NOT_PAGES = ("/api/", "/static/", "/metrics", "/healthz", "/readyz", "/openapi.json")
_COMMAND = re.compile(r"`((?:geoblob |--)[^`]+)`")
_ERROR_NUMBER = re.compile(r"\[Errno -?\d+\] ")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    return f"in {format_duration(-seconds)}" if seconds < -2 else f"{format_duration(max(seconds, 0))} ago"


def _prose(message: str) -> Markup:
    """A message that was written for a terminal, with its commands set as code and no error numbers."""
    text = str(escape(printable(_ERROR_NUMBER.sub("", message))))
    return Markup(_COMMAND.sub(r"<code>\1</code>", text))


templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "size": lambda size: format_size(int(size)),
    "duration": format_duration,
    "exact_duration": exact_duration,
    "utc": lambda time: time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC"),
    "number": "{:,}".format,
    "count_of": count_of,
    "ago": _ago,
    "printable": printable,
    "prose": _prose,
    "problem": problem_of,
    "outage": outage_of,
    "replacement": replacement_of,
}
templates.globals["NOT_BLOBS"] = NOT_BLOBS
templates.tests |= {
    "time": lambda value: isinstance(value, datetime),
    "past": lambda time: time <= datetime.now(UTC),
    "only_for_s3": lambda key: bool(CONTROL_CHARACTER.search(key)),
    "current": counts_are_current,
    "promoted": lambda site: bool(problem_of(site, PROMOTED)),
    "writable": takes_writes,
}


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
    """Every page lies at the root and links relatively, so they also work under a proxy's path."""
    site, grant = request.app.state.site, request.scope.get("auth")
    root = "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"  # a mistyped address may lie deeper
    frame = {"site": site, "grant": grant, "pages": PAGES, "path": request.scope["path"], "root": root}
    page = templates.get_template(f"{template}.html").render(
        csrf=sessions.csrf_token(site, request) if grant else "", **frame, **values
    )
    return HTMLResponse(page, status_code, _HEADERS)


def render_list(
    request: Request, template: str, page: Page[Any], cursor: str, code: int = 200, /, **values: Any
) -> Response:
    """A later page whose rows have all gone leads back to the first, so that the list never looks empty by mistake."""
    if cursor and not page.items:
        return RedirectResponse(f".{request.scope['path']}?{request.url.remove_query_params('cursor').query}", 303)
    return render(request, template, code, page=page, cursor=cursor, **values)


def refusal(request: Request, error: GeoblobError) -> Response:
    """A browser that asks for a page gets the login or a readable error, under the same status."""
    if request.scope["path"].startswith(_NOT_PAGES) or "text/html" not in request.headers.get("accept", ""):
        return problem_response(error)
    if error.code == "unauthorized":
        query = request.scope["query_string"].decode("latin-1")
        return render(
            request, "login", error.status, refused=False, back=f"{request.scope['path']}?{query}".rstrip("?")
        )
    return render(request, "error", error.status, error=error)
