"""Every page, and who may open it."""

from importlib import import_module

from askonce.server.inbox import action_page, list_page

PAGES = [*list_page.PAGES, *action_page.PAGES]
for _name in ("account", "admin", "delivery"):
    try:
        PAGES += getattr(import_module(f"askonce.server.inbox.{_name}"), "PAGES", [])
    except ModuleNotFoundError as _error:
        if _error.name != f"askonce.server.inbox.{_name}":
            raise
