"""Every event from every state, against PostgreSQL."""

from datetime import timedelta
from uuid import uuid4

import pytest
from sqlalchemy import func, select

from shared.db.migrate import migrate
from shared.db.tables import states
from shared.work import sync as of_sync
from shared.work import verification as of_verification
from shared.work.moves import Outcome
from tests.support.machine import ROOT
from tests.support.postgres import sql
from tests.support.rows import CHECKSUM, add_blobs

VERIFICATION_STATES = ["pending", "started", "succeeded", "failed"]
SYNC_STATES = ["pending", "started", "synced", "failed"]
VERIFICATION = {
    "start": {"pending": "started", "failed": "started"},
    "succeed": {"started": "succeeded"},
    "fail": {"started": "failed"},
    "reaffirm": {"succeeded": "succeeded"},
    "expire": {"started": "pending"},
    "release": {"started": "pending"},
    "recheck": dict.fromkeys(["started", "succeeded", "failed"], "pending"),
    "reset": dict.fromkeys(VERIFICATION_STATES, "pending"),
    "replace": dict.fromkeys(VERIFICATION_STATES, "pending"),
    "suspect": dict.fromkeys(["pending", "started", "succeeded"], "pending"),
}
SYNC = {
    "start": {"pending": "started", "failed": "started"},
    "succeed": {"started": "synced"},
    "succeed_verified": {"started": "synced"},
    "adopt": dict.fromkeys(SYNC_STATES, "synced"),
    "assume": dict.fromkeys(SYNC_STATES, "synced"),
    "fail": {"started": "failed", "synced": "failed"},
    "expire": {"started": "failed"},
    "release": {"started": "pending"},
    "reset": dict.fromkeys(SYNC_STATES, "pending"),
    "purge": dict.fromkeys(SYNC_STATES, "pending"),
}
PAST, FUTURE = "now() - interval '1 hour'", "now() + interval '1 hour'"
OTHER_CHECKSUM = "ab" * 32


class Rows:
    def __init__(self, db, url, machine, **columns):
        self.db, self.url, self.machine, self.columns = db, url, machine, columns

    async def after(self, event, checksum=CHECKSUM, reason="code: why", **columns):
        """A new row with these columns, after the event."""
        columns, table = self.columns | columns, states
        purged_at = columns.pop("purged_at", "NULL")
        [id] = add_blobs(self.url, 1, **columns)
        sql(self.url, f"UPDATE blobs SET purged_at = {purged_at} WHERE id = $1", id)
        async with self.db.transaction() as connection:
            if event == "start":
                lease = {"token": uuid4(), "lease": timedelta(seconds=30)}
                await connection.execute(self.machine.statement(event, table.c.id == id), lease)
            else:
                await self.machine.fire(connection, event, [Outcome(id, checksum, reason)])
            return (await connection.execute(select(table, func.now().label("now")).where(table.c.id == id))).one()


@pytest.fixture
async def verification(db, database_url):
    await migrate(db)
    return Rows(db, database_url, of_verification.verification)


@pytest.fixture
async def sync(db, database_url):
    await migrate(db)
    return Rows(db, database_url, of_sync.sync, state=0, has_copy="false")


async def check_every_move(rows, expected, states, prefix):
    assert set(rows.machine.events) == set(expected)
    old_lease = uuid4()
    due = {f"{prefix}retry_at": PAST, f"{prefix}lease_expires_at": PAST, f"{prefix}lease_token": f"'{old_lease}'"}
    for event, moves in expected.items():
        for number, state in enumerate(states):
            row = (await rows.after(event, **{f"{prefix}state": number}, **due))._mapping
            assert row[f"{prefix}state"] == moves.get(state, state), f"{event} from {state}"
            lease = {old_lease: "kept", None: "ended"}.get(row[f"{prefix}lease_token"], "new")
            assert lease == ("kept" if state not in moves else "new" if event == "start" else "ended")


async def test_every_verification_event_from_every_state(verification):
    await check_every_move(verification, VERIFICATION, VERIFICATION_STATES, "verification_")


async def test_every_sync_event_from_every_state(sync):
    sync.columns["purged_at"] = "now()"
    await check_every_move(sync, SYNC, SYNC_STATES, "")


