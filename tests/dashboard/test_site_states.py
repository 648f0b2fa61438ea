import os
import re

import pytest
from playwright.sync_api import expect

from shared.units import parse_size
from tests.support.browser import green_parts, overflow, refresh, sign_in, stop_the_clock
from tests.support.damage import flip_a_byte
from tests.support.machine import geoblob
from tests.support.sites import archive_of
from tests.support.waiting import eventually


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def figure(card, name):
    return card.locator(".figures div").filter(has_text=name).locator("dd")


def text_of(page):
    return page.locator("main").inner_text()


def status_in_colour(site):
    environment = {"GEOBLOB_URL": site.url, "GEOBLOB_TOKEN": site.token, "FORCE_COLOR": "1", "TERM": "xterm"}
    return geoblob("status", env=environment).stdout


@pytest.mark.long
def test_a_fenced_primary_does_not_show_the_old_roles(page, sites):
    old, new = pair = sites.pair()
    old.client.put("upload", "deleted", b"x")
    old.client.delete("upload", "deleted")
    old.client.put("upload", "key", b"x")
    pair.settle()
    old.stop()
    new.client.promote(force=True)
    sign_in(page, old.start())

    expect(page.get_by_role("heading", level=1)).to_have_text("Fenced")
    expect(card(page, "secondary")).to_contain_text("It is the primary now")
    expect(card(page, "secondary").get_by_role("link")).to_have_attribute("href", f"{new.url}/")
    assert page.locator("main").get_by_role("button").all_inner_texts() == ["Reverify all"]
    assert (page.get_by_role("switch").count(), green_parts(page.locator("main"))) == (0, 0)
    command = page.locator(".summary code").inner_text().split()
    old.sql("UPDATE sites SET last_contact_at = now() - interval '1 hour'")
    printed = old.run("status").stdout
    assert "primary (fenced, no longer the primary)" in printed
    assert f"secondary: It is the primary now, at {new.url}." in printed
    assert "silent" not in printed

    page.get_by_role("link", name="Trash").click()
    expect(page.get_by_text("What you see here may be out of date")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="upload/deleted").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="Overview").click()
    assert old.run(*command[1:]).returncode == 0
    expect(page.get_by_role("heading", level=1)).to_have_text("All copies are verified")


@pytest.mark.long
def test_what_is_unknown_is_not_green(page, sites, tmp_path):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "key", b"x")
    pair.settle()
    sign_in(page, primary)
    assert green_parts(card(page, "secondary")) == 2
    page.get_by_role("switch", name="Replicate upload").focus()

    primary.client.add_site(never := "never_started_" + "x" * 49)
    primary.client.put_type("long_" + "y" * 58)
    secondary.stop()
    primary.store.rename(tmp_path / "unmounted")
    eventually(lambda: primary.http.get(f"{primary.url}/readyz").status_code == 503 and primary.problems())
    refresh(page)
    expect(card(page, "secondary").locator(".badge")).to_have_text("Stopped")
    for name in ("secondary", never):
        expect(figure(card(page, name), "To download")).to_have_text("unknown")
    assert green_parts(page.locator("main")) == 0
    assert not re.search(r"\x1b\[(\d+;)*32m|0 B to download|in sync", status_in_colour(primary))

    expect(page.get_by_role("switch", name="Replicate upload")).to_be_focused()
    assert "`" not in text_of(page)
    page.set_viewport_size({"width": 390, "height": 800})
    for path in ("/", "/failures", "/blobs", "/trash"):
        page.goto(primary.url + path)
        assert (overflow(page), green_parts(page.locator("main"))) == (0, 0), path


@pytest.mark.long
def test_a_double_click_or_a_held_key_does_not_undo_a_switch(page, primary, type):
    stop_the_clock(page)  # so that every click below is a quick one
    sign_in(page, primary)
    switch, changes = page.get_by_role("switch", name=f"Replicate {type}", exact=True), []
    page.on("request", lambda request: request.method == "PUT" and changes.append(request.post_data_json))

    switch.click()
    expect(switch).not_to_be_checked()
    for count in (2, 1):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
    page.clock.run_for(1000)
    page.keyboard.down("Enter")
    expect(switch).to_be_checked()
    page.clock.run_for(1000)
    page.keyboard.down("Enter")  # it repeats
    refresh(page)
    assert [change["replication_enabled"] for change in changes] == [False, True]


