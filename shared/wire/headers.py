"""The headers and tags that a blob may keep, whichever door it came through."""

import re

from shared.wire.keys import CONTROL_CHARACTER

METADATA_PREFIX = "x-amz-meta-"
STORED_HEADERS = ("cache-control", "content-disposition", "content-encoding", "content-language", "expires")
LONGEST_STORED_HEADERS = 8192
MOST_TAGS, LONGEST_TAG_KEY, LONGEST_TAG_VALUE = 10, 128, 256

_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")


def can_be_header(name: str, text: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name)) and not CONTROL_CHARACTER.search(text)


def as_header(text: str) -> str:
    """Text as a header's value, in which each character stands for one byte of its UTF-8."""
    return text.encode().decode("latin-1")


def can_be_tag(key: str, value: str) -> bool:
    fits = 0 < len(key) <= LONGEST_TAG_KEY and len(value) <= LONGEST_TAG_VALUE
    return fits and not CONTROL_CHARACTER.search(key + value)
