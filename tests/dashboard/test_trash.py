import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
from playwright.sync_api import expect

from shared.db import trash
from shared.db.engine import Database
from shared.settings import Settings
from tests.support.browser import overflow, refresh, sign_in, stop_the_clock
from tests.support.sites import archive_of

HEX_KEY = "0123456789abcdef" * 4


def put_and_delete(primary, type, keys):
    primary.client.put_archive(type, archive_of(dict.fromkeys(keys, b"x")))
    primary.client.delete_keys(type, keys)


def restore_button(page, text):
    return page.get_by_role("row").filter(has_text=text).get_by_role("button", name="Restore")


@pytest.mark.long
def test_a_deleted_folder_no_longer_takes_a_click_for_each_blob(page, primary, type):
    photos = [f"photos/{n:03}" for n in range(120)]
    put_and_delete(primary, type, [*photos, "photos/taken", "photos-old/kept"])
    primary.client.put(type, "photos/taken", b"new")
    for content in (b"first", b"second"):
        primary.client.put(type, "photos/edited", content)

    sign_in(page, primary, f"/trash?type={type}")
    page.get_by_role("link", name="photos", exact=True).first.click()
    preview = page.get_by_role("region", name=f"Restore {type}/photos/")
    for promise in ("brings back 120 blobs (120 B)", "leaves alone 1 deleted key", "overwriting of 1 key"):
        expect(preview).to_contain_text(promise)
    page.get_by_label("Key contains").fill("photos")
    page.keyboard.press("Enter")
    page.wait_for_url("**q=photos")
    preview.get_by_role("button", name="Restore folder").click()

    expect(page.get_by_role("status")).to_contain_text(f"Restored {type}/photos/: 120 blobs. Left alone: 1 key")
    assert page.questions == [f"Restore 120 blobs under {type}/photos/?"]
    assert primary.live_keys(type) == [*photos, "photos/edited", "photos/taken"]
    assert [primary.client.get(type, f"photos/{name}") for name in ("edited", "taken")] == [b"second", b"new"]
    expect(preview.get_by_role("button")).to_have_count(0)


def test_a_preview_that_did_not_look_at_every_key_says_so(primary, type, monkeypatch):
    put_and_delete(primary, type, [f"folder/{n}" for n in range(5)])

    async def preview():
        async with aclosing(Database(Settings(database_url=primary.settings["database_url"]))) as db:
            found = await trash.preview_restore(db, type, "folder")
        return found.restored, found.complete

    with ThreadPoolExecutor(1) as thread:  # the browser's event loop may hold this one
        for limit, expected in ((5, (5, True)), (2, (3, False))):
            monkeypatch.setattr(trash, "PREVIEW_LIMIT", limit)
            assert thread.submit(asyncio.run, preview()).result() == expected


@pytest.mark.long
def test_an_emptied_last_page_does_not_say_that_the_trash_is_empty(page, primary, type):
    put_and_delete(primary, type, [f"{n:02}" for n in range(51)])
    sign_in(page, primary, f"/trash?type={type}")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    restore_button(page, f"{type}/50").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    assert "cursor" not in page.url


@pytest.mark.long
def test_restoring_a_deleted_blob_whose_key_is_taken_asks_and_does_not_fail(page, primary, type):
    put_and_delete(primary, type, ["key"])
    sign_in(page, primary, f"/trash?type={type}")
    primary.client.put(type, "key", b"other bytes")

    page.agrees = False
    with page.expect_event("dialog"):
        restore_button(page, "key").click()
    assert primary.client.get(type, "key") == b"other bytes"
    page.agrees = True
    restore_button(page, "deleted").click()
    expect(page.get_by_role("status")).to_have_text(f"Restored {type}/key")
    assert primary.client.get(type, "key") == b"x"
    assert page.questions == [f"Restore this version of {type}/key? The key's current blob moves to the trash."] * 2


def test_a_click_restores_the_row_that_was_seen_once_and_names_it(page, primary, type):
    put_and_delete(primary, type, ["b", "c", "d", "e"])
    stop_the_clock(page)  # so that every click below is a quick one
    sign_in(page, primary, f"/trash?type={type}")
    restores = []
    page.on("request", lambda request: request.method == "POST" and restores.append(request.post_data))

    restore_button(page, f"{type}/b").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    for count in (2, 1):  # the second half of a double click, and of one too slow for the browser to know it
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
    expect(page.get_by_role("status")).to_have_text(f"Restored {type}/b")

    page.clock.run_for(1000)
    put_and_delete(primary, type, ["a"])
    refresh(page)  # which puts the row of `a` where that of `c` was
    page.mouse.down()
    page.mouse.up()
    page.clock.run_for(1000)
    restore_button(page, f"{type}/e").click()
    expect(page.get_by_role("status")).to_have_text(f"Restored {type}/e")
    assert (primary.live_keys(type), len(restores)) == (["b", "e"], 2)


def test_a_refresh_moves_neither_the_focus_nor_the_row_that_the_pointer_is_aiming_at(page, primary, type):
    put_and_delete(primary, type, ["b", "c"])
    stop_the_clock(page)
    sign_in(page, primary, f"/trash?type={type}")
    restore_button(page, f"{type}/c").focus()
    restore_button(page, f"{type}/b").hover()
    put_and_delete(primary, type, ["a"])

    page.evaluate("refresh({ unlessAiming: true })")
    assert page.locator("tbody tr").count() == 2
    page.clock.resume()
    page.mouse.move(0, 0)
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(restore_button(page, f"{type}/c")).to_be_focused()


@pytest.mark.long
def test_on_a_phone_versions_can_be_told_apart_and_a_deleted_blobs_page_leads_to_them(page, primary, type):
    versions = [primary.client.put(type, HEX_KEY, content) for content in (b"one", b"three")]
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, primary, f"/blob?type={type}&key={HEX_KEY}")
    expect(page.get_by_role("region", name="History").locator(".badge")).to_have_text(["live", "trash"])
    primary.client.delete(type, HEX_KEY)
    refresh(page)
    assert overflow(page) == 0
    page.get_by_role("link", name="Show it in the trash").click()

    for version in versions:
        row = page.get_by_role("row").filter(has_text=version.sha256[:12])
        expect(row.get_by_text(f"{version.size} B", exact=True)).to_be_visible()
    restore_button(page, versions[0].sha256[:12]).click()
    expect(page.get_by_role("status")).to_have_text(f"Restored {type}/{HEX_KEY}")
    assert (overflow(page), page.questions, primary.client.get(type, HEX_KEY)) == (0, [], b"one")
