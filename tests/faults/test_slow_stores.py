"""No row is locked while a store works."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shared.store.folder.writer import FolderWriter
from tests.support.waiting import eventually


def stall_replacing(reached, go_on):
    """A sabotage: putting a file in the place of another waits for the file `go_on`."""
    place = FolderWriter._place

    def wait_and_place(self, names):
        if any(name != written_as for name, written_as in names.items()):
            reached.touch()
            while not go_on.exists():
                time.sleep(0.01)
        return place(self, names)

    FolderWriter._place = wait_and_place


def test_a_blob_can_be_deleted_and_purged_while_its_file_is_being_replaced(sites, tmp_path):
    primary = sites.new("primary", trash_retention="0s")
    primary.sabotage = partial(stall_replacing, reached := tmp_path / "reached", go_on := tmp_path / "go_on")
    blob = primary.start().client.put("upload", "key", b"content")

    with ThreadPoolExecutor(1) as thread:
        again = thread.submit(primary.client.put, "upload", "key", b"content")
        try:
            eventually(reached.exists)
            primary.client.delete("upload", "key")
            eventually(lambda: not primary.files_of(blob))
        finally:
            go_on.touch()
        assert again.result().id == blob.id

    assert (primary.blob_files(), primary.live_keys()) == ([], [])
    assert primary.sql("SELECT has_copy, generation FROM blob_states") == [(False, 1)]
