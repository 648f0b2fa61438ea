"""Sites of several processes, and a primary with several secondaries."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import on_s3
from tests.support.sites import archive_of, start_all
from tests.support.waiting import eventually


def two_of_each(sites, **settings):
    """All four start at the same moment, on empty databases and an empty bucket."""
    pair = sites.unstarted_pair(migrated=False, **settings)
    primaries, secondaries = ([site, sites.another_process_of(site)] for site in pair)
    secondaries[1].settings["primary_url"] = primaries[1].url
    start_all(*primaries, *secondaries)
    eventually(lambda: all(site.status()["in_sync"] for site in secondaries))
    return pair, primaries, secondaries


def walk(site):
    return sorted(len(path.read_bytes()) for path in site.blob_files())


@on_s3
def test_no_blob_is_downloaded_twice_and_the_counts_stay_exact(sites):
    pair, primaries, secondaries = two_of_each(sites)
    batches = [{f"{batch}/{n}": os.urandom(n) for n in range(40)} for batch in range(8)]
    batches += [{f"large/{n}": os.urandom(SMALL_BLOB + 1 + n)} for n in range(4)]
    with ThreadPoolExecutor(4) as threads:
        upload = lambda n: primaries[n % 2].client.put_archive("upload", archive_of(batches[n]))  # noqa: E731
        list(threads.map(upload, range(len(batches))))
    pair.settle()

    sizes = sorted(len(content) for batch in batches for content in batch.values())
    for site in (*primaries, *secondaries):
        counts = site.counts()
        assert (counts["count"], counts["bytes"], site.problems()) == (len(sizes), sum(sizes), set())
        assert counts.get("verified_count", counts.get("checksummed_count")) == len(sizes)
        assert "the store is new" not in site.log.read_text()
    assert walk(pair.primary) == walk(pair.secondary) == sizes
    assert secondaries[1].client.status().downloaded_bytes == sum(sizes)


@on_s3
def test_killing_any_one_process_loses_nothing(sites):
    pair, primaries, secondaries = two_of_each(sites, lease="1s")
    acknowledged, enough = {}, threading.Event()

    def write(site):
        while not enough.wait(0.01):
            key, content = os.urandom(8).hex(), os.urandom(1000 if len(acknowledged) % 20 else 6 * 2**20)
            try:
                if site.http.put(f"blobs/upload/{key}", content=content).is_success:
                    acknowledged[key] = content
            except httpx.TransportError:
                continue

    def verified(secondary):
        return secondary.counts()["verified_count"]

    with ThreadPoolExecutor(2) as threads:
        writers = threads.map(write, primaries)
        try:
            for victim in (*primaries, *secondaries):
                witness = secondaries[victim is secondaries[0]]
                victim.kill()
                target = len(acknowledged) + 10
                eventually(lambda witness=witness, target=target: verified(witness) >= target)
                victim.start()
        finally:
            enough.set()
            list(writers)
    pair.settle()

    blobs = {blob.key: blob for blob in pair.assert_same_blobs()}
    for site in pair:
        files = {path.name: path for path in site.blob_files()}
        assert {key: files[str(blobs[key].id)].read_bytes() for key in acknowledged} == acknowledged
    assert verified(pair.secondary) == len(blobs)


@pytest.mark.long
def test_one_primary_serves_three_secondaries_in_any_mix_of_stores(sites, s3):
    primary = sites.new("primary").start()
    secondaries = [
        sites.new(
            "secondary", primary_url=primary.url, site_token=primary.client.add_site(name).token, s3=store
        ).launch()
        for name, store in {"a": s3, "b": None, "c": s3}.items()
    ]
    files = {str(n): b"%d" % n for n in range(100)} | {"large": os.urandom(SMALL_BLOB + 1)}
    primary.client.put_archive("upload", archive_of(files, "w:gz"))
    status = primary.client.wait_until_verified(60)
    assert {site.name: site.types["upload"].verified_count for site in status.secondaries} == dict.fromkeys("abc", 101)

    # Only one secondary is left with a copy. It heals the primary, which heals the others.
    blob = primary.client.checksum("upload", "large")
    for site in (primary, *secondaries[:2]):
        site.file_of(blob).unlink()
    for site in (primary, *secondaries):
        site.await_serving().client.reverify("upload", key="large")
    eventually(lambda: all(site.files_of(blob) for site in (primary, *secondaries)))
    assert {site.file_of(blob).read_bytes() for site in (primary, *secondaries)} == {files["large"]}
