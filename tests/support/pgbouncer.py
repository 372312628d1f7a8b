"""A throwaway PgBouncer in transaction mode, in front of a throwaway PostgreSQL."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import eventually, free_port, is_listening, require


class PgBouncer:
    """Use as a context manager. With the default of one session, all clients of a database share it."""

    def __init__(self, postgres, *, sessions=1):
        self.program = require("pgbouncer", "pgbouncer")
        self.postgres, self.sessions, self.port = postgres, sessions, free_port()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="askonce-pgbouncer-"))
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\nlogfile = log\n"
            f"pool_mode = transaction\ndefault_pool_size = {self.sessions}\n"
            "server_round_robin = 1\n"  # So that a client's next transaction gets another session.
            "server_login_retry = 1\n"
            "server_idle_timeout = 30\n"  # Every test has a database, and so a pool, of its own.
        )
        if self.postgres.user:  # It refuses to run as root too.
            shutil.chown(self.folder, self.postgres.user)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self.program, "--quiet", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, user=self.postgres.user, cwd=self.folder)
        eventually(lambda: is_listening(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def url(self, direct_url):
        """The same database, through the pooler."""
        return direct_url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def new_database(self):
        """The URL of a new, empty database, through the pooler."""
        return self.url(self.postgres.new_database())


def session_state(connection):
    """All that a psycopg connection could inherit from the last client of its session."""
    queries = (
        "SELECT pg_backend_pid(), current_user",
        "SELECT name, setting FROM pg_settings",
        "SELECT name FROM pg_prepared_statements",
        "SELECT name FROM pg_cursors",
        "SELECT pg_listening_channels()",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        "SELECT pg_my_temp_schema()",
    )
    return {(query, *row) for query in queries for row in connection.execute(query, prepare=False)}
