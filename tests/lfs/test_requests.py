"""Requests of Git LFS that its client would not send."""

import hashlib

import httpx
import pytest

OID = hashlib.sha256(b"content").hexdigest()


@pytest.fixture(params=["primary", "secondary"])
def ask(request, pair):
    """Sends a request to /lfs/ with a token as the password, and returns the status and the JSON."""
    site = getattr(pair, request.param)

    def ask(method, path, token=pair.primary.token, **options):
        answer = httpx.request(
            method, f"{site.url}/lfs/{path}", auth=token and ("any", token), trust_env=False, **options
        )
        is_json = answer.headers.get("content-type") == "application/vnd.git-lfs+json"
        assert answer.is_success or (is_json and answer.json()["message"])
        return answer.status_code, answer.json() if is_json else answer.content

    return ask


def batch(operation, oid=OID, size=7, **more):
    return {"json": {"operation": operation, "objects": [{"oid": oid, "size": size}], **more}}


def error_in(answer):
    status, body = answer
    return status, body["objects"][0].get("error", {}).get("code")


def test_an_object_must_hash_to_its_name(ask, pair, type):
    assert ask("PUT", f"{type}/objects/{OID}", content=b"another")[0] == 422
    assert not list(pair.primary.client.blobs("lfs_object", type))
    pair.primary.client.put("lfs_object", f"{type}/{OID}", b"another")
    pair.settle()
    assert error_in(ask("POST", f"{type}/objects/batch", **batch("download"))) == (200, 404)
    assert ask("GET", f"{type}/objects/{OID}")[0] == 404
    assert "upload" in ask("POST", f"{type}/objects/batch", **batch("upload"))[1]["objects"][0]["actions"]
    assert ask("PUT", f"{type}/objects/{OID}", content=b"content")[0] == 200
    assert ask("GET", f"{type}/objects/{OID}") == (200, b"content")
    assert error_in(ask("POST", f"{type}/objects/batch", **batch("upload", size=8))) == (200, 422)


def test_a_token_opens_only_its_repositories(ask, primary, type):
    assert ask("PUT", f"{type}-2/objects/{OID}", content=b"content")[0] == 200
    lock = ask("POST", f"{type}-2/locks", json={"path": "file"})[1]["lock"]["id"]
    limits = {"own": {"prefix": type}, "elsewhere": {"types": ["upload"]}}
    own, elsewhere = (primary.client.add_token(type + name, "write", **each).token for name, each in limits.items())
    reader = primary.client.add_token(f"{type}-reader", "read").token
    reads = [("POST", "objects/batch", batch("download")), ("GET", f"objects/{OID}", {}), ("GET", "locks", {})]
    writes = [("POST", "objects/batch", batch("upload")), ("PUT", f"objects/{OID}", {"content": b"content"})]
    writes += [("POST", path, {"json": {"path": "x", "force": True}}) for path in ("locks", f"locks/{lock}/unlock")]
    for method, path, options in [*reads, *writes, ("POST", "locks/verify", {})]:
        for token, status in ((own, 403), (elsewhere, 403), ("wrong", 401), (None, 401)):
            assert ask(method, f"{type}-2/{path}", token, **options)[0] == status, (path, token)
        assert ask(method, f"{type}/%2E%2E/{type}-2/{path}", own, **options)[0] == 422
        assert ask(method, f"{type}-2/{path}", reader, **options)[0] == (
            200 if (method, path, options) in reads else 403
        )
    assert error_in(ask("POST", f"{type}/objects/batch", own, **batch("download"))) == (200, 404)
    assert ask("POST", f"{type}/locks/{lock}/unlock", own, json={"force": True})[0] == 404


def test_bad_input_is_named(ask, type):
    for body in (b"{", b"[]", b'{"operation": "delete", "objects": []}', b'{"operation": "upload", "objects": [1]}'):
        assert ask("POST", f"{type}/objects/batch", content=body)[0] == 422
    assert ask("POST", f"{type}/objects/batch", **batch("upload", transfers=["tus"]))[0] == 422
    for odd, code in (({"oid": "../x"}, 422), ({"size": -1}, 422), ({"size": 2**60}, 422), ({"hash_algo": "md5"}, 409)):
        assert error_in(ask("POST", f"{type}/objects/batch", **batch("upload", **odd))) == (200, code)
    for path in ("", "a\0", "../a", "x" * 2000, 1):
        assert ask("POST", f"{type}/locks", json={"path": path})[0] == 422
    assert ask("GET", f"{type}/locks", params={"limit": "many"})[0] == 422
    assert ask("GET", f"{type}/info")[0] == 404


def test_locks_are_listed_in_pages_and_by_repository(ask, type):
    assert ask("POST", f"{type}/locks/verify") == (200, {"ours": [], "theirs": []})
    made = [ask("POST", f"{type}/locks", json={"path": path})[1]["lock"] for path in "abc"]
    assert ask("POST", f"{type}/nested/locks", json={"path": "a"})[0] == 201
    status, taken = ask("POST", f"{type}/locks", json={"path": "a"})
    assert (status, taken["lock"]) == (409, made[0])
    first = ask("GET", f"{type}/locks?limit=2")[1]
    rest = ask("POST", f"{type}/locks/verify", json={"cursor": first["next_cursor"]})[1]
    assert sorted([*first["locks"], *rest["ours"]], key=lambda lock: lock["path"]) == made
    for query in ({"path": "b"}, {"id": made[1]["id"]}):
        assert ask("GET", f"{type}/locks", params=query)[1] == {"locks": [made[1]]}


def test_wrong_bytes_under_an_oid_do_not_block_a_create_token(ask, primary, type):
    primary.client.put("lfs_object", f"{type}/{OID}", b"another")
    token = primary.client.add_token(type, "create").token
    for _ in range(2):
        assert ask("PUT", f"{type}/objects/{OID}", token, content=b"content")[0] == 200
    assert primary.client.get("lfs_object", f"{type}/{OID}") == b"content"
