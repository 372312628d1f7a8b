"""What the site must do. They are run as its developers would run them, and against its real database."""

import asyncio
import io
import threading
import unittest
import uuid
from datetime import timedelta

from asgiref.sync import async_to_sync, sync_to_async
from django import test
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.cache import cache
from rest_framework.test import APIClient
from rest_framework_simplejwt.tokens import AccessToken

from askonce.idempotency import TransactionError
from tests.layer.django_site import urls

CSRF = "t" * 32


def code(response):
    return response.get("idempotency-error", "").removeprefix("idempotency_")


class Checks:
    key = "the same in every test"

    def setUp(self):
        urls.runs.clear()
        cache.clear()
        self.user = self.new_user()
        self.keyed = {"idempotency-key": self.key}

    def new_user(self):
        return User.objects.create(username=uuid.uuid4().hex)

    def signed_in(self, user=None, **options):
        client = test.Client(**options, headers=self.keyed)
        client.force_login(user or self.user)
        client.cookies["csrftoken"] = CSRF
        return client

    def bearing(self, token):
        return APIClient(headers=self.keyed | {"authorization": f"Bearer {token}"})

    def test_an_upload_is_replayed_only_to_its_user_and_past_the_csrf_check(self):
        def create(user=None, token=CSRF):
            form = {"logo": io.BytesIO(bytes(3_000_000)), "csrfmiddlewaretoken": token}
            return self.signed_in(user, enforce_csrf_checks=True).post("/v1/groups", form)

        first, again = create(), create()
        assert (first.json()["logo"], first.has_header("idempotent-replayed")) == (3_000_000, False)
        assert (again.status_code, again.json(), again["idempotent-replayed"]) == (201, first.json(), "true")
        assert create(token="f" * 32).status_code == 403
        assert create(self.new_user()).json()["group"] != first.json()["group"]
        client = self.signed_in()
        User.objects.filter(pk=self.user.pk).update(is_active=False)
        assert code(client.post("/v1/groups")) == "scope_required"

    def test_markers_on_class_based_views(self):
        anonymous = test.Client()
        statuses = [anonymous.post(f"/v1/{name}").status_code for name in ("things", "login", "nowhere")]
        assert (statuses, code(anonymous.delete("/v1/things"))) == ([200, 200, 404], "key_required")

    def test_an_anonymous_login_may_send_a_key(self):
        for path in ("/v1/login", "/rest/token"):
            assert [test.Client().post(path, headers=self.keyed).status_code for _ in "12"] == [200, 200]
        assert len(urls.runs) == 4

    def test_the_failure_rule(self):
        for path, retry in (
            ("fails/missing", 404),
            ("fails/harmlessly", 500),
            ("fails/badly", 409),
            ("unrenderable", 409),
        ):
            client = self.signed_in(self.new_user(), raise_request_exception=False)
            client.post(f"/v1/{path}")
            assert client.post(f"/v1/{path}").status_code == retry, path

    def test_a_bug_that_is_answered_with_400_is_not_run_again_but_a_refusal_is(self):
        for path, token, body, runs in (
            ("/rest/buggy", AccessToken.for_user(self.new_user()), {}, 1),
            ("/rest/buggy", AccessToken.for_user(self.new_user()), {"invalid": 1}, 2),
            ("/ninja/buggy", self.user.username, {}, 1),
        ):
            urls.runs.clear()
            statuses = [self.bearing(token).post(path, body, format="json").status_code for _ in "12"]
            assert (statuses, len(urls.runs)) == ([400, 400], runs), path

    def test_a_view_inherits_as_it_would_without_the_layer(self):
        for path, status in (("/rest/buggy", 400), ("/rest/conflicting", 409)):
            assert self.bearing(AccessToken.for_user(self.new_user())).post(path).status_code == status

    def test_a_transactional_view_that_records_nothing_is_an_error(self):
        client = self.signed_in()
        with unittest.TestCase().assertRaisesRegex(TransactionError, "without calling"):  # noqa: PT027
            client.post("/v1/forgets")
        assert client.post("/v1/forgets").json() == {"run": 1}

    def test_on_asgi(self):
        client = test.AsyncClient()
        client.force_login(self.user)

        async def twice():
            return [await client.delete("/v1/things", headers=self.keyed) for _ in "12"]

        first, again = async_to_sync(twice)()
        assert (first.json(), again.json(), again["idempotent-replayed"]) == ({"attempt": 1},) * 2 + ("true",)

    def test_a_function_keeps_its_keys_in_the_same_database(self):
        before = Group.objects.count()
        assert (urls.ship(self.key) == urls.ship(self.key), Group.objects.count() - before) == (True, 1)

    def test_rest_framework_replays_to_a_refreshed_token_and_refuses_an_expired_one(self):
        def create(token, **more):
            note = {"note": "x" * 1_500_000}
            return self.bearing(token).post("/rest/orders/", note | more, format="json")

        first, again = (create(AccessToken.for_user(self.user)) for _ in "12")
        assert (first.status_code, first.data["size"]) == (201, 1_500_000)
        assert (again.json(), again["content-type"], again["idempotent-replayed"]) == (
            first.json(), "application/json", "true",
        )  # fmt: skip
        expired = AccessToken.for_user(self.user)
        expired.set_exp(lifetime=-timedelta(1))
        refused = create(expired)
        assert (refused.status_code, refused.json()["code"]) == (401, "token_not_valid")
        assert refused["www-authenticate"].startswith("Bearer")
        assert create(AccessToken.for_user(self.user), forbidden=1).status_code == 403
        User.objects.filter(pk=self.user.pk).update(last_name="suspended")
        assert create(AccessToken.for_user(self.user)).status_code == 403

    def test_rest_framework_with_force_authenticate_or_a_session(self):
        forced, session = APIClient(headers=self.keyed), self.signed_in(enforce_csrf_checks=True)
        forced.force_authenticate(self.user)
        assert session.post("/rest/orders/", {"note": "hi"}).status_code == 403
        first = forced.post("/rest/orders/", {"note": "hi"})
        again = session.post("/rest/orders/", {"note": "hi"}, headers={"x-csrftoken": CSRF})
        assert (first.status_code, again.json(), again["idempotent-replayed"]) == (201, first.json(), "true")

    def test_rest_framework_counts_a_request_once_against_its_throttle(self):
        client = self.bearing(AccessToken.for_user(self.user))
        keys = [{"idempotency-key": f"{self.key}{number}"} for number in (1, 1, 2, 3)]
        statuses = [client.post("/rest/orders/limited/", headers=key).status_code for key in keys]
        assert statuses == [200, 200, 200, 429]

    def test_a_marker_under_api_view(self):
        client = self.bearing(AccessToken.for_user(self.user))
        assert [client.post("/rest/search").json() for _ in "12"] == [{"run": 1}, {"run": 2}]

    def test_ninja_scopes_keys_by_its_own_authentication(self):
        session, other = self.signed_in(), self.new_user()
        callers = [{"authorization": f"Bearer {user.username}"} for user in (self.user, other)]
        callers += [{"x-api-key": f"{self.user.pk}"}, {"x-api-key": other.username}]
        runs = [session.post("/ninja/orders", headers=caller).json()["run"] for caller in callers * 2]
        assert runs == [1, 2, 3, 4] * 2
        refused = session.post("/ninja/orders", headers={"authorization": "Bearer nobody"})
        assert (refused.status_code, refused.json()) == (401, {"detail": "Unauthorized"})

    def test_ninja_may_return_a_refusal(self):
        client = self.bearing(self.user.username)
        assert [client.post("/ninja/declines").json()["run"] for _ in "12"] == [1, 2]

    def test_callers_are_told_apart_by_their_kind_and_pk_or_not_at_all(self):
        def limited(caller):
            client = APIClient(headers=self.keyed)
            client.force_authenticate(caller)
            cache.clear()
            return client.post("/rest/orders/limited/").json()["run"]

        partner = Group(pk=self.user.pk)
        partner.is_authenticated = True
        assert [limited(caller) for caller in (self.user, partner, self.user)] == [1, 2, 1]
        with unittest.TestCase().assertRaisesRegex(TypeError, "has no pk"):  # noqa: PT027
            limited(User(username="from a token"))

    def test_ninja_markers_and_a_result_that_does_not_validate(self):
        client = self.bearing(self.user.username)
        client.raise_request_exception = False
        assert [send("/ninja/orders").json()["run"] for send in (client.patch, client.delete) * 2] == [
            1,
            2,
            3,
            4,
        ]
        assert (client.put("/ninja/orders").status_code, code(client.put("/ninja/orders"))) == (
            500,
            "outcome_unknown",
        )


