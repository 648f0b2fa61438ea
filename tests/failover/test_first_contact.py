"""Waiting for a secondary that has only just started, or been told to follow."""

from types import SimpleNamespace

import pytest

from geoblob.client.waiting import wait_until_verified
from shared.wire.certainty import no_answer_yet
from shared.wire.status import PrimaryStatus, SecondaryStatus
from tests.support.clocks import now


@pytest.mark.parametrize("at_the_primary", [False, True])
def test_a_wait_does_not_end_before_the_primarys_first_answer(at_the_primary):
    def status(*problems):
        common = {"version": "0.2.0", "position": 7, "as_of": now()}
        site = SecondaryStatus(name="b", primary_url="http://a", primary_position=7, problems=problems, **common)
        return PrimaryStatus(name="a", types={}, secondaries=[site], **common) if at_the_primary else site

    statuses = [status(no_answer_yet("http://a")), in_contact := status()]
    api = SimpleNamespace(status=lambda **_: statuses.pop(0), _sites=SimpleNamespace(are_several=False))
    assert wait_until_verified(api, 30, None, lambda _: None) is in_contact
