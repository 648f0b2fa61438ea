"""A copy that has looked wrong, while its verdict is still to come."""

import os
from functools import partial

import httpx
import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.damage import flip_a_byte, skip_until
from tests.support.sites import problem_of, start_all
from tests.support.waiting import eventually

LARGE = os.urandom(SMALL_BLOB + 1)
PATH, TAIL = "blobs/upload/key", {"Range": "bytes=-10"}


def with_a_verifier_to_hold(site, switch):
    """It works only while the file `switch` exists."""
    switch.touch()
    site.sabotage = partial(skip_until, "shared.work.verifier.Verifier.process", switch)
    return site


def download_breaks_off(site):
    with pytest.raises(httpx.RemoteProtocolError):
        site.http.get(PATH)


def test_a_copy_that_a_download_found_bad_is_served_in_no_form(sites, tmp_path):
    primary = with_a_verifier_to_hold(sites.new("primary"), switch := tmp_path / "verify").start()
    blob = primary.client.put("upload", "key", LARGE)
    primary.client.wait_until_verified(30)
    switch.unlink()
    flip_a_byte(primary.file_of(blob))
    download_breaks_off(primary)

    def assert_not_served(path=PATH):
        assert primary.http.head(path).status_code in (405, 503)
        for headers in (TAIL, {}):
            assert problem_of(primary.http.get(path, headers=headers)) == (503, "blob_unavailable")

    assert_not_served()
    assert primary.counts()["checksummed_count"] == 0
    primary.client.delete("upload", "key")
    assert_not_served(f"trash/upload/{blob.id}")

    switch.touch()
    primary.client.restore("upload", key="key")
    eventually(lambda: primary.problems() == {"checksum_mismatch"})
    switch.unlink()
    primary.client.delete("upload", "key")
    primary.client.restore("upload", key="key")  # it drops the verdict
    assert_not_served()

    primary.client.put("upload", "key", LARGE)
    assert primary.http.get(PATH, headers=TAIL).content == LARGE[-10:]


@pytest.mark.long
def test_a_secondary_serves_no_part_of_a_bad_copy_whoever_holds_it(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair()
    start_all(*(with_a_verifier_to_hold(site, tmp_path / "verify") for site in pair))
    blob = primary.client.put("upload", "key", LARGE)
    pair.settle()
    (tmp_path / "verify").unlink()

    flip_a_byte(secondary.file_of(blob))
    download_breaks_off(secondary)
    relayed = secondary.http.get(PATH, headers=TAIL)
    assert (relayed.content, relayed.headers["geoblob-site"]) == (LARGE[-10:], "primary")

    flip_a_byte(primary.file_of(blob))
    download_breaks_off(secondary)
    for site in pair:
        assert problem_of(site.http.get(PATH, headers=TAIL)) == (503, "blob_unavailable")

    flip_a_byte(primary.file_of(blob))
    (tmp_path / "verify").touch()
    eventually(lambda: secondary.http.get(f"{PATH}?local=true", headers=TAIL).content == LARGE[-10:])
    eventually(lambda: "blobs repaired" in secondary.log.read_text())
    [line] = [line for line in secondary.log.read_text().splitlines() if "blobs repaired" in line]
    assert str(blob.id) in line
