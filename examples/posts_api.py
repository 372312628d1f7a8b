"""A multi-tenant API in which every write is safe to retry.

    uvicorn examples.posts_api:create_app --factory
    curl -i localhost:8000/v1/posts -H 'x-api-key: demo-scheduler' -H 'x-tenant-id: acme' \\
         -H 'Idempotency-Key: first-post' --json '{"text": "Hello"}'

It needs fastapi and sqlalchemy. DATABASE_URL may name SQLite or PostgreSQL.
"""

import csv
import io
import os
from typing import Annotated, NamedTuple

import sqlalchemy as sql
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from askonce.idempotency import IdempotencyMiddleware, current, from_dependency, read_only, transactional
from askonce.idempotency.fastapi import scoped_by

# A real service keeps hashes of its keys in its database.
APPS = {"demo-scheduler": ("scheduler", {"acme", "globex"}), "demo-mobile": ("mobile", {"acme"})}
OPERATORS = {"demo-operator": "on-call"}

tables = sql.MetaData()
posts = sql.Table(
    "posts",
    tables,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("tenant", sql.Text, nullable=False, index=True),
    sql.Column("text", sql.Text, nullable=False),
)


class Caller(NamedTuple):
    """Also the idempotency scope: the app's name, which outlives its keys, and the verified tenant."""

    app: str
    tenant: str


class Post(BaseModel):
    text: str = Field(min_length=1, max_length=500, pattern=r"^[^\x00]*$")


class Campaign(BaseModel):
    texts: list[str]


class Query(BaseModel):
    contains: str = Field("", pattern=r"^[^\x00]*$")


async def caller(
    x_api_key: Annotated[str, Header()] = "", x_tenant_id: Annotated[str, Header()] = ""
) -> Caller:
    if x_api_key not in APPS:
        raise HTTPException(401, "Send a valid x-api-key.")
    app, tenants = APPS[x_api_key]
    if x_tenant_id not in tenants:
        raise HTTPException(403, "Send the x-tenant-id of a tenant that this app may act for.")
    return Caller(app, x_tenant_id)


async def operator(x_api_key: Annotated[str, Header()] = "") -> str:
    if x_api_key not in OPERATORS:
        raise HTTPException(401, "Send an operator's x-api-key.")
    return OPERATORS[x_api_key]


Who = Annotated[Caller, Depends(caller)]


def create_app(database_url: str | None = None) -> FastAPI:
    url = database_url or os.environ.get("DATABASE_URL", "sqlite:///posts.db")
    engine = sql.create_engine(url)
    tables.create_all(engine)

    # Keys are reserved after authentication, so a revoked or spoofed caller never reaches a stored response.
    tenants = APIRouter(prefix="/v1", dependencies=[scoped_by(caller)])
    operators = APIRouter(prefix="/v1/operator", dependencies=[scoped_by(operator)])

    def find(who: Caller, query: Query) -> list[sql.RowMapping]:
        wanted = (posts.c.tenant == who.tenant) & posts.c.text.contains(query.contains, autoescape=True)
        with engine.connect() as connection:
            return list(connection.execute(posts.select().where(wanted).order_by(posts.c.id)).mappings())

    @tenants.post("/posts", status_code=201)
    @transactional
    def create_post(post: Post, who: Who) -> Response:
        # The post and its response commit together, so no crash can make two posts or lose one.
        with engine.begin() as connection:
            insert = posts.insert().values(tenant=who.tenant, text=post.text).returning(posts)
            created = connection.execute(insert).mappings().one()
            return current().record(connection, JSONResponse(dict(created), 201))

    @tenants.post("/campaigns/preflight")
    @read_only
    def preflight(campaign: Campaign) -> dict[str, list[int]]:
        return {"unfit": [index for index, text in enumerate(campaign.texts) if not 0 < len(text) <= 500]}

    @tenants.post("/reports/query")
    @read_only
    def query_report(query: Query, who: Who) -> dict[str, int]:
        return {"posts": len(find(who, query))}

    @tenants.post("/reports/export")
    @read_only
    def export_report(query: Query, who: Who) -> Response:
        # The apostrophe keeps a spreadsheet from running a post as a formula.
        rows = [(post["id"], "'" + post["text"]) for post in find(who, query)]
        csv.writer(text := io.StringIO()).writerows([("id", "text"), *rows])
        return Response(text.getvalue(), media_type="text/csv")

    @operators.post("/announcements", status_code=201)
    @transactional
    def announce(post: Post) -> Response:
        """Post to every tenant. It has no tenant of its own, so its keys belong to the operator."""
        everyone = sorted(set().union(*(allowed for _, allowed in APPS.values())))
        with engine.begin() as connection:
            connection.execute(posts.insert(), [{"tenant": name, "text": post.text} for name in everyone])
            return current().record(connection, JSONResponse({"tenants": everyone}, 201))

    app = FastAPI(title="Posts")
    # Every write here is one transaction, so a failure leaves nothing behind and a retry may always run.
    # A route that calls out, to charge a card or send mail, would say `current().irreversible()`.
    app.add_middleware(IdempotencyMiddleware, store=url, scope=from_dependency, release_on=Exception)
    app.include_router(tenants)
    app.include_router(operators)
    return app
