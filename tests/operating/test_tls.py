import os
import re
import ssl
import string
from urllib.parse import urljoin

import httpx
import pytest

from geoblob import Client, GeoblobError
from geoblob.cli.connection import connect
from shared.wire.replication import SMALL_BLOB
from tests.support import raw_http
from tests.support.machine import assert_one_line_error, free_port, geoblob
from tests.support.tls import nginx_before
from tests.support.waiting import eventually

FILES = {"a b/c%2Fd+e": b"small", "large": os.urandom(SMALL_BLOB + 1)}
MOST_METADATA = {a + b: "" for a in string.ascii_lowercase + "012345" for b in string.ascii_lowercase + "012345"}


def answers(client):
    try:
        return client.types()
    except GeoblobError:
        return False


def replicate_through(url, pair, pki):
    with Client(url, pair.primary.token, ca_file=pki.ca) as client:
        eventually(lambda: answers(client))
        pair.secondary.start(primary_url=url, ca_file=pki.ca)
        for key, content in FILES.items():
            client.put("upload", key, content)
        client.wait_for_copies("upload", list(FILES), timeout=60)
        assert {key: client.get("upload", key) for key in FILES} == FILES
    assert {key: pair.secondary.client.get("upload", key, local=True) for key in FILES} == FILES

    with httpx.Client(verify=ssl.create_default_context(cafile=pki.ca), trust_env=False) as browser:
        page = browser.post(f"{url}/login", data={"token": pair.primary.token}, follow_redirects=True)
        assert (str(page.url), "Sign out" in page.text) == (f"{url}/", True)
        links = re.findall(r"(?:src=|href=|url: )[\"']([^\"']+)", browser.get(f"{url}/docs").text)
        assert [browser.get(urljoin(f"{url}/docs", link)).status_code for link in links] == [200] * 4
        assert "secure" in page.history[0].headers["set-cookie"].lower()


@pytest.mark.long
def test_between_sites_with_a_private_authority(sites, pki):
    primary, secondary = pair = sites.unstarted_pair()
    primary.launch(tls_cert=pki.cert, tls_key=pki.key)
    replicate_through(url := primary.url.replace("http", "https"), pair, pki)

    assert primary.run("status", "--url", url, "--ca-file", pki.ca).returncode == 0
    assert_one_line_error(primary.run("status", "--url", url), "--ca-file")
    secondary.stop()
    secondary.start(ca_file=None)
    eventually(lambda: "certificate is not trusted" in secondary.client.status().problems[0].message)


def test_an_idle_tls_connection_does_not_hold_up_a_stop(sites, pki):
    site = sites.new("primary").launch(tls_cert=pki.cert, tls_key=pki.key)
    with Client(site.url.replace("http", "https"), site.token, ca_file=pki.ca) as client:
        eventually(lambda: answers(client))
        site.stop()
    assert (site.process.poll(), "error" in site.log.read_text()) == (0, False)


def test_silence_ends_a_tls_connection_in_its_handshake_and_in_a_download(sites, pki):
    site = sites.new("primary").launch(tls_cert=pki.cert, tls_key=pki.key, silence_timeout="1s")
    with Client(site.url.replace("http", "https"), site.token, ca_file=pki.ca) as client:
        eventually(lambda: answers(client))
        client.put("upload", "large", FILES["large"])
    trust = ssl.create_default_context(cafile=pki.ca)
    with raw_http.connect(site) as mute, trust.wrap_socket(raw_http.connect(site), server_hostname="127.0.0.1") as deaf:
        deaf.sendall(raw_http.head("GET", "blobs/upload/large", site.token))
        assert raw_http.rest_of(mute) == b""
        eventually(lambda: 'route="download",status="200"' in metrics_of(site, trust))
        assert 0 < len(raw_http.rest_of(deaf)) < len(FILES["large"])


def metrics_of(site, trust):
    url = f"{site.url.replace('http', 'https')}/metrics"
    return httpx.get(url, auth=("", site.token), verify=trust, trust_env=False).text


@pytest.mark.long
def test_behind_nginx_as_the_manual_configures_it(sites, pki, tmp_path):
    primary, _ = pair = sites.unstarted_pair()
    primary.launch()
    with nginx_before(primary, pki, tmp_path) as url:
        replicate_through(url, pair, pki)

        with Client(url, primary.token, ca_file=pki.ca) as client:
            for metadata in ({"under_score": "1", "with.dot": "é"}, {"long": "x" * 2044}, MOST_METADATA):
                assert client.put("upload", "é" * 512, FILES["large"], metadata=metadata).metadata == metadata
                assert client.get("upload", "é" * 512) == FILES["large"]
            client.wait_for_copies("upload", ["é" * 512], timeout=60)
        with httpx.Client(verify=ssl.create_default_context(cafile=pki.ca), trust_env=False) as other:
            address = f"{url}/api/v1/blobs/upload/{'é' * 512}"
            assert len(other.head(address, auth=("", primary.token)).headers) > len(MOST_METADATA)
            assert other.put(address, content=FILES["large"]).status_code == 401


def test_files_that_cannot_serve_are_refused_by_name(pki, tmp_path):
    def serve(*flags):
        return geoblob("serve", "--role", "primary", "--dir", tmp_path / "site", "--port", free_port(), *flags)

    assert_one_line_error(serve("--tls-cert", pki.cert), "--tls-key", status=2)
    assert_one_line_error(serve("--tls-cert", pki.cert, "--tls-key", pki.ca_key), "do not belong together", status=2)
    assert_one_line_error(serve("--tls-cert", tmp_path / "absent", "--tls-key", pki.key), "No such file", status=2)
    assert not (tmp_path / "site").exists()


def test_a_token_that_would_cross_a_network_in_the_clear_gets_a_warning(capsys, monkeypatch):
    monkeypatch.setenv("GEOBLOB_TOKEN", "token")
    for url in ("http://127.0.0.1:1", "http://localhost:1", "http://[::1]:1", "https://first.example"):
        monkeypatch.setenv("GEOBLOB_URL", url)
        connect().close()  # which sends nothing
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("GEOBLOB_URL", "http://127.first.example")
    connect().close()
    assert "unencrypted" in capsys.readouterr().err
