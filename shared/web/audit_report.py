"""An audit as one HTML file, which needs no site, no script and no knowledge of geoblob."""

from fastapi.responses import HTMLResponse

from shared import VERSION
from shared.web.dashboard.rendering import templates
from shared.wire.audits import Audit

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def render(audit: Audit) -> HTMLResponse:
    return HTMLResponse(templates.get_template("audit_report.html").render(audit=audit, version=VERSION), 200, _HEADERS)
