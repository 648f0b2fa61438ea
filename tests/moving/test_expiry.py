from shared.wire.replication import BATCH_COUNT
from tests.support.machine import assert_one_line_error
from tests.support.rows import add_blobs
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

AGE_BY_TWO_DAYS = "UPDATE blobs SET changed_at = changed_at - interval '2 days' WHERE type = $1"


def test_old_blobs_go_to_the_trash_at_both_sites_and_a_write_or_restore_makes_one_young(pair, primary, type):
    primary.client.put_archive(type, archive_of(dict.fromkeys(["old", "restored", "rewritten"], b"x")))
    pair.settle()
    primary.sql(AGE_BY_TWO_DAYS, type)
    primary.client.put_archive(type, archive_of({"rewritten": b"x", "young": b"x"}))

    assert primary.run("types", "expire", type, "1d").stdout.endswith("Its blobs expire after 1d.\n")
    eventually(lambda: pair.secondary.live_keys(type) == ["rewritten", "young"])
    assert {(blob.key, blob.deleted_by) for blob in pair.secondary.client.trash(type)} == {
        ("old", "(expiry)"),
        ("restored", "(expiry)"),
    }

    primary.client.restore(type, key="restored")
    pair.settle()
    primary.sql(f"{AGE_BY_TWO_DAYS} AND key = 'young'", type)
    eventually(lambda: primary.live_keys(type) == ["restored", "rewritten"])


def test_more_than_a_batch_expires_and_other_types_stay(sites):
    primary = sites.new("primary").start()
    for type, count in (("upload", BATCH_COUNT + 5), ("lfs_object", 3)):
        add_blobs(primary.settings["database_url"], count, type, verification_state=2)
        primary.sql(AGE_BY_TWO_DAYS, type)
    primary.client.put_type("upload", expire_after=86_400)
    eventually(lambda: primary.counts()["count"] == 0)
    assert primary.counts("lfs_object")["count"] == 3


def test_the_rule_stays_through_a_switch_and_refuses_what_could_be_a_slip(primary, secondary, type):
    primary.run("types", "expire", type, "36 h")
    assert primary.run("types", "disable", type).stdout.endswith("after 36h.\n")
    eventually(lambda: [each.expire_after for each in secondary.client.types() if each.name == type] == [129_600])
    for age in ("30", "0s", "soon"):
        assert_one_line_error(primary.run("types", "expire", type, age), "AGE", status=2)
    assert problem_of(primary.http.put(f"types/{type}", json={"expire_after": 0})) == (422, "invalid_request")
    assert primary.run("types", "expire", type, "never").stdout == f"Replication of {type} is off.\n"
