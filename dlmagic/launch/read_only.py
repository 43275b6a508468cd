"""What a library says of its own handle. This can only clear one that would else count as a writer."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any

from dlmagic.launch.reach import Reach, named
from dlmagic.probe import code, objects
from dlmagic.record.model import Finding

_SQL_QUERY = re.compile(r"\bselect\s", re.IGNORECASE)
_SQL_CHANGE = re.compile(
    r"""(^|["';)])\s*(insert|replace|update|delete|create|drop|alter|begin|savepoint|attach)\s""",
    re.IGNORECASE | re.MULTILINE,
)
_SQLITE_WRITING = {"commit", "rollback", "executemany", "executescript", "blobopen", "backup", "to_sql"}


def is_read_only(value: Any, reach: Reach) -> bool:
    if objects.is_a(value, "h5py._objects", "ObjectID"):
        with contextlib.suppress(ValueError, RuntimeError, TypeError):  # closed, or in no file
            return bool(sys.modules["h5py"].h5i.get_file_id(value).get_intent() == sys.modules["h5py"].h5f.ACC_RDONLY)
        return True
    if objects.is_a(value, "lmdb", "Environment"):
        with contextlib.suppress(sys.modules["lmdb"].Error):  # closed
            return bool(value.flags()["readonly"])
        return True
    if (connection := _connection_of(value)) is not None:
        return _is_only_queried(connection, reach)
    return objects.attributes(value).get("_readonly") is True


def uncommitted(reach: Reach) -> dict[int, Finding]:
    """By connection. SQL may come from beyond reach, such as a file, and then its loss must not be silent."""
    notes: dict[int, Finding] = {}
    for node in reach.nodes if "sqlite3" in sys.modules else ():
        if (connection := _connection_of(node.value)) is not None and _in_transaction(connection):
            title = f"The cell left a transaction open on {named(node)}, and its changes ended with the subprocess."
            fix = "Commit inside the cell, or use --launch kernel."
            notes.setdefault(id(connection), Finding("cut-off", "info", title, fix=fix))
    return notes


def _connection_of(value: Any) -> Any:
    if objects.is_a(value, "sqlite3", "Cursor"):
        return sys.modules["sqlite3"].Cursor.connection.__get__(value)
    return value if objects.is_a(value, "sqlite3", "Connection") else None


def _in_transaction(connection: Any) -> bool | None:
    """None once it is closed."""
    with contextlib.suppress(sys.modules["sqlite3"].Error):
        return bool(sys.modules["sqlite3"].Connection.in_transaction.__get__(connection))
    return None


def _is_only_queried(connection: Any, reach: Reach) -> bool:
    """SQLite opens for writing by default, also under a dataset. Between transactions, all is in the file."""
    if (in_transaction := _in_transaction(connection)) is None:
        return True
    if in_transaction or _SQLITE_WRITING & reach.words or not _is_the_users(connection, reach):
        return False
    return any(map(_SQL_QUERY.search, reach.texts)) and not any(map(_SQL_CHANGE.search, reach.texts))


def _is_the_users(connection: Any, reach: Reach) -> bool:
    """A library that holds it has statements of its own."""
    return all(_holds_no_statements(type(holder.value)) for holder in reach.holders.get(id(connection), ()))


def _holds_no_statements(cls: type) -> bool:
    return code.is_user_class(cls) or code.module_of(cls) in ("builtins", "functools", "sqlite3")
