"""A site's folder, and finding the sites on this machine so that their commands need no address or token."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shared.environment import default_dir, expanded
from shared.wire.status import Role


@dataclass(frozen=True)
class SiteFolder:
    path: Path

    @property
    def admin_token(self) -> Path:
        return self.path / "admin-token"

    @property
    def site_token(self) -> Path:
        return self.path / "site-token"

    @property
    def url(self) -> Path:
        """Where the site last listened."""
        return self.path / "url"

    @property
    def log(self) -> Path:
        return self.path / "serve.log"

    def note(self, url: str, role: Role, epoch: int) -> None:
        (self.path / "role").write_text(f"{role} {epoch}\n")
        self.url.write_text(f"{url}\n")

    def rank(self) -> tuple[bool, int]:
        """The key to sort a pair's sites by. The latest primary has the highest."""
        with suppress(OSError, ValueError):
            role, epoch = (self.path / "role").read_text().split()
            return role == Role.PRIMARY, int(epoch)
        return False, 0


def local_sites() -> dict[str, SiteFolder]:
    """By address, the primary first."""
    base = expanded(os.environ.get("GEOBLOB_DIR") or default_dir())
    sites: dict[str, SiteFolder] = {}
    for folder in map(SiteFolder, (base / Role.PRIMARY, base / Role.SECONDARY, base)):
        with suppress(OSError):
            url = folder.url.read_text().strip()
            if url not in sites or folder.url.stat().st_mtime > sites[url].url.stat().st_mtime:
                sites[url] = folder  # the one that listened there last
    return dict(sorted(sites.items(), key=lambda site: site[1].rank(), reverse=True))


def local_secondary_url() -> str | None:
    """That site of this machine's pair which is not its latest primary."""
    pair = [url for url, folder in local_sites().items() if folder.path.name in set(Role)]
    return pair[-1] if pair else None
