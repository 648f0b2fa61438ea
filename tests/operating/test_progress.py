"""What the status says while a secondary is at work, or may not be."""

import os

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.damage import flip_a_byte
from tests.support.proxy import Hold
from tests.support.sites import archive_of
from tests.support.waiting import eventually


@pytest.mark.long
@pytest.mark.parametrize("count", [1, 16], ids=["one large blob", "a batch"])
def test_pending_bytes_count_down_during_a_download(sites, proxy, count):
    primary, secondary = pair = sites.pair(through=proxy)
    total = 2 * SMALL_BLOB
    proxy.rule = hold = Hold(after=total * 3 // 4)
    primary.client.put_archive("upload", archive_of({str(n): os.urandom(total // count) for n in range(count)}))
    eventually(lambda: total // 5 < primary.client.status().secondaries[0].pending_bytes < total // 2)
    assert secondary.counts()["verified_count"] == 0
    hold.released.set()
    pair.settle()
    assert secondary.status()["pending_bytes"] == 0


@pytest.mark.long
def test_a_paused_site_with_a_bad_copy_is_told_to_resume(sites):
    primary, secondary = pair = sites.pair()
    blob = primary.client.put("upload", "key", b"content")
    pair.settle()
    primary.client.control_site("secondary", paused=True)
    eventually(lambda: secondary.status()["paused"])
    flip_a_byte(secondary.file_of(blob))
    assert secondary.run("reverify", "--wait").returncode == 1
    for site in pair:
        eventually(lambda site=site: "geoblob sites resume secondary" in site.run("failures").stdout)
    assert "upload the blob again" not in secondary.run("failures").stdout
