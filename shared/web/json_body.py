"""Parsing a JSON body, with bounds that hold for every route and keep a refusal cheap."""

import json
from typing import Any

from shared.wire.errors import GeoblobError, printable

_MAX_DEPTH = 16
_MAX_TEXT = 2**14
_MAX_FIELDS = 10_000
_MAX_OTHER_VALUES = 100_000
"""Of values other than strings. The only long lists that a route takes are of keys."""


def parse_json(body: bytes) -> Any:
    """The body's value. As `json` does, it takes a byte order mark, UTF-16 and UTF-32."""
    try:
        value = json.loads(body)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start + 1} is not {error.encoding.upper()}"
    except RecursionError:
        cause = f"it is nested more than {_MAX_DEPTH} deep"
    except ValueError:
        cause = "a number has too many digits"
    else:
        _Bounds().check(value, ("body",))
        return value
    raise GeoblobError("invalid_request", f"The body is not valid JSON: {cause}.")


class _Bounds:
    def __init__(self) -> None:
        self._other_values = 0

    def check(self, value: Any, place: tuple[str, ...]) -> None:
        if cause := self._fault_of(value, len(place)):
            raise GeoblobError("invalid_request", printable(f"{'.'.join(place)[:200]}: {cause}."))
        if isinstance(value, dict):
            for name, item in value.items():
                self.check(name, place)
                self.check(item, (*place, name))
        elif isinstance(value, list):
            within = (*place, "*")
            for item in value:
                self.check(item, within)

    def _fault_of(self, value: Any, depth: int) -> str | None:
        if isinstance(value, str):
            return f"a string may have at most {_MAX_TEXT:,} characters" if len(value) > _MAX_TEXT else None
        self._other_values += 1
        if self._other_values > _MAX_OTHER_VALUES:
            return f"a body may hold at most {_MAX_OTHER_VALUES:,} values that are not strings"
        if depth > _MAX_DEPTH:
            return f"values may be nested at most {_MAX_DEPTH} deep"
        if isinstance(value, dict) and len(value) > _MAX_FIELDS:
            return f"an object may have at most {_MAX_FIELDS:,} fields"
        if isinstance(value, int | float) and not abs(value) < 2**63:
            return "a number must be finite, and fit in 64 bits"
        return None
