"""Styles, scripts and icons. Each address holds a hash of its file, so browsers may keep it for good."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class StaticFiles:
    def __init__(self, paths: Iterable[Path]) -> None:
        bodies = {path.name: path.read_bytes() for path in paths if path.suffix in _TYPES}
        self._files = {name: (body, sha256(body).hexdigest()[:12]) for name, body in bodies.items()}

    def url(self, name: str) -> str:
        return f"/static/{name}?v={self._files[name][1]}"

    async def serve(self, http: Request) -> Response:
        if (name := http.path_params["name"]) not in self._files:
            return Response("There is no such file.", 404, media_type="text/plain")
        body, version = self._files[name]
        # While servers of two releases run side by side, one must not be cached under the other's address.
        is_current = http.query_params.get("v") == version
        headers = {
            "cache-control": "public, max-age=31536000, immutable" if is_current else "no-cache",
            "x-content-type-options": "nosniff",
        }
        return Response(body, headers=headers, media_type=_TYPES[Path(name).suffix])
