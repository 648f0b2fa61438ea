"""Which site a client talks to, with which token: from arguments, a remote, variables, or this machine's folders."""

import os
from contextlib import suppress
from typing import NamedTuple

from geoblob.client.arguments import site_urls
from geoblob.client.local import local_sites
from shared.environment import check_token, secret_from_environment
from shared.settings_file import admin_token_for
from shared.tokens import read_secret
from shared.wire.errors import GeoblobError


class Location(NamedTuple):
    urls: list[str]
    token: str
    ca_file: str | os.PathLike[str] | None


def locate(url: str | None, token: str | None, ca_file: str | os.PathLike[str] | None, remote: str | None) -> Location:
    """Fill in what was not given. An argument goes before a remote's value, and that before a variable.

    A token on disk goes only to the addresses that it was saved with, or to the site in whose folder it lies.
    """
    for name, given in (("token", token), ("remote's name", remote)):
        if given == "":  # most likely an unset variable
            raise GeoblobError("invalid_setting", f"The {name} is empty.")
    try:
        urls, saved_token, saved_ca_file = _addresses(url, remote)
        if not (token := token or saved_token or _token_in_environment() or _admin_token_of(urls)):
            detail = f"{','.join(urls)} needs a token. Give --token, or set GEOBLOB_TOKEN."
            raise GeoblobError("invalid_setting", detail)
        return Location(urls, check_token(token), ca_file or saved_ca_file or os.environ.get("GEOBLOB_CA_FILE"))
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"The address or token is not valid: {error}.") from None


def _addresses(url: str | None, remote: str | None) -> tuple[list[str], str | None, str | None]:
    """The addresses and, if they are a remote's, its token and authority. An address may pick among a remote's."""
    only_url_is_given = url and not remote
    url = url or (None if remote else os.environ.get("GEOBLOB_URL"))
    if name := remote or os.environ.get("GEOBLOB_REMOTE"):
        from geoblob.client.remotes import saved_remote

        saved = saved_remote(name)
        if {*(urls := site_urls(url) if url else saved.urls)} <= {*saved.urls}:
            return urls, saved.token, saved.ca_file
        if not only_url_is_given:
            way_out = "Give only one of them." if remote else "Unset GEOBLOB_URL or GEOBLOB_REMOTE."
            raise GeoblobError("invalid_setting", f"The remote {name} does not have {','.join(urls)}. {way_out}")
    if not (url := url or next(iter(local_sites()), None)):
        raise GeoblobError(
            "invalid_setting",
            "No site has run in the default folder. Start one with `geoblob up`, set GEOBLOB_DIR, "
            "or give --url or --remote.",
        )
    return site_urls(url), None, None


def _token_in_environment() -> str | None:
    """The token that a variable gives. An empty one is refused, so that it cannot come to mean the admin token."""
    if token := secret_from_environment("token"):
        return token
    for variable in ("GEOBLOB_TOKEN", "GEOBLOB_TOKEN_FILE"):
        if variable in os.environ:
            raise GeoblobError("invalid_setting", f"{variable} is empty. Fill it in, or unset it.")
    return None


def _admin_token_of(urls: list[str]) -> str | None:
    """The admin token on this machine, if all the addresses are those of its sites."""
    sites, here = local_sites(), {each.replace("://localhost:", "://127.0.0.1:") for each in urls}
    if here <= sites.keys():
        folder = next(folder for address, folder in sites.items() if address in here)
        with suppress(OSError):
            return (
                secret_from_environment("admin_token")
                or admin_token_for(folder.path)
                or read_secret(folder.admin_token)
            )
    return None
