"""Who is asking: a Source through one of its keys, a person, or the server itself."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Environment
from askonce.protocol.responses import Actor, How, Reviewer
from askonce.protocol.sources import SourcePolicy


class Role(StrEnum):
    LIVE_KEY = "a Source's live key"
    TEST_KEY = "a Source's test key"
    REVIEWER = "a reviewer's token"
    ADMIN = "an admin's token"
    AUDITOR = "an auditor's token"
    NOBODY = "no credential"


SOURCES = frozenset({Role.LIVE_KEY, Role.TEST_KEY})
PEOPLE = frozenset({Role.REVIEWER, Role.ADMIN, Role.AUDITOR})
#: The people who may change anything beyond their own account.
REVIEWERS = frozenset({Role.REVIEWER, Role.ADMIN})
#: The people who may read the whole record.
AUDITORS = frozenset({Role.AUDITOR, Role.ADMIN})
ADMINS = frozenset({Role.ADMIN})
EVERYONE = frozenset(Role)
#: Begins a group's name, wherever reviewers are named.
GROUP = "group:"


class Source(Struct, frozen=True):
    id: str
    name: str
    policy: SourcePolicy
    rules_version: int = 0
    #: Of the text of its rules. Empty if there are none.
    rules_digest: str = ""
    #: Where its questions are posted. Empty if nowhere.
    slack_channel: str = ""


class Person(Struct, frozen=True):
    id: str
    email: str
    display_name: str | None
    is_admin: bool
    is_active: bool
    #: What else a request's `requested_by` may call them, such as a CI login. Each is a `normal_name`.
    other_names: tuple[str, ...] = ()
    is_auditor: bool = False
    #: Each begins with `GROUP`.
    groups: tuple[str, ...] = ()
    #: The sign-in provider has refused them, and they have not signed in there since.
    is_disowned: bool = False
    #: Those who are away now. Whom they stand in for themselves is left out, since it is not passed on.
    stands_in_for: tuple["Person", ...] = ()

    @property
    def can_decide(self) -> bool:
        return self.is_active and not self.is_auditor

    @property
    def sees_everything(self) -> bool:
        return self.is_admin or self.is_auditor

    @property
    def actor(self) -> Actor:
        return Actor("user", self.id, self.email)

    @property
    def as_reviewer(self) -> Reviewer:
        return Reviewer(self.id, self.email, self.display_name)


class Caller(Struct, frozen=True):
    role: Role
    actor: Actor
    #: The hash of the key, token or session, which every read and write checks again.
    credential: str | None

    @property
    def key_scope(self) -> str:
        """Idempotency keys of different scopes never meet."""
        return self.actor.id or self.role.name


class SourceCaller(Caller, frozen=True):
    source: Source
    environment: Environment

    @property
    def key_scope(self) -> str:
        return f"{self.source.id}/{self.environment}"

    @property
    def may_answer_itself(self) -> bool:
        return self.environment == "test" or self.source.policy.allow_self_resolve


class PersonCaller(Caller, frozen=True):
    person: Person
    #: What a decision records of how they came.
    how: How | None = None


class Stopped(Caller, frozen=True):
    """The holder of a key or token that is known and does not work, who may be told why."""

    cause: str
    message: str

    @property
    def refusal(self) -> Refusal:
        return Refusal(Code.UNAUTHORIZED, self.message, cause=self.cause)


SYSTEM = Actor("system")
NOBODY = Caller(Role.NOBODY, SYSTEM, None)
#: Whoever can open the database: `askonce admin`, and the server's own workers.
OPERATOR = Caller(Role.ADMIN, Actor("system", name="operator"), None)


def as_source(source: Source, environment: Environment, credential: str | None) -> SourceCaller:
    role = Role.LIVE_KEY if environment == "live" else Role.TEST_KEY
    return SourceCaller(role, Actor("source", source.id, source.name), credential, source, environment)


def on_behalf_of(source: Source, environment: Environment) -> SourceCaller:
    """The server, as it raises or closes one of a Source's Actions."""
    return replace(as_source(source, environment, None), actor=Actor("system", name="askonce"))


def as_person(person: Person, credential: str | None, how: How | None = None) -> PersonCaller:
    role = Role.ADMIN if person.is_admin else Role.AUDITOR if person.is_auditor else Role.REVIEWER
    return PersonCaller(role, person.actor, credential, person, how)


def require_role(caller: Caller | None, roles: frozenset[Role]) -> Caller:
    """Return the caller if it has one of the roles. `None` stands for a credential that does not work."""
    if caller is None:
        raise Refusal(Code.UNAUTHORIZED, "This key, token or session is unknown, expired or revoked.")
    if type(caller) is Stopped:
        raise caller.refusal
    if caller.role in roles:
        return caller
    if caller.role is Role.AUDITOR and Role.REVIEWER in roles:
        raise Refusal(Code.FORBIDDEN, "An auditor only reads. An admin can make you a reviewer.")
    wanted = " or ".join(role for role in Role if role in roles - {Role.AUDITOR})
    if caller.role is Role.NOBODY:
        raise Refusal(Code.UNAUTHORIZED, f"Send {wanted} in the header `Authorization: Bearer …`.")
    raise Refusal(Code.FORBIDDEN, f"This needs {wanted}, not {caller.role}.")


def normal_name(name: str) -> str:
    """An email address or user id as it is stored."""
    return name.strip().lower()
