"""Every route and every page of the server."""

from askonce.server.app import FEATURES, routes_of

ROUTES = routes_of(FEATURES)
PAGES = [page for feature in FEATURES for page in feature.pages]

#: Whom a route or a page can be for.
KEYS, PEOPLE, ADMIN, ANYONE = {"live", "test"}, {"reviewer", "admin"}, {"admin"}, None
