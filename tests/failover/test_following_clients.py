"""Clients that find the primary by themselves: with several addresses, through a secondary, or through HAProxy."""

import itertools
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from geoblob import Client, GeoblobError
from geoblob.host.children import spawn, stop
from shared.wire.replication import BATCH_COUNT, SMALL_BLOB
from tests.failover.writers import more_than
from tests.support.machine import ROOT, assert_one_line_error, free_port, geoblob, program, write_tree
from tests.support.sites import archive_of, assert_settled, problem_of
from tests.support.waiting import eventually


@contextmanager
def running(write):
    """Calls `write` with new keys until the end, when any error of it is raised. Yields what it has returned."""
    written, done = {}, threading.Event()

    def keep_writing():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            written.update(write(f"key/{number}"))

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(keep_writing)
        try:
            more_than(written)
            yield written
        finally:
            done.set()
            writing.result()


def swap_twice(pair, written):
    for old, new in (pair, [*pair][::-1]):
        new.client.promote()
        eventually(lambda old=old: old.role_now() == "secondary")
        more_than(written)


@pytest.mark.long
def test_a_client_with_two_addresses_goes_on_through_failovers(sites, tmp_path):
    a, b = pair = sites.pair()
    (tmp_path / "empty").mkdir()
    with Client(f"{b.url}, {a.url}", a.token) as client:

        def write(key):
            client.put("upload", key, iter([b"a stream of ", key.encode()]))
            client.put_archive("upload", iter([archive_of({f"{key}.member": b"1", "deleted": b"2"})]))
            client.delete("upload", "deleted")
            return {key: client.get("upload", key), f"{key}.member": b"1"}

        with running(write) as written:
            swap_twice(pair, written)
        assert_settled(a, b)
        assert a.contents() == written

        a.kill()
        assert (client.get("upload", "key/0"), client.status().name) == (b"a stream of key/0", "secondary")
        with pytest.raises(GeoblobError, match=a.url):
            client.put("upload", "key", b"")
        for needs_the_primary in (client.wait_until_verified, lambda: client.push(tmp_path / "empty", "upload")):
            with pytest.raises(GeoblobError, match="None of the sites"):
                needs_the_primary()
    both = {"GEOBLOB_URL": f"{a.url},{b.url}", "GEOBLOB_TOKEN": a.token}
    pulled = geoblob("pull", "upload/key/0", "-", env=both)
    assert (pulled.stdout, "No primary answers" in pulled.stderr) == ("a stream of key/0", True)
    assert_one_line_error(geoblob("promote", "--force", env=both), "one site", status=2)


@pytest.mark.long
def test_a_push_with_two_addresses_goes_on_through_a_failover(sites, tmp_path):
    a, b = sites.pair()
    files = {f"{number:05}": os.urandom(10) for number in range(4 * BATCH_COUNT)}
    files |= {f"0{number}-large": os.urandom(SMALL_BLOB + 1) for number in range(8)}
    source, both = write_tree(tmp_path / "source", files), {"GEOBLOB_URL": f"{a.url},{b.url}", "GEOBLOB_TOKEN": a.token}
    fence = b.http_with(b.settings["site_token"])
    with ThreadPoolExecutor(1) as thread, fence:
        pushing = thread.submit(geoblob, "push", source, "upload", "--wait", "1", env=both)
        eventually(lambda: a.counts()["count"])
        fence.post(
            f"{a.url}/api/v1/replication/fence", json={"seconds": 60}
        ).raise_for_status()  # so that it cannot end
        assert a.counts()["count"] < len(files)
        b.client.promote()
        assert (pushing.result().returncode, pushing.result().stderr) == (0, "")
    assert {blob.key: blob.size for blob in b.client.blobs("upload")} == {key: len(files[key]) for key in files}