async def test_verification_guards(verification):
    async def state_after(event, **given):
        return (await verification.after(event, **given)).verification_state

    assert await state_after("start", verification_state=3, verification_retry_at=FUTURE) == "failed"
    assert await state_after("succeed", verification_state=1, checksum=OTHER_CHECKSUM) == "started"
    assert await state_after("succeed", verification_state=1, checksum=None) == "started"
    assert await state_after("fail", verification_state=1, reason=None) == "started"
    assert await state_after("expire", verification_state=1, verification_lease_expires_at=FUTURE) == "started"


async def test_verification_effects(verification):
    failing = {"verification_retry_count": 3, "verification_failure": "'old'", "verified_at": PAST}

    row = await verification.after("succeed", verification_state=1, **failing)
    assert (row.verified_at, row.verification_checksum) == (row.now, CHECKSUM)
    assert (row.verification_retry_count, row.verification_failure, row.unverified_since) == (0, None, None)

    row = await verification.after("fail", OTHER_CHECKSUM, "a\0\n" * 50_000, verification_state=1, **failing)
    assert (row.checksum, row.verification_checksum) == (CHECKSUM, OTHER_CHECKSUM)
    assert (row.verified_at, row.verification_retry_count) == (None, 4)
    assert row.verification_failure == (r"a\x00\n" * 40)[:255]
    assert 6 <= (row.verification_retry_at - row.now).total_seconds() <= 8

    row = await verification.after("fail", verification_state=1, verification_retry_count=10_000)
    assert 2700 <= (row.verification_retry_at - row.now).total_seconds() <= 3600

    assert (await verification.after("recheck", verification_state=2, verified_at=PAST)).verified_at is not None
    row = await verification.after("reset", verification_state=3, **failing)
    assert (row.verified_at, row.verification_retry_count) == (None, 3)


async def test_sync_guards_and_effects(sync):
    assert (await sync.after("start", wanted="false")).state == "pending"
    assert (await sync.after("start", deleted_at="now()")).state == "pending"
    assert (await sync.after("start", state=3, retry_at=FUTURE)).state == "failed"
    assert (await sync.after("succeed", OTHER_CHECKSUM, state=1)).state == "started"

    row = await sync.after("succeed", state=1, retry_count=2, verification_state=3, verified_at=PAST)
    assert (row.last_synced_at, row.retry_count, row.has_copy) == (row.now, 0, True)
    assert (row.verification_state, row.verified_at) == ("pending", None)

    assert (await sync.after("succeed_verified", OTHER_CHECKSUM, state=1)).state == "started"
    row = await sync.after("succeed_verified", state=1, verification_state=3, checksum_mismatch="true")
    assert (row.last_synced_at, row.verified_at, row.verification_checksum) == (row.now, row.now, CHECKSUM)
    assert (row.verification_state, row.verification_lease_token, row.checksum_mismatch) == ("succeeded", None, False)

    assert (await sync.after("fail", state=1, has_copy="true")).has_copy
    assert not (await sync.after("fail", state=2, has_copy="true")).has_copy
    assert (await sync.after("reset", state=2, has_copy="true")).has_copy

    row = await sync.after("assume", state=3, wanted="false", last_sync_failure="'a: b'", verification_failure="'a: b'")
    assert (row.has_copy, row.wanted, row.last_sync_failure, row.suspect) == (True, True, None, True)

    assert (await sync.after("purge", state=2)).state == "synced"
    row = await sync.after("purge", state=2, has_copy="true", purged_at="now()")
    assert (row.has_copy, row.generation) == (False, 1)


async def test_the_registry_verifies_only_synced_rows_and_records_a_mismatch(sync):
    rows = Rows(sync.db, sync.url, of_verification.verification)
    assert (await rows.after("start", state=0)).verification_state == "pending"

    row = await rows.after("fail", OTHER_CHECKSUM, state=2, verification_state=1)
    assert row.checksum_mismatch
    assert (row.verification_checksum_mismatched, row.verification_checksum) == (CHECKSUM, OTHER_CHECKSUM)

    mismatch = {"checksum_mismatch": "true", "verification_checksum_mismatched": f"'\\x{CHECKSUM}'"}
    row = await rows.after("succeed", state=2, verification_state=1, **mismatch)
    assert (row.checksum_mismatch, row.verification_checksum_mismatched) == (False, None)


def test_the_manual_draws_the_machines_as_the_code_has_them():
    manual = (ROOT / "docs/design.md").read_text()
    for machine in (of_verification.verification, of_sync.sync):
        assert f"```mermaid\n{machine.mermaid()}\n```" in manual
