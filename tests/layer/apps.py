"""`work` under each framework. One server process holds them all: the X-Rig header says which one, and how
its layer is set up, so that the suite starts few processes."""

import json
import threading
from functools import cache
from urllib.parse import urlsplit

import anyio
import django
import flask
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connections
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware

from askonce.idempotency import (
    IdempotencyMiddleware,
    WSGIIdempotencyMiddleware,
    by_header,
    from_dependency,
    release_on,
    rerun_if_abandoned,
    transactional,
)
from askonce.idempotency.fastapi import scoped_by
from askonce.idempotency.proxy import AskingScope, Proxy, Upstream
from tests.layer.work import identify, work, write_row

ROUTES = {"/work/rerun": rerun_if_abandoned, "/work/harmless": release_on(Exception)}
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


async def signed_in(request: Request):
    if not (who := identify(request.headers)):
        raise HTTPException(401, "the application's own", {"WWW-Authenticate": "Bearer"})
    return who


def fail():
    raise RuntimeError("the background task failed")


def fastapi_app(store, dependencies=()):
    app = FastAPI(dependencies=dependencies)

    @app.api_route("/work/{kind}", methods=METHODS)
    async def handle(request: Request, kind: str):
        arguments = request.query_params, await request.body()
        status, headers, body = (
            work(*arguments) if kind == "blocking" else await run_in_threadpool(work, *arguments)
        )
        afterwards = BackgroundTask(fail) if kind == "background" else None
        return (Response if isinstance(body, bytes) else StreamingResponse)(
            body, status, headers, None, afterwards
        )

    @app.post("/rows")
    def rows(request: Request):
        return write_row(request.query_params, store, lambda text: Response(text, 201))

    @app.get("/whoami")
    async def whoami(request: Request):
        return Response(headers=dict(zip(("x-user", "x-tenant"), await signed_in(request), strict=True)))

    return app


def wrap_in_other_middleware(app):
    app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
    app.add_middleware(GZipMiddleware, minimum_size=10)


def flask_app(store):
    app = flask.Flask(__name__)

    @app.before_request
    def authenticate():
        flask.g.who = identify(flask.request.headers)
        return None if flask.g.who else ("the application's own", 401, {"WWW-Authenticate": "Bearer"})

    @app.route("/work/<kind>", methods=METHODS)
    def handle(kind):
        status, headers, body = work(flask.request.args, flask.request.get_data())
        return flask.Response(body, status, headers)

    @app.post("/rows")
    def rows():
        return write_row(flask.request.args, store, lambda text: flask.Response(text, 201))

    return app


def django_authentication(get_response):
    def middleware(request):
        request.who = identify(request.headers)
        refusal = HttpResponse("the application's own", status=401, headers={"WWW-Authenticate": "Bearer"})
        return get_response(request) if request.who else refusal

    return middleware


def django_work(request, kind):
    status, headers, body = work(request.GET, request.read())
    if isinstance(body, bytes):
        return HttpResponse(body, status=status, headers=headers)
    return StreamingHttpResponse(
        iterate_in_threadpool(body) if hasattr(request, "scope") else body, status=status
    )


def django_rows(request):
    url = json.loads(request.headers["x-rig"])["store"]
    parts = urlsplit(url)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": parts.path[1:]}
    if parts.hostname:
        database |= {"ENGINE": "django.db.backends.postgresql", "USER": parts.username}
        database |= {"HOST": parts.hostname, "PORT": parts.port}
    connections.settings = connections.settings | {
        url: connections.configure_settings({"default": database})["default"]
    }
    return write_row(request.GET, url, lambda text: HttpResponse(text, status=201))


urlpatterns = [path("work/<kind>", django_work), path("rows", django_rows)]
settings.configure(
    SECRET_KEY="for tests",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=[f"{__name__}.django_authentication", "askonce.idempotency.django.IdempotencyMiddleware"],
)
django.setup()


def django_app(handler, layer):
    settings.ASKONCE_IDEMPOTENCY = layer | {"scope": lambda request: request.who}
    return handler()


@cache
def build(rig, port):
    layer = json.loads(rig) | {
        "routes": ROUTES,
        "max_response_bytes": 3_000_000,
        "max_request_bytes": 3_000_000,
    }
    if layer["store"].startswith(("sqlite", "postgresql")):
        layer["routes"] = ROUTES | {"/rows": transactional}
    match interface := layer.pop("interface"):
        case "fastapi" | "fastapi-inner-middleware" | "fastapi-outer-middleware":
            app = fastapi_app(layer["store"])
            if "inner" in interface:
                wrap_in_other_middleware(app)
            app.add_middleware(IdempotencyMiddleware, scope=signed_in, **layer)
            if "outer" in interface:
                wrap_in_other_middleware(app)
            return app
        case "fastapi-dependency":
            app = fastapi_app(layer["store"], [scoped_by(signed_in)])
            app.add_middleware(IdempotencyMiddleware, scope=from_dependency, **layer)
            return app
        case "proxy":
            upstream = f"http://127.0.0.1:{port}/bare"
            proxy = Proxy(Upstream(upstream, 120), preserve_host=False)
            scope = AskingScope(Upstream(f"{upstream}/whoami", 120), by_header("x-user", "x-tenant"))
            return IdempotencyMiddleware(proxy, scope=scope, **layer)
        case "flask":
            app = flask_app(layer["store"])
            app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, scope=lambda _: flask.g.who, **layer)
            return app
        case "django":
            return django_app(WSGIHandler, layer)
        case "django-asgi":
            return django_app(ASGIHandler, layer)


_bare = fastapi_app(None)
_building = threading.Lock()


async def asgi(scope, receive, send):
    anyio.to_thread.current_default_thread_limiter().total_tokens = 200
    if scope["path"].startswith("/bare/"):
        return await _bare(scope | {"root_path": "/bare"}, receive, send)
    return await build(dict(scope["headers"])[b"x-rig"], scope["server"][1])(scope, receive, send)


def wsgi(environ, start_response):
    with _building:
        app = build(environ["HTTP_X_RIG"], None)
    return app(environ, start_response)
