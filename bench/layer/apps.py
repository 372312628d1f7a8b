"""One trivial route under each library. Runs in the benchmark's environment: `LIBRARY` and `STORE` choose."""

import os
from contextlib import asynccontextmanager

from askonce.idempotency import by_header

LIBRARY, STORE = os.environ["LIBRARY"], os.environ["STORE"]
CALLER = by_header("x-api-key")


def fastapi_app():
    from fastapi import APIRouter, Depends, FastAPI, Request

    startups = []

    @asynccontextmanager
    async def lifespan(_):
        for startup in startups:
            await startup()
        yield

    async def caller(request: Request):
        return request.headers["x-api-key"]

    dependencies = []
    if LIBRARY == "askonce by dependency":
        from askonce.idempotency.fastapi import scoped_by

        dependencies = [scoped_by(caller)]
    elif LIBRARY == "none with a dependency":
        dependencies = [Depends(caller)]
    app = FastAPI(lifespan=lifespan, dependencies=dependencies)

    async def create():
        return {"created": True}

    async def echo(request: Request):
        from fastapi import Response

        return Response(await request.body(), 201)

    for group in range(int(os.environ.get("ROUTES", "0")) // 10):
        router = APIRouter(prefix=f"/group{group}")
        for number in range(10):
            router.post(f"/kind{number}/{{id}}", status_code=201)(create)
        app.include_router(router)
    app.post("/orders", status_code=201)(create)
    app.post("/orders/{id}", status_code=201)(create)
    app.post("/echo")(echo)
    if not LIBRARY.startswith("none"):
        middleware, options = _LIBRARIES[LIBRARY.partition(" ")[0]](startups)
        app.add_middleware(middleware, **options)
    return app


def _askonce(startups):
    from askonce.idempotency import IdempotencyMiddleware

    return IdempotencyMiddleware, {"store": STORE, "scope": CALLER, "tune_gc": "tune_gc" in LIBRARY}


def _idemkit(startups):
    from idemkit import HttpConfig, IdempotencyMiddleware, PostgresBackend, RedisBackend
    from idemkit.backends.postgres import init_pg

    if STORE.startswith("postgresql"):
        startups.append(lambda: init_pg(STORE))
    backend = (
        RedisBackend.from_url(STORE, max_connections=1000)
        if STORE.startswith("redis")
        else PostgresBackend.from_url(STORE)
    )
    config = HttpConfig(scope=lambda request: request.headers.get("x-api-key"))
    return IdempotencyMiddleware, {"backend": backend, "config": config}


def _fastapi_idempotency_key(startups):
    from fastapi_idempotency_key import IdempotencyMiddleware, RedisBackend, SQLiteBackend

    if STORE.startswith("redis"):
        return IdempotencyMiddleware, {"backend": RedisBackend(redis_url=STORE, max_connections=1000)}
    return IdempotencyMiddleware, {"backend": SQLiteBackend(STORE.removeprefix("sqlite:///"))}


def _fastapi_idempotency(startups):
    from fastapi_idempotency import IdempotencyMiddleware
    from fastapi_idempotency.stores.tortoise import TortoiseStore
    from tortoise import Tortoise

    async def connect():
        url = STORE.replace("postgresql://", "asyncpg://").replace("sqlite:///", "sqlite://")
        models = {"models": ["fastapi_idempotency.stores.tortoise"]}
        await Tortoise.init(db_url=url, modules=models, _enable_global_fallback=True)
        await Tortoise.generate_schemas()

    startups.append(connect)
    return IdempotencyMiddleware, {"store": TortoiseStore(), "scope": lambda r: r.headers["x-api-key"]}


_LIBRARIES = {
    "askonce": _askonce,
    "idemkit": _idemkit,
    "fastapi-idempotency-key": _fastapi_idempotency_key,
    "fastapi-idempotency": _fastapi_idempotency,
}


def flask_app():
    from flask import Flask, request

    from askonce.idempotency import WSGIIdempotencyMiddleware

    app = Flask(__name__)
    app.post("/echo")(lambda: (request.get_data(), 201))
    if LIBRARY == "askonce":
        app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, store=STORE, scope=CALLER)
    return app


def django_app():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    globals()["urlpatterns"] = [path("echo", lambda request: HttpResponse(request.body, status=201))]
    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        MIDDLEWARE=["askonce.idempotency.django.IdempotencyMiddleware"] if LIBRARY == "askonce" else [],
        ASKONCE_IDEMPOTENCY={"store": STORE, "scope": CALLER},
    )
    return get_wsgi_application()
