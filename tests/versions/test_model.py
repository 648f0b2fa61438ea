"""Random histories of a real pair, compared at every past moment with the history of a dictionary."""

from random import Random

import pytest

from tests.support.clocks import now
from tests.support.waiting import eventually

KEYS = ["a", "a/b", "a/c/d", "a-b", "é"]
PREFIXES = ["", "a", "a/c"]


def under(prefix, contents):
    return {key: value for key, value in contents.items() if not prefix or f"{key}/".startswith(f"{prefix}/")}


class History:
    def __init__(self, pair, type, seed):
        self.sites, self.type, self.random = list(pair), type, Random(seed)
        self.contents, self.moments = {}, [(now(), {})]
        self.written = {}  # each blob's content, by id

    @property
    def client(self):
        return self.sites[0].client

    def play(self, count):
        steps = [*[self.put] * 5, *[self.rewind] * 3, self.delete, self.delete_prefix, self.undelete]
        steps += [self.switch_versioning, self.delete_version]
        for step in self.random.choices(steps, k=count):
            step()
            self.moments.append((now(), dict(self.contents)))
            assert self.sites[0].contents(self.type) == self.contents, step

    def put(self):
        key, content = self.random.choice(KEYS), b"%d" % self.random.randrange(20)
        self.written[self.client.put(self.type, key, content).id] = self.contents[key] = content
        self.client.wait_for_copies(self.type, [key])  # else it could be in the trash before the secondary has it

    def delete(self):
        key = self.random.choice(KEYS)
        assert self.client.delete_keys(self.type, [key]) == (self.contents.pop(key, None) is not None)

    def delete_prefix(self):
        gone = under(prefix := self.random.choice(PREFIXES[1:]), self.contents)
        assert self.client.delete_prefix(self.type, prefix) == len(gone)
        self.contents = {key: value for key, value in self.contents.items() if key not in gone}

    def undelete(self):
        if past := [each for each in self.client.versions(self.type, trash=True) if each.deleted_at]:
            blob = self.random.choice(past)
            self.client.restore(self.type, id=blob.id, replace=True)
            self.contents[blob.key] = self.written[blob.id]

    def delete_version(self):
        """Whether the version before comes back depends on delete markers, so the model takes the site's word."""
        if versions := list(self.client.versions(self.type)):
            blob = self.random.choice(versions)
            self.client.delete(self.type, blob.key, version=blob.id)
            if blob.state == "live":
                del self.contents[blob.key]
                before = [each for each in versions if each.key == blob.key][1:2]
                if before and blob.key in self.sites[0].live_keys(self.type):
                    self.contents[blob.key] = self.written[before[0].id]

    def switch_versioning(self):
        self.client.change_type(self.type, versioning=self.random.random() < 0.6)

    def rewind(self):
        (time, then), prefix = self.random.choice(self.moments), self.random.choice(PREFIXES)
        assert self.client.restore(self.type, prefix=prefix, as_of=time).missing == []
        outside = self.contents.keys() - under(prefix, self.contents)
        self.contents = {key: self.contents[key] for key in outside} | under(prefix, then)

    def fail_over(self, force=False):
        old, new = self.sites
        self.client.wait_until_verified(60)
        new.client.promote(force=force)
        if force:
            old.client.follow(new.url)
        eventually(lambda: old.role_now() == "secondary")
        self.sites.reverse()
        self.client.wait_until_verified(60)

    def force_failover(self):
        self.fail_over(force=True)

    def compare(self):
        self.client.wait_until_verified(60)
        assert len({str(list(site.client.versions(self.type))) for site in self.sites}) == 1
        for site in self.sites:
            for time, then in self.moments:
                prefix, key = self.random.choice(PREFIXES), self.random.choice(KEYS)
                listed = site.client.blobs(self.type, prefix, as_of=time)
                assert [(blob.key, self.written[blob.id]) for blob in listed] == sorted(under(prefix, then).items())
                answer = site.http.get(f"blobs/{self.type}/{key}", params={"as_of": time.isoformat(), "local": True})
                assert (answer.content if answer.status_code != 404 else None) == then.get(key)


def test_a_short_history(pair, type):
    (history := History(pair, type, seed=1)).play(40)
    history.compare()


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [2, 3])
def test_a_long_history_with_failovers(sites, seed):
    history = History(sites.pair(), "upload", seed)
    for fail_over in (history.fail_over, history.force_failover, history.fail_over):
        history.play(60)
        fail_over()
        history.compare()
