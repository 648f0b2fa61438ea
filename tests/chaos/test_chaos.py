"""A short chaos run, and proof that its audit notices what it should."""

import hashlib
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from tests.chaos import disasters
from tests.chaos.audit import Selection, Subject, audit
from tests.chaos.damage import flip_file
from tests.chaos.deployments import with_all_features, with_small_disks
from tests.chaos.disks import fill_disk
from tests.chaos.expiry import EXPIRING, expires
from tests.chaos.faults import FAILOVER, Fault
from tests.chaos.history import History
from tests.chaos.ledger import Entry
from tests.chaos.processes import freeze_service, kill_service
from tests.chaos.run import run
from tests.chaos.slow_clients import stall_clients
from tests.chaos.versions import is_versioned
from tests.support.machine import ROOT
from tests.support.sites import Sites
from tests.support.waiting import eventually

KEPT, DELETED = "upload/kept", "upload/deleted"


@pytest.mark.long
def test_no_write_is_lost_in_a_short_chaos_run(tmp_path):
    faults = [Fault(kill_service, "primary"), Fault(flip_file, "secondary"), FAILOVER, Fault(stall_clients, "primary")]
    result = run(tmp_path, seed=1, wanted=faults)
    assert result.violations == []
    assert {"put", "member", "delete", "restore", "read", "s3_write", "s3_delete", "add", "spoilt", "take_lock"} <= {
        entry.action for entry in result.entries if not is_versioned(entry.name)
    }
    assert {"put", "delete", "delete_version", "lock", "hold", "release", "rewind"} == {
        entry.action for entry in result.entries if is_versioned(entry.name)
    }
    assert {"delete_version", "lock"} == {entry.action for entry in result.entries if entry.code == "locked"}
    assert any((entry.action, entry.status) == ("s3_write", 200) for entry in result.entries)
    assert {"rest", "batch", "link", "s3"} == {
        entry.door for entry in result.entries if entry.action == "add" and entry.copies
    }


@pytest.mark.long
@pytest.mark.parametrize("disaster", disasters.FAULTS)
def test_no_write_is_lost_in_a_disaster(tmp_path, disaster):
    result = run(tmp_path, seed=1, wanted=[Fault(disaster, "cluster"), Fault(freeze_service, "secondary")])
    assert result.violations == []


@pytest.mark.long
def test_no_write_is_lost_when_the_disks_are_full(tmp_path):
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("mounting a disk needs root")
    faults = [Fault(fill_disk, role) for role in ("primary", "secondary", "primary")]
    result = run(tmp_path, seed=1, wanted=faults, deployment=with_small_disks)
    assert result.violations == []
    assert any(entry.status == 507 for entry in result.entries)


@pytest.mark.long
def test_no_write_is_lost_in_a_short_chaos_run_with_all_features(tmp_path, s3):
    faults = [Fault(freeze_service, "follower"), FAILOVER]
    result = run(tmp_path, seed=31, wanted=faults, s3=s3, deployment=with_all_features)
    assert result.violations == []
    assert {
        expires(entry.name) for entry in result.entries if entry.status == 201 and not is_versioned(entry.name)
    } == {True, False}


def test_the_audit_imports_only_the_standard_library():
    script = "import sys, tests.chaos.audit; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=ROOT, text=True).split()
    assert set(imported) - sys.stdlib_module_names == {"__main__", "tests"}


def history_of(*steps):
    return History([Entry(action, "key", *rest) for action, *rest in steps])


@pytest.mark.parametrize(
    ("steps", "allowed"),
    [
        ([("put", 201, "a"), ("put", 200, "b")], {"b"}),
        ([("put", 201, "a"), ("put", None, "b"), ("delete", 503)], {"a", "b", None}),
        ([("put", None, "a"), ("member", 200, "b")], {"b"}),
        ([("put", 201, "a"), ("put", None, "b"), ("delete", 204), ("restore", 200)], {"a", "b"}),
        ([("put", 201, "a"), ("delete", None), ("restore", 409)], {"a"}),
        ([("put", 201, "a"), ("delete", 204), ("restore", 404)], {None}),
    ],
)
def test_only_a_write_in_doubt_leaves_a_choice(steps, allowed):
    history = history_of(*steps)
    assert (history.allowed("key"), history.violations) == (allowed, [])


@pytest.mark.parametrize(
    "step",
    [("put", 201, "b"), ("put", 500, "b"), ("delete", 404), ("restore", 200), ("read", 200, "b", None, "a")],
    ids=str,
)
def test_an_answer_that_contradicts_an_acknowledged_write_is_a_violation(step):
    assert history_of(("put", 201, "a"), step).violations


