"""What real buckets do to a store. All S3 tests of the default run are in this file, so that they share one server."""

import asyncio
import hashlib
import itertools
import os
import threading
from contextlib import closing

import obstore.store
import pytest

from shared.settings import Settings
from shared.store.contract import FileError, FileMissing, Marker, NoAnswer
from shared.store.layout import MARKER
from shared.store.s3 import errors as s3_errors
from shared.store.s3.store import S3Store
from shared.wire.errors import GeoblobError
from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import hang_up, locked_bucket, on_s3, refusal, through
from tests.support.damage import back_up
from tests.support.sites import Sites, archive_of, start_all
from tests.support.slow_link import slow_link
from tests.support.stores import NAME, OTHER, OWNER, put
from tests.support.waiting import eventually

long = pytest.mark.long
MULTIPART = os.urandom(6 * 2**20)


@pytest.fixture
def store_at(s3, monkeypatch):
    async def open_store(endpoint, bucket=s3, **settings):
        for name, value in (s3.variables | {"AWS_ENDPOINT_URL": endpoint}).items():
            monkeypatch.setenv(name, value)
        store = S3Store(Settings(storage=bucket.new_url(), **settings), OWNER)
        await store.write_marker(Marker(site_id=OWNER, epoch=1, checkpoint=1))
        return store

    return open_store


def sparing_the_marker(rule):
    return lambda exchange: exchange.path.endswith(MARKER) or rule(exchange)


def cut_short(exchange):
    exchange.body = []


def stall(exchange):
    exchange.body = iter(lambda: threading.Event().wait(2), False)


async def read(store, name):
    return b"".join([chunk async for chunk in store.read(name)])


def demand_checksums(exchange):
    """As AWS does where Object Lock retains objects. SeaweedFS and MinIO do not insist."""
    if exchange.request_body and "x-amz-content-sha256" in exchange.request_headers:
        is_completion = "uploadId" in exchange.path and "partNumber" not in exchange.path
        if not (is_completion or {"x-amz-checksum-sha256", "content-md5"} & set(exchange.request_headers)):
            refusal(400, "InvalidRequest")(exchange)


@pytest.mark.long
@pytest.mark.parametrize("bucket", [pytest.param(lambda s3: s3, id="plain"), pytest.param(locked_bucket, marks=long)])
def test_a_pair_that_must_send_checksums_replicates_purges_and_rarely_writes_markers(
    bucket, s3, proxy, tmp_path, postgres
):
    markers = []

    def watch(exchange):
        demand_checksums(exchange)
        if exchange.path.endswith(MARKER) and exchange.request_body:
            markers.append(exchange.status)

    with closing(Sites(tmp_path, postgres, s3 := bucket(s3))) as sites:
        primary, secondary = pair = sites.unstarted_pair(trash_retention="0s")
        for site in pair:
            through(proxy, site, s3)
        proxy.rule = watch
        start_all(*pair)
        files = {"large": MULTIPART, "small": b"small", "empty": b""}
        primary.client.put_archive("upload", archive_of(files))
        pair.settle()
        assert secondary.contents() == files
        assert markers == [200] * 4  # each site made its store, and started

        primary.client.delete("upload", "large")
        eventually(lambda: [len(site.blob_files()) for site in pair] == [2, 2])
        assert markers == [200] * 6
        assert [site.problems() for site in pair] == [set(), set()]


@long
async def test_a_versioned_bucket_gets_a_longer_pause_between_markers(s3, store_at):
    plain, versioned = await store_at(s3.endpoint), await store_at(s3.endpoint, bucket=locked_bucket(s3))
    for store in (plain, versioned):
        await store.read_marker()
    assert (plain.marker_pause, versioned.marker_pause) == (60, 900)


@pytest.mark.long
async def test_a_server_that_refuses_checksums_gets_none(s3, proxy, store_at):
    proxy.rule = lambda exchange: "x-amz-checksum-" in str(exchange.request_headers) and refusal(501, "No")(exchange)
    store = await store_at(proxy.aim_at(s3.endpoint))
    await put(store, NAME, MULTIPART)
    assert await read(store, NAME) == MULTIPART


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(refusal(500, "InternalError"), id="500"),
        pytest.param(refusal(501, "NotImplemented"), id="501", marks=long),
        pytest.param(refusal(400, "RequestTimeout"), id="timeout", marks=long),
        pytest.param(cut_short, id="cut", marks=long),
        pytest.param(stall, id="stalled", marks=long),
    ],
)
async def test_a_fault_that_spares_the_marker_is_the_sites_and_not_the_files(s3, proxy, store_at, fault):
    store = await store_at(proxy.aim_at(s3.endpoint), silence_timeout=1)
    await put(store, NAME, b"abc")
    proxy.rule = sparing_the_marker(fault)
    attempts = store.checksums([NAME]), store.read_many([(NAME, 3)]), read(store, NAME)
    [reading], *errors = await asyncio.gather(*attempts, return_exceptions=True)
    assert isinstance(reading, NoAnswer)
    assert [error.code for error in (reading.as_problem(), *errors)] == ["store_unavailable"] * 3


