"""The real git-lfs, at the primary and through a secondary."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.support.damage import flip_a_byte
from tests.support.git import Git
from tests.support.tls import nginx_before
from tests.support.waiting import eventually

FILES = {"small.bin": b"small", "a b/é.bin": os.urandom(200_000), "large.bin": os.urandom(5_000_000)}
LARGE = hashlib.sha256(FILES["large.bin"]).hexdigest()


def token_for(primary, name, scope="write", **limits):
    return primary.client.add_token(name, scope, types=["lfs_object"], **limits).token


def requests_of(site, route):
    lines = site.http.get(f"{site.url}/metrics").text.splitlines()
    counted = [line for line in lines if line.startswith("geoblob_http_requests") and f'route="{route}"' in line]
    return {line.split('status="')[1][:3]: float(line.split()[-1]) for line in counted}


@pytest.mark.parametrize("role", [pytest.param("primary", marks=pytest.mark.long), "secondary"])
def test_push_clone_resume_and_lock(pair, primary, type, role, tmp_path):
    site, repo = getattr(pair, role), f"{type}/locks/é objects.git"
    ann, bob = (Git(tmp_path, who, site, repo, token_for(primary, type + who, prefix=type)) for who in ("ann", "bob"))
    ann.start(FILES)("push")
    assert {blob.key for blob in primary.client.blobs("lfs_object", type)} == {
        f"{repo}/{hashlib.sha256(content).hexdigest()}" for content in FILES.values()
    }
    bob.clone()
    assert bob.files() == FILES

    next((bob.folder / ".git/lfs/objects").rglob(LARGE)).unlink()
    (bob.folder / f".git/lfs/incomplete/{LARGE}.part").write_bytes(FILES["large.bin"][:1000])
    resumed = requests_of(site, "lfs_download").get("206", 0)
    bob("lfs", "fetch")
    bob("lfs", "fsck")
    assert requests_of(site, "lfs_download")["206"] == resumed + 1

    assert not bob("lfs", "locks")
    ann("lfs", "lock", "a b/é.bin")
    assert f"{type}ann" in bob("lfs", "locks")
    bob("lfs", "lock", "a b/é.bin", succeeds=False)
    bob("lfs", "unlock", "a b/é.bin", succeeds=False)
    bob("config", "lfs.locksverify", "true")
    assert "é.bin" in bob.commit({"a b/é.bin": b"bob's"})("push", succeeds=False)
    ann("lfs", "unlock", "a b/é.bin")
    bob("push")
    ann("lfs", "lock", "small.bin")
    bob("lfs", "unlock", "--force", "small.bin")
    assert not ann("lfs", "locks")


@pytest.mark.long
def test_a_clone_works_without_the_primary_and_locks_survive_a_failover(sites, tmp_path):
    primary, secondary = pair = sites.pair()
    ann = Git(tmp_path, "ann", primary, "game", primary.token).start(FILES)
    bob = Git(tmp_path, "bob", secondary, "game", token_for(primary, "bob"))
    ann("push")
    ann("lfs", "lock", "large.bin")
    pair.settle()
    primary.kill()
    bob.clone()
    assert bob.files() == FILES
    assert "large.bin" in bob("lfs", "locks")
    bob("lfs", "lock", "small.bin", succeeds=False)

    secondary.client.promote(force=True)
    bob("lfs", "lock", "large.bin", succeeds=False)
    ann.use(secondary)
    ann.commit({"large.bin": b"by its owner"})("push")
    ann("lfs", "unlock", "large.bin")
    bob("lfs", "lock", "large.bin")


@pytest.mark.long
def test_a_push_waits_out_a_failover_and_then_for_its_copies(sites, tmp_path):
    a, b = pair = sites.pair()
    a.client.change_type("lfs_object", wait_for_copies=1)
    ann = Git(tmp_path, "ann", a, "game", token_for(a, "ann")).start(FILES)
    with a.http_with(pair.site_token) as http, ThreadPoolExecutor(1) as thread:
        http.post("replication/fence", json={"seconds": 60}).raise_for_status()
        pushing = thread.submit(ann, "push")
        eventually(lambda: "429" in requests_of(a, "lfs_batch"))
        b.client.promote()
        pushing.result()
    assert a.counts("lfs_object")["verified_count"] == len(FILES)


@pytest.mark.long
def test_an_object_is_sent_again_only_if_its_copy_is_bad(sites, tmp_path):
    site = sites.new("primary").start()
    ann = Git(tmp_path, "ann", site, "game", token_for(site, "ann", "create")).start(FILES)
    for _ in range(2):
        ann("lfs", "push", "--all", "origin")
    assert requests_of(site, "lfs_upload") == {"200": 3}

    flip_a_byte(file := site.file_of(site.client.checksum("lfs_object", f"game/{LARGE}")))
    site.client.reverify()
    eventually(lambda: "checksum_mismatch" in site.problems())
    ann("lfs", "push", "--all", "origin")
    assert (requests_of(site, "lfs_upload"), file.read_bytes()) == ({"200": 4}, FILES["large.bin"])


@pytest.mark.long
def test_behind_nginx_under_a_path(sites, pki, tmp_path):
    site = sites.new("primary")
    with nginx_before(site, pki, tmp_path) as url:
        site.start(public_url=url)
        ann, bob = (Git(tmp_path, who, url, "game", site.token) for who in ("ann", "bob"))
        for git in (ann, bob):
            git("config", "--global", "http.sslCAInfo", pki.ca, cwd=tmp_path)
        ann.start(FILES)("push")
        bob.clone()
        assert bob.files() == FILES


@pytest.mark.long
def test_a_fenced_primary_says_why_it_refuses(sites, tmp_path):
    site = sites.new("primary").start()
    ann = Git(tmp_path, "ann", site, "game", site.token).start({"small.bin": b"small"})

    def fence(**fields):
        site.sql("UPDATE site_identity SET fence = $1", json.dumps({"by": "b", **fields}))

    fence()
    assert "b is taking over" in ann("lfs", "lock", "small.bin", succeeds=False)
    fence(term=(term := {"cluster_id": str(uuid4()), "epoch": 9, "term_id": str(uuid4())}))
    for command in (["push"], ["lfs", "lock", "small.bin"]):
        assert "no longer the primary" in ann(*command, succeeds=False)
    assert "409" not in requests_of(site, "lfs_lock")
    fence(term=term, handed_over=True, taken_over=True)  # it is about to follow, so a push must go on trying
    assert (
        site.http.post(f"{site.url}/lfs/game/objects/batch", json={"operation": "upload", "objects": []}).status_code
        == 429
    )
