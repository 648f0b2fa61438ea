"""A pair whose primary has a backup from before its last failovers."""

from tests.support.damage import back_up
from tests.support.sites import assert_settled
from tests.support.waiting import eventually


def pair_with_a_stale_backup(sites, postgres):
    """The primary, the secondary and the backup. Since that, they have swapped roles twice and got the key `later`."""
    a, b = sites.pair()
    backup = back_up(a, postgres)
    for new, old in ((b, a), (a, b)):
        new.client.promote()
        eventually(lambda old=old: old.role_now() == "secondary")
    a.client.put("upload", "later", b"1")
    assert_settled(a, b)
    return a, b, backup
