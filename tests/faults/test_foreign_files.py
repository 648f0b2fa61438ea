"""A store that is aimed at the user's own files."""

from shared.wire.failures import NOT_BLOBS
from tests.support.buckets import on_both_stores
from tests.support.machine import write_tree
from tests.support.waiting import eventually

THEIRS = {"report 50% #1.pdf": b"1", "photos/café.jpg": b"2"}


@on_both_stores
def test_the_users_own_files_are_said_to_be_no_blobs_and_stay(sites, store_kind):
    site = sites.new("primary", poll_interval=60, lease=600)  # so that only the first step of each chore runs
    if store_kind == "folder":
        write_tree(site.store, THEIRS)
    for name, content in THEIRS.items():
        (site.store / name).write_bytes(content)
    site.start()

    eventually(lambda: NOT_BLOBS in site.log.read_text())
    eventually(lambda: site.status()["unknown_file_count"] == len(THEIRS))
    assert set(site.client.failures().unknown_files) == {f"./{name}" for name in THEIRS}
    for result in (site.run("status"), site.run("failures"), site.run_here("check")):
        assert (result.returncode, NOT_BLOBS in " ".join(result.stdout.split())) == (0, True), result.stdout
    assert {name: (site.store / name).read_bytes() for name in THEIRS} == THEIRS
