"""The batch API, and downloads. An object is the blob `lfs_object/REPO/OID`, if it hashes to that name."""

import re
from collections.abc import Callable
from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel, Field

from shared.db.catalog import StoredBlob
from shared.db.engine import AnyRow
from shared.lfs.call import OBJECTS, Call, answer
from shared.web import download
from shared.wire.errors import GeoblobError

OID = "[0-9a-f]{64}"
_MOST_OBJECTS = 10_000


class Pointer(BaseModel):
    oid: str = Field(max_length=200)
    size: int = Field(strict=True)


class Batch(BaseModel):
    operation: Literal["download", "upload"]
    objects: list[Pointer] = Field(max_length=_MOST_OBJECTS, fail_fast=True)
    transfers: list[str] | None = Field(default=None, fail_fast=True)
    hash_algo: str | None = None


Verdict = Callable[[Pointer, AnyRow | None], dict[str, Any]]
"""Given an object and its blob, what to tell the client."""


async def blobs_of(call: Call, batch: Batch) -> dict[str, AnyRow]:
    """The live blob of each object that has one, by OID."""
    keys = [call.key_of(each.oid) for each in batch.objects if re.fullmatch(OID, each.oid)]
    found = await call.site.catalog.by_keys(OBJECTS, keys, "id", "size", "sha256", "readable", "suspect")
    return {blob.sha256: blob for key, blob in found.items() if key == call.key_of(blob.sha256)}


def answer_batch(batch: Batch, blobs: dict[str, AnyRow], verdict: Verdict) -> Response:
    if batch.transfers and "basic" not in batch.transfers:
        raise GeoblobError("invalid_request", "geoblob offers only the transfer `basic`.")

    def outcome(pointer: Pointer) -> dict[str, Any]:
        if batch.hash_algo not in (None, "", "sha256"):
            return error(409, "geoblob names objects only by SHA-256.")
        if pointer.size < 0 or not re.fullmatch(OID, pointer.oid):
            return error(422, "An object needs a size, and a SHA-256 in lower-case hex.")
        if (blob := blobs.get(pointer.oid)) and blob.size != pointer.size:
            return error(422, f"The object with that SHA-256 has {blob.size} bytes.")
        return verdict(pointer, blob)

    objects = [vars(pointer) | outcome(pointer) for pointer in batch.objects]
    return answer({"transfer": "basic", "objects": objects, "hash_algo": "sha256"})


def error(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


def action(call: Call, name: str, pointer: Pointer) -> dict[str, Any]:
    """The caller's own credentials go with it, which spares each transfer a challenge."""
    header = {"Authorization": call.request.headers["authorization"]}
    return {"authenticated": True, "actions": {name: {"href": f"{call.objects_url}/{pointer.oid}", "header": header}}}


async def offer_downloads(call: Call, batch: Batch, blobs: dict[str, AnyRow]) -> Response:
    """Answer a batch of downloads, given what `blobs_of` has just found."""

    def verdict(pointer: Pointer, blob: AnyRow | None) -> dict[str, Any]:
        return action(call, "download", pointer) if blob else error(404, f"{call.repo} has no such object.")

    if lacks_some(batch, blobs) and not await call.site.confirm_absence(f"an object of {call.repo}"):
        blobs = await blobs_of(call, batch)
    return answer_batch(batch, blobs, verdict)


def lacks_some(batch: Batch, blobs: dict[str, AnyRow]) -> bool:
    return any(pointer.oid not in blobs for pointer in batch.objects)


async def get(call: Call) -> Response:
    blob = await call.site.catalog.find(StoredBlob, OBJECTS, call.key_of(call.id))
    if blob.sha256 != call.id:
        raise GeoblobError("not_found", f"{OBJECTS}/{blob.key} does not hash to its name. Push the object again.")
    return await download.serve(call.request, call.site, blob.model_copy(update={"metadata": {}}), local=False)
