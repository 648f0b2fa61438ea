import pytest
from playwright.sync_api import expect

from tests.support.browser import overflow, refresh, sign_in, stop_the_clock
from tests.support.rows import add_blobs
from tests.support.sites import archive_of

AWKWARD = '<img src=x onerror=alert(1)> & "q" #?%2F ' + "f" * 64


def rows(page):
    return [[cell.strip() for cell in row.split("\t")[:3]] for row in page.locator("tbody tr").all_inner_texts()]


def test_browsing_down_and_up_on_a_phone(page, pair, secondary, type):
    files = {"top": b"1", "a/x": b"22", f"a/{AWKWARD}/{AWKWARD}": b"333", f"a/{AWKWARD}/deep/y": b"4444"}
    pair.primary.client.put_archive(type, archive_of(files))
    pair.settle()
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, secondary, "/folders")
    page.get_by_role("link", name=f"{type}/").click()
    expect(page.locator("#total")).to_contain_text("4 blobs, 10 B.")
    assert rows(page) == [["a/", "3", "9 B"], ["top", "", "1 B"]]
    page.get_by_role("link", name="a/", exact=True).click()
    page.get_by_role("link", name=f"{AWKWARD}/").click()
    expect(page.locator("#total")).to_contain_text("2 blobs, 7 B.")
    assert (rows(page), overflow(page)) == ([[AWKWARD, "", "3 B"], ["deep/", "1", "4 B"]], 0)
    page.locator("#list").get_by_role("link", name=AWKWARD).click()
    page.get_by_role("link", name="Folder", exact=True).click()
    page.get_by_label("Path").get_by_role("link", name="a", exact=True).click()
    expect(page.locator("#total")).to_contain_text("3 blobs")


def test_a_limited_token_sees_only_its_own_folder(primary, type):
    primary.client.put_archive(type, archive_of({"a/mine/x": b"1", "a/secret/y": b"22"}))
    token = primary.client.add_token(type, "read", types=[type], prefix="a/mine").token
    with primary.http_with(token) as http:
        for query in ("", f"type={type}"):
            text = http.get(f"{primary.url}/folders?{query}").raise_for_status().text
            assert ("1 B" in text, "secret" in text, "upload" in text, 'prefix=a%2F"' in text) == (True, *[False] * 3)
        for query in (f"type={type}&prefix=a", f"type={type}&prefix=a/secret", "type=upload"):
            assert http.get(f"{primary.url}/folders?{query}").status_code == 403


@pytest.mark.long
def test_a_large_folder_says_at_least_until_all_is_counted(page, sites):
    site = sites.new("primary").start()
    add_blobs(site.settings["database_url"], 60_000)
    site.sql("UPDATE blobs SET key = 'large/' || key")
    site.client.put("upload", "small/x", b"x")
    stop_the_clock(page)
    sign_in(page, site, "/folders?type=upload")
    expect(page.locator("#total")).to_contain_text("At least 50,001 blobs")
    assert [row[1] for row in rows(page)] == ["at least 25,001", "1"]
    refresh(page)
    page.get_by_role("link", name="Count all").click()
    expect(page.locator("#total strong")).to_have_text("60,001 blobs, 58.6 KiB.")
    assert [row[1] for row in rows(page)] == ["60,000", "1"]
    page.clock.run_for(10_000)
    assert page.evaluate("refreshes") == 0
