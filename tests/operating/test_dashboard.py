import re

import httpx
import pytest
from playwright.sync_api import expect

from shared.web.dashboard.summary import Bar
from tests.support.browser import chromium, sign_in
from tests.support.damage import flip_a_byte
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

HTML_KEY = "<img src=x onerror=alert(1)>/\"'><script>alert(2)</script>"


@pytest.mark.long
def test_an_operator_sees_what_is_wrong_and_acts(sites):
    primary, secondary = pair = sites.pair()
    requested, errors, dialogs = [], [], []
    with chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))
        headline = page.get_by_role("heading", level=1)

        sign_in(page, primary)
        expect(headline).to_have_text("Ready")
        primary.client.put_archive("upload", archive_of({f"many/{n:02}": b"x" for n in range(60)}))
        blob = primary.client.put("upload", HTML_KEY, b"<script>alert(3)</script>", content_type="text/html")
        expect(headline).to_have_text("All copies are verified")

        page.get_by_role("button", name="Pause").press("Enter")
        expect(page.get_by_role("button", name="Resume")).to_be_focused()
        lost = primary.client.put("upload", "lost", b"content")
        flip_a_byte(primary.file_of(lost))
        page.get_by_role("button", name="Reverify all").click()
        expect(headline).to_have_text("Needs attention")
        page.get_by_role("switch", name="Replicate lfs_object").click()
        expect(page.get_by_role("switch", name="Replicate lfs_object")).not_to_be_checked()
        page.get_by_role("link", name="Failures").click()
        expect(page.get_by_role("heading", name="checksum_mismatch")).to_be_visible()
        page.get_by_role("link", name="upload/lost").click()
        expect(page.get_by_text(lost.sha256)).to_be_visible()
        primary.client.delete("upload", "lost")
        primary.client.control_site("secondary", paused=False)

        page.goto(f"{primary.url}/blobs")
        expect(page.locator("tbody tr")).to_have_count(50)
        page.get_by_role("link", name="Next page").click()
        expect(page.locator("tbody tr")).to_have_count(11)
        page.get_by_label("Key contains").fill("<script>")
        page.get_by_label("State").select_option("verified")
        page.get_by_role("button", name="Search").click()
        page.get_by_role("link", name=HTML_KEY).click()
        expect(headline).to_have_text(f"upload/{HTML_KEY}")
        page.goto(page.get_by_role("link", name="Download").first.evaluate("link => link.href"))  # it must not run

        primary.client.delete("upload", HTML_KEY)
        page.goto(f"{primary.url}/trash")
        page.get_by_role("row").filter(has_text=HTML_KEY).get_by_role("button", name="Restore").click()
        expect(page.get_by_role("row").filter(has_text=HTML_KEY)).to_have_count(0)
        pair.settle()

        before = secondary.client.registry_entry("upload", HTML_KEY).last_synced_at
        page.set_viewport_size({"width": 375, "height": 700})
        sign_in(page, secondary, f"/blob?{httpx.QueryParams(type='upload', key=blob.key)}")
        page.get_by_role("button", name="Resync").click()
        eventually(lambda: secondary.client.registry_entry("upload", HTML_KEY).last_synced_at > before)
        for path in (page.url.removeprefix(secondary.url), "/blobs", "/trash", "/failures", "/"):
            page.goto(secondary.url + path)
            assert page.locator("html").evaluate("html => html.scrollWidth") <= 375, path
        secondary.stop()
        expect(page.get_by_text("This site is not answering")).to_be_visible()

        page.goto(primary.url)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()

    assert (dialogs, errors) == (["confirm"], [])
    assert [url for url in requested if not url.startswith((primary.url, secondary.url))] == []


def test_the_cookie_is_no_token_needs_the_pages_own_request_and_ends_with_its_token(primary, type):
    token = primary.client.add_token(type, "admin").token
    with httpx.Client(base_url=primary.url, trust_env=False) as browser:
        assert 'name="csrf" content=""' in browser.get("/login").text  # else it would let anyone test guesses at home
        assert browser.post("/login", data={"token": "wrong"}).status_code == 401
        for foreign in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://elsewhere.example"}):
            assert problem_of(browser.post("/login", data={"token": token}, headers=foreign)) == (403, "forbidden")

        login = browser.post("/login", data={"token": token, "back": "//elsewhere.example"})
        cookie = login.headers["set-cookie"]
        assert (login.headers["location"], token in cookie) == ("./", False)
        assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
        page = browser.get("/")
        assert "default-src 'none'" in page.headers["content-security-policy"]

        def reverify(**headers):
            return browser.post("/api/v1/reverify", json={"type": type}, headers=headers).status_code

        csrf = re.search(r'name="csrf" content="(\w+)"', page.text)[1]
        assert [reverify(**{"geoblob-csrf": given}) for given in ("", "0" * 64, csrf)] == [403, 403, 202]
        assert browser.get("/api/v1/replication/changes").status_code == 401
        primary.client.revoke_token(type)
        assert browser.get("/").status_code == 401


def test_one_failure_among_a_million_shows_in_its_bar():
    (_, _, verified), (name, start, width) = Bar(999_999, 0, 1).segments()
    assert (name, start, round(start + width), width > 1) == ("failed", verified, 100, True)
