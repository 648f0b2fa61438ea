"""Sending one event to a webhook's receiver, signed as Standard Webhooks says."""

import asyncio
import base64
import hmac
import time

import httpx
from pydantic_core import to_json

from shared import VERSION
from shared.intermediaries import proxy_for
from shared.settings import Settings
from shared.tls import trusting
from shared.wire.errors import GeoblobError, printable
from shared.wire.events import Event
from shared.wire.webhooks import WebhookRecord

_LONGEST_ANSWER = 2**16


class Receiver:
    def __init__(self, hook: WebhookRecord, settings: Settings) -> None:
        self._hook, self._settings = hook, settings
        self._http: httpx.AsyncClient | None = None

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()

    async def send(self, event: Event) -> str | None:
        """None once the receiver has taken the event, or else why not. That never quotes the address."""
        timeout = self._settings.silence_timeout / 2
        try:
            async with asyncio.timeout(timeout):
                status = await self._post(event)
        except TimeoutError:
            return f"no answer within {timeout:g} seconds"
        except httpx.ConnectError as error:
            return f"cannot connect: {printable(str(error))[:200]}"
        except (httpx.HTTPError, OSError, UnicodeError):
            return "the connection was lost, or the answer was not HTTP"
        except GeoblobError as error:
            return error.detail.rstrip(".")
        if httpx.codes.is_redirect(status):
            return f"HTTP {status}, and redirects are not followed"
        return None if httpx.codes.is_success(status) else f"HTTP {status}"

    async def _post(self, event: Event) -> int:
        url = self._hook.url
        self._http = self._http or httpx.AsyncClient(
            verify=trusting(self._settings.ca_file, url), proxy=proxy_for(url), trust_env=False, timeout=None
        )
        body = to_json({"type": event.event, "timestamp": event.at, "data": event}, exclude_none=True)
        async with self._http.stream("POST", url, content=body, headers=self._headers(event.id, body)) as answer:
            async for _ in answer.aiter_raw():  # only an answer that was read leaves the connection for the next
                if answer.num_bytes_downloaded > _LONGEST_ANSWER:
                    break
            return answer.status_code

    def _headers(self, id: str, body: bytes) -> dict[str, str]:
        key, now = base64.b64decode(self._hook.secret.removeprefix("whsec_")), str(int(time.time()))
        signature = base64.b64encode(hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")).decode()
        return {
            "Content-Type": "application/json",
            "User-Agent": f"geoblob/{VERSION}",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{signature}",
        }
