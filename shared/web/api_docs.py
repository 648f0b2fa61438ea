"""The OpenAPI document and its page. Their addresses are relative, so they also work under a proxy's path."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

from shared.web.auth import OPEN_PATHS, STATIC_PATH
from shared.wire.errors import Problem

ASSETS_PATH = f"{STATIC_PATH}/docs"
_GUARDS = f"<script>{Path(__file__).with_name('api_docs.js').read_text()}</script>".encode()

router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def docs_page(request: Request) -> Response:
    page = get_swagger_ui_html(
        title=request.app.title,
        openapi_url="./openapi.json",
        swagger_js_url=f".{ASSETS_PATH}/swagger-ui-bundle.js",
        swagger_css_url=f".{ASSETS_PATH}/swagger-ui.css",
        swagger_favicon_url=f".{ASSETS_PATH}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )
    return HTMLResponse(bytes(page.body).replace(b"</body>", _GUARDS + b"</body>"))


def document_the_gate(app: FastAPI) -> None:
    """FastAPI sees neither the gate nor the error handlers, so their part of the document is added here."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path in OPEN_PATHS else [{"token": []}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
