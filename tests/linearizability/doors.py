"""Sending a request through REST or S3. Neither retries, so each request is one operation."""

import hashlib
from functools import partial

import httpx
from botocore.exceptions import BotoCoreError, ClientError, EndpointConnectionError

from tests.linearizability.records import Answer, Outcome, Value
from tests.support.s3_clients import boto, upload_parts

_TIMEOUT = 30
_SHORT_TIMEOUT = 0.01
_OF_STATUS = {404: Outcome.NOT_FOUND, 412: Outcome.FAILED_CONDITION}


def new_value(name, padding, door, method):
    """Its ETags are worked out here, so that they are known even if the write's answer is lost."""
    content = name.encode() + b" " * padding
    sha256, md5 = hashlib.sha256(content).hexdigest(), hashlib.md5(content)
    if door == Rest.name:
        in_s3 = f"{sha256[:32]}-1"
    else:
        in_s3 = f"{hashlib.md5(md5.digest()).hexdigest()}-1" if method == "COMPLETE" else md5.hexdigest()
    return Value(name, content, {Rest.name: f'"{sha256}"', S3.name: f'"{in_s3}"'})


class Rest:
    name = "REST"
    methods = ("GET", "HEAD", "PUT", "DELETE")

    def __init__(self, process, token):
        self._http = process.http_with(token.token)

    def close(self):
        self._http.close()

    def prepare(self, request, hangs_up=False):
        """Return a function that sends the request, which may have got a condition by then.

        With `hangs_up`, it hardly waits for the answer.
        """
        return partial(self._send, httpx.Timeout(_TIMEOUT, read=_SHORT_TIMEOUT if hangs_up else _TIMEOUT))

    def _send(self, timeout, request):
        headers = {"If-Match": request.if_match.etags[self.name]} if request.if_match else {}
        headers |= {"If-None-Match": "*"} if request.if_none_match else {}
        path, content = f"blobs/{request.type}/{request.key}", request.value and request.value.content
        try:
            response = self._http.request(request.method, path, content=content, headers=headers, timeout=timeout)
        except httpx.ConnectError:
            return Answer(Outcome.REFUSED)
        except httpx.TransportError:
            return Answer(Outcome.LOST)
        status = response.status_code
        if response.is_success and request.is_read:
            return Answer(Outcome.DONE, response.headers["ETag"], response.content if request.method == "GET" else None)
        if response.is_success:
            return Answer(Outcome.DONE, was_free=status == 201)
        assert status in (404, 409, 412, 503), response.text
        if request.method != "HEAD" and response.json()["code"] in ("not_primary", "failover_in_progress"):
            return Answer(Outcome.REFUSED)
        return Answer(_OF_STATUS.get(status, Outcome.LOST))


class S3:
    name = "S3"
    methods = (*Rest.methods, "COMPLETE")

    # S3 has one code for a refusal and for a forwarded write that broke off, so only the message tells them apart.
    _REFUSALS = ("is taking over as the primary", "is no longer the primary", "This site is a secondary")

    def __init__(self, process, token):
        self._client = boto(process.url, token, read_timeout=_TIMEOUT)
        self._hasty_client = boto(process.url, token, read_timeout=_SHORT_TIMEOUT)

    def close(self):
        self._client.close()
        self._hasty_client.close()

    def prepare(self, request, hangs_up=False):
        """As for REST. A completion's part is uploaded here, and if that fails the completion is never sent."""
        client = self._hasty_client if hangs_up else self._client
        arguments = {"Bucket": request.type, "Key": request.key}
        if request.method == "PUT":
            arguments["Body"] = request.value.content
        if request.method != "COMPLETE":
            return partial(self._send, getattr(client, f"{request.method.lower()}_object"), arguments)
        try:
            arguments |= upload_parts(self._client, request.type, request.key, [request.value.content])
        except (BotoCoreError, ClientError):
            return lambda request: Answer(Outcome.REFUSED)
        return partial(self._send, client.complete_multipart_upload, arguments)

    def _send(self, operation, arguments, request):
        arguments |= {"IfMatch": request.if_match.etags[self.name]} if request.if_match else {}
        arguments |= {"IfNoneMatch": "*"} if request.if_none_match else {}
        try:
            answer = operation(**arguments)
            return Answer(Outcome.DONE, answer.get("ETag"), answer["Body"].read() if "Body" in answer else None)
        except EndpointConnectionError:
            return Answer(Outcome.REFUSED)
        except BotoCoreError:
            return Answer(Outcome.LOST)
        except ClientError as error:
            return Answer(self._outcome_of(**error.response["Error"]))

    def _outcome_of(self, Code, Message, **_):
        """The answer to a HEAD has no body, so its code is its status."""
        if Code in ("NoSuchKey", "404"):
            return Outcome.NOT_FOUND
        if Code == "PreconditionFailed":
            return Outcome.FAILED_CONDITION
        if Code == "NoSuchUpload" or any(words in Message for words in self._REFUSALS):
            return Outcome.REFUSED
        assert Code in ("ServiceUnavailable", "503"), f"{Code}: {Message}"
        return Outcome.LOST
