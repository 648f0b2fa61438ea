"""What the shell offers for a blob's name and for a remote. An error offers nothing, and prints nothing."""

import re
from contextlib import suppress
from itertools import islice

from geoblob.client import Client
from shared.wire.errors import GeoblobError

_MOST = 500
_TIMEOUT = 3
# Shells insert an offer unquoted, and some evaluate it, so a name with any other character is not offered.
_PLAIN = re.compile(r"[\w./+,@%-]+")


def remote_names() -> list[str]:
    from geoblob.client.remotes import list_remotes

    with suppress(GeoblobError):
        return [remote.name for remote in list_remotes() if _PLAIN.fullmatch(remote.name)]
    return []


def blob_names(incomplete: str) -> list[str]:
    from geoblob.cli.connection import flags

    if "url" in flags:  # bash splits an address at its colons, and the token must not go to a part of it
        return []
    with suppress(GeoblobError), Client(**flags, silence_timeout=_TIMEOUT) as client:
        names = _starting_with(client, incomplete)
        if len(names) == 1 and names[0].endswith("/"):  # a lone offer would get a space after it
            names += _starting_with(client, names[0])
        return [name for name in dict.fromkeys(names) if _PLAIN.fullmatch(name)]
    return []


def _starting_with(client: Client, text: str) -> list[str]:
    """The names one level down. If not all can be offered, the text itself is, so that the shell adds nothing to it."""
    type, slash, rest = text.partition("/")
    if not slash:
        return [f"{each.name}/" for each in client.types() if each.name.startswith(text)]
    start = rest.rpartition("/")[2]
    entries = client.folder(type, rest.removesuffix(start), starts_with=start)
    names = [f"{type}/{entry.key}" for entry in islice(entries, _MOST)]
    return names if len(names) < _MOST and all(map(_PLAIN.fullmatch, names)) else [text, *names]
