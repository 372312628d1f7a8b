import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import URL

from askonce.db import Database, UnavailableError
from askonce.db.postgres import libpq_parameters
from askonce.db.urls import parse
from tests.db.notes import with_notes


@pytest.fixture(scope="module")
def direct(postgres):
    return postgres.new_database()


def understood(url):
    return libpq_parameters(parse(url))


@pytest.mark.parametrize(
    "spelling",
    [
        "postgres://{}",
        " PostgreSQL://{}\r\n",
        "postgresql+psycopg2://{}?sslmode=disable",
        "POSTGRESQL+PSYCOPG://{}?prepare_threshold=0&",
        "postgresql+asyncpg://{}?ssl=disable",
        "postgresql+asyncpg://{}?ssl=False&prepared_statement_cache_size=0&command_timeout=5",
        "postgresql://{}?schema=public&pgbouncer=true&connection_limit=1&pool_timeout=20",
    ],
)
def test_postgresql_as_it_is_pasted(direct, routed, spelling):
    with closing(Database(spelling.format(routed(direct).partition("://")[2]))) as database:
        [(name,)] = database.read(lambda db: db.execute("SELECT current_database()"))
    assert direct.endswith(f"/{name}")


@pytest.mark.parametrize("query", ["ssl=require", "ssl=true", "ssl=verify_full", "sslmode=REQUIRE"])
def test_a_demand_for_tls_is_kept(direct, query):
    with pytest.raises(UnavailableError, match="SSL was required"):
        Database(f"{direct}?{query}".replace("postgresql", "postgresql+asyncpg")).connect(writes=False)


@pytest.mark.parametrize(
    "query",
    ["schema=shop", "search_path=shop", "options=-csearch_path%3Dshop", "options=-c+search_path=shop"],
)
def test_a_schema_is_honoured(postgres, routed, query):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as app:
        app.execute("CREATE SCHEMA shop")
        with_notes(f"{routed(url)}?{query}").close()
        schemas = app.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'notes'").fetchall()
    assert schemas == [("shop",)]


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("postgresql://me@corp:p@ss?#w@db/shop", {"user": "me@corp", "password": "p@ss?#w", "host": "db"}),
        ("postgresql://db/shop?user=me@corp&password=a+b%26", {"user": "me@corp", "password": "a+b&"}),
        ("postgresql://[::1]:5433/shop", {"host": "::1", "port": "5433", "dbname": "shop"}),
        ("postgresql://a:1,b:2/shop", {"host": "a,b", "port": "1,2"}),
        ("postgresql+psycopg2://me@/shop?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("postgresql:///shop?host=/cloudsql/a:b:1", {"host": "/cloudsql/a:b:1"}),
        ("postgresql://db/?options=-c%20work_mem=1MB%20-csearch_path=a", {"options": "-c work_mem=1MB"}),
    ],
)
def test_the_parts_of_a_postgresql_url(url, meant):
    assert understood(url).items() >= meant.items()


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1).filter("***".__ne__))
def test_any_password_that_sqlalchemy_spells_arrives(password):
    url = URL.create("postgresql+asyncpg", "me", password, "db", 5432, "shop", {"ssl": "require"})
    assert understood(url.render_as_string(hide_password=False))["password"] == password
    assert understood(f"postgres://db/shop?password={quote(password, safe='')}")["password"] == password


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://me:hunter2@db/shop", "sqlite:///path"),
        ("host=db password=hunter2", "postgresql://user"),
        ("notes.db", "sqlite:///path"),
        ("sqlite://", "sqlite:///path"),
        ("sqlite+aiosqlite:///:memory:", "sqlite:///path"),
        ("sqlite+pysqlcipher://:hunter2@/notes.db", "sqlite:///path"),
        ("sqlite:///file:notes?mode=memory&uri=true", "parameter mode"),
        ("postgresql://me:hunter2/x@db/shop", "percent-encode"),
        ("postgresql://me:x@y/hunter2@db/shop", "percent-encode"),
        ("postgresql://me:hunter2%zz@db/shop", "percent-encode"),
        ("postgresql://me:hunter2/shop", "malformed"),
        ("postgresql://me:***@db/shop", "hide_password=False"),
        ("postgresql://me:hunter2@db/shop?ssl=maybe", "verify-full"),
        ("postgresql://me:hunter2@db/shop?ssl=require&sslmode=disable", "differ"),
        ("postgresql://me:hunter2@db/shop?sslaccept=strict", "parameter sslaccept"),
    ],
)
def test_an_unusable_url_is_refused_by_its_cause_and_without_its_password(url, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        Database(url)
    assert "hunter2" not in "".join(traceback.format_exception(refused.value))


@pytest.mark.parametrize(
    "url",
    [
        "SQLite:///notes.db",
        "sqlite+aiosqlite:///./notes.db",
        "sqlite+pysqlite:///notes.db?check_same_thread=false&timeout=30",
    ],
)
def test_sqlite_as_it_is_pasted(url):
    assert Database(url).sqlite_path == Path("notes.db").absolute()


def test_a_question_mark_in_a_files_name_stays(tmp_path):
    (tmp_path / "notes.db?timeout=30").touch()
    for name in ("notes.db?timeout=30", "why?a=b/notes.db"):
        assert Database(f"sqlite:///{tmp_path}/{name}").sqlite_path == tmp_path / name
