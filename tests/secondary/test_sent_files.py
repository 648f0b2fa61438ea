"""Blobs that the kernel sends from the primary's files."""

import errno
import os
from functools import partial

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.sites import start_all
from tests.support.waiting import eventually


def fail_sendfile_while(switch):
    sendfile = os.sendfile

    def send_or_fail(*arguments):
        if switch.exists():
            switch.unlink()
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return sendfile(*arguments)

    os.sendfile = send_or_fail


@pytest.mark.long
@pytest.mark.parametrize(
    "size", [SMALL_BLOB, pytest.param(2 * SMALL_BLOB, marks=pytest.mark.long)], ids=["in a batch", "alone"]
)
def test_a_file_that_cannot_be_sent_is_read_again_and_still_arrives(sites, tmp_path, size):
    primary, secondary = pair = sites.unstarted_pair()
    (switch := tmp_path / "failing").touch()
    primary.sabotage = partial(fail_sendfile_while, switch)
    start_all(*pair)
    blob = primary.client.put("upload", "key", content := os.urandom(size))
    eventually(lambda: not switch.exists())
    pair.settle()
    assert secondary.client.get("upload", "key", local=True) == content
    eventually(lambda: (at := primary.client.checksum("upload", "key").verified_at) and at > blob.created_at)


def test_ranges_of_a_sent_file_are_exact(pair, primary, type):
    blob = primary.client.put(type, "key", content := os.urandom(3 * SMALL_BLOB))
    with primary.http_with(pair.site_token) as http:
        for start, stop in ((0, len(content)), (5, len(content) - 7), (SMALL_BLOB, SMALL_BLOB + 2**20 + 1)):
            answer = http.get(f"replication/content/{blob.id}", headers={"Range": f"bytes={start}-{stop - 1}"})
            assert answer.content == content[start:stop]
