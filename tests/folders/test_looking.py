import json
from datetime import UTC, datetime

import pytest
from sqlalchemy.dialects import postgresql

from geoblob import GeoblobError
from shared.db import folders
from shared.db.key_walk import KeyRange
from tests.support.machine import assert_one_line_error
from tests.support.rows import add_blobs
from tests.support.sites import problem_of

KEYS = ("a", "a-b", "a/x", "a/y/1", "a/y/2", "a/z/deep/3", "ab/x", "é/\u202e[red]")


def test_one_level_and_its_sums_at_both_sites(pair, type, fill):
    fill(*KEYS, "a/gone")
    pair.primary.client.delete(type, "a/gone")
    pair.settle()
    for site in pair:

        def level(prefix, site=site, **options):
            return [(entry.key, bool(entry.blob)) for entry in site.client.folder(type, prefix, **options)]

        assert level("") == [("a", True), ("a-b", True), ("a/", False), ("ab/", False), ("é/", False)]
        assert level("a/") == [("a/x", True), ("a/y/", False), ("a/z/", False)]
        assert level("a") == [("a", True), *level("a/")]
        assert level("a", starts_with="y") == [("a/y/", False)]
        assert level("absent") == []

        usage = site.client.usage(type, "a")
        assert (usage.count, usage.bytes, usage.folder_count) == (5, 24, 2)
        assert [(each.prefix, each.count, each.bytes) for each in usage.folders] == [("a/y/", 2, 10), ("a/z/", 1, 10)]
        assert site.client.usage(type, "a/").count == 4
        whole = site.client.usage(type, limit=1)
        assert (whole.count, whole.folder_count, [each.count for each in whole.folders]) == (len(KEYS), 3, [4])
        assert site.client.stat(type, "a/x").verified_at


@pytest.mark.parametrize("prefix", ["", "a"])
def test_pages_of_one_entry_give_the_same_level(primary, type, fill, prefix):
    fill(*KEYS)
    keys, query = [], {"prefix": prefix, "limit": 1}
    while query.get("cursor", True):
        page = primary.http.get(f"folders/{type}", params=query).json()
        keys += [entry["key"] for entry in page["items"]]
        query["cursor"] = page["next_cursor"]
    assert keys == [entry.key for entry in primary.client.folder(type, prefix)]


def test_a_limited_token_learns_nothing_beyond_its_reach(primary, type, other, fill, client_with):
    fill(*KEYS)
    limited = client_with("read", types=[type], prefix="a/y")
    assert [entry.key for entry in limited.folder(type, "a/y")] == ["a/y/1", "a/y/2"]
    assert limited.usage(type, "a/y").count == 2
    for look in (lambda *name: [*limited.folder(*name)], limited.usage, limited.stat):
        for name in ((type, "a"), (type, "a/x"), (type, "a/yy"), (type, "absent"), (other, "a/y")):
            with pytest.raises(GeoblobError, match="opens only"):
                look(*name)
    cursor = primary.http.get(f"folders/{type}", params={"limit": 1}).json()["next_cursor"]
    page = json.loads(limited._send("GET", f"folders/{type}", params={"prefix": "a/y", "cursor": cursor}))
    assert [entry["key"] for entry in page["items"]] == ["a/y/1", "a/y/2"]


def test_bad_names_are_refused(primary, type):
    for route in ("folders", "usage"):
        assert problem_of(primary.http.get(f"{route}/absent")) == (404, "unknown_type")
        assert problem_of(primary.http.get(f"{route}/{type}", params={"prefix": "a\0"})) == (422, "invalid_key")
    assert problem_of(primary.http.get(f"folders/{type}?cursor=x")) == (422, "invalid_cursor")


