"""A small disk for a site's store and database, and filling it. Mounting one needs root."""

import shutil
import subprocess
import time
from contextlib import contextmanager

from tests.chaos.processes import await_ready
from tests.support.machine import program
from tests.support.waiting import eventually

_SIZE = 2 * 2**30


@contextmanager
def small_disk(folder):
    """It is in memory. After the run, its files stay in `folder`."""
    subprocess.run([program("mount"), "-t", "tmpfs", "-o", f"size={_SIZE}", "chaos", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["cp", "-a", folder, copy := folder.with_suffix(".copy")], check=False)
        subprocess.run(["umount", "--lazy", folder], check=True)
        copy.replace(folder)


def fill_disk(site, random):
    """The disk shrinks to what it holds, and a little more."""
    eventually(lambda: _resize(site.database, shutil.disk_usage(site.database).used + random.randrange(2**18)))
    try:
        time.sleep(random.uniform(0.5, 3))
    finally:
        assert _resize(site.database, _SIZE)
    await_ready(site)


def _resize(folder, size):
    return subprocess.run(["mount", "-o", f"remount,size={size}", folder], capture_output=True).returncode == 0
