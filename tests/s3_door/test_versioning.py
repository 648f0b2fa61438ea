"""S3's versions, delete markers, Object Lock and lifecycle, and that they are REST's too."""

import secrets
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError

from tests.support.clocks import in_days, set_clock
from tests.support.s3_clients import error_of, keys_in, new_keys, read, refused, send, signed, upload_parts
from tests.support.waiting import eventually


def switch(client, bucket, status):
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})


def put(client, bucket, key, body=b"", **more):
    return client.put_object(Bucket=bucket, Key=key, Body=body, **more).get("VersionId")


def listed(client, bucket, **more):
    """Entries and folders, read one to a page so that their order shows."""
    pages = client.get_paginator("list_object_versions").paginate(Bucket=bucket, MaxKeys=1, **more)
    found = [
        each
        for page in pages
        for kind in ("Versions", "DeleteMarkers", "CommonPrefixes")
        for each in page.get(kind, [])
    ]
    return [each.get("Prefix") or (each["Key"], each["VersionId"], each["IsLatest"]) for each in found]


@pytest.fixture
def locked_bucket(direct):
    direct.create_bucket(Bucket=(bucket := f"locked{secrets.token_hex(4)}"), ObjectLockEnabledForBucket=True)
    return bucket


def test_versions_and_markers(client, primary, bucket):
    put(client, bucket, "key", b"before")
    switch(client, bucket, "Enabled")
    first, second = put(client, bucket, "key", b"same"), put(client, bucket, "key", b"same")
    marker = client.delete_object(Bucket=bucket, Key="key")["VersionId"]
    put(client, bucket, "folder/gone")
    client.delete_object(Bucket=bucket, Key="folder/gone")
    rest = [("key", id, False) for id in (second, first, "null")]
    assert listed(client, bucket, Delimiter="/") == ["folder/", ("key", marker, True), *rest]
    assert [str(version.id) for version in primary.client.versions(bucket, "key")][:2] == [second, first]

    with pytest.raises(ClientError) as raised:
        client.head_object(Bucket=bucket, Key="key")
    assert raised.value.response["ResponseMetadata"]["HTTPHeaders"]["x-amz-delete-marker"] == "true"
    with refused(405, "MethodNotAllowed"):
        read(client, bucket, "key", VersionId=marker)
    assert (keys_in(client, bucket), read(client, bucket, "key", VersionId="null")) == ([], b"before")
    with refused(409, "BucketNotEmpty"):
        client.delete_bucket(Bucket=bucket)

    assert client.delete_object(Bucket=bucket, Key="key", VersionId=marker)["DeleteMarker"]
    assert client.head_object(Bucket=bucket, Key="key")["VersionId"] == second
    client.copy_object(Bucket=bucket, Key="key", CopySource={"Bucket": bucket, "Key": "key", "VersionId": "null"})
    assert read(client, bucket, "key") == b"before"
    client.put_object_tagging(
        Bucket=bucket, Key="key", VersionId=first, Tagging={"TagSet": [{"Key": "a", "Value": ""}]}
    )
    assert [
        len(client.get_object_tagging(Bucket=bucket, Key="key", VersionId=id)["TagSet"]) for id in (first, second)
    ] == [1, 0]


def test_while_suspended_only_the_null_version_is_replaced(direct, primary, bucket):
    put(direct, bucket, "key", b"before")
    switch(direct, bucket, "Enabled")
    kept = put(direct, bucket, "key", b"kept")
    switch(direct, bucket, "Suspended")
    assert [put(direct, bucket, "key", body) for body in (b"1", b"2")] == [None, None]
    assert direct.delete_object(Bucket=bucket, Key="key")["VersionId"] == "null"
    assert listed(direct, bucket) == [("key", "null", True), ("key", kept, False)]
    assert len(list(primary.client.trash(bucket))) == 3
    assert direct.get_bucket_versioning(Bucket=bucket)["Status"] == "Suspended"


def test_a_client_that_deletes_each_page_empties_the_bucket(direct, primary, bucket):
    switch(direct, bucket, "Enabled")
    for key in ("a", "b"):
        oldest, *_ = [put(direct, bucket, key) for _ in range(3)]
    primary.client.restore(bucket, id=oldest, replace=True)
    with refused(400, "InvalidArgument"):
        direct.delete_object(Bucket=bucket, Key="b", VersionId="")
    direct.delete_object(Bucket=bucket, Key="a")
    for page in direct.get_paginator("list_object_versions").paginate(Bucket=bucket, MaxKeys=1):
        entries = [*page.get("Versions", []), *page.get("DeleteMarkers", [])]
        names = [{"Key": entry["Key"], "VersionId": entry["VersionId"]} for entry in entries]
        assert len(direct.delete_objects(Bucket=bucket, Delete={"Objects": names})["Deleted"]) == len(names)
    direct.delete_bucket(Bucket=bucket)


