"""The layer for Django, with Django REST framework and django-ninja."""

from askonce.idempotency.django.callers import by_user
from askonce.idempotency.django.middleware import IdempotencyMiddleware

__all__ = ["IdempotencyMiddleware", "by_user"]
