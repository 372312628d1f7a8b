"""What a form's handler needs: typed input, refusals beside their fields, and care with stale pages."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, inspect
from starlette.responses import Response

from askonce.protocol.decoding import convert
from askonce.protocol.errors import Code, Refusal
from askonce.server.core import credentials
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.numbers import read_number
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest

Handler = Callable[..., Awaitable[Response]]
Body = TypeVar("Body", bound=Struct)

_CONFIRMED_FIELD = "_confirmed"
ALREADY_SENT = "This form was already sent, with other values, and that took effect."
_SEND_AGAIN = f"{ALREADY_SENT} What you typed since is not recorded unless you send it again."


def refused_on(page: Handler) -> Callable[[Handler], Handler]:
    """Show a refusal on the form's own page, as that is now, with what was typed still in it.

    `page` takes the path's parameters.
    """

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        async def handle(request: PageRequest, **path: Any) -> Response:
            try:
                return await handler(request, **path)
            except Refusal as refusal:
                # It may have taken effect. A reload keeps the form's key, where a new form would not.
                if refusal.code.status >= 500:
                    raise
                is_reused = refusal.code is Code.IDEMPOTENCY_KEY_REUSED
                request.refuse(Refusal(refusal.code, _SEND_AGAIN) if is_reused else refusal)
                return await page(request, **path)

        return handle

    return decorate


def parse(
    request: PageRequest,
    kind: type[Body],
    values: Mapping[str, Any] | None = None,
    /,
    **checks: Callable[[Any], object],
) -> Body:
    """Make an operation's body from a form, or refuse with every problem that it has.

    `values` are by default the form's fields of the same names. A number is read as people write it, and a
    blank one is left out. Each of `checks` is a rule that the operation applies to the field of that name.
    """
    if values is None:
        values = {name: request.form.text(name) for name in kind.__struct_fields__ if name in request.form}
    read: dict[str, Any] = {}
    with Problems() as problems:
        for field in msgspec.structs.fields(kind):
            if field.name in values or field.required:
                with problems.noted():
                    read |= _read_field(request, field, values.get(field.name), checks)
    return convert(read, kind, strict=False)


def _read_field(
    request: PageRequest, field: msgspec.structs.FieldInfo, value: Any, checks: dict[str, Any]
) -> dict[str, Any]:
    described = inspect.type_info(field.type)
    while isinstance(described, inspect.Metadata):
        described = described.type
    kinds = [getattr(one, "type", one) for one in getattr(described, "types", [described])]
    if isinstance(described, inspect.StructType) and isinstance(value, Mapping):
        return {field.name: msgspec.to_builtins(parse(request, described.cls, value, **checks))}
    is_whole = not any(isinstance(one, inspect.FloatType) for one in kinds)
    if isinstance(value, str) and any(isinstance(one, inspect.IntType | inspect.FloatType) for one in kinds):
        may_be_blank = not value.strip() and any(isinstance(one, inspect.NoneType) for one in kinds)
        value = None if may_be_blank else read_number(field.name, value, whole=is_whole)
    if value is not None or field.required:
        alone = msgspec.defstruct("Field", [(field.name, field.type)])
        checked = getattr(convert({field.name: value}, alone, strict=False), field.name)
        if check := checks.get(field.name):
            check(checked)
    return {field.name: value}


def edited(form: Fields, values: dict[str, Any]) -> dict[str, Any]:
    """Leave out each field that is as its page showed it, so that a stale page undoes nobody's change."""
    return {name: value for name, value in values.items() if form.is_edited(name)}


def require_current(form: Fields, **saved: object) -> None:
    """Refuse an edit to a field that somebody else has changed since its page was drawn.

    Each of `saved` is what the field would show now: a value, or a list of those that are ticked.
    """
    with Problems() as problems:
        for name, value in saved.items():
            now = [str(one) for one in value] if isinstance(value, list) else [str(value)]
            if form.is_edited(name) and set(now) not in (set(form.was(name)), set(form.all(name))):
                shown = "" if isinstance(value, list) else f" It is now “{str(value)[:500]}”."
                problem = f"was changed while your page was open.{shown} Save again to replace that."
                problems.add(Refusal(Code.INVALID_STATE, f"{name}: {problem}", field=name, saved=now))


def ask_first(request: PageRequest, heading: str, warnings: list[str], button: str) -> Response | None:
    """A page that warns, and sends the same form again if the person agrees. `None` means go ahead."""
    if not warnings or is_confirmed(request):
        return None
    sent = [(name, value) for name, values in request.form.values.items() for value in values]
    return request.render(
        "confirm.html",
        heading=heading,
        warnings=warnings,
        button=button,
        sent=[*sent, (_CONFIRMED_FIELD, "yes")],
    )


def is_confirmed(request: PageRequest) -> bool:
    return _CONFIRMED_FIELD in request.form


class Secret(NamedTuple):
    """For `ui.secrets`. A reload replays the answer that held a secret, which may have ended since."""

    text: str
    works: bool


async def secret(request: PageRequest, text: str) -> Secret:
    """`text` is a key, a token, or a link or command that holds one."""
    searches = ((kind, re.search(rf"{prefix}\w+", text)) for kind, prefix in credentials.PREFIXES.items())
    kind, held = next((kind, found[0]) for kind, found in searches if found)
    holder = await request.context.read(lambda db, _: credentials.holder_of(db, kind, held, db.now_ms()))
    return Secret(text, holder is not None)
