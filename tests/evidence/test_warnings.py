import re
import shlex
from datetime import UTC, datetime, timedelta

from tests.support.sites import archive_of
from tests.support.waiting import eventually


def warnings_of(site, code):
    return [each for each in site.client.status().warnings if each.code == code]


def has_been_watched(site):
    site.client.event_page()
    seen = "SELECT (notes ->> 'cursor')::numeric > (SELECT max(position) FROM events) FROM watch_notes"
    return site.sql(seen) == [(True,)]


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
