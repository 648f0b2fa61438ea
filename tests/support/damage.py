"""Ways to hurt a site."""

import errno
import os
import pkgutil
import signal
from pathlib import Path
from unittest.mock import patch

from shared.store.folder.writer import FolderWriter


def flip_a_byte(path):
    """The size stays as it was, and so does the time of a file."""
    times, content = isinstance(path, Path) and path.stat(), bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    if times:
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def fail_writes(switch, number=errno.ENOSPC, message=None):
    """A sabotage: while the file `switch` exists, the store's new files cannot be made."""
    create = FolderWriter._create

    def create_or_fail(self):
        path, descriptor = create(self)
        if switch.exists():
            os.close(descriptor)
            raise OSError(number, message or os.strerror(number))
        return path, descriptor

    FolderWriter._create = create_or_fail


def back_up(site, postgres):
    """Restarts the site, because PostgreSQL copies only a database that nobody uses."""
    site.stop()
    backup = postgres.new_database(copy_of=site.settings["database_url"])
    site.start()
    return backup


def skip_until(name, switch):
    """A sabotage: the coroutine function with this dotted name does nothing until the file `switch` exists."""
    function = pkgutil.resolve_name(name)

    async def run_or_skip(*arguments):
        if switch.exists():
            await function(*arguments)

    patch(name, run_or_skip).start()


def die_at(name, after=False):
    """A sabotage: the process is killed when it calls the function with this dotted name, or when that returns."""
    function = pkgutil.resolve_name(name)

    def die(*arguments, **options):
        os.kill(os.getpid(), signal.SIGKILL)

    async def run_and_die(*arguments, **options):
        await function(*arguments, **options)
        die()

    patch(name, run_and_die if after else die).start()
