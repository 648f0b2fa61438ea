"""Webhooks, as the API shows them."""

from typing import Annotated

import httpx
from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field

from shared.wire.blobs import RequestBody
from shared.wire.events import KindPattern
from shared.wire.keys import SITE_NAME
from shared.wire.model import Model


def _check_url(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.raw_host or (url.port or 0) > 65535:
        raise ValueError("expected an address such as https://example.com/hooks/geoblob")
    return str(url)


def origin_of(url: str) -> str:
    """As much of an address as may be shown or logged. Its password, path and query are often secrets."""
    parts = httpx.URL(url)
    return f"{parts.scheme}://{parts.netloc.decode()}"


class WebhookRequest(RequestBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "ci", "url": "http://127.0.0.1:9000/hook", "events": ["problem.*"]}]}
    )

    name: str = Field(pattern=SITE_NAME)
    url: Annotated[str, AfterValidator(_check_url)] = Field(max_length=2000)
    events: Annotated[list[KindPattern], Field(min_length=1, max_length=100, fail_fast=True)] | None = None


class Webhook(Model):
    name: str
    url: str = Field(description="Without its password.")
    events: list[str] | None = Field(description="Null means every event.")
    created_at: AwareDatetime
    failing_since: AwareDatetime | None = None
    last_failure: str | None = None


class NewWebhook(Webhook):
    secret: str = Field(description="For checking signatures. It is shown this once.")


class WebhookRecord(NewWebhook):
    """As sites keep it, with the whole address."""

    cursor: str

    def shown(self) -> Webhook:
        url = httpx.URL(self.url)
        return Webhook(**vars(self) | {"url": str(url.copy_with(userinfo=b""))})


class Delivery(Model):
    delivered: bool
    failure: str | None = None
