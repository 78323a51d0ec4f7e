"""Opening SQLite databases on any file system, including network shares."""

import os
import sqlite3
from pathlib import Path, PurePath
from urllib.parse import quote


def open_database(path: Path, read_only: bool = False) -> sqlite3.Connection:
    """Open a database without file locks, which many network file systems do not provide.

    The caller must ensure that only one connection writes to the file at a time.

    Args:
        path: The database file. It is created if it is missing, unless `read_only` is set.
        read_only: Open the file as immutable: nothing may write to it while it is open.
    """
    parameters = "mode=ro&immutable=1" if read_only else "nolock=1"
    uri = f"{format_database_uri(path.absolute())}?{parameters}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False)


def format_database_uri(path: PurePath) -> str:
    """Return the SQLite URI of the absolute `path`.

    `PurePath.as_uri` puts the server of a UNC path in the URI's authority, which SQLite rejects.
    """
    return "file:///" + quote(os.fsencode(path.as_posix().removeprefix("/")), safe="/:")
