"""boto3 aimed at a site, and requests that botocore signs but that no client would send."""

import hashlib
import os
import secrets
from contextlib import contextmanager
from functools import cache
from xml.etree import ElementTree

import boto3
import httpx
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

MIB = 2**20
NO_OTHER_AWS = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}


@cache
def _session():
    return boto3.Session("unused", "unused", region_name="us-east-1")


def new_keys(primary, scope="admin", **limits):
    return primary.client.add_token(f"s3-{secrets.token_hex(4)}", scope, s3=True, **limits)


def boto(url, keys, verify=None, **config):
    """It does not retry, so that a test sees each answer."""
    config = Config(**{"retries": {"total_max_attempts": 1}, "proxies": {}, **config})
    credentials = {"aws_access_key_id": keys.access_key_id, "aws_secret_access_key": keys.secret_access_key}
    return _session().client("s3", endpoint_url=url, verify=verify, config=config, **credentials)


def read(client, bucket, key, **more):
    return client.get_object(Bucket=bucket, Key=key, **more)["Body"].read()


def keys_in(client, bucket, **more):
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, **more)
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def upload_parts(client, bucket, key, parts, **more):
    """Returns the arguments that complete the upload."""
    upload = {"Bucket": bucket, "Key": key}
    upload["UploadId"] = client.create_multipart_upload(**upload, **more)["UploadId"]
    listed = [
        {"PartNumber": number, "ETag": client.upload_part(**upload, PartNumber=number, Body=part)["ETag"]}
        for number, part in enumerate(parts, 1)
    ]
    return upload | {"MultipartUpload": {"Parts": listed}}


@contextmanager
def refused(status, code=None):
    with pytest.raises(ClientError) as raised:
        yield
    answer = raised.value.response
    assert (answer["ResponseMetadata"]["HTTPStatusCode"], answer["Error"]["Code"]) == (status, code or str(status))


def signed(keys, method, url, body=b"", headers=None):
    """A request whose headers may be changed before it is sent. `.signer` can go on to sign its chunks."""
    headers = {"X-Amz-Content-SHA256": hashlib.sha256(body).hexdigest(), **(headers or {})}
    request = AWSRequest(method, url, headers, body)
    request.signer = SigV4Auth(Credentials(keys.access_key_id, keys.secret_access_key), "s3", "anywhere")
    request.signer.add_auth(request)
    return request


def send(request, body=None):
    content = request.data if body is None else body
    return httpx.request(request.method, request.url, headers=dict(request.headers), content=content, trust_env=False)


def error_of(response):
    """The status and code of an S3 error, once its form is checked."""
    error = ElementTree.fromstring(response.content)
    assert (error.tag, error.findtext("RequestId")) == ("Error", response.headers["x-amz-request-id"])
    assert error.findtext("Message")
    return response.status_code, error.findtext("Code")
