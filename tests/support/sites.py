"""Sites as real `geoblob serve` processes."""

import io
import os
import signal
import subprocess
import tarfile

import httpx

from geoblob import Client
from geoblob.host.children import stop
from shared.tokens import new_token
from tests.support.buckets import ObjectPath
from tests.support.forking import Forked
from tests.support.machine import free_port, geoblob
from tests.support.postgres import sql
from tests.support.waiting import eventually


class Site:
    def __init__(self, role, folder, database_url, s3=None, **settings):
        self.role, self.dir, self.port = role, folder, free_port()
        self.variables = s3.variables if s3 else {}
        if s3:
            self.store = ObjectPath.of(s3, settings.setdefault("storage", s3.new_url()))
        else:
            self.store = settings.setdefault("storage", folder / "blobs")
        self.url = f"http://127.0.0.1:{self.port}"
        self.token = settings.get("admin_token") or new_token()
        self.settings = {"database_url": database_url, "admin_token": self.token, "poll_interval": 1, **settings}
        self.client = Client(self.url, self.token)
        self.http = self.http_with(self.token)
        self.process = None
        self.sabotage = None  # a picklable function, which runs in the site's process before it starts
        self.program = None  # another release's `geoblob`, to serve with in place of this one
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder / "serve.log"

    def http_with(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=30, trust_env=False, verify=False)

    @property
    def environment(self):
        given = {"role": self.role, "dir": self.dir, "port": self.port, **self.settings}
        return {f"GEOBLOB_{name.upper()}": str(value) for name, value in given.items() if value} | self.variables

    def launch(self, *flags, **settings):
        self.settings |= settings
        arguments, env = ["serve", *flags], os.environ | self.environment
        if self.program:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen([self.program, *arguments], env=env, stdout=log, stderr=log)
        else:
            self.process = Forked(arguments, env, self.log, self.sabotage)
        return self

    def start(self, *flags, **settings):
        return self.launch(*flags, **settings).await_serving()

    def await_serving(self):
        def serving():
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            try:
                return self.http.get(f"{self.url}/healthz").is_success
            except httpx.TransportError:
                return False

        eventually(serving, 60)
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            stop(self.process, signal.SIGTERM)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.stop()
        self.client.close()
        self.http.close()

    def run(self, *arguments, **options):
        """A command, aimed at this site."""
        return geoblob(*arguments, env={"GEOBLOB_URL": self.url, "GEOBLOB_TOKEN": self.token}, **options)

    def run_here(self, *arguments, **options):
        """A command that works on this site's database and store."""
        return geoblob(*arguments, env=self.environment, **options)

    def sql(self, statement, *arguments):
        return sql(self.settings["database_url"], statement, *arguments)

    def status(self):
        return self.http.get("status").raise_for_status().json()

    def counts(self, type="upload"):
        return self.status()["types"][type]

    def problems(self):
        return {problem["code"] for problem in self.status()["problems"]}

    def files_of(self, blob):
        return list(self.store.glob(f"*/*/{blob.id}*"))

    def file_of(self, blob):
        [path] = self.files_of(blob)
        return path

    def blob_files(self):
        return [path for path in self.store.glob("????/???/*") if path.is_file()]

    def role_now(self):
        response = self.http.get("status")
        return response.is_success and response.json()["role"]

    def live_keys(self, type="upload"):
        return [blob.key for blob in self.client.blobs(type)]

    def contents(self, type="upload"):
        """Of this site's own copies, by key."""
        return {blob.key: self.client.get(type, blob.key, local=True) for blob in self.client.blobs(type)}

    def temporary_files(self):
        return [path for path in (self.store / "tmp").rglob("*") if path.is_file()]


class Pair:
    def __init__(self, primary, secondary, site_token):
        self.primary, self.secondary, self.site_token = primary, secondary, site_token

    def __iter__(self):
        return iter((self.primary, self.secondary))

    def settle(self, timeout=60):
        """Wait until all that has been written is verified at both sites."""
        self.primary.client.wait_until_verified(timeout)
        self.secondary.client.wait_until_verified(timeout)

    def assert_same_blobs(self, type="upload"):
        ours, theirs = (list(site.client.blobs(type)) for site in self)
        assert ours == theirs
        return ours


class Sites:
    """Makes sites, and at the end stops them and checks that none logged a traceback or a secret."""

    def __init__(self, folder, postgres, s3=None):
        self._folder, self._postgres, self._s3 = folder, postgres, s3
        self._made, self._databases = [], []

    def new(self, role, migrated=True, **settings):
        if "database_url" not in settings:
            self._databases.append(
                self._postgres.new_migrated_database() if migrated else self._postgres.new_database()
            )
            settings["database_url"] = self._databases[-1]
        self._made.append(Site(role, self._folder / f"{role}{len(self._made)}", **{"s3": self._s3, **settings}))
        return self._made[-1]

    def another_process_of(self, site):
        return self.new(site.role, **site.settings)

    def unstarted_pair(self, through=None, site_token=None, **settings):
        """`through` is a proxy for the secondary to use."""
        token = site_token or new_token()
        primary = self.new("primary", pair="secondary", site_token=token, **settings)
        primary_url = through.aim_at(primary.url) if through else primary.url
        return Pair(primary, self.new("secondary", primary_url=primary_url, site_token=token, **settings), token)

    def pair(self, through=None, **settings):
        pair = self.unstarted_pair(through, **settings)
        start_all(*pair)
        eventually(lambda: (status := pair.secondary.status())["in_sync"] and status["healthy"] and status["types"])
        pair.secondary.client.status(refresh=True)  # a heartbeat, which brings it the primary's tokens
        return pair

    def trio(self):
        """A primary and the secondaries `b` and `c`, once each knows where the others are."""
        pair = self.unstarted_pair()
        a, b = pair.primary.launch(pair="b"), pair.secondary.launch()
        token = a.await_serving().client.add_site("c").token
        c = self.new("secondary", primary_url=a.url, site_token=token).start()
        for site in (b.await_serving(), c):
            eventually(lambda site=site: site.sql("SELECT count(url) FROM sites") == [(3,)])
        return a, b, c

    def close(self):
        for site in reversed(self._made):
            site.close()
        while self._databases:
            self._postgres.drop(self._databases.pop())
        for site in self._made:
            log = site.log.read_text() if site.log.exists() else ""
            assert "Traceback" not in log, log
            assert not self._s3 or self._s3.secret not in log
            assert "geoblob_" not in log.replace(str(self._folder), ""), log


def start_all(*sites):
    for site in [site.launch() for site in sites]:
        site.await_serving()


def archive_of(files, mode="w", **options):
    """`files` maps names to contents, or to the fields of a TarInfo."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for field, value in content.items():
                    setattr(info, field, value)
                content = b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def problem_of(response):
    """The status and code of an error response, once its form is checked."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["title"]
    assert problem["detail"]
    return response.status_code, problem["code"]


def assert_settled(primary, *secondaries):
    status = primary.client.wait_until_verified(60)
    assert (status.role, status.problems, len(status.secondaries)) == ("primary", [], len(secondaries))
    contents = primary.contents()
    for site in secondaries:
        assert site.contents() == contents
        eventually(lambda site=site: not site.problems())
