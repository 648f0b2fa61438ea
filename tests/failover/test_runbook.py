"""The commands of docs/failover.md."""

import pytest

from tests.support.machine import geoblob
from tests.support.manual import commands_in, filled_in
from tests.support.sites import assert_settled, start_all
from tests.support.waiting import eventually


@pytest.mark.long
def test_the_runbook(sites):
    a, b, c = sites.trio()
    places = {f"https://{name}.example": site.url for name, site in zip("abc", (a, b, c), strict=True)}

    def follow(heading):
        outputs = []
        for _, *words in commands_in("failover.md", heading):
            result = geoblob(*filled_in(words, places), env={"GEOBLOB_TOKEN": a.token})
            assert result.returncode == 0 or (words[0] == "status" and "stranded:" in result.stdout), result
            outputs.append(result.stdout)
        return outputs

    a.client.put("upload", "everywhere", b"1")
    a.client.wait_until_verified(60)
    for site in (b, c):
        site.stop()
    a.client.put("upload", "only at a", b"2")
    a.kill()
    start_all(b, c)

    assert all("position" in output for output in follow("1. Pick the freshest site"))
    follow("2. Promote it")
    b.client.put("upload", "at b", b"3")
    a.start()
    follow("3. When the old primary returns")
    eventually(lambda: a.role_now() == "secondary")
    assert_settled(b, a, c)

    follow("Moving the primary on purpose, and failing back")
    assert_settled(a, b, c)
    assert a.contents() == {"at b": b"3", "everywhere": b"1", "only at a": b"2"}
