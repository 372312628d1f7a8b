"""Finding what serves a request."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from typing import NamedTuple

import msgspec
from starlette.datastructures import Headers
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from askonce.protocol.errors import Code, Refusal
from askonce.server.http.endpoint import send_json, send_refusal


class Mount(NamedTuple):
    method: str
    path: str
    app: ASGIApp


class Router:
    """The first mount that matches serves. `lost` serves a browser that has asked for anything else."""

    def __init__(self, mounts: Sequence[Mount], lost: Mount) -> None:
        self._lost = lost
        # By method and depth, so that a new feature's routes do not slow the others down.
        self._mounts: defaultdict[tuple[str, int], list[tuple[re.Pattern[str], Mount]]] = defaultdict(list)
        for mount in mounts:
            for method in ("GET", "HEAD") if mount.method == "GET" else (mount.method,):
                self._mounts[method, mount.path.count("/")].append((compile_path(mount.path)[0], mount))

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        # Not a redirect, which clients would not follow.
        path = scope["path"] = "/" + scope["path"].strip("/")
        for pattern, mount in self._mounts.get((scope["method"], path.count("/")), ()):
            if found := pattern.match(path):
                scope["route"], scope["path_params"] = mount, found.groupdict()
                return mount.app(scope, receive, send)
        wants_page = Headers(scope=scope).get("accept", "").startswith("text/html")
        if wants_page and scope["method"] == "GET" and not path.startswith("/v1/"):
            scope["route"], scope["path_params"] = self._lost, {}
            return self._lost.app(scope, receive, send)
        return self._refuse(path, send)

    def _refuse(self, path: str, send: Send) -> Awaitable[None]:
        allowed = {method for (method, _), some in self._mounts.items() for one, _ in some if one.match(path)}
        if not allowed:
            return send_refusal(send, Refusal(Code.NOT_FOUND, "There is no such route; see /openapi.json."))
        methods = ", ".join(sorted(allowed))
        refusal = Refusal(Code.METHOD_NOT_ALLOWED, f"This route takes {methods}.")
        return send_json(send, 405, msgspec.json.encode(refusal.body()), [(b"allow", methods.encode())])
