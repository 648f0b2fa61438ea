"""Modification times."""

import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.machine import write_tree

EARLIEST, LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9998, 12, 31, 23, 59, 59, 999_999, tzinfo=UTC)
KEPT = [datetime(year, 6, 1, tzinfo=UTC) for year in (500, 1800, 1969, 5000)]
TIMES = {int(moment.timestamp()): moment for moment in KEPT}
TIMES |= {-(2**60): EARLIEST, -62_135_000_000: EARLIEST, 253_390_000_000: LATEST, 253_402_300_800: LATEST}


@pytest.fixture
def wild_times():
    """A folder with a small file for each of the times, and a large one."""
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("only tmpfs is known to keep any time")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = write_tree(Path(name), {str(each): b"1" for each in TIMES} | {"253402300800": bytes(SMALL_BLOB + 1)})
        for seconds in TIMES:
            os.utime(folder / str(seconds), (0, seconds))
        yield folder


@pytest.fixture
def zone_with_odd_seconds():
    """As most zones have before 1900. RFC 3339 cannot write such an offset."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "LMT-0:53:28")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("way", ["push", "adopt"])
@pytest.mark.usefixtures("zone_with_odd_seconds")
def test_a_time_outside_the_calendar_is_clamped_and_then_unchanged(pair, primary, type, wild_times, tmp_path, way):
    for outcome in (f"{len(TIMES)} files (4.0 MiB).\n", f"0 files (0 B), {len(TIMES)} unchanged.\n"):
        result = (primary.run if way == "push" else primary.run_here)(way, wild_times, type)
        assert (result.stderr, result.stdout.partition(" ")[2]) == ("", outcome)
    pair.settle()
    assert {int(blob.key): blob.modified_at for blob in pair.assert_same_blobs(type)} == TIMES
    assert pair.secondary.client.pull(type, "", tmp_path).copied == len(TIMES)
