"""Database URLs, as people paste them."""

from urllib.parse import urlsplit

from shared.wire.errors import GeoblobError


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
    """It would send the parameters that it does not know to the server, which refuses them."""
    given = dict(pair.partition("=")[::2] for pair in query.split("&") if pair)
    if given.pop("channel_binding", None) == "require":
        detail = "geoblob cannot do channel_binding. Remove it from the database URL; sslmode=verify-full does its job."
        raise GeoblobError("invalid_setting", detail)
    if ssl := given.pop("ssl", None):
        given.setdefault("sslmode", {"true": "require", "false": "disable"}.get(ssl, ssl))
    return "&".join(f"{name}={value}" for name, value in given.items() if name != "connect_timeout")
