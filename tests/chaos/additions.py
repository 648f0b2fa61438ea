"""What a ledger says about keys that are written once, whose writers go on through every disaster."""

ONCE = "upload/once"
VAULT = "vault"
"""A write to this type gets a compliance lock, and waits for one copy."""
SEALED = "sealed"
"""Its blobs are locked after a backup, and deleted at a primary that has been restored from that."""
REPOSITORY = "team/game"
LFS_OBJECTS = f"lfs_object/{REPOSITORY}"


def early_claims(entries):
    return [f"replicated without a copy: {entry}" for entry in entries if entry.copies == 0]


def forgettable(entries):
    """The additions that a restored primary may lose: those since its backup that had waited for no copy."""
    backups = [place for place, entry in enumerate(entries) if entry.action == "back_up"]
    restores = [entry for entry in entries if entry.action == "roll_back"]
    return [
        entry._replace(site=restore.site)
        for backup, restore in zip(backups, restores, strict=False)
        for entry in entries[backup:]  # those answered after the backup, and sent before the restore
        if entry.action == "add" and entry.at < restore.at and not entry.name.startswith(f"{VAULT}/")
    ]


def removed_by_restores(site, entries, files):
    """A restored primary may have lost a key, but not the bytes that it had acknowledged."""
    held = {sha256 for file in files.values() for sha256, _ in file}
    for entry in forgettable(entries):
        if entry.site == site.member and entry.status in (200, 201) and entry.sha256 not in held:
            yield f"removed after a restore: {entry}"


def wrong_locks(site, entries, kept, files):
    locked = {blob["id"] for blob in kept if blob["lock_mode"] == "compliance"}
    yield from (f"no lock: {blob['key']}" for blob in kept if blob["type"] == VAULT and blob["id"] not in locked)
    for entry in entries:
        if entry.action == "seal" and site.selection.wants(entry.name):
            is_held = entry.sha256 in {sha256 for sha256, _ in files.get(entry.id, ())}
            if not (is_held and entry.id in locked):
                yield f"a lock did not outlast the primary's restore: {entry}"