@long
async def test_a_body_that_keeps_breaking_off_is_continued(s3, proxy, store_at):
    store = await store_at(proxy.aim_at(s3.endpoint))
    await put(store, NAME, MULTIPART)
    proxy.rule = lambda exchange: setattr(exchange, "body", [b"".join(exchange.body)[: 600 * 2**10]])
    assert await store.checksums([NAME]) == [hashlib.sha256(MULTIPART).hexdigest()]


@long
async def test_an_object_that_is_forbidden_or_missing_is_blamed(s3, proxy, store_at):
    store = await store_at(proxy.aim_at(s3.endpoint))
    proxy.rule = lambda exchange: NAME in exchange.path and refusal(403, "InvalidObjectState")(exchange)
    assert list(map(type, await store.checksums([NAME, OTHER]))) == [FileError, FileMissing]


@long
@pytest.mark.parametrize("size", [3, len(MULTIPART)])
async def test_a_write_that_gets_500_is_the_sites_problem(s3, proxy, store_at, size):
    store = await store_at(proxy.aim_at(s3.endpoint))
    proxy.rule = sparing_the_marker(refusal(500, "InternalError"))
    with pytest.raises(GeoblobError, match="S3 answers InternalError"):
        await put(store, NAME, MULTIPART[:size])


@on_s3
@pytest.mark.parametrize("fault", [refusal(500, "InternalError"), cut_short], ids=["500", "cut"])
def test_reads_that_fail_at_the_primary_blame_no_blob_at_either_site(sites, proxy, s3, fault):
    primary, secondary = pair = sites.unstarted_pair()
    through(proxy, primary, s3)
    files = {str(n): os.urandom(2**20) for n in range(10)} | {"large": MULTIPART}
    primary.start().client.put_archive("upload", archive_of(files))
    eventually(lambda: primary.counts()["checksummed_count"] == len(files))
    requests = itertools.count()
    proxy.rule = sparing_the_marker(lambda exchange: next(requests) < 5 or fault(exchange))  # it begins mid-batch
    secondary.start()
    eventually(secondary.problems)
    primary.client.reverify()
    eventually(lambda: primary.problems() == {"store_unavailable"})
    assert primary.counts()["checksummed_count"] == len(files)

    proxy.behave()
    primary.client.wait_until_rechecked(60)
    pair.settle()
    eventually(lambda: not primary.problems())
    assert not any("blobs failed" in site.log.read_text() for site in pair)


@on_s3
def test_objects_that_always_fail_hold_up_no_others(sites, proxy, s3):
    site = sites.new("primary")
    through(proxy, site, s3)
    bad = []
    proxy.rule = lambda exchange: any(id in exchange.path for id in bad) and refusal(500, "InternalError")(exchange)
    site.start()
    large = {f"large/{n}": bytes([n]) * (SMALL_BLOB + 1) for n in range(6)}
    site.client.put_archive("upload", archive_of(large | {f"small/{n}": b"x" for n in range(90)}))
    site.client.wait_until_verified(60)
    oldest = "SELECT id::text FROM blob_states WHERE (size > 1) = $1 ORDER BY verified_at, id LIMIT $2"
    bad += [id for (id,) in site.sql(oldest, True, 4) + site.sql(oldest, False, 30)]

    [(asked_at,)] = site.sql("SELECT now()")
    site.client.reverify()
    eventually(lambda: site.sql("SELECT count(*) FROM blob_states WHERE verified_at > $1", asked_at) == [(62,)], 90)
    [problem] = eventually(lambda: site.client.status().problems)
    assert problem.code == "store_unavailable"
    assert any(id in problem.message for id in bad)
    assert site.client.failures().items == []


@long
async def test_an_object_that_fails_on_while_others_are_read_is_blamed_in_the_end(s3, proxy, store_at):
    store = await store_at(proxy.aim_at(s3.endpoint), silence_timeout=0.5)
    for name in (NAME, OTHER):
        await put(store, name, b"abc")
    proxy.rule = lambda exchange: NAME in exchange.path and refusal(500, "InternalError")(exchange)
    readings = []
    async with asyncio.timeout(90):
        while FileError not in readings:
            readings.append(type((await store.checksums([NAME, OTHER]))[0]))
    assert set(readings[:-1]) == {NoAnswer}


