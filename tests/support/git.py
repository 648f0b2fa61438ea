"""git with git-lfs, in a home of its own."""

import os
import subprocess

from tests.support.machine import program, tree, write_tree


class Git:
    """One person's working copy. The history goes to a bare repository in the same folder."""

    def __init__(self, folder, name, site, repo, token):
        program("git-lfs")
        self.folder, self._origin, home = folder / name, folder / "origin.git", folder / f"home-{name}"
        home.mkdir(parents=True)
        self._environment = {"PATH": os.environ["PATH"], "HOME": home, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C.UTF-8"}
        self._environment["GIT_CONFIG_NOSYSTEM"] = "1"
        settings = {"user.name": name, "user.email": f"{name}@example.com", "init.defaultBranch": "main"}
        settings["credential.helper"] = f"!echo username={name}; echo password={token}; :"
        for setting, value in settings.items():
            self("config", "--global", setting, value, cwd=home)
        self("lfs", "install", "--skip-repo", cwd=home)
        self._home, self._repo = home, repo
        self.use(site)

    def __call__(self, *arguments, cwd=None, succeeds=True):
        options = {"cwd": cwd or self.folder, "env": self._environment, "capture_output": True, "text": True}
        done = subprocess.run([program("git"), *arguments], **options, timeout=120)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    def use(self, site):
        self("config", "--global", "lfs.url", f"{getattr(site, 'url', site)}/lfs/{self._repo}", cwd=self._home)

    def start(self, files):
        self("init", "--bare", self._origin, cwd=self._home)
        self.clone()
        self("lfs", "track", "*.bin")
        self("config", "lfs.locksverify", "true")
        return self.commit(files)

    def commit(self, files):
        write_tree(self.folder, files)
        self("add", "--all")
        self("commit", "--message", "Change")
        return self

    def clone(self, **options):
        return self("clone", self._origin, self.folder, cwd=self._home, **options)

    def files(self):
        return {name: content for name, content in tree(self.folder).items() if name.endswith(".bin")}
