"""Who is calling. REST framework and django-ninja find that out inside the view, which a replay never enters.

So their checks are run here first, on a copy of the request. The view, if it runs, makes them again.
"""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from typing import Any
from uuid import UUID

from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.db.models import Model

from askonce.idempotency.django.views import ninja_operation
from askonce.idempotency.http.bodies import Body
from askonce.idempotency.http.returns import watch_errors, watched
from askonce.idempotency.runs.foreign import is_a, loaded
from askonce.idempotency.runs.scopes import Scope


def by_user(request: Any) -> Scope:
    """The user whom Django, REST framework or django-ninja has authenticated. Anonymous writes have none."""
    caller = getattr(request, "_askonce_ninja_caller", None)
    if caller is None or caller is True:
        caller = request.user
    if isinstance(caller, str | int | UUID):
        return "caller", caller
    if caller is None or not getattr(caller, "is_authenticated", True):
        return None
    kind = caller.__class__  # `request.user` is a lazy stand-in.
    if (primary_key := getattr(caller, "pk", None)) is None:
        raise TypeError(
            f"by_user cannot tell one {kind.__name__} from another, since it has no pk. Give the layer a "
            "scope of your own, such as lambda request: request.user.username."
        )
    # Two kinds of caller may have the same pk.
    name = kind._meta.concrete_model._meta.label if issubclass(kind, Model) else kind.__qualname__
    return name, str(primary_key)


class Checks:
    """Those of a plain view: none, since middleware has made them."""

    #: Makes a response that can be stored of one that the framework has yet to render.
    render: Callable[[Any], Any] | None = None

    def __init__(self, request: Any) -> None:
        self.request = request

    def authenticate(self) -> Any:
        """The request to give the scope. Raises the framework's error if the caller may not go on."""
        return self.request

    def answer(self, error: Exception) -> Any:
        """The framework's own response to an error of the checks or the scope."""
        raise error


def checks_for(view: Any, request: Any, body: Body | None, args: Any, kwargs: Any) -> Checks:
    kind, api_view = getattr(view, "cls", None), loaded("rest_framework.views.APIView")
    if api_view and inspect.isclass(kind) and issubclass(kind, api_view):
        return _RestFrameworkChecks(view, _copy_of(request, body), args, kwargs)
    if operation := ninja_operation(view, request.method):
        return _NinjaChecks(operation, _copy_of(request, body))
    return Checks(request)


def _copy_of(request: Any, body: Body | None) -> Any:
    """The checks may read the body and set the user. The view must find both as they were."""
    twin = copy(request)
    if body is not None and not request._read_started:
        twin._stream = body.stream()
    return twin


class _RestFrameworkChecks(Checks):
    def __init__(self, view: Any, request: Any, args: Any, kwargs: Any) -> None:
        super().__init__(request)
        watch_errors(view.cls)
        self._view = instance = view.cls(**view.initkwargs)
        if actions := getattr(view, "actions", None):
            instance.action_map = actions
            for method, action in actions.items():
                setattr(instance, method, getattr(instance, action))
        instance.args, instance.kwargs = args, kwargs
        instance.request = instance.initialize_request(request, *args, **kwargs)
        instance.headers = instance.default_response_headers
        instance.check_throttles = lambda request: None  # The view counts the request, if it runs.
        self.render = self._render

    def authenticate(self) -> Any:
        view = self._view
        view.initial(view.request, *view.args, **view.kwargs)
        return self.request  # Which now has `user` and `auth`.

    def answer(self, error: Exception) -> Any:
        with ExitStack() as stack:
            # It marks any open transaction for rollback, as the view's. In a test, it is the test's.
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:
                    stack.enter_context(transaction.atomic(connection.alias))
            return self._render(self._view.handle_exception(error))

    def _render(self, response: Any) -> Any:
        if not isinstance(response, loaded("rest_framework.response.Response")):
            return response
        view = self._view
        return view.finalize_response(view.request, response, *view.args, **view.kwargs).render()


class _NinjaChecks(Checks):
    def __init__(self, operation: Any, request: Any) -> None:
        super().__init__(request)
        self._operation = operation
        statuses = list(operation.response_models)
        usual = statuses[0] if len(statuses) == 1 and isinstance(statuses[0], int) else None
        operation.view_func = watched(operation.view_func, usual, _ninja_status)

    def authenticate(self) -> Any:
        request, operation = self.request, self._operation
        request._ninja_csrf_exempt = getattr(operation, "csrf_exempt", False)
        for callback in operation.auth_callbacks:
            caller = callback(request)
            if caller := async_to_sync(_awaited)(caller) if inspect.isawaitable(caller) else caller:
                request.auth = request._askonce_ninja_caller = caller
                return request
        if operation.auth_callbacks:
            raise loaded("ninja.errors.AuthenticationError")()
        return request

    def answer(self, error: Exception) -> Any:
        return self._operation.api.on_exception(self.request, error)


def _ninja_status(result: Any) -> int | None:
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], int):
        return result[0]
    return result.status_code if is_a(result, "ninja.Status") else None


async def _awaited(awaitable: Any) -> Any:
    return await awaitable
