"""s3-env."""

import os
import shlex
from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.output import warn
from geoblob.client import Client
from shared.environment import expanded
from shared.wire.access import S3Keys, Scope
from shared.wire.errors import GeoblobError

app = SiteCommands(rich_help_panel="Administration")

_OWN_TOKEN = "s3"


@app.command("s3-env")
def s3_env(
    name: Annotated[
        str | None, typer.Argument(metavar="[TOKEN_NAME]", help="Default: `s3`, which is made with the scope admin.")
    ] = None,
) -> None:
    """Print the variables that point AWS tools at the site, for `eval "$(geoblob s3-env)"`."""
    with connect() as client:
        keys = client.s3_keys(name) if name else _own_keys(client)
        variables = {
            "AWS_ENDPOINT_URL": client.url,
            "AWS_ACCESS_KEY_ID": keys.access_key_id,
            "AWS_SECRET_ACCESS_KEY": keys.secret_access_key,
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
    if client.ca_file:
        variables["AWS_CA_BUNDLE"] = str(expanded(os.fspath(client.ca_file)).absolute())
    print("unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_S3")
    for variable, value in variables.items():
        print(f"export {variable}={shlex.quote(value)}")


def _own_keys(client: Client) -> S3Keys:
    try:
        return client.s3_keys(_OWN_TOKEN)
    except GeoblobError as error:
        if error.code != "not_found":
            raise
    client.add_token(_OWN_TOKEN, Scope.ADMIN, s3=True)
    warn(f"Made the token {_OWN_TOKEN}, with the scope admin.")
    return client.s3_keys(_OWN_TOKEN)
