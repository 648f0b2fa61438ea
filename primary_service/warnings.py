"""The warnings that only a primary has."""

from datetime import UTC, datetime, timedelta

from primary_service.db import tokens, watch_notes, webhooks
from primary_service.db.watch_notes import Burst
from shared.db.engine import Database
from shared.units import count_of, format_duration
from shared.wire.status import SiteWarning

_TOKEN_NOTICE = timedelta(days=7)


async def read_warnings(db: Database) -> list[SiteWarning]:
    now, bursts = datetime.now(UTC), (await watch_notes.read(db)).bursts
    found = [_mass_change(burst) for burst in bursts if burst.is_mass_change]
    for token in await tokens.expiring(db, _TOKEN_NOTICE):
        left = format_duration(max((token.expires_at - now).total_seconds(), 0))
        message = f"The token {token.name} expires in {left}. Give its users a new one, from `geoblob tokens add`."
        found.append(SiteWarning(code="token_expiring", about=token.name, message=message))
    for hook in await webhooks.listed(db):
        if hook.failing_since:
            since = format_duration((now - hook.failing_since).total_seconds())
            message = (
                f"The webhook {hook.name} has failed for {since}: {hook.last_failure}. "
                f"Its events wait. Try it with `geoblob webhooks test {hook.name}`."
            )
            found.append(SiteWarning(code="webhook_failing", about=hook.name, message=message))
    return found


def _mass_change(burst: Burst) -> SiteWarning:
    type = burst.type
    before = (burst.since - timedelta(microseconds=1)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    message = (
        f"{count_of(burst.gone, 'blob')} of {type}, a fifth or more of what it held, were deleted or replaced. "
        f"To undo that and every later write, run `geoblob restore {type} --recursive --as-of {before}`; "
        f"with `--dry-run` it only lists them. `geoblob events {type} --since {before}` shows who did it."
    )
    return SiteWarning(code="mass_change", about=type, since=burst.since, message=message)
