from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from shared.wire.errors import printable
from tests.dashboard.downloads import download
from tests.dashboard.test_search import get
from tests.support.browser import overflow, refresh, sign_in
from tests.support.s3_clients import boto, new_keys
from tests.support.sites import archive_of
from tests.support.waiting import eventually


@pytest.fixture
def type(primary, type):
    return primary.client.change_type(type, versioning=True).name


def history(page):
    return page.get_by_role("region", name="History").locator("tbody tr")


@pytest.mark.long
def test_a_deleted_key_is_found_from_the_trash_and_its_versions_come_back(page, primary, type):
    key, until = "docs/<b>.md", datetime.now(UTC) + timedelta(days=1)
    primary.client.put(type, key, b"one")
    primary.client.lock(type, key=key, mode="governance", until=until, legal_hold=True)
    primary.client.put(type, key, b"three")
    primary.client.delete(type, key)
    for content in (b"old", b"new"):
        primary.client.put(type, "still-live", content)
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, primary, f"/trash?type={type}")
    page.get_by_role("link", name="Show deleted keys").click()
    expect(page.locator("tbody a")).to_have_text([f"{type}/{key}"])
    page.get_by_role("link", name=key).click()

    rows, lock = history(page), f"governance lock until {until:%Y-%m-%d %H:%M:%S} UTC legal hold"
    expect(rows).to_contain_text(["deleted", "replaced"])
    expect(rows.last).to_contain_text(lock)
    assert ([download(row)[1] for row in rows.all()], overflow(page)) == ([b"three", b"one"], 0)
    rows.first.get_by_role("button", name="Restore").click()
    expect(rows.locator(".badge")).to_have_text(["live", "version"])
    rows.last.get_by_role("button", name="Restore").click()
    expect(page.locator("dd.locks")).to_have_text(lock)
    assert page.questions == [f"Restore this version of {type}/{key}? The key's current blob stays as a version."]
    assert (primary.client.get(type, key), overflow(page)) == (b"one", 0)


@pytest.mark.long
@pytest.mark.parametrize("key", ["a/../<b>.md", "..", "dir/", "turned\u202e", "0123456789abcdef" * 4])
def test_a_key_that_s3_wrote_has_a_history_whether_live_or_deleted(page, primary, type, key):
    page.set_viewport_size({"width": 390, "height": 800})
    with closing(boto(primary.url, new_keys(primary))) as s3:
        for content in (b"one", b"two"):
            s3.put_object(Bucket=type, Key=key, Body=content, Tagging="kind=%3Ci%3E")
        sign_in(page, primary, f"/blob?{urlencode({'type': type, 'key': key})}")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{type}/{printable(key)}")
        assert (download(page.locator(".heading"))[1], overflow(page)) == (b"two", 0)
        s3.delete_object(Bucket=type, Key=key)
    refresh(page)
    expect(history(page).locator(".badge")).to_have_text(["version", "version"])
    assert download(history(page).last)[1] == b"one"
    history(page).last.get_by_role("button", name="Restore").click()
    expect(history(page).locator(".badge")).to_have_text(["live", "version"])


@pytest.mark.long
def test_a_key_with_a_control_character_gets_no_link_that_rest_would_refuse(primary, type):
    with closing(boto(primary.url, new_keys(primary))) as s3:
        for content in (b"one", b"two"):
            s3.put_object(Bucket=type, Key="new\nline", Body=content)
    text = get(primary, "blob", type=type, key="new\nline").text
    assert [text.count(part) for part in (r"/new\nline</h1>", "Download with S3", ">Download<", ">Restore<")] == [
        1,
        3,
        0,
        1,
    ]


@pytest.mark.long
def test_a_long_history_and_many_deleted_keys_come_in_pages(page, primary, type):
    for n in range(53):
        primary.client.put(type, "key", str(n).encode())
    primary.client.put_archive(type, archive_of(dict.fromkeys(gone := [f"gone/{n:02}" for n in range(52)], b"x")))
    primary.client.delete_keys(type, gone)
    sign_in(page, primary, f"/blob?type={type}&key=key")
    expect(history(page)).to_have_count(50)
    page.get_by_role("link", name="Next page").click()
    expect(history(page)).to_have_count(3)
    assert [download(row)[1] for row in history(page).all()] == [b"2", b"1", b"0"]

    page.goto(f"{primary.url}/blobs?type={type}")
    page.get_by_role("link", name="Deleted keys").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("tbody a")).to_have_text([f"{type}/{key}" for key in gone[50:]])


@pytest.mark.long
def test_who_may_not_restore_is_told_what_it_takes_and_sees_only_their_keys(primary, secondary, type):
    primary.client.put_archive(type, archive_of(dict.fromkeys(keys := ["mine/gone", "secret"], b"x")))
    primary.client.delete_keys(type, keys)
    token = primary.client.add_token(type, "read", types=[type], prefix="mine").token
    deleted = get(primary, "blobs", token, state="deleted").text
    assert ("mine/gone" in deleted, "secret" in deleted) == (True, False)
    assert get(primary, "blob", token, type=type, key="secret").status_code == 403

    eventually(lambda: "no live blob" in get(secondary, "blob", type=type, key="mine/gone").text)
    for path in ("blob", "restore"):
        for site, viewer, advice in (
            (primary, token, "scope <code>write"),
            (secondary, None, f"{primary.url}/{path}?"),
        ):
            main = get(site, path, viewer, type=type, key="mine/gone", at="2020-01-01").text.partition("<main>")[2]
            assert (advice in main, ">Restore<" in main, "<form" in main) == (True, False, False)


@pytest.mark.long
def test_the_trash_of_a_versioned_type_promises_nothing_about_a_folder(page, primary, type):
    primary.client.change_type(type, versioning=False)
    primary.client.put(type, "folder/trashed", b"x")
    primary.client.delete(type, "folder/trashed")
    sign_in(page, primary, f"/trash?q={type}/folder/")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("button", name="Restore folder")).to_have_count(0)
    page.get_by_role("link", name="Restore to a time").click()
    expect(page.get_by_label("Type")).to_have_value(type)
    expect(page.get_by_label("Folder")).to_have_value("folder")


@pytest.mark.long
def test_the_overview_shows_a_types_settings_and_its_switch_keeps_them(page, primary, type):
    retention = {"mode": "governance", "seconds": 3600}
    settings = primary.client.change_type(type, keep_versions=30 * 86_400, expire_after=86_400, retention=retention)
    sign_in(page, primary)
    shown = ["expires after 1d", "versioning", "keeps versions for 30d", "governance lock for 1h"]
    expect(page.locator(f"[id='type-primary:{type}'] .detail span")).to_have_text(shown)
    page.get_by_role("switch", name=f"Replicate {type}").click()
    expect(page.get_by_role("switch", name=f"Replicate {type}")).not_to_be_checked()
    assert primary.client.change_type(type, replication_enabled=True) == settings
