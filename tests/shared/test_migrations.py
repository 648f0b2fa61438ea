import os
from contextlib import aclosing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from primary_service.db import tables as primary
from secondary_service.db import tables as secondary
from shared.db.engine import Database
from shared.settings import Settings
from tests.support.forking import Forked
from tests.support.postgres import sql
from tests.support.rows import add_blobs
from tests.support.waiting import eventually

both = pytest.mark.parametrize("tables", [primary, secondary], ids=["primary", "secondary"])

OURS = "NOT LIKE 'alembic%'"
SHAPE = [
    f"SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename {OURS} ORDER BY 1",
    f"""SELECT table_name, column_name, data_type, character_maximum_length, collation_name, is_nullable, column_default
        FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
        WHERE table_schema = 'public' AND table_type = 'BASE TABLE' AND table_name {OURS} ORDER BY 1, 2""",
    f"""SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 'public'::regnamespace AND conname {OURS} ORDER BY 1""",
]


def shape(url):
    return [sql(url, query) for query in SHAPE]


@both
async def test_the_history_builds_exactly_the_models(tables, db, database_url, postgres):
    await tables.HISTORY.migrate(db)
    from_models = postgres.new_database()
    async with aclosing(Database(Settings(database_url=from_models))) as other, other.transaction() as connection:
        await connection.run_sync(tables.metadata.create_all)
    assert shape(database_url) == shape(from_models)

    def differences(connection):
        options = {"include_name": lambda name, *_: not (name or "").startswith("alembic")}
        return compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata)

    async with db.autocommit() as connection:
        assert await connection.run_sync(differences) == []


@both
async def test_up_down_and_up_again_with_rows(tables, db, database_url):
    history, rows = tables.HISTORY, f"SELECT * FROM {tables.SCHEMA.states.name} ORDER BY id"
    await history.migrate(db)
    add_blobs(database_url, tables, 50)
    built, before = shape(database_url), sql(database_url, rows)

    await history.migrate(db, history.revisions[0])
    assert shape(database_url) != built
    await history.migrate(db)
    assert (shape(database_url), sql(database_url, rows)) == (built, before)

    await history.migrate(db, "base")
    assert shape(database_url) == [[], [], []]
    assert sql(database_url, "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace") == []
    await history.migrate(db)
    assert shape(database_url) == built


@both
async def test_an_interrupted_index_build_is_redone(tables, db, database_url):
    await tables.HISTORY.migrate(db)
    built = shape(database_url)
    index = f"{tables.SCHEMA.states.name}_failed_verification"
    sql(database_url, f"UPDATE pg_index SET indisvalid = false WHERE indexrelid = '{index}'::regclass")
    [(versions,)] = sql(database_url, "SELECT tablename FROM pg_tables WHERE tablename LIKE 'alembic%'")
    sql(database_url, f"UPDATE {versions} SET version_num = '0001'")

    await tables.HISTORY.migrate(db)

    assert shape(database_url) == built
    assert sql(database_url, "SELECT indexrelid FROM pg_index WHERE NOT indisvalid") == []


async def test_processes_may_migrate_at_the_same_moment(db, database_url, tmp_path):
    command = ["migrate", "--role", "primary", "--database-url", database_url]
    processes = [Forked(command, os.environ, tmp_path / "log") for _ in range(3)]
    assert [process.wait(60) for process in processes] == [0, 0, 0], (tmp_path / "log").read_text()
    await primary.HISTORY.require_head(db)


async def test_both_histories_fit_one_database_and_offer_geos_views(db, database_url):
    for tables in (primary, secondary):
        await tables.HISTORY.migrate(db)
        add_blobs(database_url, tables, 3, type="job_artifact")
        add_blobs(database_url, tables, 2, type="package_file")

    for type, count in {"job_artifact": 3, "package_file": 2}.items():
        for view in (f"{type}_states", f"{type}_registry"):
            assert len(sql(database_url, f"SELECT {type}_id, verification_state FROM {view}")) == count
            with pytest.raises(Exception, match="cannot update view"):
                sql(database_url, f"UPDATE {view} SET verification_state = 2")


async def test_the_registry_has_geos_partial_indexes(db, database_url):
    await secondary.HISTORY.migrate(db)
    found = dict(sql(database_url, "SELECT indexname, split_part(indexdef, 'btree ', 2) FROM pg_indexes"))
    assert [found[f"blob_registry_{name}_verification"] for name in ("pending", "failed", "needs")] == [
        "(verified_at NULLS FIRST) WHERE ((state = 2) AND (verification_state = 0))",
        "(verification_retry_at NULLS FIRST) WHERE ((state = 2) AND (verification_state = 3))",
        "(verification_state) WHERE ((state = 2) AND (verification_state = ANY (ARRAY[0, 3])))",
    ]


@pytest.mark.long
def test_a_downgrade_removes_what_an_abandoned_promotion_left(sites):
    primary, secondary = sites.pair()
    primary.client.control_site("secondary", bandwidth_limit=1024)
    eventually(lambda: secondary.status()["bandwidth_limit"])
    primary.client.put("upload", "slow", bytes(2**20))
    assert secondary.run("promote", "--timeout", "1").returncode == 1
    left = "SELECT to_regclass('primary_identity') IS NOT NULL"
    assert secondary.sql(left) == [(True,)]
    secondary.stop()
    assert secondary.run_here("migrate", "--to", "0002").returncode == 0
    assert secondary.sql(left) == [(False,)]
