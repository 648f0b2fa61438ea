"""Column types, and passing many rows to one statement."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any
from uuid import UUID

from pydantic_core import to_json
from sqlalchemy import (
    BindParameter,
    Boolean,
    ColumnElement,
    DateTime,
    Dialect,
    LargeBinary,
    SmallInteger,
    Table,
    TableValuedAlias,
    TypeDecorator,
    Uuid,
    and_,
    any_,
    bindparam,
    column,
    false,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, Insert, insert
from sqlalchemy.types import Text, TypeEngine

Time = DateTime(timezone=True)
Name = Text(collation="C")
"""Text that compares as bytes."""


class Sha256(TypeDecorator[str]):
    """Hex in Python, bytea in the database."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else bytes.fromhex(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.hex()


class State(TypeDecorator[StrEnum]):
    """A name in Python, its index as a smallint in the database."""

    impl = SmallInteger
    cache_ok = True

    def __init__(self, states: type[StrEnum]) -> None:
        super().__init__()
        self.states = states
        self._by_number = tuple(states)

    def process_bind_param(self, value: StrEnum | None, dialect: Dialect) -> int | None:
        return None if value is None else self._by_number.index(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> StrEnum | None:
        return None if value is None else self._by_number[value]


class Literals(TypeDecorator[Sequence[object]]):
    """An array of ids or checksums, which need no quoting. As one text it costs a tenth of the driver's encoding."""

    impl = Text
    cache_ok = True

    def __init__(self, of: type[TypeEngine[Any]]) -> None:
        super().__init__()
        self.of = of

    def process_bind_param(self, value: Sequence[object] | None, dialect: Dialect) -> str:
        return ",".join(map(str, value or ()))

    def bind_expression(self, bindvalue: BindParameter[Any]) -> ColumnElement[Any]:
        return func.string_to_array(bindvalue, literal_column("','"), literal_column("'None'")).cast(ARRAY(self.of))


def _array_of(type_: TypeEngine[Any]) -> TypeEngine[Any]:
    return Literals(Uuid) if isinstance(type_, Uuid) else ARRAY(Text(), dimensions=1)


def among(target: ColumnElement[Any], values: Sequence[object]) -> ColumnElement[bool]:
    """`IN` for ids or texts, with one parameter however many values there are."""
    return target == any_(bindparam(None, values, _array_of(target.type)))


def among_given(target: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """`among`, for a statement that is built once and given its values each time it runs."""
    return target == any_(bindparam(parameter, type_=_array_of(target.type)))


def given_keys() -> TableValuedAlias:
    """The parameter `keys` as a table, with the column `key`."""
    texts = func.unnest(bindparam("keys", type_=ARRAY(Text, dimensions=1)))
    return texts.table_valued(column("key", Text)).render_derived()


def unindexed(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Conditions that PostgreSQL only checks on rows that it has found by other means.

    Stale statistics can call a partial index empty, and the planner would then read all of it for each batch.
    """
    return func.coalesce(and_(true(), *conditions), false(), type_=Boolean) if conditions else true()


UNSYNCED = (
    select(func.set_config(literal_column("'synchronous_commit'"), literal_column("'off'"), true()))
    .scalar_subquery()
    .is_not(None)
)
"""A condition that always holds, and lets its transaction end before the disk has it. A crash may then lose that."""


def with_ids(table: Table, ids: Sequence[UUID], *only: ColumnElement[bool]) -> ColumnElement[bool]:
    """Those of these rows that meet the conditions, always found by the primary key."""
    return and_(among(table.c.id, ids), unindexed(*only))


def from_hex(text: ColumnElement[Any]) -> ColumnElement[str]:
    return func.decode(text, literal_column("'hex'"), type_=Sha256)


def to_hex(checksum: ColumnElement[Any]) -> ColumnElement[str]:
    return func.encode(checksum, literal_column("'hex'"), type_=Text)


class Rows:
    """Many blobs as a relation in one statement, so that the counting triggers run once for all of them.

    They travel as JSON, which pydantic writes and PostgreSQL reads with no work in Python for each value.
    """

    def __init__(self, table: Table, *names: str) -> None:
        self._table = table
        fields = [column("sha256", Text) if name == "checksum" else column(name, table.c[name].type) for name in names]
        document = bindparam("rows", type_=Text).cast(JSON)
        relation = func.json_to_recordset(document).table_valued(*fields).render_derived(with_types=True)
        self.c = {name: from_hex(relation.c.sha256) if name == "checksum" else relation.c[name] for name in names}

    def insert(self, *only: ColumnElement[bool], **more: ColumnElement[Any]) -> Insert:
        values = self.c | more
        return insert(self._table).from_select(list(values), select(*values.values()).where(*only))

    @staticmethod
    def of(blobs: Sequence[object]) -> dict[str, str]:
        """The statement's parameter, from models or dictionaries."""
        return {"rows": to_json(blobs).decode()}
