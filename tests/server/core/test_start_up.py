"""Settings, migrations and the secret key."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from askonce.db import Connection, Database, sqlite
from askonce.db.postgres.settings import WRITER
from askonce.server.app import open_service
from askonce.server.core import schema
from askonce.server.core.settings import Settings, SetupError
from tests.ops.support import admin
from tests.support.programs import eventually


@pytest.fixture
def open_with(tmp_path, database_url):
    base = {"ASKONCE_DATA": str(tmp_path / "data"), "ASKONCE_DATABASE_URL": database_url}
    return lambda **variables: open_service(Settings.load(base | variables)).close()


def test_a_newer_schema_is_not_opened(open_with, database_url):
    open_with()
    Database(database_url).transact(lambda tx: tx.execute("INSERT INTO schema_migrations VALUES (999, 0)"))
    with pytest.raises(SetupError, match=r"schema version 999.*Upgrade askonce"):
        open_with()


def test_a_migration_applies_once_and_a_failing_one_leaves_nothing(open_with, database_url, monkeypatch):
    open_with()
    released, addition = schema.migrations(), "CREATE TABLE added (id $key PRIMARY KEY);\n"
    monkeypatch.setattr(schema, "migrations", lambda: [*released, addition + "SELECT * FROM missing;\n"])
    with pytest.raises(SetupError, match="missing"):
        open_with()
    monkeypatch.setattr(schema, "migrations", lambda: [*released, addition])
    open_with()
    open_with()
    assert Database(database_url).read(lambda db: db.execute("SELECT count(*) FROM added")) == [(0,)]


def test_another_secret_key_is_refused(open_with, tmp_path):
    open_with()
    open_with(ASKONCE_SECRET_KEY=(tmp_path / "data" / "secret.key").read_text() + "\r\n")
    with pytest.raises(SetupError, match="not the one that this database was set up with"):
        open_with(ASKONCE_SECRET_KEY="x" * 32)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("ASKONCE_SECRET_KEY", "short", "at least 32"),
        ("ASKONCE_LOG_LEVEL", "loud", "^ASKONCE_LOG_LEVEL must be"),
        ("ASKONCE_LOG_FORMAT", "xml", "^ASKONCE_LOG_FORMAT must be"),
        ("ASKONCE_MAX_CONNECTIONS", "many", "^ASKONCE_MAX_CONNECTIONS must be"),
        ("ASKONCE_METRICS_TOKEN", "hush", "^ASKONCE_METRICS_TOKEN must be"),
        ("ASKONCE_TRUSTED_PROXIES", "*", "^ASKONCE_TRUSTED_PROXIES must be"),
        *(("ASKONCE_RETENTION_DAYS", days, "a whole number of days") for days in ("0", "-1", "30d", "0.5")),
        ("ASKONCE_PUBLIC_URL", "ask.example.com", "ASKONCE_PUBLIC_URL"),
        ("ASKONCE_PUBLIC_URL", "https://example.com/ask", "no path"),
        ("ASKONCE_DATABASE_URL", "mysql://user:hush@host/db", "postgresql://"),
        ("ASKONCE_DATABASE_URL", "postgresql://user:hush%zz@127.0.0.1/db", "malformed"),
        ("ASKONCE_DATABASE_URL", "sqlite:////no/such/folder/x.db", "/no/such/folder"),
        ("ASKONCE_DATA", "/dev/null/data", "ASKONCE_DATA"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(tmp_path, name, value, cause):
    with pytest.raises(SetupError, match=cause) as refused:
        open_service(Settings.load({"ASKONCE_DATA": str(tmp_path), name: value}))
    assert "hush" not in str(refused.value)


def test_the_public_url_is_read_as_people_write_it(tmp_path):
    settings = Settings.load(
        {"ASKONCE_DATA": str(tmp_path), "ASKONCE_PUBLIC_URL": "HTTPS://Ask.Example.com:443/\n"}
    )
    assert settings.public_url == "https://ask.example.com"


def test_settings_are_read_as_people_type_them(tmp_path):
    typed = {"ASKONCE_LOG_LEVEL": "WARNING", "ASKONCE_TRUSTED_PROXIES": "10.0.0.5, 172.16.0.1/12,"}
    settings = Settings.load({"ASKONCE_DATA": str(tmp_path), **typed})
    assert (settings.log_level, settings.trusted_proxies) == ("warning", ["10.0.0.5/32", "172.16.0.0/12"])
    assert settings.retention_days is None


def test_a_lost_secret_key_is_named_and_not_replaced(open_with, tmp_path):
    open_with()
    (key := tmp_path / "data" / "secret.key").unlink()
    with pytest.raises(SetupError, match=r"secret key is lost.*secret\.key is missing"):
        open_with()
    assert not key.exists()


def test_an_admin_command_does_not_upgrade(open_with, database_url, tmp_path, monkeypatch):
    open_with()
    known = schema.migrations()
    monkeypatch.setattr(schema, "migrations", lambda: [*known, "CREATE TABLE added (id $key)"])
    result = admin("list-sources", ASKONCE_DATA=tmp_path / "data", ASKONCE_DATABASE_URL=database_url)
    assert (result.exit_code, "start `askonce serve`" in result.stderr) == (1, True)
    assert "added" not in Database(database_url).read(Connection.table_names)


def test_a_server_waits_out_anothers_long_upgrade(open_with, database_url, monkeypatch, caplog):
    open_with()
    monkeypatch.setattr(sqlite, "_LOCK_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setitem(WRITER, "lock_timeout", "'50ms'")
    with ThreadPoolExecutor() as pool, closing(Database(database_url).connect(writes=True)) as upgrading:
        upgrading.begin(lasting=True)
        upgrading.lock(["schema"])
        upgrading.flush()
        starting = pool.submit(open_with)
        eventually(lambda: starting.done() or "Waiting for the database" in caplog.text)
        upgrading.execute("COMMIT")
        starting.result()
