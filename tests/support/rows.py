"""Rows made in SQL, for tests that need no bytes."""

import hashlib

from tests.support.postgres import sql

CHECKSUM = hashlib.sha256(b"x").hexdigest()


def add_blobs(url, count, type="upload", size=1, **columns):
    """Returns the ids. `columns` are SQL expressions for their states, by default those of copies in place."""
    blob = {
        "id": "uuidv7()",
        "type": f"'{type}'",
        "key": "uuidv7()::text",
        "size": size,
        "checksum": f"'\\x{CHECKSUM}'",
        "content_type": "'text/plain'",
        "metadata": "'{}'",
        "created_at": "now()",
        "created_by": "'test'",
        "changed_at": "now()",
    }

    def insert(table, values, source):
        return f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(map(str, values.values()))} FROM {source}"

    state = {name: name for name in ("id", "type", "size", "checksum")} | {"state": 2, "has_copy": "true"}
    statement = f"WITH new AS ({insert('blobs', blob, f'generate_series(1, {count}) AS n')} RETURNING *) "
    statement += insert("blob_states", state | columns, "new")
    return [id for (id,) in sql(url, f"{statement} RETURNING id")]
