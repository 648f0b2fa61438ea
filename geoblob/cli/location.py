"""The options that say where a site's database and store are."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from geoblob.cli.options import options_of
from shared.wire.status import Role

if TYPE_CHECKING:
    from shared.settings import Settings


def text_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


CaFile = Annotated[str | None, text_option("FILE", "A private authority that signed the other sites.")]
SiteToken = Annotated[str | None, text_option("TOKEN", "On a secondary: its token. Default: DIR/site-token.")]


def _location(
    role: Annotated[Role | None, typer.Option(help="Default: the role that the database records.")] = None,
    dir: Annotated[str | None, text_option("FOLDER", "The site's folder. Default: ~/.local/share/geoblob.")] = None,
    database_url: Annotated[str | None, text_option("URL", "A PostgreSQL. Default: run one in DIR/postgres.")] = None,
    storage: Annotated[str | None, text_option("PLACE", "A folder, or s3://BUCKET/PREFIX. Default: DIR/blobs.")] = None,
    s3_instance_credentials: Annotated[
        bool | None, typer.Option("--s3-instance-credentials", help="Without AWS keys, use this machine's own role.")
    ] = None,
) -> None: ...


class LocatedCommand(TyperCommand):
    """A command that also takes the location options. They reach its function through `settings_in`."""

    setting_options = tuple(options_of(_location))

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params[:0] = self.setting_options

    def invoke(self, ctx: Any) -> Any:
        ctx.obj = {option.name: ctx.params.pop(option.name) for option in self.setting_options}
        return super().invoke(ctx)


def settings_in(context: typer.Context) -> "Settings":
    """The settings that the location options and the command's own parameters give."""
    from shared.settings import Settings

    own = {name: value for name, value in context.params.items() if name in Settings.model_fields}
    return Settings.load(**context.obj, **own)
