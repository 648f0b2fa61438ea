"""Signed links."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field

from shared.wire.blobs import RequestBody
from shared.wire.keys import TypeRef
from shared.wire.model import Model

DEFAULT_LIFETIME, LONGEST_LIFETIME = 3600, 365 * 86_400

_Method = Annotated[
    Literal["GET", "PUT"], BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)
]


class LinkRequest(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"type": "upload", "key": "hello.txt"}]})

    type: TypeRef
    key: str
    method: _Method = Field(default="GET", description="A link for GET also serves HEAD.")
    expires_in: int = Field(default=DEFAULT_LIFETIME, gt=0, le=LONGEST_LIFETIME, description="In seconds.")


class Link(Model):
    url: str = Field(description="Its path and query work at every site.")
    expires_at: AwareDatetime = Field(description="It ends earlier if the token that made it does.")