@pytest.mark.parametrize(("status", "code"), [(409, "not_primary"), (503, "failover_in_progress")])
@pytest.mark.parametrize(("stored", "allowed"), [(0, {"a"}), (1, {"a", "b"})])
def test_a_refused_write_must_leave_no_trace(status, code, stored, allowed):
    history = History([Entry("put", "key", 201, "a"), Entry("member", "key", status, "b", code=code, stored=stored)])
    assert (history.allowed("key"), history.violations) == (allowed, [])


@pytest.mark.parametrize(
    ("name", "place", "allowed"),
    [("upload/k", 0, {"a"}), ("upload/k", 1, {"a", None}), ("upload/k", 2, {"a"}), ("vault/k", 1, {"a"})],
)
def test_a_restore_may_lose_only_a_write_since_its_backup_that_waited_for_no_copy(name, place, allowed):
    entries = [Entry("back_up", "", None, at="1"), Entry("roll_back", "", None, at="3")]
    entries.insert(place, Entry("add", name, 201, "a", at=str(2 * place)))
    assert History(entries).allowed(name) == allowed


@pytest.mark.parametrize(("site", "second", "early"), [("a", 2, True), ("a", 4, False), ("b", 2, False)])
def test_a_blob_must_expire_but_not_before_its_time(site, second, early):
    put = Entry("put", f"{EXPIRING}/0", 201, "a", site="a", at="2026-01-01T00:00:00")
    history = History([put, Entry("read", put.name, 404, site=site, at=f"2026-01-01T00:00:0{second}")])
    assert (history.allowed(put.name), bool(history.violations)) == ({None}, early)


@pytest.fixture(scope="module")
def settled(tmp_path_factory, postgres):
    """A pair that passes the audit, and that looks at its files again only when they are downloaded."""
    with closing(Sites(tmp_path_factory.mktemp("audited"), postgres)) as sites:
        pair = sites.pair(trash_retention=0.1)
        entries = []
        for name in (KEPT, DELETED):
            id = pair.primary.http.put(f"blobs/{name}", content=name).json()["id"]
            entries.append(Entry("put", name, 201, hashlib.sha256(name.encode()).hexdigest(), id))
        entries.append(Entry("delete", DELETED, pair.primary.http.delete(f"blobs/{DELETED}").status_code))

        def violations(entries=entries, **of_secondary):
            ours, theirs = (Subject(site.role, site.role, site.port, site.token, site.store, site.log) for site in pair)
            return "\n".join(audit(entries, ours, theirs._replace(**of_secondary)))

        eventually(lambda: not violations())
        yield SimpleNamespace(pair=pair, entries=entries, violations=violations)


@contextmanager
def replaced(path, content):
    """None stands for no file."""

    def put(content):
        path.unlink() if content is None else path.write_bytes(content)

    original = path.read_bytes() if path.exists() else None
    put(content)
    try:
        yield
    finally:
        put(original)


@pytest.mark.parametrize("role", ["primary", "secondary"])
@pytest.mark.parametrize(("content", "what"), [(b"upload/kepT", "damaged"), (b"", "damaged"), (None, "missing")])
def test_the_audit_finds_a_bad_copy_and_does_not_heal_it(settled, role, content, what):
    with replaced(getattr(settled.pair, role).file_of(settled.entries[0]), content):
        assert f"{role}: {what} file" in settled.violations()
        assert f"{role}: wrong counts" in settled.violations()
    assert not settled.violations()


def test_the_audit_finds_a_file_that_was_not_purged(settled):
    kept, deleted, _ = settled.entries
    with replaced(settled.pair.primary.file_of(kept).with_name(deleted.id), b""):
        assert "file not purged" in settled.violations()


def test_the_audit_finds_a_copy_that_should_be_excluded(settled):
    assert "secondary: excluded file" in settled.violations(selection=Selection(exclude=(KEPT,)))


def test_the_audit_finds_a_site_in_the_wrong_role(settled):
    assert "secondary: wrong role" in settled.violations(role="primary")


def test_the_audit_finds_a_temporary_file(settled):
    [folder] = (settled.pair.primary.store / "tmp").iterdir()  # the site's own, which it does not sweep
    with replaced(folder / "draft", b""):
        assert "primary: temporary file" in settled.violations()


def test_the_audit_finds_a_traceback(settled):
    with replaced(settled.pair.secondary.log, b"Traceback (most recent call last):"):
        assert "secondary: traceback" in settled.violations()


@pytest.mark.parametrize(
    ("entry", "what"),
    [
        (Entry("put", "upload/other", 201, "a"), "lost write"),
        (Entry("put", KEPT, 200, "a"), "wrong version"),
        (Entry("delete", KEPT, 204), "should be absent"),
        (Entry("restore", DELETED, 200), "lost write"),
    ],
)
def test_the_audit_finds_an_acknowledged_write_that_did_not_happen(settled, entry, what):
    violations = settled.violations([*settled.entries, entry])
    assert f"primary: {what}" in violations
    assert f"secondary: {what}" in violations
