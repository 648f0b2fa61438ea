"""Patterns that leave files out, with the meaning that rsync gives them."""

import re
from collections.abc import Sequence

from shared.files import Excluded
from shared.wire.errors import GeoblobError

_WILDCARD = re.compile(r"\\.|/\*\*\*$|\*\*+|\*|\?|\[[!^]?\]?[^]]*\]|.", re.DOTALL)
_MEANINGS = {"/***": "/", "*": "[^/]*", "?": "[^/]"}


def excluded_by(patterns: Sequence[str], prefix: str) -> Excluded | None:
    """A key under `prefix` is excluded if a pattern matches it, or a folder that it lies in."""
    if not (expressions := [_expression(pattern) for pattern in patterns if pattern]):
        return None
    search, start = re.compile("|".join(expressions), re.DOTALL).search, len(prefix) + bool(prefix)
    return lambda key: search(key[start:])


def _expression(pattern: str) -> str:
    """A leading slash ties it to the top of the source, and a trailing one to folders."""
    rest = pattern.removeprefix("./").removeprefix("/")
    body = "".join(map(_part, _WILDCARD.findall(rest.removeprefix("**/"))))
    at_top = rest != pattern and not rest.startswith("**/")
    expression = ("^" if at_top else "(?:^|/)") + body + ("" if body.endswith("/") else "(?:/|$)")
    try:
        re.compile(expression)
    except re.error as error:
        raise GeoblobError("invalid_setting", f"The pattern {pattern!r} is not valid: {error.msg}.") from None
    return expression


def _part(token: str) -> str:
    if token.startswith("**"):
        return ".*"
    if token.startswith("[") and len(token) > 2:
        negated = token[1] in "!^"
        members = "-".join(map(re.escape, token[1 + negated : -1].split("-")))
        return f"[^/{members}]" if negated else f"[{members}]"
    return _MEANINGS.get(token) or re.escape(token[-1])
