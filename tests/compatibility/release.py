"""Pins the version in pyproject.toml: python -m tests.compatibility.release"""

import hashlib
import tempfile
from contextlib import closing
from pathlib import Path

from geoblob import __version__
from geoblob.host.postgres import embedded_postgres
from tests.compatibility import saved_site
from tests.compatibility.surface import SURFACES
from tests.support.machine import ROOT, forget_own_settings
from tests.support.postgres import Postgres
from tests.support.sites import Sites

RELEASES = Path(__file__).with_name("releases")


def migrations():
    for path in ROOT.glob("migrations_*/versions/[0-9]*.py"):
        yield f"{path.relative_to(ROOT)} :: {hashlib.sha256(path.read_bytes()).hexdigest()}"


PINS = {pin.__name__: pin for pin in (*SURFACES, migrations)}


def main():
    forget_own_settings()
    (folder := RELEASES / __version__).mkdir(parents=True)  # what is released is never pinned anew
    for name, pin in PINS.items():
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(set(pin()))))
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_postgres(Path(scratch)) as url,
        closing(Sites(Path(scratch), Postgres(url))) as sites,
    ):
        saved_site.save(sites, folder)


if __name__ == "__main__":
    main()
