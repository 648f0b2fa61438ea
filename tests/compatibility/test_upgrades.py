"""Sites that run the real 0.1.0: upgrades, downgrades and mixed pairs."""

import os
from contextlib import closing

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import S3
from tests.support.damage import back_up, flip_a_byte
from tests.support.s3_clients import boto, new_keys, upload_parts
from tests.support.sites import archive_of, assert_settled, problem_of, start_all
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]
ADDED_SINCE = {"attributes": {}, "wait_for_copies": 0, "s3": False}
ADDED_SINCE |= {"versioning": False, "keep_versions": None, "retention": None, "public": False}


def all_that_it_knows(site):
    status = site.status()
    routes = ["types", "checksums/upload", "trash/upload"]
    routes += ["tokens", "sites"] if status["role"] == "primary" else ["registry/upload", "stranded"]
    known = {route: site.http.get(route).raise_for_status().json()["items"] for route in routes}
    for item in (item for items in known.values() for item in items):
        for field, default in ADDED_SINCE.items():
            assert item.pop(field, default) == default
    for other in known.get("sites", ()):
        other.pop("last_contact_at", None)
    counts = {name: count for name, count in status["types"]["upload"].items() if name.endswith("count")}
    return known | counts | {name: status.get(name) for name in ("role", "epoch", "position", "downloaded_bytes")}


@pytest.mark.parametrize("store_kind", ["folder", S3])
def test_a_pair_with_a_past_upgrades_by_a_restart_and_can_go_back(pair_with, postgres, released):
    secondary, primary = pair = pair_with(released, released)
    files = {name: name.encode() for name in ("kept", "deleted", "replaced", "old/pruned", "tmp/excluded", "lost")}
    secondary.client.put_archive("upload", archive_of(files))
    secondary.client.add_token("ci", "write")
    primary.client.promote()
    eventually(lambda: secondary.role_now() == "secondary")
    primary.client.delete("upload", "deleted")
    primary.client.put("upload", "replaced", b"new")
    assert_settled(primary, secondary)
    primary.client.control_site("primary", exclude=["upload/old", "upload/lost"])
    primary.client.prune_site("primary")
    eventually(lambda: len(list(secondary.client.trash("upload"))) == 4)
    primary.client.control_site("primary", exclude=["upload/old", "upload/lost", "upload/tmp"])
    backup = back_up(primary, postgres)
    primary.client.put("upload", "stranded", b"forgotten")
    primary.client.wait_until_verified(60)
    primary.stop()
    primary.start(database_url=backup)
    eventually(lambda: secondary.status()["stranded_count"] == 1 and secondary.status()["in_sync"])
    eventually(lambda: primary.counts()["checksummed_count"] == 5 and not primary.status()["open_request_count"])
    before = [all_that_it_knows(site) for site in pair]

    for geoblob in (None, released, None):
        for site in pair:
            site.stop()
            site.program = geoblob
            if geoblob:
                assert site.run_here("migrate", "--to", "0002").returncode == 0
        start_all(*pair)
        eventually(lambda: secondary.status()["in_sync"])
        assert [all_that_it_knows(site) for site in pair] == before

    assert secondary.client.return_stranded().live_count == 1
    assert primary.client.restore("upload", key="deleted").count == 1
    primary.client.control_site("primary", exclude=[])
    assert_settled(primary, secondary)
    assert primary.contents() == files | {"replaced": b"new", "stranded": b"forgotten"}
    assert secondary.status()["downloaded_bytes"] == before[0]["downloaded_bytes"]


@pytest.mark.parametrize("old", ["primary", "secondary"])
def test_a_mixed_pair_replicates_heals_and_fails_over(pair_with, released, old):
    a, b = pair = pair_with(*(released if role == old else None for role in ("primary", "secondary")))
    for primary, secondary in ((a, b), (b, a)):
        contents = {f"{primary.role}/{size}": os.urandom(size) for size in (0, 100, SMALL_BLOB + 1)}
        blobs = [primary.client.put("upload", key, content) for key, content in contents.items()]
        primary.client.put("upload", "deleted", b"1")
        primary.client.delete("upload", "deleted")
        assert_settled(primary, secondary)
        for site, blob in zip(pair, blobs[1:], strict=True):
            flip_a_byte(site.file_of(blob))
            site.client.reverify("upload", key=blob.key)
            eventually(lambda site=site, blob=blob: site.file_of(blob).read_bytes() == contents[blob.key])  # noqa: B023
        assert_settled(primary, secondary)

        assert secondary.client.promote().promoted
        eventually(lambda primary=primary: primary.role_now() == "secondary")
        assert_settled(secondary, primary)
        assert secondary.contents().items() >= contents.items()
    assert all("read again" not in site.log.read_text() for site in pair)


def test_an_old_secondary_copies_s3s_objects_and_gets_their_attributes_with_its_upgrade(pair_with, released):
    primary, secondary = pair = pair_with(None, released)
    with closing(boto(primary.url, keys := new_keys(primary))) as client:
        client.create_bucket(Bucket="removed")
        client.put_object(Bucket="removed", Key="key")
        client.delete_object(Bucket="removed", Key="key")
        client.delete_bucket(Bucket="removed")
        etag = client.put_object(Bucket="upload", Key="key", Body=b"1", Tagging="a=1")["ETag"]
        upload_parts(client, "upload", "unfinished", [b"1"])
        client.put_object(Bucket="job-artifact", Key="../odd//key/")
    pair.settle()
    assert secondary.counts("job_artifact")["verified_count"] == 1
    assert [problem["code"] for problem in primary.status()["secondaries"][0]["problems"]] == ["outdated"]
    primary.client.delete_prefix("job_artifact", "")
    refusal = secondary.http.post("promote", json={})
    assert problem_of(refusal) and "Upgrade it first" in refusal.text

    secondary.stop()
    secondary.program = None
    secondary.start()
    eventually(lambda: secondary.client.checksum("upload", "key").attributes)
    pair.settle()
    assert secondary.status()["downloaded_bytes"] == 1
    eventually(lambda: primary.status()["secondaries"][0]["healthy"])
    primary.stop()
    with closing(boto(secondary.url, keys)) as client:
        assert client.head_object(Bucket="upload", Key="key")["ETag"] == etag

    for site in pair:
        site.stop()
        assert site.run_here("migrate", "--to", "0002").returncode == 0
        site.program = released
    start_all(*pair)
    assert_settled(primary, secondary)
    assert primary.contents() == {"key": b"1"}
    eventually(lambda: sum(path.stat().st_size for path in primary.blob_files()) == 1)  # the part is gone
