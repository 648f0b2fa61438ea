"""The threads of a folder store. Each kind of work has its own, so that on a slow disk no kind waits for another."""

from shared.tasks import Threads

MARKER_READS = Threads("marker", 4)
"""What `/readyz` waits for."""
SHORT_WORK = Threads("short", 32)
"""Opening files, and reading and writing small ones."""
LARGE_READS = Threads("read", 32)
"""The chunks of downloads. Those of uploads go through `in_thread`."""
LONG_WORK = Threads("long", 256)
"""Hashing, syncing, walking and removing. So many that a small sync does not queue behind large ones."""
