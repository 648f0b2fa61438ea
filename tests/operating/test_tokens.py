import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.machine import assert_one_line_error, write_tree
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


def opens(site, token):
    return site.http.get("status", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_types_and_a_prefix_bound_every_way_to_a_blob(pair, primary, type):
    for key in ("team/a", "teammate/b", "gone"):
        outside = primary.client.put(type, key, b"x")
    primary.client.delete(type, "gone")
    token = primary.client.add_token(type, "write", types=[type], prefix="team/").token
    with primary.http_with(token) as http:
        assert http.put(f"blobs/{type}/team/new", content=b"x").json()["created_by"] == type
        assert [blob["key"] for blob in http.get(f"blobs/{type}?prefix=team").json()["items"]] == ["team/a", "team/new"]
        archive = archive_of({"team/in": b"1", "out": b"2", "team/../up": b"3"})
        assert http.post(f"blobs/{type}", content=archive).json().items() >= {"stored": 1, "skipped_count": 2}.items()
        refused = [
            http.get(f"blobs/{type}/teammate/b"),
            http.get(f"blobs/{type}/teammate/b?prefix=team"),
            http.get(f"blobs/{type}"),
            http.get(f"blobs/{type}?prefix=team&prefix="),
            http.get(f"checksums/{type}?format=sha256sum"),
            http.get("blobs/upload/team/a"),
            http.get(f"trash/{type}/{outside.id}"),
            http.get("failures"),
            http.get(f"{primary.url}/blob?type={type}&key=teammate/b"),
            http.get(f"{primary.url}/blobs?type=upload"),
            http.put(f"blobs/{type}/teammate/b", content=b"y"),
            http.delete(f"blobs/{type}/teammate/b"),
            http.post("trash", json={"type": type, "prefix": ""}),
            http.post("trash", json={"type": type, "keys": ["team/a", "teammate/b"]}),
            http.post("trash/restore", json={"type": type}),
            http.post("trash/restore", json={"type": type, "key": "gone"}),
            http.post("wait", json={"type": type, "keys": ["teammate/b"]}),
        ]
        assert [problem_of(response) for response in refused] == [(403, "forbidden")] * len(refused)
        assert problem_of(http.post("trash/restore", json={"type": type, "id": str(outside.id)})) == (404, "not_found")
        page = http.get(f"{primary.url}/blobs?type={type}").text
        assert ("team/a" in page, "teammate" in page) == (True, False)
    assert [blob.key for blob in primary.client.blobs(type)] == ["team/a", "team/in", "team/new", "teammate/b"]


def test_create_writes_only_new_keys(primary, type, tmp_path):
    primary.client.put(type, "taken", b"first")
    token = primary.run("tokens", "add", type, "--scope", "create", "--type", type, "--expires", "90d").stdout.strip()
    with primary.http_with(token) as http:
        assert problem_of(http.put(f"blobs/{type}/taken", content=b"second")) == (403, "forbidden")
    pushed = primary.run("push", write_tree(tmp_path, {"taken": b"second", "free": b"x"}), type, "--token", token)
    assert (pushed.returncode, "taken: The key has another blob" in pushed.stderr) == (1, True)
    assert [primary.client.get(type, key) for key in ("taken", "free")] == [b"first", b"x"]


@pytest.mark.parametrize(
    "body",
    [
        {"scope": "root"},
        {"scope": "admin", "prefix": "a"},
        {"scope": "read", "types": []},
        {"scope": "read", "prefix": ".."},
    ],
    ids=str,
)
def test_a_token_whose_limits_would_not_hold_is_refused(primary, body):
    assert problem_of(primary.http.post("tokens", json={"name": "bad", **body}))[0] == 422


@pytest.mark.long
def test_rotation_expiry_and_revocation_reach_a_secondary_and_outlast_the_primary(sites):
    primary, secondary = pair = sites.pair()
    old, revoked = (primary.client.add_token(name, "read").token for name in ("rotated", "revoked"))
    expired = primary.client.add_token("expired", "read", expires_at=datetime.now(UTC) - timedelta(seconds=1)).token
    new = primary.run("tokens", "rotate", "rotated").stdout.strip()
    eventually(lambda: opens(secondary, new))
    assert [[opens(site, token) for token in (old, new, revoked, expired)] for site in pair] == [
        [True] * 3 + [False]
    ] * 2
    listed = primary.run("tokens").stdout
    assert ("rotated" in listed, new in listed) == (True, False)
    assert problem_of(primary.http.post("tokens", json={"name": "admin", "scope": "read"})) == (409, "token_exists")
    assert_one_line_error(primary.run("tokens", "rm", "admin"), "--admin-token")

    secondary.stop()
    primary.client.revoke_token("revoked")
    newest = primary.client.rotate_token("rotated", overlap=0).token
    assert [opens(primary, token) for token in (old, new, newest, revoked)] == [False, False, True, False]
    primary.stop()
    assert opens(secondary.start(), revoked)
    primary.start()
    eventually(lambda: not opens(secondary, revoked) and opens(secondary, newest))


@pytest.mark.long
def test_a_sites_token_rotates_with_an_overlap(sites):
    primary, secondary = pair = sites.pair()
    new = json.loads(primary.run("sites", "rotate", "secondary", "--json").stdout)["token"]
    primary.stop()
    primary.start().client.put("upload", "on the old token", b"x")  # --pair still names the old one
    pair.settle()
    secondary.stop()
    secondary.start(site_token=new)
    primary.client.put("upload", "on the new token", b"x")
    pair.settle()

    primary.client.rotate_site_token("secondary", overlap=0)
    eventually(lambda: secondary.problems() == {"site_token_refused"})
    primary.stop()
    with primary.start().http_with(pair.site_token) as as_the_first_token:
        assert as_the_first_token.get("replication/changes").status_code == 401
