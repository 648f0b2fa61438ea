"""A small pair with something of everything, saved as backups and stores with what its sites answered."""

import hashlib
import json
import shutil

from tests.support.sites import archive_of

SITE_TOKEN = "of-the-saved-secondary"
SETTINGS = {"admin_token": "of-the-saved-admin", "trash_retention": "36500d", "reverify_every": "36500d"}
_LISTINGS = ["types", *(f"{route}/{type}" for route in ("blobs", "trash") for type in ("upload", "wiki"))]


def pair_in(sites):
    return sites.unstarted_pair(site_token=SITE_TOKEN, **SETTINGS)


def answers_of(site):
    routes = _LISTINGS + (["tokens"] if site.role == "primary" else [])
    listed = {route: site.http.get(route).raise_for_status().json()["items"] for route in routes}
    paths = [f"blobs/upload/{blob['key']}?local=true" for blob in listed["blobs/upload"]]
    paths += [f"trash/upload/{blob['id']}" for blob in listed["trash/upload"]]
    return listed | {path: hashlib.sha256(site.http.get(path).raise_for_status().content).hexdigest() for path in paths}


def save(sites, folder):
    pair = pair_in(sites)
    client = pair.primary.start().client
    pair.secondary.start()
    client.put_type("wiki", replication_enabled=False, expire_after=50 * 365 * 86_400)
    client.put("wiki", "not replicated", b"only at the primary")
    client.put("upload", "described", b"text", content_type="text/plain", metadata={"commit": "9fceb02"})
    client.put_archive("upload", archive_of({"empty": b"", "é/ü": b"1", "replaced": b"old", "deleted": b"gone"}))
    client.add_token("ci", "create", types=["upload"], prefix="builds")
    client.control_site("secondary", exclude=["upload/tmp"], bandwidth_limit=10**9)
    pair.settle()
    client.put("upload", "replaced", b"new")
    client.delete("upload", "deleted")
    pair.settle()

    answers = {site.role: answers_of(site) for site in pair}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n")
    for site in reversed([*pair]):
        site.stop()
        assert site.run_here("backup", "create", folder / f"{site.role}.zip").returncode == 0
        shutil.copytree(site.store, folder / site.role, ignore=shutil.ignore_patterns("tmp"))
