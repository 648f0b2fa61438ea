"""A type's lifecycle rules, which are kept among its attributes. Every site stores them, so they are a format."""

import math
from datetime import datetime
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from shared.wire.admin import BlobType, ExpiryRule, TypeRecord

DAY = 86_400
SETTINGS = ("expire_after", "keep_versions")


class Rule(BaseModel):
    """Times are in seconds."""

    id: str
    enabled: bool = True
    prefix: str | None = None
    tags: dict[str, str] = {}
    larger_than: int | None = None
    smaller_than: int | None = None
    has_filter: bool = True
    """False for S3's older form, in which the rule itself has the prefix."""

    expire_after: int | None = None
    expire_at: datetime | None = None
    expire_markers: bool | None = None
    """Removes a delete marker that has no version left under it."""
    keep_versions: int | None = None
    keep_newest: int | None = None
    """How many of a key's versions `keep_versions` spares."""
    abort_uploads_after: int | None = None

    settings: list[str] = []
    """Its actions that are the type's own settings, and are stored only there."""

    def selects(self, key: str, size: int, tags: dict[str, str]) -> bool:
        fits = (self.larger_than is None or size > self.larger_than) and size < (self.smaller_than or size + 1)
        return self.enabled and fits and key.startswith(self.prefix or "") and self.tags.items() <= tags.items()

    @property
    def is_general(self) -> bool:
        return self.enabled and not (self.prefix or self.tags or self.smaller_than) and self.larger_than is None

    @property
    def has_action(self) -> bool:
        actions = (self.expire_after, self.expire_at, self.expire_markers, self.keep_versions, self.abort_uploads_after)
        return any(action is not None for action in actions)


def rules_of(type: TypeRecord) -> list[Rule]:
    """The stored rules with the type's settings filled in, and a rule for each setting that none of them shows."""
    rules = [Rule(**stored) for stored in type.attributes.get("lifecycle") or ()]
    for setting in SETTINGS:
        if not (showing := [rule for rule in rules if setting in rule.settings]):
            name = f"geoblob-{setting}".replace("_", "-")
            rules += (showing := [Rule(id=name, prefix="", settings=[setting])])
        setattr(showing[0], setting, getattr(type, setting))
    return [rule for rule in rules if rule.has_action]


def details_of(type: TypeRecord) -> BlobType:
    """The type as the API shows it, with the rules that expire more than its own settings say."""
    expiring = [
        ExpiryRule(**vars(rule), is_filtered=bool(rule.tags or rule.smaller_than) or rule.larger_than is not None)
        for rule in (Rule(**stored) for stored in type.attributes.get("lifecycle") or ())
        if rule.enabled and (rule.expire_after or rule.expire_at or rule.keep_versions)
    ]
    return BlobType(**vars(type), object_lock=type.has_object_lock, expiry_rules=expiring)


def in_days(seconds: int | None) -> int | None:
    return seconds and math.ceil(seconds / DAY)


def as_settings(rules: list[Rule], type: TypeRecord) -> dict[str, Any]:
    """The changes to a type that give it these rules. One for all of its blobs becomes `expire_after` or the like.

    A setting keeps its exact value while its whole days stay, so rules can be put back as they were read.
    """
    changes: dict[str, Any] = dict.fromkeys(SETTINGS)
    for setting in SETTINGS:
        general = [rule for rule in rules if rule.is_general and getattr(rule, setting)]
        if general := [rule for rule in general if setting == "expire_after" or not rule.keep_newest]:
            shortest = min(general, key=attrgetter(setting))
            old, new = getattr(type, setting), getattr(shortest, setting)
            changes[setting] = old if in_days(old) == in_days(new) else new
            shortest.settings = [*shortest.settings, setting]
            setattr(shortest, setting, None)
    stored = [rule.model_dump(mode="json", exclude_defaults=True) for rule in rules]
    return changes | {"attributes": {"lifecycle": stored}}
