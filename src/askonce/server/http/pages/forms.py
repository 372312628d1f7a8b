"""What the account and admin forms share."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from starlette.responses import Response

from askonce.protocol.errors import Code, Refusal
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.request import PageRequest

Handler = Callable[..., Awaitable[Response]]

_MENDABLE = {Code.VALIDATION_ERROR, Code.ALREADY_EXISTS, Code.INVALID_STATE, Code.RATE_LIMITED}


def refused_on(page: Handler) -> Callable[[Handler], Handler]:
    """Show a refusal that the person can mend on the form's own page, with what they typed still in it.

    `page` takes the path's parameters, and passes the rest of its named arguments to `PageRequest.render`.
    """

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        async def handle(request: PageRequest, **path: Any) -> Response:
            try:
                return await handler(request, **path)
            except Refusal as refusal:
                if refusal.code not in _MENDABLE:
                    raise
                return await page(request, **path, status=refusal.code.status, error=in_words(refusal))

        return handle

    return decorate


def edited(form: Fields, values: dict[str, Any]) -> dict[str, Any]:
    """Leave out each field that is as its page showed it, so that a stale page undoes nobody's change."""
    return {
        name: value for name, value in values.items() if set(form.all(name)) != set(form.all(f"was.{name}"))
    }


def in_words(refusal: Refusal) -> str:
    """`policy.required_approvals: …` becomes `Required approvals: …`."""
    field: str = refusal.details.get("field", "")
    return field.rpartition(".")[2].replace("_", " ").capitalize() + refusal.message.removeprefix(field)
