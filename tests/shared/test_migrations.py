import os
import signal
from contextlib import aclosing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Engine, event

from primary_service.db import identity as primary_identity
from secondary_service.db import identity
from shared.db.engine import Database
from shared.db.migrate import current, migrate, require_head
from shared.db.tables import metadata
from shared.settings import Settings
from tests.support.forking import Forked
from tests.support.machine import assert_one_line_error, geoblob
from tests.support.postgres import sql
from tests.support.rows import add_blobs

both = pytest.mark.parametrize("role", ["primary", "secondary"])

OURS = "NOT LIKE 'alembic%'"
SHAPE = [
    f"SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename {OURS} ORDER BY 1",
    f"""SELECT table_name, column_name, data_type, character_maximum_length, collation_name, is_nullable, column_default
        FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
        WHERE table_schema = 'public' AND table_type = 'BASE TABLE' AND table_name {OURS} ORDER BY 1, 2""",
    f"""SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 'public'::regnamespace AND contype <> 'n' AND conname {OURS} ORDER BY 1""",
]


def shape(url):
    return [sql(url, query) for query in SHAPE]


async def test_the_histories_build_exactly_the_models(db, database_url, postgres):
    await migrate(db)
    from_models = postgres.new_database()
    async with aclosing(Database(Settings(database_url=from_models))) as other, other.transaction() as connection:
        await connection.run_sync(metadata.create_all)
    assert shape(database_url) == shape(from_models)

    def differences(connection):
        options = {"include_name": lambda name, *_: not (name or "").startswith("alembic")}
        # Alembic compares an index's expression as it was typed. The shapes above have compared it as it was parsed.
        options["include_object"] = lambda _, name, *__: name != "blobs_overridden"
        return compare_metadata(MigrationContext.configure(connection, opts=options), metadata)

    async with db.autocommit() as connection:
        assert await connection.run_sync(differences) == []


async def with_rows(db, url, role):
    """A site of this role with 50 blobs. Returns the function that reads what a migration must keep."""
    await migrate(db)
    await (primary_identity.establish(db) if role == "primary" else identity.establish(db, "http://127.0.0.1:1"))
    add_blobs(url, 50, verification_state=2, verified_at="now()")
    states = "SELECT id, key, checksum, state, has_copy, verification_state, verified_at FROM blob_registry ORDER BY id"
    counts = "SELECT verdict, sum(count) FROM blob_counts GROUP BY 1"
    return lambda: [
        sql(url, query) for query in (states, counts, "SELECT role, site_id, term_id, primary_url FROM site_identity")
    ]


@both
async def test_up_down_and_up_again_with_rows(role, db, database_url):
    await migrate(db, "0002")
    released = shape(database_url)
    rows = await with_rows(db, database_url, role)
    built, before = shape(database_url), rows()

    await migrate(db, "0002")
    assert shape(database_url) == released
    await migrate(db, "0001")
    await migrate(db)
    assert (shape(database_url), rows()) == (built, before)

    await migrate(db, "base")
    assert shape(database_url) == [[], [], []]
    assert sql(database_url, "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace") == []
    await migrate(db)
    assert shape(database_url) == built


async def test_an_interrupted_index_build_is_redone(db, database_url):
    await migrate(db, "0002")
    built = shape(database_url)
    for history, table in {"primary": "blob_states", "geo": "blob_registry"}.items():
        index = f"'{table}_failed_verification'::regclass"
        sql(database_url, f"UPDATE pg_index SET indisvalid = false WHERE indexrelid = {index}")
        sql(database_url, f"UPDATE alembic_version_{history} SET version_num = '0001'")

    await migrate(db, "0002")

    assert shape(database_url) == built
    assert sql(database_url, "SELECT indexrelid FROM pg_index WHERE NOT indisvalid") == []


@both
async def test_a_migration_that_is_killed_after_moving_the_rows_can_be_run_again(role, db, database_url):
    rows = await with_rows(db, database_url, role)
    before, command = rows(), ("migrate", "--database-url", database_url)
    await migrate(db, "0002")

    assert geoblob(*command, sabotage=die_before_the_indexes).returncode == -signal.SIGKILL
    assert await current(db) == "0002"
    assert geoblob(*command).returncode == 0
    assert rows() == before


def die_before_the_indexes():
    @event.listens_for(Engine, "before_cursor_execute")
    def die(connection, cursor, text, *_):
        if text.startswith("CREATE INDEX blob_states_"):
            os.kill(os.getpid(), signal.SIGKILL)


async def test_processes_may_migrate_at_the_same_moment(db, database_url, tmp_path):
    command = ["migrate", "--role", "primary", "--database-url", database_url]
    processes = [Forked(command, os.environ, tmp_path / "log") for _ in range(3)]
    assert [process.wait(60) for process in processes] == [0, 0, 0], (tmp_path / "log").read_text()
    await require_head(db)


async def test_geos_views_are_there_and_cannot_be_written(db, database_url):
    await migrate(db)
    for type, count in {"job_artifact": 3, "package_file": 2}.items():
        add_blobs(database_url, count, type=type)
        for view in (f"{type}_states", f"{type}_registry"):
            assert len(sql(database_url, f"SELECT {type}_id, verification_state FROM {view}")) == count
            with pytest.raises(Exception, match="cannot update view"):
                sql(database_url, f"UPDATE {view} SET verification_state = 2")


async def test_the_states_have_geos_partial_indexes(db, database_url):
    await migrate(db)
    found = dict(sql(database_url, "SELECT indexname, split_part(indexdef, 'btree ', 2) FROM pg_indexes"))
    assert [found[f"blob_states_{name}_verification"] for name in ("pending", "failed", "needs")] == [
        "(verified_at NULLS FIRST) WHERE ((state = 2) AND (verification_state = 0))",
        "(verification_retry_at NULLS FIRST) WHERE ((state = 2) AND (verification_state = 3))",
        "(verification_state) WHERE ((state = 2) AND (verification_state = ANY (ARRAY[0, 3])))",
    ]


def test_a_new_site_refuses_a_database_that_is_not_utf8(postgres):
    sql(postgres.url, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    url = postgres.url_of("latin")
    try:
        assert_one_line_error(geoblob("migrate", "--role", "primary", "--database-url", url), "LATIN1", status=2)
    finally:
        postgres.drop(url)