@pytest.mark.long
def test_a_secondary_forwards_writes_with_the_callers_own_token(sites):
    primary, secondary = sites.pair(forward_writes=True)
    with (
        Client(secondary.url, primary.token) as client,
        secondary.http_with(client.add_token("r", "read").token) as reader,
    ):
        for content in (b"", os.urandom(SMALL_BLOB + 1), b"last"):
            blob = client.put("upload", "a b/50%é", content, metadata={"note": "é"})
            assert (client.get("upload", blob.key), blob.created_by) == (content, "admin")
        client.put_archive("upload", iter([archive_of({"member": b"1"})]))
        client.delete("upload", blob.key)
        assert [blob.key for blob in client.blobs("upload")] == ["member"]
        assert eventually(lambda: problem_of(reader.put("blobs/upload/key")) == (403, "forbidden"))
        assert problem_of(secondary.http.put("blobs/upload/key")) == (401, "unauthorized")
        primary.stop()
        with pytest.raises(GeoblobError) as raised:
            client.put("upload", "key", b"")
        assert raised.value.code == "primary_unreachable"


@pytest.mark.long
def test_a_former_primary_forwards_its_own_admins_writes_and_gives_up_on_a_frozen_primary(sites):
    a, b = sites.pair(forward_writes=True, silence_timeout=2)
    link = a.client.link("upload", "linked", method="PUT").url
    b.client.promote()
    eventually(lambda: a.role_now() == "secondary")
    assert httpx.put(link, content=b"1", trust_env=False).status_code == 201
    assert a.client.put("upload", "key", b"2").created_by == "admin@primary"
    b.process.send_signal(signal.SIGSTOP)
    assert problem_of(a.http.put("blobs/upload/key", content=b"3")) == (503, "primary_unreachable")
    refused = httpx.put(link, trust_env=False, timeout=30)
    assert (refused.status_code, str(b.port) in refused.text) == (503, False)


@pytest.mark.long
def test_readyz_says_where_writes_are_taken(sites):
    def ready(role):
        return [httpx.get(f"{site.url}/readyz?role={role}", trust_env=False).status_code for site in pair]

    a, b = pair = sites.pair()
    assert (ready("primary"), ready("secondary"), ready("boss")) == ([200, 503], [503, 200], [422, 422])
    with a.http_with(pair.site_token) as http:
        http.post("replication/fence", json={"seconds": 60}).raise_for_status()
    assert ready("primary") == [503, 503]
    b.client.promote()
    eventually(lambda: ready("primary") == [503, 200])


@pytest.mark.long
def test_the_manuals_haproxy_follows_the_primary(sites, pki, tmp_path):
    a, b = pair = sites.pair(forward_writes=True)
    [config] = re.findall(r"```haproxy\n(.*?)```", (ROOT / "docs/failover.md").read_text(), re.DOTALL)
    (tmp_path / "site.pem").write_bytes(pki.cert.read_bytes() + pki.key.read_bytes())
    here = {":443": f"127.0.0.1:{(port := free_port())}", "/etc/haproxy": tmp_path}
    here |= {f"{name}.internal:8470": f"127.0.0.1:{site.port}" for name, site in zip("ab", pair, strict=True)}
    (tmp_path / "haproxy.cfg").write_text(re.sub("|".join(here), lambda found: str(here[found[0]]), config))
    haproxy = spawn(
        [program("haproxy", "/usr/sbin/haproxy"), "-db", "-q", "-f", tmp_path / "haproxy.cfg"], signal.SIGTERM
    )

    def write(key):
        report = client.push(write_tree(tmp_path / key, {"file": key.encode()}), "upload", key)
        assert report.copied == 1
        return {f"{key}/file": key.encode()}

    try:
        with Client(f"https://127.0.0.1:{port}", a.token, ca_file=pki.ca) as client:
            with running(write) as written:
                swap_twice(pair, written)
            assert_settled(a, b)
            assert a.contents() == written
            eventually(lambda: client.status().role == "primary")
            a.kill()
            assert client.pull("upload", "key", tmp_path / "back").copied == len(written)
    finally:
        stop(haproxy, signal.SIGTERM)


@pytest.mark.long
def test_a_forwarded_write_is_not_called_refused_when_its_secondary_is_promoted_meanwhile(sites, proxy):
    primary, secondary = sites.pair(proxy, forward_writes=True)
    proxy.rule = lambda exchange: exchange.route == "changes" and proxy.closing.wait(60)
    with ThreadPoolExecutor(1) as thread, secondary.http_with(primary.token) as http:
        writing = thread.submit(http.put, "blobs/upload/key", content=b"1")
        eventually(primary.live_keys)
        secondary.client.promote(force=True)
        assert writing.result().status_code == 201
