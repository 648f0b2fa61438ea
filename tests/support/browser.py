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
