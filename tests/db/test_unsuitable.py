import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from askonce.db import Database, UnsuitableError
from tests.db.notes import insert, stored, with_notes
from tests.support.server import ServerProcess


def encoded(postgres, encoding):
    return postgres.new_database(f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")


def test_an_old_sqlite_is_refused_by_its_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(UnsuitableError, match=r"SQLite 3\.34\.1.* 3\.37 or later"):
        with_notes(f"sqlite:///{tmp_path}/notes.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("writes", [True, False])
def test_a_narrow_encoding_is_refused_by_its_name(postgres, routed, writes):
    with pytest.raises(UnsuitableError, match=r"LATIN1.*ENCODING 'UTF8'"):
        Database(routed(encoded(postgres, "LATIN1"))).connect(writes=writes)


def test_sql_ascii_holds_any_text(postgres, routed):
    notes = [("é😀\x01\u2028\\u00e9", 1, b"\xff")]
    with closing(with_notes(routed(encoded(postgres, "SQL_ASCII")))) as database:
        database.transact(lambda tx: insert(tx, notes))
        assert stored(database) == notes
        assert database.read(lambda db: db.execute("SELECT size FROM notes WHERE id LIKE ?", "%😀%")) == [
            (1,)
        ]


def test_the_server_says_why_and_exits(postgres, tmp_path):
    environ = ServerProcess(tmp_path / "data", ASKONCE_DATABASE_URL=encoded(postgres, "LATIN1")).environ
    serve = [sys.executable, "-m", "askonce", "serve", "--port=0"]
    refused = subprocess.run(serve, env=environ, capture_output=True, text=True)
    [line] = refused.stderr.splitlines()
    assert (refused.returncode, "the encoding LATIN1" in line) == (1, True)
