"""A site's folder, and finding the sites on this machine so that their commands need no address or token."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shared.environment import check_token, default_dir, expanded, secret_from_environment
from shared.tokens import read_secret
from shared.wire.errors import GeoblobError
from shared.wire.status import Role
from shared.wire.urls import site_url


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
        """A number to sort a pair's sites by. The latest primary has the highest."""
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


def locate(url: str | None, token: str | None) -> tuple[list[str], str]:
    """Fill in what was not given, and split a list of addresses. A token on disk goes only to this machine's sites."""
    sites = local_sites()
    if not (url := url or os.environ.get("GEOBLOB_URL") or next(iter(sites), None)):
        raise GeoblobError(
            "invalid_setting",
            "No site has run in the default folder. Start one with `geoblob up`, set GEOBLOB_DIR, or give --url.",
        )
    try:
        urls = [*dict.fromkeys(site_url(each) for each in url.strip(", ").split(","))]
        token = _token_given(token)
        here = {each.replace("://localhost:", "://127.0.0.1:") for each in urls}
        if not token and here <= sites.keys():
            folder = next(folder for address, folder in sites.items() if address in here)
            with suppress(OSError):
                token = secret_from_environment("admin_token") or read_secret(folder.admin_token)
        if not token:
            raise GeoblobError(
                "invalid_setting", f"{','.join(urls)} needs a token. Give --token, or set GEOBLOB_TOKEN."
            )
        return urls, check_token(token)
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"The address or token is not valid: {error}.") from None


def _token_given(argument: str | None) -> str | None:
    """The token that was given. An empty one is refused: it is most likely an unset variable."""
    if argument == "":
        raise GeoblobError("invalid_setting", "The token is empty.")
    if token := argument or secret_from_environment("token"):
        return token
    for variable in ("GEOBLOB_TOKEN", "GEOBLOB_TOKEN_FILE"):
        if variable in os.environ:
            raise GeoblobError("invalid_setting", f"{variable} is empty. Fill it in, or unset it.")
    return None
