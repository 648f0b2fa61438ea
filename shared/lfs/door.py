"""Telling Git LFS's requests from the site's others: who is calling, whether they may, and then the operation."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple

from fastapi import Request, Response

from shared.lfs.call import OBJECTS, Call, answer
from shared.lfs.objects import OID
from shared.site import Site
from shared.store.contract import FileError
from shared.web.auth import check_address, token_in
from shared.web.requests import read_json_body
from shared.wire.access import Scope
from shared.wire.errors import GeoblobError, printable
from shared.wire.keys import check_key
from shared.wire.lfs import LOCKS_FOLDER

_CHALLENGE = 'Basic realm="geoblob"'
_TRANSFERS = ("lfs_batch", "lfs_download", "lfs_upload")


class Operation(NamedTuple):
    name: str
    methods: tuple[str, ...]
    path: str
    """What follows the repository's name."""
    scope: Scope


_OPERATIONS = [
    Operation("batch", ("POST",), "objects/batch()", Scope.READ),  # an upload needs more
    Operation("download", ("GET", "HEAD"), f"objects/({OID})", Scope.READ),
    Operation("upload", ("PUT",), f"objects/({OID})", Scope.CREATE),
    Operation("list_locks", ("GET",), "locks()", Scope.READ),
    Operation("verify_locks", ("POST",), "locks/verify()", Scope.CREATE),
    Operation("lock", ("POST",), "locks()", Scope.CREATE),
    Operation("unlock", ("POST",), "locks/([^/]+)/unlock", Scope.CREATE),
]


class UnknownToken(GeoblobError):
    def __init__(self) -> None:
        super().__init__("unauthorized", "Give a geoblob token as the password, with any user name.")


class Lfs(ABC):
    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    async def perform(self, operation: Operation, call: Call) -> Response: ...

    async def answer(self, request: Request) -> Response | None:
        if not (path := request.scope["path"]).startswith("/lfs/") or path == "/lfs/":
            return None
        try:
            check_address(request.scope)
            return await self.admit(request, *_operation_of(request.method, path.removeprefix("/lfs/")))
        except FileError as error:
            return _refusal(request, error.as_problem())
        except GeoblobError as error:
            return _refusal(request, error)

    async def admit(self, request: Request, operation: Operation, repo: str, id: str) -> Response:
        request.scope["operation"] = f"lfs_{operation.name}"
        if not ((token := token_in(request)) and (grant := await self.site.user_of(token))):
            raise UnknownToken
        grant.require_scope(operation.scope)
        grant.require(OBJECTS, repo)
        body = await read_json_body(request) if request.method == "POST" else b""
        return await self.perform(operation, Call(self.site, request, repo, id, grant, body))


def _operation_of(method: str, path: str) -> tuple[Operation, str, str]:
    for operation in _OPERATIONS:
        if method in operation.methods and (found := re.fullmatch(f"(.+?)//?{operation.path}", path)):
            repo, id = found.groups()
            check_key(f"{repo}/{LOCKS_FOLDER}/{'0' * 64}")  # the longest key that it can lead to
            if LOCKS_FOLDER in repo.split("/"):
                raise GeoblobError("invalid_key", f"A repository's name must not have the part {LOCKS_FOLDER}.")
            return operation, repo, id
    raise GeoblobError("not_found", "Git LFS has no such request. Set lfs.url to SITE/lfs/REPO.")


def _status_of(error: GeoblobError, *, is_transfer: bool) -> int:
    """git-lfs retries a transfer only after 429, whose message it never shows. To a lock, 409 means taken."""
    if is_transfer:
        return 429 if error.code in ("failover_in_progress", "replication_timeout") else error.status
    return 503 if error.code == "not_primary" else error.status


def _refusal(request: Request, error: GeoblobError) -> Response:
    """An error as Git LFS wants it."""
    status = _status_of(error, is_transfer=request.scope.get("operation") in _TRANSFERS)
    response = answer({"message": printable(error.detail), "code": error.code}, status)
    if status == 401:
        response.headers["LFS-Authenticate"] = _CHALLENGE
        if "text/html" not in request.headers.get("accept", ""):  # a browser would keep the token, and send it unasked
            response.headers["WWW-Authenticate"] = _CHALLENGE
    if status in (429, 503):
        response.headers["Retry-After"] = "2"
    if status == 416:
        response.headers["Content-Range"] = f"bytes */{error.extra['size']}"
    return response
