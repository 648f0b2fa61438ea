"""One request of Git LFS, and its answer."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from shared.site import Site
from shared.web.addresses import base_url
from shared.web.caching import NO_STORE
from shared.web.json_body import parse_json
from shared.wire.access import Grant
from shared.wire.errors import GeoblobError, printable

Message = TypeVar("Message", bound=BaseModel)

OBJECTS = "lfs_object"
"""The type of the objects. A token's reach in it also decides on locks."""


@dataclass
class Call:
    site: Site
    request: Request
    repo: str
    id: str
    """Of the object or the lock that the address names, if any."""
    grant: Grant
    body: bytes
    """The JSON of a POST. Empty for other methods."""

    def message(self, model: type[Message], given: object = None) -> Message:
        """The body, or else these values, as that model."""
        try:
            return model.model_validate(parse_json(self.body or b"{}") if given is None else given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}."
            raise GeoblobError("invalid_request", printable(cause[:300])) from None

    def key_of(self, oid: str) -> str:
        return f"{self.repo}/{oid}"

    @cached_property
    def objects_url(self) -> str:
        return f"{base_url(self.site, self.request)}/lfs/{quote(self.repo)}/objects"


def answer(content: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(content), status, NO_STORE, "application/vnd.git-lfs+json")
