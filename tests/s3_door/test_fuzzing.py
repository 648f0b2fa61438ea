"""Whatever they are given, the parsers return the right thing or raise an error that has an S3 code."""

import asyncio
import base64
import json
import tracemalloc
from contextlib import suppress
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from botocore.auth import HmacV1Auth, S3SigV4Auth, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given, settings
from hypothesis import strategies as st

from primary_service.s3.forms import policy
from primary_service.s3.forms.body import read_form
from shared.s3 import chunks, cors, tags, xml
from shared.s3.call import Call
from shared.s3.errors import S3Error
from shared.s3.operations import operation_of
from shared.s3.payload import Payload
from shared.s3.signatures import signature_of
from shared.wire.forwarding import Head
from shared.wire.headers import as_header

many = settings(max_examples=300)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 4), st.binary(max_size=3)), min_size=1, max_size=3)
SIGNERS = st.sampled_from([S3SigV4Auth, S3SigV4QueryAuth, HmacV1Auth])


def edited(content, edits):
    for place, dropped, added in edits:
        place %= len(content) + 1
        content = content[:place] + added + content[place + dropped :]
    return content


async def in_pieces(content, size):
    for start in range(0, len(content), size):
        yield content[start : start + size]


def whole(pieces):
    async def collect():
        return b"".join([piece async for piece in await pieces()])

    return asyncio.run(collect())


def decoded(body, size):
    async def pieces():
        return chunks.decode(in_pieces(body, size), None, {})

    return whole(pieces)


@many
@given(st.lists(st.binary(min_size=1, max_size=40), max_size=4), st.integers(1, 50), EDITS)
def test_chunks(parts, size, edits):
    body = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts) + b"0\r\n\r\n"
    assert decoded(body, size) == b"".join(parts)
    with suppress(S3Error):
        assert decoded(edited(body, edits), size) == decoded(edited(body, edits), 1000)


@many
@given(st.binary(max_size=60) | st.just(b"\r\n--boundar\r\n--"), st.integers(1, 300), EDITS)
def test_forms(content, size, edits):
    def file_in(body):
        async def pieces():
            return (await read_form("multipart/form-data; boundary=boundary", in_pieces(body, size))).content

        return whole(pieces)

    part = b'--boundary\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    body = part % (b"key", b"a") + part % (b"file", content) + part % (b"after", b"b") + b"--boundary--\r\n"
    assert file_in(body) == content
    with suppress(S3Error):
        file_in(edited(body, edits))


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | TEXT
    | st.sampled_from(["eq", "$key", "starts-with", "content-length-range"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=6,
)


@many
@given(st.lists(JSON, max_size=3), EDITS)
def test_policies(conditions, edits):
    text = json.dumps({"expiration": "2999-01-01T00:00:00Z", "conditions": conditions}).encode()
    for each in (text, edited(text, edits)):
        with suppress(S3Error):
            policy.enforce(base64.b64encode(each).decode(), {"key": "a", "uncovered": "b"}, 10)
            raise AssertionError("a field without a condition was let through")


@many
@given(
    st.text(st.characters(codec="utf-8", min_codepoint=32, max_codepoint=0xFFFD) | st.sampled_from("\r\n\t<&]>")), EDITS
)
def test_documents(text, edits):
    rule = {"AllowedOrigin": "*", "AllowedMethod": "GET", "MaxAgeSeconds": 5}
    written = xml.document("Root", {"Tag": {"Key": "k", "Value": text}, "CORSRule": rule})
    assert ElementTree.fromstring(written).findtext("{*}Tag/{*}Value") == text
    with suppress(S3Error):
        root = xml.parse(edited(written, edits), "Root")
        cors.rules_in(root)
        tags.tags_in(root.iter("Tag"), 10)


def test_a_long_namespace_is_not_copied_into_each_element():
    body = b'<Root xmlns="%s">%s</Root>' % (b"n" * 100_000, b"".join(b"<a%d/>" % number for number in range(1500)))
    tracemalloc.start()
    try:
        assert len(xml.parse(body, "Root")) == 1500
        assert tracemalloc.get_traced_memory()[1] < 50 * len(body)
    finally:
        tracemalloc.stop()


def signed_head(signer, key, prefix, note):
    url = f"http://site/bucket/{quote(key)}?versionId={quote(prefix, safe='')}"
    request = AWSRequest("GET", url, {"x-amz-meta-note": note, "Host": "site"})
    signer(Credentials("KEY", "secret"), "s3", "region").add_auth(request)
    headers = [(name.lower(), as_header(value)) for name, value in request.headers.items()]
    return Head(method="GET", path=urlsplit(request.url).path, query=urlsplit(request.url).query, headers=headers)


def verified(head):
    signature_of(call := Call(head, None)).verify("secret")
    return call.bucket, call.key, call.query["versionId"], call.headers["x-amz-meta-note"].split()


@many
@given(SIGNERS, TEXT.filter(bool), TEXT.filter(bool), st.text("ab é", max_size=6), st.integers(0, 99), EDITS)
def test_botocores_signatures_hold_and_cover_the_request(signer, key, version, note, which, edits):
    head = signed_head(signer, key, version, note)
    meant = ("bucket", key, version, as_header(note).split())
    assert verified(head) == meant

    texts = [head.path, head.query, *(value for _, value in head.headers)]
    texts[which] = edited(texts[(which := which % len(texts))].encode("latin-1"), edits).decode("latin-1")
    headers = [(name, value) for (name, _), value in zip(head.headers, texts[2:], strict=True)]
    with suppress(S3Error):
        assert verified(Head(method="GET", path=texts[0], query=texts[1], headers=headers)) == meant


HEADERS = st.sampled_from(
    [
        "authorization",
        "date",
        "x-amz-date",
        "content-md5",
        "content-length",
        "x-amz-content-sha256",
        "x-amz-trailer",
        "x-amz-checksum-crc32",
        "x-amz-decoded-content-length",
        "x-amz-sdk-checksum-algorithm",
        "x-amz-tagging",
    ]
)
BYTES = st.text(st.characters(max_codepoint=255), max_size=20)
VALUES = BYTES | st.sampled_from(
    [
        "AWS a:b",
        "AWS4-HMAC-SHA256 Credential=,SignedHeaders=,Signature=",
        "99991399T000000Z",
        "1 Jan 9999 23:59:59 -2359",
    ]
)


@many
@given(BYTES, BYTES, st.lists(st.tuples(HEADERS, VALUES), max_size=4))
def test_any_head(path, query, headers):
    call = Call(Head(method="PUT", path=path, query=query, headers=headers), None)
    for parse in (operation_of, lambda call: Payload(call, 10), lambda call: tags.tags_in_header(call.headers)):
        with suppress(S3Error):
            parse(call)
    with suppress(S3Error):
        signature_of(call).verify("secret")
        raise AssertionError("a request that nobody signed was let through")
