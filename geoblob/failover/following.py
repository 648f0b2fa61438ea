"""Pointing a secondary, or a former primary, at another primary."""

from contextlib import aclosing

import structlog

from geoblob.failover.reassign import reassign
from geoblob.failover.to_secondary import become_secondary
from primary_service.site import Primary
from secondary_service.db import identity
from secondary_service.site import Secondary
from secondary_service.upstream import Upstream
from shared.db import events
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.failover import Following, Introduction, Standing
from shared.wire.replication import Term

log = structlog.get_logger()


async def follow(site: Primary | Secondary, url: str, given_token: str | None, by: str) -> Following:
    """Follow `url`, if a primary of this cluster answers there that takes writes and this site's token."""
    if isinstance(site, Primary):
        token = given_token or site.identity.site_token
        standing = await _introduce(site, site.term, url, token)
        if standing.term == site.term:
            raise GeoblobError("cannot_follow", f"{url} is this site itself.")
        await become_secondary(site, url, token, standing, by)
    else:
        standing = await _introduce(
            site, identity.term_of(await identity.read(site.db)), url, given_token or site.token
        )
        async with site.db.transaction() as connection:
            known = await identity.lock(connection)
            # An operator's word, so it also sets the term of a rival aside.
            primary = {"primary_url": url, "primary_name": standing.primary_name, **standing.term.model_dump()}
            await reassign(connection, site, site_token=given_token or known.site_token, **primary)
            await events.record(connection, Kind.SITE_FOLLOWED, by, primary=standing.primary_name)
    log.warning("following", primary=url, epoch=standing.term.epoch)
    return Following(name=standing.name, primary_url=url, epoch=standing.term.epoch)


async def _introduce(site: Primary | Secondary, term: Term | None, url: str, token: str) -> Standing:
    try:
        async with aclosing(Upstream(url, token, site.settings, own_url=site.url)) as upstream:
            standing = await upstream.introduce(Introduction(site_id=site.id, term=term))
    except GeoblobError as error:
        detail = error.detail
        if error.code == "site_token_refused":
            detail = f"{url} does not know this site's token. If it is the primary, run `geoblob sites add` there"
            detail += ", and give the token as --site-token."
        raise GeoblobError("cannot_follow", detail) from error
    if standing.stepped_down:
        raise GeoblobError("cannot_follow", f"{url} cannot be followed. {standing.stepped_down.message}")
    return standing
