"""Which addresses the server may send a webhook to."""

from askonce.server.settings import Settings


def require_deliverable(url: str, settings: Settings) -> None:
    """Refuse a callback URL that is known, without connecting, to lead somewhere forbidden."""
