"""The tags of objects and buckets."""

from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element

from shared.s3 import xml
from shared.s3.call import Answer, unescaped
from shared.s3.errors import S3Error
from shared.wire.headers import LONGEST_TAG_KEY, LONGEST_TAG_VALUE, MOST_TAGS, can_be_tag

MOST_ON_OBJECT, MOST_ON_BUCKET = MOST_TAGS, 50


def tags_in_header(headers: Mapping[str, str]) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in headers.get("x-amz-tagging", "").replace("+", " ").split("&") if pair)
    return _checked([(unescaped(key), unescaped(value)) for key, _, value in pairs], MOST_ON_OBJECT)


def tags_in(elements: Iterable[Element], most: int) -> dict[str, str]:
    return _checked([(xml.required(tag, "Key"), xml.required(tag, "Value")) for tag in elements], most)


def tags_as_answer(tags: Mapping[str, str]) -> Answer:
    return Answer.of("Tagging", {"TagSet": {"Tag": [{"Key": key, "Value": tags[key]} for key in sorted(tags)]}})


def _checked(pairs: list[tuple[str, str]], most: int) -> dict[str, str]:
    if not len(dict(pairs)) == len(pairs) <= most:
        raise S3Error("InvalidTag", f"There may be at most {most} tags, each with another key.")
    for key, value in pairs:
        if not can_be_tag(key, value):
            detail = (
                f"A tag's key has 1 to {LONGEST_TAG_KEY} printable characters, its value up to {LONGEST_TAG_VALUE}."
            )
            raise S3Error("InvalidTag", detail)
    return dict(pairs)
