"""The gate as a decorator: how a function call becomes a question."""

import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from askonce.callables import captured_by, is_instance_method, receiver_of
from askonce.client.endpoint import plain
from askonce.client.errors import invalid
from askonce.client.fields import GateFields

#: A `str.format` template over the function's parameters, or a function that takes the same arguments.
Template = str | Callable[..., str]


class GatedCalls:
    def __init__(
        self,
        function: Callable[..., object],
        title: Template,
        key: Template,
        scope: Template | None,
        ignore: tuple[str, ...],
        fields: GateFields,
        *,
        is_async: bool,
    ) -> None:
        # Either kind, even behind other decorators, returns before doing anything and would be reported done.
        innermost = inspect.unwrap(function)
        if inspect.isgeneratorfunction(innermost) or inspect.isasyncgenfunction(innermost):
            raise TypeError("A generator cannot be gated; use `with client.gate(...)` inside it.")
        if inspect.iscoroutinefunction(function) != is_async:
            raise TypeError("Gate an `async def` function with AsyncClient, and any other with Client.")
        self._signature = inspect.signature(function)
        if unknown := set(ignore) - set(self._signature.parameters):
            raise TypeError(f"`ignore` names {sorted(unknown)}, which the function does not take.")
        if scope is None:
            _require_one_of_a_kind(function, key)
        self._title, self._key, self._scope, self._fields = title, key, scope, fields
        self._ignored = {receiver_of(function), *ignore}

    def question(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, str, GateFields]:
        """The title, key and fields of one call's gate. Its arguments are the subject."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()

        def fill(template: Template) -> str:
            return (
                template.format(**bound.arguments) if isinstance(template, str) else template(*args, **kwargs)
            )

        arguments = {name: value for name, value in bound.arguments.items() if name not in self._ignored}
        fields = self._fields.copy()
        subject, key = {**(fields.get("subject") or {}), **arguments}, fill(self._key)
        if self._scope not in (None, "", ()):
            scope = str(fill(self._scope if callable(self._scope) else str(self._scope)))
            subject, key = {"scope": scope} | subject, f"{quote(scope, safe='@ ')}:{key}"
        fields["subject"] = plain(subject)
        return fill(self._title), key, fields

    def require_unchanged(self, fields: GateFields, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Hours may pass before the answer, and a list or dict can change meanwhile."""
        if self.question(args, kwargs)[2]["subject"] != fields["subject"]:
            raise invalid(
                "The arguments changed while the approval was awaited, so the function did not run."
            )


def _require_one_of_a_kind(function: Callable[..., object], key: Template) -> None:
    """Two objects, or two functions from one factory, would ask one question and share its approval."""
    name = getattr(function, "__qualname__", "The function")
    if is_instance_method(function) and not (isinstance(key, str) and "{self" in key):
        raise TypeError(
            f"{name} is a method, and all objects of its class would share approvals. "
            'Pass scope="{self.account_id}", or scope="" if they are all alike or the key tells them apart.'
        )
    if captured := captured_by(function):
        raise TypeError(
            f"{name} uses {captured[0]!r} from the function around it, whose other products would share "
            'its approvals. Pass a scope= that tells them apart, or scope="" if the key does.'
        )
