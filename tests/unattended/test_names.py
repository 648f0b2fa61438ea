"""`serve --name`."""

import pytest

from tests.support.machine import assert_one_line_error
from tests.support.sites import assert_settled, start_all
from tests.support.waiting import eventually


def names(*sites):
    return [site.status()["name"] for site in sites]


@pytest.mark.long
def test_a_primary_takes_the_name_keeps_it_and_can_be_renamed(sites):
    primary, secondary = sites.pair(name="oslo")
    assert names(primary, secondary) == ["oslo", "secondary"]
    eventually(lambda: secondary.log.read_text().count("--name is not used") == 1)
    primary.stop()
    assert_one_line_error(primary.run_here("serve", "--name", "secondary"), "secondary named secondary", status=2)
    assert names(primary.start(name=None)) == ["oslo"]
    primary.stop()
    assert names(primary.start(name="bergen")) == ["bergen"]
    eventually(lambda: secondary.sql("SELECT name FROM sites ORDER BY name") == [("bergen",), ("secondary",)])


@pytest.mark.long
def test_a_failover_changes_no_name_and_a_promoted_site_can_be_renamed(sites):
    first, second = pair = sites.unstarted_pair()
    first.settings["name"], second.settings["name"] = "oslo", "berlin"
    start_all(*pair)
    first.client.put("upload", "key", b"1")
    pair.settle()
    second.client.promote()
    eventually(lambda: first.role_now() == "secondary")
    assert_settled(second, first)
    assert names(first, second) == ["oslo", "secondary"]

    second.stop()
    assert names(second.start(name="oslo")) == ["secondary"]  # a setting that was copied from the other site
    second.stop()
    assert names(second.start(name="berlin")) == ["berlin"]
    eventually(lambda: first.sql("SELECT primary_name FROM site_identity") == [("berlin",)])
    assert_settled(second, first)

    first.client.promote()
    eventually(lambda: second.role_now() == "secondary")
    assert_settled(first, second)  # --pair has not registered it again under its former name
    assert names(first, second) == ["oslo", "berlin"]


@pytest.mark.long
def test_a_fenced_primary_is_not_renamed(sites):
    first, second = sites.pair(name="oslo")
    second.client.promote(force=True)
    eventually(lambda: "fenced" in first.problems())
    first.stop()
    assert names(first.start(name="bergen")) == ["oslo"]
    assert "--name is not used" in first.log.read_text()
