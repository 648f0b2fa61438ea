"""The two clusters that a run can start: a plain pair, and one that uses the features together."""

import subprocess
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

from geoblob.host.postgres import embedded_postgres
from shared.tokens import new_token
from tests.chaos.additions import SEALED, VAULT
from tests.chaos.audit import Selection
from tests.chaos.cluster import Cluster, PairedSite
from tests.chaos.disks import small_disk
from tests.chaos.doors import PUBLIC
from tests.chaos.expiry import EXPIRING, LIFETIME
from tests.chaos.load import READERS, WRITERS
from tests.chaos.network import SILENCE_TIMEOUT
from tests.chaos.version_load import VERSION_WRITER
from tests.chaos.versions import VERSIONED
from tests.support.machine import program
from tests.support.proxy import Proxy
from tests.support.sites import Sites
from tests.support.waiting import eventually

_SETTINGS = {"lease": 2, "silence_timeout": SILENCE_TIMEOUT, "reverify_every": 4}
# Six processes and S3 on a small machine would otherwise do little but verify and time out.
_FOR_A_CROWD = {"lease": 4, "silence_timeout": 5, "reverify_every": 15}
# While `a` is the primary the others purge first, so some restores make them download a blob again.
_TRASH_RETENTION = {"a": 3, "b": 1, "c": 1}
_SELECTION = Selection(include=("upload", EXPIRING, VERSIONED, VAULT), exclude=("upload/b/hot", f"{VERSION_WRITER}/0"))


@contextmanager
def plain(folder, s3, sabotage, small_disks=False):
    """Each site is one process with its own database, and the other reaches it through a proxy."""
    with ExitStack() as stack:
        proxies = [stack.enter_context(closing(Proxy())) for _ in range(2)]
        disks = stack.enter_context(ExitStack())
        sites = stack.enter_context(closing(Sites(folder, postgres=None, s3=s3)))
        pair = sites.unstarted_pair(proxies[0], database_url=None, **_SETTINGS)
        members = tuple(PairedSite(name, [site], site.dir) for name, site in zip("ab", pair, strict=True))
        for member, site, proxy in zip(members, pair, proxies, strict=True):
            site.settings["public_url"] = proxy.aim_at(site.url)
            site.log = site.dir.with_suffix(".log")
            if small_disks:
                disks.enter_context(small_disk(site.dir))
            _launch(member, sabotage)
        pair.primary.await_serving()
        keys = _furnish(members[0])
        yield _in_sync(Cluster(members, proxies=proxies, keys=keys, has_small_disks=small_disks))


def with_small_disks(folder, s3, sabotage):
    return plain(folder, s3, sabotage, small_disks=True)


@contextmanager
def with_all_features(folder, s3, sabotage):
    """Three sites of two processes each. They speak TLS, so there is no proxy."""
    with ExitStack() as stack:
        databases = {name: stack.enter_context(_database(folder / name)) for name in "abc"}
        sites = stack.enter_context(closing(Sites(folder, postgres=None, s3=s3)))
        common = _SETTINGS | _FOR_A_CROWD | _certificate(folder)

        def launch(name, role, **settings):
            first = _over_tls(sites.new(role, database_url=databases[name], **common, **settings))
            first.settings["public_url"] = first.url
            return _launch(
                PairedSite(name, [first, _over_tls(sites.another_process_of(first))], folder / name), sabotage
            )

        a = launch("a", "primary", pair="b", site_token=(token := new_token()))
        b = launch("b", "secondary", primary_url=a.public_url, site_token=token)
        a.processes[0].await_serving()
        _ask(a, "PUT", f"types/{EXPIRING}", expire_after=LIFETIME)
        keys = _furnish(a)
        tokens = _scoped_tokens(a)
        token = _ask(a, "POST", "sites", name="c")["token"]
        _ask(a, "PATCH", "sites/c", **_SELECTION._asdict())
        c = launch("c", "secondary", primary_url=a.public_url, site_token=token)
        c.selection = _SELECTION
        yield _in_sync(Cluster((a, b), followers=[c], tokens=tokens, keys=keys, has_expiry=True))


def _furnish(primary):
    """Add the types of every run. Returns a token with S3 keys."""
    for type in (VERSIONED, SEALED):
        _ask(primary, "PUT", f"types/{type}", versioning=True)
    retention = {"mode": "compliance", "seconds": 2 * 86_400}
    _ask(primary, "PUT", f"types/{VAULT}", versioning=True, retention=retention, wait_for_copies=1)
    _ask(primary, "PATCH", f"types/{PUBLIC}", public=True)
    return SimpleNamespace(**_ask(primary, "POST", "tokens", name="doors", scope="write", s3=True))


def _database(folder):
    folder.mkdir()
    return embedded_postgres(folder)


def _certificate(folder):
    """It is its own authority."""
    cert, key = folder / "site.pem", folder / "site.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=geoblob"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([program("openssl"), *request.split(), *options], check=True, capture_output=True)
    return {"tls_cert": cert, "tls_key": key, "ca_file": cert}


def _over_tls(site):
    site.url = site.url.replace("http:", "https:")
    site.http.base_url = f"{site.url}/api/v1"
    return site


def _scoped_tokens(primary):
    grants = {}
    for home in (*WRITERS, VERSION_WRITER):
        type, _, prefix = home.partition("/")
        grants[home] = {"scope": "write", "types": [type], "prefix": prefix}
    grants[EXPIRING] = {"scope": "create", "types": [EXPIRING]}
    grants[READERS] = {"scope": "read", "types": sorted({grant["types"][0] for grant in grants.values()})}
    return {
        client: _ask(primary, "POST", "tokens", name=client.replace("/", "-").replace("_", "-"), **grant)["token"]
        for client, grant in grants.items()
    }


def _knows(process, token):
    return process.http.get("blobs/upload", headers={"Authorization": f"Bearer {token}"}).is_success


def _ask(member, method, path, **body):
    return member.http.request(method, path, json=body).raise_for_status().json()


def _launch(member, sabotage):
    for process in member.processes:
        process.sabotage = sabotage
        process.launch(trash_retention=_TRASH_RETENTION[member.name])
    return member


def _in_sync(cluster):
    for member in cluster.members:
        for process in member.processes:
            process.await_serving()
    eventually(lambda: all(member.processes[0].status()["in_sync"] for member in cluster.members[1:]))
    processes = [process for member in cluster.members for process in member.processes]
    for token in (cluster.keys.token, cluster.tokens.get(READERS, cluster.keys.token)):  # the readers' is the last
        eventually(lambda token=token: all(_knows(process, token) for process in processes))
    return cluster