@pytest.mark.parametrize(("size", "rate"), [(2**20, 2**19), pytest.param(len(MULTIPART), 2**18 + 2**17, marks=long)])
async def test_an_upload_that_takes_longer_than_the_silence_timeout_succeeds(s3, store_at, size, rate):
    with slow_link(s3.endpoint, rate) as endpoint:
        store = await store_at(endpoint, silence_timeout=0.5)
        await put(store, NAME, MULTIPART[:size])
        assert await read(store, NAME) == MULTIPART[:size]


@long
@pytest.mark.parametrize(("size", "spared"), [(3, MARKER), (2**20, "nothing"), (len(MULTIPART), "?uploads")])
async def test_an_upload_that_s3_never_answers_ends(s3, proxy, store_at, size, spared):
    store = await store_at(proxy.aim_at(s3.endpoint), silence_timeout=0.5)
    proxy.before = lambda path: spared in path or proxy.closing.wait(120)
    with pytest.raises(GeoblobError, match="S3 went silent"):
        async with asyncio.timeout(60):
            await put(store, NAME, MULTIPART[:size])


@pytest.mark.parametrize(
    ("fault", "reason", "is_about_the_object"),
    [
        (refusal(403, "InvalidObjectState"), "S3 answers InvalidObjectState", True),
        (refusal(404, "NoSuchKey"), "S3 answers NoSuchKey", True),
        (refusal(416, "-"), "S3 answers HTTP 416", True),
        (refusal(502, "-"), "S3 answers HTTP 502", False),
        (refusal(301, "-"), "the bucket is in another region. Set AWS_REGION", False),
        (hang_up, "S3 cannot be reached, or broke off", False),
        (stall, "S3 went silent", False),
    ],
)
def test_obstores_errors_still_read_as_expected(s3, proxy, fault, reason, is_about_the_object):
    keys = {"access_key_id": s3.key, "secret_access_key": s3.secret, "endpoint": proxy.aim_at(s3.endpoint)}
    options = {"allow_http": True, "read_timeout": "1s" if fault is stall else "30s"}
    client = obstore.store.S3Store(s3.bucket, config=keys, client_options=options, retry_config={"max_retries": 0})
    proxy.rule = fault
    with pytest.raises(s3_errors.S3_ERRORS) as caught:
        client.get("ready").bytes()
    error = caught.value
    assert (s3_errors.reason_for(error), s3_errors.is_about_the_object(error)) == (reason, is_about_the_object)


@on_s3
def test_purges_that_trickle_in_share_markers_and_a_restored_database_is_still_found_out(sites, proxy, s3, postgres):
    site = sites.new("primary", trash_retention="0s")
    through(proxy, site, s3)
    written = []
    proxy.rule = lambda exchange: exchange.path.endswith(MARKER) and exchange.request_body and written.append(1)
    site.start().client.put_archive("upload", archive_of({str(n): b"x" for n in range(30)}))
    site.client.wait_until_verified(30)
    backup = back_up(site, postgres)
    written.clear()
    for n in range(30):
        site.client.delete("upload", str(n))
        proxy.closing.wait(0.3)  # the pace of the trickle
    eventually(lambda: not site.blob_files(), 60)
    assert 1 <= len(written) <= 6

    site.kill()
    site.start(database_url=backup)
    assert "the database was restored" in site.log.read_text()


@on_s3
def test_a_bucket_that_lost_the_writes_since_its_last_marker_is_found_out(sites):
    site = sites.new("primary").start()
    marker = (site.store / MARKER).read_bytes()
    blob = site.client.put("upload", "key", b"content")
    site.client.wait_until_verified(30)
    site.kill()
    assert (site.store / MARKER).read_bytes() == marker
    site.file_of(blob).unlink()
    site.start()
    eventually(lambda: "file_missing" in site.problems())


@on_s3
def test_a_purge_of_blobs_that_were_deleted_before_the_last_marker_writes_none(sites):
    site = sites.new("primary").start()
    site.client.put("upload", "key", b"content")
    site.client.delete("upload", "key")
    site.stop()
    site.sql("UPDATE blobs SET trashed_at = now() - interval '1 hour'")
    stopped_at = Marker.model_validate_json((site.store / MARKER).read_bytes()).checkpoint
    site.start(trash_retention="1s")
    eventually(lambda: not site.blob_files())
    assert Marker.model_validate_json((site.store / MARKER).read_bytes()).checkpoint == stopped_at + 1  # the start's


@long
@on_s3
def test_a_database_from_before_a_restore_from_the_trash_is_found_out(sites):
    def checkpoint():
        return Marker.model_validate_json((site.store / MARKER).read_bytes()).checkpoint

    site = sites.new("primary").start()
    site.client.put("upload", "key", b"content")
    site.client.delete("upload", "key")
    before = checkpoint()
    site.client.restore("upload", key="key")
    eventually(lambda: checkpoint() > before, 20)
    site.kill()
    site.sql("UPDATE site_identity SET checkpoint = $1, confirmed_checkpoint = $1", before)
    assert site.start().status()["database_restored_at"]
