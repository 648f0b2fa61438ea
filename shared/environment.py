"""What sites and clients alike take from the environment."""

import os
import re
from pathlib import Path

from pydantic import TypeAdapter

from shared.tokens import read_secret
from shared.wire.errors import GeoblobError
from shared.wire.urls import site_url

ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


def default_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "geoblob"


def expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # Path.expanduser raises on an unknown user


def named_path(path: str | os.PathLike[str]) -> str:
    """A path that the user gave. An empty one is refused: it is most likely an unset variable."""
    if not os.fspath(path):
        raise GeoblobError("invalid_setting", "The path is empty. For the current folder, give a dot.")
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", os.fspath(path)):
        detail = "Expected a path on this machine, not an address. Only `push` and `pull` take s3://BUCKET/PREFIX."
        raise GeoblobError("invalid_setting", detail)
    return os.path.expanduser(path)


def secret_from_environment(name: str) -> str | None:
    return secret_in_variable(f"GEOBLOB_{name.upper()}")


def secret_in_variable(variable: str) -> str | None:
    """The variable's value, or else the secret in the file that the variable with `_FILE` appended names."""
    if value := os.environ.get(variable):
        return value
    if not (path := os.environ.get(f"{variable}_FILE")):
        return None
    try:
        return read_secret(expanded(path))
    except OSError as error:
        detail = f"Cannot read {path}, named by {variable}_FILE: {error.strerror}."
        raise GeoblobError("invalid_setting", detail) from None
    except GeoblobError as error:
        raise GeoblobError(error.code, f"{variable}_FILE is not valid: {error.detail}") from None


def flag_in_variable(variable: str) -> bool:
    """Whether the variable is on, read as a site's settings are. An empty one is off."""
    try:
        return TypeAdapter(bool).validate_python(os.environ.get(variable) or False)
    except ValueError:
        raise GeoblobError("invalid_setting", f"{variable} must be true or false.") from None


def s3_endpoint() -> str | None:
    """The address of the S3 server, unless that is AWS."""
    if not (variable := next(filter(os.environ.get, ENDPOINT_VARIABLES), None)):
        return None
    text = os.environ[variable].strip()
    try:
        return site_url(text if "://" in text else f"https://{text}")
    except ValueError:
        raise GeoblobError("invalid_setting", f"{variable} must be an address such as https://host:9000.") from None


def check_token(token: str) -> str:
    token = token.strip()
    if not token or not all("!" <= character <= "~" for character in token):
        raise ValueError("a token is one word of printable ASCII")
    return token
