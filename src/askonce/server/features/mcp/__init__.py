"""MCP tools, for agents that hold a Source key."""

from askonce.server.core.callers import ADMINS as ADMINS
from askonce.server.core.callers import PEOPLE as PEOPLE
from askonce.server.core.callers import SOURCES as SOURCES
from askonce.server.core.hooks import Dependents as Dependents
from askonce.server.core.hooks import Gauge as Gauge
from askonce.server.core.hooks import Reaction as Reaction
from askonce.server.feature import Feature
from askonce.server.features.mcp import endpoint
from askonce.server.http.route import Route as Route

FEATURE = Feature(endpoints={("POST", "/mcp"): endpoint.serve})
