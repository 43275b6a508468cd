"""SQLite's connections. They are open for writing by default, even under a dataset that only queries."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any

from dlmagic.adapters.base import Adapter, Usage

_QUERY = re.compile(r"\bselect\s", re.IGNORECASE)
_CHANGE = re.compile(
    r"""(^|["';)])\s*(insert|replace|update|delete|create|drop|alter|begin|savepoint|attach)\s""",
    re.IGNORECASE | re.MULTILINE,
)
_WRITING_CALLS = {"commit", "rollback", "executemany", "executescript", "blobopen", "backup", "to_sql"}


class Sqlite(Adapter):
    classes = ("sqlite3.Connection", "sqlite3.Cursor")

    def is_read_only(self, handle: Any, usage: Usage) -> bool:
        """Between transactions, everything is in the file. A library that holds it has statements of its own."""
        if (in_transaction := _in_transaction(self.connection_of(handle))) is None:
            return True
        if in_transaction or _WRITING_CALLS & usage.words or usage.held_by_library:
            return False
        return any(map(_QUERY.search, usage.texts)) and not any(map(_CHANGE.search, usage.texts))

    def connection_of(self, handle: Any) -> Any:
        cursor = sys.modules["sqlite3"].Cursor
        return cursor.connection.__get__(handle) if cursor in type(handle).__mro__ else handle

    def has_uncommitted_changes(self, connection: Any) -> bool:
        return bool(_in_transaction(connection))


def _in_transaction(connection: Any) -> bool | None:
    """None once it is closed."""
    with contextlib.suppress(sys.modules["sqlite3"].Error):
        return bool(sys.modules["sqlite3"].Connection.in_transaction.__get__(connection))
    return None
