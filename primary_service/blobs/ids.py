"""Blob ids."""

import os
import time
from uuid import UUID

from shared.store.drafts import Target


def new_target(size: int | None = None) -> Target:
    """A name in the store that is new. It is also the id of the blob, if the bytes become one.

    Ids of version 7 (RFC 9562) start with their time, which keeps a batch together, in indexes and in the store.
    """
    milliseconds, random = time.time_ns() // 1_000_000, int.from_bytes(os.urandom(10))
    return Target(str(UUID(int=milliseconds << 80 | 7 << 76 | random >> 68 << 64 | 2 << 62 | random % 2**62)), size)
