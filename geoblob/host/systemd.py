"""A systemd unit that runs a site."""

import os
import pwd
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from geoblob.host.database import in_own_folder
from geoblob.host.remembered import with_remembered_store
from shared.environment import ENDPOINT_VARIABLES, expanded, s3_endpoint
from shared.settings import SECRETS, Settings
from shared.wire.errors import GeoblobError

_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_UNIT = """\
[Unit]
Description=geoblob site in {description}
Wants=network-online.target
After=network-online.target postgresql.service
RequiresMountsFor={mounts}
StartLimitIntervalSec=0

[Service]
Type=exec
User={user}
ExecStart={python} -P -m geoblob serve --dir {dir}
{environment}# For secrets: lines of NAME=value, in a file that only root can read.
EnvironmentFile={optional}/etc/default/%N
SyslogIdentifier=geoblob
Restart=always
RestartSec=5
# Only geoblob gets the signal. It stops its workers, and then its PostgreSQL.
KillMode=mixed
TimeoutStopSec=120
# geoblob replaces a worker or a PostgreSQL that is killed.
OOMPolicy=continue
LimitNOFILE=65536
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


class Unit(NamedTuple):
    text: str
    secrets: list[str]
    """The variables that the site needs, and that the unit leaves out because anyone can read it."""
    lacks_role: bool


def unit_for(settings: Settings) -> Unit:
    """The unit that runs the site as `serve` would with these flags and variables. It reads its file at each start."""
    settings = in_own_folder(settings)
    places = (settings.dir, with_remembered_store(settings).store_place)
    variables, secrets = _own_variables(settings)
    if any(isinstance(place, str) for place in (*places, settings.backup_to)):
        aws, keys = _aws_variables(settings)
        variables, secrets = variables | aws, secrets + keys
    text = _UNIT.format(
        description=_escaped(str(settings.dir)),
        mounts=" ".join(_quoted(str(place)) for place in places if isinstance(place, Path)),
        user=_owner_of(settings.dir),
        python=_python(),
        dir=_quoted(str(settings.dir)).replace("$", "$$"),
        environment="".join(f"Environment={_quoted(f'{name}={value}')}\n" for name, value in variables.items()),
        optional="" if secrets else "-",  # without its database's URL, say, the site must not start as a new one
    )
    return Unit(text, secrets, not (settings.role or settings.database_url or (settings.dir / "postgres").exists()))


def _own_variables(settings: Settings) -> tuple[dict[str, str], list[str]]:
    """The variables that stand for the given flags and variables, and the names of those that are secret."""
    variables, secrets = {}, []
    for name in sorted(settings.given - {"dir"}):
        variable, value = f"GEOBLOB_{name.upper()}", getattr(settings, name)
        if name not in SECRETS:
            variables[variable] = f"{value:f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
        elif file := _file_behind(variable):
            variables |= file
        else:
            secrets.append(variable)
    return variables, secrets


def _aws_variables(settings: Settings) -> tuple[dict[str, str], list[str]]:
    variables = {name: os.environ[name] for name in ("AWS_REGION", "AWS_DEFAULT_REGION") if os.environ.get(name)}
    if endpoint := s3_endpoint():
        variables[ENDPOINT_VARIABLES[0]] = endpoint
    if bundle := os.environ.get("AWS_CA_BUNDLE"):
        variables["AWS_CA_BUNDLE"] = str(expanded(bundle))
    secrets = ["AWS_SESSION_TOKEN"] if os.environ.get("AWS_SESSION_TOKEN") else []
    for key in _AWS_KEYS:
        if file := _file_behind(key):
            variables |= file
        elif os.environ.get(key) or not settings.s3_instance_credentials:
            secrets.append(key)
    return variables, secrets


def _file_behind(variable: str) -> dict[str, str]:
    """The `_FILE` variable from which this secret comes, if it does."""
    path = None if os.environ.get(variable) else os.environ.get(f"{variable}_FILE")
    return {f"{variable}_FILE": str(expanded(path))} if path else {}


def _owner_of(folder: Path) -> str:
    uid = folder.stat().st_uid if folder.exists() else os.geteuid()
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _python() -> str:
    """This Python's path, quoted. systemd expands variables in argv[0] but not in the path, so no escape suits both."""
    if re.search(r"""["'\\]|\$[${]""", sys.executable):
        detail = f"systemd cannot run {sys.executable}. Install geoblob under a path without quotes, \\, $$ or ${{."
        raise GeoblobError("invalid_setting", detail)
    return _quoted(sys.executable)


def _quoted(text: str) -> str:
    return '"' + _escaped(text).replace('"', '\\"') + '"'


def _escaped(text: str) -> str:
    if not text.isprintable():
        raise GeoblobError("invalid_setting", f"A unit cannot hold {text!r}, which is not printable text.")
    return text.replace("\\", "\\\\").replace("%", "%%")