def test_object_lock(client, primary, connect, locked_bucket):
    bucket, until = locked_bucket, in_days(2).replace(microsecond=0)
    configuration = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "GOVERNANCE", "Years": 1}}}
    client.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=configuration)
    assert client.get_object_lock_configuration(Bucket=bucket)["ObjectLockConfiguration"] == configuration
    assert next(type for type in primary.client.types() if type.name == bucket).retention.seconds == 365 * 86_400
    with refused(409, "InvalidBucketState"):
        switch(client, bucket, "Suspended")

    by_default = {"Key": "default", "VersionId": put(client, bucket, "default")}
    upload = upload_parts(client, bucket, "own", [b"1"], ObjectLockMode="COMPLIANCE", ObjectLockRetainUntilDate=until)
    own = {"Key": "own", "VersionId": client.complete_multipart_upload(**upload)["VersionId"]}
    held = {"Key": "held", "VersionId": put(client, bucket, "held", ObjectLockLegalHoldStatus="ON")}
    head = client.head_object(Bucket=bucket, **own)
    assert (head["ObjectLockMode"], head["ObjectLockRetainUntilDate"]) == ("COMPLIANCE", until)
    primary.client.lock(bucket, key="own", mode="compliance", until=(until := until + timedelta(microseconds=7)))
    client.put_object_legal_hold(Bucket=bucket, **own, LegalHold={"Status": "OFF"})  # has a secondary catch up
    retention = client.get_object_retention(Bucket=bucket, **own)["Retention"]
    client.put_object_retention(Bucket=bucket, **own, Retention=retention)
    with refused(403, "AccessDenied"):
        shorter = retention | {"RetainUntilDate": until - timedelta(microseconds=1)}
        client.put_object_retention(Bucket=bucket, **own, Retention=shorter, BypassGovernanceRetention=True)
    with refused(400, "InvalidArgument"):
        put(client, bucket, "past", ObjectLockMode="COMPLIANCE", ObjectLockRetainUntilDate=in_days(-1))

    everything = {"Bucket": bucket, "Delete": {"Objects": [by_default, own, held]}, "BypassGovernanceRetention": True}
    writer = connect(primary, new_keys(primary, "write"))
    assert len(writer.delete_objects(**everything)["Errors"]) == 3
    with refused(403, "AccessDenied"):
        put(writer, bucket, "brief", ObjectLockMode="GOVERNANCE", ObjectLockRetainUntilDate=until)
    assert [each["Key"] for each in client.delete_objects(**everything)["Deleted"]] == ["default"]
    client.put_object_legal_hold(Bucket=bucket, **held, LegalHold={"Status": "OFF"})
    assert [each["Code"] for each in client.delete_objects(**everything)["Errors"]] == ["AccessDenied"]
    assert keys_in(client, bucket) == ["own"]


def test_a_rule_for_the_whole_bucket_is_the_types_own_setting(direct, primary, keys, type, bucket):
    def settings():
        return next((each.expire_after, each.keep_versions) for each in primary.client.types() if each.name == type)

    def rules():
        return direct.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]

    general = {"ID": "all", "Status": "Enabled", "Filter": {}, "Expiration": {"Days": 30}}
    narrow = {"Prefix": "tmp/", "Tags": [{"Key": "a", "Value": "1"}], "ObjectSizeGreaterThan": 0}
    some = {"ID": "some", "Status": "Enabled", "Filter": {"And": narrow}, "Expiration": {"Days": 1}}
    direct.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [general, some]})
    assert (rules(), settings()) == ([general, some], (30 * 86_400, None))
    primary.client.change_type(type, expire_after=None, keep_versions=86_400)
    assert [rule.get("NoncurrentVersionExpiration") or rule for rule in rules()] == [some, {"NoncurrentDays": 1}]

    for filter in ("<Filter><Prefx>a</Prefx></Filter>", "<Filter><Prefix>a</Prefix><Prefix/></Filter>", "<Filtr/>"):
        rule = f"<Rule><Status>Enabled</Status>{filter}<Expiration><Days>1</Days></Expiration></Rule>"
        body = f"<LifecycleConfiguration>{rule}</LifecycleConfiguration>".encode()
        assert error_of(send(signed(keys, "PUT", f"{primary.url}/{bucket}?lifecycle", body))) == (400, "MalformedXML")
    direct.delete_bucket_lifecycle(Bucket=bucket)
    assert settings() == (None, None)