class Committing(Checks):
    def test_a_failing_on_commit_hook(self):
        client = self.signed_in(raise_request_exception=False)
        first, again = client.post("/v1/on-commit"), client.post("/v1/on-commit")
        assert (first.status_code, code(again), len(urls.runs)) == (500, "outcome_unknown", 1)


class InTestCase(Checks, test.TestCase):
    def new_user(self):
        """The same ids in each test, so that a key left by one would be met by the next."""
        return User.objects.create(pk=User.objects.count() + 1, username=uuid.uuid4().hex)


class InTransactionTestCase(Committing, test.TransactionTestCase):
    new_user = InTestCase.new_user


class Live(Committing, unittest.TestCase):
    def test_a_request_cancelled_while_reserving_frees_its_key(self):
        """As when a client hangs up under ASGI: `process_view` goes on, on its thread."""
        reserving, cancelled, outcomes = threading.Event(), threading.Event(), []
        layer = {
            "scope": lambda request: (reserving.set(), cancelled.wait(60)) and "cancelled",
            "lease": 0.2,  # For which the request is then waited for.
            "on_outcome": lambda event: outcomes.append(event.outcome),
        }

        async def cancel():
            request = asyncio.create_task(test.AsyncClient().delete("/v1/things", headers=self.keyed))
            await asyncio.to_thread(reserving.wait, 60)
            request.cancel()
            await asyncio.wait([request])
            cancelled.set()
            await sync_to_async(lambda: None)()  # Queued behind `process_view`.

        with test.override_settings(MIDDLEWARE=settings.MIDDLEWARE[-1:], ASKONCE_IDEMPOTENCY=layer):
            asyncio.run(cancel())
        assert outcomes == ["released"]
