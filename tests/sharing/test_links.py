"""Signed links."""

import re

import httpx
import pytest

from tests.support.sites import problem_of
from tests.support.waiting import eventually

KEY = "a b/50%+é?.txt"


def visit(url, method="GET", **options):
    return httpx.request(method, url, trust_env=False, **options)


def link_of(site, token, type, key=KEY, **more):
    with site.http_with(token) as http:
        return http.post("links", json={"type": type, "key": key, **more})


def test_a_link_opens_one_key_in_one_way_at_every_site(pair, primary, secondary, type):
    primary.client.change_type(type, versioning=True)
    old = primary.client.put(type, KEY, b"old")
    primary.client.put(type, "other", b"other")
    upload = primary.client.link(type, KEY, method="put").url.replace(primary.url, secondary.url)
    assert visit(upload, "PUT", content=b"content").status_code == 200
    link = primary.run("link", f"{type}/{KEY}").stdout.strip()
    pair.settle()
    for site in pair:
        url = link.replace(primary.url, site.url)
        assert (visit(url).content, visit(url, "HEAD").status_code) == (b"content", 200)
        assert visit(url, headers={"Range": "bytes=3-"}).content == b"tent"
        assert "sandbox" in visit(url).headers["content-security-policy"]
        altered = [
            re.sub(r"/[^/?]*/[^/?]*\?", "/other?", url),
            re.sub(r"/a%20b/[^?]*", "", url),
            url.replace("expires=1", "expires=2"),
            url[:-1] + ("0" if url[-1] != "0" else "1"),
            f"{url}&version={old.id}",
            upload.replace(secondary.url, site.url),
        ]
        assert {problem_of(visit(each)) for each in altered} == {(403, "forbidden")}
        assert {visit(url, method).status_code for method in ("PUT", "DELETE", "POST")} == {403}
        assert visit(url.replace("/blobs/", "/checksums/")).status_code == 401


def test_a_link_has_its_tokens_reach_and_ends_with_it(pair, primary, type):
    primary.client.put(type, KEY, b"content")
    token = primary.client.add_token(type, "read", types=[type], prefix="a b").token
    for beyond in ({"key": "other"}, {"method": "PUT"}):
        assert problem_of(link_of(primary, token, type, **beyond)) == (403, "forbidden")
    for bad in ({"method": "DELETE"}, {"expires_in": 0}, {"expires_in": 10**12}, {"key": "a b/../x"}):
        assert link_of(primary, token, type, **bad).status_code == 422
    brief, lasting = (link_of(primary, token, type, expires_in=seconds).json()["url"] for seconds in (1, 600))
    eventually(lambda: "expired" in visit(brief).text)
    primary.client.rotate_token(type, overlap=600)
    pair.settle()
    urls = [lasting.replace(primary.url, site.url) for site in pair]
    eventually(lambda: [visit(url).content for url in urls] == [b"content"] * 2)
    primary.client.revoke_token(type)
    eventually(lambda: [visit(url).status_code for url in urls] == [403] * 2)


@pytest.mark.long
def test_a_link_works_while_the_primary_is_down_and_after_a_failover(sites):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", KEY, b"content")
    link = primary.client.link("upload", KEY).url.replace(primary.url, secondary.url)
    pair.settle()
    primary.kill()
    assert visit(link).content == b"content"
    secondary.client.promote(force=True)
    assert visit(link).content == b"content"
