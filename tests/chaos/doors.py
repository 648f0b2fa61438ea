"""The ways into a site. Each turns an upload or a download into a request that needs no other credentials."""

import hashlib
import json
import struct
import zlib
from contextlib import suppress
from urllib.parse import urlsplit
from xml.etree import ElementTree

import httpx
from botocore.auth import S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

LOST_ANSWER = (httpx.NetworkError, httpx.RemoteProtocolError)
PUBLIC = "job_artifact"
_SECONDS_FOR_COPIES = 3


def rest(process, keys, method, name, content=None):
    query = {"timeout": _SECONDS_FOR_COPIES} if method == "PUT" else {}
    return _with_token(process, keys, method, f"blobs/{name}", content=content, params=query)


def batch(process, keys, _, name, content):
    type, _, key = name.partition("/")
    head = json.dumps({"key": key}).encode()
    lengths = struct.pack(">IQ", len(head), len(content))
    body = lengths + struct.pack(">I", zlib.crc32(lengths + head)) + head + content + hashlib.sha256(content).digest()
    return _with_token(process, keys, "POST", f"batches/{type}", content=body, params={"timeout": _SECONDS_FOR_COPIES})


def link(process, keys, method, name, content=None):
    """None if the site gives no link just now."""
    type, _, key = name.partition("/")
    with suppress(*LOST_ANSWER):
        asked = _with_token(process, keys, "POST", "links", json={"type": type, "key": key, "method": method})
        if (answer := process.http.send(asked)).status_code != 503:
            url = urlsplit(answer.raise_for_status().json()["url"])
            return _request(method, f"{process.url}{url.path}?{url.query}", content=content)
    return None


def s3(process, keys, method, name, content=None):
    request = AWSRequest(method, f"{process.url}/{name}")
    S3SigV4QueryAuth(Credentials(keys.access_key_id, keys.secret_access_key), "s3", "us-east-1").add_auth(request)
    return _request(method, request.url, content=content)


def lfs(process, keys, method, name, content=None):
    repository, _, oid = name.partition("/")[2].rpartition("/")
    return lfs_call(process, keys, method, f"{repository}/objects/{oid}", content=content)


def lfs_call(process, keys, method, path, **body):
    return _request(method, f"{process.url}/lfs/{path}", headers=_bearer(keys), **body)


def public(process, _, method, name):
    return _request(method, f"{process.url}/{name}")


def outcome(response):
    """What a ledger's entry keeps of any door's answer."""
    if response.is_success:
        is_blob = response.request.method == "PUT" and response.headers.get("content-type") == "application/json"
        id = response.json()["id"] if is_blob else response.headers.get("x-amz-version-id")
        return {"status": response.status_code, "id": id}
    if "xml" in response.headers.get("content-type", ""):
        return {"status": response.status_code, "code": ElementTree.fromstring(response.content).findtext("Code")}
    return {"status": response.status_code, "code": response.json().get("code") if response.content else None}


def _with_token(process, keys, method, path, **options):
    return _request(method, f"{process.url}/api/v1/{path}", headers=_bearer(keys), **options)


def _bearer(keys):
    return {"Authorization": f"Bearer {keys.token}"}


def _request(method, url, **options):
    """It outwaits every freeze: a write that was given up could commit after the next."""
    return httpx.Request(method, url, extensions={"timeout": httpx.Timeout(60).as_dict()}, **options)
