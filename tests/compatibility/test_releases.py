import json
import shutil

import pytest
from fastapi import FastAPI
from pydantic import create_model

from geoblob import __version__
from tests.compatibility import saved_site
from tests.compatibility.release import PINS, RELEASES
from tests.compatibility.surface import breaks, facts_of_document, facts_of_function
from tests.support.machine import ROOT
from tests.support.waiting import eventually

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)


def test_this_version_is_pinned_and_in_the_manual():
    assert f'version = "{__version__}"' in (ROOT / "pyproject.toml").read_text()
    assert (RELEASES / __version__).is_dir()
    assert f"| {__version__} |" in (ROOT / "docs/compatibility.md").read_text()


@each_release
@pytest.mark.parametrize("name", PINS)
def test_nothing_that_was_released_is_broken(release, name):
    pinned = set((release / f"{name}.txt").read_text().splitlines())
    assert pinned
    assert breaks(pinned, set(PINS[name]())) == []


def still_holds(now, then):
    """Fields may be added."""
    if isinstance(then, dict):
        return all(name in now and still_holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(still_holds, now, then))
    return now == then


@each_release
def test_a_saved_pair_opens_whole_and_goes_on(release, sites):
    primary, secondary = pair = saved_site.pair_in(sites)
    for site in pair:
        shutil.copytree(release / site.role, site.store)
        assert site.run_here("backup", "restore", release / f"{site.role}.zip").returncode == 0
        site.start()
    saved = json.loads((release / "answers.json").read_text())
    for site in pair:
        assert still_holds(saved_site.answers_of(site, saved[site.role]), saved[site.role])
    downloaded = secondary.status()["downloaded_bytes"]

    primary.client.put("upload", "later", b"!")
    primary.client.put("upload", "tmp/excluded", b"2")
    for site in pair:
        site.client.reverify()
        site.client.wait_until_rechecked(30)
    pair.settle()
    eventually(lambda: primary.problems() == secondary.problems() == set())
    status = secondary.status()
    assert (status["downloaded_bytes"], status["database_restored_at"]) == (downloaded + 1, None)
    assert "read again" not in secondary.log.read_text()


@pytest.mark.parametrize(
    ("now", "is_a_break"),
    [
        (lambda self, a, b=1, c=2: None, False),
        (lambda self, a=0, b=1: None, False),
        (lambda self, a: None, True),
        (lambda self, a, b=2: None, True),
        (lambda self, a, *, b=1: None, True),
        (lambda self, a, b=1, *, c: None, True),
    ],
)
def test_the_pins_tell_a_break_of_a_function_from_an_addition(now, is_a_break):
    then, now = ({f"f :: {fact}" for fact in facts_of_function(each)} for each in (lambda self, a, b=1: None, now))
    assert bool(breaks(then, now)) == is_a_break


@pytest.mark.parametrize(
    ("fields", "is_a_break"),
    [({"a": int, "b": (int, 0)}, False), ({"a": int, "b": int}, True), ({"a": str}, True), ({"b": (int, 0)}, True)],
)
def test_the_pins_tell_a_break_of_a_route_from_an_addition(fields, is_a_break):
    def facts(fields):
        def route(body: create_model("Body", **fields)): ...

        (app := FastAPI()).post("/")(route)
        return set(facts_of_document("site", app.openapi()))

    assert bool(breaks(facts({"a": int}), facts(fields))) == is_a_break
