"""Locks at a primary that is what it seems."""

from datetime import timedelta

import pytest

from geoblob import GeoblobError
from tests.support.clocks import in_days, now
from tests.support.machine import assert_one_line_error, write_tree
from tests.support.sites import problem_of
from tests.support.waiting import eventually


def is_refused(action, *arguments, **options):
    with pytest.raises(GeoblobError) as raised:
        action(*arguments, **options)
    return raised.value.code == "locked"


def test_a_compliance_lock_yields_to_no_token_or_setting(pair, primary, versioned):
    client, type = primary.client, versioned
    client.change_type(type, retention={"mode": "compliance", "seconds": 86_400})
    blob = client.put(type, "key", b"1")
    [lock] = client.versions(type)
    assert timedelta(days=1) <= lock.retain_until - blob.created_at <= timedelta(days=1, seconds=1)

    assert is_refused(client.delete, type, "key", version=blob.id, bypass_governance=True)
    for mode, until in (("compliance", in_days(0.5)), ("governance", in_days(9)), (None, None)):
        assert is_refused(client.lock, type, key="key", mode=mode, until=until, bypass_governance=True)
    client.lock(type, key="key", mode="compliance", until=(longer := in_days(2)))

    client.change_type(type, versioning=False, retention=None, keep_versions=1, expire_after=1)
    client.put(type, "bait", b"2")
    eventually(lambda: not primary.live_keys(type))
    client.put(type, "key", b"3")
    eventually(lambda: len(list(client.trash(type))) == 2)
    client.restore(type, prefix="", as_of=blob.created_at - timedelta(seconds=1))
    pair.settle()
    for site in pair:
        assert [(each.id, each.retain_until) for each in site.client.versions(type)] == [(blob.id, longer)]
        assert site.client.get(type, "key", version=blob.id, local=True) == b"1"
        assert not site.problems()


def test_only_an_admin_gets_past_a_governance_lock_or_a_legal_hold(pair, primary, versioned):
    client, type = primary.client, versioned
    blob = client.put(type, "key", b"1")
    version, name = f"blobs/{type}/key?version={blob.id}&bypass_governance=true", {"type": type, "key": "key"}
    with primary.http_with(client.add_token(type, "write").token) as http:
        lock = {"mode": "governance", "until": in_days(1).isoformat(), "legal_hold": True}
        assert http.post("locks", json=name | lock).json()["count"] == 1
        assert problem_of(http.post("locks", json=name | {"legal_hold": False})) == (403, "forbidden")
        assert problem_of(primary.http.delete(version)) == (403, "locked")
        client.lock(type, key="key", legal_hold=False)
        assert problem_of(http.delete(version)) == (403, "locked")
        lifting = name | {"mode": None, "bypass_governance": True}
        assert problem_of(http.post("locks", json=lifting)) == (403, "locked")
    assert is_refused(client.delete, type, "key", version=blob.id)
    pair.settle()
    assert primary.http.delete(version).status_code == 204
    pair.settle()
    assert [(site.counts(type)["count"], site.problems()) for site in pair] == [(0, set())] * 2


def test_a_lock_ends_at_its_time(primary, versioned):
    blob = primary.client.put(versioned, "key", b"1")
    primary.client.lock(versioned, key="key", mode="compliance", until=(end := now() + timedelta(seconds=2)))
    eventually(lambda: primary.http.delete(f"blobs/{versioned}/key?version={blob.id}").is_success)
    assert now() >= end


def test_the_commands(primary, type):
    old = primary.client.put(type, "d/a", b"old")
    assert_one_line_error(primary.run("lock", f"{type}/d/a", "--for", "1d"), "--versioning")
    assert "kept for 30d" in primary.run("types", "set", type, "--versioning", "--keep-versions", "30d").stdout
    for key in ("d/a", "d/b"):
        primary.client.put(type, key, b"new")
    assert_one_line_error(primary.run("lock", f"{type}/d/a", "--until", "2001-01-01"), "in the future")
    assert primary.run("lock", f"{type}/d/b", "--for", "1y", "--mode", "Compliance").returncode == 0

    some = primary.run("lock", f"{type}/d", "--recursive", "--all-versions", "--for", "2d")
    assert (some.returncode, "2 blobs" in some.stdout, f"{type}/d/b" in some.stderr) == (1, True, True)
    lines = primary.run("versions", f"{type}/d/a").stdout.splitlines()
    assert [("governance lock" in line, str(old.id) in line) for line in lines] == [(True, False), (True, True)]
    assert primary.run("versions", f"{type}/d/a", "--read", old.id).stdout == "old"
    assert_one_line_error(primary.run("rm", f"{type}/d/a", "--version", old.id), "governance lock")
    assert primary.run("rm", f"{type}/d/a", "--version", old.id, "--bypass-governance").returncode == 0
    assert [blob.id for blob in primary.client.trash(type)] == [old.id]


def test_what_stays_as_a_version_is_not_said_to_be_in_the_trash(primary, versioned, tmp_path):
    client, type = primary.client, versioned
    for key in ("gone", "kept/a", "kept/b/c"):
        client.put(type, key, b"1")
    pushed = primary.run("push", write_tree(tmp_path, {"a": b"1"}), type, "--delete", "--exclude", "kept")
    assert pushed.stdout == "Pushed 1 file (1 B), 1 deleted.\n"
    assert primary.run("rm", f"{type}/a").stdout == "Deleted 1 blob. The versions stay.\n"

    client.lock(type, prefix="kept", legal_hold=True)
    client.change_type(type, versioning=False)
    for words in ([f"{type}/kept/a"], [f"{type}/kept/b", "-r"]):
        assert primary.run("rm", *words).stdout == "Deleted 1 blob. The versions stay.\n"
    client.put(type, "kept", b"1")
    assert primary.run("rm", f"{type}/kept").stdout == "Moved 1 blob to the trash.\n"
    assert [blob.key for blob in client.trash(type)] == ["kept"]
