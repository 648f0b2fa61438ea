"""A site that knows that it is behind never says that a blob does not exist."""

import json

import pytest

from primary_service.replication.succession import hear_of
from primary_service.site import Primary
from shared.settings import Settings
from tests.support.damage import back_up
from tests.support.machine import assert_one_line_error, write_tree
from tests.support.sites import problem_of
from tests.support.waiting import eventually

NEWER = ("blobs/upload/newer", "checksums/upload/newer", "blobs/upload?prefix=newer", "blobs/newer_type/key")


@pytest.mark.long
def test_a_fenced_primary_and_its_secondary_name_the_new_primary_instead_of_a_404(sites):
    a, b, c = sites.trio()
    a.client.put("upload", "older", b"1")
    a.client.wait_until_verified(60)
    b.client.promote(force=True)
    b.client.put("upload", "newer", b"2")
    eventually(lambda: a.problems() == c.problems() == {"fenced"})
    for path in NEWER:
        refused = a.http.get(path)
        assert (problem_of(refused), refused.json()["primary_url"]) == ((409, "not_primary"), b.url)
        assert problem_of(refused := c.http.get(path)) == (503, "blob_unavailable")
        assert b.url in refused.json()["detail"]
    assert a.contents() == c.contents() == {"older": b"1"}

    b.client.control_site("c", paused=True)
    c.client.follow(b.url)
    relayed = eventually(lambda: (response := c.http.get("blobs/upload/newer")).is_success and response)
    assert relayed.headers["geoblob-site"] == "b"
    eventually(lambda: c.http.get("blobs/upload/absent").status_code == 404)


def test_a_secondary_that_has_heard_of_changes_and_not_read_them(sites, proxy):
    primary, secondary = sites.pair(through=proxy)

    def withhold_the_feed(exchange):
        if exchange.route == "changes":
            exchange.status, exchange.headers, exchange.body = 502, {}, []

    proxy.rule = withhold_the_feed
    primary.client.put("upload", "newer", b"1")
    secondary.client.status(refresh=True)
    refused = secondary.http.get("blobs/upload/newer")
    assert (problem_of(refused), refused.json()["primary_url"]) == (
        (503, "blob_unavailable"),
        proxy.aim_at(primary.url),
    )

    proxy.behave()
    secondary.client.wait_until_verified(30)
    primary.stop()
    assert problem_of(secondary.http.get("blobs/upload/absent")) == (404, "not_found")


@pytest.mark.long
def test_adopt_at_a_restored_former_primary(sites, postgres, tmp_path):
    a, b = sites.pair()
    backup = back_up(a, postgres)
    b.client.promote()
    eventually(lambda: a.role_now() == "secondary")
    for site in (a, b):
        site.stop()
    a.settings["database_url"] = backup
    adopt = ("adopt", write_tree(tmp_path / "source", {"file": b"1"}), "upload", "--move", "--json")
    assert_one_line_error(a.run_here(*adopt), "no longer the primary")

    a.start().client.promote(force=True)
    adopted = a.run_here(*adopt)
    assert adopted.returncode == 0, adopted.stderr
    assert json.loads(adopted.stdout)["copied"] == 1
    assert a.contents() == {"file": b"1"}


async def test_late_news_of_an_outranked_epoch_does_not_fence_the_site(sites):
    site = sites.new("primary").start()
    settings = Settings(dir=site.dir, database_url=site.settings["database_url"], admin_token=site.token)
    async with Primary(settings).attached() as slow_process:
        await slow_process.recall_epoch(2)
        assert site.client.promote(force=True).epoch == 3
        await slow_process.recall_epoch(2)
        await hear_of(slow_process, "other", slow_process.term.following())
    site.client.put("upload", "key", b"taken")
