"""Who may do what."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from botocore.exceptions import ClientError

from shared.tokens import hash_token, s3_keys_of
from tests.support.machine import assert_one_line_error
from tests.support.s3_clients import keys_in, new_keys, read, refused, upload_parts
from tests.support.sites import problem_of
from tests.support.waiting import eventually


def works(client):
    try:
        return bool(client.list_buckets())
    except ClientError as error:
        assert error.response["Error"]["Code"] == "InvalidAccessKeyId"
        return False


def test_a_key_reaches_only_its_types_and_prefix(site, primary, direct, connect, bucket, type):
    for key in ("team/own", "team-b/x", "other"):
        direct.put_object(Bucket=bucket, Key=key, Body=key)
    direct.put_object(Bucket="upload", Key="team/foreign")
    client = connect(site, new_keys(primary, "write", types=[bucket], prefix="team"))
    client.create_bucket(Bucket=bucket)
    client.copy_object(Bucket=bucket, Key="team/copy", CopySource=f"{bucket}/team/own")
    assert keys_in(client, bucket, Prefix="team") == ["team/copy", "team/own"]
    assert [each["Name"] for each in client.list_buckets()["Buckets"]] == [bucket]
    upload = upload_parts(client, bucket, "team/parts", [])
    del upload["MultipartUpload"]
    for attempt in (
        lambda: read(client, bucket, "team-b/x"),
        lambda: read(client, "upload", "team/foreign"),
        lambda: keys_in(client, bucket),
        lambda: keys_in(client, bucket, Prefix="tea"),
        lambda: client.list_multipart_uploads(Bucket=bucket),
        lambda: client.put_object(Bucket=bucket, Key="teams"),
        lambda: client.copy_object(Bucket=bucket, Key="team/stolen", CopySource=f"{bucket}/other"),
        lambda: client.copy_object(Bucket=bucket, Key="team/stolen", CopySource="upload/team/foreign"),
        lambda: client.upload_part_copy(**upload, PartNumber=1, CopySource=f"{bucket}/other"),
        lambda: client.create_bucket(Bucket="brand-new"),
        lambda: client.delete_bucket(Bucket=bucket),
        lambda: client.delete_bucket_cors(Bucket=bucket),
    ):
        with refused(403, "AccessDenied"):
            attempt()
    answer = client.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "other"}, {"Key": "team/own"}]})
    assert [(each["Key"], each["Code"]) for each in answer["Errors"]] == [("other", "AccessDenied")]
    assert primary.live_keys(type) == ["other", "team-b/x", "team/copy"]


def test_scopes(primary, direct, connect, bucket):
    reader, creator = (connect(primary, new_keys(primary, scope)) for scope in ("read", "create"))
    for _ in range(2):  # a repeat is no overwrite
        creator.put_object(Bucket=bucket, Key="key", Body=b"1")
    own, foreign = (upload_parts(client, bucket, "key", [b"2"]) for client in (creator, direct))
    del foreign["MultipartUpload"]
    for attempt in (
        lambda: reader.put_object(Bucket=bucket, Key="new"),
        lambda: creator.put_object(Bucket=bucket, Key="key", Body=b"2"),
        lambda: creator.complete_multipart_upload(**own),
        lambda: creator.abort_multipart_upload(**foreign),
        lambda: creator.delete_object(Bucket=bucket, Key="key"),
        lambda: creator.delete_object_tagging(Bucket=bucket, Key="key"),
        lambda: creator.create_bucket(Bucket="brand-new"),
    ):
        with refused(403, "AccessDenied"):
            attempt()
    assert read(reader, bucket, "key") == b"1"


def test_keys_follow_their_token(site, primary, connect):
    first = new_keys(primary, "read")
    second, old = primary.client.rotate_token(first.name, overlap=3600), connect(site, first)
    assert works(connect(site, second)) and works(old)
    third = connect(site, primary.client.rotate_token(first.name, overlap=0))
    assert works(third) and not works(old) and not works(connect(site, second))
    primary.client.revoke_token(first.name)
    eventually(lambda: not works(third))
    assert not works(connect(site, new_keys(primary, expires_at=datetime.now(UTC) - timedelta(seconds=5))))


def test_only_a_token_that_asked_for_them_has_keys(primary, connect):
    plain = primary.client.add_token("without-s3", "admin")
    assert plain.access_key_id is None
    assert not works(connect(primary, s3_keys_of(hash_token(plain.token))))
    assert_one_line_error(primary.run("s3-env", "without-s3"), "S3 keys")


def test_the_commands_print_keys_that_work(pair, connect):
    added = pair.primary.run("tokens", "add", "from-command", "--s3")
    lines = dict(line.split("=") for line in added.stdout.splitlines())
    printed = SimpleNamespace(
        access_key_id=lines["AWS_ACCESS_KEY_ID"], secret_access_key=lines["AWS_SECRET_ACCESS_KEY"]
    )
    assert works(connect(pair.secondary, printed))

    script, again = (pair.primary.run("s3-env").stdout for _ in range(2))
    show = 'echo "$AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY$AWS_PROFILE"'
    url, *own = subprocess.check_output(
        ["sh", "-c", script + show], env=os.environ | {"AWS_PROFILE": "x"}, text=True
    ).split()
    assert (script, url, own) == (again, pair.primary.url, list(vars(pair.primary.client.s3_keys("s3")).values()))
    assert not any(secret in site.log.read_text() for site in pair for secret in (own[1], printed.secret_access_key))


def test_a_secondarys_own_admin_token_gets_no_keys(pair, keys):
    path, secondary = f"tokens/{keys.name}/s3", pair.secondary
    secondary.client.status(refresh=True)
    assert problem_of(secondary.http.get(path)) == (403, "forbidden")
    with secondary.http_with(pair.primary.token) as http:
        assert http.get(path).json()["secret_access_key"] == keys.secret_access_key
