"""Serving the live blobs of public types at `/TYPE/KEY`, to anyone. All else passes on, as if there were none."""

from urllib.parse import quote

from fastapi import Request, Response

from shared.db import types
from shared.db.catalog import StoredBlob
from shared.site import Site
from shared.web import download
from shared.web.auth import check_address
from shared.web.caching import NO_STORE
from shared.web.problems import problem_response
from shared.wire.admin import NEVER_PUBLIC
from shared.wire.blobs import DEFAULT_CONTENT_TYPE
from shared.wire.errors import GeoblobError
from shared.wire.headers import as_header
from shared.wire.keys import canonical_type

_INDEX = "index.html"
_OF_THE_BYTES = ("content-encoding", "content-language", "content-disposition")
# These ask for something else than the live blob, which must not be sent in its place. Other parameters are ignored.
_NOT_PUBLIC = {
    *("version", "as_of", "prefix", "delimiter", "list-type", "versions", "versionId", "uploads", "uploadId"),
    *("acl", "attributes", "legal-hold", "partNumber", "retention", "tagging"),
}


async def answer(site: Site, request: Request) -> Response | None:
    """None unless the request reads a blob of a public type."""
    name, has_key, path = request.scope["path"].removeprefix("/").partition("/")
    if request.method not in ("GET", "HEAD") or not has_key or name in NEVER_PUBLIC:
        return None
    try:
        async with site.db.autocommit() as connection:
            type = await types.named(connection, canonical_type(name))
        if not (type and type.public and _NOT_PUBLIC.isdisjoint(request.query_params)):
            return None
        request.scope["operation"] = "read_public"
        check_address(request.scope)
        return await _serve(site, request, type.name, path)
    except GeoblobError as error:  # the details of an outage name addresses and paths
        is_own_fault = error.status < 500 and error.code != "not_primary"
        return problem_response(error if is_own_fault else GeoblobError("blob_unavailable", "Try again later."))


async def _serve(site: Site, request: Request, type: str, path: str) -> Response:
    *folders, name = path.split("/")
    key = "/".join([*(folder for folder in folders if folder not in ("", ".")), name or _INDEX])  # apt asks for `./x`
    try:
        blob = await site.catalog.find(StoredBlob, type, key)
    except GeoblobError as error:
        if error.code == "not_found" and name and await site.catalog.live(StoredBlob, type, f"{key}/{_INDEX}"):
            return Response(status_code=302, headers={"Location": f"./{quote(name, safe='')}/", **NO_STORE})
        raise
    is_page = key.rpartition("/")[2] == _INDEX and blob.content_type == DEFAULT_CONTENT_TYPE
    shown = blob.model_copy(update={"metadata": {}, **({"content_type": "text/html"} if is_page else {})})
    response = await download.serve(request, site, shown, local=False)
    stored = blob.attributes.get("headers", {})
    response.headers.update({name: as_header(stored[name]) for name in _OF_THE_BYTES if name in stored})
    response.headers.update(download.LENDABLE)
    return response
