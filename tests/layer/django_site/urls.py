from django.contrib.auth.models import Group, User
from django.db import connection, transaction
from django.http import Http404, JsonResponse
from django.template.response import SimpleTemplateResponse
from django.urls import include, path
from django.views import View
from django.views.decorators.http import require_POST
from ninja import NinjaAPI, Status
from ninja.security import APIKeyHeader, HttpBearer
from rest_framework.decorators import action, api_view, permission_classes
from rest_framework.exceptions import ValidationError
from rest_framework.permissions import BasePermission
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.throttling import UserRateThrottle
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from askonce.idempotency import current, idempotent, key_optional, read_only, release_on, transactional

runs = []


def ran():
    runs.append(1)
    return {"run": len(runs)}


def new_group():
    return Group.objects.create(name=f"group {Group.objects.count()}").name


@require_POST
@transactional
def create_group(request):
    size = len(request.FILES["logo"].read())
    return current().record(connection, JsonResponse({"group": new_group(), "logo": size}, status=201))


@transactional
def forgets_to_record(request):
    return JsonResponse(ran())


def fails_on_commit(request):
    transaction.on_commit(lambda: 1 / 0)
    return JsonResponse(ran())


@release_on(KeyError)
def fails(request, how):
    ran()
    raise {"missing": Http404, "harmlessly": KeyError, "badly": OSError}[how]


class Things(View):
    @read_only
    def post(self, request):
        return JsonResponse({})

    def delete(self, request):
        return JsonResponse({"attempt": current().number})


@key_optional
class Login(View):
    def post(self, request):
        return JsonResponse(ran())


@idempotent(store="django://default", key="order", transactional=True)
def ship(order) -> str:
    with transaction.atomic():
        return current().record(connection, new_group())


class NotSuspended(BasePermission):
    def has_permission(self, request, view):
        return request.user.last_name != "suspended" and "forbidden" not in request.data


class TwiceADay(UserRateThrottle):
    rate = "2/day"


class Orders(ViewSet):
    def get_permissions(self):
        return super().get_permissions() + ([NotSuspended()] if self.action == "create" else [])

    @transactional
    def create(self, request):
        made = {"group": new_group(), "size": len(request.data["note"])}
        return current().record(connection, Response(made, 201))

    @action(["post"], detail=False, throttle_classes=[TwiceADay])
    def limited(self, request):
        return Response(ran())


@api_view(["POST"])
@read_only
def search(request):
    return Response(ran())


@api_view(["POST"])
@permission_classes([])
@key_optional
def token(request):
    return Response(ran())


class Buggy(APIView):
    def get_exception_handler(self):
        return lambda error, context: Response({}, 400)

    def post(self, request):
        ran()
        raise ValidationError if request.data else ValueError


class Conflicts(APIView):
    def handle_exception(self, exc):
        return Response({}, 409)


class Conflicting(Buggy, Conflicts):
    pass


class Bearer(HttpBearer):
    def authenticate(self, request, token):
        return User.objects.filter(username=token).first()


class APIKey(APIKeyHeader):
    param_name = "x-api-key"

    async def authenticate(self, request, key):
        return key


api = NinjaAPI(auth=[Bearer(), APIKey()])


@api.post("/orders")
def order(request):
    return ran()


@api.post("/declines", response={200: dict, 402: dict})
def declines(request):
    return Status(402, ran())


api.add_exception_handler(ZeroDivisionError, lambda request, error: JsonResponse({}, status=400))


@api.post("/buggy")
def buggy(request):
    return ran()["run"] / 0


@api.put("/orders", response=int)
@release_on(Exception)
def unserializable(request):
    return ran()


@api.patch("/orders")
@read_only
def preview(request):
    return ran()


@read_only
@api.delete("/orders")
def marked_from_above(request):
    return ran()


router = SimpleRouter()
router.register("orders", Orders, "orders")
plain = [
    path("groups", create_group),
    path("forgets", forgets_to_record),
    path("on-commit", fails_on_commit),
    path("fails/<how>", fails),
    path("things", Things.as_view()),
    path("login", Login.as_view()),
    path("unrenderable", lambda request: SimpleTemplateResponse("missing.html")),
]
urlpatterns = [
    path("v1/", include(plain)),
    path(
        "rest/",
        include([path("search", search), path("token", token), path("buggy", Buggy.as_view()), *router.urls]),
    ),
    path("rest/conflicting", Conflicting.as_view()),
    path("ninja/", api.urls),
]