@pytest.mark.long
def test_a_secondary_without_its_primary_shows_no_error_number_and_nothing_green(page, sites):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "key", b"x")
    pair.settle()
    primary.stop()
    sign_in(page, secondary)
    expect(card(page, "secondary")).to_contain_text("Cannot reach the primary")
    expect(figure(card(page, "secondary"), "To download")).to_have_text("unknown")
    assert ("Errno" in text_of(page), green_parts(page.locator("main"))) == (False, 0)


@pytest.mark.long
def test_all_failed_blobs_are_all_and_the_primary_names_a_secondarys(page, sites):
    primary, secondary = pair = sites.pair()
    for type, count in (("upload", 20), ("lfs_object", 17)):
        primary.client.put_archive(type, archive_of({f"{n:02}": b"content" for n in range(count)}))
    pair.settle()
    primary.client.control_site("secondary", paused=True)
    eventually(lambda: secondary.status()["paused"])
    for path in secondary.blob_files():
        flip_a_byte(path)
    secondary.client.reverify()

    sign_in(page, secondary)
    sign_in(page, primary, "/failures")
    there = card(page, "secondary")
    expect(there).to_contain_text("These are 20 of 37.")
    expect(there.get_by_role("row").get_by_role("link")).to_have_count(20)
    assert there.get_by_role("row").get_by_role("link").first.get_attribute("href").startswith(f"{secondary.url}/blob?")
    assert '"key"' not in primary.http.get("status").text  # which a monitor's token may read
    there.get_by_role("link", name="All failed blobs").click()
    expect(page.locator("tbody tr")).to_have_count(37)

    page.get_by_role("link", name="Failures").click()
    page.get_by_role("link", name="All failed blobs").click()
    expect(page.locator("tbody tr")).to_have_count(37)
    page.goto(f"{primary.url}/failures")
    primary.client.control_site("secondary", paused=False)
    expect(page.get_by_role("heading", name="Nothing has failed")).to_be_visible()


@pytest.mark.long
def test_a_paused_secondary_with_a_bad_copy_says_to_resume_it(page, sites):
    primary, secondary = pair = sites.pair()
    blob = primary.client.put("upload", "key", b"content")
    pair.settle()
    primary.client.control_site("secondary", paused=True)
    eventually(lambda: secondary.status()["paused"])
    flip_a_byte(secondary.file_of(blob))
    secondary.client.reverify()

    for site, paths in ((primary, ["/", "/failures"]), (secondary, ["/", "/failures", "/blob?type=upload&key=key"])):
        sign_in(page, site)
        for path in paths:
            page.goto(site.url + path)
            expect(page.locator("main code").filter(has_text="geoblob sites resume secondary")).to_be_visible()
    page.get_by_role("button", name="Resync").click()
    expect(page.get_by_role("status")).to_have_text("upload/key will be downloaded again once the site is resumed.")


@pytest.mark.long
def test_to_download_and_time_left_do_not_stand_still_during_one_large_blob(page, sites):
    primary, _ = sites.pair()
    primary.client.control_site("secondary", bandwidth_limit=2 * 2**20)
    primary.client.put("upload", "large", os.urandom(64 * 2**20))
    sign_in(page, primary)

    def left():
        refresh(page)
        size, time = (figure(card(page, "secondary"), name).inner_text() for name in ("To download", "Time left"))
        assert re.fullmatch(r"\d+s", time)
        return parse_size(size), int(time[:-1])

    size, seconds = eventually(left)
    eventually(lambda: 0 < (now := left())[0] < size - 4 * 2**20 and now[1] < seconds)


@pytest.mark.long
def test_a_users_own_files_in_the_store_are_not_passed_over_in_silence(page, sites):
    primary = sites.new("primary").start()
    primary.stop()
    (primary.store / os.fsdecode(b"holiday \xff.jpg")).write_bytes(b"x")
    sign_in(page, primary.start())
    page.get_by_role("link", name="What to do").click()
    expect(page.locator("#unknown code").first).to_have_text("geoblob adopt FOLDER TYPE")
    expect(page.get_by_role("row")).to_contain_text("holiday")
    assert "geoblob adopt FOLDER TYPE" in primary.run("status").stdout
