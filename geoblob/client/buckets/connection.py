"""Signed requests to one bucket, as the `AWS_*` variables say.

botocore finds the keys, signs and connects. Its S3 client would take several times as long for a small object.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode
from weakref import WeakSet
from xml.etree import ElementTree

import botocore.session
import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from geoblob.client.transfer import Abandoned
from shared.environment import flag_in_variable, s3_endpoint, secret_in_variable
from shared.files import FileTrouble
from shared.units import CHUNK
from shared.wire.errors import GeoblobError, printable

CONNECTIONS = 32
UNSIGNED = "UNSIGNED-PAYLOAD"

_SILENCE_TIMEOUT = 120
_LONGEST_DOCUMENT = 32 * 2**20
_INSTANCE_PROVIDERS = ("iam-role", "container-role")
_ERRORS_OF_THE_BUCKET = (
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "RequestTimeTooSkewed",
    "NoSuchBucket",
)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_PAUSES = (0.1, 0.4, 1.6, 6.4)


class Refused(FileTrouble):
    """The server has answered with an error."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(
            printable(
                f"The bucket's server answered {status} {code}{message and ': '}{message[:300]}".rstrip(". ") + "."
            )
        )
        self.status, self.code = status, code


class Answer(NamedTuple):
    headers: dict[str, str]
    """By their names in lower case."""
    body: urllib3.BaseHTTPResponse

    def chunks(self) -> Iterator[bytes]:
        """The body as it was stored, whatever its Content-Encoding."""
        try:
            yield from self.body.stream(CHUNK, decode_content=False)
        except urllib3.exceptions.HTTPError:
            raise GeoblobError("connection_lost", "The answer of the bucket's server broke off.") from None
        finally:
            self.close()

    def close(self) -> None:
        """Give up what is left of the body."""
        if not self.body.closed:
            self.body.close()
        self.body.release_conn()

    def document(self) -> ElementTree.Element:
        """The body's XML, without namespaces."""
        text = b""
        for chunk in self.chunks():
            if len(text := text + chunk) > _LONGEST_DOCUMENT:
                break
        try:
            root = ElementTree.fromstring(text.strip())
        except ElementTree.ParseError:
            raise GeoblobError("unexpected_response", "What answers for the bucket is no S3 server.") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: AWSRequest) -> str:
        """The hash that the caller gives. botocore would read the body for it."""
        return str(request.context["sha256"])


class Connection:
    def __init__(self, bucket: str) -> None:
        self.bucket, self._endpoint = bucket, s3_endpoint()
        self._knows_region = False
        self.checks_sha256 = False
        """Whether the server has shown that it checks `x-amz-checksum-sha256`."""
        self._bodies: WeakSet[urllib3.BaseHTTPResponse] = WeakSet()
        session = botocore.session.Session()
        try:
            self._credentials = _credentials_in(session)
            self._region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
            self._endpoint = self._endpoint or session.get_scoped_config().get("endpoint_url")
            verify = session.get_config_variable("ca_bundle") or True
        except BotoCoreError as error:
            raise GeoblobError("invalid_setting", f"The AWS settings are not valid: {error}.") from None
        self._http = URLLib3Session(verify, get_environ_proxies(self._url), _SILENCE_TIMEOUT, CONNECTIONS + 8)

    def close(self) -> None:
        for body in list(self._bodies):  # an interruption may have left some unread
            body.close()
        self._http.close()

    @property
    def _url(self) -> str:
        if self._endpoint:
            return f"{self._endpoint.rstrip('/')}/{self.bucket}"
        aws = f"s3.{self._region}.amazonaws.com{'.cn' * self._region.startswith('cn-')}"
        return f"https://{aws}/{self.bucket}" if "." in self.bucket else f"https://{self.bucket}.{aws}"

    def request(
        self,
        method: str,
        key: str = "",
        query: Mapping[str, object] = {},
        headers: Mapping[str, str] = {},
        body: bytes | Iterable[bytes] = b"",
        sha256: str = UNSIGNED,
    ) -> Answer:
        """Raises Refused for an answer that is about this key, and GeoblobError for trouble with the whole bucket.

        A server's own error is tried again a few times, so a body must be one that can be iterated again.
        """
        for pause in _PAUSES:
            try:
                return self._attempt(method, key, query, headers, body, sha256)
            except Refused as refusal:
                if refusal.status not in _TRANSIENT_STATUSES and refusal.code != "RequestTimeout":
                    raise
                time.sleep(pause)
        return self._attempt(method, key, query, headers, body, sha256)

    def _attempt(self, method: str, key: str, query: Mapping[str, object], *rest: Any) -> Answer:
        region = self._region
        status, answer = self._send(method, f"/{quote(key, safe='/~')}?{urlencode(query, quote_via=quote)}", *rest)
        if status < 300:
            return answer
        code = message = ""
        with suppress(GeoblobError):  # the answer to a HEAD has no document
            error = answer.document()
            code, message = error.findtext("Code", ""), error.findtext("Message", "")
            answer.headers.setdefault("x-amz-bucket-region", error.findtext("Region", region))
        its_region = answer.headers.get("x-amz-bucket-region", region)
        if its_region != region and not self._knows_region and its_region.replace("-", "").isalnum():
            self._region, self._knows_region = its_region, True
            return self._attempt(method, key, query, *rest)
        refusal = Refused(status, code, message)
        if code in _ERRORS_OF_THE_BUCKET:
            raise GeoblobError("bucket_refused", f"Cannot use s3://{self.bucket}. {refusal}")
        raise refusal

    def _send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | Iterable[bytes], sha256: str
    ) -> tuple[int, Answer]:
        request = AWSRequest(method, self._url + target.removesuffix("?"), headers, stream_output=True)
        request.context["sha256"] = sha256
        try:
            _Signer(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(request)
            prepared = request.prepare()
            prepared.body, prepared.headers = (
                body or None,
                {name: value.encode() for name, value in request.headers.items()},
            )
            self._bodies.add(response := self._http.send(prepared).raw)
        except BotoCoreError as error:
            if isinstance(cause := error.kwargs.get("error"), GeoblobError | FileTrouble | Abandoned):
                raise cause from None  # the body has raised it
            detail = f"Cannot reach the bucket's server at {self._url}: {printable(str(cause or error).rstrip('.'))}."
            raise GeoblobError("unreachable", detail) from None
        return response.status, Answer({name.lower(): value for name, value in response.headers.items()}, response)


def _credentials_in(session: botocore.session.Session) -> Credentials:
    """The cloud's metadata address is asked only if the user says so, as for a site's store."""
    may_use_own_role = flag_in_variable("GEOBLOB_S3_INSTANCE_CREDENTIALS")
    key, secret = (secret_in_variable(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    if key and secret:
        return Credentials(key.strip(), secret.strip(), os.environ.get("AWS_SESSION_TOKEN") or None)
    if not may_use_own_role:
        for provider in _INSTANCE_PROVIDERS:
            session.get_component("credential_provider").remove(provider)
    if not (credentials := session.get_credentials()):
        raise GeoblobError(
            "invalid_setting",
            "A bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
            "To use this machine's or pod's own role, set GEOBLOB_S3_INSTANCE_CREDENTIALS=true.",
        )
    return credentials
