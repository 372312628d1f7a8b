"""Every setting of the server, read once from the environment and the data folder."""

import os
import re
import secrets
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from askonce.db import Connection, Database, DatabaseError
from askonce.server.core.relying_party import RelyingParty

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8642
SECRET_KEY_FILE = "secret.key"
DATABASE_FILE = "askonce.db"
_ADDRESS_FILE = "address"
_MIN_SECRET_LENGTH = 32
_WAYS_IN = frozenset({"password", "passkey", "sso"})
DISCOVERY_PATH = "/.well-known/openid-configuration"
HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")

# Each is the field of the same name: its type, and that type in words.
_PLAIN: dict[str, tuple[Any, str]] = {
    "ASKONCE_LOG_LEVEL": (Literal["info", "warning", "error"], "info, warning or error"),
    "ASKONCE_LOG_FORMAT": (Literal["json", "text"], "json or text"),
    "ASKONCE_MAX_CONNECTIONS": (Annotated[int, Meta(ge=8)], "a whole number, at least 8"),
    "ASKONCE_METRICS_TOKEN": (
        Annotated[str, Meta(min_length=16)],
        "at least 16 characters long: `openssl rand -hex 16`",
    ),
    "ASKONCE_RETENTION_DAYS": (
        Annotated[int, Meta(ge=1, le=36_500)],
        "a whole number of days from 1 to 36500, or unset to keep everything",
    ),
}


class SetupError(Exception):
    """The server cannot start as it is set up. The message says what to change."""


@dataclass(frozen=True)
class Allowed:
    """Where webhooks may go besides public addresses."""

    hosts: frozenset[str]
    networks: tuple[IPv4Network | IPv6Network, ...]


