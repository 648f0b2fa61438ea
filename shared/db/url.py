"""Database URLs, as people paste them."""

import os
from ssl import get_default_verify_paths
from urllib.parse import quote, urlsplit

from shared.wire.errors import GeoblobError

# geoblob sets its own timeouts and name, and the rest only tune libpq.
_IGNORED = {
    *("connect_timeout", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "fallback_application_name", "client_encoding", "load_balance_hosts"),
    *("sslcompression", "sslsni", "gssdelegation", "min_protocol_version", "max_protocol_version"),
}
# Protection that asyncpg cannot give, with the values that do not ask for it.
_NOT_SUPPORTED = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "require_auth": (),
    "requirepeer": (),
}


def parse_url(url: str) -> tuple[str, str]:
    """Return the URL as asyncpg wants it, and an address without the password."""
    scheme, _, rest = url.strip().partition("://")
    user, at, place = rest.rpartition("@")
    dsn = f"postgresql://{user.replace('@', '%40')}{at}{place}"
    try:
        parts = urlsplit(dsn)
        valid = scheme.partition("+")[0] in ("postgres", "postgresql") and "@" not in dsn.partition(parts.netloc)[2]
    except ValueError:
        valid = False
    if not valid:
        raise GeoblobError(
            "invalid_setting",
            "The database URL must look like postgresql://user:password@host:5432/name, "
            "with any / ? # [ ] in the password percent-encoded.",
        )
    return f"{dsn.partition('?')[0]}?{_for_asyncpg(parts.query)}", place.partition("?")[0]


def _for_asyncpg(query: str) -> str:
    """Translate libpq's parameters. asyncpg would send those it does not know to the server, which refuses them."""
    given = dict(pair.partition("=")[::2] for pair in query.split("&") if pair)
    for name, harmless in _NOT_SUPPORTED.items():
        if given.pop(name, "") not in ("", *harmless):
            detail = f"geoblob cannot do this {name}. Remove it from the database URL, and use sslmode=verify-full."
            raise GeoblobError("invalid_setting", detail)
    if ssl := given.pop("ssl", None):
        given.setdefault("sslmode", {"true": "require", "false": "disable"}.get(ssl, ssl))
    if given.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
        given["sslrootcert"] = quote(_system_authorities())
        # Anyone can get a certificate from a public authority, so the name must be checked too.
        if given.setdefault("sslmode", "verify-full") != "verify-full":
            raise GeoblobError("invalid_setting", "In the database URL, sslrootcert=system needs sslmode=verify-full.")
    return "&".join(f"{name}={value}" for name, value in given.items() if name not in _IGNORED)


def _system_authorities() -> str:
    if file := get_default_verify_paths().cafile:
        return file
    raise GeoblobError("invalid_setting", "sslrootcert=system finds no file of authorities. Name one in SSL_CERT_FILE.")
