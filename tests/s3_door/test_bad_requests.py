"""Each gets S3's own code, and stores nothing."""

import base64
import hashlib
import os
import zlib
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import httpx
import pytest

from tests.support import raw_http
from tests.support.s3_clients import MIB, error_of, send, signed
from tests.support.waiting import eventually

SIZE = 200_000
CONTENT = os.urandom(SIZE)
CRC32 = base64.b64encode(zlib.crc32(CONTENT).to_bytes(4))
EMPTY = hashlib.sha256().hexdigest()
SIGNED, WITH_TRAILER = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"


@pytest.fixture
def url(site, primary, bucket, type):
    """Of a key that must still be absent at the end."""
    yield f"{site.url}/{bucket}/key"
    assert "key" not in primary.live_keys(type)


def in_chunks(keys, url, form, checksum=CRC32, size=SIZE):
    """The request, and the pieces of its body."""
    headers = {"X-Amz-Content-SHA256": form, "x-amz-decoded-content-length": str(size)}
    request = signed(
        keys, "PUT", url, headers=headers | ({"x-amz-trailer": "x-amz-checksum-crc32"} if "TRAILER" in form else {})
    )
    signatures = [request.headers["Authorization"].rpartition("=")[2]]

    def sign(kind, *hashes):
        lines = [f"AWS4-HMAC-SHA256-{kind}", request.context["timestamp"], request.signer.credential_scope(request)]
        signatures.append(request.signer.signature("\n".join([*lines, signatures[-1], *hashes]), request))
        return signatures[-1].encode()

    pieces = []
    for chunk in (CONTENT[:65536], CONTENT[65536:131072], CONTENT[131072:], b""):
        extension = b";chunk-signature=" + sign("PAYLOAD", EMPTY, hashlib.sha256(chunk).hexdigest())
        pieces.append(b"%x%s\r\n%s" % (len(chunk), b"" if "UNSIGNED" in form else extension, chunk and chunk + b"\r\n"))
    if "TRAILER" in form:
        pieces.append((line := b"x-amz-checksum-crc32:" + checksum) + b"\r\n")
    if form == WITH_TRAILER:
        pieces.append(b"x-amz-trailer-signature:%s\r\n" % sign("TRAILER", hashlib.sha256(line + b"\n").hexdigest()))
    return request, [*pieces, b"\r\n"]


@pytest.mark.parametrize("form", [SIGNED, WITH_TRAILER, "STREAMING-UNSIGNED-PAYLOAD-TRAILER"])
def test_chunked_bodies(primary, type, keys, url, form):
    request, pieces = in_chunks(keys, f"{url}-good", form)
    assert send(request, b"".join(pieces)).status_code == 200
    assert primary.client.get(type, "key-good") == CONTENT

    def outcome(change=list, **wrong):
        request, pieces = in_chunks(keys, url, form, **wrong)
        return error_of(send(request, b"".join(change(pieces))))[1]

    changed = "BadDigest" if "UNSIGNED" in form else "SignatureDoesNotMatch"
    assert outcome(lambda pieces: [pieces[1], pieces[0], *pieces[2:]]) == changed
    assert outcome(lambda pieces: [pieces[0][:-9] + b"changed\r\n", *pieces[1:]]) == changed
    assert outcome(lambda pieces: pieces[:3]) == outcome(lambda pieces: [b"zz", *pieces]) == "IncompleteBody"
    assert outcome(size=len(CONTENT) + 1) == outcome(size=10) == "IncompleteBody"
    if "TRAILER" in form:
        assert outcome(checksum=b"AAAAAA==") == "BadDigest"
        assert outcome(lambda pieces: pieces[:4]) == "MalformedTrailerError"
        assert outcome(lambda pieces: [*pieces[:4], b"x-amz-checksum-crc32:AAAAAA==\r\n", *pieces[5:]]) == changed


def test_signatures(keys, url):
    def outcome(request, **headers):
        for name, value in headers.items():
            del request.headers[name.replace("_", "-")]
            request.headers[name.replace("_", "-")] = value
        return error_of(send(request))

    def put(**changed):
        return signed(keys.model_copy(update=changed), "PUT", url, b"1", {"x-amz-meta-a": "1"})

    assert outcome(put(secret_access_key="wrong")) == (403, "SignatureDoesNotMatch")
    assert outcome(put(access_key_id="GB" + "0" * 18)) == (403, "InvalidAccessKeyId")
    assert outcome(put(), x_amz_meta_a="2") == outcome(put(), Host="other") == (403, "SignatureDoesNotMatch")
    assert outcome(put(), x_amz_meta_b="added") == outcome(put(), x_amz_date="soon") == (403, "AccessDenied")
    assert outcome(put(), Authorization="AWS4-HMAC-SHA256 nonsense") == (400, "AuthorizationHeaderMalformed")
    assert outcome(put(), Authorization="AWS nonsense") == (400, "InvalidArgument")
    assert error_of(send(put(), b"2")) == (400, "XAmzContentSHA256Mismatch")


