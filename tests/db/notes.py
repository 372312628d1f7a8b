"""A small table to try the database with."""

from askonce.db import Columns, Database

NOTE = Columns(id=str, size=int, body=bytes)
SCHEMA = "CREATE TABLE notes (id $key PRIMARY KEY, size $int, body $blob) $strict; -- a comment; no more"


def with_notes(url):
    database = Database(url)
    database.transact(lambda tx: tx.execute_script(SCHEMA))
    return database


def insert(tx, notes):
    tx.execute_batch("INSERT INTO notes SELECT * FROM batch", NOTE, notes)
    return ["stored"] * len(notes)


def stored(database):
    return database.read(lambda db: db.execute("SELECT * FROM notes ORDER BY id"))
