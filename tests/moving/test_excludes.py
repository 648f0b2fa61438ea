"""`--exclude`, compared with the real rsync."""

import os
import subprocess

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from geoblob import GeoblobError
from geoblob.client.excludes import excluded_by
from shared.walk import Walk
from tests.support.machine import assert_one_line_error, program, write_tree

FILES = ["b", "a.tmp", "é", "*", "a\\b", "]", "-", "A1", " "]
FOLDERS = ["", "a/", "ab/", "a/a/", "a/ab/", "ab/a/a/", "ab/x.tmp/", "ab/a/b.d/"]
NAMES = sorted([*(folder + file for folder in FOLDERS for file in FILES), "a/a/a", "a/ab/ab"])
PIECES = [
    *("a", "b", "ab", ".tmp", "é", ".", "-", "]", " ", "!", "\\", "\\*", "["),
    *("/", "/", "/", "*", "*", "**", "***", "?", "??", "/**/"),
    *("[a-b]", "[!a]", "[^]]", "[]a]", "[a-]", "[é]", "[*]", "[\\]]", "[+-0]", "[[:punct:]]", "[[:upper:][:digit:]]"),
]
IN_BRACKETS = [*"ab-]![:\\^*", "[:alpha:]", "[:blank:]", "[:graph:]", "[:xdigit:]", "é"]

brackets = st.lists(st.sampled_from(IN_BRACKETS), min_size=1, max_size=4).map(lambda inside: f"[{''.join(inside)}]")
patterns = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join) | brackets


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("source"), dict.fromkeys(NAMES, b""))


def assert_as_in_rsync(source, pattern):
    listing = [program("rsync"), "-r8", "--list-only", f"--exclude={pattern}", f"{source}/"]
    lines = subprocess.check_output(listing, env=os.environ | {"LC_ALL": "C"}, encoding="utf-8").splitlines()
    kept = sorted(f"in/{line.partition(':')[2][len('MM:SS ') :]}" for line in lines if line.startswith("-"))
    excluded = excluded_by([pattern], "in")
    assert [file.key for file in Walk(str(source), "in", pytest.fail, excluded=excluded).everything()] == kept
    assert [key for name in NAMES if not excluded(key := f"in/{name}")] == kept  # as --delete asks, with no walk


@pytest.mark.parametrize(
    "pattern",
    [
        *("*.tmp", "a", "a/", "/a", "a/ab", "/a/*.tmp", "a/**.tmp", "**/a", "a/***", "[a-c]", "[!b]*", "[[:alpha:]]1"),
        *("/**/*.tmp", "a/**/b", "a/*/", "a/**/", "*/***", "a***", "/***/", "?", "??", "a\\b", "a\\b*", "/", "a//"),
    ],
)
def test_a_pattern_does_not_differ_from_rsync(source, pattern):
    assert_as_in_rsync(source, pattern)


@pytest.mark.parametrize("count", [30, pytest.param(1500, marks=pytest.mark.long)])
def test_no_pattern_that_is_accepted_differs_from_rsync(source, count):
    @settings(max_examples=count, suppress_health_check=[HealthCheck.too_slow])
    @given(patterns)
    def compare(pattern):
        try:
            excluded_by([pattern], "")
        except GeoblobError:
            assume(False)
        assert_as_in_rsync(source, pattern)

    compare()


@pytest.mark.parametrize("pattern", ["+ a", "- a", "!", "./a", "[a", "*\\", "[^/]*", "[z-a]", "[[:word:]]"])
def test_a_pattern_that_would_not_do_what_it_seems_to_is_refused(primary, type, source, pattern):
    assert_one_line_error(primary.run("push", source, type, f"--exclude={pattern}"), "not valid", status=2)
    assert primary.live_keys(type) == []
