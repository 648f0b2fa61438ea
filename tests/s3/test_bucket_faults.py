import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shared.store.s3 import multipart
from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import hang_up, on_s3, refusal, through
from tests.support.machine import assert_one_line_error, free_port, geoblob
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

FILES = {str(n): b"%d" % n for n in range(50)} | {"large": os.urandom(3 * SMALL_BLOB)}


@on_s3
def test_an_outage_a_wrong_key_and_a_missing_bucket_are_one_problem_and_lose_no_blob(sites, proxy, s3):
    primary, secondary = pair = sites.unstarted_pair()
    through(proxy, primary, s3)
    secondary.launch()
    primary.start().client.put_archive("upload", archive_of(FILES))
    secondary.await_serving()

    for rule, words in [
        (hang_up, "cannot be reached"),
        (refusal(403, "InvalidAccessKeyId"), "AWS_ACCESS_KEY_ID"),
        (refusal(404, "NoSuchBucket"), "Make the bucket"),
    ]:
        pair.settle()
        proxy.rule = rule
        primary.client.reverify()
        secondary.client.resync()
        [problem] = eventually(lambda: primary.client.status().problems)
        assert problem.code == "store_unavailable"
        eventually(lambda words=words: words in primary.client.status().problems[0].message)
        assert problem_of(primary.http.get(f"{primary.url}/readyz")) == (503, "store_unavailable")
        assert problem_of(primary.http.put("blobs/upload/new", content=b"x")) == (503, "store_unavailable")
        assert problem_of(primary.http.get("blobs/upload/1?local=true")) == (503, "store_unavailable")
        assert secondary.client.get("upload", "1", local=True) == b"1"
        assert primary.counts()["checksummed_count"] == len(FILES)
        assert [site.client.failures().items for site in pair] == [[], []]

        proxy.behave()
        assert primary.client.wait_until_rechecked(30).types["upload"].checksummed_count == len(FILES)
        eventually(lambda: not primary.problems())
    assert s3.key not in primary.log.read_text()


@on_s3
def test_throttling_that_spares_the_marker_fails_no_blob(sites, proxy, s3):
    primary, secondary = pair = sites.unstarted_pair()
    through(proxy, secondary, s3)
    secondary.launch()
    primary.start().client.put("upload", "old", b"old")
    secondary.await_serving()
    pair.settle()

    slow_down = refusal(503, "SlowDown")
    for rule in (slow_down, hang_up):
        proxy.rule = lambda exchange, rule=rule: exchange.path.endswith(".json") or rule(exchange)
        secondary.client.reverify()
        primary.client.put("upload", rule.__name__, b"new")
        eventually(lambda: secondary.problems() == {"store_unavailable"})
        assert secondary.client.failures().items == []
        proxy.behave()
        pair.settle()
        eventually(lambda: not secondary.problems())
    assert "blobs failed" not in secondary.log.read_text()


@pytest.mark.long
def test_a_site_does_not_start_without_keys_or_with_wrong_ones(s3, database_url, tmp_path):
    def serve(storage, **variables):
        place = ("--dir", tmp_path / "site", "--port", free_port(), "--database-url", database_url)
        return geoblob("serve", "--role", "primary", *place, "--storage", storage, env=variables)

    # Even if the check failed, nothing but this closed port on loopback would be asked.
    keyless = {"AWS_ENDPOINT_URL": s3.endpoint, "AWS_METADATA_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    for variables in (keyless, keyless | {"AWS_ACCESS_KEY_ID": s3.key, "AWS_SECRET_ACCESS_KEY": ""}):
        assert_one_line_error(serve(s3.new_url(), **variables), "--s3-instance-credentials", status=2)
    assert not (tmp_path / "site").exists()

    wrong = serve(s3.new_url(), **s3.variables | {"AWS_SECRET_ACCESS_KEY": "hush"})
    assert_one_line_error(wrong, "SignatureDoesNotMatch", "AWS_SECRET_ACCESS_KEY")
    assert "hush" not in wrong.stderr
    assert_one_line_error(serve("s3://", **s3.variables), "s3://bucket/prefix", status=2)
    assert_one_line_error(serve(f"{s3.endpoint}/bucket", **s3.variables), "AWS_ENDPOINT_URL", status=2)


@on_s3
def test_an_idle_site_and_its_probes_ask_s3_nothing(sites, proxy, s3):
    site = sites.new("primary", poll_interval=0.05)
    paths = through(proxy, site, s3)
    site.start().client.put("upload", "key", b"content")
    site.client.wait_until_verified(30)
    (site.store / "notes.txt").write_bytes(b"not ours")

    def quiet_for_a_while():
        """Long enough for every chore to have run, and far shorter than a minute."""
        before, started = len(paths), time.monotonic()
        while time.monotonic() - started < 3 and not proxy.closing.wait(0.05):
            assert site.http.get(f"{site.url}/readyz").is_success
            assert site.client.status().healthy
            assert len(paths) == before
        return True

    assert paths  # so the proxy does see what the site asks
    site.stop()
    site.start()
    eventually(lambda: site.status()["unknown_file_count"] == 1)
    eventually(quiet_for_a_while)
    (site.store / "notes.txt").unlink()
    assert site.client.failures().unknown_files == []


@on_s3
def test_an_upload_that_is_cut_off_or_interrupted_aborts_its_parts(sites, proxy, s3):
    site = sites.new("primary")
    through(proxy, site, s3)
    begun, aborted = [], []

    def watch(exchange):
        if upload := re.search(r"uploadId=([^&]+)", exchange.path):
            (begun if "partNumber" in exchange.path else aborted).append((upload[1], exchange.status))

    proxy.rule = watch
    site.start()

    def body(go_on):
        yield from [bytes(2**20)] * 20
        go_on.wait(60)
        raise ConnectionAbortedError

    with ThreadPoolExecutor(1) as thread:
        for interrupt in (lambda: None, site.stop):
            earlier = {id for id, _ in begun}
            upload = thread.submit(site.http.put, "blobs/upload/key", content=body(go_on := threading.Event()))
            [id] = eventually(lambda earlier=earlier: {id for id, _ in begun} - earlier)
            interrupt()
            go_on.set()
            assert upload.exception()
            eventually(lambda id=id: (id, 204) in aborted)
    assert site.blob_files() == []


@pytest.mark.parametrize("size", [1, 5 * 2**20 * 10_000 + 1, 2**40, 5 * 2**40, None])
def test_parts_are_sized_to_fit_s3s_limits(size):
    part = multipart.part_size(size)
    assert 5 * 2**20 <= part <= 5 * 2**30
    assert part * 10_000 >= (size or 80 * 2**30)


@on_s3
def test_an_upload_of_undeclared_length_has_a_limit(sites):
    site = sites.new("primary")
    site.sabotage = lower_the_undeclared_limit
    site.start()
    content = bytes(8 * 2**20)
    assert problem_of(site.http.put("blobs/upload/key", content=iter([content]))) == (413, "too_large")
    assert site.blob_files() == []
    assert site.client.put("upload", "key", content).size == len(content)


def lower_the_undeclared_limit():
    multipart.UNDECLARED_LIMIT = 7 * 2**20
