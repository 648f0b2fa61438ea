"""Remotes: the addresses of a site or a cluster, saved under a name with their token and authority."""

import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError

from geoblob.client.arguments import site_urls
from shared.environment import check_token, expanded
from shared.tls import trusting
from shared.wire.errors import GeoblobError
from shared.wire.keys import SITE_NAME
from shared.wire.model import Model
from shared.wire.urls import SiteUrl


class Remote(Model):
    """A remote without its token."""

    name: str
    urls: list[str]
    has_token: bool
    ca_file: str | None


class SavedRemote(Model):
    model_config = ConfigDict(extra="forbid")

    urls: list[SiteUrl] = Field(min_length=1)
    token: Annotated[str, AfterValidator(check_token)] | None = Field(default=None, repr=False)
    ca_file: str | None = None

    def shown_as(self, name: str) -> Remote:
        return Remote(name=name, urls=self.urls, has_token=bool(self.token), ca_file=self.ca_file)


def remotes_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "geoblob/remotes.json"


def list_remotes() -> list[Remote]:
    return [saved.shown_as(name) for name, saved in sorted(_read().items())]


def add_remote(
    name: str,
    url: str,
    token: str | None = None,
    *,
    ca_file: str | os.PathLike[str] | None = None,
    replace: bool = False,
) -> Remote:
    """Save an address, or several with commas. With `replace`, nothing of the old remote stays, not even its token."""
    if not re.fullmatch(SITE_NAME, name):
        raise GeoblobError("invalid_setting", "A remote's name is up to 63 letters, digits and _.-, no sign first.")
    authority = expanded(os.fspath(ca_file)) if ca_file else None
    trusting(authority, "")  # so that a bad file is refused now, and not at each use
    try:
        urls, token = site_urls(url), None if token is None else check_token(token)
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"The address or token is not valid: {error}.") from None
    with _changing() as remotes:
        if name in remotes and not replace:
            raise GeoblobError("invalid_setting", f"There is a remote {name} already. To change it, add --replace.")
        remotes[name] = SavedRemote(urls=urls, token=token, ca_file=str(authority) if authority else None)
    return remotes[name].shown_as(name)


def remove_remote(name: str) -> Remote:
    """Forget a remote. Its token stays valid at the site."""
    with _changing() as remotes:
        removed = _named(remotes, name)
        del remotes[name]
    return removed.shown_as(name)


def saved_remote(name: str) -> SavedRemote:
    return _named(_read(), name)


def _named(remotes: dict[str, SavedRemote], name: str) -> SavedRemote:
    if name not in remotes:
        known = f"There are: {', '.join(sorted(remotes))}." if remotes else "Add it with `geoblob remotes add`."
        raise GeoblobError("invalid_setting", f"There is no remote {name[:80]!r}. {known}")
    return remotes[name]


def _read() -> dict[str, SavedRemote]:
    """Read the saved remotes. An error names the place and the cause, but never a value, which could be a token."""
    path = remotes_file()
    try:
        return TypeAdapter(dict[str, SavedRemote]).validate_python(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except OSError as error:
        cause = str(error.strerror)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
    except ValueError as error:
        cause = f"it is not JSON ({error})"
    raise GeoblobError("invalid_setting", f"Cannot use the remotes in {path}: {cause}.")


@contextmanager
def _changing() -> Iterator[dict[str, SavedRemote]]:
    """Yield the remotes, and then write them whole, with mode 0600. Changes take turns, so that none is lost."""
    path = remotes_file().resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield (remotes := _read())
        stored = {name: saved.model_dump(exclude_none=True) for name, saved in remotes.items()}
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with open(draft := Path(scratch, path.name), "w") as file:
                os.fchmod(file.fileno(), 0o600)
                print(json.dumps(stored, indent=2), file=file, flush=True)
                os.fsync(file.fileno())
            draft.replace(path)
        os.fsync(folder)
    finally:
        os.close(folder)