def test_the_commands(primary, type, fill):
    fill(*KEYS)
    time = datetime(2020, 1, 2, tzinfo=UTC)
    primary.client.put(type, "a/x", b"abc", content_type="text/plain", metadata={"by": "me"}, modified_at=time)
    lines = [line.split() for line in primary.run("ls", "--folders", f"{type}/a/").stdout.splitlines()]
    assert [(line[0], line[-1]) for line in lines] == [
        ("3", f"{type}/a/x"),
        ("folder", f"{type}/a/y/"),
        ("folder", f"{type}/a/z/"),
    ]
    assert primary.run("ls", "--folders", f"{type}/é").stdout.endswith("é/\\u202e[red]\n")
    assert [line.split() for line in primary.run("du", f"{type}/a/").stdout.splitlines()] == [
        ["10", "B", "2", "blobs", f"{type}/a/y/"],
        ["10", "B", "1", "blob", f"{type}/a/z/"],
        ["23", "B", "4", "blobs", f"{type}/a"],
    ]
    assert {each["type"]: each["count"] for each in json.loads(primary.run("du", "--json").stdout)}[type] == len(KEYS)
    shown = primary.run("stat", f"{type}/a/x").stdout
    assert [fact for fact in ("3 bytes", "text/plain", "by=me", "2020-01-0") if fact not in shown] == []
    assert_one_line_error(primary.run("stat", f"{type}/a/y"), "is a folder")


def test_a_dry_run_of_rm_names_what_rm_then_deletes(primary, type, fill):
    fill(*KEYS)
    lines = primary.run("rm", "-r", f"{type}/a/", "--dry-run").stdout.splitlines()
    assert len(primary.live_keys(type)) == len(KEYS)
    assert primary.client.preview_delete(type, key="a/x").keys == ["a/x"]
    assert_one_line_error(primary.run("rm", f"{type}/a/y", "-n"), "--recursive")
    primary.client.delete_prefix(type, "a/")
    gone = [key for key in KEYS if key not in primary.live_keys(type)]
    assert lines == [*(f"delete  {type}/{key}" for key in gone), "Would delete 5 blobs (24 B)."]


def test_a_dry_run_of_rm_is_refused_as_the_delete_would_be(primary, type, client_with):
    primary.client.change_type(type, versioning=True)
    blob = primary.client.put(type, "held", b"x")
    assert primary.client.preview_delete(type, key="held", version=blob.id).count == 1
    primary.client.lock(type, key="held", legal_hold=True)
    with pytest.raises(GeoblobError, match="legal hold"):
        primary.client.preview_delete(type, key="held", version=blob.id)
    with pytest.raises(GeoblobError, match="opens only"):
        client_with("write", prefix="elsewhere").preview_delete(type, prefix="")


@pytest.mark.long
def test_sums_span_batches_and_each_reads_only_its_own_rows(sites):
    site = sites.new("primary").start()
    site.sql("ANALYZE")  # while the table is empty
    url = site.settings["database_url"]
    add_blobs(url, 45_000, size=2)
    site.sql("UPDATE blobs SET key = CASE WHEN key LIKE '%0' THEN key ELSE right(key, 1) || '/' || key END")
    expected = site.sql(
        "SELECT left(key, 2), count(*), sum(size) FROM blobs WHERE key LIKE '_/%' GROUP BY 1 ORDER BY 1"
    )
    usage = site.client.usage("upload")
    assert (usage.count, usage.bytes, usage.folder_count) == (45_000, 90_000, 15)
    assert [(each.prefix, each.count, each.bytes) for each in usage.folders] == expected

    statement = folders._SUMS.params(of_type="upload", most=100, **KeyRange("").parameters())
    text = statement.compile(dialect=postgresql.asyncpg.dialect(), compile_kwargs={"literal_binds": True})
    site.sql(f"ALTER DATABASE {url.rpartition('/')[2].partition('?')[0]} SET enable_seqscan = off")
    site.sql(f"ALTER DATABASE {url.rpartition('/')[2].partition('?')[0]} SET enable_sort = off")
    [scan] = [line for (line,) in site.sql(f"EXPLAIN ANALYZE {text}") if "Scan" in line and " on blobs" in line]
    assert "blobs_live_key" in scan
    assert "rows=100" in scan.partition("actual")[2]
