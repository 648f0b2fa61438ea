"""`kill -9` cannot show a missing fsync, so these watch the order of the system calls."""

import os
from functools import partial
from pathlib import Path

from sqlalchemy import Engine, event

from shared.store.folder import durable
from shared.wire.replication import SMALL_BLOB
from tests.support.sites import archive_of, start_all


def trace(log):
    """A sabotage that only watches: it logs each sync and rename once done, and each commit that records bytes."""

    def note(*words):
        with log.open("a") as file:
            print(*words, file=file)

    def watched(function, describe):
        def call(*arguments):
            result = function(*arguments)
            note(*describe(*arguments))
            return result

        return call

    os.fsync = watched(os.fsync, lambda descriptor: ("sync", os.readlink(f"/proc/self/fd/{descriptor}")))
    os.replace = watched(os.replace, lambda source, target: ("rename", source, target))
    durable._libc.syncfs = watched(durable._libc.syncfs, lambda descriptor: ("sync", "everything"))

    @event.listens_for(Engine, "before_cursor_execute")
    def statement(connection, cursor, text, *_):
        if ("INSERT INTO blob_states" in text and "has_copy" in text) or "last_synced_at=now()" in text:
            connection.info["records_bytes"] = True
        if text == "BEGIN":
            connection.info["in_transaction"] = True
        elif text == "COMMIT" or "in_transaction" not in connection.info:  # a lone statement commits by itself
            connection.info.pop("in_transaction", None)
            if connection.info.pop("records_bytes", False):
                note("commit")


def check_order(log, count):
    steps = [tuple(line.split()) for line in log.read_text().splitlines()]
    renames = [index for index, step in enumerate(steps) if step[0] == "rename"]
    assert len(renames) == count
    commit = steps.index(("commit",))
    assert max(renames) < commit
    for index in renames:
        _, source, target = steps[index]
        assert {("sync", source), ("sync", "everything")} & set(steps[: renames[0]])
        for folder in Path(target).parents[:3]:
            assert {("sync", str(folder)), ("sync", "everything")} & set(steps[index:commit])


def test_data_is_synced_then_renamed_then_its_folder_synced_then_committed(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair()
    for site in pair:
        site.sabotage = partial(trace, tmp_path / site.role)
    start_all(*pair)
    pair.settle()

    uploads = [
        (1, lambda: primary.client.put("upload", "small", b"small")),
        (1, lambda: primary.client.put("upload", "large", bytes(SMALL_BLOB + 1))),
        (100, lambda: primary.client.put_archive("upload", archive_of({str(n): b"%d" % n for n in range(100)}))),
        (1, lambda: primary.client.put("upload", "a twin", b"small")),
    ]
    for count, upload in uploads:
        for site in pair:
            (tmp_path / site.role).write_text("")
        upload()
        pair.settle()
        for site in pair:
            check_order(tmp_path / site.role, count)
    assert secondary.sql("SHOW fsync") == [("on",)]
