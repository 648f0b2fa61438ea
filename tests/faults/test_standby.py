"""The database's address leads to a server that takes no writes, and later to one that does."""

from urllib.parse import urlsplit

import pytest

from tests.support.postgres import sql
from tests.support.sites import problem_of
from tests.support.waiting import eventually


@pytest.mark.long
def test_a_read_only_database_is_named_and_its_connections_are_dropped(sites, postgres):
    site = sites.new("primary").start()
    site.client.put("upload", "key", b"1")
    site.client.wait_until_verified(30)
    name = urlsplit(site.settings["database_url"]).path[1:]
    sql(postgres.url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    sql(postgres.url, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = $1", name)

    eventually(lambda: site.http.get("status").is_success)
    status = site.status()
    assert not status["healthy"]
    assert [problem["code"] for problem in status["problems"]] == ["database_unavailable"]
    eventually(lambda: "read-only" in site.status()["problems"][0]["message"])
    assert problem_of(site.http.put("blobs/upload/other", content=b"2")) == (503, "database_unavailable")
    assert site.http.get(f"{site.url}/readyz").status_code == 503
    assert site.contents() == {"key": b"1"}

    sql(postgres.url, f"ALTER DATABASE {name} RESET default_transaction_read_only")  # open sessions stay read-only
    eventually(lambda: site.http.put("blobs/upload/other", content=b"2").is_success)
    for n in range(20):
        site.client.put("upload", str(n), b"3")
    eventually(lambda: not site.problems())
