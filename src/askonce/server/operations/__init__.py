"""One function for each thing that a caller can do. The API, the inbox, MCP and the admin CLI all call these.

An operation takes a `Context`, then any ids, then `body` or `query`. `@allow` says who may call it.
"""
