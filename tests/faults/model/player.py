"""Carrying out steps on a real pair and on the model at once, and comparing the two."""

from contextlib import contextmanager
from copy import deepcopy

from tests.faults.model.expected import Expected
from tests.faults.model.steps import CONTENTS, NAMES, TYPES
from tests.support.damage import flip_a_byte
from tests.support.sites import problem_of
from tests.support.waiting import eventually

OUTCOMES = {
    *("undeleted", "healed"),
    *("excluded and kept", "excluded and never copied", "pruned", "pruned and wanted again"),
    *("planned promotion", "planned promotion refused", "stranded by a promotion"),
    *("promotion with missing copies", "promotion with pruned copies", "promotion with stranded copies"),
    *("stranded by a restore", "delete undone by a restore", "restored secondary caught up"),
    *("returned to its key", "returned to the trash", "discarded"),
}


class ModelledSite:
    def __init__(self, real):
        self.real, self.client, self.http = real, real.client, real.http
        self.name = real.role  # a site keeps its name when its role changes
        self.expected = Expected(self.name)
        self.backups = []  # (file, expected), since the last promotion


class Player:
    """Requests do not wait for the secondary, so they race with replication. Events start and end with `compare`."""

    def __init__(self, pair):
        self.primary, self.secondary = map(ModelledSite, pair)
        self.ids = {}
        self.secondary_follows = True
        self.maybe_copied = set()  # wanted at some moment since the last comparison
        self.reached = set()  # of OUTCOMES

    def play(self, steps):
        for number, (name, *arguments) in enumerate(steps):
            try:
                getattr(self, name)(*arguments)
            except Exception as error:
                error.add_note(f"At the last of these steps: {steps[: number + 1]}")
                raise
            if self.secondary_follows:
                self.maybe_copied |= self.primary.expected.wanted_at(self.secondary.name)

    # Requests to the primary.

    def put(self, name, content):
        if not self._awaits_repair(name):
            id = self.primary.client.put(*name.split("/", 1), CONTENTS[content]).id
            blob = self.primary.expected.put(name, CONTENTS[content])
            assert (id == self.ids[blob]) if blob in self.ids else (id not in self.ids.values())
            self.ids[blob] = id

    def delete(self, name):
        if not self._awaits_repair(name):
            type, key = name.split("/", 1)
            assert self.primary.client.delete_keys(type, [key]) == (name in self.primary.expected.live)
            self.primary.expected.delete(name)

    def undelete(self, name, age, replace):
        """Restore one of the key's versions from the trash: by its key if it was deleted last, else by its id."""
        expected, (type, key) = self.primary.expected, name.split("/", 1)
        if self._awaits_repair(name):
            return
        blob = _nth(expected.deleted_versions(name), age)
        # What becomes of these depends on whether the secondary sees each change, so it is given the time to.
        set_aside = blob in self.secondary.expected.pruned | self.secondary.expected.stranded
        self._compare_if(set_aside)
        which = {"key": key} if not blob or expected.was_deleted_last(blob) else {"id": str(self.ids[blob])}
        response = self.primary.http.post("trash/restore", json={"type": type, "replace": replace, **which})
        status = 404 if blob not in expected.copies else 409 if name in expected.live and not replace else 200
        assert response.status_code == status, response.text
        if status == 200:
            expected.make_live(blob)
            self._reach("undeleted")
        self._compare_if(set_aside)

    def filter(self, include, exclude):
        self.primary.client.control_site(self.secondary.name, include=include, exclude=exclude)
        self.primary.expected.selection.filters[self.secondary.name] = (include, exclude)
        self._compare_if(self.secondary.expected.pruned)

    def switch(self, type, on):
        self.primary.client.put_type(type, replication_enabled=on)
        switched_off = self.primary.expected.selection.switched_off
        switched_off.discard(type) if on else switched_off.add(type)
        self._compare_if(self.secondary.expected.pruned)

    def prune(self):
        self.primary.client.prune_site(self.secondary.name)
        self.primary.expected.order_prune()
        self._compare_if(True)

    # Faults.

    def damage(self, role, number, how):
        """To one of the blobs of which both sites have a good copy."""
        self.compare()
        site = getattr(self, role)
        if blob := _nth(sorted(site.expected.wanted_at(self.secondary.name)), number):
            for path in self._files(site, blob):
                flip_a_byte(path) if how == "flip" and blob.content else path.unlink()
            type, key = blob.name.split("/", 1)
            site.client.reverify(type, key=key)
            site.client.wait_until_rechecked(30)
            self.compare()
            self._reach("healed")

    def restart_primary(self):
        self.primary.real.kill()
        self.primary.real.start()

    def without_secondary(self, requests):
        self.compare()
        with self._secondary_down():
            self.play(requests)
        self.compare()

    # Failover.

    def promote(self, prepared):
        """A planned promotion is refused unless the site holds everything, and nothing else."""
        if prepared:
            self.play([("filter", (), ()), *(("switch", type, True) for type in TYPES), ("return_stranded", None)])
        self.compare()
        expected = self.secondary.expected
        obstacles = {"stranded": expected.stranded, "excluded": expected.live_blobs - expected.wanted_at(expected.site)}
        if codes := {code for code, blobs in obstacles.items() if blobs}:
            refusal = self.secondary.http.post("promote", json={})
            assert problem_of(refusal) == (409, "not_ready")
            assert {obstacle["code"] for obstacle in refusal.json()["obstacles"]} == codes
            self._reach("planned promotion refused")
        else:
            self.secondary.client.promote()
            self._swap_roles()
            eventually(lambda: self.secondary.real.role_now() == "secondary")
            self._reach("planned promotion")
        self.compare()

    def force_promotion(self, unheard, meanwhile):
        """The primary takes `unheard` alone, and dies. It returns after its successor took `meanwhile`."""
        self.compare()
        old, new = self.primary, self.secondary
        with self._secondary_down():
            self.play(unheard)
            old.real.kill()
        report = new.client.promote(force=True)
        assert {blob.id for blob in report.missing} == self._ids_of(new.expected.missing)
        self._reach("promotion with stranded copies", new.expected.stranded)
        self._reach("promotion with pruned copies", new.expected.pruned)
        self._reach("promotion with missing copies", new.expected.missing)
        self._swap_roles()
        with self._secondary_down():
            self.play(meanwhile)
        eventually(lambda: old.real.problems() == {"fenced"})
        assert problem_of(old.http.put("blobs/upload/late")) == (409, "not_primary")
        old.client.follow(new.real.url)
        self.compare()
        self._reach("stranded by a promotion", old.expected.stranded)

    def return_stranded(self, name):
        blobs, selection = self._stranded_under(name)
        trashed = self.primary.expected.take_back(blobs, self.secondary.expected)
        result = self.secondary.client.return_stranded(**selection)
        assert {blob.id for blob in result.trashed} == self._ids_of(trashed)
        assert (result.live_count, result.trashed_count, result.failed_count) == (len(blobs - trashed), len(trashed), 0)
        self.compare()
        self._reach("returned to its key", blobs - trashed)
        self._reach("returned to the trash", trashed)

    def discard_stranded(self, name):
        blobs, selection = self._stranded_under(name)
        assert self.secondary.client.discard_stranded(**selection) == len(blobs)
        self.secondary.expected.discard(blobs)
        self.compare()
        self._reach("discarded", blobs)

    # Backups.

    def back_up(self, role):
        self.compare()
        site = getattr(self, role)
        file = site.real.dir / f"backup{len(site.backups)}.zip"
        _succeed(site.real.run_here("backup", "create", file))
        site.backups.append((file, deepcopy(site.expected)))

    def restore_primary(self, age, meanwhile):
        """With requests `meanwhile`, the secondary is down until the restored primary has taken them."""
        self.compare()
        before = deepcopy(self.secondary.expected)
        if meanwhile:
            with self._secondary_down():
                self._restore(self.primary, age)
                self.play(meanwhile)
        else:
            self._restore(self.primary, age)
        self.compare()
        self._reach("stranded by a restore", self.secondary.expected.stranded - before.stranded)
        self._reach("delete undone by a restore", self.secondary.expected.live_blobs & (before.trash - before.pruned))

    def restore_secondary(self, age):
        self.compare()
        self._restore(self.secondary, age)
        behind = self.primary.expected.wanted_at(self.secondary.name) - self.secondary.expected.copies
        self.compare()
        self._reach("restored secondary caught up", behind)

    # The comparison.

    def compare(self):
        """Wait as a user would. Then both sites must be exactly as the model has them."""
        primary, secondary = self.primary, self.secondary
        for site in (primary, secondary):
            site.client.wait_until_verified(60)
        pruned = set(secondary.expected.pruned)
        # The one thing that is left open: whether a blob that was wanted only briefly got copied in that time.
        if doubtful := self.maybe_copied - secondary.expected.copies:
            held = self._trash(secondary) | self._readable(secondary, primary.expected.live).keys()
            secondary.expected.copies |= {blob for blob in doubtful if self.ids[blob] in held}
        self.maybe_copied = set()
        secondary.expected.catch_up(primary.expected)

        wanted = primary.expected.wanted_at(secondary.name)
        self._compare_site(primary, primary.expected.live_blobs)
        self._compare_site(secondary, wanted)
        self._compare_exclusions(primary.expected.live_blobs - wanted)
        self._reach("pruned", secondary.expected.pruned - pruned)
        self._reach("pruned and wanted again", pruned & wanted)
        self._reach("excluded and kept", secondary.expected.live_blobs & secondary.expected.copies - wanted - pruned)
        self._reach("excluded and never copied", secondary.expected.missing)

    def _compare_site(self, site, counted):
        expected, status = site.expected, site.real.status()
        listed = {f"{type}/{blob.key}": blob.id for type in TYPES for blob in site.client.blobs(type)}
        assert listed == {name: self.ids[blob] for name, blob in expected.live.items()}, site.name
        served = {self.ids[blob]: blob.content for blob in expected.live_blobs & expected.copies - expected.pruned}
        readable = self._readable(site, expected.live)
        assert {id: readable[id] for id in readable.keys() - self._ids_of(expected.pruned)} == served, site.name
        for name in set(NAMES) - expected.live.keys():
            assert problem_of(site.http.get(f"blobs/{name}")) == (404, "not_found"), (site.name, name)
        assert self._trash(site) == self._ids_of(expected.trash), site.name
        for blob in expected.copies:
            assert blob.content in [path.read_bytes() for path in self._files(site, blob)], (site.name, blob)
        for type in TYPES:
            sizes = [len(blob.content) for blob in counted if blob.type == type]
            counts = status["types"][type]
            verified = counts["checksummed_count" if site is self.primary else "verified_count"]
            assert (counts["count"], verified, counts["bytes"]) == (len(sizes), len(sizes), sum(sizes)), site.name
        eventually(lambda: site.real.problems() == ({"stranded"} if expected.stranded else set()))

    def _compare_exclusions(self, excluded):
        """What the secondary knows of, but does not count as its own."""
        site, stranded = self.secondary, self.secondary.expected.stranded
        status = site.client.status()
        assert {blob.id for blob in site.client.stranded()} == self._ids_of(stranded)
        assert status.stranded_count == len(stranded)
        for type in TYPES:
            assert status.types[type].excluded_count == sum(blob.type == type for blob in excluded)

    def _readable(self, site, live):
        """The contents of the live blobs that the site serves from its own store, by id."""
        responses = {self.ids[blob]: site.http.get(f"blobs/{name}?local=true") for name, blob in live.items()}
        return {id: response.content for id, response in responses.items() if response.status_code == 200}

    def _trash(self, site):
        return {blob.id for type in TYPES for blob in site.client.trash(type)}

    def _files(self, site, blob):
        return list(site.real.store.glob(f"*/*/{self.ids[blob]}*"))

    def _ids_of(self, blobs):
        return {self.ids[blob] for blob in blobs}

    def _compare_if(self, condition):
        if condition and self.secondary_follows:
            self.compare()

    def _reach(self, outcome, happened=True):
        if happened:
            self.reached.add(outcome)

    def _awaits_repair(self, name):
        """Such a key is left alone: its blob would go to the trash without its bytes."""
        return self.primary.expected.live.get(name) in self.primary.expected.missing

    def _stranded_under(self, name):
        """The stranded blobs of one key or of all, and the arguments that select them."""
        self.compare()
        blobs = {blob for blob in self.secondary.expected.stranded if name in (None, blob.name)}
        return blobs, dict(zip(("type", "key"), name.split("/", 1), strict=True)) if name else {}

    def _restore(self, site, age):
        file, expected = _nth(site.backups[::-1], age)
        site.real.kill()
        _succeed(site.real.run_here("backup", "restore", file, "--force"))
        site.real.start()
        site.expected, self.maybe_copied = deepcopy(expected), set()

    def _swap_roles(self):
        self.secondary.expected.promote()
        self.primary, self.secondary = self.secondary, self.primary
        self.primary.backups, self.secondary.backups = [], []

    @contextmanager
    def _secondary_down(self):
        self.secondary.real.kill()
        self.secondary_follows = False
        yield
        self.secondary.real.start()
        self.secondary_follows = True


def _nth(items, n):
    """Wraps around, so that a step fits any state. None if there are no items."""
    return items[n % len(items)] if items else None


def _succeed(command):
    assert command.returncode == 0, command.stderr
