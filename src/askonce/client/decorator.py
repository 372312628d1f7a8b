"""The gate as a decorator: how a function call becomes a question."""

import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import msgspec

from askonce.callables import captured_by, has_a_namesake, is_instance_method, receiver_of
from askonce.client.endpoint import plain
from askonce.client.errors import invalid
from askonce.client.fields import GateFields
from askonce.protocol.responses import Action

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
        if unknown := set(fields.get("editable", ())) - (self._signature.parameters.keys() - self._ignored):
            raise TypeError(f"`editable` names {sorted(unknown)}, which are not arguments in the subject.")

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

    def approved(
        self, action: Action, fields: GateFields, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> inspect.BoundArguments:
        """The arguments, with a reviewer's changes. Hours may have passed, in which a list can change too."""
        if self.question(args, kwargs)[2]["subject"] != fields["subject"]:
            raise invalid(
                "The arguments changed while the approval was awaited, so the function did not run."
            )
        bound = self._signature.bind(*args, **kwargs)
        if action.amendment and action.subject:
            bound.apply_defaults()
            for name in action.amendment.original:
                try:
                    bound.arguments[name] = _like(bound.arguments[name], action.subject[name])
                except (msgspec.ValidationError, ValueError) as error:
                    raise invalid(f"The reviewer's {name} does not fit, so nothing ran: {error}.") from None
        return bound


def _like(asked: Any, amended: Any) -> Any:
    """A reviewer edits JSON, and the function expects what it was called with, such as a `Decimal`."""
    if asked is None or amended is None:
        return amended
    if isinstance(asked, dict) and isinstance(amended, dict):
        names = {name: own for own in asked for name in plain({own: None})}
        return {names.get(name, name): _like(asked.get(names.get(name)), amended[name]) for name in amended}
    if type(asked) in (list, tuple, set, frozenset) and isinstance(amended, list):
        models = list(asked) or [None]
        return type(asked)(_like(models[min(at, len(models) - 1)], item) for at, item in enumerate(amended))
    return amended if type(asked) in (str, int, float, bool) else msgspec.convert(amended, type(asked))


def _require_one_of_a_kind(function: Callable[..., object], key: Template) -> None:
    """Two objects, or two functions from one factory, would ask one question and share its approval."""
    name = getattr(function, "__qualname__", "The function")
    if is_instance_method(function) and not (isinstance(key, str) and "{self" in key):
        raise TypeError(
            f"{name} is a method, and all objects of its class would share approvals. "
            'Pass scope="{self.account_id}", or scope="" if they are all alike or the key tells them apart.'
        )
    if has_a_namesake(function, ("gated", getattr(key, "__code__", key))):
        raise TypeError(
            f"Two different wrappers of {name} would share approvals. "
            'Pass a scope= that tells them apart, or scope="" if the key does.'
        )
    if captured := captured_by(function):
        raise TypeError(
            f"{name} uses {captured[0]!r} from the function around it, whose other products would share "
            'its approvals. Pass a scope= that tells them apart, or scope="" if the key does.'
        )
