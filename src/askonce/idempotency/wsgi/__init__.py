"""The layer as WSGI middleware, and what it does for Flask."""
