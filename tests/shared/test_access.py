import base64
import hashlib
import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from geoblob.host.switchboard import app_for
from shared.settings import Settings
from tests.support.sites import problem_of
from tests.support.waiting import eventually

OPEN = {"/healthz", "/readyz", "/docs", "/openapi.json", "/login"}
APPS = ["primary", "secondary"]


def routes_of(role):
    """From the application itself, so that routes hidden from the OpenAPI document are walked too."""
    app = app_for(role, Settings(database_url="postgresql://unused", admin_token="a", site_token="b"))
    routes = [
        (method, re.sub(r"{[^}]*}", "x", route.path))
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ()
    ]
    assert len(routes) > 15
    return routes


def status_with(site, token, method, path):
    return site.http.request(method, site.url + path, headers={"Authorization": token}, content="{").status_code


@pytest.mark.parametrize("role", APPS)
def test_no_route_is_open_by_accident(pair, role):
    site = getattr(pair, role)
    for method, path in routes_of(role):
        for token in ("", "Bearer wrong", f"Digest {site.token}", "Basic !!!"):
            is_open = path in OPEN and method != "POST"
            assert status_with(site, token, method, path) == (200 if is_open else 401), (method, path)


# Written out, and not read from the routes, so that a mistake in one of them shows. The rest needs admin.
LEAST_SCOPE = {
    "monitor": "GET /, GET /metrics, POST /logout, GET status, GET types, GET /activity, GET events",
    "read": "GET /blobs, GET /blob, GET /failures, GET /trash, GET /restore, "
    "GET blobs/x, GET blobs/x/x, HEAD blobs/x/x, "
    "GET checksums/x, GET checksums/x/x, GET trash/x, GET trash/x/x, GET registry/x, GET registry/x/x, GET stranded, "
    "GET failures, GET inventory/x, GET versions/x, POST wait, POST links, "
    "GET files/x, POST files, GET contents/x/x, POST contents, "
    "GET /folders, GET folders/x, GET usage/x, GET stat/x/x",
    "create": "PUT blobs/x/x, POST blobs/x, PUT streams/x/x, POST batches/x, POST holdings, POST copy",
    "write": "DELETE blobs/x/x, POST trash, POST trash/restore, POST touch, POST locks, POST move, POST trash/preview",
}
SCOPES = [*LEAST_SCOPE, "admin"]


@pytest.mark.parametrize("role", APPS)
def test_every_route_with_every_scope(pair, role, type):
    site = getattr(pair, role)
    tokens = {scope: pair.primary.client.add_token(f"{type}-{scope}", scope).token for scope in SCOPES}
    limited = pair.primary.client.add_token(f"{type}-limited", "write", types=[type]).token
    eventually(lambda: status_with(site, f"Bearer {limited}", "GET", "/api/v1/status") == 200)
    least = {route: scope for scope, routes in LEAST_SCOPE.items() for route in routes.split(", ")}

    for method, path in routes_of(role):
        if path in OPEN or "/replication/" in path:
            continue
        as_admin = site.http.request(method, site.url + path, content="{")
        elsewhere = "not_primary" in as_admin.text or "only a secondary has" in as_admin.text
        needed = "monitor" if elsewhere else least.get(f"{method} {path.removeprefix('/api/v1/')}", "admin")
        for scope, token in tokens.items():
            allowed = SCOPES.index(scope) >= SCOPES.index(needed)
            status = status_with(site, f"Bearer {token}", method, path)
            assert status == (as_admin.status_code if allowed else 403), (scope, method, path)
        if needed != "monitor" and "/x" in path and as_admin.status_code != 422:
            assert status_with(site, f"Bearer {limited}", method, path) == 403, (method, path)


def test_site_tokens_open_replication_and_nothing_else(pair):
    for method, path in routes_of("primary"):
        if path not in OPEN:
            replication = path.startswith("/api/v1/replication/")
            wrong_kind = pair.primary.token if replication else pair.site_token
            assert status_with(pair.primary, f"Bearer {wrong_kind}", method, path) == 403, (method, path)
    assert status_with(pair.secondary, f"Bearer {pair.site_token}", "GET", "/api/v1/status") == 401


def test_the_primarys_token_works_everywhere_and_a_secondarys_only_there(primary, secondary):
    assert status_with(secondary, f"Bearer {primary.token}", "GET", "/api/v1/status") == 200
    assert status_with(primary, f"Bearer {secondary.token}", "GET", "/api/v1/status") == 401


def test_a_token_may_be_the_password_of_basic(primary):
    assert primary.http.get("status", auth=httpx.BasicAuth("anyone", primary.token)).status_code == 200
    assert problem_of(primary.http.get("status", auth=httpx.BasicAuth(primary.token, "x"))) == (401, "unauthorized")


def every_row_of(site):
    """As PostgreSQL prints them, which is in hex for bytes."""
    tables = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return str(site.sql(" UNION ALL ".join(f"SELECT whole::text FROM {table} AS whole" for (table,) in tables)))


def test_tokens_are_stored_only_as_hashes(pair, primary, secondary, type):
    tokens = [primary.token, pair.site_token]
    tokens += [primary.client.add_token(type, "read").token, primary.client.rotate_token(type).token]
    tokens.append(primary.client.add_site(type).token)
    try:
        tokens.append(primary.client.rotate_site_token(type).token)
        hashes = [hashlib.sha256(token.encode()).hexdigest() for token in tokens]
        eventually(lambda: hashes[-1] in every_row_of(secondary))
        for rows in map(every_row_of, pair):
            assert [hash for hash in hashes if hash not in rows] == []
            for token in (*tokens, secondary.token):
                forms = (
                    token.removeprefix("geoblob_"),
                    token.encode().hex(),
                    base64.b64encode(token.encode()).decode(),
                )
                assert [form for form in forms if form in rows] == []
        listings = primary.http.get("tokens").text + primary.http.get("sites").text
        assert listings.count(f'"{type}"') == 2
        assert [secret for secret in (*tokens, *hashes) if secret in listings] == []
    finally:
        primary.client.remove_site(type)


def test_the_static_folder_leads_nowhere_else(primary):
    assert status_with(primary, "", "GET", "/static/dashboard/style.css") == 200
    for path in ("/static/%2e%2e/api/v1/status", "/static/docs/..%2f__init__.py", "/static/dashboard/..%2fpages.py"):
        assert primary.http.get(primary.url + path, headers={"Authorization": ""}).status_code == 404
