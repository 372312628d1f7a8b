"""The server's settings, read from the environment and the data folder."""

import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self
from urllib.parse import urlsplit

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8642
SECRET_KEY_FILE = "secret.key"
DATABASE_FILE = "askonce.db"
_ADDRESS_FILE = "address"
_MIN_SECRET_LENGTH = 32


class SetupError(Exception):
    """The server cannot start as it is set up. The message says what to change."""


@dataclass(frozen=True)
class Settings:
    data: Path
    public_url: str
    database_url: str = field(repr=False)
    secret_key: str = field(repr=False)
    #: Every non-empty `ASKONCE_…` variable, for the features that parse their own.
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def load(cls, environ: Mapping[str, str] = os.environ, *, listening_at: str | None = None) -> Self:
        """Read the settings, creating the data folder and the secret key if they are needed and missing."""
        variables = {
            name: value.strip()
            for name, value in environ.items()
            if name.startswith("ASKONCE_") and value.strip()
        }
        data = data_folder(variables)
        try:
            if not {"ASKONCE_DATABASE_URL", "ASKONCE_SECRET_KEY"} <= variables.keys():
                data.mkdir(mode=0o700, parents=True, exist_ok=True)
            secret_key = variables.get("ASKONCE_SECRET_KEY") or _stored_secret_key(data / SECRET_KEY_FILE)
        except OSError as error:
            raise SetupError(
                f"Cannot use the data folder {data} ({error.strerror}); set ASKONCE_DATA."
            ) from error
        if len(secret_key) < _MIN_SECRET_LENGTH:
            raise SetupError(
                f"The secret key needs at least {_MIN_SECRET_LENGTH} characters: `openssl rand -hex 32`."
            )
        return cls(
            data=data,
            public_url=_origin(variables.get("ASKONCE_PUBLIC_URL") or _own_address(data, listening_at)),
            database_url=variables.get("ASKONCE_DATABASE_URL") or f"sqlite:///{data / DATABASE_FILE}",
            secret_key=secret_key,
            variables=variables,
        )


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    return Path(environ.get("ASKONCE_DATA", "").strip() or "askonce-data").expanduser().absolute()


def _stored_secret_key(path: Path) -> str:
    if not path.exists():
        # Linked into place whole, so that processes starting together agree on one key.
        with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(32) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text(encoding="utf-8-sig").strip()


def _own_address(data: Path, listening_at: str | None) -> str:
    """Where the server listens, noted in the data folder so that `askonce admin` prints working links."""
    with suppress(OSError):
        if listening_at is None:
            return (data / _ADDRESS_FILE).read_text()
        (data / _ADDRESS_FILE).write_text(listening_at)
    return listening_at or f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"


def _origin(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_bare = not (parts.path.strip("/") or parts.query or parts.fragment or parts.username)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_bare:
            default_port = ":443" if parts.scheme == "https" else ":80"
            return f"{parts.scheme}://{parts.netloc.lower().removesuffix(default_port)}"
    raise SetupError("ASKONCE_PUBLIC_URL must be an origin with no path, such as https://ask.example.com.")
