"""Patterns that leave files out, with the meaning that rsync gives them. Like rsync's, they match bytes."""

import re
from collections.abc import Sequence

from shared.walk import Excluded
from shared.wire.errors import GeoblobError

_MEMBER = rb"(?>\[:([^]]*):\]|(\\.|[^\\])(?:-(\\.|[^]\\]))?)"  # of a bracket: a class, a character or a range
_TOKEN = re.compile(rb"\\.|\*+|\[[!^]?+%s(?:(?!\])%s)*+\]|." % (_MEMBER, _MEMBER), re.DOTALL)
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb"\s",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}


def excluded_by(patterns: Sequence[str], prefix: str) -> Excluded | None:
    """The test for a key under `prefix`: whether a pattern matches it, or a folder that it lies in."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not (expressions := [_checked_expression(pattern) for pattern in patterns if pattern]):
        return None
    search, start = re.compile(b"|".join(expressions), re.DOTALL).search, len(prefix) + bool(prefix)
    return lambda key: search(b"/" + _bytes(key[start:]))


def _checked_expression(pattern: str) -> bytes:
    try:
        if pattern == "!" or pattern.startswith(("+ ", "- ")):
            raise ValueError("rsync's rules `+ `, `- ` and `!` are not supported")
        if pattern.startswith("./"):
            raise ValueError("it would match nothing; for the top of the source, leave out the dot")
        return _expression(_bytes(pattern))
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"The pattern {pattern!r} is not valid: {error}.") from None


def _expression(pattern: bytes) -> bytes:
    """A regular expression to search for in `/path/of/file` or `/path/of/folder/`."""
    only_folders = pattern.endswith(b"/")
    glob = pattern.removesuffix(b"/")
    start = rb"\A" if glob.startswith((b"/", b"**")) else b"/"
    if re.search(rb"[*?\[]", glob):
        body = b"".join(_part(token[0]) for token in _TOKEN.finditer(glob))
    else:
        body = re.escape(glob)  # without a wildcard, a backslash is an ordinary character
    folder_end = rb"(?<=./)" if glob.endswith(b"***") else rb"(?<=[^/])/"
    return start + body + (folder_end if only_folders else rb"(?:%s|(?<!/)\Z)" % folder_end)


def _part(token: bytes) -> bytes:
    if token == b"[":
        raise ValueError("a [ is not closed; for the character itself, write \\[")
    if token == b"\\":
        raise ValueError("it ends in a backslash, which escapes nothing")
    if token.startswith(b"["):
        negated = token[1] in b"!^"
        members = re.sub(_MEMBER, _member, token[1 + negated : -1], flags=re.DOTALL)
        return rb"(?!/)[%s%s]" % (b"^" * negated, members)
    if token.startswith(b"**"):
        return b".*"
    return {b"*": b"[^/]*", b"?": b"[^/]"}.get(token) or re.escape(token[-1:])


def _member(found: re.Match[bytes]) -> bytes:
    name, first, last = found.groups()
    if b"/" in found[0]:
        raise ValueError("brackets never match a slash, so leave it out of them")
    if name is not None:
        if name not in _CLASSES:
            raise ValueError(f"the classes are {b', '.join(_CLASSES).decode()}")
        return _CLASSES[name]
    low, high = first[-1], (last or first)[-1]
    if low > high:
        raise ValueError("a range in brackets runs backwards")
    return rb"\x%02x-\x%02x" % (low, high)


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
