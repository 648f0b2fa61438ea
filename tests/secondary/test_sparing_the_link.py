"""Bytes that a site has are not sent again, and those that compress are sent compressed."""

import hashlib
import os
from random import Random

import pytest

from benchmarks.workloads import build_log
from geoblob import Client
from shared.wire.batches import encode_head
from shared.wire.replication import SMALL_BLOB
from tests.support.damage import flip_a_byte
from tests.support.flipping import flipping_relay
from tests.support.machine import tree, write_tree
from tests.support.sites import archive_of
from tests.support.waiting import eventually


def files():
    return {"large": os.urandom(SMALL_BLOB + 1), **{f"small/{n}": os.urandom(50_000) for n in range(20)}}


@pytest.fixture
def counted(sites, proxy):
    """A pair, and the sizes of what comes down the link between them."""

    def count(exchange):
        exchange.body = (sizes.append(len(chunk)) or chunk for chunk in exchange.body)

    sizes, proxy.rule = [], count
    return sites.pair(through=proxy), sizes


@pytest.mark.parametrize("store_kind", ["folder", pytest.param("s3", marks=pytest.mark.long)])
def test_a_renamed_folder_crosses_neither_link(counted, tmp_path):
    (pair, down), source = counted, tmp_path / "source"
    write_tree(source / "old", files())
    pair.primary.client.push(source, "upload", wait=1)
    (source / "old").rename(source / "new")
    down.clear()
    with flipping_relay(pair.primary.url) as relay, Client(relay.url, pair.primary.token) as client:
        assert (client.push(source, "upload", delete=True, wait=1).copied, relay.flips) == (21, 1)
    assert (len(relay.sent) < 50_000, sum(down) < 100_000) == (True, True)
    assert pair.secondary.contents() == tree(source)


@pytest.mark.long
def test_twins_are_downloaded_once_and_a_resync_downloads_again(sites):
    primary, secondary = pair = sites.pair()
    small, large = os.urandom(1000), os.urandom(SMALL_BLOB + 1)
    primary.client.put_archive("upload", archive_of({f"{n}": small for n in range(5)}))
    primary.client.put("upload", "large", large)
    pair.settle()
    primary.client.delete("upload", "large")
    primary.client.put("package_file", "from the trash", large)
    pair.settle()
    assert secondary.status()["downloaded_bytes"] == len(small + large)
    secondary.client.resync("upload", key="0")
    eventually(lambda: secondary.status()["downloaded_bytes"] == len(small + large + small))


@pytest.mark.long
def test_a_twin_that_has_rotted_unseen_is_not_used(sites, tmp_path):
    primary = (pair := sites.pair()).primary
    old = primary.client.put("upload", "old", content := os.urandom(50_000))
    pair.settle()
    for site in pair:
        flip_a_byte(site.file_of(old))
    assert primary.client.push(write_tree(tmp_path / "source", {"new": content}), "upload", wait=1).failures == []
    assert [site.client.get("upload", "new", local=True) for site in pair] == [content] * 2


def test_a_token_neither_learns_of_nor_gains_bytes_that_it_may_not_read(primary, type):
    contents = {"own": (type, "in/own"), "neighbour": (type, "in-law"), "other type": ("upload", f"in/{type}")}
    sha256s = {name: primary.client.put(*place, os.urandom(9)).sha256 for name, place in contents.items()}
    sha256s["nobody's"] = "0" * 64
    nothing = hashlib.sha256().digest()
    body = b"".join(encode_head(0, key=f"in/{name}'s twin", held=sha256) + nothing for name, sha256 in sha256s.items())
    with primary.http_with(primary.client.add_token(type, "create", types=[type], prefix="in").token) as http:
        assert http.post("holdings", json={"sha256s": [*sha256s.values()]}).json() == {"sha256s": [sha256s["own"]]}
        refused = http.post(f"batches/{type}", content=body).json()["refused"]
    assert [each.pop("index") for each in refused] == [1, 2, 3]
    assert refused[0] == refused[1] == refused[2]
    assert primary.live_keys(type) == ["in-law", "in/own", "in/own's twin"]


@pytest.mark.long
def test_logs_cross_in_a_quarter_of_their_size_and_random_bytes_as_they_are(counted):
    (pair, down), random = counted, Random(0)
    logs = {"large": build_log(random, SMALL_BLOB + 1), **{f"{n}": build_log(random, 20_000) for n in range(50)}}
    for type, contents, most in (("upload", logs, 0.25), ("package_file", files(), 1.02)):
        down.clear()
        pair.primary.client.put_archive(type, archive_of(contents))
        pair.settle()
        assert sum(down) < most * sum(map(len, contents.values()))
        assert pair.secondary.contents(type) == contents


@pytest.mark.long
def test_a_packed_download_that_breaks_off_goes_on(sites, proxy):
    def cut(exchange):
        if exchange.route == "content":
            ranges.append(exchange.request_headers["range"])
            exchange.body = [b"".join(exchange.body)[:500_000]]

    ranges, proxy.rule = [], cut
    pair = sites.pair(through=proxy)
    pair.primary.client.put("upload", "log", content := build_log(Random(0), 2 * SMALL_BLOB) + os.urandom(100_000))
    pair.settle()
    assert (pair.secondary.contents(), len({*ranges}) == len(ranges) > 1) == ({"log": content}, True)


def test_a_twin_never_shares_a_file_that_its_user_may_edit(primary, type, tmp_path):
    content = os.urandom(SMALL_BLOB)
    primary.run_here("adopt", "--link", write_tree(tmp_path / "linked", {"file": content}), f"{type}/linked")
    primary.client.push(write_tree(tmp_path / "pushed", {"file": content}), type, "pushed")
    assert not primary.file_of(primary.client.checksum(type, "pushed/file")).samefile(tmp_path / "linked/file")


@pytest.mark.long
def test_damage_to_a_shared_file_is_healed_for_both_of_its_blobs(sites):
    primary, secondary = pair = sites.pair()
    blobs, content = [], os.urandom(SMALL_BLOB)
    for key in "ab":
        blobs.append(primary.client.put("upload", key, content))
        pair.settle()
    assert secondary.file_of(blobs[0]).samefile(secondary.file_of(blobs[1]))
    flip_a_byte(secondary.file_of(blobs[0]))
    secondary.client.reverify("upload", key="a")
    eventually(lambda: all(secondary.file_of(blob).read_bytes() == content for blob in blobs))
