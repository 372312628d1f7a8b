"""The pages on which people find, read and decide Actions."""

from pathlib import Path

from askonce.server.core.callers import ADMINS as ADMINS
from askonce.server.core.callers import PEOPLE as PEOPLE
from askonce.server.core.callers import SOURCES as SOURCES
from askonce.server.core.hooks import Dependents as Dependents
from askonce.server.core.hooks import Gauge as Gauge
from askonce.server.core.hooks import Reaction as Reaction
from askonce.server.feature import Feature
from askonce.server.features.inbox import action_page, list_page
from askonce.server.http.route import Route as Route

FEATURE = Feature(pages=[*list_page.PAGES, *action_page.PAGES], folder=Path(__file__).parent)
