"""Where a request's key is, for senders that know nothing of `Idempotency-Key`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, parse_qsl, urlencode

import msgspec

from askonce.idempotency.errors import KeyInvalidError
from askonce.idempotency.http.bodies import Body
from askonce.idempotency.http.headers import header_names
from askonce.idempotency.runs.scopes import Scope


@dataclass(frozen=True, slots=True)
class KeySource:
    header: bytes = b""
    field: str = ""
    #: Whose keys they are, if not the caller's that the application's own scope finds.
    scope: Callable[[Any], Any] | None = None
    ignored_in_query: frozenset[str] = frozenset()

    @classmethod
    def parse(
        cls, source: str, scope: Scope | Callable[[Any], Any] = None, ignore_query: Collection[str] = ()
    ) -> "KeySource":
        ignored = frozenset([ignore_query] if isinstance(ignore_query, str) else ignore_query)
        kind, _, name = (part.strip() for part in str(source).partition(":"))
        identify = scope if scope is None or callable(scope) else lambda _: scope
        if kind.lower() == "header" and name:
            return cls(header=header_names(name)[0], scope=identify, ignored_in_query=ignored)
        if kind.lower() == "body" and name:
            return cls(field=name, scope=identify, ignored_in_query=ignored)
        raise ValueError(
            f"key_from is 'header:NAME' or 'body:FIELD', such as 'body:data.id'; got {source!r}."
        )

    def __str__(self) -> str:
        return f"the header {self.header.decode()}" if self.header else f"the field {self.field} of the body"

    def lasting_part_of(self, query: bytes) -> str:
        """What tells one endpoint from another, as in /hook?shop=a."""
        pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
        return urlencode(sorted(pair for pair in pairs if pair[0] not in self.ignored_in_query))

    def find_in(self, body: Body, content_type: bytes) -> str | None:
        """The field of a JSON document or a form."""
        data = body.stream().read()
        if b"urlencoded" in content_type.lower() and not data.lstrip().startswith(b"{"):
            return parse_qs(data.decode(errors="replace")).get(self.field, [""])[0]
        try:
            value = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError):
            raise KeyInvalidError(f"The key is {self}, but the body is neither JSON nor a form.") from None
        for step in self.field.split("."):
            if isinstance(value, list) and step.isdecimal():
                value = value[int(step)] if int(step) < len(value) else None
            else:
                value = value.get(step) if isinstance(value, dict) else None
        if value is not None and type(value) not in (str, int):
            raise KeyInvalidError(f"The key is {self}, which must be a string or an integer.")
        return None if value is None else str(value)
