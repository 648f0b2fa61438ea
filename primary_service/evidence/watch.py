"""Watching over the sites: recording each problem and warning as it comes and goes, mass changes, and the lag."""

from contextlib import aclosing
from datetime import UTC, datetime

from primary_service.db import watch_notes
from primary_service.db.watch_notes import Notes, Raised
from primary_service.evidence import mass_change
from primary_service.site import Primary
from shared.db import events, samples
from shared.evidence.events import END, Mark, Wanted, walk
from shared.wire.events import SITE, Event, Kind, kinds_named
from shared.wire.status import PrimaryStatus, sites_in

_OF_HEALTH = kinds_named("problem") | kinds_named("warning")


class Watch:
    """All that it knows comes from the log of events, so a promoted site takes over where its primary stopped."""

    def __init__(self, site: Primary) -> None:
        self._site = site

    async def step(self) -> None:
        site = self._site
        await site.number_events()
        before = await watch_notes.read(site.db)
        notes = before.model_copy(deep=True)
        if notes.bursts or (await events.end(site.db))[1] + 1 != Mark.parse(notes.cursor).position:
            await self._read_log(notes)
        if notes != before:
            await watch_notes.write(site.db, notes)
        status = await site.status()
        await samples.record(site.db, status.secondaries)
        await self._record_changes(notes, status)

    async def _read_log(self, notes: Notes) -> None:
        db, now = self._site.db, datetime.now(UTC)
        bursts, start = mass_change.Bursts(db, notes.bursts), Mark.parse(notes.cursor)
        recent = Mark.at(now - mass_change.WARN_FOR)
        # Deletes from before the last day can warn of nothing, and may be millions.
        for kinds, until in ((_OF_HEALTH, recent), (_OF_HEALTH | mass_change.KINDS, END)):
            async with aclosing(walk(db, start, Wanted(kinds))) as steps:
                async for event, mark in steps:
                    if mark > until:
                        break
                    start = mark
                    if event and event.event in _OF_HEALTH:
                        _note(notes, event)
                    elif event:
                        await bursts.take(event)
        notes.cursor = str(start)
        await bursts.judge(now)
        notes.bursts = bursts.bursts

    async def _record_changes(self, notes: Notes, status: PrimaryStatus) -> None:
        current: dict[Raised, str] = {}
        for site in sites_in(status):
            current |= {Raised("problem", site.name, each.code): each.message for each in site.problems}
            for each in site.warnings:
                since = each.since.isoformat() if each.since else None
                current[Raised("warning", site.name, each.code, each.about, since)] = each.message
        if changed := notes.raised ^ current.keys():
            async with self._site.db.transaction() as connection:
                for name in sorted(changed, key=lambda name: (name in current, str(name))):
                    details = name._asdict() | {"message": current.get(name)}
                    kind = Kind(f"{details.pop('family')}.{'raised' if name in current else 'cleared'}")
                    await events.record(connection, kind, SITE, **{field: it for field, it in details.items() if it})
            await self._site.number_events()


def _note(notes: Notes, event: Event) -> None:
    family, _, change = event.event.partition(".")
    details = event.details or {}
    name = Raised(
        family, str(details.get("site")), str(details.get("code")), details.get("about"), details.get("since")
    )
    notes.raised = notes.raised | {name} if change == "raised" else notes.raised - {name}