@pytest.mark.parametrize("minutes", [-16, 16])
def test_a_skewed_clock(keys, url, minutes):
    then = datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=minutes)
    with patch("botocore.auth.get_current_datetime", return_value=then):
        assert error_of(send(signed(keys, "PUT", url, b"1"))) == (403, "RequestTimeTooSkewed")


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_a_presigned_url_expires(site, keys, connect, bucket, url, version):
    address = connect(site, keys, signature_version=version).generate_presigned_url(
        "get_object", {"Bucket": bucket, "Key": "key"}, 1
    )
    eventually(lambda: error_of(httpx.get(address, trust_env=False)) == (403, "AccessDenied"))


def test_two_signed_parameters_cannot_be_folded_into_one(direct, bucket):
    direct.put_object(Bucket=bucket, Key="source", Body=b"1")
    place = {"Bucket": bucket, "Key": "key", "CopySource": f"{bucket}/source"}
    copying = httpx.URL(direct.generate_presigned_url("copy_object", place | {"MetadataDirective": "COPY"}))
    folded = copying.copy_remove_param("x-amz-copy-source").copy_remove_param("x-amz-metadata-directive")
    as_a_put = folded.copy_add_param(f"x-amz-copy-source:{bucket}/source\nx-amz-metadata-directive", "COPY")
    part = httpx.URL(direct.generate_presigned_url("upload_part_copy", place | {"UploadId": "u", "PartNumber": 1}))
    as_a_copy = part.copy_remove_param("uploadId").copy_set_param("partNumber", "1&uploadId=u")
    for changed in (as_a_put, as_a_copy):
        assert error_of(httpx.put(changed, content=b"2", trust_env=False)) == (400, "InvalidArgument")
    assert httpx.put(copying, trust_env=False).status_code == 200


def test_bad_headers(keys, url):
    for headers, expected in (
        ({"Content-MD5": base64.b64encode(bytes(16)).decode()}, (400, "BadDigest")),
        ({"Content-MD5": "short"}, (400, "InvalidDigest")),
        ({"x-amz-checksum-unheard-of": "AAAA"}, (400, "InvalidRequest")),
        ({"X-Amz-Content-SHA256": "nonsense"}, (400, "InvalidArgument")),
        ({"x-amz-meta-long": "x" * 2048}, (400, "MetadataTooLarge")),
        ({"x-amz-tagging": "a=%0A"}, (400, "InvalidTag")),
    ):
        assert error_of(send(signed(keys, "PUT", url, b"1", headers))) == expected


def head_of(request, **more):
    url = httpx.URL(request.url)
    lines = [f"{name}: {value}" for name, value in {**request.headers, "Host": url.netloc.decode(), **more}.items()]
    return "\r\n".join([f"{request.method} {url.raw_path.decode()} HTTP/1.1", *lines, "", ""]).encode()


def test_a_cut_body(site, primary, keys, url):
    def refusals():
        return [
            line
            for line in site.http.get(f"{site.url}/metrics").text.splitlines()
            if 's3_PutObject",status="400"' in line
        ]

    before, request = refusals(), signed(keys, "PUT", url, headers={"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"})
    with raw_http.connect(site) as connection:
        connection.sendall(head_of(request, **{"Content-Length": 2 * MIB}) + bytes(MIB))
    eventually(lambda: refusals() != before and not primary.temporary_files())


def test_a_refusal_comes_before_the_body(primary, keys, bucket):
    request = signed(keys, "PUT", f"{primary.url}/{bucket}/key", headers={"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"})
    with raw_http.connect(primary) as connection:
        connection.sendall(head_of(request, **{"Content-Length": 2**41, "Expect": "100-continue"}))
        answer = raw_http.rest_of(connection)
    assert answer.startswith(b"HTTP/1.1 400") and b"connection: close" in answer and b"EntityTooLarge" in answer


LAUGHS = b'<!DOCTYPE d [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><Delete><Object><Key>&b;</Key></Object></Delete>'


@pytest.mark.parametrize(
    ("body", "code"),
    [
        pytest.param(LAUGHS, "MalformedXML", id="entities"),
        pytest.param(b'<!DOCTYPE d SYSTEM "absent.dtd"><Delete/>', "MalformedXML", id="dtd"),
        pytest.param(b"<Delete>" + b"<a>" * 90_000 + b"</a>" * 90_000 + b"</Delete>", "MalformedXML", id="deep"),
        pytest.param(b"<Delete>" + b"<a/>" * 900_000 + b"</Delete>", "MalformedXML", id="wide"),
        pytest.param(b'<?xml version="1.0" encoding="unknown"?><Delete/>', "MalformedXML", id="encoding"),
        pytest.param(b"<Delete>" + b" " * 5 * MIB + b"</Delete>", "MaxMessageLengthExceeded", id="large"),
    ],
)
def test_hostile_xml(primary, keys, bucket, body, code):
    assert error_of(send(signed(keys, "POST", f"{primary.url}/{bucket}?delete=", body))) == (400, code)
