"""Random histories of a real pair, compared with a dictionary."""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.damage import flip_a_byte

keys = st.sampled_from(["a", "a/b", "é"])
contents = st.sampled_from([b"", b"one", b"two", b"three" * 1000])
roles = st.sampled_from(["primary", "secondary"])


def test_any_history_leaves_both_sites_like_the_model(sites):
    pair = sites.pair(lease="1s")
    primary = pair.primary

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.type = primary.client.put_type(f"type_{os.urandom(4).hex()}").name
            self.live = {}  # key: (id, content)
            self.trash = []  # (key, id, content), in the order of deletion
            self.restarts = 0

        def bury(self, key):
            if key in self.live:
                self.trash.append((key, *self.live.pop(key)))

        @rule(key=keys, content=contents)
        def put(self, key, content):
            blob = primary.client.put(self.type, key, content)
            if key in self.live and self.live[key][1] == content:
                assert blob.id == self.live[key][0]
            else:
                self.bury(key)
                self.live[key] = (blob.id, content)

        @rule(key=keys)
        def delete(self, key):
            assert primary.client.delete_keys(self.type, [key]) == (key in self.live)
            self.bury(key)

        @precondition(lambda self: self.trash)
        @rule(key=keys, replace=st.booleans())
        def restore(self, key, replace):
            response = primary.http.post("trash/restore", json={"type": self.type, "key": key, "replace": replace})
            versions = [version for version in self.trash if version[0] == key]
            expected = 404 if not versions else 409 if key in self.live and not replace else 200
            assert response.status_code == expected
            if expected == 200:
                self.trash.remove(versions[-1])
                self.bury(key)
                self.live[key] = versions[-1][1:]

        @precondition(lambda self: self.live)
        @rule(role=roles, data=st.data(), remove=st.booleans())
        def damage(self, role, data, remove):
            pair.settle()  # so that the other site has a good copy
            site, key = getattr(pair, role), data.draw(st.sampled_from(sorted(self.live)))
            path = site.file_of(site.client.checksum(self.type, key))
            path.unlink() if remove or not self.live[key][1] else flip_a_byte(path)
            site.client.reverify(self.type, key=key)
            site.client.wait_until_rechecked(30)
            self.compare()

        @precondition(lambda self: self.restarts < 1)
        @rule(role=roles)
        def restart(self, role):
            self.restarts += 1
            getattr(pair, role).kill()
            getattr(pair, role).start()

        @rule()
        def compare(self):
            pair.settle()
            for site in pair:
                found = {blob.key: (blob.id, site.file_of(blob).read_bytes()) for blob in site.client.blobs(self.type)}
                assert found == self.live
                counts = site.counts(self.type)
                assert (counts["count"], counts["bytes"]) == (len(found), sum(len(c) for _, c in found.values()))
            assert {blob.id for blob in primary.client.trash(self.type)} == {id for _, id, _ in self.trash}

        def teardown(self):
            self.compare()

    # Not shrunk: each step takes real time.
    examples = int(os.environ.get("MODEL_EXAMPLES", 6))
    quick = {"max_examples": examples, "stateful_step_count": 14, "phases": [Phase.generate]}
    run_state_machine_as_test(History, settings=settings(suppress_health_check=list(HealthCheck), **quick))
