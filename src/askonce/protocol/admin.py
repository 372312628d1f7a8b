"""The bodies and responses of the admin API."""

from msgspec import Struct, field

from askonce.protocol.fields import Input, Name
from askonce.protocol.sources import SourcePolicy


class AddSource(Input):
    name: Name
    policy: SourcePolicy = field(default_factory=SourcePolicy)


class NewSource(Struct):
    """The only time that these secrets are shown."""

    id: str
    live_key: str
    test_key: str
    webhook_secret: str


class AddUser(Input):
    email: Name
    is_admin: bool = False
    with_token: bool = False


class NewUser(Struct, omit_defaults=True):
    id: str
    invite_url: str
    token: str | None = None
