import pytest

from tests.support.browser import chromium


@pytest.fixture(scope="package")
def browser():
    """Not for the whole session: while it lives, Playwright's event loop keeps async tests from running."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It accepts every question, and keeps them in `page.questions`. No script may fail or be refused."""
    errors = []
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.questions, page.agrees = [], True

        def answer(dialog):
            page.questions.append(dialog.message)
            dialog.accept() if page.agrees else dialog.dismiss()

        page.on("dialog", answer)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        yield page
    assert errors == []
