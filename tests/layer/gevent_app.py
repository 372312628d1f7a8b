"""A Flask application for `test_workers.py`. psycopg2 is C, so its query blocks every greenlet."""

import os
from contextlib import closing
from functools import cache

import flask
import psycopg2

from askonce.idempotency import WSGIIdempotencyMiddleware, by_header, idempotent, rerun_if_abandoned
from tests.layer.work import count_run

STORES = os.environ["STORES"].split()
# As an application may, it uses the layer while it is being imported: with --preload, before the patching.
for url in STORES:
    idempotent(store=url, key="key", name="warm-up")(lambda key: None)(os.getpid())


@cache
def on(store):
    app = flask.Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, store=store, scope=by_header("x-store"), lease=1)

    @app.post("/<name>")
    @rerun_if_abandoned
    def work(name):
        run = count_run(name)
        if database := flask.request.args.get("block"):
            with closing(psycopg2.connect(database)) as connection, connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_lock(1)")
        return str(run)

    return app


def app(environ, start_response):
    return on(environ["HTTP_X_STORE"])(environ, start_response)
