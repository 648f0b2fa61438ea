"""Operations on many rows, whatever the statistics say. The benchmark has their times."""

import json

import pytest

from benchmarks.bulk import TYPE, BulkPair, BulkSite
from shared.wire.replication import BATCH_COUNT
from tests.support.waiting import eventually

TABLES = "relname IN ('blobs', 'blob_states')"
ROWS_READ = f"""
    SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE {TABLES}
    UNION ALL SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE {TABLES} ORDER BY 2 DESC
"""
NOTE_LARGEST = """
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO changed SELECT count(*) FROM new_rows; RETURN NULL;
    END $$
"""


def filled(pair, count):
    primary, secondary = (BulkSite(site.client, site.settings["database_url"], site.store) for site in pair)
    for site in pair:
        site.stop()
    (bulk := BulkPair(primary, secondary, count)).fill()
    for site in pair:
        site.start()
    pair.settle()
    return bulk


def note_the_size_of_updates(site, table):
    site.sql("CREATE TABLE changed (count bigint)")
    site.sql(NOTE_LARGEST)
    site.sql(f"CREATE TRIGGER note AFTER UPDATE ON {table} REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION note()")


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("statistics", ["stale", "none"])
def test_every_bulk_operation_goes_in_batches_and_reads_each_row_a_few_times(sites, statistics):
    pair = sites.pair()
    bulk = filled(pair, 10 * BATCH_COUNT)
    for site in pair:
        note_the_size_of_updates(site, "blob_states")
    for operation in (operations := bulk.operations()).values():
        if statistics == "stale":
            bulk.analyze()
        operation()
    for site in pair:
        site.stop()  # its sessions report what they have read as they end
        assert site.sql("SELECT max(count) FROM changed") == [(BATCH_COUNT,)]
        read = dict(site.sql(ROWS_READ))
        assert sum(read.values()) / bulk.count / len(operations) < 25, f"{site.role}: {read}"


@pytest.mark.long
def test_a_filter_goes_on_after_a_restart_and_lets_new_blobs_pass(sites):
    primary, secondary = pair = sites.pair()
    bulk = filled(pair, 2 * BATCH_COUNT + 1)
    secondary.sql("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE 'not the second batch yet' USING ERRCODE = 'query_canceled';
        END $$
    """)
    secondary.sql("""
        CREATE TRIGGER refuse BEFORE UPDATE ON blob_requests FOR EACH ROW
        WHEN (old.after_key NOT IN ('', new.after_key)) EXECUTE FUNCTION refuse()
    """)
    primary.client.control_site("secondary", exclude=[TYPE])
    eventually(lambda: secondary.counts(TYPE)["excluded_count"] == BATCH_COUNT)
    assert primary.http.put("blobs/upload/new?wait=1", content=b"1").status_code == 201
    status = secondary.client.status()
    assert (status.in_sync, status.open_request_count) == (False, 1)

    secondary.kill()
    secondary.sql("DROP TRIGGER refuse ON blob_requests")
    secondary.start()
    pair.settle()
    assert (secondary.counts(TYPE)["excluded_count"], secondary.status()["in_sync"]) == (bulk.count, True)

    primary.client.control_site("secondary", exclude=[])
    pair.settle()
    assert secondary.counts(TYPE)["verified_count"] == bulk.count


@pytest.mark.long
def test_reverify_says_exactly_which_site_read_how_many(sites):
    primary, secondary = pair = sites.unstarted_pair()
    primary.sabotage = answer_at_once
    for site in pair:
        site.start()
    eventually(lambda: secondary.status()["in_sync"])
    bulk = filled(pair, 2 * BATCH_COUNT + 1)
    oldest = secondary.counts(TYPE)["oldest_verified_at"]

    printed = primary.run("reverify", "--wait").stdout
    assert printed.startswith(f"primary has read {bulk.count:,} blobs again.\nsecondary has read none.")
    assert "secondary: healthy" not in printed
    assert secondary.counts(TYPE)["oldest_verified_at"] == oldest
    assert primary.sql("SELECT count(*) FROM blob_states WHERE verification_checksum IS NOT NULL") == [(bulk.count,)]

    primary.client.control_site("secondary", paused=True)
    primary.client.put("upload", "not there", b"1")
    eventually(lambda: secondary.counts()["pending_count"] == 1)
    assert json.loads(secondary.run("reverify", "--wait", "--json").stdout)["reverified"] == {"secondary": bulk.count}


def answer_at_once():
    """A sabotage: as with millions of blobs, most of a request is left to the background."""
    from shared.upkeep import redo

    redo._ANSWER_WITHIN = 0
