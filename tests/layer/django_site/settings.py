"""A site with sessions, CSRF, ATOMIC_REQUESTS, REST framework and django-ninja."""

import json
import os

SECRET_KEY = "for tests, and long enough to sign tokens with"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "tests.layer.django_site.urls"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
DATABASES = {"default": json.loads(os.environ["SITE_DATABASE"]) | {"ATOMIC_REQUESTS": True}}
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "askonce.idempotency.django.IdempotencyMiddleware",
]
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "rest_framework_simplejwt.authentication.JWTAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
}
if store := os.environ.get("SITE_STORE"):
    ASKONCE_IDEMPOTENCY = {"store": store, "scope": "askonce.idempotency.django.by_user"}
