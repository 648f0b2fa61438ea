"""The oldest PostgreSQL that is supported, as a role with no privilege beyond owning its database."""

import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import asyncpg
import certifi
import pytest

from geoblob.host.children import spawn, stop
from geoblob.host.postgres_programs import hand_over, running_in
from tests.support.machine import assert_one_line_error, free_port, geoblob, program
from tests.support.postgres import sql
from tests.support.sites import archive_of
from tests.support.waiting import eventually

PASSWORD = "100%s@fe"


@contextmanager
def serving(command, options, url):
    def answers():
        try:
            return sql(url, "SELECT 1")
        except (OSError, asyncpg.PostgresError):
            return False

    process = spawn(command, signal.SIGINT, stderr=subprocess.DEVNULL, **options)
    try:
        eventually(answers)
        yield
    finally:
        stop(process, signal.SIGINT)


@pytest.fixture(scope="module")
def folder():
    """Not one of pytest's, which the user that root runs a server as cannot reach."""
    with tempfile.TemporaryDirectory() as name:
        hand_over(Path(name))
        yield Path(name)


@pytest.fixture(scope="module")
def port(folder):
    """Of a server that lets the role `site` in only over TLS."""
    initdb, postgres = (program(f"/usr/lib/postgresql/15/bin/{name}") for name in ("initdb", "postgres"))
    data, options = folder, running_in(folder)[1]
    subprocess.run([initdb, "-D", data, "-U", "root", "-E", "UTF8", "-N"], check=True, capture_output=True, **options)
    certificate = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout server.key -out server.crt"
    subprocess.run([program("openssl"), *certificate.split()], check=True, capture_output=True, **options)
    (folder / "pg_hba.conf").write_text(
        "host all root 127.0.0.1/32 trust\nhostssl all site 127.0.0.1/32 scram-sha-256\n"
    )
    port = free_port()
    command = [postgres, "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "--ssl=on"]
    # A login that a starting server refuses over TLS would still be closing when `sql` ends its event loop.
    url = f"postgresql://root@127.0.0.1:{port}/postgres?sslmode=disable"
    with serving(command, options, url):
        sql(url, f"CREATE ROLE site LOGIN PASSWORD '{PASSWORD}'")
        for name in ("first", "second", "tuned", "restored", "pooled_first", "pooled_second"):
            sql(url, f"CREATE DATABASE {name} OWNER site")
        yield port


def replicate(sites, first_url, second_url):
    primary, secondary = pair = sites.unstarted_pair()
    primary.launch(database_url=first_url)
    secondary.start(database_url=second_url)
    primary.await_serving().client.put_archive("upload", archive_of({"a": b"1", "b": b"2", "c": b"3"}))
    pair.settle()
    primary.client.put("upload", "a", b"new")
    primary.client.delete("upload", "b")
    pair.settle()
    assert [secondary.client.get("upload", blob.key, local=True) for blob in pair.assert_same_blobs()] == [b"new", b"3"]
    assert primary.client.status().healthy


@pytest.mark.long
def test_urls_as_people_paste_them(sites, port):
    raw = f"postgres://site:{PASSWORD}@127.0.0.1:{port}/first?sslmode=require"
    encoded = f"postgresql+asyncpg://site:{quote(PASSWORD)}@127.0.0.1:{port}/second?ssl=true&connect_timeout=5\n"
    replicate(sites, raw, encoded)


@pytest.mark.long
def test_libpqs_parameters_and_the_systems_authorities(port, folder):
    def migrate(host, authorities):
        tuning = "keepalives=1&keepalives_idle=30&tcp_user_timeout=9000&gssencmode=disable&sslsni=1&application_name=x"
        url = f"postgres://site:{PASSWORD}@{host}:{port}/tuned?sslrootcert=system&{tuning}"
        return geoblob("migrate", "--role", "primary", "--database-url", url, env={"SSL_CERT_FILE": str(authorities)})

    assert migrate("localhost", folder / "server.crt").returncode == 0
    assert_one_line_error(migrate("127.0.0.1", folder / "server.crt"), "mismatch")
    assert_one_line_error(migrate("localhost", certifi.where()), "certificate verify failed")


@pytest.mark.long
def test_a_pair_whose_databases_are_published_for_logical_replication(sites):
    primary, secondary = pair = sites.pair()
    nothing = "'upload', false, true, 0, 0, false, NULL, 0, 0"
    for site in pair:
        site.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        site.sql(f"INSERT INTO blob_counts SELECT {nothing} FROM generate_series(1, 500)")
    primary.client.put("upload", "key", b"1")
    eventually(lambda: all(site.sql("SELECT count(*) < 100 FROM blob_counts") == [(True,)] for site in pair))
    assert secondary.client.promote().promoted


@pytest.mark.long
def test_a_backup_of_the_newest_version_loads_into_the_oldest(sites, port, tmp_path):
    site = sites.new("primary").start()
    site.client.put("upload", "key", b"content")
    site.stop()
    site.run_here("backup", "create", tmp_path / "backup")
    site.settings["database_url"] = f"postgres://site:{PASSWORD}@127.0.0.1:{port}/restored"
    assert site.run_here("backup", "restore", tmp_path / "backup").returncode == 0
    assert site.start().contents() == {"key": b"content"}


def test_what_cannot_work_names_its_cause(port):
    def migrate(rest):
        return geoblob(
            "migrate", "--role", "primary", "--database-url", f"postgres://site:{PASSWORD}@127.0.0.1:{port}/{rest}"
        )

    assert_one_line_error(migrate("postgres"), "permission denied for schema public")
    assert_one_line_error(migrate("first?sslmode=disable"), "no encryption")
    assert_one_line_error(migrate("first?channel_binding=require"), "channel_binding", "verify-full", status=2)


@pytest.mark.long
def test_behind_pgbouncer_with_session_pooling(sites, port, folder):
    (folder / "users").write_text(f'"site" "{PASSWORD}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {(pooler := free_port())}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = session\nserver_tls_sslmode = require\n"
    )
    url = f"postgresql://site:{quote(PASSWORD)}@127.0.0.1:{pooler}/pooled"
    command = [program("pgbouncer", "/usr/sbin/pgbouncer"), "pgbouncer.ini"]
    with serving(command, running_in(folder)[1], f"{url}_first"):
        replicate(sites, f"{url}_first", f"{url}_second")
        sites.close()
