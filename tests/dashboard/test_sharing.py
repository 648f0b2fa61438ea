import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in


@pytest.mark.long
def test_a_blobs_page_makes_a_link_and_says_that_it_is_public(page, primary, type):
    primary.client.put(type, "a b.txt", b"content", content_type="text/plain")
    primary.client.change_type(type, public=True)
    token = primary.client.add_token(type, "read").token
    sign_in(page, primary, f"/blob?type={type}&key=a+b.txt", token)
    with page.expect_event("dialog") as shown:
        page.get_by_role("button", name="Share").click()
    assert httpx.get(link := shown.value.default_value, trust_env=False).content == b"content"
    page.get_by_role("link", name="public", exact=True).click()
    expect(page.locator("body")).to_have_text("content")
    primary.client.revoke_token(type)
    assert httpx.get(link, trust_env=False).status_code == 403
