"""A Django site with sessions, CSRF and ATOMIC_REQUESTS, and its checks. Settings are global, so
`test_django.py` runs this in a process of its own."""

import asyncio
import io
import sys
import threading

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.http import JsonResponse
from django.template.response import SimpleTemplateResponse
from django.test import AsyncClient, Client
from django.urls import include, path
from django.views import View
from django.views.decorators.http import require_POST

from askonce.idempotency import current, key_optional, read_only, transactional

settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    DATABASES={
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1], "ATOMIC_REQUESTS": True}
    },
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "askonce.idempotency.django.IdempotencyMiddleware",
    ],
    ASKONCE_IDEMPOTENCY={"store": f"sqlite:///{sys.argv[1]}", "scope": "askonce.idempotency.django.by_user"},
)
django.setup()
call_command("migrate", verbosity=0)

from django.contrib.auth.models import Group, User  # noqa: E402


@require_POST
@transactional
def create_group(request):
    group = Group.objects.create(name=f"{request.user}-{Group.objects.count()}")
    size = len(request.FILES["logo"].read())
    return current().record(connection, JsonResponse({"group": group.name, "logo": size}, status=201))


class Things(View):
    @read_only
    def post(self, request):
        return JsonResponse({})

    def delete(self, request):
        return JsonResponse({"attempt": current().number})


@key_optional
class Login(View):
    def post(self, request):
        return JsonResponse({})


routes = [path("groups", create_group), path("things", Things.as_view()), path("login", Login.as_view())]
routes.append(path("unrenderable", lambda request: SimpleTemplateResponse("missing.html")))
urlpatterns = [path("v1/", include(routes))]

KEYED, TOKEN = {"idempotency-key": "k"}, "t" * 32


def signed_in(name):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.get_or_create(username=name)[0])
    client.cookies["csrftoken"] = TOKEN
    return client


def create(client, token=TOKEN):
    logo = io.BytesIO(bytes(3_000_000))
    return client.post("/v1/groups", {"logo": logo, "csrfmiddlewaretoken": token}, headers=KEYED)


assert create(signed_in("a")).json() == {"group": "a-0", "logo": 3_000_000}
replay = create(signed_in("a"))  # A new session of the same user.
assert (replay.status_code, replay.json()["group"], replay["idempotent-replayed"]) == (201, "a-0", "true")
assert create(signed_in("a"), token="f" * 32).status_code == 403
assert create(signed_in("b")).json()["group"] == "b-1"
client = signed_in("a")
User.objects.filter(username="a").update(is_active=False)
assert create(client).json()["code"] == "idempotency_scope_required"

client = Client(raise_request_exception=False)
client.force_login(User.objects.create(username="e"))
first, again = (client.post("/v1/unrenderable", headers=KEYED) for _ in "12")
assert (first.status_code, again.json()["code"]) == (500, "idempotency_outcome_unknown")

anonymous = Client()
assert [anonymous.post(f"/v1/{name}").status_code for name in ("things", "login", "nowhere")] == [
    200,
    200,
    404,
]
assert anonymous.delete("/v1/things").json()["code"] == "idempotency_key_required"


async def on_asgi():
    client = AsyncClient()
    await client.aforce_login(await User.objects.acreate(username="c"))
    return [await client.delete("/v1/things", headers=KEYED) for _ in "12"]


first, again = asyncio.run(on_asgi())
assert (first.json(), again.json(), again["idempotent-replayed"]) == ({"attempt": 1}, {"attempt": 1}, "true")


async def cancelled_while_reserving():
    """As when a client hangs up under ASGI: `process_view` goes on, on its thread."""
    reserving, cancelled, outcomes = threading.Event(), threading.Event(), []
    settings.MIDDLEWARE = settings.MIDDLEWARE[-1:]
    settings.ASKONCE_IDEMPOTENCY = {
        "store": "memory://",
        "scope": lambda request: (reserving.set(), cancelled.wait(60)) and "d",
        "on_outcome": lambda event: outcomes.append(event.outcome),
    }
    request = asyncio.create_task(AsyncClient().delete("/v1/things", headers=KEYED))
    await asyncio.to_thread(reserving.wait, 60)
    request.cancel()
    await asyncio.wait([request])
    cancelled.set()
    await sync_to_async(lambda: None)()  # Queued behind `process_view`.
    return outcomes


assert asyncio.run(cancelled_while_reserving()) == ["released"]
