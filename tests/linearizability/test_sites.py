"""Reads and conditional writes of one key are linearizable, through both doors and across planned failovers.

LINEARIZABILITY_FAILOVERS=20 makes the runs longer, and `pytest -s` shows their counts.
"""

import itertools
import os
from collections import Counter
from contextlib import closing
from functools import partial

import pytest

from tests.linearizability.coverage import forwarded_writes, missing_in_term, missing_requests
from tests.linearizability.history import by_key, violations_in
from tests.linearizability.records import Outcome
from tests.linearizability.run import run
from tests.linearizability.sabotage import check_conditions_only_early, stay_fenced
from tests.support.s3_clients import boto, new_keys, refused
from tests.support.sites import problem_of, start_all
from tests.support.waiting import eventually

FAILOVERS = int(os.environ.get("LINEARIZABILITY_FAILOVERS", "2"))

pytestmark = [pytest.mark.long, pytest.mark.timeout(180 + 30 * FAILOVERS)]


@pytest.mark.parametrize("old_primary", ["follows", "stays fenced"])
def test_a_register_explains_each_key(sites, tmp_path, old_primary):
    waits = old_primary == "stays fenced"
    result = run(sites, FAILOVERS, partial(stay_fenced, tmp_path / "never") if waits else None, waits)
    print_counts(result)
    violations = violations_in(result.checked)
    assert not violations, "\n".join(violations)

    assert not missing_requests(result.checked, result.terms)
    assert any(each.outcome == Outcome.REFUSED for each in result.records)
    assert [term.epoch for term in result.terms] == [*range(1, FAILOVERS + 2)]
    for before, after in itertools.pairwise(result.terms):
        for term in (before, after):
            assert not missing_in_term(result.checked, f"failover-{before.epoch}", term)


def test_a_condition_that_is_not_checked_in_the_commit_is_caught(sites):
    result = run(sites, failovers=0, sabotage=check_conditions_only_early, spare_steps=4)
    assert violations_in(result.checked)


def test_a_replaced_primary_does_not_judge_a_condition_by_its_old_blob(sites, tmp_path):
    """Its 412 would tell a writer that holds the current ETag that someone else has won."""
    old, new = pair = sites.unstarted_pair()
    old.sabotage = partial(stay_fenced, tmp_path / "never")
    start_all(*pair)
    keys = new_keys(old)
    old.client.put("upload", "key", b"old")
    pair.settle()
    assert new.client.promote().promoted
    etag = new.http.put("blobs/upload/key", content=b"new").raise_for_status().json()["sha256"]

    put = partial(old.http.put, "blobs/upload/key", content=b"newer")
    eventually(lambda: put().status_code == 409)
    assert problem_of(put(headers={"If-Match": f'"{etag}"'})) == (409, "not_primary")
    new.client.delete("upload", "key")
    with closing(boto(old.url, keys)) as client, refused(503, "ServiceUnavailable"):
        client.put_object(Bucket="upload", Key="key", Body=b"newer", IfNoneMatch="*")


def print_counts(result):
    records, checked, terms = result
    print(f"\n{len(records)} requests in {max(each.returned for each in records):.0f} s, {len(terms) - 1} failovers")
    print(f"{len(checked)} checked on {len(by_key(checked))} keys")
    print(len(forwarded_writes(checked, terms)), "forwarded writes")
    print(sum(not each.request.is_read and each.outcome == Outcome.REFUSED for each in records), "refused writes")
    for name, count in sorted(Counter((each.door, each.request.kind, each.outcome) for each in checked).items()):
        print(f"{count:6}", *name)