@pytest.mark.long
def test_lifecycle_rules_expire_what_they_select_and_nothing_else(sites, connect):
    site = sites.new("primary").start()
    client, bucket = connect(site, new_keys(site)), "upload"
    switch(client, bucket, "Enabled")
    actions = {
        "logs/": {"Expiration": {"Days": 1}},
        "young/": {"Expiration": {"Days": 3}, "NoncurrentVersionExpiration": {"NoncurrentDays": 3}},
        "few/": {"NoncurrentVersionExpiration": {"NoncurrentDays": 1, "NewerNoncurrentVersions": 1}},
        "marked/": {"Expiration": {"ExpiredObjectDeleteMarker": True}},
        "parts/": {"AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1}},
    }
    rules = [{"Status": "Enabled", "Filter": {"Prefix": prefix}, **action} for prefix, action in actions.items()]
    rules.append({"Status": "Enabled", "Filter": {"Tag": {"Key": "a", "Value": "1"}}, "Expiration": {"Days": 1}})
    rules.append({"Status": "Disabled", "Filter": {}, "Expiration": {"Days": 1}})
    versions = {key: [put(client, bucket, key) for _ in range(3)][::-1] for key in ("few/a", "logs/a", "young/a")}
    put(client, bucket, "tagged", Tagging="a=1&b=2")
    put(client, bucket, "tagged-otherwise", Tagging="a=2")
    put(client, bucket, "marked/hiding")
    for key in ("marked/hiding", "marked/lone"):
        client.delete_object(Bucket=bucket, Key=key)
    for key in ("parts/a", "other"):
        upload_parts(client, bucket, key, [b"1"])
    client.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})

    site.settings["upload_expiry"] = "9d"
    set_clock(site, "2 days")
    eventually(lambda: keys_in(client, bucket) == ["few/a", "tagged-otherwise", "young/a"])
    assert [id for _, id, _ in listed(client, bucket, Prefix="few/")] == versions["few/a"][:2]
    assert [id for _, id, _ in listed(client, bucket, Prefix="logs/")][1:] == versions["logs/a"]
    assert [id for _, id, _ in listed(client, bucket, Prefix="young/")] == versions["young/a"]
    assert [key for key, _, _ in listed(client, bucket, Prefix="marked/")] == ["marked/hiding"] * 2
    assert [upload["Key"] for upload in client.list_multipart_uploads(Bucket=bucket)["Uploads"]] == ["other"]


def lock_of(mode, until):
    return {"ObjectLockMode": mode, "ObjectLockRetainUntilDate": until}


@pytest.mark.parametrize(
    ("scope", "asked", "default", "mode", "days"),
    [
        ("create", "GOVERNANCE", "compliance", "COMPLIANCE", 2),
        ("create", "COMPLIANCE", "governance", "COMPLIANCE", 2),
        ("admin", "GOVERNANCE", "compliance", "GOVERNANCE", 1),
    ],
)
def test_a_multipart_upload_does_not_escape_the_default_retention(
    primary, connect, bucket, type, scope, asked, default, mode, days
):
    primary.client.change_type(type, versioning=True, retention={"mode": "governance", "seconds": 60})
    client = connect(primary, new_keys(primary, scope))
    upload = upload_parts(client, bucket, "key", [b"1"], **lock_of(asked, in_days(1)))
    primary.client.change_type(type, retention={"mode": default, "seconds": 2 * 86_400})
    client.complete_multipart_upload(**upload)
    found = client.head_object(Bucket=bucket, Key="key")
    assert found["ObjectLockMode"] == mode
    assert in_days(days - 0.1) < found["ObjectLockRetainUntilDate"] < in_days(days + 0.1)


def test_a_repeat_is_not_acknowledged_without_its_lock(primary, connect, locked_bucket):
    client = connect(primary, new_keys(primary, "create"))
    first = put(client, locked_bucket, "key", **lock_of("GOVERNANCE", in_days(1)))
    assert put(client, locked_bucket, "key", **lock_of("GOVERNANCE", in_days(1.001))) == first
    stronger = lock_of("GOVERNANCE", in_days(2)), lock_of("COMPLIANCE", in_days(1)), {"ObjectLockLegalHoldStatus": "ON"}
    for lock in stronger:
        with refused(403, "AccessDenied"):
            put(client, locked_bucket, "key", **lock)


@pytest.mark.parametrize("status", ["Enabled", "Suspended"])
def test_a_conditional_delete_of_no_object_changes_nothing(direct, bucket, status):
    etag = direct.put_object(Bucket=bucket, Key="key")["ETag"]
    switch(direct, bucket, "Enabled")
    direct.delete_object(Bucket=bucket, Key="key")
    switch(direct, bucket, status)
    before = listed(direct, bucket)
    with refused(404, "NoSuchKey"):
        direct.delete_object(Bucket=bucket, Key="key", IfMatch=etag)
    answer = direct.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "key", "ETag": etag}]})
    assert [error["Code"] for error in answer["Errors"]] == ["NoSuchKey"]
    assert listed(direct, bucket) == before


def test_an_empty_version_id_does_not_delete_the_live_object(direct, bucket):
    put(direct, bucket, "key")
    answer = direct.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "key", "VersionId": ""}]})
    assert [error["Code"] for error in answer["Errors"]] == ["InvalidArgument"]
    assert keys_in(direct, bucket) == ["key"]


def test_putting_back_lifecycle_rules_does_not_round_them(direct, primary, bucket, type):
    def put_rules():
        direct.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})
        return next((each.expire_after, each.keep_versions) for each in primary.client.types() if each.name == type)

    primary.client.change_type(type, versioning=True, expire_after=12 * 3600, keep_versions=36 * 3600)
    rules = direct.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]
    assert put_rules() == (12 * 3600, 36 * 3600)
    rules[0]["Expiration"]["Days"] = 2
    assert put_rules() == (48 * 3600, 36 * 3600)
