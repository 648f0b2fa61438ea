"""Headless Chromium that reaches nothing but the sites."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.machine import program

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        path = program("chromium", "chromium-browser", "google-chrome")
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


def sign_in(page, site, path="/", token=None, url=None):
    page.goto((url or site.url) + path)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(token or site.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def stop_the_clock(page):
    """The pages' timers then run only with `page.clock.run_for`."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def refresh(page):
    """What the page does by itself every two seconds, now and to its end."""
    page.evaluate("refresh()")


def overflow(page):
    """How many pixels of the page, or of its notice, lie beside the screen."""
    return page.evaluate("""() => {
        const notice = document.getElementById("notice"), screen = document.documentElement;
        const right = Math.max(screen.scrollWidth, notice.getBoundingClientRect().left + notice.scrollWidth);
        return Math.floor(right - screen.clientWidth);
    }""")


def green_parts(card):
    """Its badges and bars that are painted in the colour of what is verified."""
    return card.evaluate("""card => {
        const fill = (element, name) => getComputedStyle(element).getPropertyValue(name);
        const parts = [...card.querySelectorAll(".badge, rect, h1")];
        return parts.filter((part) => fill(part, "--fill") === fill(part, "--verified-fill")).length;
    }""")