@dataclass(frozen=True)
class Provider:
    """For single sign-on."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    name: str
    #: People with an address at one of these domains get a reviewer's account without an invitation.
    signup_domains: frozenset[str]
    #: Empty, they are chosen from what the provider offers.
    scopes: tuple[str, ...] = ()
    groups_claim: str = "groups"
    #: How long the provider's last word for a person holds.
    grace_hours: int = 168


@dataclass(frozen=True)
class Settings:
    data: Path
    public_url: str
    database_url: str = field(repr=False)
    secret_key: str = field(repr=False)
    #: Every non-empty `ASKONCE_…` variable, as it was given.
    variables: Mapping[str, str] = field(repr=False)
    trusted_proxies: list[str]
    callback_allow: Allowed
    provider: Provider | None
    #: The ways of signing in that are allowed, where they are possible.
    sign_in: frozenset[str] = _WAYS_IN
    #: Unset, these two suit a terminal if the log goes to one, and a log collector if not.
    log_level: str | None = None
    log_format: str | None = None
    max_connections: int = 20_000
    metrics_token: str | None = field(default=None, repr=False)
    retention_days: int | None = None

    @property
    def issuer(self) -> str | None:
        return self.provider.issuer if self.provider else None

    @property
    def is_single_sign_on_only(self) -> bool:
        return self.sign_in == {"sso"}

    @classmethod
    def load(cls, environ: Mapping[str, str] = os.environ, *, listening_at: str | None = None) -> Self:
        """Read the settings, creating the data folder and the secret key if they are needed and missing."""
        variables = {
            name: value.strip()
            for name, value in environ.items()
            if name.startswith("ASKONCE_") and value.strip()
        }
        data = data_folder(variables)
        database_url = variables.get("ASKONCE_DATABASE_URL") or f"sqlite:///{data / DATABASE_FILE}"
        try:
            if not {"ASKONCE_DATABASE_URL", "ASKONCE_SECRET_KEY"} <= variables.keys():
                data.mkdir(mode=0o700, parents=True, exist_ok=True)
            secret_key = variables.get("ASKONCE_SECRET_KEY") or _stored_secret_key(
                data / SECRET_KEY_FILE, database_url
            )
        except OSError as error:
            raise SetupError(
                f"Cannot use the data folder {data} ({error.strerror}); set ASKONCE_DATA."
            ) from error
        if len(secret_key) < _MIN_SECRET_LENGTH:
            raise SetupError(
                f"The secret key needs at least {_MIN_SECRET_LENGTH} characters: `openssl rand -hex 32`."
            )
        public_url = _origin(variables.get("ASKONCE_PUBLIC_URL") or _own_address(data, listening_at))
        provider = _provider(variables)
        return cls(
            data=data,
            public_url=public_url,
            database_url=database_url,
            secret_key=secret_key,
            variables=variables,
            trusted_proxies=_proxies(variables.get("ASKONCE_TRUSTED_PROXIES", "127.0.0.1,::1")),
            callback_allow=_allowed(variables.get("ASKONCE_CALLBACK_ALLOW", "")),
            provider=provider,
            sign_in=_ways_in(variables.get("ASKONCE_SIGN_IN"), public_url, provider),
            **dict(_plain(name, value) for name, value in variables.items() if name in _PLAIN),
        )


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    return Path(environ.get("ASKONCE_DATA", "").strip() or "askonce-data").expanduser().absolute()


def _stored_secret_key(path: Path, database_url: str) -> str:
    # The second look is for a process that started with this one, and has just made both.
    if not path.exists() and _is_set_up(database_url) and not path.exists():
        raise SetupError(
            f"The secret key is lost: this database was set up with one, and {path} is missing. A new key "
            "could not open it. Put the file back, set ASKONCE_SECRET_KEY to the key, or restore a backup, "
            "which holds it."
        )
    if not path.exists():
        # Linked into place whole, so that processes starting together agree on one key.
        with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(32) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text(encoding="utf-8-sig").strip()


def _is_set_up(database_url: str) -> bool:
    try:
        with closing(Database(database_url)) as database:
            if database.sqlite_path and not database.sqlite_path.exists():
                return False
            return "schema_migrations" in database.read(Connection.table_names)
    except (DatabaseError, ValueError) as error:
        raise SetupError(f"Cannot open the database. {error}") from error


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


def _plain(name: str, value: str) -> tuple[str, Any]:
    kind, in_words = _PLAIN[name]
    try:
        parsed = msgspec.convert(value.lower() if "_LOG_" in name else value, kind, strict=False)
    except msgspec.ValidationError:
        raise SetupError(f"{name} must be {in_words}.") from None
    return name.removeprefix("ASKONCE_").lower(), parsed


def _proxies(setting: str) -> list[str]:
    try:
        return [str(ip_network(entry, strict=False)) for entry in _entries(setting)]
    except ValueError:
        raise SetupError(
            "ASKONCE_TRUSTED_PROXIES must be addresses or networks with commas between, such as "
            "10.0.0.5,172.16.0.0/12."
        ) from None


def _allowed(setting: str) -> Allowed:
    hosts, networks = set(), []
    for entry in _entries(setting):
        try:
            networks.append(ip_network(re.sub(r"^\[(.*)\]$", r"\1", entry), strict=False))
        except ValueError:
            name = entry.removesuffix(".")
            if not HOST_NAME.fullmatch(name) or name.rpartition(".")[2].isdigit():
                raise SetupError(
                    f"ASKONCE_CALLBACK_ALLOW: {entry!r} is not a host name, an address or a network. Leave "
                    "out scheme, port and path, as in: hooks.internal,127.0.0.1,10.2.0.0/16"
                ) from None
            hosts.add(name)
    return Allowed(frozenset(hosts), tuple(networks))


def _provider(variables: Mapping[str, str]) -> Provider | None:
    if not any(name.startswith("ASKONCE_OIDC_") for name in variables):
        return None
    issuer = variables.get("ASKONCE_OIDC_ISSUER", "").removesuffix(DISCOVERY_PATH).rstrip("/")
    if not (issuer and (client_id := variables.get("ASKONCE_OIDC_CLIENT_ID"))):
        raise SetupError("Single sign-on needs both ASKONCE_OIDC_ISSUER and ASKONCE_OIDC_CLIENT_ID.")
    if not _is_secure(issuer):
        raise SetupError("ASKONCE_OIDC_ISSUER must be an https:// URL, unless it is on this machine.")
    domains = _entries(variables.get("ASKONCE_OIDC_SIGNUP_DOMAINS", ""))
    grace = variables.get("ASKONCE_OIDC_GRACE_HOURS", str(Provider.grace_hours))
    if not (re.fullmatch("[0-9]{1,4}", grace) and int(grace)):
        raise SetupError("ASKONCE_OIDC_GRACE_HOURS must be a whole number of hours from 1 to 9999.")
    return Provider(
        issuer=issuer,
        client_id=client_id,
        client_secret=variables.get("ASKONCE_OIDC_CLIENT_SECRET"),
        name=variables.get("ASKONCE_OIDC_NAME", "single sign-on"),
        signup_domains=frozenset(domain.removeprefix("@") for domain in domains),
        scopes=tuple(variables.get("ASKONCE_OIDC_SCOPES", "").replace(",", " ").split()),
        groups_claim=variables.get("ASKONCE_OIDC_GROUPS_CLAIM", Provider.groups_claim),
        grace_hours=int(grace),
    )


def _ways_in(setting: str | None, public_url: str, provider: Provider | None) -> frozenset[str]:
    if setting is None:
        return _WAYS_IN
    ways = frozenset(entry.removesuffix("s") for entry in _entries(setting))
    if not ways or ways - _WAYS_IN:
        raise SetupError("ASKONCE_SIGN_IN must be some of password, passkey and sso, with commas between.")
    if "sso" in ways and not provider:
        raise SetupError(
            "ASKONCE_SIGN_IN names sso, which needs ASKONCE_OIDC_ISSUER and ASKONCE_OIDC_CLIENT_ID."
        )
    if provider and "sso" not in ways:
        raise SetupError("ASKONCE_SIGN_IN leaves out sso. Add it, or unset the ASKONCE_OIDC_ settings.")
    if "passkey" in ways and (obstacle := RelyingParty.at(public_url).obstacle):
        raise SetupError(f"ASKONCE_SIGN_IN names passkey. {obstacle}")
    return ways


def _entries(setting: str) -> list[str]:
    return setting.lower().replace(",", " ").split()


def _is_secure(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))
