"""What a function depends on besides its arguments. Calls that differ only there look the same."""

import inspect
from collections.abc import Callable
from typing import Any


def receiver_of(function: Callable[..., Any]) -> str | None:
    """`self` or `cls`, if it is a method of a class and that is its first parameter."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    first = next(iter(inspect.signature(function).parameters), None)
    return first if owner and not owner.endswith("<locals>") and first in ("self", "cls") else None


def is_instance_method(function: Callable[..., Any]) -> bool:
    return receiver_of(function) == "self" or not inspect.isclass(getattr(function, "__self__", object))


def captured_by(function: Callable[..., Any]) -> list[str]:
    """The variables that it takes from the function that made it, other than itself and its class."""
    function = inspect.unwrap(function)
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    return [name for name in names if name not in ("__class__", function.__name__)]


def has_a_namesake(function: Callable[..., Any], where: object) -> bool:
    """Whether another callable was here first under the same name, by wrapping the same function.

    What a wrapper has captured may be an account, or only a logger. So one may have the name, but not two.
    """
    inner = inspect.unwrap(function)
    if not inspect.isfunction(inner):
        return False
    return vars(inner).setdefault("_askonce_first", {}).setdefault(where, function) is not function
