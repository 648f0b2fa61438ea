"""The `geoblob` command, and the one place where errors become a line and an exit status."""

import gc
import os
import sys

from shared import VERSION

_FAILED, _WRONG_USAGE = 1, 2


def _run_in_utf8_mode() -> None:
    """Start anew in Python's UTF-8 mode, so that arguments, file names and output mean the same in every locale."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        return print(f"geoblob {VERSION}")
    _run_in_utf8_mode()
    # Imports are most of a short command's time, so these are spared: httpx's own command line, pydantic's search
    # of all packages for plugins, and collecting garbage meanwhile.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.disable()
    if "serve" not in sys.argv[1:2]:
        from shared.wire.model import build_at_first_use

        build_at_first_use()
    from geoblob.cli.commands import app_for
    from geoblob.cli.output import warn
    from shared.wire.errors import GeoblobError

    words = sys.argv[1:] or os.environ.get("COMP_WORDS", "").split()[1:]  # bash asks for completions with no argument
    app = app_for(*words[:1])
    gc.freeze()
    gc.enable()
    try:
        app(prog_name="geoblob")
    except GeoblobError as error:
        warn(error.detail, "Error: ")
        sys.exit(_WRONG_USAGE if error.code == "invalid_setting" else _FAILED)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.", "Error: ")
        sys.exit(_FAILED)
