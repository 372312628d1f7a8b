"""A decorated function, and one call of it."""

import inspect
import logging
import sys
import time
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec

from askonce.callables import captured_by, is_instance_method, receiver_of
from askonce.idempotency.errors import (
    KeyInvalidError,
    NotReplayableError,
    RefusedError,
    ReplayedFailureError,
    ScopeRequiredError,
    StoreUnavailableError,
)
from askonce.idempotency.functions.arguments import hash_arguments
from askonce.idempotency.functions.results import ResultCodec
from askonce.idempotency.rules.failures import ReleaseOn
from askonce.idempotency.rules.keys import MAX_KEY_LENGTH, digest
from askonce.idempotency.rules.records import KeyOutcome
from askonce.idempotency.runs.foreign import http_status, is_a
from askonce.idempotency.runs.run import Run, active
from askonce.idempotency.runs.scopes import scope_parts
from askonce.idempotency.runs.settings import Settings

log = logging.getLogger("askonce.idempotency")

#: The name of a parameter, the names of several, or a function that takes the same arguments.
FromArguments = str | Sequence[str] | Callable[..., Any]
_RETURNED, _RAISED = b"r", b"e"  # The first byte of a result.
_NOTHING = ReleaseOn()
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.25


class Function:
    """What is worked out once about a decorated function."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        key: FromArguments,
        scope: FromArguments | None,
        ignore: Collection[str],
        wait: float,
        max_result_bytes: int,
    ) -> None:
        if is_a(function, "celery.app.task.Task"):
            raise TypeError("Put @idempotent below @app.task, directly on the function.")
        if not name and not hasattr(function, "__qualname__"):
            raise TypeError(f"A {type(function).__name__} has no name to keep its keys under. Pass name=.")
        self._function = function
        self.name = name or _stable_name(function)
        if self.name.endswith("<lambda>"):
            raise TypeError("Lambdas would share each other's keys and results. Pass name=, or use def.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} is a generator, which has no one result. Return a list.")
        if not name and (captured := captured_by(function)):
            raise TypeError(
                f"{self.name} uses {captured[0]!r} from the function around it, whose other products "
                "would share its keys and results. Pass a name= that tells them apart."
            )
        if scope is None and is_instance_method(function) and not (name and inspect.ismethod(function)):
            raise TypeError(
                f"{self.name} is a method, and all objects of its class would share keys and results. Pass "
                "scope=lambda self, *args, **kwargs: self.account_id, or scope=() if they are all alike."
            )
        self.signature = inspect.signature(function)
        self.receiver = receiver_of(function)
        self.key, self.scope, self.wait, self.max_result_bytes = key, scope, wait, max_result_bytes
        self.ignored = set(self._parameters(ignore))
        for source in (key, scope):
            if source is not None and not callable(source):
                self._parameters(source)

    @cached_property
    def codec(self) -> ResultCodec:
        """Made at the first call, when the annotation's names exist. The parameters' may never."""
        function = inspect.unwrap(self._function)
        annotation = getattr(function, "__annotations__", {}).get("return", Any)
        returns = SimpleNamespace(__annotations__={"return": annotation})
        try:
            return ResultCodec(get_type_hints(returns, getattr(function, "__globals__", {}))["return"])
        except (NameError, TypeError) as error:
            raise TypeError(f"The return annotation of {self.name} cannot be restored: {error}") from None

    def _parameters(self, names: Collection[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in self.signature.parameters:
                raise ValueError(f"{self.name} has no parameter {name!r}.")
        return names


class Call(Run):
    """Made ready to ask for its key."""

    _give_up_at: float | None = None
    _pause = _FIRST_PAUSE_SECONDS

    def __init__(
        self,
        settings: Settings,
        function: Function,
        rerun: bool,
        transactional: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        super().__init__(settings, function.name, rerun, transactional, _NOTHING)
        self._function, self._caller = function, active.get()
        self._codec = function.codec  # A bad annotation fails here, before any work is done.
        bound = function.signature.bind(*args, **kwargs)
        # A default that was left out and one that was spelled out are the same call.
        bound.apply_defaults()
        arguments = bound.arguments

        def pick(source: FromArguments) -> Any:
            if callable(source):
                return source(*bound.args, **bound.kwargs)
            return arguments[source] if isinstance(source, str) else [arguments[name] for name in source]

        try:
            self.key = _key_text(pick(function.key))
            scope = scope_parts(pick(function.scope)) if function.scope else []
        except RefusedError as error:
            self.report(error.outcome)
            raise
        compared = {name: value for name, value in arguments.items() if name not in function.ignored}
        # Subclasses share an inherited method's keys. One must not take another's run for its own.
        if function.receiver == "self" and "self" in compared:
            compared["self"] = type(compared["self"])
        self.begin(["function", function.name, *scope], *hash_arguments(compared))

    def pause_after(self, answer: KeyOutcome | None) -> float:
        """How long to wait before asking for the key again, or 0 to take this answer."""
        if answer is not KeyOutcome.IN_PROGRESS or self._is_inside_the_first_run():
            return 0
        now = time.monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + self._function.wait
        self._pause = min(self._pause * 2, _LONGEST_PAUSE_SECONDS)
        return max(0, min(self._pause, self._give_up_at - now))

    def replay(self, answer: KeyOutcome) -> Any:
        try:
            if answer is KeyOutcome.STORE_UNAVAILABLE and self.client.unsuitable:
                raise StoreUnavailableError(f"Nothing was run. {self.client.unsuitable}")
            stored = self.replay_or_refuse(answer)
            result = None if stored.startswith(_RAISED) else self._decode(stored)
        except RefusedError as error:
            self.report(error.outcome)
            raise
        self.report(answer)
        if stored.startswith(_RAISED):
            raise ReplayedFailureError(stored[1:].decode())
        return result

    def stop(self, error: BaseException | None) -> None:
        said = f"{type(error).__name__}: {error}" if self.irreversible or http_status(error) else ""
        self.fail(0, error, _RAISED + said[:2000].encode(errors="replace"))

    def encode(self, result: Any) -> bytes | None:
        try:
            packed = self._codec.encode(result)
            if len(packed) > self._function.max_result_bytes:
                raise ValueError("it is over max_result_bytes")
        except Exception as error:  # The work is done, so nothing here may make it look failed.
            log.error("The result of %s cannot be replayed: %s.", self.operation, error)
            return None
        return _RETURNED + packed

    def _is_inside_the_first_run(self) -> bool:
        """Then it would wait for itself."""
        run, record_id = self._caller, self._held().reservation.id
        while isinstance(run, Call):
            if run.running and run._held().reservation.id == record_id:
                return True
            run = run._caller
        return False

    def _decode(self, stored: bytes) -> Any:
        try:
            return self._codec.decode(memoryview(stored)[1:])
        except msgspec.ValidationError as error:
            raise NotReplayableError(f"It has run, but its result no longer fits its type: {error}") from None


def _key_text(key: Any) -> str:
    try:
        parts = scope_parts(key)
    except ScopeRequiredError:
        raise KeyInvalidError("The idempotency key is None or empty.") from None
    except TypeError:
        raise KeyInvalidError(f"A key is a str, int or UUID, or a tuple of them; got {type(key)}.") from None
    # Readable for operators, and escaped so that ("a:b", "c") and ("a", "b:c") differ.
    escaped = (part.replace("\\", "\\\\").replace(":", "\\:") for part in parts)
    text = parts[0] if len(parts) == 1 else ":".join(escaped)
    return text if len(text) <= MAX_KEY_LENGTH and text.isprintable() else "sha256:" + digest(text)


def _stable_name(function: Callable[..., Any]) -> str:
    """The same whether the module was imported or run as a script."""
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        script = sys.modules.get(module)
        spec = getattr(script, "__spec__", None)
        module = spec.name if spec else Path(getattr(script, "__file__", "__main__")).stem
    return f"{module}.{function.__qualname__}"
