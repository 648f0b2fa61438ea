"""Trading a token for a cookie."""

from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shared.streams import read_all
from shared.web import sessions
from shared.web.dashboard.rendering import PATHS, render
from shared.web.requests import ThisSite, body_of
from shared.wire.errors import GeoblobError

router = APIRouter(include_in_schema=False)


@router.get("/login")
async def login_page(request: Request) -> Response:
    return render(request, "login", refused=False, back="/")


@router.post("/login")
async def log_in(request: Request, site: ThisSite) -> Response:
    _refuse_other_pages(request)
    body = await read_all(body_of(request, 16 * 1024, "A login"))
    form = dict(parse_qsl(body.decode("latin-1")))
    token, back = form.get("token", "").strip(), form.get("back", "/")
    if back.partition("?")[0] not in PATHS:
        back = "/"
    if not await site.user_of(token):
        return render(request, "login", 401, refused=True, back=back)

    response = RedirectResponse(f".{back}", 303)
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    cookie = sessions.cookie_for(site, token)
    # With no path, the browser takes that of this page, which a proxy may have put under a prefix.
    response.set_cookie(
        sessions.cookie_name(site),
        cookie,
        sessions.LIFETIME,
        path=None,
        secure=secure,
        httponly=True,
        samesite="strict",
    )
    return response


@router.post("/logout", status_code=204)
async def log_out(response: Response, site: ThisSite) -> None:
    response.set_cookie(sessions.cookie_name(site), max_age=0, path=None, httponly=True, samesite="strict")


def _refuse_other_pages(request: Request) -> None:
    """Browsers say where a form came from: in Sec-Fetch-Site to a secure address, else in Origin."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
    else:
        foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    if foreign:
        raise GeoblobError("forbidden", "A login must come from this site's own page.")
