"""Patterns that leave files out, with the meaning that rsync gives them."""

import re
from collections.abc import Sequence

from shared.files import Excluded
from shared.wire.errors import GeoblobError

_WILDCARD = re.compile(r"\\.|/\*\*\*$|\*\*+|\*|\?|\[[!^]?\]?(?:\[:\w+:\]|[^]])*\]|.", re.DOTALL)
_MEANINGS = {"/***": "/", "*": "[^/]*", "?": "[^/]"}
_CLASSES = {"alnum": "0-9A-Za-z", "alpha": "A-Za-z", "digit": "0-9", "lower": "a-z", "upper": "A-Z", "space": r"\s"}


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
        members = re.sub(r"\[:(\w+):\]|\\?(.)", _members, token[1 + negated : -1], flags=re.DOTALL)
        return f"[^/{members}]" if negated else f"[{members}]"
    return _MEANINGS.get(token) or re.escape(token[-1])


def _members(found: re.Match[str]) -> str:
    if found[1] and found[1] not in _CLASSES:
        raise GeoblobError("invalid_setting", f"A pattern cannot have {found[0]}; list the characters instead.")
    return _CLASSES[found[1]] if found[1] else "-" if found[0] == "-" else re.escape(found[2])
