"""What a ledger says about blobs that expire. Each of their keys is written once."""

from datetime import datetime, timedelta

EXPIRING = "ephemeral"
LIFETIME = 3


def expires(name):
    return name.startswith(f"{EXPIRING}/")


def early_expiries(entries):
    """A site may not have a blob yet. Once it has had it, it must keep it for its time."""
    due, held = {}, set()
    for entry in entries:
        if not expires(entry.name):
            continue
        # A write is timed before it is sent, and a read after its answer, so a slow request cannot look early.
        at = datetime.fromisoformat(entry.at)
        if entry.action == "put":
            due[entry.name] = at + timedelta(seconds=LIFETIME)
        if entry.status in (200, 201):
            held.add((entry.site, entry.name))
        elif entry.status == 404 and (entry.site, entry.name) in held and at < due.get(entry.name, at):
            yield f"expired early: {entry}"
