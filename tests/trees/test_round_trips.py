"""What goes in with -a comes out so that rsync finds no difference."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoblob import Client
from shared.wire.replication import SMALL_BLOB
from tests.support.machine import GEOBLOB, ROOT, assert_one_line_error, program, tree, write_tree
from tests.support.trees import IS_ROOT, NOBODY, differences, mode_of, varied_tree


def virtual_environment(top):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", top], check=True)
    shutil.copytree(Path(pytest.__file__).parent, top / "lib/pytest")
    return top


def git_checkout(top):
    git = partial(subprocess.run, check=True, capture_output=True)
    origin = varied_tree(top.with_name("origin"))
    for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m."]):
        git([program("git"), "-C", origin, *words])
    git(["git", "clone", origin, top])  # its objects are hard links, and read-only
    return top


@pytest.mark.parametrize("make", [varied_tree, virtual_environment, git_checkout])
@pytest.mark.parametrize("prefix", ["", "/in/here"])
def test_push_and_pull_from_a_secondary(primary, secondary, type, tmp_path, make, prefix):
    source, copy, place = make(tmp_path / "source"), tmp_path / "copy", type + prefix
    pushed = primary.run("push", "-a", source, place, "--delete", "--wait", "1")
    assert (pushed.returncode, pushed.stderr) == (0, "")
    pulled = secondary.run("pull", "-a", place, copy, "--local")
    assert (pulled.returncode, pulled.stderr, differences(source, copy)) == (0, "", [])
    for again in (
        primary.run("push", "-a", source, place, "--json"),
        secondary.run("pull", "-a", place, copy, "--json"),
    ):
        assert [json.loads(again.stdout)[count] for count in ("copied", "retimed")] == [0, 0]
    assert differences(source, copy) == []


@pytest.mark.parametrize(("make", "way"), [(varied_tree, []), (varied_tree, ["--move"]), (git_checkout, ["--link"])])
def test_adopt_and_export(pair, primary, secondary, type, tmp_path, make, way):
    source = make(tmp_path / "source")
    subprocess.run(["cp", "-a", source, original := tmp_path / "original"], check=True)
    for _ in range(2):
        assert primary.run_here("adopt", "-a", source, f"{type}/in", *way).returncode == 0
    pair.settle()
    exported = secondary.run_here("export", "-a", tmp_path / "out", type)
    assert (exported.returncode, exported.stderr, differences(original, tmp_path / "out" / type / "in")) == (0, "", [])
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=tmp_path / "out", check=True)
    if way == ["--move"]:
        assert all(path.is_dir() and not path.is_symlink() for path in source.rglob("*"))
    else:
        assert primary.run_here("adopt", "-a", source, f"{type}/in", *way).stdout.startswith("Adopted 0 files")


names = st.sampled_from(["a", "b", "a-b", "a.b", "#", "é ü", ".x"])
nodes = st.recursive(
    st.tuples(st.just("file"), st.sampled_from([b"", b"1", b"2", b"longer"]))
    | st.tuples(st.just("symlink"), st.sampled_from(["a", "b", "..", "../a", "/", "a/b"]))
    | st.tuples(st.just("hard link"), st.integers(0, 9))
    | st.tuples(st.just("fifo"), st.none()),
    lambda inner: st.tuples(st.just("folder"), st.dictionaries(names, inner, max_size=4)),
    max_leaves=8,
)
trees = st.tuples(st.dictionaries(names, nodes, max_size=5), st.randoms())


def build(top, entries, random, made):
    top.mkdir()
    for name, (kind, value) in entries.items():
        path = top / name
        if kind == "folder":
            build(path, value, random, made)
            continue
        if kind == "hard link" and made:
            os.link(made[value % len(made)], path, follow_symlinks=False)
            continue
        {"symlink": partial(os.symlink, value), "file": partial(Path.write_bytes, data=value)}.get(kind, os.mkfifo)(
            path
        )
        made.append(decorated(path, random, [0o644, 0o600, 0o755, 0o444, 0o6755]))
    return decorated(top, random, [0o755, 0o700, 0o1777, *[0o555] * IS_ROOT])


def decorated(path, random, modes):
    if IS_ROOT:
        os.lchown(path, *random.choice([(0, 0), (NOBODY, 0), (4242, 4243)]))
    if not path.is_symlink():
        path.chmod(random.choice(modes))
    os.utime(path, ns=(0, random.choice([-(10**17), 0, 10**18 + 999_999_999])), follow_symlinks=False)
    return path


@pytest.mark.parametrize("examples", [6, pytest.param(40, marks=[pytest.mark.long, pytest.mark.timeout(400)])])
def test_a_mirror_follows_any_tree_through_any_change(primary, secondary, type, examples):
    @settings(max_examples=examples)
    @given(st.lists(trees, min_size=1, max_size=3))
    def follows(generations):
        assert_mirror_follows(primary, secondary, type, generations)

    follows()


def assert_mirror_follows(primary, secondary, type, generations):
    prefix = secrets.token_hex(4)
    with tempfile.TemporaryDirectory() as folder:
        for number, (entries, random) in enumerate(generations):
            source = build(Path(folder, str(number)), entries | {"always": ("file", b"")}, random, [])
            # The trees share their few times, so only --checksum tells b"1" from b"2".
            pushed = primary.client.push(source, type, prefix, archive=True, delete=True, checksum=True)
            primary.client.wait_until_verified(30)
            pulled = secondary.client.pull(type, prefix, Path(folder, "copy"), archive=True, delete=True, local=True)
            assert (pushed.failures, pulled.failures, pushed.delete_refused, pulled.delete_refused) == (
                [],
                [],
                None,
                None,
            )
            assert differences(source, Path(folder, "copy")) == differences(Path(folder, "copy"), source) == []


def test_a_change_of_mode_or_time_moves_no_bytes(pair, primary, secondary, type, tmp_path, proxy):
    source, copy = varied_tree(tmp_path / "source"), tmp_path / "copy"
    os.link(write_tree(source, {"large": os.urandom(SMALL_BLOB + 1)}) / "large", source / "large too")
    primary.client.push(source, type, archive=True)
    primary.client.pull(type, "", copy, archive=True)
    pair.settle()
    downloaded, paths = secondary.status()["downloaded_bytes"], []
    for name in ("large", "secret", "empty"):
        (source / name).chmod(0o750)
    for name in ("bin/run", "lib64", "lib"):
        os.utime(source / name, (0, 5), follow_symlinks=False)

    proxy.before = paths.append
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        pushed, pulled = client.push(source, type, archive=True), client.pull(type, "", copy, archive=True)
    pair.settle()
    assert (pushed.copied, pushed.retimed, pulled.copied, differences(source, copy)) == (0, 7, 0, [])
    assert [path.partition("?")[0] for path in paths] == [
        f"/api/v1/{route}" for route in (f"files/{type}", "touch", f"blobs/{type}")
    ]
    assert secondary.status()["downloaded_bytes"] == downloaded


def test_without_the_flag_modes_are_kept_and_the_message_names_it(primary, type, tmp_path):
    source, copy = varied_tree(tmp_path / "source"), tmp_path / "copy"
    pushed = primary.run("push", source, type)
    assert (pushed.returncode, pushed.stderr.count("add -a"), len(pushed.stderr.splitlines())) == (1, 5, 5)
    assert primary.run("pull", type, copy).returncode == 0
    assert [mode_of(copy / name) for name in ("bin/run", "bin/setuid", "secret")] == [0o755, 0o755, 0o600]
    assert ((copy / "z").stat().st_nlink, (copy / "empty").exists(), (copy / "secret").stat().st_uid) == (
        1,
        False,
        os.geteuid(),
    )
    assert primary.run("pull", "-a", type, copy).returncode == 0
    assert mode_of(copy / "bin/setuid") == 0o4755

    primary.run("push", "-a", source, type)
    for result in (primary.run("pull", type, copy), primary.run_here("export", tmp_path / "out", type)):
        assert (result.returncode, result.stderr.count("add -a")) == (1, 5)
    assert not [path for path in tmp_path.glob("[co]*/**/*") if path.is_symlink() and "source" not in path.parts]


def test_a_push_without_the_flag_keeps_the_folders_and_owners_of_one_with_it(primary, type, tmp_path):
    (write_tree(tmp_path, {"kept/file": b"1"}) / "gone").mkdir()
    primary.client.push(tmp_path, type, archive=True)
    (tmp_path / "gone").rmdir()
    report = primary.client.push(tmp_path, type, delete=True)
    assert (report.retimed, primary.live_keys(type)) == (0, [".geoblob-top/", "kept/", "kept/file"])


def as_nobody(*words, env):
    """It may still read everything, as Python may be in root's home."""
    flags = (
        f"--reuid={NOBODY} --regid={NOBODY} --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    )
    command = [program("setpriv"), *flags.split(), GEOBLOB, *words]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.skipif(not IS_ROOT, reason="it changes the user")
def test_an_ordinary_user_updates_read_only_folders_and_gets_no_set_id_bit_of_anothers(primary, type, tmp_path):
    source = write_tree(varied_tree(tmp_path / "source"), {"fixed/old": b"1", "gone/old": b"2"})
    environment = {"GEOBLOB_URL": primary.url, "GEOBLOB_TOKEN": primary.token}
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        for change in (lambda: (source / "gone").chmod(0o555), lambda: (source / "gone").rename(source / "fixed/new")):
            change()
            write_tree(source, {"#sorts first": os.urandom(SMALL_BLOB + 1)}).chmod(0o555)
            (source / "fixed").chmod(0o555)
            primary.client.push(source, type, archive=True, delete=True)
            pulled = as_nobody("pull", "-a", "--delete", type, f"{home}/copy", env=environment)
            assert (pulled.returncode, pulled.stderr) == (0, "")
            assert differences(source, f"{home}/copy", "--no-owner", "--no-group") == [".f...p..... bin/setuid"]


def test_pull_leaves_out_what_is_excluded_and_does_not_delete_it(primary, type, tmp_path):
    primary.client.push(
        write_tree(tmp_path / "source", {"a": b"", "a.tmp": b"", "logs/x": b""}), type, "in", archive=True
    )
    copy = write_tree(tmp_path / "copy", {"mine.tmp": b"", "logs/mine": b"", "other/surplus": b""})
    result = primary.run("pull", "-a", f"{type}/in", copy, "--delete", "--exclude", "*.tmp", "--exclude", "/logs/")
    assert (result.returncode, sorted(tree(copy)), (copy / "other").exists()) == (
        0,
        ["a", "logs/mine", "mine.tmp"],
        False,
    )


def test_a_file_that_is_seen_through_an_old_link_is_still_surplus(primary, type, tmp_path):
    source = write_tree(tmp_path / "source", {"lib/a": b""})
    for name, target in {"lib64": "lib", "lib/link": "a"}.items():
        (source / name).symlink_to(target)
    for _ in range(2):
        primary.client.push(source, type, archive=True, delete=True)
        primary.client.pull(type, "", tmp_path / "copy", archive=True, delete=True)
        assert differences(source, tmp_path / "copy") == []
        if (source / "lib64").is_symlink():
            (source / "lib64").unlink()
            (source / "lib64").mkdir()
            (source / "lib/link").rename(source / "lib64/link")


def test_a_dry_run_changes_nothing_and_names_what_would_come(primary, type, tmp_path):
    primary.client.push(varied_tree(tmp_path / "source"), type, archive=True)
    copy = write_tree(tmp_path / "copy", {"lib64/in the way": b""})
    report = primary.client.pull(type, "", copy, archive=True, delete=True, dry_run=True)
    assert ({"lib64", "z", "pipe", "secret"} < set(report.would_download), report.failures) == (True, [])
    assert [path.name for path in copy.rglob("*")] == ["lib64", "in the way"]


def test_an_address_is_never_taken_for_a_folder(primary, type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_one_line_error(primary.run_here("export", "s3://bucket/x"), "`push` and `pull`", status=2)
    assert_one_line_error(primary.run("pull", type, "gs://bucket"), "not an address", status=2)
    assert not [*tmp_path.iterdir(), *ROOT.glob("*:")]
