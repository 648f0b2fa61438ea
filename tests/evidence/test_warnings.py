import re
import shlex
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from tests.support.machine import program
from tests.support.sites import archive_of, start_all
from tests.support.waiting import eventually


def warnings_of(site, code):
    return [each for each in site.client.status().warnings if each.code == code]


def has_been_watched(site):
    site.client.event_page()
    seen = "SELECT split_part(notes ->> 'cursor', '.', 1)::bigint > (SELECT max(position) FROM events) FROM watch_notes"
    return site.sql(seen) == [(True,)]


@pytest.mark.long
def test_a_mass_change_warns_everywhere_and_its_command_undoes_it(sites):
    primary = sites.new("primary").start()
    files = {f"{folder}/{n}": b"good" for folder in "abcdefghij" for n in range(30)}
    primary.client.put_archive("upload", archive_of(files))
    assert primary.run("rm", "upload/a", "--recursive").returncode == 0
    for n in range(80):
        primary.client.put("upload", "hot", b"%d" % n)
    eventually(lambda: has_been_watched(primary))
    assert not warnings_of(primary, "mass_change")

    primary.client.put_archive("upload", archive_of({key: b"evil" for key in files if key[0] in "bc"}))
    [warning] = eventually(lambda: warnings_of(primary, "mass_change"))
    assert (warning.about, warning.message.startswith("90 blobs of upload")) == ("upload", True)
    shown = primary.run("status")
    assert (shown.returncode, "mass_change" in shown.stdout) == (0, True)
    metrics = primary.http.get(f"{primary.url}/metrics").text
    assert 'geoblob_warning{about="upload",code="mass_change",role="primary",site="primary"} 1.0' in metrics
    eventually(lambda: "mass_change" in str([*primary.client.events(kinds=["warning.raised"])]))

    command = re.search("`geoblob (restore.*?)`", warning.message)[1]
    assert primary.run(*shlex.split(command)).returncode == 0
    assert primary.contents() == files
    eventually(lambda: not warnings_of(primary, "mass_change"))


def test_a_token_that_is_about_to_expire_is_named(primary, type):
    for name, days in (("soon", 2), ("late", 30)):
        primary.client.add_token(f"{type}-{name}", "read", expires_at=datetime.now(UTC) + timedelta(days=days))
    assert [each.about for each in warnings_of(primary, "token_expiring") if type in each.about] == [f"{type}-soon"]
    primary.client.revoke_token(f"{type}-soon")
    assert type not in str(warnings_of(primary, "token_expiring"))


def fill_the_disk_while(switch):
    usage = shutil.disk_usage
    shutil.disk_usage = lambda path: (
        (100 * 2**30, 93 * 2**30, 7 * 2**30) if switch.exists() else usage(path)._replace(used=0)
    )


@pytest.mark.long
def test_a_secondarys_filling_disk_shows_at_the_primary_and_leaves_it_healthy(sites, tmp_path):
    primary, secondary = sites.unstarted_pair()
    (switch := tmp_path / "full").touch()
    secondary.sabotage = partial(fill_the_disk_while, switch)
    start_all(primary, secondary)
    [warning] = eventually(lambda: primary.client.status().secondaries[0].warnings)
    assert (warning.code, "93% full, with 7.0 GiB left" in warning.message) == ("disk_filling", True)
    eventually(lambda: primary.run("status").returncode == 0)
    switch.unlink()
    eventually(lambda: not primary.client.status().secondaries[0].warnings)


@pytest.mark.long
def test_a_stale_backup_warns_until_the_next(sites, tmp_path):
    primary = sites.new("primary", backup_every="1d").start()
    assert not warnings_of(primary, "backup_stale")
    primary.sql("UPDATE site_identity SET backed_up_at = now() - interval '3 days'")
    [warning] = eventually(lambda: warnings_of(primary, "backup_stale"))
    assert "3d ago" in warning.message
    assert primary.run_here("backup", "create", tmp_path / "backup.zip").returncode == 0
    eventually(lambda: not warnings_of(primary, "backup_stale"))


@pytest.mark.long
def test_a_certificate_that_is_about_to_expire_warns_until_it_is_renewed(sites, tmp_path):
    certificate, key = tmp_path / "site.pem", tmp_path / "site.key"

    def issue(days):
        words = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days {days} -subj /CN=site".split()
        subprocess.run(
            [program("openssl"), *words, "-keyout", key, "-out", certificate], check=True, capture_output=True
        )

    issue(3)
    primary = sites.new("primary", tls_cert=certificate, tls_key=key)
    primary.url = primary.url.replace("http", "https")
    primary.http.base_url = f"{primary.url}/api/v1"
    primary.start()
    eventually(lambda: "certificate expires in 3d" in str(primary.status()["warnings"]))
    issue(90)
    eventually(lambda: "certificate" not in str(primary.status()["warnings"]))
