"""`@idempotent`: the layer for queue consumers, jobs and agent tools."""

import inspect
import logging
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast, get_type_hints

import msgspec

from askonce.idempotency.claim import DEFAULT_MAX_RESULT_BYTES, Claim, Event, Terms, active
from askonce.idempotency.errors import (
    KeyInvalidError,
    NotReplayableError,
    RefusedError,
    ReplayedFailureError,
    ScopeRequiredError,
)
from askonce.idempotency.leases import Command, Reserve
from askonce.idempotency.rules import DEFAULT_TTL_SECONDS, MAX_KEY_LENGTH, digest
from askonce.idempotency.scopes import scope_parts
from askonce.idempotency.stores import Store
from askonce.idempotency.values import ResultCodec, fingerprint

log = logging.getLogger("askonce.idempotency")

F = TypeVar("F", bound=Callable[..., Any])
#: The name of a parameter, the names of several, or a function that takes the same arguments.
FromArguments = str | Sequence[str] | Callable[..., Any]
_RETURNED, _RAISED = b"r", b"e"  # The first byte of a stored result.


def idempotent(
    *,
    store: str | Store,
    key: FromArguments,
    scope: FromArguments | None = None,
    ignore: Collection[str] = (),
    name: str | None = None,
    lease: float = 30,
    ttl: float = DEFAULT_TTL_SECONDS,
    rerun_if_abandoned: bool = False,
    transactional: bool = False,
    max_result_bytes: int = DEFAULT_MAX_RESULT_BYTES,
    on_outcome: Callable[[Event], object] | None = None,
) -> Callable[[F], F]:
    """Run a function once for each key. A later call with the same arguments returns the first result.

    Keys belong to the function, known by `name` (its module and name by default), and within it to `scope`.
    All arguments but those in `ignore` must be the same on a retry; of `self` and `cls`, only the class.
    """
    terms = Terms(store, lease=lease, ttl=ttl, on_outcome=on_outcome)
    if transactional:
        terms.require_transactions()

    def decorate(function: F) -> F:
        target = _Function(function, name, key, scope, ignore, max_result_bytes)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            claim = _Call(terms, target, rerun_if_abandoned, transactional)
            with claim.reporting_refusals():
                if (stored := claim.run(claim.reservation_for(args, kwargs))) is not None:
                    return claim.replay(stored)
            with claim.ending_on_error(), claim.as_current():
                result = function(*args, **kwargs)
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError(f"{target.name} returned a coroutine: declare it with async def.")
            claim.run(claim.returned(result))
            return result

        @wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            claim = _Call(terms, target, rerun_if_abandoned, transactional)
            with claim.reporting_refusals():
                if (stored := await claim.arun(claim.reservation_for(args, kwargs))) is not None:
                    return claim.replay(stored)
            async with claim.aending_on_error():
                with claim.as_current():
                    result = await function(*args, **kwargs)
            await claim.arun(claim.returned(result))
            return result

        return cast(F, acall if inspect.iscoroutinefunction(function) else call)

    return decorate


class _Function:
    """What is worked out once about a decorated function."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        key: FromArguments,
        scope: FromArguments | None,
        ignore: Collection[str],
        max_result_bytes: int,
    ) -> None:
        self._function = function
        self.name = name or _stable_name(function)
        if self.name.endswith("<lambda>"):
            raise TypeError("Lambdas would share each other's keys and results. Pass name=, or use def.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} is a generator, which has no one result. Return a list.")
        self.signature = inspect.signature(function)
        self.key, self.scope, self.max_result_bytes = key, scope, max_result_bytes
        self.ignored = set(self._parameters(ignore))
        for source in (key, scope):
            if source is not None and not callable(source):
                self._parameters(source)

    @cached_property
    def codec(self) -> ResultCodec:
        """Made at the first call, when the annotation's names exist. The parameters' may never."""
        function = inspect.unwrap(self._function)
        returns = SimpleNamespace(__annotations__={"return": function.__annotations__.get("return", Any)})
        try:
            return ResultCodec(get_type_hints(returns, function.__globals__)["return"])
        except (NameError, TypeError) as error:
            raise TypeError(f"The return annotation of {self.name} cannot be restored: {error}") from None

    def _parameters(self, names: Collection[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in self.signature.parameters:
                raise ValueError(f"{self.name} has no parameter {name!r}.")
        return names


class _Call(Claim):
    def __init__(self, terms: Terms, function: _Function, rerun: bool, transactional: bool) -> None:
        super().__init__(terms, function.name, rerun, transactional)
        self._function = function
        self._codec = function.codec  # A bad annotation fails here, before any work is done.

    def reservation_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Reserve:
        function = self._function
        bound = function.signature.bind(*args, **kwargs)
        # A default that was left out and one that was spelled out are the same call.
        bound.apply_defaults()
        arguments = bound.arguments

        def pick(source: FromArguments) -> Any:
            if callable(source):
                return source(*bound.args, **bound.kwargs)
            return arguments[source] if isinstance(source, str) else [arguments[name] for name in source]

        self.key = _key_text(pick(function.key))
        scope = scope_parts(pick(function.scope)) if function.scope else []
        compared = {name: value for name, value in arguments.items() if name not in function.ignored}
        # Subclasses share an inherited method's keys. One must not take another's run for its own.
        for name in compared.keys() & {"self", "cls"}:
            receiver = compared[name]
            compared[name] = (receiver if isinstance(receiver, type) else type(receiver)).__qualname__
        return self.reservation("function", [function.name, *scope], fingerprint(compared))

    @contextmanager
    def reporting_refusals(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self.report(error.outcome)
            raise

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)

    def returned(self, result: Any) -> Command:
        return self.success(None if self.recorded else self.encode(result))

    def stopped_by(self, error: BaseException) -> Command:
        if not isinstance(error, Exception):
            return self.interruption()
        return self.failure(_RAISED + f"{type(error).__name__}: {error}"[:2000].encode(errors="replace"))

    def encode(self, result: Any) -> bytes | None:
        try:
            packed = self._codec.encode(result)
            if len(packed) > self._function.max_result_bytes:
                raise ValueError("it is over max_result_bytes")
        except Exception as error:  # The work is done, so nothing here may make it look failed.
            log.error("The result of %s cannot be replayed: %s.", self.operation, error)
            return None
        return _RETURNED + packed

    def replay(self, stored: bytes) -> Any:
        if stored.startswith(_RAISED):
            raise ReplayedFailureError(stored[1:].decode())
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
    text = (
        parts[0]
        if len(parts) == 1
        else ":".join([p.replace("\\", "\\\\").replace(":", "\\:") for p in parts])
    )
    return text if len(text) <= MAX_KEY_LENGTH and text.isprintable() else "sha256:" + digest(text)


def _stable_name(function: Callable[..., Any]) -> str:
    """The same whether the module was imported or run as a script."""
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        script = sys.modules.get(module)
        spec = getattr(script, "__spec__", None)
        module = spec.name if spec else Path(getattr(script, "__file__", "__main__")).stem
    return f"{module}.{function.__qualname__}"
