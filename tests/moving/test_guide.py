"""The commands of docs/from-rsync.md, with each machine's site on loopback."""

import shutil

from tests.support.machine import geoblob, tree, write_tree
from tests.support.manual import commands_in, filled_in
from tests.support.trees import differences

FILES = {"app/1.0.tgz": b"one", "app/2.0.tgz": b"two", "notes.tmp": b"scratch"}


def test_the_guide_from_rsync_to_geoblob(sites, tmp_path):
    data = write_tree(tmp_path / "data", FILES)
    (data / "current").symlink_to("app")
    copy = shutil.copytree(data, tmp_path / "copy", symlinks=True)
    (copy / "app/2.0.tgz").write_bytes(b"rot")
    first, second = sites.new("primary", admin_token=None), sites.new("secondary", admin_token=None)
    machines = {"first$": first, "second$": second}
    places = {"/srv/data": data, "/srv/copy": copy, "/srv/restored": tmp_path / "restored"}
    places |= {"/srv/export": tmp_path / "export", "http://first.example:8470": first.url, "0.0.0.0": "127.0.0.1"}
    places["http://second.example:8471"] = second.url
    first.variables["XDG_CONFIG_HOME"] = str(tmp_path / "config")

    def follow(heading):
        for prompt, *words in commands_in("from-rsync.md", heading):
            site, words = machines[prompt], filled_in(words, places)
            variables = dict(word.split("=") for word in words[: words.index("geoblob")])
            command = words[len(variables) + 1 :]
            if command[0] == "serve":
                site.variables |= variables
                site.start(*command[1:])
                continue
            result = geoblob(*command, env=site.environment)
            assert result.returncode == 0, (command, result.stderr)
            if "GEOBLOB_SITE_TOKEN=" in result.stdout:
                places["TOKEN_FROM_ABOVE"] = result.stdout.partition("GEOBLOB_SITE_TOKEN=")[2].split()[0]
            if command[:2] == ["tokens", "add"]:
                places["CRON_TOKEN"] = result.stdout.strip()

    follow("1. Start the primary, and take the folder in")
    follow("2. Seed the secondary from your rsync copy")
    (data / "app/1.0.tgz").unlink()
    write_tree(data, {"app/3.0.tgz": b"three", "more.tmp": b""})
    follow("3. Replace the cron job")
    follow("Getting files back, or leaving")

    expected = {"app/2.0.tgz": b"two", "app/3.0.tgz": b"three"}
    assert tree(tmp_path / "restored") == tree(tmp_path / "export/upload/data") == expected
    assert differences(data, tmp_path / "restored", "--exclude=*.tmp") == []
    assert '"downloaded_bytes": 8,' in geoblob("status", "--json", env=second.environment).stdout

    assert geoblob("promote", env=second.environment).returncode == 0
    write_tree(data, {"after the promotion": b"4"})
    _, _, *cron_job = commands_in("from-rsync.md", "3. Replace the cron job")[-2]
    result = geoblob(*filled_in(cron_job, places), env=first.environment)
    assert (result.returncode, "1 file" in result.stdout) == (0, True), result.stderr
