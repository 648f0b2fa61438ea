import os

import httpx
import pytest

from tests.support.s3_clients import MIB, error_of, keys_in, new_keys


def post(form, content=b"1", **changes):
    return httpx.post(form["url"], data=form["fields"] | changes, files={"file": ("é.txt", content)}, trust_env=False)


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_a_form_stores_its_file(site, keys, connect, bucket, version):
    client, content = connect(site, keys, signature_version=version), os.urandom(2 * MIB)
    fields = {"Content-Type": "a/b", "x-amz-meta-a": "1", "success_action_status": "201", "acl": "private"}
    form = client.generate_presigned_post(bucket, "in/${filename}", fields, [{name: fields[name]} for name in fields])
    answer = post(form, content)
    assert (answer.status_code, "<Key>in/é.txt</Key>" in answer.text) == (201, True)
    assert answer.headers["location"] == f"{site.url}/{bucket}/in/%C3%A9.txt"
    found = client.get_object(Bucket=bucket, Key="in/é.txt")
    assert (found["Body"].read(), found["ContentType"], found["Metadata"]) == (content, "a/b", {"a": "1"})


def test_a_form_may_redirect(direct, bucket):
    fields = {"success_action_redirect": "https://app.example/done?a=1"}
    answer = post(direct.generate_presigned_post(bucket, "key", fields, [dict(fields)]))
    assert answer.status_code == 303
    assert answer.headers["location"].startswith(f"https://app.example/done?a=1&bucket={bucket}&key=key&etag=%22")


def test_a_form_outside_its_policy_stores_nothing(client, site, primary, connect, bucket):
    form = client.generate_presigned_post(bucket, "in/${filename}", Conditions=[["content-length-range", 1, 10]])
    assert error_of(post(form, b"x" * 11)) == (400, "EntityTooLarge")
    assert error_of(post(form, b"")) == (400, "EntityTooSmall")
    assert error_of(post(form, key="out/x")) == error_of(post(form, **{"x-amz-meta-a": "1"})) == (403, "AccessDenied")
    assert error_of(post(form | {"url": f"{site.url}/upload"})) == (403, "AccessDenied")
    assert error_of(post(form, policy=form["fields"]["policy"][::-1])) == (403, "SignatureDoesNotMatch")
    assert error_of(post(form, **{"x-amz-checksum-crc32": "AAAAAA=="})) == (400, "BadDigest")
    assert error_of(post(form, **{"x-ignore-a": "x" * 50_000})) == (400, "MaxPostPreDataLengthExceededError")
    assert error_of(post(client.generate_presigned_post(bucket, "key", ExpiresIn=-5))) == (403, "AccessDenied")
    limited = connect(site, new_keys(primary, "write", prefix="team"))
    assert error_of(post(limited.generate_presigned_post(bucket, "key"))) == (403, "AccessDenied")

    whole = httpx.Request("POST", form["url"], data=form["fields"], files={"file": b"12345"})
    cut = httpx.post(
        form["url"], content=whole.read()[:-8], headers={"Content-Type": whole.headers["content-type"]}, trust_env=False
    )
    assert error_of(cut) == (400, "MalformedPOSTRequest")
    assert keys_in(client, bucket) == []
