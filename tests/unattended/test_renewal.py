"""A certificate that is replaced while the site runs."""

import http.client
import os
import signal
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from shared import tls
from shared.wire.errors import GeoblobError
from tests.cli.test_workers import workers_of
from tests.support.machine import GEOBLOB, program
from tests.support.waiting import eventually

KEPT = "the former certificate stays in use"


def issue(folder, days, kind=("ec", "-pkeyopt", "ec_paramgen_curve:P-256")):
    certificate, key = folder / f"{days}.pem", folder / f"{days}.key"
    command = [program("openssl"), "req", "-x509", "-newkey", *kind, "-nodes", "-days", str(days), "-subj", "/CN=x"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def serving(sites, pair, *flags, program=None):
    site = sites.new("primary", poll_interval="50ms")
    site.program, site.url = program, site.url.replace("http", "https")
    site.pair = site.dir / "site.pem", site.dir / "site.key"
    install(site, pair)
    return site.start(*flags, tls_cert=site.pair[0], tls_key=site.pair[1])


def install(site, pair):
    for link, target in zip(site.pair, pair, strict=True):
        (draft := link.with_suffix(".new")).symlink_to(target)
        draft.replace(link)


def serves(site, pair):
    return ssl.get_server_certificate(("127.0.0.1", site.port), timeout=30) == pair[0].read_text()


def test_the_expiry_is_that_of_the_last_pair_that_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(tls, "_served_until", None)
    first, second = issue(tmp_path, 10), issue(tmp_path, 20)
    (chain := tmp_path / "chain").write_bytes(first[1].read_bytes() + first[0].read_bytes() + second[0].read_bytes())
    tls.serving_with(chain, first[1])
    with pytest.raises(GeoblobError, match="do not belong together"):
        tls.serving_with(second[0], first[1])
    chain.write_bytes(second[0].read_bytes() + first[0].read_bytes()[:200])
    with pytest.raises(GeoblobError, match="expected PEM"):
        tls.serving_with(chain, second[1])
    assert abs(tls.served_until() - datetime.now(UTC) - timedelta(days=10)) < timedelta(hours=1)


def test_a_renewal_is_served_and_a_bad_pair_is_not(sites, tmp_path):
    old, new = issue(tmp_path, 10), issue(tmp_path, 20, ["rsa:2048"])
    site = serving(sites, old)
    (
        kept_open := http.client.HTTPSConnection("127.0.0.1", site.port, context=ssl._create_unverified_context())
    ).connect()
    (half := tmp_path / "half").write_bytes(new[0].read_bytes()[:300])

    for count, certificate in enumerate((half, tmp_path / "absent", new[0]), start=1):
        install(site, (certificate, old[1]))
        eventually(lambda count=count: site.log.read_text().count(KEPT) == count)
        assert serves(site, old)
    assert "do not belong together" in site.log.read_text()
    install(site, new)
    eventually(lambda: serves(site, new))
    assert site.log.read_text().count(KEPT) == 3

    kept_open.request("GET", "/healthz")
    assert kept_open.getresponse().status == 200
    kept_open.close()


@pytest.mark.long
def test_every_worker_renews_and_one_can_be_replaced_while_the_pair_is_bad(sites, tmp_path):
    old, new = issue(tmp_path, 10), issue(tmp_path, 20)
    site = serving(sites, old, "--workers", "2", program=GEOBLOB)
    eventually(lambda: site.log.read_text().count("serving") == 2)
    install(site, (new[0], old[1]))
    eventually(lambda: site.log.read_text().count(KEPT) == 2)
    os.kill(workers_of(site).pop(), signal.SIGKILL)
    eventually(lambda: site.log.read_text().count(KEPT) == 3)
    assert all(serves(site, old) for _ in range(10))
    install(site, new)
    eventually(lambda: site.log.read_text().count("certificate renewed") == 2)
    assert all(serves(site, new) for _ in range(10))
