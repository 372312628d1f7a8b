"""The layer as ASGI middleware, and what it knows of each ASGI framework."""
