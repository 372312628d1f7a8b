"""A reverse proxy to put behind the middleware: the same protection for an API in any language."""

from askonce.idempotency.proxy.app import Proxy
from askonce.idempotency.proxy.scope import AskingScope
from askonce.idempotency.proxy.upstream import Upstream

__all__ = ["AskingScope", "Proxy", "Upstream"]
