import pytest
from playwright.sync_api import expect

from shared.wire.errors import STATUS_OF_CODE
from shared.wire.failures import Cause
from tests.support.browser import chromium
from tests.support.machine import ROOT


@pytest.mark.parametrize("role", ["primary", "secondary"])
def test_every_operation_documents_its_token_and_its_errors(pair, role):
    site = getattr(pair, role)
    paths = site.http.get(f"{site.url}/openapi.json").json()["paths"]
    operations = [operation for path in paths if path.startswith("/api/") for operation in paths[path].values()]
    assert len(operations) > 7
    for operation in operations:
        assert operation["security"] == [{"token": []}]
        assert "401" in operation["responses"]
        for status, response in operation["responses"].items():
            assert status < "400" or list(response["content"]) == ["application/problem+json"]


def test_the_manual_has_every_error_code():
    manual = (ROOT / "docs/api.md").read_text()
    assert [code for code in STATUS_OF_CODE if f"`{code}`" not in manual] == []


def test_a_file_can_be_uploaded_from_the_docs_page_with_no_outside_request(primary, secondary, type, tmp_path):
    (tmp_path / "photo.bin").write_bytes(content := bytes(range(256)))
    requested = []
    with chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{secondary.url}/docs")
        expect(page.get_by_text("List Registry")).to_be_visible()

        page.goto(f"{primary.url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill(primary.token)
        page.get_by_role("button", name="Apply credentials").click()
        page.locator(".modal-ux .btn-done").click()
        upload = page.locator("#operations-Blobs-upload")
        upload.locator(".opblock-summary-control").click()
        upload.get_by_role("button", name="Try it out").click()
        upload.get_by_placeholder("type", exact=True).fill(type)
        upload.get_by_placeholder("key", exact=True).fill("from/the page")
        upload.locator("input[type=file]").set_input_files(tmp_path / "photo.bin")
        expect(upload.get_by_placeholder("key", exact=True)).to_have_value("from/the page")
        upload.get_by_role("button", name="Execute").click()
        expect(upload.locator(".live-responses-table tbody .response-col_status")).to_have_text("201")

    assert primary.client.get(type, "from/the page") == content
    assert [url for url in requested if not url.startswith((primary.url, secondary.url, "data:"))] == []


def test_the_manual_has_every_cause_of_failure():
    manual = (ROOT / "docs/operations.md").read_text()
    assert [cause for cause in Cause if f"`{cause}`" not in manual] == []


def test_the_manual_has_every_problem_of_a_site():
    manual = (ROOT / "docs/operations.md").read_text()
    codes = {code for code in STATUS_OF_CODE if code.startswith(("store_", "database_", "primary_", "foreign_"))}
    codes |= {"silent", "stranded", "site_token_refused", "unsupported_protocol", "internal_error"}
    codes |= {"fenced", "not_primary", "stale_primary", "rival_primary"}
    assert [code for code in codes if f"`{code}`" not in manual] == []
