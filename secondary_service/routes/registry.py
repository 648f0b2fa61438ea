"""Reading the registry, and having its blobs downloaded again."""

from fastapi import Request

from secondary_service.routes import ThisSecondary
from shared.db.requests import Redo
from shared.db.tables import states
from shared.upkeep import redo
from shared.web.listings import LISTING_ANSWERS, LOOKUP_ANSWERS
from shared.web.recovery import SELECTION_ANSWERS
from shared.web.requests import Key, Paging, TypeName, api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.blobs import Page, RegistryEntry, SyncState, VerificationState
from shared.wire.events import Kind
from shared.wire.recovery import Queued, RedoRequest

router = api_router("Registry")
healing = api_router("Healing")


@router.get("/registry/{type}/{key:path}", responses=LOOKUP_ANSWERS)
@needs(Scope.READ)
async def get_registry_entry(site: ThisSecondary, type: TypeName, key: Key) -> RegistryEntry:
    """The blob with its sync and verification columns."""
    return await site.catalog.find(RegistryEntry, type, key)


@router.get("/registry/{type}", responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_registry(
    site: ThisSecondary,
    type: TypeName,
    paging: Paging,
    state: SyncState | None = None,
    verification_state: VerificationState | None = None,
) -> Page[RegistryEntry]:
    """Live blobs with their sync and verification columns, in byte order of key."""
    filters = {"state": state, "verification_state": verification_state}
    only = [states.c[name] == value for name, value in filters.items() if value]
    return await site.catalog.page(RegistryEntry, type, paging.prefix, paging.cursor, paging.limit, *only)


@healing.post("/resync", status_code=202, responses=SELECTION_ANSWERS)
async def resync(request: Request, site: ThisSecondary, body: RedoRequest) -> Queued:
    """Download these blobs again. Each copy stays readable until its replacement is durable."""
    queued = await redo.submit(site, Redo.RESYNC, body)
    await site.record(Kind.RESYNC_REQUESTED, request.user, **body.model_dump(exclude_defaults=True))
    return queued
