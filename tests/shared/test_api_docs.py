import hashlib

import pytest
from playwright.sync_api import expect

from shared.wire.errors import STATUS_OF_CODE
from shared.wire.failures import Cause
from tests.support.browser import chromium, sign_in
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


@pytest.mark.long
def test_the_docs_page_asks_for_a_token_and_a_file_and_uploads_with_no_outside_request(pair, type, tmp_path):
    primary, secondary = pair
    (tmp_path / "photo.bin").write_bytes(content := bytes(range(256)))
    (tmp_path / "empty").touch()
    primary.client.put(type, "from/the page", b"good")
    requested = []
    with chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{secondary.url}/docs")
        expect(page.get_by_text("List Registry")).to_be_visible()

        sign_in(page, primary)
        assert "press Authorize" in page.request.post(f"{primary.url}/api/v1/reverify").json()["detail"]
        page.goto(f"{primary.url}/docs")
        upload = page.locator("#operations-Blobs-upload")
        execute, answer = upload.get_by_role("button", name="Execute"), upload.locator(".live-responses-table tbody")
        upload.locator(".opblock-summary-control").click()
        upload.get_by_role("button", name="Try it out").click()
        upload.get_by_placeholder("type", exact=True).fill(type)
        upload.get_by_placeholder("key", exact=True).fill("from/the page")
        execute.click()
        expect(answer).to_contain_text("Press Authorize")

        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill(primary.token)
        page.get_by_role("button", name="Apply credentials").click()
        page.locator(".modal-ux .btn-done").click()
        execute.click()
        expect(answer).to_contain_text("Choose a file")
        assert primary.client.get(type, "from/the page") == b"good"

        for name, stored in (("photo.bin", content), ("empty", b"")):
            upload.locator("input[type=file]").set_input_files(tmp_path / name)
            execute.click()
            expect(answer).to_contain_text(hashlib.sha256(stored).hexdigest())
            assert primary.client.get(type, "from/the page") == stored

    assert [url for url in requested if not url.startswith((primary.url, secondary.url, "data:"))] == []


def test_the_manual_has_every_cause_of_failure():
    manual = (ROOT / "docs/operations.md").read_text()
    assert [cause for cause in Cause if f"`{cause}`" not in manual] == []


def test_the_manual_has_every_problem_of_a_site():
    manual = (ROOT / "docs/operations.md").read_text()
    codes = {code for code in STATUS_OF_CODE if code.startswith(("store_", "database_", "primary_", "foreign_"))}
    codes |= {
        "silent",
        "stopped",
        "promoted",
        "stranded",
        "site_token_refused",
        "unsupported_protocol",
        "internal_error",
    }
    codes |= {"fenced", "not_primary", "stale_primary", "rival_primary"}
    assert [code for code in codes if f"`{code}`" not in manual] == []
