from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.dashboard.test_search import get
from tests.support.browser import overflow, refresh, sign_in
from tests.support.sites import archive_of
from tests.support.waiting import eventually

NEW = "docs/<img src=x>\u202e" + "0123456789abcdef" * 4


def contents(site, type):
    return {key: site.client.get(type, key) for key in site.live_keys(type)}


def group(page, name):
    return page.locator(f"[data-list={name}]")


@pytest.mark.long
def test_a_folder_goes_back_to_a_time_after_a_preview_and_that_can_be_undone(page, primary, type):
    primary.client.change_type(type, versioning=True)
    earlier = dict.fromkeys(["docs/deleted", "docs/edited", "docs/same", "other"], b"old")
    primary.client.put_archive(type, archive_of(earlier))
    then = datetime.now(UTC)
    primary.client.put_archive(type, archive_of(dict.fromkeys(["docs/edited", NEW, "other"], b"new")))
    primary.client.delete(type, "docs/deleted")
    later, sent = contents(primary, type), []
    page.on("request", lambda request: request.url.endswith("/trash/restore") and sent.append(request.post_data_json))
    page.set_viewport_size({"width": 390, "height": 800})

    sign_in(page, primary, f"/blobs?type={type}&q=docs")
    page.get_by_role("link", name="Restore to a time").click()
    page.get_by_label("Time, in UTC").fill(f"{then:%Y-%m-%d %H:%M:%S.%f}")
    page.get_by_role("button", name="Preview").click()
    expect(group(page, "restored").get_by_role("link")).to_have_text(["docs/deleted", "docs/edited"])
    expect(group(page, "deleted").get_by_role("link")).to_have_text([NEW.replace("\u202e", r"\u202e")])
    refresh(page)
    assert (contents(primary, type), overflow(page)) == (later, 0)
    page.get_by_label("Folder").evaluate("input => input.value = ''")  # as a browser's autofill might

    page.get_by_role("button", name="Restore to this time").click()
    expect(page.get_by_role("link", name="Preview the undo")).to_be_focused()
    assert contents(primary, type) == earlier | {"other": b"new"}
    chosen = {"type": type, "prefix": "docs", "as_of": then.isoformat()}
    assert sent == [chosen | {"dry_run": True}, chosen]

    page.reload()
    page.get_by_role("link", name="Preview the undo").click()
    page.get_by_role("button", name="Restore to this time").click()
    expect(page.get_by_role("link", name="Preview the undo")).to_be_visible()
    assert contents(primary, type) == later


@pytest.mark.long
def test_a_preview_names_what_is_missing_and_goes_when_the_form_changes(page, sites):
    site = sites.new("primary").start(trash_retention="0s")
    site.client.put("upload", "purged", b"x")
    then = datetime.now(timezone(timedelta(hours=-7)))
    site.client.delete("upload", "purged")
    eventually(lambda: site.sql("SELECT id FROM blobs WHERE purged_at IS NOT NULL"))
    site.client.put_archive("upload", archive_of({f"new/{n}": b"x" for n in range(1002)}))

    sign_in(page, site, f"/restore?{urlencode({'type': 'upload', 'at': then.isoformat()})}")
    expect(page.get_by_role("heading", level=2)).to_contain_text(f"{then.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC")
    expect(group(page, "missing").get_by_role("link")).to_have_text(["purged"])
    expect(group(page, "deleted")).to_contain_text("and 2 more keys")
    page.get_by_label("Time, in UTC").fill("2999-01-01")
    expect(page.get_by_role("button", name="Restore to this time")).to_be_hidden()
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_text("is in the future")).to_be_visible()
    expect(page.get_by_role("button", name="Restore to this time")).to_be_hidden()

    page.get_by_label("Time, in UTC").fill(then.isoformat())
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Restore to this time").click()
    expect(page.get_by_role("link", name="Preview the undo")).to_be_visible()
    page.get_by_role("button", name="Preview").click()  # the same address again
    expect(page.get_by_text("There is nothing to restore or delete")).to_be_visible()

    site.client.put("upload", "one more", b"x")
    page.get_by_role("button", name="Preview").click()
    expect(group(page, "deleted")).to_contain_text("one more")
    site.stop()
    page.get_by_role("button", name="Restore to this time").click()
    expect(page.get_by_text("Part of it may have been done")).to_be_visible()


@pytest.mark.long
def test_a_wrong_choice_is_explained_below_the_form(primary, type):
    token = primary.client.add_token(type, "write", types=[type], prefix="mine").token
    good = {"type": type, "at": "2020-01-31 12:00:00 UTC"}
    assert '"prefix": "mine"' in get(primary, "restore", token, **good).text
    for wrong, status, cause in (
        ({"at": "<b>yesterday"}, 422, "is not a time"),
        ({"at": "0001-01-01T00:00+05:00"}, 422, "is not a time"),
        ({"prefix": "mine/../x"}, 422, "segment"),
        ({"prefix": "theirs"}, 403, "opens only"),
        ({"type": "upload"}, 403, "opens only"),
    ):
        answer = get(primary, "restore", token, **good | wrong)
        found = [part in answer.text for part in (cause, "<form", "restore.js", "<b>", ">upload<")]
        assert (answer.status_code, found) == (status, [True, True, False, False, False])
