import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in, stop_the_clock


def sign_in_again_in_another_tab(page, site, token):
    sign_in(other := page.context.new_page(), site, "/login", token)
    other.close()


@pytest.mark.long
def test_signing_out_after_a_second_sign_in_does_not_leave_the_session_alive(page, primary, type):
    stop_the_clock(page)  # so that no refresh tells this tab first
    sign_in(page, primary)
    sign_in_again_in_another_tab(page, primary, primary.client.add_token(type, "read").token)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert (page.context.cookies(), page.request.get(f"{primary.url}/").status) == ([], 401)


@pytest.mark.long
def test_a_sign_out_that_fails_says_so(page, primary):
    sign_in(page, primary)
    page.route("**/logout", lambda route: route.abort())
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("status")).to_have_text("You are still signed in. The site did not answer.")
    expect(page.get_by_role("button", name="Sign out")).to_be_enabled()


@pytest.mark.long
def test_the_list_of_blobs_does_not_stay_open_when_its_token_is_revoked(page, primary, type):
    primary.client.put(type, "key", b"x")
    sign_in(page, primary, f"/blobs?type={type}", primary.client.add_token(type, "read").token)
    expect(page.get_by_role("link", name=f"{type}/key")).to_be_visible()
    primary.client.revoke_token(type)
    expect(page.get_by_label("Token")).to_be_visible()
