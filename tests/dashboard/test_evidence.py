import pytest
from playwright.sync_api import expect

from tests.support.browser import overflow, sign_in
from tests.support.damage import flip_a_byte
from tests.support.sites import archive_of


@pytest.mark.long
def test_the_overview_audits_reverifies_every_site_and_draws_the_day(sites, page):
    primary, secondary = pair = sites.pair()
    blob = primary.client.put("upload", "a", b"x" * 600_000)
    pair.settle()
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, primary)
    expect(page.locator("#audit")).to_contain_text("There has been none")
    page.get_by_role("button", name="Audit now").click()
    expect(page.locator("#audit")).to_contain_text("1 blob in order at 2 sites")

    flip_a_byte(secondary.file_of(blob))
    expect(button := page.get_by_role("button", name="Reverify all")).to_be_enabled()
    button.click()
    expect(page.locator("#rereading-primary")).to_have_text("It has read 1 blob again.")
    expect(page.locator("#rereading-secondary")).to_contain_text("found 1 damaged")

    primary.sql("INSERT INTO lag_samples VALUES (now() - interval '12 hours', 'secondary', 1800, 0, 300 * 2 ^ 20)")
    expect(page.get_by_role("img", name="Longest lag, up to 30m")).to_be_visible()
    expect(page.get_by_role("img", name="Download rate, up to 1.0 MiB/s")).to_be_visible()
    assert overflow(page) <= 0
    page.get_by_role("link", name="Report").click()
    expect(page.locator(".verdict")).to_contain_text("Both sites held the same 1 file")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.long
def test_activity_shows_the_newest_first_as_text_and_only_within_reach(primary, type, page):
    primary.client.put_archive(type, archive_of({f"in/{n:03}": b"" for n in range(120)}))
    primary.client.put(type, "out", b"")
    primary.client.put(type, last := "in/<img src=x>" + "f" * 64, b"")
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, primary, "/activity", primary.client.add_token(type, "read", types=[type], prefix="in").token)
    rows = page.locator(".events li")
    expect(rows).to_have_count(100)
    expect(rows.first).to_contain_text(f"{type}/{last}")
    assert overflow(page) <= 0
    page.get_by_role("link", name="Next page").click()
    expect(rows).to_have_count(21)
    page.get_by_label("Event").select_option("blob.deleted")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".empty")).to_contain_text("No events")
