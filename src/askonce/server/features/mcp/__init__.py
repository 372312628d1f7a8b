"""MCP tools, for agents that hold a Source key."""

from askonce.server.feature import Feature
from askonce.server.features.mcp import endpoint

FEATURE = Feature(endpoints={("POST", "/mcp"): endpoint.serve})
