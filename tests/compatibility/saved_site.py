"""A small pair with something of everything, saved as backups and stores with what its sites answered."""

import hashlib
import json
import shutil
from contextlib import closing
from datetime import UTC, datetime

from tests.support.machine import write_tree
from tests.support.s3_clients import boto, upload_parts
from tests.support.sites import archive_of
from tests.support.waiting import eventually

SITE_TOKEN = "of-the-saved-secondary"
_FOR_GOOD = dict.fromkeys(("trash_retention", "reverify_every", "event_retention"), "36500d")
SETTINGS = {"admin_token": "of-the-saved-admin", **_FOR_GOOD}
_TYPES = ("upload", "wiki", "records", "lfs_object", "lfs_lock")
_EVENTS = "events?type=records"


def pair_in(sites):
    return sites.unstarted_pair(site_token=SITE_TOKEN, **SETTINGS)


def answers_of(site, routes):
    """The items of each listing, and the checksum of each download."""

    def answer(response):
        is_listing = response.headers["content-type"] == "application/json"
        return response.json()["items"] if is_listing else hashlib.sha256(response.content).hexdigest()

    return {route: answer(site.http.get(route).raise_for_status()) for route in routes}


def save(sites, folder):
    pair = pair_in(sites)
    pair.primary.start()
    pair.secondary.start()
    _write_blobs(pair)
    _write_through_other_doors(pair.primary)
    pair.settle()
    assert pair.primary.http.post("audits", json={}).json()["agree"]
    eventually(lambda: answers_of(pair.primary, [_EVENTS]) == answers_of(pair.secondary, [_EVENTS]))

    answers = {site.role: answers_of(site, _routes_of(site)) for site in pair}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n")
    for site in reversed([*pair]):
        site.stop()
        assert site.run_here("backup", "create", folder / f"{site.role}.zip").returncode == 0
        shutil.copytree(site.store, folder / site.role, ignore=shutil.ignore_patterns("tmp"))


def _write_blobs(pair):
    client = pair.primary.client
    client.put_type("wiki", replication_enabled=False, expire_after=50 * 365 * 86_400)
    client.put("wiki", "not replicated", b"only at the primary")
    client.put("upload", "described", b"text", content_type="text/plain", metadata={"commit": "9fceb02"})
    client.put_archive("upload", archive_of({"empty": b"", "é/ü": b"1", "replaced": b"old", "deleted": b"gone"}))
    client.add_token("ci", "create", types=["upload"], prefix="builds")
    client.control_site("secondary", exclude=["upload/tmp"], bandwidth_limit=10**9)
    hook = {"name": "never-due", "url": pair.secondary.url, "events": ["site.removed"]}
    pair.primary.http.post("webhooks", json=hook).raise_for_status()
    pair.settle()
    client.put("upload", "replaced", b"new")
    client.delete("upload", "deleted")


def _write_through_other_doors(primary):
    tree = write_tree(primary.dir / "tree", {"folder/file": b"in a tree"})
    (tree / "link").symlink_to("folder/file")
    assert primary.run("push", "-a", tree, "upload/tree").returncode == 0

    lfs = f"{primary.url}/lfs/game"
    primary.http.put(f"{lfs}/objects/{hashlib.sha256(b'art').hexdigest()}", content=b"art").raise_for_status()
    primary.http.post(f"{lfs}/locks", json={"path": "art.psd"}).raise_for_status()

    with closing(boto(primary.url, primary.client.add_token("s3", "admin", s3=True))) as s3:
        s3.create_bucket(Bucket="records", ObjectLockEnabledForBucket=True)
        rule = {"Status": "Enabled", "Filter": {"Prefix": "old/"}, "Expiration": {"Days": 20_000}}
        s3.put_bucket_lifecycle_configuration(Bucket="records", LifecycleConfiguration={"Rules": [rule]})
        lock = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": datetime(2100, 1, 1, tzinfo=UTC)}
        s3.put_object(Bucket="records", Key="deed", Body=b"first", Tagging="kind=deed", **lock)
        s3.put_object(Bucket="records", Key="deed", Body=b"second", ObjectLockLegalHoldStatus="ON")
        s3.delete_object(Bucket="records", Key="deed")
        s3.complete_multipart_upload(**upload_parts(s3, "records", "in parts", [b"one part"]))
    primary.client.change_type("records", public=True)


def _routes_of(site):
    listings = ["types", _EVENTS, "versions/records", *["tokens", "webhooks"] * (site.role == "primary")]
    listings += [f"{route}/{type}" for route in ("blobs", "trash") for type in _TYPES]
    listed = answers_of(site, listings)
    return [
        *listings,
        *(f"blobs/upload/{blob['key']}?local=true" for blob in listed["blobs/upload"]),
        *(f"trash/upload/{blob['id']}" for blob in listed["trash/upload"]),
        *(f"contents/records/{blob['id']}?local=true" for blob in listed["versions/records"]),
    ]
