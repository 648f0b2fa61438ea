"""Reading and writing S3's XML documents."""

import re
from datetime import UTC, datetime
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shared.s3.errors import S3Error

DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'
MAX_SIZE = 4 * 2**20

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_MOST_TAGS = 200_000
_SPECIAL = re.compile('[&<>"\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]')
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}


def document(root: str, content: Any) -> bytes:
    """A dictionary becomes elements, a list repeats its element, and None leaves it out.

    A name may go on with attributes, after a space. An empty one stands for no element, so that kinds can alternate.
    """
    return (
        DECLARATION
        + _element(root if root in ("Error", "PostResponse") else f'{root} xmlns="{_NAMESPACE}"', content).encode()
    )


def _element(name: str, value: Any) -> str:
    match value:
        case str():
            inner = _SPECIAL.sub(lambda found: _ENTITIES.get(found[0]) or f"&#x{ord(found[0]):x};", value)
        case None:
            return ""
        case dict():
            inner = "".join([_element(*child) for child in value.items()])
        case list():
            return "".join([_element(name, each) for each in value])
        case datetime():
            inner = timestamp(value)
        case _:
            inner = str(value).lower()
    return f"<{name}>{inner}</{name.partition(' ')[0]}>" if name else inner


def timestamp(time: datetime, precision: str = "milliseconds") -> str:
    return time.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def time_in(text: str, name: str) -> datetime:
    """A time in ISO 8601, which is in UTC unless it says otherwise."""
    try:
        time = datetime.fromisoformat(text.strip())
        if 1 < time.year < 9999:
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        pass
    raise S3Error("InvalidArgument", f"{name} must be a time such as 2030-01-31T00:00:00Z.")


def parse(content: bytes, root: str) -> Element:
    """The document's root, without attributes. A DTD is refused, and with it every entity.

    Namespaces are dropped unresolved: resolving would copy a long one into the name of every element.
    """

    def refuse_dtd(*_: object) -> None:
        raise ValueError

    if content.count(b"<") + content.count(b"=") > _MOST_TAGS:
        raise S3Error("MalformedXML", "The document has too many tags and attributes.")
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse_dtd
    parser.StartElementHandler = lambda name, _: builder.start(name.rpartition(":")[2], {})
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(content.lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError):
        raise S3Error("MalformedXML", f"The body is not a well-formed {root} document without a DTD.") from None
    parsed = builder.close()
    if parsed.tag != root:
        raise S3Error("MalformedXML", f"Expected a {root} document.")
    return parsed


def required(parent: Element, name: str) -> str:
    if (text := parent.findtext(name)) is None:
        raise S3Error("MalformedXML", f"Each {parent.tag} needs a {name}.")
    return text


def only(parent: Element, *names: str) -> dict[str, Element]:
    """An element's children by name. Any other, or a second one, is refused, since ignoring it could lose data."""
    children = {child.tag: child for child in parent}
    if len(children) < len(parent) or not children.keys() <= {*names}:
        raise S3Error("MalformedXML", f"A {parent.tag} holds nothing but {', '.join(names)}, each at most once.")
    return children


def one_of(parent: Element, name: str, *choices: str) -> str:
    if (text := required(parent, name).strip()) not in choices:
        raise S3Error("MalformedXML", f"{name} must be {' or '.join(choices)}.")
    return text


def texts(parent: Element, name: str) -> list[str]:
    return [(element.text or "").strip() for element in parent.findall(name)]
