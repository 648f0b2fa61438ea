import json
import socket

import pytest

from tests.support.machine import assert_one_line_error, descendants, free_port, geoblob, is_running
from tests.support.postgres import sql
from tests.support.waiting import eventually


@pytest.fixture
def serve(tmp_path):
    def serve(*flags, role="primary", **options):
        return geoblob("serve", "--role", role, "--dir", tmp_path / "site", "--port", free_port(), *flags, **options)

    return serve


def test_a_port_in_use(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_line_error(serve("--port", port), f"Port {port} is in use", "--port")
        up = geoblob("up", "--dir", tmp_path / "site", "--primary-port", free_port(), "--secondary-port", port)
        assert_one_line_error(up, f"Port {port} is in use", "--secondary-port")
    assert not (tmp_path / "site").exists()


def test_a_database_that_cannot_be_used(serve, postgres):
    place = postgres.url.rpartition("@")[2]
    for url, cause, status in [
        (f"postgresql://user:hush@127.0.0.1:{free_port()}/name", "Cannot use the database at 127.0.0.1", 1),
        (f"postgres://geoblob:hush@hush@{place}", "password authentication failed", 1),
        ("postgresql://user:hush@127.0.0.1:99999/name", "127.0.0.1:99999", 1),
        (postgres.url_of("absent"), "does not exist", 1),
        (f"postgresql://geoblob:hush/hush@{place}", "percent-encoded", 2),
        ("mysql://user:hush@127.0.0.1/name", "postgresql://", 2),
    ]:
        result = serve("--database-url", url)
        assert_one_line_error(result, cause, status=status)
        assert "hush" not in result.stderr


def test_a_schema_that_is_too_old_or_too_new(serve, database_url):
    def migrate(*flags):
        return geoblob("migrate", "--role", "primary", "--database-url", database_url, *flags)

    assert migrate("--to", "0001").stdout == "The primary's database went from base to 0001.\n"
    again = json.loads(migrate("--to", "0001", "--json").stdout)
    assert again == {"role": "primary", "before": "0001", "after": "0001"}
    assert_one_line_error(serve("--database-url", database_url, "--no-migrate"), "0001", "geoblob migrate")
    assert_one_line_error(migrate("--to", "7"), "no revision", status=2)

    sql(database_url, "UPDATE alembic_version_primary SET version_num = '9999'")
    assert_one_line_error(serve("--database-url", database_url), "9999", "Upgrade geoblob")
    assert_one_line_error(migrate(), "9999", "Upgrade geoblob")


def test_missing_and_contradictory_flags(serve, database_url, primary):
    database = ("--database-url", database_url)
    assert_one_line_error(serve(*database, role="secondary"), "--site-token", status=2)
    assert_one_line_error(serve(*database, "--site-token", "t", role="secondary"), "--primary-url", status=2)
    assert_one_line_error(serve(*database, "--storage", "/dev/null/blobs"), "/dev/null/blobs")
    assert_one_line_error(serve(env={"GEOBLOB_ADMIN_TOKEN_FILE": "/absent"}), "GEOBLOB_ADMIN_TOKEN_FILE", status=2)
    of_a_primary = ("--database-url", primary.settings["database_url"])
    assert_one_line_error(serve(*of_a_primary, role="secondary"), "belongs to a primary")
    assert_one_line_error(geoblob("migrate", "--role", "secondary", *of_a_primary), "belongs to a primary")


@pytest.mark.long
def test_the_embedded_database_is_shared_with_commands_and_ends_with_its_site(sites):
    site = sites.new("primary", database_url=None).start()
    site.client.put("upload", "key", b"kept")
    assert "already at" in geoblob("migrate", "--dir", site.dir).stdout
    assert_one_line_error(geoblob("serve", "--dir", site.dir, "--port", free_port()), "Another geoblob")

    database = descendants(site.process.pid)
    assert database
    site.kill()
    assert site.start().client.get("upload", "key") == b"kept"
    eventually(lambda: not any(map(is_running, database)))

    site.stop()
    (site.dir / "postgres/PG_VERSION").write_text("17\n")
    assert_one_line_error(geoblob("serve", "--dir", site.dir, "--port", free_port()), "PostgreSQL 17")
