"""The options that say where a site's database and store are."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from shared.wire.status import Role

if TYPE_CHECKING:
    from shared.settings import Settings


def text_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


RoleOption = Annotated[Role | None, typer.Option(help="Default: the role that the database records.")]
Dir = Annotated[str | None, text_option("FOLDER", "The site's folder. Default: ~/.local/share/geoblob.")]
DatabaseUrl = Annotated[str | None, text_option("URL", "A PostgreSQL to use. Default: run one in DIR/postgres.")]
CaFile = Annotated[str | None, text_option("FILE", "A private authority that signed the other sites.")]
SiteToken = Annotated[str | None, text_option("TOKEN", "On a secondary: its token. Default: DIR/site-token.")]
InstanceCredentials = Annotated[
    bool | None, typer.Option("--s3-instance-credentials", help="Without AWS keys, use this machine's own role.")
]
Storage = Annotated[str | None, text_option("PLACE", "A folder, or s3://BUCKET/PREFIX. Default: DIR/blobs.")]


def settings_in(context: typer.Context) -> "Settings":
    """From those of the command's parameters that are settings."""
    from shared.settings import Settings

    return Settings.load(**{name: value for name, value in context.params.items() if name in Settings.model_fields})
