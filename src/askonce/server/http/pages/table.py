"""Every page, and who may open it."""

from askonce.server.features.accounts.pages import admin, entry, own
from askonce.server.features.audit import pages as audit
from askonce.server.features.inbox import action_page, list_page
from askonce.server.features.notifications.pages import delivery_log, destinations
from askonce.server.features.sources import pages as sources

_MODULES = (list_page, action_page, entry, own, sources, admin, audit, destinations, delivery_log)
PAGES = [page for module in _MODULES for page in module.PAGES]
